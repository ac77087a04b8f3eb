"""What code that runs in one replica can do together with the others."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace.cluster.lockstep import Merge
from headrace.cluster.values import PerReplica, ReduceOp, as_reduce_op, regroup, select
from headrace.composites.indexed_slices import IndexedSlices
from headrace.core import nest
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.state import state
from headrace.core.tensor import Tensor
from headrace.derivatives.custom import Pullback, with_gradient
from headrace.derivatives.tape import Differentiator
from headrace.ops import reductions
from headrace.tracing.autograph import calls_back


class ReplicaContext:
    """One replica, as `get_replica_context` gives it within `Strategy.run`."""

    def __init__(self, strategy: Any, replica_id_in_sync_group: int) -> None:
        self.strategy, self._replica_id = strategy, replica_id_in_sync_group

    @property
    def replica_id_in_sync_group(self) -> Tensor:
        """This replica's number, from 0."""
        return convert(self._replica_id)

    @property
    def num_replicas_in_sync(self) -> int:
        return self.strategy.num_replicas_in_sync

    @property
    def devices(self) -> tuple[str]:
        """The device that this replica runs on."""
        return (self.strategy.extended.worker_devices[self._index],)

    @property
    def _index(self) -> int:
        """Its place among the replicas of this process."""
        return self._replica_id - self.strategy.extended._first_replica

    def _meet(self, merge: Merge, value: Any) -> Any:
        if getattr(state.standpoint, "replica", self) is not self:
            raise RuntimeError("A replica's context can be used only within that replica.")
        return self.strategy.extended._meet(merge, value)

    @calls_back("merge_fn")
    def merge_call(
        self,
        merge_fn: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        """Waits for all replicas, and calls `merge_fn(strategy, ...)` once, between them."""

        def merge(calls: list[Any]) -> Any:
            args, kwargs = regroup(calls)
            return merge_fn(self.strategy, *args, **kwargs)

        return select(self._index, self._meet(merge, (tuple(args), dict(kwargs or {}))))

    def all_reduce(self, reduce_op: ReduceOp | str, value: Any, options: Any = None) -> Any:
        """Gives every replica the sum or mean of each leaf of `value` over all of them."""
        reduce_op = as_reduce_op(reduce_op)
        leaves = [x if isinstance(x, IndexedSlices) else convert(x) for x in nest.flatten(value)]

        def merge(each: list[list[Any]]) -> list[Any]:
            pairs = [(parts, parts) for parts in _per_replica(each)]
            return self.strategy.extended.batch_reduce_to(reduce_op, pairs, options)

        results = select(self._index, self._meet(merge, leaves))
        results = _own(results, leaves, lambda grads: self.all_reduce(reduce_op, grads, options))
        return nest.pack_sequence_as(value, results)

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        """Gives every replica the values of all of them, joined along an axis."""
        leaves = [x if isinstance(x, IndexedSlices) else convert(x) for x in nest.flatten(value)]

        def merge(each: list[list[Any]]) -> list[Any]:
            return [self.strategy.extended._gather(x, axis, options) for x in _per_replica(each)]

        def own_slice(grad: Tensor, leaf: Any) -> Tensor:
            length = OPS["Shape"](leaf)[axis]
            lengths = self.all_gather(length[None], 0, options)
            start = reductions.reduce_sum(lengths[: self._replica_id])
            return OPS["GatherV2"](grad, OPS["Range"](start, start + length, 1), axis)

        def pullback(grads: Any) -> list[Tensor]:
            sources = [leaf for leaf in leaves if _has_gradient(leaf)]
            return list(map(own_slice, self.all_reduce(ReduceOp.SUM, grads, options), sources))

        return nest.pack_sequence_as(value, _own(self._meet(merge, leaves), leaves, pullback))


def _per_replica(each: list[list[Any]]) -> list[PerReplica]:
    if len(counts := {len(leaves) for leaves in each}) > 1:
        raise ValueError(f"The replicas brought different numbers of tensors: {sorted(counts)}.")
    return [PerReplica(parts) for parts in zip(*each, strict=True)]


def _has_gradient(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.dtype.is_floating or value.dtype.is_complex)


def _own(results: list[Any], leaves: list[Any], pullback: Pullback) -> list[Any]:
    """A replica's copies of shared results. Its tapes did not see the ops that made them."""
    results = [OPS["Identity"](x) if isinstance(x, Tensor) else x for x in results]
    if any(isinstance(interceptor, Differentiator) for interceptor in state.stack):
        places = [place for place, leaf in enumerate(leaves) if _has_gradient(leaf)]
        chosen = [results[place] for place in places], [leaves[place] for place in places]
        for place, result in zip(places, places and with_gradient(*chosen, pullback), strict=True):
            results[place] = result
    return results
