"""Which tasks a cluster has, and at which addresses."""

from __future__ import annotations

from typing import Any, NamedTuple

from headrace.core.errors import NotFoundError


class Task(NamedTuple):
    """One process of a cluster."""

    job: str
    number: int

    def __str__(self) -> str:
        return f"/job:{self.job}/replica:0/task:{self.number}"

    @property
    def device(self) -> str:
        return f"{self}/device:CPU:0"


class ClusterSpec:
    """The addresses of a cluster's tasks, by job.

    Takes a ClusterSpec, a ClusterDef, or a dict that maps each job to a list of "host:port" or to
    a dict from task numbers to them.
    """

    def __init__(self, cluster: Any) -> None:
        if isinstance(cluster, ClusterSpec):
            cluster = dict(sorted(cluster._jobs.items()))
        elif not isinstance(cluster, dict):
            if not isinstance(cluster, proto_class("ClusterDef")):
                raise TypeError(
                    f"A cluster is a dict, a ClusterSpec or a ClusterDef, not {cluster!r:.80}."
                )
            cluster = {job.name: dict(job.tasks) for job in cluster.job}
        self._jobs: dict[str, dict[int, str]] = {
            _text(job, "The name of a job"): _numbered(job, tasks) for job, tasks in cluster.items()
        }

    @property
    def jobs(self) -> list[str]:
        return list(self._jobs)

    def _job(self, job_name: str) -> dict[int, str]:
        if job_name not in self._jobs:
            raise ValueError(f"The cluster has no job {job_name!r}, only {self.jobs}.")
        return self._jobs[job_name]

    def num_tasks(self, job_name: str) -> int:
        return len(self._job(job_name))

    def task_indices(self, job_name: str) -> list[int]:
        return list(self._job(job_name))

    def task_address(self, job_name: str, task_index: int) -> str:
        if task_index not in (tasks := self._job(job_name)):
            raise ValueError(f"The job {job_name!r} has no task {task_index}, only {list(tasks)}.")
        return tasks[task_index]

    def job_tasks(self, job_name: str) -> list[str | None]:
        """The addresses by task number, with None where a number is unused."""
        tasks = self._job(job_name)
        return [tasks.get(number) for number in range(max(tasks, default=-1) + 1)]

    def as_dict(self) -> dict[str, Any]:
        """Each job as a list of addresses, or as a dict if it is empty or has gaps."""
        return {
            job: list(tasks.values()) if len(tasks) - 1 == max(tasks, default=0) else dict(tasks)
            for job, tasks in self._jobs.items()
        }

    def as_cluster_def(self) -> Any:
        jobs = [{"name": job, "tasks": tasks} for job, tasks in sorted(self._jobs.items())]
        return proto_class("ClusterDef")(job=jobs)

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClusterSpec) and self._jobs == other._jobs

    def __repr__(self) -> str:
        return f"ClusterSpec({dict(sorted(self.as_dict().items()))})"


def addresses_of(cluster: ClusterSpec) -> dict[Task, str]:
    """Every task's address, in order of job and number."""
    return {
        Task(job, number): cluster.task_address(job, number)
        for job in sorted(cluster.jobs)
        for number in cluster.task_indices(job)
    }


def proto_class(name: str) -> Any:
    """ClusterDef, JobDef or ServerDef. Protobuf is loaded only for programs that use one."""
    from headrace.formats.protos import message_class

    return message_class("cluster", name)


def check_protocol(protocol: str | None) -> None:
    if protocol and protocol != "grpc":
        raise NotFoundError(f'Tasks speak only the protocol "grpc", and not {protocol!r}.')


def _numbered(job: str, tasks: Any) -> dict[int, str]:
    if not isinstance(tasks, list | tuple | dict):
        raise TypeError(
            f"The tasks of {job!r} are a list of addresses or a dict of them, not {tasks!r:.80}."
        )
    pairs = tasks.items() if isinstance(tasks, dict) else enumerate(tasks)
    return dict(sorted((int(number), _text(address, "An address")) for number, address in pairs))


def _text(value: Any, what: str) -> str:
    if not isinstance(value, str | bytes):
        raise TypeError(f"{what} is a string, not {value!r:.80}.")
    return value if isinstance(value, str) else value.decode()
