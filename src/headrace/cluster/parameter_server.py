"""The strategy whose variables live on parameter servers, and whose workers are not in step."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

from headrace.cluster.context import on_device
from headrace.cluster.mirrored import Creator, ReplicatedExtended
from headrace.cluster.remote import require_ray
from headrace.cluster.resolvers import ClusterResolver
from headrace.cluster.sharded import ShardedVariable
from headrace.cluster.spec import ClusterSpec, Task, addresses_of
from headrace.cluster.strategy import Strategy, StrategyExtended
from headrace.core.conversion import convert
from headrace.core.device import Local
from headrace.core.dtypes import as_dtype
from headrace.core.shapes import TensorShape
from headrace.graph.scopes import init_scope

_JOBS = ("chief", "evaluator", "ps", "worker")


class _Colocation(threading.local):
    # The variable beside which new ones are made, if any.
    beside: Any = None


class _Extended(ReplicatedExtended):
    def __init__(self, strategy: Strategy, servers: list[str], partitioner: Any) -> None:
        super().__init__(strategy, [Local.cpu_name()])
        self._servers, self._turns = tuple(servers), itertools.cycle(servers)
        self._partitioner, self._colocation = partitioner, _Colocation()

    @property
    def parameter_devices(self) -> tuple[str, ...]:
        """The parameter servers."""
        return self._servers

    def _run(self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Asks for no device, so that the replica runs on whichever worker gets the function."""
        with self._strategy.scope():
            return StrategyExtended._run(self, fn, args, kwargs)

    @contextmanager
    def colocate_vars_with(self, colocate_with_variable: Any) -> Iterator[None]:
        """A block whose new variables live on the server of this one, and are not divided."""
        saved, self._colocation.beside = self._colocation.beside, colocate_with_variable
        try:
            yield
        finally:
            self._colocation.beside = saved

    def _create_variable(self, create: Creator, **arguments: Any) -> Any:
        if (beside := self._colocation.beside) is not None:
            with on_device(beside.device):
                return create(**arguments)
        if self._partitioner is None:
            return self._on_next_server(create, arguments)
        return self._partitioned(create, arguments)

    def _on_next_server(self, create: Creator, arguments: dict[str, Any]) -> Any:
        with on_device(next(self._turns)):
            return create(**arguments)

    def _partitioned(self, create: Creator, arguments: dict[str, Any]) -> Any:
        given, shape, dtype = arguments["initial_value"], arguments["shape"], arguments["dtype"]
        dtype = None if dtype is None else as_dtype(dtype)

        @cache
        def whole() -> Any:
            with init_scope():
                return convert(given() if callable(given) else given, dtype)

        is_lazy = callable(given) and shape is not None and dtype is not None
        shape, dtype = (
            TensorShape(whole().shape if shape is None else shape),
            dtype or whole().dtype,
        )
        if (count := self._shard_count(shape, dtype)) == 1:
            return self._on_next_server(
                create, arguments | {"initial_value": given if is_lazy else whole()}
            )
        rows, *others = shape.as_list()
        starts = [n * (rows // count) + min(n, rows % count) for n in range(count + 1)]

        def part(start: int, stop: int) -> Any:
            # An initialiser that can make a part alone spares every machine from holding the whole.
            if is_lazy:
                offset = (start, *[0] * len(others))
                with suppress(TypeError, ValueError):
                    return given(partition_shape=(stop - start, *others), partition_offset=offset)
            return whole()[start:stop]

        shards = []
        for number, (start, stop) in enumerate(itertools.pairwise(starts)):
            own = {
                "initial_value": partial(part, start, stop),
                "shape": (stop - start, *others),
                "name": f"{arguments['name'] or 'Variable'}/part_{number}",
            }
            shards.append(self._on_next_server(create, arguments | own))
            shards[-1]._distribute_strategy = self._strategy
        return ShardedVariable(shards)

    def _shard_count(self, shape: TensorShape, dtype: Any) -> int:
        if not shape.rank or not shape.is_fully_defined():
            return 1
        count, *others = self._partitioner(shape=shape, dtype=dtype)
        if count < 1 or any(other != 1 for other in others):
            raise ValueError(
                f"A variable is divided only by rows, but the partitioner gave {[count, *others]}."
            )
        return max(1, min(count, shape.as_list()[0]))


class ParameterServerStrategy(Strategy):
    """Puts variables on the tasks of the job "ps" in turn. A ClusterCoordinator runs the steps.

    It connects this process to the cluster, as its chief. `variable_partitioner` divides large
    variables by rows among the servers.
    """

    def __init__(self, cluster_resolver: ClusterResolver, variable_partitioner: Any = None) -> None:
        cluster = cluster_resolver.cluster_spec()
        tasks = addresses_of(cluster)
        jobs = [task.job for task in tasks]
        if (
            set(jobs) - set(_JOBS)
            or "ps" not in jobs
            or "worker" not in jobs
            or jobs.count("chief") > 1
        ):
            raise ValueError(
                'The cluster needs the jobs "ps" and "worker", and may have one "chief" and an '
                f'"evaluator", but it is {cluster}.'
            )
        require_ray()
        from headrace.cluster.remote.client import client

        working = {job: found for job, found in cluster.as_dict().items() if job != "evaluator"}
        client.connect(ClusterSpec(working), Task("chief", 0))
        servers = [task.device for task in tasks if task.job == "ps"]
        super().__init__(_Extended(self, servers, variable_partitioner))
        self.cluster_resolver = cluster_resolver
