"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

from headrace.core.conversion import convert
from headrace.core.spec import as_axis
from headrace.core.tensor import Tensor
from headrace.ops import decompositions, elementwise, movement, sizes
from headrace.ops.broadcasting import conjugate
from headrace.ops.reductions import reduce_max, reduce_sum


def norm(
    tensor: Any,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: Any = None,
    name: str | None = None,
) -> Tensor:
    """The p-norm of vectors along one axis or of all elements, or the norm of matrices along two.

    `ord` is "euclidean" or a positive p. For matrices it is "euclidean", "fro", 1, 2 or infinity.
    """
    x = convert(tensor)
    wide = elementwise.widened(x)
    is_matrix = isinstance(axis, tuple | list) and len(axis) == 2
    if is_matrix:
        result = _matrix_norm(wide, ord, *axis)
    elif axis is None or isinstance(axis, int):
        result = _vector_norm(wide, ord, axis)
    else:
        raise ValueError(f"A norm's axis is None, an integer or a pair of them, not {axis!r}.")
    if not keepdims:
        axes = () if axis is None else (axis,) if isinstance(axis, int) else tuple(axis)
        result = movement.squeeze(result, squeeze_dims=axes)
    # Of the norms of complex numbers, TensorFlow gives only the Euclidean one a complex dtype.
    is_euclidean = ord in ("euclidean", "fro") or (ord == 2 and not is_matrix)
    result = elementwise.cast_to(result, x.dtype if is_euclidean else x.dtype.real_dtype)
    return result if name is None else movement.identity(result, name=name)


def _squared_length(x: Tensor, axis: Any) -> Tensor:
    return reduce_sum(elementwise.real_part(x * conjugate(x)), axis, keepdims=True)


def _vector_norm(x: Tensor, ord: Any, axis: Any) -> Tensor:
    if ord in ("euclidean", 2):
        return elementwise.sqrt(_squared_length(x, axis))
    if isinstance(ord, str) or not ord > 0:
        raise ValueError(f"A vector norm's ord is 'euclidean' or a positive number, not {ord!r}.")
    size = elementwise.magnitude(x)
    if ord in (1, math.inf):
        return (reduce_sum if ord == 1 else reduce_max)(size, axis, keepdims=True)
    return reduce_sum(size**ord, axis, keepdims=True) ** (1 / ord)


def _matrix_norm(x: Tensor, ord: Any, rows: Any, columns: Any) -> Tensor:
    if not isinstance(rows, int) or not isinstance(columns, int) or rows == columns:
        raise ValueError(f"A matrix norm needs two different axes, not {rows!r} and {columns!r}.")
    if ord in ("euclidean", "fro"):
        return _vector_norm(x, 2, (rows, columns))
    if ord in (1, math.inf):
        summed, other = (rows, columns) if ord == 1 else (columns, rows)
        return reduce_max(_vector_norm(x, 1, summed), other, keepdims=True)
    if ord != 2:
        raise ValueError(f"A matrix norm's ord is 'euclidean', 'fro', 1, 2 or inf, not {ord!r}.")
    rank = sizes.static_rank(x)
    pair = sorted(as_axis(axis, rank, "A matrix norm") for axis in (rows, columns))
    moved = movement.transpose(x, [*(axis for axis in range(rank) if axis not in pair), *pair])
    singular = elementwise.real_part(decompositions.svd(moved, compute_uv=False)[0])
    return movement.expand_dims(movement.expand_dims(reduce_max(singular, -1), pair[0]), pair[1])


def normalize(
    tensor: Any, ord: Any = "euclidean", axis: Any = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The tensor divided by its norm, and that norm with the reduced axes kept."""
    x = convert(tensor)
    length = norm(x, ord, axis, keepdims=True)
    return elementwise.real_div(x, length, name=name), length


def l2_normalize(
    x: Any, axis: Any = None, epsilon: Any = 1e-12, name: str | None = None, dim: Any = None
) -> Tensor:
    """x over its length along the axes, which counts as at least sqrt(epsilon). `dim` is `axis`."""
    if dim is not None and axis is not None:
        raise ValueError("l2_normalize takes axis or its older name dim, but not both.")
    x = convert(x)
    squared = _squared_length(x, axis if dim is None else dim)
    scale = elementwise.rsqrt(elementwise.maximum(squared, epsilon))
    return elementwise.mul(x, elementwise.cast_to(scale, x.dtype), name=name)
