"""Connecting to the tasks of a cluster."""

from __future__ import annotations

from typing import Any

from headrace.cluster.remote import require_ray
from headrace.cluster.resolvers import ClusterResolver
from headrace.cluster.spec import ClusterSpec, Task, addresses_of, check_protocol
from headrace.core.registry import HOOKS


def experimental_connect_to_cluster(
    cluster_spec_or_resolver: Any,
    job_name: str = "localhost",
    task_index: int = 0,
    protocol: str | None = None,
    make_master_device_default: bool = True,
    cluster_device_filters: Any = None,
) -> None:
    """Makes the cluster's tasks devices of this process, which becomes the given job and task.

    Call it again to add, remove or replace tasks. Those that stay keep their tensors and variables.
    With a resolver, ops run on its master from then on, unless `make_master_device_default` is off.
    """
    if cluster_device_filters is not None:
        raise NotImplementedError("cluster_device_filters is not implemented.")
    check_protocol(protocol)
    cluster, master = cluster_spec_or_resolver, ""
    if isinstance(cluster, ClusterResolver):
        if not cluster.cluster_spec():
            return
        master = cluster.master().removeprefix("grpc://") if make_master_device_default else ""
        cluster = cluster.cluster_spec()
    elif not isinstance(cluster, ClusterSpec):
        raise ValueError(f"A ClusterSpec or a ClusterResolver is needed, not {cluster!r:.80}.")

    require_ray()
    from headrace.cluster.remote.client import client

    client.connect(cluster, Task(job_name, task_index))
    for task, address in addresses_of(cluster).items():
        if address == master:
            HOOKS["device_scope"](str(task)).__enter__()


def experimental_connect_to_host(remote_host: Any = None, job_name: str = "worker") -> None:
    """Connects to one "host:port" or a list of them, as the tasks of a job."""
    if not remote_host:
        raise ValueError('remote_host is a "host:port", or a list of them.')
    hosts = [remote_host] if isinstance(remote_host, str) else list(remote_host)
    experimental_connect_to_cluster(ClusterSpec({job_name: hosts}))
