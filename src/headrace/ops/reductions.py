"""Ops that combine the elements along some axes into one."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.conversion import constant, convert
from headrace.core.dtypes import BOOL, INDEX, NUMBERS, REALS, DType
from headrace.core.errors import InvalidArgumentError, NotStaticError
from headrace.core.op import Kind, Op, composite_op
from headrace.core.registry import OPS
from headrace.core.spec import Array, Dims, Spec, as_axis, unknown_dims
from headrace.core.tensor import Tensor
from headrace.ops import creation, cumulative, elementwise, movement, numerics, sizes
from headrace.ops.broadcasting import conjugate

# NumPy adds pairwise only along contiguous memory. Elsewhere, the rounding error of a running
# single-precision total stays near one unit in the last place for about this many terms.
_SHORT_SUM = 256
_DOUBLED = {"f": np.float64, "F": np.complex128}


@lru_cache(maxsize=1024)
def distinct_axes(axes: tuple[int, ...], rank: int, op_name: str) -> tuple[int, ...]:
    """The axes of a reduction: checked, non-negative and sorted."""
    result = sorted({as_axis(axis, rank, op_name) for axis in axes})
    if len(result) != len(axes):
        raise InvalidArgumentError(f"{op_name} was given the same axis twice in {list(axes)}.")
    return tuple(result)


def _axes_of(x: Array, axes: Array, op_name: str) -> tuple[int, ...]:
    return distinct_axes(tuple(axes.ravel().tolist()), x.ndim, op_name)


def _reduced_dims(op_name: str, x: Spec, axes: Spec, *, keep_dims: bool) -> Dims | None:
    if x.dims is None:
        return None
    if (given := axes.ints()) is None:
        return unknown_dims(len(x.dims)) if keep_dims else None
    reduced = distinct_axes(given, len(x.dims), op_name)
    if keep_dims:
        return tuple(1 if axis in reduced else size for axis, size in enumerate(x.dims))
    return tuple(size for axis, size in enumerate(x.dims) if axis not in reduced)


def _reduction(
    name: str, combine: Callable[..., Array], allowed: frozenset[DType], **options: Any
) -> Op:
    """Defines the op that computes combine(x, axes, keepdims=)."""

    def kernel(x: Array, axes: Array, *, keep_dims: bool = False) -> Array:
        return combine(x, _axes_of(x, axes, name), keepdims=keep_dims)

    element = "bool" if allowed is BOOL else "T"
    signature = f"{name}(input: {element}, reduction_indices: Tidx) -> output: {element}"
    options |= {} if allowed is BOOL else {"T": allowed}
    op = Op(Kind.CORE, signature, kernel, Tidx=INDEX, **options)
    op.shape(partial(_reduced_dims, name))
    return op


def _total(x: Array, axes: tuple[int, ...], keepdims: Any) -> Array:
    x = numerics.widened(x)
    accumulator: Any = x.dtype
    if x.size > _SHORT_SUM and math.prod([x.shape[axis] for axis in axes]) > _SHORT_SUM:
        pairwise = x.flags.c_contiguous and axes[0] == x.ndim - len(axes)
        accumulator = accumulator if pairwise else _DOUBLED.get(x.dtype.char, accumulator)
    return np.add.reduce(x, axes, accumulator, keepdims=keepdims)


def _product(x: Array, axes: tuple[int, ...], keepdims: Any) -> Array:
    x = numerics.widened(x)
    return np.multiply.reduce(x, axes, x.dtype, keepdims=keepdims)


def _extreme(ufunc: np.ufunc, empty: float) -> Callable[..., Array]:
    """Reduces by the ufunc. No elements give `empty`, or the integer that is nearest to it."""

    def combine(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
        if x.size:
            return ufunc.reduce(x, axes, keepdims=keepdims)
        initial = empty
        if numerics.is_exact(x):
            initial = np.iinfo(x.dtype).max if empty > 0 else np.iinfo(x.dtype).min
        return ufunc.reduce(numerics.widened(x), axes, keepdims=keepdims, initial=initial)

    return combine


sum = _reduction("Sum", _total, NUMBERS, on_sizes=True)
prod = _reduction("Prod", _product, NUMBERS, on_sizes=True)
max = _reduction("Max", _extreme(np.maximum, -math.inf), REALS)
min = _reduction("Min", _extreme(np.minimum, math.inf), REALS)
all = _reduction("All", np.logical_and.reduce, BOOL).without_gradient()
any = _reduction("Any", np.logical_or.reduce, BOOL).without_gradient()


@composite_op("Mean(input: T, reduction_indices: Tidx) -> output: T", T=NUMBERS, Tidx=INDEX)
def mean(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    """The mean of integers is rounded toward zero, and is 0 if there are none."""
    if x.dtype.is_integer:
        wide = elementwise.cast_to(x, dtypes.uint64 if x.dtype.is_unsigned else dtypes.int64)
        count = elementwise.maximum(_count(x, axes, wide.dtype), 1)
    else:
        wide = elementwise.widened(x)
        count = _count(x, axes, wide.dtype)
    total = sum(wide, axes, keep_dims=keep_dims)
    return elementwise.cast_to(elementwise.div(total, count), x.dtype)


@mean.kernel
def _mean_kernel(x: Array, axes: Array, *, keep_dims: Any) -> Array:
    reduced = _axes_of(x, axes, "Mean")
    count = math.prod([x.shape[axis] for axis in reduced])
    if not numerics.is_exact(x):
        return _total(x, reduced, keep_dims) / count
    total = np.add.reduce(x, reduced, f"{x.dtype.kind}8", keepdims=keep_dims)
    return numerics.truncate_div(total, np.array(count or 1, total.dtype)).astype(x.dtype)


@composite_op(
    "EuclideanNorm(input: T, reduction_indices: Tidx) -> output: T", T=NUMBERS, Tidx=INDEX
)
def euclidean_norm(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    wide = elementwise.cast_to(x, dtypes.float64) if x.dtype.is_integer else elementwise.widened(x)
    squares = sum(wide * conjugate(wide), axes, keep_dims=keep_dims)
    return elementwise.cast_to(elementwise.sqrt(squares), x.dtype)


def _search(name: str, find: Callable[..., Any], worst: float) -> Op:
    """Defines the op that gives the index of the first extreme element, passing over NaNs."""

    def kernel(x: Array, axis: Array, *, output_type: DType = dtypes.int64) -> Array:
        x = numerics.widened(x)
        if x.dtype.kind == "f" and np.count_nonzero(missing := np.isnan(x)):
            x = np.where(missing, worst, x)
        if axis.ndim or not x.ndim or not x.size or output_type is not dtypes.int64:
            shape(Spec(dtypes.float32, x.shape), Spec.holding(dtypes.int64, axis), output_type)
        return find(x, int(axis))

    def shape(x: Spec, axis: Spec, output_type: DType) -> Dims | None:
        axis.ranked(0, f"{name}'s axis")
        if (dims := x.ranked_at_least(1, f"{name}'s input")) is None:
            return None
        if (given := axis.ints()) is None:
            return unknown_dims(len(dims) - 1)
        index = as_axis(given[0], len(dims), name)
        if dims[index] == 0 or (output_type.size < 4 and dims[index] > output_type.max + 1):
            raise InvalidArgumentError(
                f"{name} has no {output_type.name} index to give for axis {index} of shape {dims}."
            )
        return dims[:index] + dims[index + 1 :]

    op = Op(
        Kind.CORE,
        f"{name}(input: T, dimension: Tidx) -> output: output_type",
        kernel,
        T=REALS | BOOL,
        Tidx=INDEX | {dtypes.int16},
        output_type=INDEX | {dtypes.int16, dtypes.uint16},
    )
    op.shape(shape)
    return op.without_gradient()


arg_max = _search("ArgMax", np.ndarray.argmax, worst=-math.inf)
arg_min = _search("ArgMin", np.ndarray.argmin, worst=math.inf)


def reduce(
    op: Op, x: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """Applies a reduction over one axis, several, or by default all of them."""
    x = convert(x)
    if axis is None:
        if (rank := x.ndim) is None:
            result = reduce(op, x, creation.range_(0, movement.rank(x), 1), keepdims, name)
            result.set_shape(None if keepdims else ())
            return result
        axis = tuple(range(rank))
    if type(axis) is list and {*map(type, axis)} <= {int}:
        axis = tuple(axis)
    if type(axis) is int or (type(axis) is tuple and {*map(type, axis)} <= {int}):
        axis = constant(_axes_array(axis), dtypes.int32)
    return op(x, axis, keep_dims=bool(keepdims), name=name)


@lru_cache(maxsize=1024)
def _axes_array(axes: int | tuple[int, ...]) -> Array:
    return np.clip(np.array(axes, np.int64), -(2**31), 2**31 - 1).astype(np.int32)[...]


reduce_sum = partial(reduce, sum)
reduce_prod = partial(reduce, prod)
reduce_max = partial(reduce, max)
reduce_min = partial(reduce, min)
reduce_all = partial(reduce, all)
reduce_any = partial(reduce, any)
reduce_mean = partial(reduce, mean)


# Gradients


def _static_axes(x: Tensor, axes: Tensor) -> tuple[int, ...]:
    return distinct_axes(tuple(sizes.static_ints(axes)), sizes.static_rank(x), "A reduction")


def _is_reduced(x: Tensor, axes: Tensor) -> Tensor:
    """A flag for each axis of x, for when its rank or the axes are known only at run time."""
    rank = movement.rank(x)
    column = movement.reshape(elementwise.cast_to(axes, dtypes.int32), [-1, 1])
    return any(
        elementwise.equal(column % elementwise.maximum(rank, 1), creation.range_(0, rank, 1)), 0
    )


def _count(x: Tensor, axes: Tensor, dtype: DType) -> Tensor:
    """How many elements of x go into each element of the result."""
    try:
        each = sizes.sizes(x)
        count = math.prod([each[axis] for axis in _static_axes(x, axes)])
    except NotStaticError:
        count = prod(elementwise.select(_is_reduced(x, axes), movement.shape(x), 1), 0)
    return elementwise.cast_to(count, dtype) if isinstance(count, Tensor) else convert(count, dtype)


def aligned(result: Tensor, x: Tensor, axes: Tensor, keep_dims: bool) -> Tensor:
    """The result of reducing x, or its gradient, in a shape that broadcasts against x."""
    if keep_dims:
        return result
    try:
        reduced = _static_axes(x, axes)
    except NotStaticError:
        kept = elementwise.select(_is_reduced(x, axes), 1, movement.shape(x))
        return movement.reshape(result, kept)
    if not reduced or reduced[-1] == len(reduced) - 1:
        return result
    each = enumerate(sizes.sizes(x))
    return movement.reshape(result, [1 if axis in reduced else size for axis, size in each])


@sum.gradient("input")
def _sum_gradient(grad: Tensor, y: Tensor, x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    return movement.broadcast_to(aligned(grad, x, axes, keep_dims), sizes.shape_of(x))


@mean.gradient("input")
def _mean_gradient(grad: Tensor, y: Tensor, x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    wide = elementwise.widened(grad)
    share = elementwise.cast_to(wide / _count(x, axes, wide.dtype), x.dtype)
    return _sum_gradient(share, y, x, axes, keep_dims=keep_dims)


@max.gradient("input")
@min.gradient("input")
def _extreme_gradient(
    grad: Tensor, y: Tensor, x: Tensor, axes: Tensor, *, keep_dims: bool
) -> Tensor:
    """Elements that tie share the gradient equally."""
    grad = elementwise.widened(aligned(grad, x, axes, keep_dims))
    chosen = elementwise.cast_to(elementwise.equal(x, aligned(y, x, axes, keep_dims)), grad.dtype)
    return elementwise.cast_to(chosen * (grad / sum(chosen, axes, keep_dims=True)), x.dtype)


@prod.gradient("input")
def _prod_gradient(grad: Tensor, y: Tensor, x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    """Multiplies the factors before and after each one: dividing y by it would fail at zero."""
    try:
        reduced = _static_axes(x, axes)
        order = [*reduced, *(axis for axis in range(sizes.static_rank(x)) if axis not in reduced)]
        forth, back = convert(order, dtypes.int32), convert(np.argsort(order), dtypes.int32)
    except NotStaticError:
        flags = _is_reduced(x, axes)
        ones = elementwise.cast_to(flags, dtypes.int32)
        earlier = partial(cumulative.cumsum, exclusive=True)
        back = elementwise.select(flags, earlier(ones, 0), sum(ones, 0) + earlier(1 - ones, 0))
        forth = OPS["InvertPermutation"](back)
    moved = movement.transpose(x, forth)
    factors = movement.reshape(moved, [_count(x, axes, dtypes.int32), movement.size(y)])
    before = cumulative.cumprod(factors, 0, exclusive=True)
    after = cumulative.cumprod(factors, 0, exclusive=True, reverse=True)
    others = movement.transpose(movement.reshape(before * after, sizes.shape_of(moved)), back)
    return aligned(grad, x, axes, keep_dims) * conjugate(others)
