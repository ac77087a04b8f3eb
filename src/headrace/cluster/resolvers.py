"""Cluster resolvers: where a program learns its cluster and its own place in it."""

from __future__ import annotations

import abc
import json
import os
from typing import Any

from headrace.cluster.spec import ClusterSpec, addresses_of

# The address of a task that Ray is to place: this, and then the options of its actor in JSON.
ON_RAY = "ray:"


class ClusterResolver(abc.ABC):
    """Gives a cluster's ClusterSpec, and this process's job and number in it."""

    _task_type: str | None = None
    _task_id: int | None = None

    @abc.abstractmethod
    def cluster_spec(self) -> ClusterSpec:
        """The cluster as it is now."""

    @abc.abstractmethod
    def master(
        self, task_type: str | None = None, task_id: int | None = None, rpc_layer: str | None = None
    ) -> str:
        """The address of the given task, or by default of this one."""

    def num_accelerators(
        self, task_type: str | None = None, task_id: int | None = None, config_proto: Any = None
    ) -> dict[str, int]:
        """How many accelerators of each kind a task has."""
        return {}

    @property
    def environment(self) -> str | None:
        return ""

    @property
    def task_type(self) -> str | None:
        """This process's job, if it is part of the cluster."""
        return self._task_type

    @task_type.setter
    def task_type(self, task_type: str | None) -> None:
        self._task_type = task_type

    @property
    def task_id(self) -> int | None:
        """This process's number within its job."""
        return self._task_id

    @task_id.setter
    def task_id(self, task_id: int | None) -> None:
        self._task_id = task_id


def with_protocol(address: str, rpc_layer: str | None) -> str:
    return f"{rpc_layer}://{address}" if rpc_layer else address


class SimpleClusterResolver(ClusterResolver):
    """A resolver that answers with the values it was given."""

    def __init__(
        self,
        cluster_spec: ClusterSpec,
        master: str = "",
        task_type: str | None = None,
        task_id: int | None = None,
        environment: str = "",
        num_accelerators: dict[str, int] | None = None,
        rpc_layer: str | None = None,
    ) -> None:
        if not isinstance(cluster_spec, ClusterSpec):
            raise TypeError(f"cluster_spec is a tf.train.ClusterSpec, not {cluster_spec!r:.80}.")
        if not isinstance(master, str):
            raise TypeError(f"master is a string, not {master!r:.80}.")
        self._cluster_spec, self._master, self._environment = cluster_spec, master, environment
        self._task_type, self._task_id = task_type, task_id
        self._accelerators, self.rpc_layer = num_accelerators or {}, rpc_layer

    def cluster_spec(self) -> ClusterSpec:
        return self._cluster_spec

    def master(
        self, task_type: str | None = None, task_id: int | None = None, rpc_layer: str | None = None
    ) -> str:
        address = self._master
        if task_type is not None and task_id is not None:
            address = self.cluster_spec().task_address(task_type, task_id)
        return with_protocol(address, rpc_layer or self.rpc_layer)

    def num_accelerators(
        self, task_type: str | None = None, task_id: int | None = None, config_proto: Any = None
    ) -> dict[str, int]:
        return self._accelerators

    @property
    def environment(self) -> str:
        return self._environment


