"""NumPy's reductions and products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import headrace as tf
from headrace.api.experimental.numpy import _pointwise, _shaping
from headrace.api.experimental.numpy._shaping import along, moveaxis, ravel, sliced
from headrace.api.experimental.numpy._types import (
    array,
    asarray,
    inexact,
    numeric,
    promoted,
    refuse,
    truth,
)
from headrace.ops.sizes import sizes, static_rank

__all__ = [
    "all",
    "allclose",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "array_equal",
    "average",
    "count_nonzero",
    "cross",
    "cumprod",
    "cumsum",
    "diff",
    "dot",
    "einsum",
    "inner",
    "kron",
    "matmul",
    "max",
    "mean",
    "min",
    "nanmean",
    "nanprod",
    "nansum",
    "outer",
    "prod",
    "ptp",
    "std",
    "sum",
    "tensordot",
    "trace",
    "var",
    "vdot",
]


def _widened(a: Any, dtype: Any) -> Any:
    """In the dtype given or, by default, with integers 64 bits wide."""
    a = asarray(a, dtype)
    if dtype is None and a.dtype.kind in "biu":
        return tf.cast(a, tf.uint64 if a.dtype.is_unsigned else tf.int64)
    return a


def _reduced(on_numbers: Any, on_bools: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    return (on_bools if a.dtype.is_bool else on_numbers)(a, axis, bool(keepdims))


def sum(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = None) -> Any:
    """The sum over some axes or, by default, all."""
    return _reduced(tf.reduce_sum, tf.reduce_any, _widened(a, dtype), axis, keepdims)


def prod(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = None) -> Any:
    """The product over some axes or, by default, all."""
    return _reduced(tf.reduce_prod, tf.reduce_all, _widened(a, dtype), axis, keepdims)


def max(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """The largest element over some axes or, by default, all."""
    return _reduced(tf.reduce_max, tf.reduce_any, asarray(a), axis, keepdims)


def min(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """The smallest element over some axes or, by default, all."""
    return _reduced(tf.reduce_min, tf.reduce_all, asarray(a), axis, keepdims)


def amax(a: Any, axis: Any = None, out: None = None, keepdims: Any = None) -> Any:
    """The same as `max`."""
    refuse(out=out)
    return max(a, axis, keepdims)


def amin(a: Any, axis: Any = None, out: None = None, keepdims: Any = None) -> Any:
    """The same as `min`."""
    refuse(out=out)
    return min(a, axis, keepdims)


def ptp(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """The largest element less the smallest."""
    return max(a, axis, keepdims) - min(a, axis, keepdims)


def all(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """Whether no element is zero."""
    return min(truth(a), axis, keepdims)


def any(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """Whether some element is not zero."""
    return max(truth(a), axis, keepdims)


def count_nonzero(a: Any, axis: Any = None) -> Any:
    """The number of elements that are not zero."""
    return sum(truth(a), axis)


def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    """Whether `isclose` holds everywhere."""
    return all(_pointwise.isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: Any, a2: Any) -> Any:
    """Whether two arrays have the same shape and elements."""
    a, b = promoted(a1, a2)

    def same(x: Any, y: Any) -> Any:
        common = tf.minimum(tf.size(x), tf.size(y))
        return tf.equal(tf.size(x), tf.size(y)) & all(tf.equal(x[:common], y[:common]))

    return same(tf.shape(a), tf.shape(b)) & same(ravel(a), ravel(b))


def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: Any = None
) -> Any:
    """The mean over some axes or, by default, all."""
    refuse(out=out)
    return tf.reduce_mean(inexact(a) if dtype is None else asarray(a, dtype), axis, bool(keepdims))


def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: Any = None,
) -> Any:
    """The sum of squared deviations, divided by `ddof` fewer than their number."""
    refuse(out=out)
    a = inexact(asarray(a, dtype))
    variance = tf.math.reduce_variance(a, axis, bool(keepdims))
    if ddof:
        count = tf.cast(tf.size(a) // tf.maximum(tf.size(variance), 1), variance.dtype)
        variance *= count / tf.maximum(count - ddof, 0)
    return asarray(variance, dtype)


def std(a: Any, axis: Any = None, keepdims: Any = None) -> Any:
    """The standard deviation."""
    return tf.sqrt(var(a, axis, keepdims=keepdims))


def average(a: Any, axis: int | None = None, weights: Any = None, returned: bool = False) -> Any:
    """The weighted mean and, if `returned`, the sum of the weights."""
    a = inexact(a)
    a, weights = promoted(a, tf.ones_like(a) if weights is None else weights)
    if axis is not None and static_rank(weights) == 1:
        weights = moveaxis(array(weights, ndmin=static_rank(a)), -1, axis)
    total = sum(tf.broadcast_to(weights, tf.shape(a)), axis)
    result = sum(a * weights, axis) / total
    return (result, total) if returned else result


def _without_nan(a: Any, value: int) -> Any:
    a = asarray(a)
    return tf.where(_pointwise.isnan(a), asarray(value, a.dtype), a)


def nansum(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Any:
    """The sum of the elements that are not NaN."""
    return sum(_without_nan(a, 0), axis, dtype, keepdims)


def nanprod(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Any:
    """The product of the elements that are not NaN."""
    return prod(_without_nan(a, 1), axis, dtype, keepdims)


def nanmean(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = None) -> Any:
    """The mean of the elements that are not NaN."""
    total = nansum(inexact(a), axis, dtype, keepdims)
    return total / sum(~_pointwise.isnan(a), axis, total.dtype, keepdims)


def argmax(a: Any, axis: int | None = None) -> Any:
    """The index of the first largest element along an axis, or in the flattened array."""
    return tf.argmax(*along(a, axis))


def argmin(a: Any, axis: int | None = None) -> Any:
    """The index of the first smallest element along an axis, or in the flattened array."""
    return tf.argmin(*along(a, axis))


def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    """Running sums along an axis, or of the flattened array."""
    return tf.cumsum(*along(_widened(a, dtype), axis))


def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    """Running products along an axis, or of the flattened array."""
    return tf.math.cumprod(*along(_widened(a, dtype), axis))


def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    """The differences of neighbours along an axis, taken n times over."""
    if n < 0:
        raise ValueError(f"diff needs an order of 0 or more, but has {n}.")
    a, axis = along(a, axis)
    difference: Callable[..., Any] = tf.not_equal if a.dtype.is_bool else tf.subtract
    for _ in range(n):
        a = difference(sliced(a, axis, 1, None), sliced(a, axis, None, -1))
    return a


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    """The sum of a diagonal."""
    diagonal = _shaping.diagonal(numeric(a), offset, axis1, axis2)
    return sum(diagonal, -1, diagonal.dtype if dtype is None else dtype)


def _product(function: Callable[..., Any], *operands: Any) -> Any:
    """Applies a sum of products, in which booleans add up by `or`."""
    arrays = promoted(*operands)
    if arrays[0].dtype.is_bool:
        return function(*(tf.cast(a, tf.int64) for a in arrays)) > 0
    return function(*arrays)


def _matmul(a: Any, b: Any) -> Any:
    if b.shape.rank == 1:
        return tf.tensordot(a, b, [[-1], [0]])
    return tf.tensordot(a, b, [[0], [-2]]) if a.shape.rank == 1 else tf.matmul(a, b)


def matmul(x1: Any, x2: Any) -> Any:
    """The matrix product, with a vector as a row on the left and a column on the right."""
    return _product(_matmul, x1, x2)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """Sums products over pairs of axes."""
    return _product(lambda a, b: tf.tensordot(a, b, axes), a, b)


def dot(a: Any, b: Any) -> Any:
    """Sums products over the last axis of a and the last but one, or only, axis of b."""
    ranks = _shaping.ndim(a), _shaping.ndim(b)
    if 0 in ranks:
        return _pointwise.multiply(a, b)
    return tensordot(a, b, [[-1], [-2 if ranks[1] > 1 else 0]])


def inner(a: Any, b: Any) -> Any:
    """Sums products over the last axis of both."""
    if 0 in (_shaping.ndim(a), _shaping.ndim(b)):
        return _pointwise.multiply(a, b)
    return tensordot(a, b, [[-1], [-1]])


def vdot(a: Any, b: Any) -> Any:
    """The dot product of two flattened arrays, the first conjugated."""
    a, b = map(ravel, promoted(a, b))
    return dot(tf.math.conj(a) if a.dtype.is_complex else a, b)


def outer(a: Any, b: Any) -> Any:
    """The matrix of all products of the elements of a and b."""
    a, b = map(ravel, promoted(a, b))
    return _pointwise.multiply(a[:, None], b)


def kron(a: Any, b: Any) -> Any:
    """The Kronecker product."""
    a, b = promoted(a, b)
    a, b = array(a, ndmin=static_rank(b)), array(b, ndmin=static_rank(a))
    spread_a = tf.reshape(a, [part for size in sizes(a) for part in (size, 1)])
    spread_b = tf.reshape(b, [part for size in sizes(b) for part in (1, size)])
    shape = [m * n for m, n in zip(sizes(a), sizes(b), strict=True)]
    return tf.reshape(_pointwise.multiply(spread_a, spread_b), shape)


def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    """The cross product of vectors of 3 elements, or of 2 with a third that is zero."""
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promoted(moveaxis(a, axisa, -1), moveaxis(b, axisb, -1))

    def components(v: Any) -> list[Any]:
        if v.shape[-1] not in (2, 3):
            raise ValueError(f"cross needs vectors of 2 or 3 elements, but has shape {v.shape}.")
        return [*tf.unstack(v, axis=-1), tf.zeros_like(v[..., 0])][:3]

    u, v = components(a), components(b)
    result = [u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)]
    return result[2] if a.shape[-1] == b.shape[-1] == 2 else tf.stack(result, axisc)


def einsum(subscripts: str, *operands: Any, **kwargs: Any) -> Any:
    """Sums products as the subscripts say, in the operands' common dtype or in `dtype`."""
    kwargs.pop("optimize", None)
    dtype, casting = kwargs.pop("dtype", None), kwargs.pop("casting", "safe")
    refuse(casting=None if casting in ("safe", "no") else casting, **kwargs)
    arrays = promoted(*operands) if casting == "safe" else operands
    return tf.einsum(subscripts, *(asarray(a, dtype) for a in arrays))
