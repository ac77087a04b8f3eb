"""The interface of strategies, and the default one, which has a single replica.

A Strategy checks arguments and keeps the standpoint. All that depends on the number and places of
the replicas is in its `extended`, so a new strategy overrides the underscored methods there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from headrace.cluster.context import (
    InputContext,
    InputOptions,
    Standpoint,
    ValueContext,
    is_exporting,
)
from headrace.cluster.lockstep import Merge
from headrace.cluster.replica import ReplicaContext
from headrace.cluster.values import (
    DistributedValues,
    PerReplica,
    ReduceOp,
    as_reduce_op,
    container_of,
    select,
)
from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.device import Local
from headrace.core.registry import OPS
from headrace.core.state import standing, state
from headrace.core.tensor import Tensor
from headrace.ops import reductions
from headrace.tracing.autograph import calls_back

Keywords = Mapping[str, Any] | None


class StrategyExtended:
    """The part of a strategy that optimisers use. As it stands, it serves one local replica."""

    experimental_require_static_shapes = False
    # How many processes have replicas, and the number of this one's first replica.
    _worker_count, _first_replica = 1, 0

    def __init__(self, container_strategy: Strategy) -> None:
        self._strategy = container_strategy

    @property
    def worker_devices(self) -> tuple[str, ...]:
        """The device of each replica of this process."""
        return (Local.cpu_name(),)

    @property
    def parameter_devices(self) -> tuple[str, ...]:
        """The devices that hold variables."""
        return self.worker_devices

    def _scope(self) -> AbstractContextManager[Any]:
        return standing(Standpoint(self._strategy))

    def _run(self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with standing(Standpoint(self._strategy, ReplicaContext(self._strategy, 0), 0)):
            return fn(*args, **kwargs)

    def _meet(self, merge: Merge, value: Any) -> Any:
        """In a replica: `merge` of the values that all bring, called once and between them."""
        with standing(Standpoint(self._strategy)):
            return merge([value])

    def _reduce(self, reduce_op: ReduceOp, pairs: list[tuple[Any, Any]], options: Any) -> list[Any]:
        """For each pair of a value and its destinations, the sum or mean over the replicas."""
        return [select(0, value) for value, _ in pairs]

    def _gather(self, value: Any, axis: int, options: Any = None) -> Any:
        return select(0, value)

    def _update(self, var: Any, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return fn(var, *args, **kwargs)

    def _distribute_dataset(self, dataset: Any, options: InputOptions) -> Any:
        return dataset

    def _datasets_from(self, make: Callable[[InputContext], Any], options: InputOptions) -> Any:
        return make(InputContext())

    def _values_from(self, value_fn: Callable[[ValueContext], Any]) -> Any:
        return value_fn(ValueContext())

    def _local_results(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, DistributedValues):
            return value.values
        if not nest.is_nested(value):
            return (value,)

        def seen_by(index: int) -> Any:
            return nest.map_structure(
                lambda x: x._part(index) if isinstance(x, DistributedValues) else x, value
            )

        return tuple(map(seen_by, range(len(self.worker_devices))))

    def _in_multi_worker_mode(self) -> bool:
        return self._worker_count > 1

    def _require_outside_replicas(self, what: str) -> None:
        strategy = get_strategy()
        if strategy is not _DEFAULT and strategy is not self._strategy:
            raise RuntimeError(f"{what} of {self._strategy!r} is used under {strategy!r}.")
        if strategy is not _DEFAULT and not in_cross_replica_context():
            raise RuntimeError(
                f"{what} concerns all replicas, but is used within one. Use it outside "
                "strategy.run, or through get_replica_context().merge_call."
            )

    def call_for_each_replica(
        self, fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Keywords = None
    ) -> Any:
        """`Strategy.run`, under the name by which Keras' LossScaleOptimizer calls it."""
        return self._strategy.run(fn, args, kwargs)

    def colocate_vars_with(self, colocate_with_variable: Any) -> AbstractContextManager[Any]:
        """A block whose new variables live on the devices of this one."""
        return nullcontext()

    def variable_created_in_scope(self, v: Any) -> bool:
        """Whether the variable was made under this strategy."""
        return getattr(v, "_distribute_strategy", _DEFAULT) is self._strategy

    def value_container(self, value: Any) -> Any:
        """The distributed variable of which this is one replica's copy, or else the value."""
        return container_of(value)

    def reduce_to(
        self, reduce_op: ReduceOp | str, value: Any, destinations: Any, options: Any = None
    ) -> Any:
        """Combines the replicas' values, on the devices of `destinations`."""
        return self.batch_reduce_to(reduce_op, [(value, destinations)], options)[0]

    def batch_reduce_to(
        self,
        reduce_op: ReduceOp | str,
        value_destination_pairs: Iterable[tuple[Any, Any]],
        options: Any = None,
    ) -> list[Any]:
        """`reduce_to` for each pair, in as few messages as can be."""
        self._require_outside_replicas("A reduction")
        extended = _DEFAULT.extended if is_exporting() else self
        return extended._reduce(as_reduce_op(reduce_op), list(value_destination_pairs), options)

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
        result = self._update(var, fn, args, kwargs or {})
        return result if group else nest.map_structure(self._local_results, result)


