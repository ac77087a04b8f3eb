"""How the values of replicas are reduced, gathered and broadcast.

Within a process these are ordinary ops, so that the compiler sees a whole step of all replicas.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from headrace.cluster.context import on_device
from headrace.cluster.values import DistributedValues, Mirrored, ReduceOp, as_reduce_op
from headrace.composites.indexed_slices import IndexedSlices
from headrace.core.conversion import convert, convert_together
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor

Pairs = Sequence[tuple[Any, Any]]


class CommunicationImplementation(enum.Enum):
    """A hint at an algorithm. MPI or Ray chooses its own."""

    AUTO = "AUTO"
    RING = "RING"
    NCCL = "NCCL"


@dataclass
class CommunicationOptions:
    """For collectives between workers: the most bytes that are fused, and how long to wait.

    0 bytes and no timeout mean no limit.
    """

    bytes_per_pack: int = 0
    timeout_seconds: float | None = None
    implementation: CommunicationImplementation = CommunicationImplementation.AUTO

    def __post_init__(self) -> None:
        if self.bytes_per_pack < 0:
            raise ValueError(f"bytes_per_pack cannot be negative, but is {self.bytes_per_pack}.")
        if not isinstance(self.implementation, CommunicationImplementation):
            raise ValueError(f"{self.implementation!r} is not a CommunicationImplementation.")

    def merge(self, options: CommunicationOptions | None) -> CommunicationOptions:
        """These options, with whatever the others have set in their place."""
        if options is None:
            return self
        is_auto = options.implementation is CommunicationImplementation.AUTO
        return CommunicationOptions(
            options.bytes_per_pack or self.bytes_per_pack,
            options.timeout_seconds or self.timeout_seconds,
            self.implementation if is_auto else options.implementation,
        )


class CollectiveHints(CommunicationOptions):
    """An earlier form of CommunicationOptions."""

    def __init__(self, bytes_per_pack: int = 0, timeout_seconds: float | None = None) -> None:
        super().__init__(bytes_per_pack, timeout_seconds)


class CrossDeviceOps:
    """The collectives of a strategy. A subclass defines the `_implementation` methods."""

    def reduce(
        self, reduce_op: Any, per_replica_value: Any, destinations: Any, options: Any = None
    ) -> Any:
        """The sum or mean of the parts, with a copy for each destination."""
        return self.batch_reduce(reduce_op, [(per_replica_value, destinations)], options)[0]

    def batch_reduce(
        self, reduce_op: Any, value_destination_pairs: Iterable[Any], options: Any = None
    ) -> list[Any]:
        """`reduce` for each pair."""
        pairs = list(value_destination_pairs)
        return self.batch_reduce_implementation(as_reduce_op(reduce_op), pairs, options)

    def broadcast(self, tensor: Any, destinations: Any) -> Any:
        """The tensor, with a copy for each destination."""
        return self.broadcast_implementation(tensor, destinations)

    def reduce_implementation(
        self, reduce_op: ReduceOp, per_replica_value: Any, destinations: Any, options: Any
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define reduce_implementation.")

    def batch_reduce_implementation(
        self, reduce_op: ReduceOp, value_destination_pairs: Pairs, options: Any
    ) -> list[Any]:
        pairs = value_destination_pairs
        return [self.reduce_implementation(reduce_op, *pair, options) for pair in pairs]

    def broadcast_implementation(self, tensor: Any, destinations: Any) -> Any:
        return sent_to(destinations, tensor)

    def _gather(self, parts: Sequence[Any], axis: int, options: Any = None) -> Tensor:
        return joined(parts, axis)


class ReductionToOneDevice(CrossDeviceOps):
    """Adds the parts on one device, by `accumulation_fn` if that is given."""

    def __init__(
        self,
        reduce_to_device: str | None = None,
        accumulation_fn: Callable[[list[Tensor]], Tensor] | None = None,
    ) -> None:
        self.reduce_to_device, self.accumulation_fn = reduce_to_device, accumulation_fn

    def reduce_implementation(
        self, reduce_op: ReduceOp, per_replica_value: Any, destinations: Any, options: Any
    ) -> Any:
        parts = parts_of(per_replica_value)
        with on_device(self.reduce_to_device or ""):
            result = finished(reduce_op, total(parts, self.accumulation_fn), len(parts))
        return sent_to(destinations, result)


class _Packing(ReductionToOneDevice):
    def __init__(self, num_packs: int = 1) -> None:
        if num_packs < 0:
            raise ValueError(f"num_packs cannot be negative, but is {num_packs}.")
        super().__init__()


class NcclAllReduce(_Packing):
    """Names an algorithm for GPUs. It gives what ReductionToOneDevice does, in the same way."""


class HierarchicalCopyAllReduce(_Packing):
    """Names an algorithm for GPUs. It gives what ReductionToOneDevice does, in the same way."""


def parts_of(value: Any) -> Sequence[Any]:
    return value.values if isinstance(value, DistributedValues) else [value]


def total(parts: Sequence[Any], add: Callable[[list[Tensor]], Tensor] | None = None) -> Any:
    """The sum. That of IndexedSlices is again IndexedSlices."""
    if all(isinstance(part, IndexedSlices) for part in parts):
        values = joined([part.values for part in parts], 0)
        indices = joined([part.indices for part in parts], 0)
        return IndexedSlices(values, indices, parts[0].dense_shape)
    tensors = convert_together(parts)
    if add is None and len(tensors) == 1:
        return tensors[0]
    return (add or OPS["AddN"])(tensors)


def finished(reduce_op: ReduceOp, value: Any, count: int) -> Any:
    """The result of the reduction, from the sum of so many parts."""
    if reduce_op is ReduceOp.SUM:
        return value
    if isinstance(value, IndexedSlices):
        return IndexedSlices(value.values / count, value.indices, value.dense_shape)
    return value / count


def joined(parts: Sequence[Any], axis: int) -> Tensor:
    if any(isinstance(part, IndexedSlices) for part in parts):
        raise NotImplementedError("Gathering IndexedSlices is not implemented.")
    return convert(parts[0]) if len(parts) == 1 else OPS["ConcatV2"](parts, axis)


def sent_to(destinations: Any, value: Any) -> Any:
    """The value for a named device, or for those of a tensor, variable or distributed value."""
    if isinstance(destinations, str) and isinstance(value, Tensor):
        with on_device(destinations):
            return OPS["Identity"](value)
    count = len(parts_of(destinations))
    # An op copies its inputs to its own device, so one tensor serves every replica.
    return value if count == 1 else Mirrored([value] * count)
