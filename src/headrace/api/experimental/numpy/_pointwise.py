"""NumPy's functions that work element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import headrace as tf
from headrace.api.experimental.numpy._types import (
    asarray,
    inexact,
    numeric,
    promoted,
    refuse,
    truth,
)
from headrace.api.math._wrapping import described

__all__ = [
    "abs",
    "absolute",
    "add",
    "angle",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "around",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "cbrt",
    "ceil",
    "clip",
    "conj",
    "conjugate",
    "cos",
    "cosh",
    "deg2rad",
    "divide",
    "divmod",
    "equal",
    "exp",
    "exp2",
    "expm1",
    "fabs",
    "fix",
    "float_power",
    "floor",
    "floor_divide",
    "gcd",
    "greater",
    "greater_equal",
    "heaviside",
    "hypot",
    "imag",
    "isclose",
    "iscomplex",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "isreal",
    "lcm",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logaddexp2",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "nextafter",
    "nonzero",
    "not_equal",
    "polyval",
    "positive",
    "power",
    "rad2deg",
    "real",
    "reciprocal",
    "remainder",
    "round",
    "select",
    "sign",
    "signbit",
    "sin",
    "sinc",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "true_divide",
    "where",
]

Function = Callable[..., Any]


def _named(function: Function, name: str) -> Function:
    return described(function, f"experimental.numpy.{name}", f"NumPy's `{name}`, on tensors.")


def _unary(name: str, function: Function, prepare: Function = asarray) -> Function:
    return _named(lambda x: function(prepare(x)), name)


def _binary(name: str, function: Function, prepare: Function = asarray) -> Function:
    return _named(lambda x1, x2: function(*map(prepare, promoted(x1, x2))), name)


def _or_on_bools(function: Function, logical: Function) -> Function:
    return lambda *xs: (logical if xs[0].dtype.is_bool else function)(*xs)


def _of_parts(test: Function, combine: Function) -> Function:
    """Extends a test of floats to complex numbers."""
    return lambda x: (
        combine(test(tf.math.real(x)), test(tf.math.imag(x))) if x.dtype.is_complex else test(x)
    )


def _sinc(x: Any) -> Any:
    angle = tf.where(tf.equal(x, 0), tf.ones_like(x), x * math.pi)
    return tf.where(tf.equal(x, 0), tf.ones_like(x), tf.sin(angle) / angle)


def _signbit(x: Any) -> Any:
    if not x.dtype.is_floating:
        return x < 0
    return tf.bitcast(x, f"int{8 * x.dtype.size}") < 0


def _hypot(x: Any, y: Any) -> Any:
    """Scaled by the larger operand, whose square may overflow where the result does not."""
    largest = tf.stop_gradient(tf.maximum(tf.abs(x), tf.abs(y)))
    scale = tf.where((largest > 0) & tf.math.is_finite(largest), largest, tf.ones_like(largest))
    return scale * tf.sqrt(tf.square(x / scale) + tf.square(y / scale))


def _log_add_exp(log_base: float, x: Any, y: Any) -> Any:
    pair = tf.stack([x + tf.zeros_like(y), y + tf.zeros_like(x)])
    return tf.reduce_logsumexp(pair * log_base, 0) / log_base


def _heaviside(x: Any, at_zero: Any) -> Any:
    return tf.where(tf.equal(x, 0), at_zero, tf.maximum(tf.sign(x), 0))


def _gcd(x: Any, y: Any) -> Any:
    if not x.dtype.is_integer:
        raise ValueError(f"Only integers have a greatest common divisor, not {x.dtype.name}.")

    def step(a: Any, b: Any) -> tuple[Any, Any]:
        return tf.where(tf.equal(b, 0), a, b), a % tf.maximum(b, 1)

    zeros = tf.zeros_like(x) + tf.zeros_like(y)
    start = _magnitude(x) + zeros, _magnitude(y) + zeros
    return tf.while_loop(lambda a, b: tf.reduce_any(tf.not_equal(b, 0)), step, start)[0]


def _lcm(x: Any, y: Any) -> Any:
    return _magnitude(x // tf.maximum(_gcd(x, y), 1) * y)


def _magnitude(x: Any) -> Any:
    return x if x.dtype.is_unsigned or x.dtype.is_bool else tf.abs(x)


arccos = _unary("arccos", tf.math.acos, inexact)
arccosh = _unary("arccosh", tf.math.acosh, inexact)
arcsin = _unary("arcsin", tf.math.asin, inexact)
arcsinh = _unary("arcsinh", tf.math.asinh, inexact)
arctan = _unary("arctan", tf.math.atan, inexact)
arctanh = _unary("arctanh", tf.math.atanh, inexact)
ceil = _unary("ceil", tf.math.ceil, inexact)
cos = _unary("cos", tf.math.cos, inexact)
cosh = _unary("cosh", tf.math.cosh, inexact)
exp = _unary("exp", tf.math.exp, inexact)
expm1 = _unary("expm1", tf.math.expm1, inexact)
floor = _unary("floor", tf.math.floor, inexact)
log = _unary("log", tf.math.log, inexact)
log1p = _unary("log1p", tf.math.log1p, inexact)
sin = _unary("sin", tf.math.sin, inexact)
sinh = _unary("sinh", tf.math.sinh, inexact)
sqrt = _unary("sqrt", tf.math.sqrt, inexact)
tan = _unary("tan", tf.math.tan, inexact)
tanh = _unary("tanh", tf.math.tanh, inexact)
abs = absolute = _unary("absolute", _magnitude)
bitwise_not = _unary("bitwise_not", lambda x: ~x)
cbrt = _unary("cbrt", lambda x: tf.sign(x) * tf.abs(x) ** (1 / 3), inexact)
conj = conjugate = _unary("conjugate", tf.math.conj)
deg2rad = _unary("deg2rad", lambda x: x * (math.pi / 180), inexact)
exp2 = _unary("exp2", lambda x: 2**x, inexact)
fabs = _unary("fabs", _magnitude, inexact)
fix = _unary("fix", lambda x: tf.where(x < 0, tf.math.ceil(x), tf.floor(x)), inexact)
iscomplex = _unary("iscomplex", lambda x: tf.not_equal(tf.math.imag(x), 0), numeric)
isfinite = _unary("isfinite", _of_parts(tf.math.is_finite, tf.logical_and), inexact)
isinf = _unary("isinf", _of_parts(tf.math.is_inf, tf.logical_or), inexact)
isnan = _unary("isnan", _of_parts(tf.math.is_nan, tf.logical_or), inexact)
isneginf = _unary("isneginf", lambda x: tf.equal(x, -math.inf), inexact)
isposinf = _unary("isposinf", lambda x: tf.equal(x, math.inf), inexact)
isreal = _unary("isreal", lambda x: tf.equal(tf.math.imag(x), 0), numeric)
log10 = _unary("log10", lambda x: tf.math.log(x) / math.log(10), inexact)
log2 = _unary("log2", lambda x: tf.math.log(x) / math.log(2), inexact)
logical_not = _unary("logical_not", tf.logical_not, truth)
negative = _unary("negative", tf.negative)
positive = _unary("positive", tf.identity)
rad2deg = _unary("rad2deg", lambda x: x * (180 / math.pi), inexact)
reciprocal = _unary("reciprocal", tf.math.reciprocal)
signbit = _unary("signbit", _signbit, numeric)
sinc = _unary("sinc", _sinc, inexact)
square = _unary("square", tf.square)

add = _binary("add", _or_on_bools(tf.add, tf.logical_or))
arctan2 = _binary("arctan2", tf.atan2, inexact)
bitwise_and = _binary("bitwise_and", _or_on_bools(tf.bitwise.bitwise_and, tf.logical_and))
bitwise_or = _binary("bitwise_or", _or_on_bools(tf.bitwise.bitwise_or, tf.logical_or))
bitwise_xor = _binary("bitwise_xor", _or_on_bools(tf.bitwise.bitwise_xor, tf.not_equal))
divide = true_divide = _binary(
    "divide", _or_on_bools(tf.truediv, lambda x, y: inexact(x) / inexact(y))
)
equal = _binary("equal", tf.equal)
float_power = _binary("float_power", tf.pow, inexact)
floor_divide = _binary("floor_divide", tf.math.floordiv, numeric)
gcd = _binary("gcd", _gcd)
greater = _binary("greater", tf.greater, numeric)
greater_equal = _binary("greater_equal", tf.greater_equal, numeric)
heaviside = _binary("heaviside", _heaviside, inexact)
hypot = _binary("hypot", _hypot, inexact)
lcm = _binary("lcm", _lcm)
less = _binary("less", tf.less, numeric)
less_equal = _binary("less_equal", tf.less_equal, numeric)
logaddexp = _binary("logaddexp", partial(_log_add_exp, 1), inexact)
logaddexp2 = _binary("logaddexp2", partial(_log_add_exp, math.log(2)), inexact)
logical_and = _binary("logical_and", tf.logical_and, truth)
logical_or = _binary("logical_or", tf.logical_or, truth)
logical_xor = _binary("logical_xor", tf.not_equal, truth)
maximum = _binary("maximum", _or_on_bools(tf.maximum, tf.logical_or))
minimum = _binary("minimum", _or_on_bools(tf.minimum, tf.logical_and))
mod = remainder = _binary("remainder", tf.math.floormod, numeric)
multiply = _binary("multiply", _or_on_bools(tf.multiply, tf.logical_and))
nextafter = _binary("nextafter", tf.math.nextafter, inexact)
not_equal = _binary("not_equal", tf.not_equal)
power = _binary("power", tf.pow, numeric)
subtract = _binary("subtract", tf.subtract)


def divmod(x1: Any, x2: Any) -> tuple[Any, Any]:
    """The floored quotient and the remainder."""
    return floor_divide(x1, x2), remainder(x1, x2)


def real(val: Any) -> Any:
    """The real part."""
    return tf.math.real(asarray(val))


def imag(val: Any) -> Any:
    """The imaginary part."""
    return tf.math.imag(asarray(val))


def angle(z: Any, deg: bool = False) -> Any:
    """The argument of each complex number, in radians or degrees."""
    radians = tf.math.angle(inexact(z))
    return rad2deg(radians) if deg else radians


def sign(x: Any, out: None = None, where: None = None, **kwargs: Any) -> Any:
    """-1, 0 or 1 for each element."""
    refuse(out=out, where=where, **kwargs)
    return tf.sign(asarray(x))


def around(a: Any, decimals: int = 0) -> Any:
    """Rounds to a number of decimals, halves to even."""
    a, scale = asarray(a), 10.0**decimals
    if decimals >= 0 and a.dtype.kind in "biu":
        return a
    rounded = tf.round(inexact(a) * scale) / scale
    return tf.cast(tf.round(rounded), a.dtype) if a.dtype.is_integer else rounded


round = around


def clip(a: Any, a_min: Any, a_max: Any) -> Any:
    """Limits each element to a range. One of the ends may be None."""
    if a_min is None and a_max is None:
        raise ValueError("clip needs a_min or a_max.")
    if a_min is None or a_max is None:
        return minimum(a, a_max) if a_min is None else maximum(a, a_min)
    a, a_min, a_max = promoted(a, a_min, a_max)
    return tf.minimum(tf.maximum(a, a_min), a_max)


def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    """Whether each |a - b| is at most atol + rtol * |b|."""
    a, b = map(inexact, promoted(a, b))
    close = tf.equal(a, b) | (isfinite(b) & (tf.abs(a - b) <= atol + rtol * tf.abs(b)))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """x where the condition holds and y elsewhere; with neither, `nonzero(condition)`."""
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("where needs both x and y, or neither.")
    return tf.where(truth(condition), *promoted(x, y))


def nonzero(a: Any) -> list[Any]:
    """For each axis, the indices of the elements that are not zero."""
    mask = truth(a)
    return tf.unstack(tf.where(mask[None] if mask.shape.rank == 0 else mask), axis=1)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    """At each place, the choice of the first condition that holds there."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"select has {len(condlist)} conditions for {len(choicelist)} choices.")
    result, *choices = promoted(default, *choicelist)
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = tf.where(truth(condition), choice, result)
    return result


def polyval(p: Any, x: Any) -> Any:
    """The polynomial with coefficients p, highest power first, at x."""
    p, x = promoted(p, x)
    result = tf.zeros_like(x)
    for coefficient in tf.unstack(p[None] if p.shape.rank == 0 else p):
        result = result * x + coefficient
    return result
