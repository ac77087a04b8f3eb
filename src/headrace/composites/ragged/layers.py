"""A tensor as row partitions, outermost first, around flat values; and other forms of the same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from headrace.composites.checks import require, static_int
from headrace.composites.ragged.partition import (
    RowPartition,
    arange,
    as_index,
    count_of,
    of_lengths,
    pick,
    uniform,
)
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import DType
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, gather, movement, padding, slicing
from headrace.ops.reductions import reduce_any, reduce_max
from headrace.ops.sizes import shape_of, sizes, static_rank


class Layers(NamedTuple):
    """With no partitions, this is a dense tensor."""

    partitions: tuple[RowPartition, ...]
    flat: Tensor

    def nrows(self, dtype: DType) -> Tensor:
        if self.partitions:
            return elementwise.cast_to(self.partitions[0].nrows(), dtype)
        return count_of(self.flat, dtype)

    def deepened(self, depth: int, dtype: DType) -> Layers:
        """With uniform partitions in place of dense axes, until there are `depth` in all."""
        partitions, flat = [p.with_dtype(dtype) for p in self.partitions], self.flat
        while len(partitions) < depth:
            rows, length, *inner = sizes(flat)
            partitions.append(uniform(rows, length, dtype))
            flat = movement.reshape(flat, [rows * length, *inner])
        return Layers(tuple(partitions), flat)

    def take(self, rows: Tensor) -> Layers:
        """The rows that a vector numbers."""
        partitions = []
        for partition in self.partitions:
            taken = of_lengths(pick(partition.row_lengths(), rows))
            rows = taken.ranges(pick(partition.row_starts(), rows))
            partitions.append(taken.of_length(partition.uniform_row_length()))
        return Layers(tuple(partitions), pick(self.flat, rows))

    def merged(self, outer: int, inner: int) -> Layers:
        """With the axes from `outer` to `inner`, which are not negative, made into one."""
        partitions, flat = list(self.partitions), self.flat
        for axis in range(inner, outer, -1):
            if (dense := axis - len(partitions)) > 1 or (dense == 1 and not partitions):
                dims = sizes(flat)
                dims[dense - 1 : dense + 1] = [dims[dense - 1] * dims[dense]]
                flat = movement.reshape(flat, dims)
                continue
            if dense == 1:
                deeper = Layers(tuple(partitions), flat).deepened(axis, partitions[0].dtype)
                partitions, flat = list(deeper.partitions), deeper.flat
            removed = partitions.pop(axis - 1)
            if axis > 1:
                partitions[axis - 2] = _composed(partitions[axis - 2], removed)
        return Layers(tuple(partitions), flat)

    def bounds(self, dtype: DType) -> list[Tensor]:
        """The sizes of the smallest dense tensor that holds this one."""
        widths = [elementwise.cast_to(_width(partition), dtype) for partition in self.partitions]
        inner = [as_index(size, dtype) for size in sizes(self.flat)[1:]]
        return [self.nrows(dtype), *widths, *inner]

    def coordinates(self) -> Tensor:
        """For each of the flat values, a row with its position along each partitioned axis."""
        places = arange(self.nrows(self.partitions[0].dtype))[:, None]
        for partition in self.partitions:
            offsets = partition.offsets_in_rows()[:, None]
            places = movement.concat([partition.spread(places), offsets], 1)
        return places

    def sparse_parts(self) -> tuple[Tensor, Tensor, Tensor]:
        """The indices, values and shape of the same elements as a sparse tensor."""
        layers = self.deepened(len(self.partitions) + static_rank(self.flat) - 1, dtypes.int64)
        return layers.coordinates(), layers.flat, movement.pack(layers.bounds(dtypes.int64))


def _composed(outer: RowPartition, inner: RowPartition) -> RowPartition:
    merged = RowPartition(pick(inner.row_splits(), outer.row_splits()), internal=True)
    a, b = outer.uniform_row_length(), inner.uniform_row_length()
    return merged if a is None or b is None else merged.of_length(a * b)


def _width(partition: RowPartition) -> Tensor:
    length = partition.uniform_row_length()
    return elementwise.maximum(reduce_max(partition.row_lengths()), 0) if length is None else length


def to_dense(layers: Layers, default_value: Any, shape: Any) -> Tensor:
    """Pads or cuts every row. A row that does not exist is read as an empty one after the last."""
    partitions, flat = layers
    dtype, depth = partitions[0].dtype, len(partitions)
    dims = _wanted_sizes(layers.bounds(dtype), shape)
    index = elementwise.minimum(arange(dims[0]), layers.nrows(dtype))
    for partition, width in zip(partitions, dims[1:], strict=False):
        lengths = pick(movement.concat([partition.row_lengths(), [0]], 0), index)[..., None]
        starts, steps = pick(partition.row_splits(), index)[..., None], arange(width)
        index = elementwise.select(steps < lengths, starts + steps, partition.nvals())
    inner = sizes(flat)[1:]
    filler = creation.zero(flat.dtype) if default_value is None else default_value
    filler = convert(filler, flat.dtype)
    if (filler.shape.rank or 0) > len(inner):
        raise ValueError(
            f"A default_value of shape {filler.shape} does not fit values of shape {flat.shape}."
        )
    if shape is not None and inner:
        flat, inner = _resized(flat, dims[depth + 1 :], filler), dims[depth + 1 :]
    row = movement.broadcast_to(filler, [1, *inner])
    return pick(movement.concat([flat, row], 0), index)


def _wanted_sizes(bounds: list[Tensor], shape: Any) -> list[Tensor]:
    if shape is None or (isinstance(shape, TensorShape) and shape.rank is None):
        return bounds
    given = list(shape) if isinstance(shape, TensorShape | list | tuple) else None
    if given is None:
        vector = convert(shape)
        given = [vector[axis] for axis in range(vector.shape[0] or len(bounds))]
    require(len(given) == len(bounds), f"A shape of {len(bounds)} sizes is needed, not {shape}.")
    wanted = []
    for size, bound in zip(given, bounds, strict=True):
        size = as_index(-1 if size is None else size, bound.dtype)
        if (static := static_int(size)) is None:
            size = elementwise.select(size < 0, bound, size)
        wanted.append(bound if static is not None and static < 0 else size)
    return wanted


def _resized(flat: Tensor, inner: list[Tensor], filler: Tensor) -> Tensor:
    """Pads or cuts the dense axes."""
    own = shape_of(flat, inner[0].dtype)
    wanted = movement.pack([own[0], *inner])
    kept = elementwise.minimum(own, wanted)
    start = creation.zeros_like(kept)
    borders = movement.pack([start, wanted - kept], axis=1)
    padded = padding.pad(slicing.slice_(flat, start, kept), borders)
    present = padding.pad(creation.ones(kept, dtypes.bool), borders)
    return movement.reshape(elementwise.select(present, padded, filler), [own[0], *inner])


def from_dense(x: Tensor, lengths: Any, padding: Any, depth: int, dtype: DType) -> Layers:
    """Rows are cut to `lengths`, a vector or one for each ragged axis, or lose trailing padding."""
    if lengths is not None and padding is not None:
        raise ValueError("from_tensor takes lengths or padding, but not both.")
    if not isinstance(depth, int):
        raise TypeError(f"ragged_rank must be an integer, not {depth!r}.")
    nested = isinstance(lengths, list | tuple) and lengths and convert(lengths[0]).shape.rank
    if nested and depth not in (1, len(lengths)):
        raise ValueError(f"{len(lengths)} vectors of lengths do not make ragged_rank {depth}.")
    depth = len(lengths) if nested else depth
    if depth < 1:
        raise ValueError(f"ragged_rank must be 1 or more, not {depth}.")
    x.shape.with_rank_at_least(depth + 1)
    if lengths is None and padding is None:
        return Layers((), x).deepened(depth, dtype)
    outer, x = Layers((), x).deepened(0 if nested else depth - 1, dtype)
    if padding is not None:
        lengths = _unpadded_lengths(x, convert(padding, x.dtype), dtype)
    partitions = []
    for vector in lengths if nested else [lengths]:
        vector = as_index(vector, dtype)
        vector.shape.assert_has_rank(1)
        width = count_of(x, dtype, axis=1)
        partitions.append(of_lengths(elementwise.maximum(elementwise.minimum(vector, width), 0)))
        x = gather.boolean_mask(x, arange(width) < vector[:, None])
    return Layers((*outer, *partitions), x)


def _unpadded_lengths(x: Tensor, padding: Tensor, dtype: DType) -> Tensor:
    padding.shape.assert_is_compatible_with(x.shape[2:])
    present = reduce_any(elementwise.not_equal(x, padding), list(range(2, static_rank(x))))
    ends = elementwise.select(present, arange(count_of(x, dtype, axis=1)) + 1, 0)
    return elementwise.maximum(reduce_max(ends, 1), 0)


def common_dtype(layers: Sequence[Layers]) -> DType:
    """The dtype of the partitions among these, which must agree."""
    found = {partition.dtype for item in layers for partition in item.partitions}
    if len(found) > 1:
        raise ValueError(
            "These ragged tensors mix int32 and int64 row splits. Use with_row_splits_dtype."
        )
    return found.pop() if found else dtypes.int64
