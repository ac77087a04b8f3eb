"""NumPy's rules for dtypes, and conversion by them."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

import headrace as tf
from headrace.core import dtypes
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.dtypes import DType, as_dtype
from headrace.ops.sizes import sizes, static_rank

__all__ = [
    "array",
    "asanyarray",
    "asarray",
    "ascontiguousarray",
    "copy",
    "finfo",
    "issubdtype",
    "promote_types",
    "result_type",
]

settings = SimpleNamespace(prefer_float32=False)


def _operand(value: Any) -> Any:
    """What NumPy should see of a value, to which a Python number is weaker than any dtype."""
    if type(value) in (float, complex) and settings.prefer_float32:
        return np.float32 if type(value) is float else np.complex64
    if isinstance(value, DType):
        return value.numpy
    if isinstance(dtype := getattr(value, "dtype", None), DType | np.dtype):
        return _operand(dtype)
    return np.asarray(value) if isinstance(value, bytes | range) else value


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that NumPy would compute in, given these arrays, numbers and dtypes."""
    leaves = tf.nest.flatten(arrays_and_dtypes) or [float]
    return as_dtype(np.result_type(*map(_operand, leaves)))


def promote_types(type1: Any, type2: Any) -> np.dtype[Any]:
    """The smallest NumPy dtype that holds the values of both."""
    return np.promote_types(_operand(type1), _operand(type2))


def issubdtype(arg1: Any, arg2: Any) -> bool:
    """Whether the first dtype is the second, or falls under it in NumPy's hierarchy."""
    return np.issubdtype(_operand(arg1), _operand(arg2))


def finfo(dtype: Any) -> Any:
    """The limits of a floating-point dtype."""
    return np.finfo(_operand(dtype))


def asarray(a: Any, dtype: Any = None) -> Any:
    """The value as a tensor. Python's numbers are 64 bits wide, as in NumPy."""
    dtype = None if dtype is None else result_type(dtype)
    if not is_tensor_like(a):
        leaves = tf.nest.flatten(a)
        if any(map(is_tensor_like, leaves)):
            dtype = dtype or result_type(leaves)
            return tf.stack([asarray(item, dtype) for item in a])
        held = np.asarray(a, object if any(isinstance(x, str | bytes) for x in leaves) else None)
        if dtype is None and held.dtype.kind in "fc" and settings.prefer_float32:
            dtype = result_type(leaves)
        if dtype is not None and dtype is not dtypes.string:
            held = held.astype(dtype.numpy, copy=False)
        a = held
    a = convert(a)
    return a if dtype is None or dtype is a.dtype else tf.cast(a, dtype)


def asanyarray(a: Any, dtype: Any = None) -> Any:
    """The same as `asarray`, since tensors have no subclasses to keep."""
    return asarray(a, dtype)


def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    """The value as a tensor with at least one axis."""
    return array(a, dtype, ndmin=1)


def array(val: Any, dtype: Any = None, copy: bool = True, ndmin: int = 0) -> Any:
    """The value as a new tensor, with axes added in front until it has `ndmin`."""
    x = asarray(val, dtype)
    if ndmin and (missing := ndmin - static_rank(x)) > 0:
        return tf.reshape(x, [1] * missing + sizes(x))
    return tf.identity(x) if copy else x


def copy(a: Any) -> Any:
    """A new tensor with the same value."""
    return array(a)


def promoted(*values: Any) -> list[Any]:
    """The values as tensors of their common dtype."""
    dtype = result_type(*values)
    return [asarray(value, dtype) for value in values]


def inexact(x: Any) -> Any:
    """As a tensor of floats, unless it is of floats or complex numbers already."""
    x = asarray(x)
    return x if x.dtype in dtypes.INEXACT else tf.cast(x, dtypes.float64)


def numeric(x: Any) -> Any:
    """As a tensor on which arithmetic is defined."""
    x = asarray(x)
    return tf.cast(x, dtypes.int8) if x.dtype.is_bool else x


def truth(x: Any) -> Any:
    x = asarray(x)
    return x if x.dtype.is_bool else tf.not_equal(x, tf.zeros([], x.dtype))


def as_shape(shape: Any) -> Any:
    """A shape argument, which may be a single size, as a vector."""
    return tf.reshape(convert(shape, hint=dtypes.int32), [-1])


def refuse(**arguments: Any) -> None:
    """Raises if any of these was given."""
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"The argument {name} is not implemented in tf.experimental.numpy.")
