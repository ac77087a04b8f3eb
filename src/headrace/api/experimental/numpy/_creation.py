"""NumPy's functions that make arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

import headrace as tf
from headrace.api.experimental.numpy import _shaping
from headrace.api.experimental.numpy._types import (
    as_shape,
    asarray,
    inexact,
    promoted,
    refuse,
    result_type,
)
from headrace.ops.sizes import sizes, static_rank

__all__ = [
    "arange",
    "diag",
    "diag_indices",
    "diagflat",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "geomspace",
    "identity",
    "ix_",
    "linspace",
    "logspace",
    "meshgrid",
    "ones",
    "ones_like",
    "tri",
    "tril",
    "triu",
    "vander",
    "zeros",
    "zeros_like",
]


def _dtype(dtype: Any) -> Any:
    return result_type(float if dtype is None else dtype)


def zeros(shape: Any, dtype: Any = float) -> Any:
    """An array of zeros."""
    return tf.zeros(as_shape(shape), _dtype(dtype))


def ones(shape: Any, dtype: Any = float) -> Any:
    """An array of ones."""
    return tf.ones(as_shape(shape), _dtype(dtype))


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    """An array of one value, or of one array repeated."""
    return _shaping.broadcast_to(asarray(fill_value, dtype), shape)


def zeros_like(a: Any, dtype: Any = None) -> Any:
    """Zeros in the shape of an array."""
    return tf.zeros_like(asarray(a), None if dtype is None else result_type(dtype))


def ones_like(a: Any, dtype: Any = None) -> Any:
    """Ones in the shape of an array."""
    return tf.ones_like(asarray(a), None if dtype is None else result_type(dtype))


def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Any:
    """One value in the shape and dtype of an array."""
    refuse(order=None if order == "K" else order, subok=None if subok else subok)
    a = asarray(a)
    return full(
        tf.shape(a) if shape is None else shape, fill_value, a.dtype if dtype is None else dtype
    )


empty, empty_like = zeros, zeros_like


def _offsets(rows: Any, columns: Any) -> Any:
    """The number of the diagonal that each place of a matrix is on."""
    return tf.range(rows if columns is None else columns) - tf.range(rows)[:, None]


def eye(N: Any, M: Any = None, k: int = 0, dtype: Any = float) -> Any:
    """A matrix with ones on the k-th diagonal."""
    return tf.cast(tf.equal(_offsets(N, M), k), _dtype(dtype))


def identity(n: Any, dtype: Any = float) -> Any:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: Any, M: Any = None, k: int = 0, dtype: Any = None) -> Any:
    """A matrix with ones on and below the k-th diagonal."""
    return tf.cast(_offsets(N, M) <= k, _dtype(dtype))


def _triangle(m: Any, keep: Any, k: int) -> Any:
    if static_rank(m := asarray(m)) < 2:
        raise ValueError(f"A triangle is part of a matrix, and this has shape {m.shape}.")
    return tf.where(keep(_offsets(*sizes(m)[-2:]), k), m, tf.zeros([], m.dtype))


def tril(m: Any, k: int = 0) -> Any:
    """Matrices with zeros above the k-th diagonal."""
    return _triangle(m, tf.less_equal, k)


def triu(m: Any, k: int = 0) -> Any:
    """Matrices with zeros below the k-th diagonal."""
    return _triangle(m, tf.greater_equal, k)


def diag(v: Any, k: int = 0) -> Any:
    """The k-th diagonal of a matrix, or the matrix that has a vector there."""
    if (rank := static_rank(v := asarray(v))) not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, but has shape {v.shape}.")
    return tf.linalg.diag(v, k=k) if rank == 1 else _shaping.diagonal(v, k)


def diagflat(v: Any, k: int = 0) -> Any:
    """The matrix that has all elements of v on its k-th diagonal."""
    return diag(_shaping.ravel(v), k)


def diag_indices(n: int, ndim: int = 2) -> tuple[Any, ...]:
    """The indices of the main diagonal of an array with `ndim` axes of size n."""
    if n < 0 or ndim < 0:
        raise ValueError(f"diag_indices needs n and ndim of 0 or more, but has {n} and {ndim}.")
    return (tf.range(n),) * ndim


def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    """A matrix whose rows are the first N powers of the elements of a vector."""
    x = asarray(x)
    powers = tf.cast(tf.range(sizes(x)[0] if N is None else N), x.dtype)
    return x[:, None] ** (powers if increasing else powers[::-1])


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    """Numbers from `start` up to `stop`, or from 0 up to `start`, in even steps."""
    if tf.get_static_value(step) == 0:
        raise ValueError("arange needs a step other than 0.")
    start, stop, step = promoted(*((0, start) if stop is None else (start, stop)), step)
    dtype = start.dtype if dtype is None else result_type(dtype)
    wide = tf.int64 if start.dtype.is_integer else tf.float64
    start, stop, step = (tf.cast(x, wide) for x in (start, stop, step))
    count = -((start - stop) // step) if wide.is_integer else tf.math.ceil((stop - start) / step)
    return tf.cast(start + step * tf.range(tf.maximum(count, 0)), dtype)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = float,
    axis: int = 0,
) -> Any:
    """`num` evenly spaced values and, if `retstep`, their spacing."""
    if num < 0:
        raise ValueError(f"linspace needs num to be 0 or more, but it is {num}.")
    start, stop = _shaping.broadcast_arrays(*map(inexact, promoted(start, stop)))
    intervals = num - bool(endpoint)
    step = (stop - start) / max(intervals, 1)
    values = start[..., None] + step[..., None] * tf.cast(tf.range(num), step.dtype)
    if endpoint and num > 1:
        values = tf.concat([values[..., :-1], stop[..., None]], -1)
    values = _shaping.moveaxis(values, -1, axis)
    if dtype is not float and dtype is not None:
        values = asarray(tf.floor(values) if result_type(dtype).is_integer else values, dtype)
    return (values, step if intervals > 0 else step * np.nan) if retstep else values


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    """Powers of `base`, with evenly spaced exponents."""
    exponents = linspace(start, stop, num, endpoint, axis=axis)
    return asarray(asarray(base, exponents.dtype) ** exponents, dtype)


def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    """`num` values, each a constant multiple of the one before."""
    start, stop = _shaping.broadcast_arrays(*map(inexact, promoted(start, stop)))
    sign = tf.sign(start)
    logs = linspace(tf.math.log(start / sign), tf.math.log(stop / sign), num, endpoint)
    return asarray(_shaping.moveaxis(sign * tf.exp(logs), 0, axis), dtype)


def meshgrid(*xi: Any, **kwargs: Any) -> list[Any]:
    """A grid of coordinates for each vector, with `indexing` "xy" or "ij"."""
    indexing, sparse = kwargs.pop("indexing", "xy"), kwargs.pop("sparse", False)
    kwargs.pop("copy", None)
    refuse(**kwargs)
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', but is {indexing!r}.")
    grids = _open_grid(list(map(asarray, xi)))
    if indexing == "xy" and len(xi) > 1:
        grids = [_shaping.swapaxes(grid, 0, 1) for grid in grids]
    return grids if sparse or not xi else _shaping.broadcast_arrays(*grids)


def ix_(*args: Any) -> list[Any]:
    """Vectors of indices, or masks, shaped to broadcast to all their combinations."""
    vectors = list(map(asarray, args))
    if any(static_rank(v) != 1 for v in vectors):
        raise ValueError(f"ix_ needs vectors, but has shapes {[v.shape for v in vectors]}.")
    return _open_grid([tf.where(v)[:, 0] if v.dtype.is_bool else v for v in vectors])


def _open_grid(vectors: list[Any]) -> list[Any]:
    places = range(len(vectors))
    return [tf.reshape(vectors[i], [-1 if i == j else 1 for j in places]) for i in places]
