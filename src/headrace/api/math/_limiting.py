"""Functions that change the dtype or limit the size of values, and keep IndexedSlices sparse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.composites.indexed_slices import IndexedSlices
from headrace.core import dtypes, overloading
from headrace.core.conversion import convert
from headrace.core.dtypes import DType, as_dtype
from headrace.core.tensor import Tensor
from headrace.ops import elementwise
from headrace.ops.reductions import reduce_sum


def _values(x: Any) -> Tensor:
    return convert(x.values if isinstance(x, IndexedSlices) else x)


def _on_values(function: Callable[[Tensor], Tensor], x: Any) -> Any:
    result = function(_values(x))
    if isinstance(x, IndexedSlices):
        return IndexedSlices(result, x.indices, x.dense_shape)
    return result


@overloading.elementwise(1)
def cast(x: Any, dtype: Any, name: str | None = None) -> Any:
    """x in another dtype. Floats become integers by truncation, and imaginary parts are dropped."""
    dtype = as_dtype(dtype)
    if not isinstance(x, Tensor):
        return _on_values(lambda values: cast(values, dtype, name), x)
    return x if x.dtype is dtype else elementwise.cast(x, DstT=dtype, name=name)


def bitcast(input: Any, type: Any, name: str | None = None) -> Tensor:
    """The same bytes read as another dtype. Between widths, a last axis holds the pieces."""
    return elementwise.bitcast(input, type=as_dtype(type), name=name)


@overloading.elementwise(1)
def saturate_cast(value: Any, dtype: Any, name: str | None = None) -> Tensor:
    """A cast in which values out of the new dtype's range become the nearest that are in it."""
    x, dtype = convert(value), as_dtype(dtype)
    if x.dtype.is_complex and dtype.is_complex:
        parts = (part(x, Tout=x.dtype.real_dtype) for part in (elementwise.real, elementwise.imag))
        limited = [saturate_cast(part, dtype.real_dtype) for part in parts]
        return elementwise.complex(*limited, Tout=dtype, name=name)
    x = elementwise.real_part(x)
    low, high = (_bound(x.dtype, dtype.real_dtype, end) for end in ("min", "max"))
    return cast(elementwise.clip_by_value(x, low, high), dtype, name)


def _bound(source: DType, target: DType, end: str) -> Any:
    """The number of dtype `source` that is furthest toward one end and in both dtypes' ranges."""
    exact = min((int(getattr(dtype, end)) for dtype in (source, target)), key=abs)
    bound = np.array(float(exact) if source.is_floating else exact, source.numpy)
    return np.nextafter(bound, np.zeros_like(bound)) if abs(int(bound)) > abs(exact) else bound


@overloading.elementwise(2)
def scalar_mul(scalar: Any, x: Any, name: str | None = None) -> Any:
    """A scalar times a tensor or IndexedSlices."""
    factor = convert(scalar, x.dtype)
    if factor.ndim != 0:
        raise ValueError(f"scalar_mul needs a scalar, but the factor has shape {factor.shape}.")
    return _on_values(lambda values: elementwise.mul(factor, values, name=name), x)


@overloading.elementwise(1)
def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Any:
    """t limited to a range, whose ends must broadcast to t's shape."""

    def clip(values: Tensor) -> Tensor:
        below = elementwise.minimum(values, clip_value_max)
        clipped = elementwise.maximum(below, clip_value_min, name=name)
        values.shape.assert_is_compatible_with(clipped.shape)
        return clipped

    return _on_values(clip, t)


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Any:
    """t scaled down, where necessary, so that its L2 norm over the axes is at most `clip_norm`."""

    def clip(values: Tensor) -> Tensor:
        squares = reduce_sum(values * values, axes, keepdims=True)
        # The root is kept away from 0, where its gradient is infinite.
        positive = squares > 0
        root = elementwise.sqrt(elementwise.select(positive, squares, 1))
        norm = elementwise.select(positive, root, squares)
        limit = elementwise.maximum(convert(clip_norm, values.dtype), 0)
        scaled = values * limit
        values.shape.assert_is_compatible_with(scaled.shape)
        return elementwise.div_no_nan(scaled, elementwise.maximum(norm, limit), name=name)

    return _on_values(clip, t)


def global_norm(t_list: Sequence[Any], name: str | None = None) -> Tensor:
    """The L2 norm of all the tensors' elements together. Entries that are None are ignored."""
    if not isinstance(t_list, Sequence) or isinstance(t_list, str):
        raise TypeError(f"A global norm needs a sequence of tensors, not {t_list!r:.80}.")
    tensors = [_values(t) for t in t_list if t is not None]
    if not tensors:
        return convert(0, dtypes.float32)
    squares = [reduce_sum(elementwise.square(elementwise.widened(t))) for t in tensors]
    return cast(elementwise.sqrt(elementwise.add_n(squares), name=name), tensors[0].dtype)


def clip_by_global_norm(
    t_list: Sequence[Any], clip_norm: Any, use_norm: Any = None, name: str | None = None
) -> tuple[list[Any], Any]:
    """The tensors scaled by one factor to a global norm of at most `clip_norm`, and the old norm.

    If that norm is infinite or NaN, every element becomes NaN.
    """
    if not isinstance(t_list, Sequence) or isinstance(t_list, str):
        raise TypeError(f"clip_by_global_norm needs a sequence of tensors, not {t_list!r:.80}.")
    norm = global_norm(t_list) if use_norm is None else convert(use_norm)
    scale = elementwise.minimum(1, clip_norm / norm) + (norm - norm)

    def clip(values: Tensor) -> Tensor:
        return elementwise.mul(values, cast(scale, values.dtype), name=name)

    return [None if t is None else _on_values(clip, t) for t in t_list], norm