class Strategy:
    """A way to spread variables and computation over replicas."""

    cluster_resolver: Any = None

    def __init__(self, extended: StrategyExtended) -> None:
        self.extended = extended

    def __deepcopy__(self, memo: Any) -> Strategy:
        return self

    @property
    def num_replicas_in_sync(self) -> int:
        """How many replicas contribute to each step."""
        return len(self.extended.worker_devices) * self.extended._worker_count

    def scope(self) -> AbstractContextManager[Strategy]:
        """A block in which this is the current strategy, and places new variables."""
        return _Scope(self)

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
        self.extended._require_outside_replicas("run")
        if is_exporting():
            return fn(*select(0, args), **select(0, kwargs or {}))
        return self.extended._run(fn, args, kwargs or {})

    def reduce(self, reduce_op: ReduceOp | str, value: Any, axis: Any) -> Any:
        """The sum or mean over the replicas and, if one is given, over an axis too."""
        reduce_op, leaves = as_reduce_op(reduce_op), nest.flatten(value)
        if axis is None:
            return nest.pack_sequence_as(value, self._reduced(reduce_op, leaves))
        count = len(self.extended.worker_devices)
        each = [[self._with_axis(select(n, leaf)) for n in range(count)] for leaf in leaves]
        sums = [PerReplica(reductions.reduce_sum(x, axis) for x in parts) for parts in each]
        if reduce_op is ReduceOp.SUM:
            return nest.pack_sequence_as(value, self._reduced(reduce_op, sums))
        sizes = [PerReplica(_size_along(x, axis) for x in parts) for parts in each]
        totals = self._reduced(ReduceOp.SUM, sums + sizes)
        pairs = zip(totals, totals[len(sums) :], strict=False)
        return nest.pack_sequence_as(value, [x / OPS["Cast"](n, DstT=x.dtype) for x, n in pairs])

    def _reduced(self, reduce_op: ReduceOp, values: list[Any]) -> list[Any]:
        return self.extended.batch_reduce_to(reduce_op, [(value, None) for value in values])

    def _with_axis(self, value: Any) -> Tensor:
        """With several workers, Keras takes the mean of scalar metrics along their axis 0."""
        tensor = convert(value)
        is_lacking = tensor.shape.rank == 0 and self.extended._in_multi_worker_mode()
        return tensor[None] if is_lacking else tensor

    def gather(self, value: Any, axis: int) -> Any:
        """The replicas' values, joined along an axis."""
        self.extended._require_outside_replicas("gather")
        return nest.map_structure(lambda leaf: self.extended._gather(leaf, axis), value)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """The value of each replica of this process."""
        return self.extended._local_results(value)

    unwrap = experimental_local_results

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        """The dataset, with each batch split among the replicas."""
        return self.extended._distribute_dataset(dataset, options or InputOptions())

    def distribute_datasets_from_function(
        self, dataset_fn: Callable[[InputContext], Any], options: Any = None
    ) -> Any:
        """The batches of the datasets that `dataset_fn` makes, dealt out to the replicas."""
        return self.extended._datasets_from(dataset_fn, options or InputOptions())

    experimental_distribute_datasets_from_function = distribute_datasets_from_function

    def experimental_distribute_values_from_function(
        self, value_fn: Callable[[ValueContext], Any]
    ) -> Any:
        """The values that `value_fn` makes, one for each replica."""
        return self.extended._values_from(value_fn)


def _size_along(tensor: Tensor, axis: Any) -> Tensor:
    shape = OPS["Shape"](tensor, out_type=dtypes.int64)
    size = convert(1, dtypes.int64)
    for each in nest.flatten(axis):
        size *= shape[each]
    return size


class _Scope:
    """It can be entered again, and within itself."""

    def __init__(self, strategy: Strategy) -> None:
        self._strategy = strategy
        self._entered: list[AbstractContextManager[Any]] = []

    def __enter__(self) -> Strategy:
        extended = self._strategy.extended
        extended._require_outside_replicas("The scope")
        is_idle = get_strategy() is self._strategy or is_exporting()
        block = nullcontext() if is_idle else extended._scope()
        block.__enter__()
        self._entered.append(block)
        return self._strategy

    def __exit__(self, *exception: Any) -> None:
        self._entered.pop().__exit__(*exception)


class _DefaultExtended(StrategyExtended):
    def _run(self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with standing(None):
            return fn(*args, **kwargs)


class _DefaultStrategy(Strategy):
    def __init__(self) -> None:
        super().__init__(_DefaultExtended(self))

    def __reduce__(self) -> str:
        return "_DEFAULT"


class _DefaultReplica(ReplicaContext):
    def all_reduce(self, reduce_op: ReduceOp | str, value: Any, options: Any = None) -> Any:
        as_reduce_op(reduce_op)
        return value


_DEFAULT = _DefaultStrategy()
_DEFAULT_REPLICA = _DefaultReplica(_DEFAULT, 0)
# The scope that `experimental_set_strategy` has entered, if any.
_lasting_scope: list[AbstractContextManager[Any]] = []


def get_strategy() -> Strategy:
    """The strategy whose scope this is, or else the default one."""
    return getattr(state.standpoint, "strategy", _DEFAULT)


def has_strategy() -> bool:
    """Whether a strategy other than the default one is current."""
    return get_strategy() is not _DEFAULT


def get_replica_context() -> ReplicaContext | None:
    """The replica that this code runs in, or None between replicas."""
    return getattr(state.standpoint, "replica", _DEFAULT_REPLICA)


def in_cross_replica_context() -> bool:
    """Whether this code runs between replicas, as in a scope or a `merge_call`."""
    return get_replica_context() is None


def experimental_set_strategy(strategy: Strategy | None) -> None:
    """Enters the strategy's scope until this is called again. None only leaves the last one."""
    if _lasting_scope:
        _lasting_scope.pop().__exit__(None, None, None)
    if has_strategy():
        raise RuntimeError("A strategy cannot be set within the scope of one.")
    if strategy is not None:
        _lasting_scope.append(scope := strategy.scope())
        scope.__enter__()
