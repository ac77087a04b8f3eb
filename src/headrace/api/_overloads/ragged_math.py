"""Arithmetic on ragged tensors through the dense API."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from headrace.api import debugging, linalg, math, nn
from headrace.api._overloads.ragged_arrays import ragged
from headrace.api.ragged import boolean_mask
from headrace.api.top.creation import ones_like
from headrace.api.top.math import bitcast, cast
from headrace.composites.checks import require, scoped
from headrace.composites.ragged import RaggedTensor, as_ragged_or_dense, map_flat_values, reducing
from headrace.composites.ragged.broadcasting import apply_elementwise, broadcast
from headrace.composites.ragged.layers import common_dtype
from headrace.composites.ragged.tensor import assemble, layers_of, positive_axis, rank_of, rows_of
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.overloading import overload_elementwise
from headrace.core.tensor import Tensor
from headrace.ops import elementwise, gather, movement
from headrace.ops.elementwise import equal

overload_elementwise(RaggedTensor, apply_elementwise)

_dense: Callable[..., Any]


def _counting_bools(by_segment: reducing.BySegment) -> reducing.BySegment:
    return lambda data, ids, count: by_segment(cast(data, dtypes.int32), ids, count) > 0


@scoped
def _reduce(
    dense: Any,
    by_segment: reducing.BySegment,
    input_tensor: Any,
    axis: Any = None,
    keepdims: Any = False,
    name: Any = None,
) -> Any:
    return reducing.reduce(dense, by_segment, input_tensor, axis, bool(keepdims))


for _dense, _by_segment in {
    math.reduce_sum: math.unsorted_segment_sum,
    math.reduce_prod: math.unsorted_segment_prod,
    math.reduce_max: math.unsorted_segment_max,
    math.reduce_min: math.unsorted_segment_min,
    math.reduce_all: _counting_bools(math.unsorted_segment_min),
    math.reduce_any: _counting_bools(math.unsorted_segment_max),
}.items():
    ragged(_dense)(partial(_reduce, _dense, _by_segment))


@ragged(math.reduce_mean)
@scoped
def reduce_mean(
    input_tensor: Any, axis: Any = None, keepdims: Any = False, name: Any = None
) -> Any:
    """An empty row gives NaN, and integers give floats."""
    x, dtype = input_tensor, input_tensor.dtype
    # Half precision can count no further than 2048.
    x = cast(x, dtypes.float32) if dtype.is_floating and dtype.size < 4 else x
    mean = math.reduce_sum(x, axis, keepdims) / math.reduce_sum(ones_like(x), axis, keepdims)
    return mean if dtype.is_integer else cast(mean, dtype)


def _spread(result: Any, x: RaggedTensor, axes: list[int]) -> Any:
    """For each element of x, that of a reduction of x which kept its axes."""
    layers = x._layers.deepened(rank_of(x) - 1, dtypes.int64)
    kept = convert([axis not in axes for axis in range(rank_of(x))], dtypes.int64)
    dense = result.to_tensor() if isinstance(result, RaggedTensor) else result
    picked = gather.gather_nd(dense, layers.coordinates() * kept)
    return x.with_flat_values(movement.reshape(picked, movement.shape(x.flat_values)))


@ragged(math.reduce_variance)
@scoped
def reduce_variance(
    input_tensor: Any, axis: Any = None, keepdims: Any = False, name: Any = None
) -> Any:
    x = input_tensor / 1
    mean = _spread(math.reduce_mean(x, axis, True), x, reducing.axes_of(axis, rank_of(x)))
    return math.reduce_mean(math.real(math.squared_difference(x, mean)), axis, keepdims)


@ragged(math.reduce_logsumexp)
@scoped
def reduce_logsumexp(
    input_tensor: Any, axis: Any = None, keepdims: Any = False, name: Any = None
) -> Any:
    x = map_flat_values(movement.stop_gradient, input_tensor)
    x = elementwise.select(math.is_finite(x), x, x.dtype.min)
    shift = _spread(math.reduce_max(x, axis, True), x, reducing.axes_of(axis, rank_of(x)))
    total = math.reduce_sum(math.exp(input_tensor - shift), axis, keepdims)
    return math.log(total) + math.reduce_max(x, axis, keepdims)


@ragged(nn.log_softmax)
def log_softmax(logits: Any, axis: Any = None, name: Any = None) -> Any:
    axis = positive_axis(-1 if axis is None else axis, rank_of(logits))
    if axis > logits.ragged_rank:
        return map_flat_values(nn.log_softmax, logits, axis - logits.ragged_rank, name)
    largest = math.reduce_max(map_flat_values(movement.stop_gradient, logits), axis, True)
    shifted = logits - _spread(largest, logits, [axis])
    return shifted - math.log(
        _spread(math.reduce_sum(math.exp(shifted), axis, True), logits, [axis])
    )


@ragged(nn.softmax)
def softmax(logits: Any, axis: Any = None, name: Any = None) -> Any:
    return math.exp(log_softmax(logits, axis), name)


@scoped
def _segment(dense: Any, data: Any, segment_ids: Any, num_segments: Any, name: Any = None) -> Any:
    data, ids = as_ragged_or_dense(data), as_ragged_or_dense(segment_ids)
    return reducing.segment(dense, data, ids, convert(num_segments))


for _dense in (
    math.unsorted_segment_sum,
    math.unsorted_segment_prod,
    math.unsorted_segment_max,
    math.unsorted_segment_min,
    math.unsorted_segment_mean,
    math.unsorted_segment_sqrt_n,
):
    ragged(_dense)(partial(_segment, _dense))


def _cut_like(x: RaggedTensor, dense: Tensor) -> Any:
    """Undoes `x.to_tensor()`, for a tensor that may differ in the dense axes."""
    return x.with_flat_values(gather.gather_nd(dense, x._layers.coordinates()))


@ragged(math.cumsum)
def cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: Any = None
) -> Any:
    scan = partial(math.cumsum, exclusive=exclusive, reverse=reverse, name=name)
    if (axis := positive_axis(axis, rank_of(x))) > x.ragged_rank:
        return map_flat_values(scan, x, axis - x.ragged_rank)
    return _cut_like(x, scan(x.to_tensor(), axis))


@ragged(math.add_n)
def add_n(inputs: Any, name: Any = None) -> Any:
    return map_flat_values(math.add_n, inputs, name)


@ragged(linalg.matmul)
def matmul(a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
    """Matrices whose rows or columns are ragged are multiplied padded, and then cut."""
    a, b = as_ragged_or_dense(a), as_ragged_or_dense(b)
    flags = dict(zip(("transpose_a", "transpose_b", "adjoint_a", "adjoint_b"), args, strict=False))
    flags |= kwargs
    flip_a, flip_b = (flags.get(f"transpose_{x}") or flags.get(f"adjoint_{x}") for x in "ab")

    if isinstance(b, Tensor) and rank_of(b) == 2 and rank_of(a.flat_values) > 1 and not flip_a:
        return a.with_flat_values(linalg.matmul(a.flat_values, b, *args, **kwargs))
    if (rank := rank_of(a)) != rank_of(b):
        raise ValueError(f"Ragged matrices need one rank, but have shapes {a.shape} and {b.shape}.")
    if rank > 3:
        (mine, a), (theirs, b) = (
            rows_of(x, common_dtype([*map(layers_of, (a, b))])) for x in (a, b)
        )
        mine.require_same(theirs)
        return assemble([mine], linalg.matmul(a, b, *args, **kwargs))
    rows, width = _extents(a, flip_a)
    height, columns = _extents(b, not flip_b)[::-1]
    idle = ~(math.reduce_any(rows, -1, True) & math.reduce_any(columns, -1, True))
    product = linalg.matmul(_padded(a), _padded(b), *args, **kwargs)
    require(
        idle | equal(width, height), "Ragged matrices need matching inner sizes to be multiplied."
    )
    if rank == 2:
        return product
    if b.shape[-2 if flip_b else -1] is None:
        kept = boolean_mask(rows[..., None] & columns[..., None, :], rows)
        return boolean_mask(boolean_mask(product, rows), kept)
    if a.shape[-1 if flip_a else -2] is None:
        return boolean_mask(product, rows)
    return RaggedTensor.from_tensor(product)


def _extents(x: Any, flipped: Any) -> tuple[Tensor, Tensor]:
    """Which rows and which columns of each padded matrix exist."""
    present = _padded(ones_like(x, dtypes.bool))
    rows, columns = math.reduce_any(present, -1), math.reduce_any(present, -2)
    whole = equal(present, (rows[..., None] & columns[..., None, :]))
    require(whole, "The rows of each ragged matrix must be equally long for it to be multiplied.")
    return (columns, rows) if flipped else (rows, columns)


def _padded(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else x.to_tensor()


@ragged(nn.embedding_lookup)
def embedding_lookup(params: Any, ids: Any, max_norm: Any = None, name: Any = None) -> Any:
    if isinstance(params, RaggedTensor):
        if max_norm is not None:
            raise NotImplementedError("max_norm is not implemented for a ragged table.")
        return NotImplemented
    return ids.with_flat_values(nn.embedding_lookup(params, ids.flat_values, max_norm, name))


def _on_flat_values(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("noise_shape") is not None:
        raise ValueError("A ragged tensor takes no noise_shape.")
    return map_flat_values(function, *args, **kwargs)


for _dense in (nn.dropout, nn.experimental.stateless_dropout, bitcast, debugging.check_numerics):
    ragged(_dense)(partial(_on_flat_values, _dense))


def _assert_pairwise(
    function: Callable[..., Any], x: Any, y: Any, *args: Any, **kwargs: Any
) -> Any:
    hint = (x if isinstance(x, RaggedTensor) else y).dtype
    _, flats = broadcast([layers_of(as_ragged_or_dense(item, hint=hint)) for item in (x, y)])
    return function(*flats, *args, **kwargs)


for _relation in ("equal", "none_equal", "near", "less", "less_equal", "greater", "greater_equal"):
    _dense = getattr(debugging, f"assert_{_relation}")
    ragged(_dense)(partial(_assert_pairwise, _dense))


@ragged(debugging.assert_type)
def assert_type(tensor: Any, *args: Any, **kwargs: Any) -> Any:
    return debugging.assert_type(tensor.flat_values, *args, **kwargs)
