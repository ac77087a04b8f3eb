"""Ops on single elements, as formulas in the primitives."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from headrace.compiler import transcendentals
from headrace.compiler.ir import Const, Expr, apply, select
from headrace.compiler.lowering.context import LOWERINGS, Element, Output, lowers
from headrace.compiler.values import UnsupportedError, Value
from headrace.core import dtypes
from headrace.core.dtypes import DType


def _negative(x: Expr) -> Expr:
    return -x if x.dtype.is_floating else 0 - x


def _sign(x: Expr) -> Expr:
    return select(x > 0, 1, select(x < 0, -1, x + 0))


def _safe_divisor(y: Expr) -> Expr:
    """Avoids the divisors that trap: 0, which a check has refused, and -1."""
    return select(y.equals(0) if y.dtype.is_unsigned else y.equals(0) | y.equals(-1), 1, y)


def _truncate_div(x: Expr, y: Expr) -> Expr:
    if x.dtype.is_floating:
        return apply("trunc", x / y)
    quotient = x / _safe_divisor(y)
    return quotient if x.dtype.is_unsigned else select(y.equals(-1), 0 - x, quotient)


def _truncate_mod(x: Expr, y: Expr) -> Expr:
    return apply("rem", x, y if x.dtype.is_floating else _safe_divisor(y))


def _rounds_up(rest: Expr, y: Expr) -> Expr:
    """Whether the truncated division that left this remainder differs from the floored one."""
    return rest.differs(0) & ((rest < 0) ^ (y < 0))


def _floor_div(x: Expr, y: Expr) -> Expr:
    if x.dtype.is_floating:
        return apply("floor", x / y)
    return _truncate_div(x, y) - _rounds_up(_truncate_mod(x, y), y).cast(x.dtype)


def _floor_mod(x: Expr, y: Expr) -> Expr:
    rest = _truncate_mod(x, y)
    return select(_rounds_up(rest, y), rest + y, rest)


def _power(x: Expr, y: Expr) -> Expr:
    if isinstance(y, Const) and y.value in (1, 2, 3, 4):
        return reduce(Expr.__mul__, [x] * int(y.value))
    if not x.dtype.is_floating:
        raise UnsupportedError("it is an integer power")
    return transcendentals.power(x, y)


def _shift(primitive: str, x: Expr, y: Expr) -> Expr:
    return apply(primitive, x, apply("min", apply("max", y, 0), 8 * x.dtype.size - 1))


def _rounded(x: Expr) -> Expr:
    return apply("rint", x) if x.dtype.is_floating else x


FORMULAS: dict[str, Callable[..., Expr]] = {
    "Neg": _negative,
    "Abs": lambda x: abs(x) if x.dtype.is_floating else apply("max", x, 0 - x),
    "Sign": _sign,
    "Round": _rounded,
    "Rsqrt": lambda x: 1 / apply("sqrt", x),
    "Reciprocal": lambda x: 1 / x,
    "Exp": transcendentals.exp,
    "Expm1": transcendentals.expm1,
    "Log": transcendentals.log,
    "Log1p": transcendentals.log1p,
    "Sin": transcendentals.sin,
    "Cos": transcendentals.cos,
    "Tan": transcendentals.tan,
    "Asin": transcendentals.asin,
    "Acos": transcendentals.acos,
    "Atan": transcendentals.atan,
    "Atan2": transcendentals.atan2,
    "Atanh": transcendentals.atanh,
    "Tanh": transcendentals.tanh,
    "Sigmoid": transcendentals.sigmoid,
    "Erf": transcendentals.erf,
    "Erfc": transcendentals.erfc,
    "IsNan": lambda x: x.differs(x),
    "IsInf": lambda x: abs(x).equals(math.inf),
    "IsFinite": lambda x: abs(x) < math.inf,
    "LogicalNot": Expr.__invert__,
    "Invert": Expr.__invert__,
    "FloorDiv": _floor_div,
    "FloorMod": _floor_mod,
    "TruncateDiv": _truncate_div,
    "TruncateMod": _truncate_mod,
    "Pow": _power,
    "Greater": Expr.__gt__,
    "GreaterEqual": Expr.__ge__,
    "LeftShift": partial(_shift, "shl"),
    "RightShift": partial(_shift, "shr"),
    "SelectV2": select,
}
_PRIMITIVES = {
    "AddV2": "add",
    "Sub": "sub",
    "Mul": "mul",
    "RealDiv": "div",
    "Maximum": "max",
    "Minimum": "min",
    "Equal": "eq",
    "NotEqual": "ne",
    "Less": "lt",
    "LessEqual": "le",
    "LogicalAnd": "and",
    "LogicalOr": "or",
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "Sqrt": "sqrt",
    "Floor": "floor",
    "Ceil": "ceil",
    "Rint": "rint",
    # The C maths library has these, one element at a time.
    "Sinh": "sinh",
    "Cosh": "cosh",
    "Asinh": "asinh",
    "Acosh": "acosh",
    "Lgamma": "lgamma",
}
FORMULAS |= {name: partial(apply, primitive) for name, primitive in _PRIMITIVES.items()}
_DIVISIONS = ("FloorDiv", "FloorMod", "TruncateDiv", "TruncateMod")


def _elementwise(out: Output, *inputs: Value, **_: Any) -> Element:
    if any(len(x.dims) > len(out.dims) for x in inputs):
        raise UnsupportedError("its operands do not broadcast")
    if out.name in _DIVISIONS and out.dtype.is_integer:
        divisor = inputs[1]
        if (known := divisor.spec.constant) is None or not known.all():
            out.check(
                divisor.dims,
                lambda i: (divisor.at(i).differs(0), Const(dtypes.int64, 0)),
                "cannot divide an integer by zero.",
            )
    return lambda i: FORMULAS[out.name](*(x.broadcast(i) for x in inputs))


LOWERINGS.update(dict.fromkeys(FORMULAS, _elementwise))


@lowers("Cast")
def _cast(out: Output, x: Value, *, DstT: DType, Truncate: bool) -> Element:
    if Truncate and x.dtype.is_floating and DstT.is_floating:
        raise UnsupportedError("it truncates a float")
    return lambda i: _narrowed(_widened(x.at(i)), DstT)


def _widened(x: Expr) -> Expr:
    if x.dtype is dtypes.bfloat16:
        return (x.bitcast(dtypes.uint16).cast(dtypes.uint32) << 16).bitcast(dtypes.float32)
    return x.cast(dtypes.float32) if x.dtype is dtypes.float16 else x


def _narrowed(x: Expr, dtype: DType) -> Expr:
    x = x.cast(dtypes.float32) if dtype in dtypes.HALVES else x
    if dtype is not dtypes.bfloat16:
        return x.cast(dtype)
    # bfloat16 is the upper half of float32, rounded to even. Rounding must not carry out of a NaN.
    bits = x.bitcast(dtypes.uint32)
    rounded = select(x.differs(x), bits | 1 << 22, bits + 0x7FFF + ((bits >> 16) & 1))
    return (rounded >> 16).cast(dtypes.uint16).bitcast(dtype)


@lowers("Bitcast")
def _bitcast(out: Output, x: Value, *, type: DType) -> Element:
    if x.dtype.size != type.size or x.dtype.is_bool or type.is_bool:
        raise UnsupportedError("it changes the size of elements")
    return lambda i: x.at(i).bitcast(type)
