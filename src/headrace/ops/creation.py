"""Ops that make a tensor from a few numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.conversion import constant
from headrace.core.dtypes import ALL, BOOL, INDEX, NUMBERS, REALS, DType
from headrace.core.errors import InvalidArgumentError, NotStaticError
from headrace.core.op import NEVER, composite_op, core_op
from headrace.core.registry import OPS
from headrace.core.spec import UNKNOWN, Array, Dim, Dims, Spec, as_shape, known
from headrace.core.tensor import Tensor, boxed
from headrace.ops import elementwise, movement
from headrace.ops.arguments import elements, inserted, scalar_of, vector_of
from headrace.ops.sizes import shape_of, static_rank, unbroadcast


def zeros_array(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """Zeros, which for strings are empty."""
    return np.full(shape, b"", object) if dtype.kind == "O" else np.zeros(shape, dtype)


def zero(dtype: DType) -> Tensor:
    return constant(zeros_array((), dtype.numpy), dtype)


def one(dtype: DType) -> Tensor:
    if dtype.kind == "O":
        raise TypeError(f"There is no one of dtype {dtype.name}.")
    return constant(np.array(1, dtype.numpy), dtype)


def zeros(shape: Any, dtype: DType) -> Tensor:
    return fill(shape, zero(dtype))


def ones(shape: Any, dtype: DType) -> Tensor:
    return fill(shape, one(dtype))


@composite_op("Fill(dims: index_type, value: T) -> output: T", T=ALL, index_type=INDEX)
def fill(dims: Tensor, value: Tensor) -> Tensor:
    value.spec.ranked(0, "Fill's value")
    as_shape(vector_of(dims.spec, "Fill's dims") or (), "Fill")
    return movement.broadcast_to(value, dims)


@fill.kernel
def _fill_kernel(dims: Array, value: Array) -> Array:
    if value.ndim:
        raise ValueError(f"The value must be a scalar, but has shape {value.shape}.")
    result = np.empty(as_shape(elements(dims), "Fill"), value.dtype)
    result[...] = value
    return result


fill.gradient("value")(lambda grad, y, dims, value: unbroadcast(grad, value))


@composite_op("ZerosLike(x: T) -> y: T", T=ALL - {dtypes.resource}, compiled_from=NEVER)
def zeros_like(x: Tensor) -> Tensor:
    if x.dtype is dtypes.variant:
        raise NotStaticError("Only the value of a variant tensor knows what its zeros are.")
    return zeros(shape_of(x), x.dtype)


@zeros_like.without_gradient().kernel
def _zeros_like_kernel(x: Array) -> Array:
    if x.shape == () and hasattr(x[()], "zeros_like"):
        return boxed(x[()].zeros_like())
    return zeros_array(x.shape, x.dtype)


@zeros_like.shape
def _zeros_like_shape(x: Spec) -> Spec | None:
    return x if x.dtype is dtypes.variant else None


@composite_op("OnesLike(x: T) -> y: T", T=NUMBERS | BOOL, compiled_from=NEVER)
def ones_like(x: Tensor) -> Tensor:
    return ones(shape_of(x), x.dtype)


ones_like.without_gradient().kernel(lambda x: np.ones(x.shape, x.dtype))


@core_op("Range(start: Tidx, limit: Tidx, delta: Tidx) -> output: Tidx", Tidx=REALS)
def range_(start: Array, limit: Array, delta: Array) -> Array:
    """The numbers start + i * delta that come before the limit."""
    if start.ndim or limit.ndim or delta.ndim:
        raise ValueError("The bounds must be scalars.")
    if start.dtype.kind in "iu":
        count = _count(start.item(), limit.item(), delta.item())
    else:
        count = _float_count(start, limit, delta)
    return start + np.arange(count).astype(start.dtype, copy=False) * delta


@range_.without_gradient().shape
def _range_shape(start: Spec, limit: Spec, delta: Spec) -> Dims:
    bounds = [scalar_of(spec, "Each of Range's bounds") for spec in (start, limit, delta)]
    if not known(*bounds):
        return (UNKNOWN,)
    if start.dtype.is_integer:
        return (_count(*bounds),)
    return (_float_count(*(np.array(bound, start.dtype.numpy) for bound in bounds)),)


def _check_direction(start: Any, limit: Any, delta: Any) -> None:
    if not (start <= limit if delta > 0 else delta < 0 and start >= limit):
        raise InvalidArgumentError(f"Range cannot go from {start} to {limit} in steps of {delta}.")


def _count(start: Dim, limit: Dim, delta: Dim) -> Dim:
    _check_direction(start, limit, delta)
    distance, step = (limit - start, delta) if delta > 0 else (start - limit, -delta)
    return distance if step == 1 else (distance + step - 1) // step


def _float_count(start: Array, limit: Array, delta: Array) -> int:
    """The count, with the rounding of the bounds' own dtype."""
    _check_direction(start, limit, delta)
    with np.errstate(all="ignore"):
        count = float(np.ceil(abs((limit - start) / delta)))
    if not count < 1 << 63:
        raise InvalidArgumentError(f"Range from {start} to {limit} by {delta} is too long.")
    return int(count)


@composite_op(
    "OneHot(indices: TI, depth: int32, on_value: T, off_value: T) -> output: T",
    T=ALL,
    TI=INDEX | {dtypes.int8, dtypes.uint8},
)
def one_hot(
    indices: Tensor, depth: Tensor, on_value: Tensor, off_value: Tensor, *, axis: int = -1
) -> Tensor:
    """Has on_value where the position along a new axis is the index, and off_value elsewhere."""
    wide = indices.dtype if indices.dtype in INDEX else dtypes.int32
    indices, positions = (
        elementwise.cast_to(indices, wide),
        elementwise.cast_to(range_(0, depth, 1), wide),
    )
    if axis != -1:
        positions = movement.reshape(positions, [depth, *[1] * (static_rank(indices) - axis)])
    hot = OPS["Equal"](movement.expand_dims(indices, axis), positions)
    return OPS["SelectV2"](hot, on_value, off_value)


@one_hot.kernel
def _one_hot_kernel(indices: Array, depth: Array, on: Array, off: Array, *, axis: int) -> Array:
    hot = indices[..., None] == np.arange(depth.item())
    return np.where(hot if axis == -1 else np.moveaxis(hot, -1, axis), on, off)


@one_hot.without_gradient().shape
def _one_hot_shape(
    indices: Spec, depth: Spec, on_value: Spec, off_value: Spec, *, axis: int
) -> Dims | None:
    on_value.ranked(0, "OneHot's on_value")
    off_value.ranked(0, "OneHot's off_value")
    (size,) = as_shape([scalar_of(depth, "OneHot's depth")], "OneHot")
    if indices.dims is None:
        return None
    if not -1 <= axis <= (rank := len(indices.dims)):
        raise InvalidArgumentError(f"OneHot needs an axis from -1 to {rank}, but was given {axis}.")
    return inserted(indices.dims, axis % (rank + 1), size)
