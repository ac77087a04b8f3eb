"""The interface of strategies, and the default one, which has a single replica.

A Strategy checks arguments and keeps the standpoint. All that depends on the number and places of
the replicas is in its `extended`, so a new strategy overrides the underscored methods there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from headrace.cluster.context import InputContext, ValueContext, standing, thread
from headrace.cluster.values import ReduceOp, as_reduce_op
from headrace.core import nest
from headrace.core.conversion import convert
from headrace.core.device import CPU_NAME
from headrace.core.tensor import Tensor
from headrace.ops import reductions
from headrace.tracing.autograph import calls_back

Keywords = Mapping[str, Any] | None


class StrategyExtended:
    """The part of a strategy that optimisers use. As it stands, it serves one local replica."""

    worker_devices = parameter_devices = (CPU_NAME,)

    def __init__(self, container_strategy: Strategy) -> None:
        self._strategy = container_strategy

    def _scope(self) -> AbstractContextManager[Any]:
        return standing(self._strategy, None)

    def _run(self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with standing(self._strategy, ReplicaContext(self._strategy, 0)):
            return fn(*args, **kwargs)

    def _merge(self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with standing(self._strategy, None):
            return fn(self._strategy, *args, **kwargs)

    def _reduce(self, reduce_op: ReduceOp, value: Any) -> Any:
        return value

    def _gather(self, value: Any, axis: int) -> Any:
        return value

    def _local_results(self, value: Any) -> tuple[Any, ...]:
        return (value,)

    def _distribute_dataset(self, dataset: Any) -> Any:
        return dataset

    def _datasets_from(self, dataset_fn: Callable[[InputContext], Any]) -> Any:
        return dataset_fn(InputContext())

    def _values_from(self, value_fn: Callable[[ValueContext], Any]) -> Any:
        return value_fn(ValueContext())

    def _in_multi_worker_mode(self) -> bool:
        return False

    def colocate_vars_with(self, colocate_with_variable: Any) -> AbstractContextManager[Any]:
        """A block whose new variables live on the devices of this one."""
        return nullcontext()

    def value_container(self, value: Any) -> Any:
        """The distributed variable of which this is one replica's copy, or else the value."""
        return value

    def reduce_to(
        self, reduce_op: ReduceOp | str, value: Any, destinations: Any, options: Any = None
    ) -> Any:
        """Combines the replicas' values, on the devices of `destinations`."""
        return self._reduce(as_reduce_op(reduce_op), value)

    def batch_reduce_to(
        self,
        reduce_op: ReduceOp | str,
        value_destination_pairs: Iterable[tuple[Any, Any]],
        options: Any = None,
    ) -> list[Any]:
        """`reduce_to` for each pair."""
        return [self.reduce_to(reduce_op, *pair, options) for pair in value_destination_pairs]

    @calls_back("fn")
    def update(
        self,
        var: Any,
        fn: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Keywords = None,
        group: bool = True,
    ) -> Any:
        """Calls `fn` on each copy of a variable. Unless `group`, each result is a tuple of all."""
        result = fn(var, *args, **(kwargs or {}))
        return result if group else nest.map_structure(self._local_results, result)