class RayClusterResolver(SimpleClusterResolver):
    """Tasks to be placed on the Ray cluster that `ray.init` has connected to.

    `jobs` gives the number of tasks in each job. `options` are passed to `ray.remote` for each
    task, as in `num_cpus=8`, and `job_options` overrides them by job. TensorFlow has no such class.
    """

    def __init__(
        self,
        jobs: dict[str, int],
        job_options: dict[str, dict[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        if unknown := (job_options or {}).keys() - jobs.keys():
            raise ValueError(f"job_options names {sorted(unknown)}, but the jobs are {list(jobs)}.")
        options = {"num_cpus": 1, **options}
        addresses = {
            job: [ON_RAY + json.dumps(options | (job_options or {}).get(job, {}))] * count
            for job, count in jobs.items()
        }
        super().__init__(ClusterSpec(addresses))


class UnionResolver(ClusterResolver):
    """The tasks of several resolvers together. All else comes from the first of them."""

    def __init__(
        self,
        *args: ClusterResolver,
        task_type: str | None = None,
        task_id: int | None = None,
        rpc_layer: str | None = None,
    ) -> None:
        if not args:
            raise ValueError("A UnionResolver needs at least one resolver.")
        if not all(isinstance(resolver, ClusterResolver) for resolver in args):
            raise TypeError(f"A UnionResolver joins ClusterResolvers, not {args!r:.80}.")
        self._resolvers, first = args, args[0]
        self._task_type = task_type or first.task_type
        self._task_id = first.task_id if task_id is None else task_id
        self.rpc_layer = rpc_layer or getattr(first, "rpc_layer", None)

    def cluster_spec(self) -> ClusterSpec:
        """A job's lists are joined end to end. If any has gaps, tasks keep their numbers."""
        specs = [resolver.cluster_spec() for resolver in self._resolvers]
        forms = [pair for spec in specs for pair in spec.as_dict().items()]
        sparse = {job for job, tasks in forms if isinstance(tasks, dict)}
        jobs: dict[str, dict[int, str]] = {job: {} for job, _ in forms}
        for spec in specs:
            for task, address in addresses_of(spec).items():
                tasks = jobs[task.job]
                number = task.number if task.job in sparse else len(tasks)
                if number in tasks:
                    raise KeyError(f"More than one of the resolvers has {task}.")
                tasks[number] = address
        return ClusterSpec(jobs)

    def master(
        self, task_type: str | None = None, task_id: int | None = None, rpc_layer: str | None = None
    ) -> str:
        if task_type is None or task_id is None:
            return self._resolvers[0].master(rpc_layer=rpc_layer)
        return with_protocol(self.cluster_spec().task_address(task_type, task_id), rpc_layer)

    def num_accelerators(
        self, task_type: str | None = None, task_id: int | None = None, config_proto: Any = None
    ) -> dict[str, int]:
        return self._resolvers[0].num_accelerators(task_type, task_id, config_proto)

    @property
    def environment(self) -> str | None:
        return self._resolvers[0].environment


class TFConfigClusterResolver(ClusterResolver):
    """Reads the environment variable TF_CONFIG at each use. Arguments override its values."""

    def __init__(
        self,
        task_type: str | None = None,
        task_id: int | None = None,
        rpc_layer: str | None = None,
        environment: str | None = None,
    ) -> None:
        self._task_type, self._task_id = task_type, task_id
        self._rpc_layer, self._environment = rpc_layer, environment

    @property
    def task_type(self) -> str | None:
        found = _tf_config().get("task", {}).get("type")
        return found if self._task_type is None else self._task_type

    @task_type.setter
    def task_type(self, task_type: str | None) -> None:
        self._task_type = task_type

    @property
    def task_id(self) -> int | None:
        found = _tf_config().get("task", {}).get("index")
        number = found if self._task_id is None else self._task_id
        return None if number is None else int(number)

    @task_id.setter
    def task_id(self, task_id: int | None) -> None:
        self._task_id = task_id

    @property
    def rpc_layer(self) -> str | None:
        return self._rpc_layer or _tf_config().get("rpc_layer")

    @rpc_layer.setter
    def rpc_layer(self, rpc_layer: str | None) -> None:
        self._rpc_layer = rpc_layer

    @property
    def environment(self) -> str | None:
        return self._environment

    def cluster_spec(self) -> ClusterSpec:
        return ClusterSpec(_tf_config().get("cluster", {}))

    def master(
        self, task_type: str | None = None, task_id: int | None = None, rpc_layer: str | None = None
    ) -> str:
        """Is empty for a cluster of at most one task, which needs no network."""
        if (master := _tf_config().get("session_master")) is not None:
            return master
        if len(addresses_of(cluster := self.cluster_spec())) < 2:
            return ""
        job: Any = task_type or self.task_type
        number: Any = self.task_id if task_id is None else task_id
        return with_protocol(cluster.task_address(job, number), rpc_layer or self.rpc_layer)


def _tf_config() -> dict[str, Any]:
    text = os.environ.get("TF_CONFIG") or "{}"
    try:
        config = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"TF_CONFIG is not valid JSON ({error}): {text!r:.200}") from None
    if not isinstance(config, dict) or not isinstance(config.get("task", {}), dict):
        raise ValueError(
            'TF_CONFIG has the form {"cluster": {"worker": ["host:port"]}, '
            f'"task": {{"type": "worker", "index": 0}}}}, but it is {text!r:.200}.'
        )
    return config
