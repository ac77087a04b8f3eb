"""Reductions of ragged tensors, as segment reductions of their values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.composites.ragged.joining import along
from headrace.composites.ragged.partition import of_lengths, pick
from headrace.composites.ragged.tensor import (
    RaggedTensor,
    assemble,
    layers_of,
    positive_axis,
    rank_of,
    rows_of,
)
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, movement, segments

# Takes (data, segment_ids, num_segments), all dense.
BySegment = Callable[[Tensor, Tensor, Tensor], Tensor]
# Takes (data, axis), where the data is dense and the axis is an integer or, for all axes, None.
ByAxis = Callable[[Tensor, Any], Tensor]


def axes_of(axis: Any, rank: Any) -> list[int]:
    """The static axes that an argument names, which for None are all. The rank may be None."""
    if axis is None:
        return list(range(rank))
    if (given := convert(axis).settled_spec.ints() if isinstance(axis, Tensor) else axis) is None:
        raise ValueError("The axes of a ragged or sparse tensor must be known while tracing.")
    listed = given if getattr(given, "ndim", isinstance(given, list | tuple | range)) else [given]
    return sorted({positive_axis(item, rank) for item in listed})


def reduce(
    by_axis: ByAxis, by_segment: BySegment, x: RaggedTensor, axis: Any, keepdims: bool = False
) -> Any:
    """Along a ragged axis, each row is combined. Along an outer one, the items that line up are."""
    rank = x.shape.rank
    if axis is None or len(axes := axes_of(axis, rank)) == rank:
        total = by_axis(x.flat_values, None)
        return movement.reshape(total, [1] * rank_of(x)) if keepdims else total
    result: Any = x
    for each in reversed(axes):
        result = _reduce_one(by_axis, by_segment, result, each)
        result = result[along(each, None)] if keepdims else result
    return result


def _reduce_one(by_axis: ByAxis, by_segment: BySegment, x: Any, axis: int) -> Any:
    if isinstance(x, Tensor):
        return by_axis(x, axis)
    if axis > 1:
        return assemble([x._row_partition], _reduce_one(by_axis, by_segment, x.values, axis - 1))
    if axis == 1:
        return segment(by_segment, x.values, x.value_rowids(), x.nrows())
    count = x.nrows()
    return segment(by_segment, x, creation.zeros([count], count.dtype), convert(1, count.dtype))[0]


def segment(by_segment: BySegment, data: Any, ids: Any, count: Tensor) -> Any:
    """Combines the rows that share an id, each result being as long as the longest of them."""
    while isinstance(ids, RaggedTensor) or (isinstance(data, RaggedTensor) and rank_of(ids) > 1):
        dtype = (layers_of(ids).partitions or layers_of(data).partitions)[0].dtype
        (mine, data), (theirs, ids) = rows_of(data, dtype), rows_of(ids, dtype)
        mine.require_same(theirs)
    if isinstance(data, Tensor):
        return by_segment(data, ids, count)
    own = data._row_partition
    longest = segments.unsorted_segment_max(own.row_lengths(), ids, count)
    result = of_lengths(elementwise.maximum(longest, 0))
    places = own.ranges(pick(result.row_splits(), elementwise.maximum(ids, 0)))
    places = elementwise.select(own.spread(ids) < 0, -1, places)
    return assemble([result], segment(by_segment, data.values, places, result.nvals()))
