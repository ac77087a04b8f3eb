"""A strategy whose replicas are in several processes, which all run the same program."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from headrace.cluster.collectives import CommunicationImplementation, CommunicationOptions
from headrace.cluster.groups import WorkerGroup
from headrace.cluster.mirrored import ReplicatedExtended, local_devices
from headrace.cluster.resolvers import SimpleClusterResolver, TFConfigClusterResolver
from headrace.cluster.spec import ClusterSpec, Task, addresses_of
from headrace.cluster.strategy import Strategy
from headrace.cluster.workers.fusing import WorkerCollectives
from headrace.devices.table import table


class MultiWorkerMirroredStrategy(Strategy):
    """A replica in each worker. Variables are mirrored, and start with the first worker's values.

    The cluster comes from `cluster_resolver`, from TF_CONFIG or from MPI. Under mpiexec or srun the
    collectives use MPI, and otherwise Ray. It returns once all workers have got here.
    """

    def __init__(
        self,
        cluster_resolver: Any = None,
        communication_options: CommunicationOptions | None = None,
    ) -> None:
        options = communication_options or CommunicationOptions()
        if not isinstance(options, CommunicationOptions):
            raise ValueError(
                f"communication_options must be CommunicationOptions, not {options!r}."
            )
        self.cluster_resolver = cluster_resolver or _default_resolver()
        group = _join(self.cluster_resolver)
        devices = local_devices()
        devices = devices[:1] if ":CPU:" in devices[0] else devices
        collectives = None if group is None else WorkerCollectives(group, len(devices), options)
        super().__init__(ReplicatedExtended(self, devices, collectives, group))


class ExperimentalMultiWorkerMirroredStrategy(MultiWorkerMirroredStrategy):
    """MultiWorkerMirroredStrategy, with the arguments that it had at first."""

    def __init__(
        self,
        communication: CommunicationImplementation = CommunicationImplementation.AUTO,
        cluster_resolver: Any = None,
    ) -> None:
        super().__init__(cluster_resolver, CommunicationOptions(implementation=communication))


def _is_under_mpi() -> bool:
    """Whether a launcher has started this process as one of several. MPI need not be installed."""
    counts = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"]
    counts += ["SLURM_STEP_NUM_TASKS"] if "PMIX_RANK" in os.environ else []
    return any(os.environ.get(name, "1") != "1" for name in counts)


def _engine(name: str) -> Any:
    try:
        return import_module(f"headrace.cluster.workers.over_{name}")
    except ModuleNotFoundError as error:
        raise ImportError(
            f'These workers need {error.name}: pip install "headrace[{name}]"'
        ) from None


def _default_resolver() -> Any:
    resolver = TFConfigClusterResolver()
    if resolver.cluster_spec() or not _is_under_mpi():
        return resolver
    hosts, rank = _engine("mpi").world()
    cluster = ClusterSpec({"worker": [f"{host}:0" for host in hosts]})
    return SimpleClusterResolver(cluster, task_type="worker", task_id=rank)


def _join(resolver: Any) -> WorkerGroup | None:
    """This process's group, or None if it works alone, as an evaluator does."""
    cluster = ClusterSpec(resolver.cluster_spec())
    if not cluster or resolver.task_type == "evaluator":
        return None
    own = Task(resolver.task_type, resolver.task_id)
    tasks = [task for task in addresses_of(cluster) if task.job in ("chief", "worker")]
    if own not in tasks:
        raise ValueError(
            f"This process has the task type {own.job!r} and the index {own.number!r}, which is "
            f"not among the chief and the workers of {cluster}."
        )
    if sum(task.job == "chief" for task in tasks) > 1:
        raise ValueError(f"A cluster has at most one chief, unlike {cluster}.")
    rank = tasks.index(own)
    if (group := WorkerGroup.joined) is not None and (group.members, group.rank) != (tasks, rank):
        raise RuntimeError(f"This process is {group.members[group.rank]} of another cluster.")
    if group is None and len(tasks) > 1:
        if _is_under_mpi():
            group = _engine("mpi").MpiGroup(tasks, rank)
        else:
            group = _engine("ray").RayGroup(cluster, tasks, rank)
    WorkerGroup.joined = group
    table.rename_task(str(own))
    return group
