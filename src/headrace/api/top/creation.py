"""Tensors made from a shape and a few numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.api.top.tensors import placed
from headrace.core import dtypes, overloading
from headrace.core.conversion import constant, convert, is_tensor_like
from headrace.core.dtypes import DType, as_dtype
from headrace.core.registry import OPS
from headrace.core.spec import as_axis, as_shape
from headrace.core.state import using_stack
from headrace.core.tensor import EagerTensor, Tensor, executing_eagerly
from headrace.ops import creation, movement
from headrace.ops.elementwise import cast_to
from headrace.ops.sizes import shape_of, static_rank

__all__ = [
    "eye",
    "fill",
    "linspace",
    "one_hot",
    "ones",
    "ones_like",
    "range",
    "sequence_mask",
    "zeros",
    "zeros_like",
]

_RANGE_PROMOTION = (
    dtypes.int32,
    dtypes.int64,
    dtypes.float16,
    dtypes.bfloat16,
    dtypes.float32,
    dtypes.float64,
)


def _refuse_layout(layout: Any) -> None:
    if layout is not None:
        raise NotImplementedError("DTensor layouts are not implemented in Headrace.")


def fill(dims: Any, value: Any, name: str | None = None, layout: Any = None) -> Tensor:
    """A tensor of the given shape in which every element is the scalar `value`."""
    _refuse_layout(layout)
    return creation.fill(dims, value, name=name)


def zeros(
    shape: Any, dtype: Any = dtypes.float32, name: str | None = None, layout: Any = None
) -> Tensor:
    """A tensor of zeros, False or empty strings."""
    return fill(_as_shape(shape), creation.zero(as_dtype(dtype)), name or "zeros", layout)


def ones(
    shape: Any, dtype: Any = dtypes.float32, name: str | None = None, layout: Any = None
) -> Tensor:
    """A tensor of ones or True."""
    return fill(_as_shape(shape), creation.one(as_dtype(dtype)), name or "ones", layout)


def _as_shape(shape: Any) -> Tensor:
    """Sizes as a vector. A scalar counts as one size, and NumPy's whole floats as integers."""
    vector = convert(shape, hint=dtypes.int32)
    if not vector.dtype.is_integer:
        vector = convert(shape, dtypes.int32)
    return movement.reshape(vector, [1]) if vector.ndim == 0 else vector


@overloading.elementwise(1)
def zeros_like(
    input: Any, dtype: Any = None, name: str | None = None, layout: Any = None
) -> Tensor:
    """Zeros with the shape and, by default, the dtype of the input."""
    x = convert(input)
    if layout is None and (dtype is None or dtype == x.dtype):
        return creation.zeros_like(x, name=name or "zeros_like")
    return zeros(shape_of(x), dtype or x.dtype, name or "zeros_like", layout)


@overloading.elementwise(1)
def ones_like(input: Any, dtype: Any = None, name: str | None = None, layout: Any = None) -> Tensor:
    """Ones with the shape and, by default, the dtype of the input."""
    x = convert(input)
    return ones(shape_of(x), dtype or x.dtype, name or "ones_like", layout)


def range(
    start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str | None = "range"
) -> Tensor:
    """The numbers from `start` up to but not including `limit`; with one argument, from 0."""
    given = (0, start, delta) if limit is None else (start, limit, delta)
    wanted = None if dtype is None else as_dtype(dtype)
    bounds = [convert(bound, None if is_tensor_like(bound) else wanted) for bound in given]
    wanted = wanted or max((bound.dtype for bound in bounds), key=_range_precedence)
    return creation.range_(*(_range_bound(bound, wanted) for bound in bounds), name=name)


def _range_bound(bound: Tensor, dtype: DType) -> Tensor:
    """Inference does not follow floats through a cast, so a known bound is cast at once."""
    if bound.dtype is not dtype and (value := bound.settled_spec.constant) is not None:
        with using_stack():
            cast = cast_to(EagerTensor(value, bound.dtype), dtype)
        return constant(cast._array, dtype)
    return cast_to(bound, dtype)


