"""Collectives on the tensors of all workers, which travel in as few buffers as can be."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from headrace.cluster import ops
from headrace.cluster.collectives import (
    CommunicationOptions,
    CrossDeviceOps,
    Pairs,
    finished,
    joined,
    parts_of,
    sent_to,
    total,
)
from headrace.cluster.groups import Group
from headrace.cluster.values import DistributedValues, ReduceOp
from headrace.composites.indexed_slices import IndexedSlices
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.ops import movement


class WorkerCollectives(CrossDeviceOps):
    """Combines this worker's replicas first, and then the workers."""

    def __init__(self, group: Group, replicas: int, options: CommunicationOptions) -> None:
        self._group, self._replicas, self._options = group, replicas, options
        # A group takes its collectives in the order of their calls, so their keys say nothing.
        self._keys = group.size, 0, 0

    def batch_reduce_implementation(
        self, reduce_op: ReduceOp, value_destination_pairs: Pairs, options: Any
    ) -> list[Any]:
        options = self._options.merge(options)
        sums = [total(self._parts(value)) for value, _ in value_destination_pairs]
        for places in _packs(sums, options.bytes_per_pack):
            fused = self._sum_of_pack([sums[place] for place in places], options)
            for place, result in zip(places, fused, strict=True):
                sums[place] = result
        for place, value in enumerate(sums):
            if isinstance(value, IndexedSlices):
                rows, indices = (
                    self._gather([x], 0, options) for x in (value.values, value.indices)
                )
                sums[place] = IndexedSlices(rows, indices, value.dense_shape)
        count = self._replicas * self._group.size
        return [
            sent_to(destinations, finished(reduce_op, value, count))
            for value, (_, destinations) in zip(sums, value_destination_pairs, strict=True)
        ]

    def _parts(self, value: Any) -> Sequence[Any]:
        return parts_of(value) if isinstance(value, DistributedValues) else [value] * self._replicas

    def _sum_of_pack(self, tensors: list[Tensor], options: CommunicationOptions) -> list[Tensor]:
        attrs: dict[str, Any] = {"merge_op": "Add", "final_op": "Id"}
        attrs["timeout_seconds"] = _seconds(options)
        if len(tensors) == 1:
            return [ops.collective_reduce_v2(tensors[0], *self._keys, [], **attrs)]
        buffer = joined([movement.reshape(tensor, [-1]) for tensor in tensors], 0)
        buffer = ops.collective_reduce_v2(buffer, *self._keys, [], **attrs)
        sizes = [OPS["Size"](tensor) for tensor in tensors]
        pieces = OPS["SplitV"](buffer, sizes, 0, num_split=len(tensors))
        return [
            movement.reshape(x, OPS["Shape"](like)) for x, like in zip(pieces, tensors, strict=True)
        ]

    def _gather(self, parts: Sequence[Any], axis: int, options: Any = None) -> Tensor:
        timeout, local = _seconds(self._options.merge(options)), joined(parts, axis)
        if axis == 0:
            return ops.collective_gather_v2(local, *self._keys, [], timeout_seconds=timeout)
        if (rank := local.shape.rank) is None or not -rank <= axis < rank:
            raise ValueError(
                f"A tensor of shape {local.shape} cannot be gathered along axis {axis}."
            )
        order = list(range(rank))
        order[0], order[axis] = order[axis], 0
        rows = self._gather([OPS["Transpose"](local, order)], 0, options)
        return OPS["Transpose"](rows, order)

    def broadcast_implementation(self, tensor: Any, destinations: Any) -> Any:
        """The first worker's tensor."""
        tensor, timeout = convert(tensor), _seconds(self._options)
        if self._group.rank == 0:
            result = ops.collective_bcast_send_v2(tensor, *self._keys, timeout_seconds=timeout)
        else:
            shape = OPS["Shape"](tensor)
            result = ops.collective_bcast_recv_v2(
                *self._keys, shape, T=tensor.dtype, timeout_seconds=timeout
            )
        return sent_to(destinations, result)


def _seconds(options: CommunicationOptions) -> float:
    return float(options.timeout_seconds or 0)


def _packs(values: Sequence[Any], limit: int) -> Iterator[list[int]]:
    """The places of the dense tensors, in packs of one dtype that end on reaching so many bytes."""
    open_packs: dict[Any, tuple[list[int], int]] = {}
    for place, value in enumerate(values):
        if isinstance(value, Tensor):
            places, size = open_packs.pop(value.dtype, ([], 0))
            places.append(place)
            size += (value.shape.num_elements() or 0) * value.dtype.size
            if 0 < limit <= size:
                yield places
            else:
                open_packs[value.dtype] = places, size
    yield from (places for places, _ in open_packs.values())