class Strategy:
    """A way to spread variables and computation over replicas."""

    cluster_resolver = None

    def __init__(self, extended: StrategyExtended) -> None:
        self.extended = extended

    @property
    def num_replicas_in_sync(self) -> int:
        """How many replicas contribute to each step."""
        return len(self.extended.worker_devices)

    def scope(self) -> AbstractContextManager[Any]:
        """A block in which this is the current strategy."""
        return self.extended._scope()

    @calls_back("fn")
    def run(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Keywords = None,
        options: Any = None,
    ) -> Any:
        """Calls `fn` in each replica, with that replica's part of the arguments."""
        if not isinstance(args, list | tuple):
            raise ValueError(f"args must be a list or tuple, not {args!r:.80}.")
        return self.extended._run(fn, args, kwargs or {})

    def reduce(self, reduce_op: ReduceOp | str, value: Any, axis: int | None) -> Any:
        """The sum or mean over the replicas and, if one is given, over an axis too."""
        reduce_op = as_reduce_op(reduce_op)
        if axis is not None:
            along = reductions.reduce_sum if reduce_op is ReduceOp.SUM else reductions.reduce_mean
            value = self.run(lambda part: along(convert(part), axis), (value,))
        return self.extended._reduce(reduce_op, value)

    def gather(self, value: Any, axis: int) -> Any:
        """The replicas' values, joined along an axis."""
        return self.extended._gather(value, axis)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """The value of each replica of this process."""
        return self.extended._local_results(value)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        """The dataset, with each batch split among the replicas."""
        return self.extended._distribute_dataset(dataset)

    def distribute_datasets_from_function(
        self, dataset_fn: Callable[[InputContext], Any], options: Any = None
    ) -> Any:
        """The datasets that `dataset_fn` makes, one for each input pipeline."""
        return self.extended._datasets_from(dataset_fn)

    def experimental_distribute_values_from_function(
        self, value_fn: Callable[[ValueContext], Any]
    ) -> Any:
        """The values that `value_fn` makes, one for each replica."""
        return self.extended._values_from(value_fn)


class ReplicaContext:
    """What code that runs in one replica can do together with the others."""

    def __init__(self, strategy: Strategy, replica_id_in_sync_group: int) -> None:
        self.strategy, self._replica_id = strategy, replica_id_in_sync_group

    @property
    def replica_id_in_sync_group(self) -> Tensor:
        """This replica's number, from 0."""
        return convert(self._replica_id)

    @property
    def num_replicas_in_sync(self) -> int:
        return self.strategy.num_replicas_in_sync

    @calls_back("merge_fn")
    def merge_call(
        self, merge_fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Keywords = None
    ) -> Any:
        """Waits for all replicas, and calls `merge_fn(strategy, ...)` once, between them."""
        if get_replica_context() is not self:
            raise RuntimeError("merge_call can be used only within the replica that it belongs to.")
        return self.strategy.extended._merge(merge_fn, args, kwargs or {})

    def all_reduce(self, reduce_op: ReduceOp | str, value: Any, options: Any = None) -> Any:
        """Gives every replica the sum or mean of each leaf of `value` over all of them."""
        reduce_op = as_reduce_op(reduce_op)

        def reduce(strategy: Strategy, values: Any) -> Any:
            return nest.map_structure(lambda x: strategy.extended._reduce(reduce_op, x), values)

        return self.merge_call(reduce, (value,))

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        """Gives every replica the values of all of them, joined along an axis."""
        return self.merge_call(Strategy.gather, (value, axis))


class _DefaultExtended(StrategyExtended):
    def _scope(self) -> AbstractContextManager[Any]:
        if has_strategy():
            raise RuntimeError("The default strategy's scope cannot lie within another's.")
        return nullcontext(self._strategy)


class _DefaultStrategy(Strategy):
    def __init__(self) -> None:
        super().__init__(_DefaultExtended(self))

    def __reduce__(self) -> str:
        return "_DEFAULT"


_DEFAULT = _DefaultStrategy()
_DEFAULT_REPLICA = ReplicaContext(_DEFAULT, 0)


def get_strategy() -> Strategy:
    """The strategy whose scope this is, or else the default one."""
    return _DEFAULT if thread.standpoint is None else thread.standpoint.strategy


def has_strategy() -> bool:
    """Whether a strategy other than the default one is current."""
    return get_strategy() is not _DEFAULT


def get_replica_context() -> ReplicaContext | None:
    """The replica that this code runs in, or None between replicas."""
    return _DEFAULT_REPLICA if thread.standpoint is None else thread.standpoint.replica


def in_cross_replica_context() -> bool:
    """Whether this code runs between replicas, as in a scope or a `merge_call`."""
    return get_replica_context() is None