def _range_precedence(dtype: DType) -> int:
    if dtype not in _RANGE_PROMOTION:
        raise TypeError(f"tf.range cannot choose a dtype for {dtype.name} bounds. Pass dtype=.")
    return _RANGE_PROMOTION.index(dtype)


def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: Any = 0) -> Tensor:
    """`num` evenly spaced values along a new axis, of which the first and last are exact."""
    first = convert(start)
    last, count = convert(stop, first.dtype), cast_to(convert(num), dtypes.int32)
    dtype = first.dtype if first.dtype in dtypes.INEXACT else dtypes.float64
    first, last = cast_to(first, dtype), cast_to(last, dtype)
    steps = OPS["Maximum"](count - 1, 1)
    delta = (last - first) / cast_to(steps, dtype)
    axis = int(axis)
    trailing = -1 - axis if axis < 0 else static_rank(delta) - axis
    if (rank := delta.shape.rank) is not None:
        as_axis(axis, rank + 1, "linspace")
    first, last, delta = (
        movement.expand_dims(movement.broadcast_to(x, shape_of(delta)), axis)
        for x in (first, last, delta)
    )
    places = movement.reshape(creation.range_(0, count, 1), [count, *[1] * trailing])
    values = OPS["SelectV2"](places > 0, first + delta * cast_to(places, dtype), first)
    return OPS["SelectV2"](places < steps, values, last, name=name)


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """An identity matrix, or a batch of them."""
    given = num_rows, num_rows if num_columns is None else num_columns
    if any(not convert(size).dtype.is_integer for size in given):
        raise TypeError(f"tf.eye needs integer numbers of rows and columns, not {given}.")
    if batch_shape is None and type(given[0]) is type(given[1]) is int and executing_eagerly():
        kind = as_dtype(dtype)
        return placed(EagerTensor(np.eye(*as_shape(given, "tf.eye"), dtype=kind.numpy), kind))
    rows, columns = (cast_to(convert(size), dtypes.int32) for size in given)
    diagonal = OPS["Equal"](creation.range_(0, rows, 1)[:, None], creation.range_(0, columns, 1))
    batch = cast_to(_as_shape([] if batch_shape is None else batch_shape), dtypes.int32)
    shape = movement.concat([batch, [rows, columns]], 0)
    return movement.broadcast_to(cast_to(diagonal, as_dtype(dtype)), shape, name=name or "eye")


def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Tensor:
    """Marks each index along a new axis of size `depth`. An index out of range marks nothing."""
    hint = None if dtype is None else as_dtype(dtype)
    on, off = (
        None if value is None else convert(value, hint=hint) for value in (on_value, off_value)
    )
    found = {value.dtype for value in (on, off) if value is not None} | ({hint} if hint else set())
    if len(found) > 1:
        raise TypeError(
            f"tf.one_hot needs on_value, off_value and dtype to agree, but has {found}."
        )
    result = found.pop() if found else dtypes.float32
    if result is dtypes.string and (on is None or off is None):
        raise TypeError("tf.one_hot needs both on_value and off_value to make strings.")
    return creation.one_hot(
        indices,
        depth,
        creation.one(result) if on is None else on,
        creation.zero(result) if off is None else off,
        axis=-1 if axis is None else axis,
        name=name or "one_hot",
    )


def sequence_mask(
    lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool, name: str | None = None
) -> Tensor:
    """Marks the first `lengths[...]` positions of a new last axis, of size `maxlen`."""
    lengths = convert(lengths)
    if maxlen is None:
        maxlen = OPS["Maximum"](OPS["Max"](movement.reshape(lengths, [-1]), 0), 0)
    limit = convert(maxlen)
    if limit.shape.rank not in (0, None):
        raise ValueError(f"tf.sequence_mask needs a scalar maxlen, not shape {limit.shape}.")
    ends = cast_to(movement.expand_dims(lengths, -1), limit.dtype)
    mask = OPS["Less"](creation.range_(0, limit, 1), ends, name=name)
    return cast_to(mask, as_dtype(dtype))
