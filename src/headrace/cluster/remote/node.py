"""The least of a Ray node that actors need: a raylet and, on the head, the control store.

`ray start` would add five Python processes, among them one that asks cloud metadata addresses
about the machine even when usage reporting is off. So this uses Ray's own Node class, which is
not public: the extra `ray` pins the versions that it is tested with.
"""

from __future__ import annotations

import logging
import os
from typing import Any
from unittest import mock

from ray._private import accelerators, services
from ray._private.node import Node
from ray._private.parameter import RayParams

from headrace.cluster.remote import network
from headrace.cluster.remote.network import Address

# A raylet insists on two agents, for metrics and for runtime environments. `cat` stands in for
# them: it uses nothing, and ends when the raylet does.
_WITHOUT_AGENTS = [
    "--dashboard_agent_command=sh -c cat",
    "--runtime_env_agent_command=sh -c cat",
    "--dashboard_agent_listen_port=-1",
    "--metrics-agent-port=-1",
    "--metrics_export_port=-1",
    "--runtime_env_agent_port=-1",
]


class _BareNode(Node):
    def start_api_server(self, **_: Any) -> None:
        pass

    def start_raylet(self, *arguments: Any, **keywords: Any) -> None:
        start = services.start_ray_process

        def without_agents(command: list[str], *rest: Any, **options: Any) -> Any:
            return start(command + _WITHOUT_AGENTS, *rest, **options)

        with mock.patch.object(services, "start_ray_process", without_agents):
            super().start_raylet(*arguments, **keywords)


def start_head(folder: str, head: Address) -> list[Node]:
    """Starts a cluster. The settings given here hold for all of its processes."""
    silence = int(network.silence_timeout() * 1000)
    settings = {
        "health_check_initial_delay_ms": silence // 6,
        "health_check_period_ms": silence // 12,
        "health_check_timeout_ms": silence // 4,
        "health_check_failure_threshold": 3,
        "grpc_client_keepalive_time_ms": silence // 3,
        "grpc_client_keepalive_timeout_ms": silence * 2 // 3,
        # After this time without the head, Ray would end the user's program without an exception.
        "gcs_rpc_server_reconnect_timeout_s": 1 << 30,
        "worker_niceness": 0,
        "enable_worker_prestart": False,
        "prestart_worker_first_driver": False,
        "enable_metrics_collection": False,
        "enable_timeline": False,
        "event_stats": False,
        "task_events_report_interval_ms": 0,
        # Other programs may fill the machine, and that is no reason to kill a task.
        "memory_monitor_refresh_ms": 0,
    }
    options = {"gcs_server_port": head.port, "session_name": "ray", "_system_config": settings}
    return _start(folder, head.ip, head=True, **options)


def start_node(folder: str, ip: str, head: Address) -> list[Node]:
    """Adds this host to a cluster."""
    return _start(folder, ip, head=False, gcs_address=str(head))


def _start(folder: str, ip: str, head: bool, **options: Any) -> list[Node]:
    logging.getLogger("ray").setLevel(logging.ERROR)
    # Ray would leave an actor's LAPACK one thread.
    os.environ.setdefault("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))
    # Ray would look for accelerators, and for some kinds that means asking a metadata address.
    kinds = set(accelerators.get_all_accelerator_resource_names()) - {"GPU"}
    parameters = RayParams(
        node_ip_address=ip,
        temp_dir=folder,
        num_cpus=0,
        num_gpus=0,
        resources=dict.fromkeys(kinds, 0),
        include_log_monitor=False,
        no_monitor=True,
        **options,
    )
    node = _BareNode(parameters, head=head, shutdown_at_exit=False)
    for (started,) in node.all_processes.values():
        network.confine(started.process.pid, ip)
    return [node]
