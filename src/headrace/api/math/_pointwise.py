"""Functions that work on each element alone."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from headrace.api.math._wrapping import binary, operator, unary
from headrace.core import dtypes, overloading
from headrace.core.conversion import convert, convert_together, is_tensor_like
from headrace.core.dtypes import as_dtype
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.ops import creation, movement, operators
from headrace.ops import elementwise as ops

negative = unary("math.negative", ops.neg, "-x.")
sign = unary("math.sign", ops.sign, "-1, 0 or 1 by the sign of x; for complex numbers, x / |x|.")
floor = unary("math.floor", ops.floor, "The largest whole number that is not above x.")
ceil = unary("math.ceil", ops.ceil, "The smallest whole number that is not below x.")
rint = unary("math.rint", ops.rint, "The nearest whole number; halves go to the even one.")
square = unary("math.square", ops.square, "x * x.")
sqrt = unary("math.sqrt", ops.sqrt, "The square root.")
rsqrt = unary("math.rsqrt", ops.rsqrt, "1 / sqrt(x).")
reciprocal = unary("math.reciprocal", ops.reciprocal, "1 / x.")
exp = unary("math.exp", ops.exp, "e to the power x.")
expm1 = unary("math.expm1", ops.expm1, "exp(x) - 1, accurate for small x.")
log = unary("math.log", ops.log, "The natural logarithm.")
log1p = unary("math.log1p", ops.log1p, "log(1 + x), accurate for small x.")
sin = unary("math.sin", ops.sin, "The sine of an angle in radians.")
cos = unary("math.cos", ops.cos, "The cosine of an angle in radians.")
tan = unary("math.tan", ops.tan, "The tangent of an angle in radians.")
asin = unary("math.asin", ops.asin, "The inverse sine, in [-pi/2, pi/2].")
acos = unary("math.acos", ops.acos, "The inverse cosine, in [0, pi].")
atan = unary("math.atan", ops.atan, "The inverse tangent, in [-pi/2, pi/2].")
sinh = unary("math.sinh", ops.sinh, "The hyperbolic sine.")
cosh = unary("math.cosh", ops.cosh, "The hyperbolic cosine.")
tanh = unary("math.tanh", ops.tanh, "The hyperbolic tangent.")
asinh = unary("math.asinh", ops.asinh, "The inverse hyperbolic sine.")
acosh = unary("math.acosh", ops.acosh, "The inverse hyperbolic cosine.")
atanh = unary("math.atanh", ops.atanh, "The inverse hyperbolic tangent.")
sigmoid = unary("math.sigmoid", ops.sigmoid, "The logistic function, 1 / (1 + exp(-x)).")
erf = unary("math.erf", ops.erf, "The error function.")
erfc = unary("math.erfc", ops.erfc, "1 - erf(x), accurate for large x.")
lgamma = unary("math.lgamma", ops.lgamma, "The logarithm of the absolute gamma function.")
is_nan = unary("math.is_nan", ops.is_nan, "Whether each element is NaN.")
is_inf = unary("math.is_inf", ops.is_inf, "Whether each element is infinite.")
is_finite = unary("math.is_finite", ops.is_finite, "Whether each element is not NaN or infinite.")
logical_not = unary("math.logical_not", ops.logical_not, "Not x.")

add = operator("math.add", operators.add, "add", "x + y. Strings are joined.")
subtract = operator("math.subtract", ops.sub, "sub", "x - y.")
multiply = operator("math.multiply", ops.mul, "mul", "x * y, element by element.")
divide = operator("math.divide", operators.true_divide, "truediv", "x / y; integers give floats.")
truediv = operator("math.truediv", operators.true_divide, "truediv", "x / y; integers give floats.")
pow = operator("math.pow", ops.pow, "pow", "x to the power y.")
less = operator("math.less", ops.less, "lt", "x < y.")
less_equal = operator("math.less_equal", ops.less_equal, "le", "x <= y.")
greater = operator("math.greater", ops.greater, "gt", "x > y.")
greater_equal = operator("math.greater_equal", ops.greater_equal, "ge", "x >= y.")
equal = binary("math.equal", ops.equal, "x == y, for shapes that broadcast together.")
not_equal = binary("math.not_equal", ops.not_equal, "x != y, for shapes that broadcast together.")
floordiv = binary("math.floordiv", ops.floor_div, "x / y, rounded down.")
floormod = binary("math.floormod", ops.floor_mod, "The remainder of floordiv, with the sign of y.")
mod = floormod
maximum = binary("math.maximum", ops.maximum, "The larger of x and y; NaN if either is.")
minimum = binary("math.minimum", ops.minimum, "The smaller of x and y; NaN if either is.")
squared_difference = binary("math.squared_difference", ops.squared_difference, "|x - y| squared.")
multiply_no_nan = binary("math.multiply_no_nan", ops.mul_no_nan, "x * y, but 0 wherever y is 0.")
logical_and = binary("math.logical_and", ops.logical_and, "x and y.")
logical_or = binary("math.logical_or", ops.logical_or, "x or y.")
realdiv = binary("top.math.realdiv", ops.real_div, "x / y, for floats and complex numbers.")
truncatediv = binary("top.math.truncatediv", ops.truncate_div, "x / y, rounded toward zero.")
truncatemod = binary("top.math.truncatemod", ops.truncate_mod, "The remainder of truncatediv.")


@overloading.elementwise(1)
def abs(x: Any, name: str | None = None) -> Tensor:
    """The absolute value, which for complex numbers is real."""
    return ops.magnitude(convert(x), name)


@overloading.elementwise(1)
def round(x: Any, name: str | None = None) -> Tensor:
    """The nearest whole number; halves go to the even one."""
    x = convert(x)
    return x if x.dtype.is_integer else ops.round(x, name=name)


def atan2(y: Any, x: Any, name: str | None = None) -> Tensor:
    """The angle of the point (x, y), in [-pi, pi]."""
    return ops.atan2(y, x, name=name)


@overloading.elementwise(2)
def logical_xor(x: Any, y: Any, name: str | None = "LogicalXor") -> Tensor:
    """x or y, but not both."""
    return ops.logical_and(ops.logical_or(x, y), ~ops.logical_and(x, y), name=name)


@overloading.elementwise(2)
def divide_no_nan(x: Any, y: Any, name: str | None = None) -> Tensor:
    """x / y, but 0 wherever y is 0. Integers give floats."""
    return ops.div_no_nan(*operators.division_operands(x, y), name=name)


@overloading.elementwise(1)
def reciprocal_no_nan(x: Any, name: str | None = None) -> Tensor:
    """1 / x, but 0 wherever x is 0."""
    return ops.div_no_nan(1, convert(x), name=name)


def add_n(inputs: Iterable[Any], name: str | None = None) -> Tensor:
    """The sum of one or more tensors of the same shape and dtype."""
    if is_tensor_like(inputs) or not isinstance(inputs, Iterable) or not (items := list(inputs)):
        raise ValueError(f"add_n needs a list of one or more tensors, not {inputs!r:.80}.")
    if len(items) > 1:
        return ops.add_n(items, name=name)
    return convert(items[0]) if name is None else movement.identity(items[0], name=name)


def accumulate_n(
    inputs: Sequence[Any], shape: Any = None, tensor_dtype: Any = None, name: str | None = None
) -> Tensor:
    """add_n, after checking the inputs against a shape and a dtype."""
    tensors = convert_together(inputs)
    common = TensorShape(shape)
    for tensor in tensors:
        common = common.merge_with(tensor.shape)
        if tensor.dtype is not tensors[0].dtype:
            raise ValueError("accumulate_n needs inputs that all have the same dtype.")
        if tensor_dtype is not None and tensor.dtype != tensor_dtype:
            raise TypeError(f"accumulate_n was promised {tensor_dtype}, but has {tensor.dtype}.")
    return add_n(tensors, name)


def polyval(coeffs: list[Any], x: Any, name: str | None = None) -> Tensor:
    """The polynomial with these coefficients, the highest power's first, by Horner's rule."""
    if not isinstance(coeffs, list):
        raise ValueError(f"polyval needs a list of coefficients, not a {type(coeffs).__name__}.")
    x = convert(x)
    if not coeffs:
        return creation.zeros_like(x, name=name)
    value = convert(coeffs[0], hint=x.dtype)
    for coefficient in coeffs[1:]:
        value = ops.add(coefficient, value * x, name=name)
    return value


@overloading.elementwise(2)
def complex(real: Any, imag: Any, name: str | None = None) -> Tensor:
    """Complex numbers from their parts, which are both float32 or both float64."""
    real, imag = convert_together([real, imag])
    if real.dtype is not imag.dtype or real.dtype not in (dtypes.float32, dtypes.float64):
        raise TypeError(
            "The parts of a complex number are both float32 or both float64, "
            f"not {real.dtype.name} and {imag.dtype.name}."
        )
    return ops.complex(real, imag, Tout=as_dtype(f"complex{16 * real.dtype.size}"), name=name)


@overloading.elementwise(1)
def real(input: Any, name: str | None = None) -> Tensor:
    """The real part."""
    return ops.real_part(_numbers(input, "real"), name)


@overloading.elementwise(1)
def imag(input: Any, name: str | None = None) -> Tensor:
    """The imaginary part, which for real numbers is 0."""
    x = convert(input)
    if x.dtype.is_complex:
        return ops.imag(x, Tout=x.dtype.real_dtype, name=name)
    return creation.zeros_like(x, name=name)


@overloading.elementwise(1)
def conj(x: Any, name: str | None = None) -> Tensor:
    """The complex conjugate."""
    x = _numbers(x, "conj")
    return ops.conj(x, name=name) if x.dtype.is_complex else x


@overloading.elementwise(1)
def angle(input: Any, name: str | None = None) -> Tensor:
    """The argument of a complex number; for real numbers, pi where negative and else 0."""
    x = convert(input)
    if x.dtype.is_complex:
        return ops.angle(x, Tout=x.dtype.real_dtype, name=name)
    return ops.select(x < 0, math.pi, creation.zeros_like(x), name=name)


def _numbers(value: Any, function_name: str) -> Tensor:
    x = convert(value)
    if not x.dtype.is_numeric:
        raise TypeError(f"{function_name} needs numbers, but was given {x.dtype.name}.")
    return x
