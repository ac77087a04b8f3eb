"""Joining and repeating ragged tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.composites.checks import require
from headrace.composites.ragged.indexing import take
from headrace.composites.ragged.layers import Layers, common_dtype
from headrace.composites.ragged.partition import arange, as_index, of_lengths
from headrace.composites.ragged.tensor import (
    RaggedTensor,
    as_ragged_or_dense,
    assemble,
    layers_of,
    positive_axis,
    rank_of,
)
from headrace.core.conversion import is_tensor_like
from headrace.core.dtypes import DType
from headrace.core.tensor import Tensor
from headrace.ops import elementwise, movement
from headrace.ops.elementwise import equal
from headrace.ops.sizes import size_along


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The key that indexes one axis."""
    return *[slice(None)] * axis, key


def _parts(values: Any) -> list[Any]:
    items = list(values) if isinstance(values, list | tuple) else [values]
    if not items:
        raise ValueError("There must be at least one tensor to join.")
    typed = (x.dtype for x in items if isinstance(x, RaggedTensor) or is_tensor_like(x))
    hint = next(typed, None)
    parts = [as_ragged_or_dense(item, hint=hint) for item in items]
    if len(ranks := {rank_of(part) for part in parts}) > 1:
        raise ValueError(f"Only tensors of one rank can be joined, not of ranks {sorted(ranks)}.")
    return parts


def concat(values: Any, axis: Any) -> Any:
    parts = _parts(values)
    if len(parts) == 1:
        return parts[0]
    return _concat([layers_of(part) for part in parts], positive_axis(axis, rank_of(parts[0])), 1)


def stack(values: Any, axis: Any) -> Any:
    parts = _parts(values)
    rank = rank_of(parts[0])
    axis = positive_axis(axis, rank + 1)
    dense = all(isinstance(part, Tensor) for part in parts)
    if dense and axis == rank:
        return movement.pack(parts, axis=axis)
    if dense and rank == 1:
        lengths = movement.pack([size_along(part, 0) for part in parts])
        return assemble([of_lengths(lengths)], _joined(parts))
    depth = max(len(layers_of(part).partitions) for part in parts)
    depth = max(depth, min(rank - 1, 1), axis if dense else 0)
    # A new axis among the ragged ones is one more of them.
    depth += axis <= depth
    return _concat([layers_of(part[along(axis, None)]) for part in parts], axis, depth)


def _concat(parts: Sequence[Layers], axis: int, least_depth: int) -> Any:
    dtype = common_dtype(parts)
    depth = max(least_depth, *(len(part.partitions) for part in parts))
    parts = [part.deepened(depth, dtype) for part in parts]
    shared = [p.as_ragged() for p in parts[0].partitions[: max(axis - 1, 0)]]
    for part in parts[1:]:
        for mine, theirs in zip(shared, part.partitions, strict=False):
            mine.require_same(theirs)
    inner = [Layers(part.partitions[len(shared) :], part.flat) for part in parts]
    if axis > depth:
        flat = movement.concat([part.flat for part in inner], axis - depth)
        return assemble(shared, flat)
    return assemble(shared, _within_rows(inner, dtype) if axis else assemble(*_end_to_end(inner)))


def _end_to_end(parts: Sequence[Layers]) -> Layers:
    levels = zip(*(part.partitions for part in parts), strict=True)
    lengths = (_joined([partition.row_lengths() for partition in level]) for level in levels)
    return Layers(tuple(map(of_lengths, lengths)), _joined([part.flat for part in parts]))


def _joined(tensors: list[Tensor]) -> Tensor:
    return movement.concat(tensors, 0) if len(tensors) > 1 else tensors[0]


def _within_rows(parts: Sequence[Layers], dtype: DType) -> Any:
    """Lays the parts end to end, and then deals their rows out in turn."""
    count = parts[0].nrows(dtype)
    for part in parts[1:]:
        message = "Tensors that are joined within their rows need as many rows, but have"
        require(equal(part.nrows(dtype), count), message, count, part.nrows(dtype))
    order = arange(count)[:, None] + arange(as_index(len(parts), dtype)) * count
    partitions, flat = _end_to_end(parts).take(movement.reshape(order, [-1]))
    lengths = elementwise.add_n([part.partitions[0].row_lengths() for part in parts])
    return assemble([of_lengths(lengths), *partitions[1:]], flat)


def tile(x: Any, multiples: Tensor) -> Any:
    multiples.shape.assert_is_compatible_with([rank_of(x)])
    require(multiples >= 0, "Multiples cannot be negative, but are", multiples)
    count = x.nrows()
    multiples = elementwise.cast_to(multiples, count.dtype)
    rows = arange(count * multiples[0]) % elementwise.maximum(count, 1)
    return take(_tile_within_rows(x, multiples[1:]), rows)


def _tile_within_rows(x: Any, multiples: Tensor) -> Any:
    if isinstance(x, Tensor):
        return movement.tile(x, movement.concat([[1], multiples], 0))
    own, times = x._row_partition, multiples[0]
    tiled, length = of_lengths(own.row_lengths() * times), own.uniform_row_length()
    offsets = tiled.offsets_in_rows() % tiled.spread(own.row_lengths())
    values = take(
        _tile_within_rows(x.values, multiples[1:]), tiled.spread(own.row_starts()) + offsets
    )
    return assemble([tiled.of_length(None if length is None else length * times)], values)


def squeeze(x: Any, axes: Sequence[int]) -> Any:
    for axis in sorted(set(axes), reverse=True):
        partitions, flat = layers_of(x)
        if axis > len(partitions) or not partitions:
            x = assemble(partitions, movement.squeeze(flat, squeeze_dims=(axis - len(partitions),)))
            continue
        lengths = partitions[axis - 1].row_lengths() if axis else x.nrows()
        require(
            equal(lengths, 1), f"Axis {axis} cannot be squeezed, since its lengths are", lengths
        )
        x = assemble([p for place, p in enumerate(partitions) if place != max(axis - 1, 0)], flat)
    return x
