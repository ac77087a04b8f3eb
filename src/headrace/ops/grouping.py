"""Ops that deal elements into groups, and join the groups again."""

from __future__ import annotations

import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import ALL, INDEX, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import composite_op, host_op
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, as_shape, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, gather, movement, scatter
from headrace.ops.arguments import scalar_of, slice_dims, vector_of
from headrace.ops.coordinates import check_indices
from headrace.ops.sizes import shape_of

_MANY = 256


def _numbered(x: Tensor, first: Any = 0) -> Tensor:
    """Consecutive integers in the shape of x."""
    return movement.reshape(creation.range_(0, movement.size(x), 1) + first, shape_of(x))


@host_op("DynamicPartition(data: T, partitions: int32) -> outputs: num_partitions*T", T=ALL)
def dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    """Output i has the slices whose partition is i, in their order."""
    check_indices(partitions, num_partitions, "DynamicPartition")
    flat = partitions.ravel()
    rows = data.reshape(flat.size, *data.shape[partitions.ndim :])
    ends = accumulate(np.bincount(flat, minlength=num_partitions).tolist(), initial=0)
    ordered = rows.take(flat.argsort(kind="stable"), 0)
    return [ordered[start:end] for start, end in pairwise(ends)]


@dynamic_partition.shape
def _dynamic_partition_shape(data: Spec, partitions: Spec, *, num_partitions: int) -> Any:
    if num_partitions < 1:
        raise InvalidArgumentError(f"DynamicPartition makes 1 part or more, not {num_partitions}.")
    inner = slice_dims(data, partitions, "DynamicPartition")
    return None if inner is None else [(UNKNOWN, *inner)] * num_partitions


@dynamic_partition.gradient("data")
def _dynamic_partition_gradient(
    grads: list[Tensor], ys: Any, data: Tensor, partitions: Tensor, *, num_partitions: int
) -> Tensor:
    origins = dynamic_partition(_numbered(partitions), partitions, num_partitions=num_partitions)
    return movement.reshape(dynamic_stitch(origins, grads), shape_of(data))


@host_op("DynamicStitch(indices: N*int32, data: N*T) -> merged: T", T=ALL)
def dynamic_stitch(indices: list[Array], data: list[Array]) -> Array:
    """Puts each slice at its index. The last one for an index wins, and gaps are zero."""
    inner = data[0].shape[indices[0].ndim :]
    result = creation.zeros_array((_stitched_count(indices), *inner), data[0].dtype)
    for places, part in zip(indices, data, strict=True):
        check_indices(places, len(result), "DynamicStitch")
        target, slices = result, part.reshape(places.size, *inner)
        if places.size > _MANY and slices.size and not slices.dtype.hasobject:
            target, slices = _whole_slices(target), _whole_slices(slices)
        target[places.ravel()] = slices
    return result


def _whole_slices(x: Array) -> Array:
    """x with each slice as one element, which NumPy moves far more quickly."""
    rows = np.ascontiguousarray(x).reshape(len(x), -1)
    return rows.view(f"V{rows[0].nbytes}")[:, 0]


def _stitched_count(indices: list[Array]) -> int:
    return 1 + max(int(places.max(initial=-1)) for places in indices)


@dynamic_stitch.shape
def _dynamic_stitch_shape(indices: list[Spec], data: list[Spec]) -> Dims | None:
    inner = None
    for places, part in zip(indices, data, strict=True):
        inner = merge_dims(inner, slice_dims(part, places, "DynamicStitch"), "Stitched slices")
    static = [places.constant for places in indices if places.constant is not None]
    count = _stitched_count(static) if len(static) == len(indices) else UNKNOWN
    return None if inner is None else (count, *inner)


@dynamic_stitch.gradient("data")
def _dynamic_stitch_gradient(
    grad: Tensor, y: Tensor, indices: list[Tensor], data: list[Tensor]
) -> list[Tensor]:
    """A slice that a later one overwrote has no part in the result."""
    numbers, first = [], 0
    for places in indices:
        numbers.append(_numbered(places, first))
        first = first + movement.size(places)
    winners = dynamic_stitch(indices, numbers)
    return [
        scatter.only_where(
            elementwise.equal(gather.gather(winners, places, 0), own),
            gather.gather(grad, places, 0),
        )
        for places, own in zip(indices, numbers, strict=True)
    ]


@composite_op("ParallelDynamicStitch(indices: N*int32, data: N*T) -> merged: T", T=ALL)
def parallel_dynamic_stitch(indices: list[Tensor], data: list[Tensor]) -> Tensor:
    return dynamic_stitch(indices, data)


@host_op(
    "HistogramFixedWidth(values: T, value_range: T, nbins: int32) -> out: dtype",
    T=INDEX | {dtypes.float32, dtypes.float64},
    dtype=INDEX,
)
def histogram_fixed_width(
    values: Array, value_range: Array, nbins: Array, *, dtype: DType = dtypes.int32
) -> Array:
    """Counts the values in equal bins. Those outside the range count in the nearest bin."""
    (low, high), count = value_range.tolist(), nbins.item()
    if np.isnan(values).any():
        raise InvalidArgumentError("HistogramFixedWidth has no bin for NaN.")
    bins = (values.ravel().astype(np.float64) - low) / ((high - low) / count)
    return np.bincount(bins.clip(0, count - 1).astype(np.int64), minlength=count)


@histogram_fixed_width.without_gradient().shape
def _histogram_shape(values: Spec, value_range: Spec, nbins: Spec, *, dtype: DType) -> Dims:
    merge_dims(value_range.dims, (2,), "HistogramFixedWidth's value_range and a pair")
    if (count := scalar_of(nbins, "HistogramFixedWidth's nbins")) < 1:
        raise InvalidArgumentError(f"HistogramFixedWidth needs 1 bin or more, not {count}.")
    ends = value_range.constant
    if ends is not None and not -math.inf < ends[0] < ends[1] < math.inf:
        raise InvalidArgumentError(f"HistogramFixedWidth needs a finite, rising range, not {ends}.")
    return (count,)


@host_op("UnravelIndex(indices: Tidx, dims: Tidx) -> output: Tidx", Tidx=INDEX)
def unravel_index(indices: Array, dims: Array) -> Array:
    """Row i has the coordinates along axis i of positions in the flattened shape."""
    check_indices(indices, math.prod(as_shape(dims.tolist(), "UnravelIndex")), "UnravelIndex")
    return np.array(np.unravel_index(indices, dims.tolist()))


@unravel_index.without_gradient().shape
def _unravel_index_shape(indices: Spec, dims: Spec) -> Dims | None:
    vector_of(indices, "UnravelIndex's indices")
    rank = dims.ranked(1, "UnravelIndex's dims")
    return None if indices.dims is None else (*rank, *indices.dims)
