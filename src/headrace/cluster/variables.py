"""Variables with a copy for each replica."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

from headrace.cluster.context import Standpoint, current_copy, is_exporting, on_device
from headrace.cluster.values import DistributedValues, PerReplica
from headrace.composites.indexed_slices import IndexedSlices
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.state import standing, state
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.core.variable import Variable, VariableAggregation
from headrace.graph.graph import newest_operation
from headrace.tracing.trace_type import Constant

# Makes the same change to whichever copy it is given, with the value that it is given.
Change = Callable[[Variable, Any], Any]
_LINEAR = ("Assign", "AssignAdd", "AssignSub", "ScatterAdd", "ScatterSub", "ScatterUpdate")


class _Inputs(tuple[Any, ...]):
    """The inputs of a partial update, as opposed to a value for the whole variable."""


class DistributedVariable(Variable, DistributedValues):
    """In a replica or an update it stands for that copy, and elsewhere for all of them."""

    def __init__(
        self, strategy: Any, copies: Iterable[Variable], aggregation: VariableAggregation
    ) -> None:
        DistributedValues.__init__(self, copies)
        first = self._values[0]
        self.distribute_strategy, self._aggregation = strategy, aggregation
        self._dtype, self._shape, self._trainable = first.dtype, first.shape, first.trainable
        self._constraint, self._synchronization = first.constraint, first.synchronization
        self._shared_name, self._unique_id = first._shared_name, first._unique_id
        self._serial_number = first._serial_number
        for copy in self._values:
            copy._distributed_container = weakref.ref(self)

    # All that a plain variable does goes through these.
    _handle = property(lambda self: self._part(current_copy())._handle)
    _cell = property(lambda self: self._part(current_copy())._cell)

    @property
    def _copies_meant(self) -> Sequence[Variable]:
        """Those that a change made here and now applies to."""
        is_one = current_copy() is not None or is_exporting()
        return [self._part(current_copy())] if is_one else self._values

    def assign(
        self, value: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Replaces the value, and returns the variable."""
        self._change("Assign", lambda copy, x: copy.assign(x, name=name), value)
        return self if read_value else newest_operation()

    def _accumulate(self, op_name: str, delta: Any, name: str | None, read_value: bool) -> Any:
        kind = op_name.removesuffix("VariableOp")
        self._change(kind, lambda copy, x: copy._accumulate(op_name, x, name, False), delta)
        return self if read_value else newest_operation()

    def _update(self, op_name: str, *inputs: Any, read_value: bool = True, **attrs: Any) -> Any:
        kind = op_name.removeprefix("Resource")
        self._change(kind, lambda copy, xs: copy._update(op_name, *xs, **attrs), _Inputs(inputs))
        return self if read_value else newest_operation()

    def _change(self, kind: str, change: Change, value: Any) -> None:
        if getattr(state.standpoint, "replica", None) is not None:
            if (other := state.standpoint.strategy) is not self.distribute_strategy:
                raise RuntimeError(f"{self.name} belongs to another strategy than {other!r}.")
            self._change_in_replica(state.standpoint, kind, change, value)
        elif current_copy() is None and not is_exporting():
            self._change_all(kind, change, value)
        else:
            change(self._part(current_copy()), value)

    def _change_all(self, kind: str, change: Change, value: Any) -> None:
        value = self._converted(value)
        for copy in self._values:
            change(copy, value)

    def _converted(self, value: Any) -> Any:
        return value if isinstance(value, _Inputs) else convert(value, self._dtype)

    def _change_in_replica(self, here: Standpoint, kind: str, change: Change, value: Any) -> None:
        change(self._part(here.copy), value)

    def is_initialized(self, name: str | None = None) -> Tensor:
        return self._values[-1].is_initialized(name)

    def numpy(self) -> Any:
        """A copy of the value: an array, or for rank 0 a scalar."""
        if not executing_eagerly():
            raise NotImplementedError(f"{self.name} has no NumPy value while a graph is built.")
        return self.read_value().numpy()  # type: ignore[attr-defined]

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> Any:
        # A restoration that waits for its variable may come about in the replica that makes it.
        with standing(None):
            return super()._restore_from_tensors(restored_tensors)

    def __tf_tracing_type__(self, context: Any) -> Constant:
        """A function captures it, since no one handle could stand for it among the inputs."""
        return Constant((type(self), self._serial_number), weakref.ref(self), is_weak=True)

    def __deepcopy__(self, memo: dict[int, Any]) -> DistributedVariable:
        copies = []
        for copy in self._values:
            with on_device(copy.device):
                copies.append(deepcopy(copy, memo))
        return type(self)(self.distribute_strategy, copies, self._aggregation)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds a plain variable, as a checkpoint does."""
        rebuild, (_, *arguments) = super().__reduce__()
        return rebuild, (Variable, *arguments)

    __repr__ = DistributedValues.__repr__


class MirroredVariable(DistributedVariable):
    """Copies that stay equal, because the replicas' updates are combined by `aggregation`.

    With no aggregation, a replica updates only its own copy.
    """

    def _change_in_replica(self, here: Standpoint, kind: str, change: Change, value: Any) -> None:
        if self._aggregation is VariableAggregation.NONE:
            super()._change_in_replica(here, kind, change, value)
            return
        if self._aggregation is not VariableAggregation.ONLY_FIRST_REPLICA and kind not in _LINEAR:
            raise NotImplementedError(
                f"{kind} cannot combine the replicas' updates to {self.name} by "
                f"{self._aggregation.name}. Make it with the aggregation ONLY_FIRST_REPLICA."
            )

        def merge(values: list[Any]) -> None:
            self._change_all(kind, change, self._combined(values))

        here.replica._meet(merge, self._converted(value))

    def _combined(self, values: list[Any]) -> Any:
        if self._aggregation is VariableAggregation.ONLY_FIRST_REPLICA:
            return values[0]
        reduce = partial(self.distribute_strategy.reduce, self._aggregation.name, axis=None)
        if not isinstance(values[0], _Inputs):
            return reduce(PerReplica(values))
        rows = reduce(PerReplica(IndexedSlices(part, indices) for indices, part in values))
        return _Inputs([rows.indices, rows.values])


class AggregatingVariable(MirroredVariable):
    """One copy that all replicas share. Their updates are combined by `aggregation`."""


class SyncOnReadVariable(DistributedVariable):
    """Copies that each replica updates alone. Elsewhere, a read combines them by `aggregation`."""

    def _is_combined(self) -> bool:
        is_first = self._aggregation is VariableAggregation.ONLY_FIRST_REPLICA
        return current_copy() is None and not is_first and not is_exporting()

    def value(self) -> Tensor:
        """A replica's own value, or elsewhere that of all the replicas together."""
        if not self._is_combined():
            return super().value()
        if self._aggregation is VariableAggregation.NONE:
            raise ValueError(
                f"{self.name} has a value in each replica, and no aggregation to make one of them."
            )
        values = PerReplica(copy.value() for copy in self._values)
        with standing(None):
            return self.distribute_strategy.reduce(self._aggregation.name, values, axis=None)

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        """The rows at these indices."""
        if self._is_combined():
            return OPS["GatherV2"](self.value(), indices, 0, name=name)
        return super().sparse_read(indices, name)

    def gather_nd(self, indices: Any, name: str | None = None) -> Tensor:
        """The slices at these index vectors."""
        if self._is_combined():
            return OPS["GatherNd"](self.value(), indices, name=name)
        return super().gather_nd(indices, name)

    def _change_all(self, kind: str, change: Change, value: Any) -> None:
        if self._aggregation is not VariableAggregation.SUM:
            super()._change_all(kind, change, value)
            return
        if kind != "Assign":
            raise ValueError(
                f"{self.name} is a sum over the replicas, so outside them it can only be assigned "
                "as a whole. Update it within strategy.run."
            )
        total, count = self._converted(value), self.distribute_strategy.num_replicas_in_sync
        first_replica = self.distribute_strategy.extended._first_replica
        for replica, copy in enumerate(self._values, first_replica):
            if self._dtype.is_integer:
                change(copy, (total + (count - 1 - replica)) // count)
            else:
                change(copy, total / count)
