"""What Python's operators do to tensors: the hooks that `core.operators` calls."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy import asarray

from headrace.core import dtypes, overloading
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.dtypes import DType
from headrace.core.op import LARGE
from headrace.core.registry import HOOKS, OPS
from headrace.core.spec import Array
from headrace.core.state import state
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.variable import Variable
from headrace.ops import elementwise, matmul

Binary = Callable[..., Tensor]

# The dtypes for which NumPy treats a Python number as TensorFlow would, and which numbers.
_PLAIN = {
    dtypes.float32: (float, int),
    dtypes.float64: (float, int),
    dtypes.int32: (int,),
    dtypes.int64: (int,),
}


def operands(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Two tensors. A plain value takes the dtype of the other, or of the first if both are."""
    if isinstance(x, Tensor):
        if type(y) is Variable:
            return x, y.value()
        return x, y if isinstance(y, Tensor) else convert(y, None if is_tensor_like(y) else x.dtype)
    if is_tensor_like(x):
        return operands(convert(x), y)
    if is_tensor_like(y):
        y = convert(y)
        return convert(x, y.dtype), y
    x = convert(x)
    return x, convert(y, hint=x.dtype)


@overloading.elementwise(2)
def add(x: Any, y: Any, name: str | None = None) -> Tensor:
    """x + y, which joins strings."""
    try:
        x, y = operands(x, y)
    except TypeError:
        # Here alone, TensorFlow leaves it to the op to refuse a Python value of the wrong kind.
        if type(y) not in (float, complex, str, list):
            raise
        x, y = convert(x), convert(y)
    op = elementwise.legacy_add if x.dtype is dtypes.string else elementwise.add
    return op(x, y, name=name)


def division_operands(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Integers of up to 16 bits are divided as float32, and wider ones as float64."""
    x, y = operands(x, y)
    if x.dtype is not y.dtype:
        raise TypeError(
            f"Division needs operands of one dtype, but has {x.dtype.name} and {y.dtype.name}. "
            "Use tf.cast to change one."
        )
    if x.dtype.kind in "iu":
        dtype = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
        x, y = elementwise.cast_to(x, dtype), elementwise.cast_to(y, dtype)
    return x, y


@overloading.elementwise(2)
def true_divide(x: Any, y: Any, name: str | None = None) -> Tensor:
    return elementwise.real_div(*division_operands(x, y), name=name)


def _plain(op_name: str, **attrs: Any) -> Binary:
    return overloading.elementwise(2)(lambda x, y: OPS[op_name](*operands(x, y), **attrs))


def _bits(on_bools: str, on_integers: str) -> Binary:
    @overloading.elementwise(2)
    def apply(x: Any, y: Any) -> Tensor:
        x, y = operands(x, y)
        return OPS[on_bools if x.dtype is dtypes.bool else on_integers](x, y)

    return apply


@overloading.elementwise(1)
def _invert(x: Any) -> Tensor:
    x = convert(x)
    return elementwise.logical_not(x) if x.dtype is dtypes.bool else elementwise.invert(x)


def _matmul(a: Any, b: Any) -> Tensor:
    a, b = operands(a, b)
    return matmul.matmul(a, b)


@lru_cache(maxsize=1024)
def _nonzero_scalar(number: float, dtype: DType) -> Array | None:
    try:
        return state.quietly(np.array, number, dtype.numpy)
    except OverflowError:
        return None


def _scalar(number: float, dtype: DType) -> Array | None:
    """NumPy takes longer to convert a number than to add two short arrays. -0.0 equals 0.0."""
    return _nonzero_scalar(number, dtype) if number else np.array(number, dtype.numpy)


def _direct(
    general: Binary, ufunc: np.ufunc, kinds: str = "fi", returns: DType | None = None
) -> Binary:
    """`general`, with a short cut to the ufunc for small values that nothing is observing.

    Dispatch would come to the same result, at several times the cost of the arithmetic.
    """
    plain = {dtype: numbers for dtype, numbers in _PLAIN.items() if dtype.kind in kinds}

    def apply(x: Any, y: Any) -> Tensor:
        if state.stack:
            return general(x, y)
        if type(x) is Variable:
            x = x.value()
        if type(y) is Variable:
            y = y.value()
        a: Array | None
        if type(x) is EagerTensor and (dtype := x.dtype) in plain:
            a = x._array
            if type(y) is EagerTensor:
                b = y._array if y.dtype is dtype else None
            else:
                b = _scalar(y, dtype) if type(y) in plain[dtype] else None
        elif type(y) is EagerTensor and type(x) in plain.get(dtype := y.dtype, ()):
            a, b = _scalar(x, dtype), y._array
        else:
            return general(x, y)
        if a is not None and b is not None and a.size < LARGE > b.size:
            try:
                return EagerTensor(asarray(state.quietly(ufunc, a, b)), returns or dtype)
            except (ValueError, MemoryError):
                pass
        return general(x, y)

    return apply


_comparison = partial(_direct, returns=dtypes.bool)

HOOKS.update(
    {
        "add": _direct(add, np.add),
        "sub": _direct(_plain("Sub"), np.subtract),
        "mul": _direct(_plain("Mul"), np.multiply),
        "truediv": _direct(true_divide, np.divide, kinds="f"),
        "floordiv": _plain("FloorDiv"),
        "mod": _plain("FloorMod"),
        "pow": _direct(_plain("Pow"), np.power, kinds="f"),
        "matmul": _matmul,
        "and": _bits("LogicalAnd", "BitwiseAnd"),
        "or": _bits("LogicalOr", "BitwiseOr"),
        "xor": _bits("NotEqual", "BitwiseXor"),
        "lt": _comparison(_plain("Less"), np.less),
        "le": _comparison(_plain("LessEqual"), np.less_equal),
        "gt": _comparison(_plain("Greater"), np.greater),
        "ge": _comparison(_plain("GreaterEqual"), np.greater_equal),
        "eq": _comparison(_plain("Equal", incompatible_shape_error=False), np.equal),
        "ne": _comparison(_plain("NotEqual", incompatible_shape_error=False), np.not_equal),
        "neg": lambda x: elementwise.neg(x),
        "abs": overloading.elementwise(1)(lambda x: elementwise.magnitude(convert(x))),
        "invert": _invert,
    }
)
