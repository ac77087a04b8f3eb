"""The cluster that Slurm describes in the environment of a job step."""

from __future__ import annotations

import itertools
import os
import re
from typing import Any

from headrace.cluster.resolvers import ClusterResolver, with_protocol
from headrace.cluster.spec import ClusterSpec, Task


class SlurmClusterResolver(ClusterResolver):
    """Shares the step's processes among `jobs`, a dict of task counts. By default all are workers.

    The tasks of a node take ports from `port_base` up. With `auto_set_gpu`, CUDA_VISIBLE_DEVICES
    is narrowed to this task's share of the node's GPUs.
    """

    def __init__(
        self,
        jobs: dict[str, int] | None = None,
        port_base: int = 8888,
        gpus_per_node: int | None = None,
        gpus_per_task: int | None = None,
        tasks_per_node: int | dict[str, int] | None = None,
        auto_set_gpu: bool = True,
        rpc_layer: str = "grpc",
    ) -> None:
        counts = _tasks_by_host(tasks_per_node)
        places = [(host, slot) for host in sorted(counts) for slot in range(counts[host])]
        jobs = jobs or {"worker": int(_setting("STEP_NUM_TASKS"))}
        tasks = [Task(job, number) for job in sorted(jobs) for number in range(jobs[job])]
        if len(tasks) != len(places):
            raise RuntimeError(f"The jobs have {len(tasks)} tasks, but Slurm runs {len(places)}.")
        addresses: dict[str, list[str]] = {job: [] for job in sorted(jobs)}
        for task, (host, slot) in zip(tasks, places, strict=True):
            addresses[task.job].append(f"{host}:{port_base + slot}")
        self._cluster_spec, self.rpc_layer = ClusterSpec(addresses), rpc_layer
        rank = int(_setting("PROCID"))
        self._own = self._task_type, self._task_id = tasks[rank]

        if gpus_per_node is None:
            gpus_per_node = int(os.environ.get("SLURM_GPUS_ON_NODE", "0"))
        most = max(counts.values())
        self._gpus = gpus_per_node // most if gpus_per_task is None else gpus_per_task
        if self._gpus * most > gpus_per_node:
            raise RuntimeError(
                f"{most} tasks with {self._gpus} GPUs each do not fit a node of {gpus_per_node}."
            )
        if auto_set_gpu and self._gpus:
            first = places[rank][1] * self._gpus
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(
                map(str, range(first, first + self._gpus))
            )

    def cluster_spec(self) -> ClusterSpec:
        return self._cluster_spec

    def get_task_info(self) -> tuple[str, int]:
        """This process's job and number."""
        return self._own.job, self._own.number

    def master(
        self, task_type: str | None = None, task_id: int | None = None, rpc_layer: str | None = None
    ) -> str:
        number = self._own.number if task_id is None else task_id
        address = self._cluster_spec.task_address(task_type or self._own.job, number)
        return with_protocol(address, rpc_layer or self.rpc_layer)

    def num_accelerators(
        self, task_type: str | None = None, task_id: int | None = None, config_proto: Any = None
    ) -> dict[str, int]:
        return {"GPU": self._gpus}


def _setting(name: str) -> str:
    if (value := os.environ.get(f"SLURM_{name}")) is None:
        raise RuntimeError(f"SLURM_{name} is not set. Start the program with srun.")
    return value


def _tasks_by_host(given: int | dict[str, int] | None) -> dict[str, int]:
    if isinstance(given, dict):
        return given
    hosts = _hosts(_setting("STEP_NODELIST"))
    if given is not None:
        return dict.fromkeys(hosts, given)
    # "2(x3),1" is three nodes with two tasks and one node with one.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", _setting("STEP_TASKS_PER_NODE"))
    counts = [int(count) for count, times in runs for _ in range(int(times or 1))]
    return dict(zip(hosts, counts, strict=True))


def _hosts(listing: str) -> list[str]:
    """Expands a list such as "login,rack[1-2]n[08-10,12]"."""
    hosts: list[str] = []
    for pattern in re.findall(r"(?:[^,[]|\[[^]]*\])+", listing):
        pieces = re.split(r"\[(.*?)\]", pattern)
        choices = [_numbers(piece) if i % 2 else [piece] for i, piece in enumerate(pieces)]
        hosts += map("".join, itertools.product(*choices))
    return hosts


def _numbers(ranges: str) -> list[str]:
    bounds = (item.partition("-")[::2] for item in ranges.split(","))
    return [
        str(number).zfill(len(first))
        for first, last in bounds
        for number in range(int(first), int(last or first) + 1)
    ]
