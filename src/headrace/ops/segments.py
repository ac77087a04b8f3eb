"""Reductions over groups of rows, and counts of values."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import INDEX, NUMBERS, REALS, DType, as_dtype
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import LARGE, Kind, Op, composite_op, host_op
from headrace.core.registry import OPS
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, as_shape, merge_dims
from headrace.core.tensor import EagerTensor, Tensor
from headrace.ops import creation, elementwise, gather, movement, numerics, scatter, sizes
from headrace.ops.arguments import scalar_of
from headrace.ops.broadcasting import conjugate

_UNSORTED = "(data: T, segment_ids: Tindices, num_segments: Tnumsegments) -> output: T"
# NumPy reduces runs of rows a column at a time, so from this width on a compiled scatter is used.
_WIDE = 8
_SCATTERS: dict[np.ufunc, str] = {
    np.add: "TensorScatterAdd",
    np.maximum: "TensorScatterMax",
    np.minimum: "TensorScatterMin",
}
_COUNTABLE = INDEX | {dtypes.float32, dtypes.float64}


def _starts(name: str, ids: Array) -> Array:
    """Where each run of equal ids begins."""
    steps = np.ones(len(ids), ids.dtype)
    np.subtract(ids[1:], ids[:-1], steps[1:])
    if ids[0] < 0 or steps.min() < 0:
        raise InvalidArgumentError(f"{name} needs sorted ids of 0 or more, but has {ids}.")
    return steps.nonzero()[0]


def _reduced(combine: np.ufunc, data: Array, ids: Array, starts: Array) -> Array:
    """A row for each id up to the last. That of an empty segment is 0, or for products 1."""
    result = np.full((int(ids[-1]) + 1, *data.shape[1:]), combine.identity or 0, data.dtype)
    is_wide = data.size >= max(LARGE, _WIDE * len(data)) and data.dtype.kind != "c"
    if not (is_wide and combine in _SCATTERS):
        result[ids[starts]] = combine.reduceat(data, starts)
        return result
    if combine.identity is None:
        result[ids[starts]] = data.take(starts, 0)
    inputs = (EagerTensor(x, as_dtype(x.dtype)) for x in (result, ids[:, None], data))
    return OPS[_SCATTERS[combine]](*inputs)._array


def _means(data: Array, ids: Array, starts: Array) -> Array:
    # The sum of small integers may not fit their dtype, though their mean does.
    wide = data.astype(f"{data.dtype.kind}8") if numerics.is_exact(data) else data
    totals = _reduced(np.add, wide, ids, starts)
    counts = np.maximum(np.bincount(ids), 1).reshape(-1, *[1] * (data.ndim - 1))
    divide = numerics.truncate_div if numerics.is_exact(data) else np.divide
    return divide(totals, counts.astype(totals.dtype))


def _sorted_op(name: str, reduce: Callable[..., Array], allowed: frozenset[DType]) -> Op:
    """Defines the op that gives reduce(data, ids, starts)."""

    def kernel(data: Array, ids: Array) -> Array:
        return reduce(numerics.widened(data), ids, _starts(name, ids)) if ids.size else data

    def shape(data: Spec, ids: Spec) -> Dims | None:
        count = ids.ranked(1, f"{name}'s segment_ids")
        if (dims := data.ranked_at_least(1, f"{name}'s data")) is None:
            return None
        merge_dims(dims[:1], count, f"The first axis of {name}'s data and its segment_ids")
        return (UNKNOWN, *dims[1:])

    signature = f"{name}(data: T, segment_ids: Tindices) -> output: T"
    op = Op(Kind.HOST, signature, kernel, T=allowed, Tindices=INDEX)
    op.shape(shape)
    return op


segment_sum = _sorted_op("SegmentSum", partial(_reduced, np.add), NUMBERS)
segment_prod = _sorted_op("SegmentProd", partial(_reduced, np.multiply), NUMBERS)
segment_mean = _sorted_op("SegmentMean", _means, NUMBERS)
segment_max = _sorted_op("SegmentMax", partial(_reduced, np.maximum), REALS)
segment_min = _sorted_op("SegmentMin", partial(_reduced, np.minimum), REALS)


@composite_op("UnsortedSegmentMax" + _UNSORTED, T=REALS, Tindices=INDEX, Tnumsegments=INDEX)
def unsorted_segment_max(data: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    """An empty segment gives the lowest finite number."""
    lowest = convert(np.array(data.dtype.min, data.dtype.numpy))
    return scatter.into_segments(scatter.tensor_scatter_max, lowest, data, ids, count)


@composite_op("UnsortedSegmentMin" + _UNSORTED, T=REALS, Tindices=INDEX, Tnumsegments=INDEX)
def unsorted_segment_min(data: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    """An empty segment gives the highest finite number."""
    highest = convert(np.array(data.dtype.max, data.dtype.numpy))
    return scatter.into_segments(scatter.tensor_scatter_min, highest, data, ids, count)


@host_op("UnsortedSegmentProd" + _UNSORTED, T=NUMBERS, Tindices=INDEX, Tnumsegments=INDEX)
def unsorted_segment_prod(data: Array, ids: Array, count: Array) -> Array:
    return scatter.combined(np.multiply, 1, data, ids, count)


@unsorted_segment_max.kernel
def _unsorted_max_kernel(data: Array, ids: Array, count: Array) -> Array:
    return scatter.combined(np.maximum, as_dtype(data.dtype).min, data, ids, count)


@unsorted_segment_min.kernel
def _unsorted_min_kernel(data: Array, ids: Array, count: Array) -> Array:
    return scatter.combined(np.minimum, as_dtype(data.dtype).max, data, ids, count)


@unsorted_segment_max.shape
@unsorted_segment_min.shape
@unsorted_segment_prod.shape
def _unsorted_shape(data: Spec, ids: Spec, count: Spec) -> Dims | None:
    return scatter.unsorted_segment_shape(data, ids, count)


@segment_sum.gradient("data")
def _segment_sum_gradient(grad: Tensor, y: Tensor, data: Tensor, ids: Tensor) -> Tensor:
    return gather.gather(grad, ids, 0)


@segment_mean.gradient("data")
def _segment_mean_gradient(grad: Tensor, y: Tensor, data: Tensor, ids: Tensor) -> Tensor:
    counts = segment_sum(creation.ones_like(data), ids)
    return gather.gather(elementwise.div_no_nan(grad, counts), ids, 0)


@segment_max.gradient("data")
@segment_min.gradient("data")
def _extreme_gradient(grad: Tensor, y: Tensor, data: Tensor, ids: Tensor) -> Tensor:
    """Elements that tie share the gradient equally."""
    chosen = elementwise.cast_to(elementwise.equal(data, gather.gather(y, ids, 0)), grad.dtype)
    return chosen * gather.gather(elementwise.div_no_nan(grad, segment_sum(chosen, ids)), ids, 0)


def _product_gradient(
    product: Op, grad: Tensor, y: Tensor, data: Tensor, ids: Tensor, *count: Tensor
) -> Tensor:
    """Divides each factor out of its product, except a lone zero, which is left out anew."""
    data, y = conjugate(data), conjugate(y)
    total = scatter.unsorted_segment_sum if count else segment_sum
    is_zero = elementwise.equal(data, 0)
    nonzero = elementwise.select(is_zero, 1, data)
    has_one_zero = elementwise.equal(total(elementwise.select(is_zero, 1, 0), ids, *count), 1)
    without_zero = elementwise.select(has_one_zero, grad * product(nonzero, ids, *count), 0)
    return elementwise.select(
        is_zero,
        scatter.from_segments(without_zero, ids),
        scatter.from_segments(grad * y, ids) / nonzero,
    )


segment_prod.gradient("data")(partial(_product_gradient, segment_prod))
unsorted_segment_prod.gradient("data")(partial(_product_gradient, unsorted_segment_prod))


@host_op(
    "DenseBincount(input: Tidx, size: Tidx, weights: T) -> output: T", T=_COUNTABLE, Tidx=INDEX
)
def dense_bincount(x: Array, size: Array, weights: Array, *, binary_output: bool = False) -> Array:
    """In each row, the count or total weight of each value below `size`. Weights may be empty."""
    if (x < 0).any():
        raise InvalidArgumentError(f"Bincount needs values of 0 or more, but has {x.min()}.")
    shape, kept = (*x.shape[:-1], int(size)), x < size
    places = (x + np.arange(len(x))[:, None] * int(size) if x.ndim == 2 else x)[kept]
    if binary_output or not weights.size:
        counts = np.bincount(places, minlength=math.prod(shape)).reshape(shape)
        return counts > 0 if binary_output else counts
    totals = np.zeros(math.prod(shape), np.float64 if weights.dtype.kind == "f" else weights.dtype)
    np.add.at(totals, places, weights[kept].astype(totals.dtype))
    return totals.reshape(shape)


@dense_bincount.shape
def _dense_bincount_shape(x: Spec, size: Spec, weights: Spec, **_: Any) -> Dims | None:
    bins = as_shape([scalar_of(size, "Bincount's size")], "Bincount")
    if weights.size > 0:
        merge_dims(x.dims, weights.dims, "Bincount's values and weights")
    if x.dims is not None and len(x.dims) > 2:
        raise InvalidArgumentError(f"Bincount takes a vector or a matrix, not shape {x.dims}.")
    return None if x.dims is None else (*x.dims[:-1], *bins)


@dense_bincount.gradient("weights")
def _dense_bincount_gradient(
    grad: Tensor, y: Tensor, x: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool
) -> Tensor | None:
    if binary_output or weights.shape.num_elements() == 0:
        return None
    batch = max(sizes.static_rank(x) - 1, 0)
    picked = gather.gather(grad, elementwise.minimum(x, size - 1), batch, batch_dims=batch)
    return elementwise.select(x < size, picked, 0)


@composite_op("Bincount(arr: int32, size: int32, weights: T) -> bins: T", T=_COUNTABLE)
def bincount(arr: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    return dense_bincount(movement.reshape(arr, [-1]), size, movement.reshape(weights, [-1]))


@host_op("Bucketize(input: T) -> output: int32", T=_COUNTABLE)
def bucketize(x: Array, *, boundaries: tuple[float, ...]) -> Array:
    """How many of the boundaries each element has reached."""
    return np.searchsorted(np.array(boundaries, np.float32), x, side="right")


@bucketize.without_gradient().shape
def _bucketize_shape(x: Spec, *, boundaries: tuple[float, ...]) -> Dims | None:
    if list(boundaries) != sorted(boundaries):
        raise InvalidArgumentError(f"Bucketize needs sorted boundaries, but has {boundaries}.")
    return x.dims


@host_op(
    "BoostedTreesBucketize(float_values: num_features*float32, "
    "bucket_boundaries: num_features*float32) -> buckets: num_features*int32"
)
def boosted_trees_bucketize(features: list[Array], boundaries: list[Array]) -> list[Array]:
    """For each feature's values, the first boundary that is not below them, or else the last."""
    pairs = zip(features, boundaries, strict=True)
    return [np.searchsorted(edges[:-1], values) for values, edges in pairs]


@boosted_trees_bucketize.without_gradient().shape
def _boosted_trees_bucketize_shape(features: list[Spec], boundaries: list[Spec]) -> list[Dims]:
    for edges in boundaries:
        edges.ranked(1, "BoostedTreesBucketize's boundaries")
    return [values.ranked(1, "BoostedTreesBucketize's values") for values in features]
