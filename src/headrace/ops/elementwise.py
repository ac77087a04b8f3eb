"""Arithmetic, comparison, logic and conversion, element by element.

In a gradient rule, `g` is the gradient of the result. The result comes next, then the inputs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import (
    ALL,
    BOOL,
    COMPLEX,
    FLOATS,
    HALVES,
    INDEX,
    INEXACT,
    INTEGERS,
    NUMBERS,
    REALS,
    SIGNED,
    STRING,
    DType,
)
from headrace.core.errors import InvalidArgumentError, UnimplementedError
from headrace.core.op import NEVER, Kind, Op, composite_op, core_op
from headrace.core.spec import Array, Dims, Spec, broadcast_dims, differ, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import creation, movement, numerics, sizes, special
from headrace.ops.broadcasting import (
    ElementwiseOp,
    binary,
    conjugate,
    elementwise_composite,
    elementwise_op,
    unary,
)
from headrace.ops.numerics import scipy_special

_PARTS = frozenset({dtypes.float32, dtypes.float64})
# Strings are joined by Add, and the gradients of tensor lists are summed by AddN.
_ADDABLE = NUMBERS | STRING | {dtypes.variant}
_ERF_SLOPE = 2 / math.sqrt(math.pi)


@elementwise_op("SelectV2(condition: bool, t: T, e: T) -> output: T", T=ALL)
def select(condition: Array, t: Array, e: Array) -> Array:
    """t where the condition holds, and e elsewhere."""
    return np.where(condition, t, e)


select.partials(
    None,
    lambda g, z, condition, t, e: select(condition, g, 0),
    lambda g, z, condition, t, e: select(condition, 0, g),
    holomorphic=False,
)


# Functions of one number

neg = unary("Neg", np.negative, INEXACT | SIGNED, lambda g, y, x: -g, on_sizes=True)
abs = unary("Abs", np.absolute, FLOATS | SIGNED, lambda g, y, x: g * sign(x))
sign: Op = ElementwiseOp(Kind.CORE, "Sign(x: T) -> y: T", numerics.sign, T=INEXACT | SIGNED)
floor = unary("Floor", np.floor, FLOATS)
ceil = unary("Ceil", np.ceil, FLOATS)
round = unary("Round", numerics.round_half_even, FLOATS | SIGNED)
rint = unary("Rint", np.rint, FLOATS)
sqrt = unary("Sqrt", np.sqrt, INEXACT, lambda g, y, x: 0.5 * g / y)
rsqrt = unary("Rsqrt", numerics.rsqrt, INEXACT, lambda g, y, x: -0.5 * g * y * (y * y))
reciprocal = unary("Reciprocal", np.reciprocal, INEXACT, lambda g, y, x: -g * y * y)
exp: Op = unary("Exp", np.exp, INEXACT, lambda g, y, x: g * y)
expm1 = unary("Expm1", np.expm1, INEXACT, lambda g, y, x: g * exp(x))
log: Op = unary("Log", np.log, INEXACT, lambda g, y, x: g / x)
log1p: Op = unary("Log1p", np.log1p, INEXACT, lambda g, y, x: g / (1 + x))
sin: Op = unary("Sin", np.sin, INEXACT, lambda g, y, x: g * cos(x))
cos: Op = unary("Cos", np.cos, INEXACT, lambda g, y, x: -g * sin(x))
tan = unary("Tan", np.tan, INEXACT, lambda g, y, x: g * (1 + y * y))
asin = unary("Asin", np.arcsin, INEXACT, lambda g, y, x: g * rsqrt((1 - x) * (1 + x)))
acos = unary("Acos", np.arccos, INEXACT, lambda g, y, x: -g * rsqrt((1 - x) * (1 + x)))
atan = unary("Atan", np.arctan, INEXACT, lambda g, y, x: g / (1 + x * x))
sinh = unary("Sinh", np.sinh, INEXACT, lambda g, y, x: g * cosh(x))
cosh: Op = unary("Cosh", np.cosh, INEXACT, lambda g, y, x: g * sinh(x))
tanh = unary("Tanh", np.tanh, INEXACT, lambda g, y, x: g * (1 - y * y))
asinh = unary("Asinh", np.arcsinh, INEXACT, lambda g, y, x: g / cosh(y))
acosh = unary("Acosh", np.arccosh, INEXACT, lambda g, y, x: g / sinh(y))
atanh = unary("Atanh", np.arctanh, INEXACT, lambda g, y, x: g / ((1 - x) * (1 + x)))
sigmoid = unary("Sigmoid", numerics.sigmoid, INEXACT, lambda g, y, x: g * y * (1 - y))
erf = unary("Erf", scipy_special("erf"), FLOATS, lambda g, y, x: g * _ERF_SLOPE * exp(-x * x))
erfc = unary("Erfc", scipy_special("erfc"), FLOATS, lambda g, y, x: g * -_ERF_SLOPE * exp(-x * x))
lgamma = unary("Lgamma", numerics.lgamma, FLOATS, lambda g, y, x: g * special.digamma(x))
is_nan = unary("IsNan", np.isnan, FLOATS, returns="bool")
is_inf = unary("IsInf", np.isinf, FLOATS, returns="bool")
is_finite = unary("IsFinite", np.isfinite, FLOATS, returns="bool")
invert = unary("Invert", np.invert, INTEGERS)


@sign.gradient("x")
def _sign_gradient(g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        return creation.zeros_like(x)
    return div_no_nan(g - y * y * conj(g), cast_to(2 * magnitude(x), x.dtype))


# Functions of two numbers


def _unchanged(g: Tensor, *_: Tensor) -> Tensor:
    return g


def _power_by_base(g: Tensor, z: Tensor, x: Tensor, y: Tensor) -> Tensor:
    exponents = y.spec.constant
    if exponents is None or not exponents.all():
        # x ** 0 is constant, but at x = 0 the formula would give 0 * inf.
        x = select(equal(x, 0) & equal(y, 0), 1, x)
    return g * y * pow(x, y - 1)


def _power_by_exponent(g: Tensor, z: Tensor, x: Tensor, y: Tensor) -> Tensor:
    has_logarithm = not_equal(x, 0) if x.dtype.is_complex else x > 0
    return g * z * log(select(has_logarithm, x, 1))


add = binary("AddV2", np.add, _ADDABLE, _unchanged, _unchanged, on_sizes=True)
sub = binary("Sub", np.subtract, NUMBERS, _unchanged, lambda g, z, x, y: -g, on_sizes=True)
mul = binary(
    "Mul", np.multiply, NUMBERS, lambda g, z, x, y: g * y, lambda g, z, x, y: g * x, on_sizes=True
)
real_div = binary(
    "RealDiv", np.divide, INEXACT, lambda g, z, x, y: g / y, lambda g, z, x, y: -g * (z / y)
)
floor_div = binary("FloorDiv", numerics.floor_div, REALS, on_sizes=True)
floor_mod = binary(
    "FloorMod",
    numerics.floor_mod,
    REALS,
    _unchanged,
    lambda g, z, x, y: -g * floor_div(x, y),
    on_sizes=True,
)
truncate_div = binary("TruncateDiv", numerics.truncate_div, REALS)
truncate_mod = binary(
    "TruncateMod",
    numerics.truncate_mod,
    FLOATS | INDEX,
    _unchanged,
    lambda g, z, x, y: -g * truncate_div(x, y),
)
pow = binary("Pow", numerics.power, INEXACT | SIGNED, _power_by_base, _power_by_exponent)
maximum = binary(
    "Maximum",
    numerics.maximum,
    REALS,
    lambda g, z, x, y: select(x >= y, g, 0),
    lambda g, z, x, y: select(x >= y, 0, g),
    on_sizes=True,
)
minimum = binary(
    "Minimum",
    numerics.minimum,
    REALS,
    lambda g, z, x, y: select(x <= y, g, 0),
    lambda g, z, x, y: select(x <= y, 0, g),
    on_sizes=True,
)
atan2 = binary(
    "Atan2",
    np.arctan2,
    FLOATS,
    lambda g, z, y, x: g * x / (x * x + y * y),
    lambda g, z, y, x: -g * y / (x * x + y * y),
    inputs="y: T, x: T",
)


# Comparison, logic and bits


def _equality(name: str, compare: np.ufunc, if_incompatible: bool) -> ElementwiseOp:
    """Defines a comparison that can be asked to answer for shapes that do not broadcast."""

    def kernel(x: Array, y: Array, *, incompatible_shape_error: bool = True) -> Any:
        try:
            return compare(x, y)
        except ValueError:
            if incompatible_shape_error:
                raise
            return if_incompatible

    def shape(x: Spec, y: Spec, *, incompatible_shape_error: bool) -> Dims | None:
        try:
            return broadcast_dims(name, x.dims, y.dims)
        except InvalidArgumentError:
            if incompatible_shape_error:
                raise
            return ()

    op = binary(name, kernel, NUMBERS | BOOL | STRING, returns="bool")
    op.shape(shape)
    return op


def _logical(signature: str, kernel: np.ufunc) -> ElementwiseOp:
    return ElementwiseOp(Kind.CORE, signature, kernel).partials()


equal = _equality("Equal", np.equal, if_incompatible=False)
not_equal = _equality("NotEqual", np.not_equal, if_incompatible=True)
less = binary("Less", np.less, REALS, returns="bool")
less_equal = binary("LessEqual", np.less_equal, REALS, returns="bool")
greater = binary("Greater", np.greater, REALS, returns="bool")
greater_equal = binary("GreaterEqual", np.greater_equal, REALS, returns="bool")
logical_not = _logical("LogicalNot(x: bool) -> y: bool", np.logical_not)
logical_and = _logical("LogicalAnd(x: bool, y: bool) -> z: bool", np.logical_and)
logical_or = _logical("LogicalOr(x: bool, y: bool) -> z: bool", np.logical_or)
bitwise_and = binary("BitwiseAnd", np.bitwise_and, INTEGERS)
bitwise_or = binary("BitwiseOr", np.bitwise_or, INTEGERS)
bitwise_xor = binary("BitwiseXor", np.bitwise_xor, INTEGERS)
left_shift = binary("LeftShift", numerics.shift(np.left_shift), INTEGERS)
right_shift = binary("RightShift", numerics.shift(np.right_shift), INTEGERS)


# Conversion


@elementwise_op("Cast(x: SrcT) -> y: DstT", SrcT=ALL, DstT=ALL, on_sizes=True)
def cast(x: Array, *, DstT: DType, Truncate: bool = False) -> Array:
    """Complex numbers lose their imaginary part, and floats become integers by truncation."""
    if x.dtype.hasobject and DstT in INDEX and not any(isinstance(s, bytes) for s in x.flat):
        return x
    if Truncate or x.dtype.hasobject != (DstT.kind == "O"):
        _check_cast(dtypes.as_dtype(x.dtype), DstT, Truncate)
    if x.dtype.kind == "c" and not DstT.is_complex:
        x = x.real
    return x.astype(DstT.numpy, copy=False)


@cast.shape
def _cast_shape(x: Spec, *, DstT: DType, Truncate: bool) -> Dims | None:
    # Keras saves graphs that cast numbers to text and are never run, so only the kernel refuses.
    if DstT is not dtypes.string:
        _check_cast(x.dtype, DstT, Truncate)
    return x.dims


def _check_cast(source: DType, target: DType, truncate: bool) -> None:
    if source is not target and "O" in (source.kind, target.kind):
        raise UnimplementedError(f"Cast cannot turn {source.name} into {target.name}.")
    if truncate and {source, target} <= INEXACT:
        raise UnimplementedError("Cast with Truncate=True is not implemented for floats.")


@cast.gradient("x")
def _cast_gradient(g: Tensor, y: Tensor, x: Tensor, **attrs: Any) -> Tensor | None:
    return cast_to(g, x.dtype) if x.dtype in INEXACT and y.dtype in INEXACT else None


def cast_to(x: Tensor, dtype: DType) -> Tensor:
    """x in this dtype, which takes no op if x has it already."""
    return x if x.dtype is dtype else cast(x, DstT=dtype)


def widened(x: Tensor) -> Tensor:
    """A half-precision tensor as float32, and any other as it is."""
    return cast(x, DstT=dtypes.float32) if x.dtype in HALVES else x


@core_op("Bitcast(input: T) -> output: type", T=NUMBERS, type=NUMBERS, compiled_from=NEVER)
def bitcast(x: Array, *, type: DType) -> Array:
    """The same bytes as another dtype. Between widths, the last axis holds the pieces."""
    dims = _bitcast_shape(Spec(dtypes.as_dtype(x.dtype), x.shape), type=type)
    return x.ravel().view(type.numpy).reshape(dims or ())


@bitcast.without_gradient().shape
def _bitcast_shape(x: Spec, *, type: DType) -> Dims | None:
    if x.dims is None or x.dtype.size == type.size:
        return x.dims
    if x.dtype.size > type.size:
        return (*x.dims, x.dtype.size // type.size)
    if not x.dims or differ(x.dims[-1], type.size // x.dtype.size):
        raise InvalidArgumentError(
            f"Bitcast from {x.dtype.name} to {type.name} needs a last axis of size "
            f"{type.size // x.dtype.size}, but the shape is {x.dims}."
        )
    return x.dims[:-1]


# Complex numbers


def _check_precision(name: str, given: DType, result: DType) -> None:
    if given.real_dtype is not result.real_dtype:
        raise InvalidArgumentError(
            f"{name} keeps the precision of {given.name}, so Tout cannot be {result.name}."
        )


def _keeping_precision(op: ElementwiseOp) -> ElementwiseOp:
    @op.shape
    def rule(*inputs: Spec, Tout: DType) -> Dims | None:
        _check_precision(op.name, inputs[0].dtype, Tout)
        return broadcast_dims(op.name, *(spec.dims for spec in inputs))

    return op


def _part(name: str, source: str, result: str, function: Any) -> ElementwiseOp:
    """Defines a real function of a complex number."""

    def kernel(x: Array, *, Tout: DType = dtypes.float32) -> Array:
        _check_precision(name, dtypes.as_dtype(x.dtype), Tout)
        return function(x)

    signature = f"{name}({source}: T) -> {result}: Tout"
    return _keeping_precision(ElementwiseOp(Kind.CORE, signature, kernel, T=COMPLEX, Tout=_PARTS))


@_keeping_precision
@elementwise_op("Complex(real: T, imag: T) -> out: Tout", T=_PARTS, Tout=COMPLEX)
def complex(real: Array, imag: Array, *, Tout: DType = dtypes.complex64) -> Array:
    _check_precision("Complex", dtypes.as_dtype(real.dtype), Tout)
    # real + 1j * imag would turn an infinite imaginary part into a real NaN.
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), Tout.numpy)
    result.real, result.imag = real, imag
    return result


conj = ElementwiseOp(Kind.CORE, "Conj(input: T) -> output: T", np.conjugate, T=COMPLEX)
real = _part("Real", "input", "output", np.real)
imag = _part("Imag", "input", "output", np.imag)
complex_abs = _part("ComplexAbs", "x", "y", np.absolute)

conj.partials(lambda g, y, x: conj(g), holomorphic=False)
real.partials(lambda g, y, x, Tout: cast_to(g, x.dtype))
imag.partials(lambda g, y, x, Tout: complex(0, g, Tout=x.dtype))
complex_abs.partials(lambda g, y, x, Tout: cast_to(g, x.dtype) * sign(x))
complex.partials(
    lambda g, z, x, y, Tout: real(g, Tout=x.dtype),
    lambda g, z, x, y, Tout: imag(g, Tout=x.dtype),
    holomorphic=False,
)


@elementwise_composite("Angle(input: T) -> output: Tout", T=COMPLEX, Tout=_PARTS)
def angle(x: Tensor, *, Tout: DType = dtypes.float32) -> Tensor:
    return atan2(imag(x, Tout=Tout), real(x, Tout=Tout))


def magnitude(x: Tensor, name: str | None = None) -> Tensor:
    """The absolute value of real or complex numbers."""
    if x.dtype.is_complex:
        return complex_abs(x, Tout=x.dtype.real_dtype, name=name)
    return abs(x, name=name)


def real_part(x: Tensor, name: str | None = None) -> Tensor:
    """The real part of real or complex numbers."""
    return real(x, Tout=x.dtype.real_dtype, name=name) if x.dtype.is_complex else x


# Composites


@elementwise_composite("Square(x: T) -> y: T", T=NUMBERS)
def square(x: Tensor) -> Tensor:
    return x * x


square.partials(lambda g, y, x: g * (x + x)).kernel(np.square)


@elementwise_composite("SquaredDifference(x: T, y: T) -> z: T", T=INEXACT | INDEX)
def squared_difference(x: Tensor, y: Tensor) -> Tensor:
    difference = x - y
    return difference * conjugate(difference)


squared_difference.partials(
    lambda g, z, x, y: 2 * cast_to(real_part(g), g.dtype) * (x - y),
    lambda g, z, x, y: 2 * cast_to(real_part(g), g.dtype) * (y - x),
    holomorphic=False,
)


@elementwise_composite("DivNoNan(x: T, y: T) -> z: T", T=INEXACT)
def div_no_nan(x: Tensor, y: Tensor) -> Tensor:
    """x / y, but 0 wherever y is."""
    return select(equal(y, 0), 0, x / y)


div_no_nan.partials(
    lambda g, z, x, y: div_no_nan(g, y), lambda g, z, x, y: -g * div_no_nan(z, y)
).kernel(lambda x, y: np.where(y == 0, x.dtype.type(0), x / y))


@elementwise_composite("MulNoNan(x: T, y: T) -> z: T", T=INEXACT)
def mul_no_nan(x: Tensor, y: Tensor) -> Tensor:
    """x * y, but 0 wherever y is, even if x is infinite or NaN."""
    return select(equal(y, 0), 0, x * y)


mul_no_nan.partials(lambda g, z, x, y: mul_no_nan(g, y), lambda g, z, x, y: mul_no_nan(x, g))
mul_no_nan.kernel(lambda x, y: np.where(y == 0, x.dtype.type(0), x * y))


@elementwise_composite("Add(x: T, y: T) -> z: T", T=NUMBERS | STRING)
def legacy_add(x: Tensor, y: Tensor) -> Tensor:
    return add(x, y)


legacy_add.partials(_unchanged, _unchanged)


@elementwise_composite("Div(x: T, y: T) -> z: T", T=NUMBERS)
def div(x: Tensor, y: Tensor) -> Tensor:
    """Division as in C: integers give an integer, rounded toward zero."""
    return truncate_div(x, y) if x.dtype.is_integer else real_div(x, y)


@elementwise_composite("Mod(x: T, y: T) -> z: T", T=FLOATS | INDEX)
def mod(x: Tensor, y: Tensor) -> Tensor:
    """The remainder as in C, with the sign of x."""
    return truncate_mod(x, y)


@elementwise_composite("Inv(x: T) -> y: T", T=INEXACT)
def inv(x: Tensor) -> Tensor:
    return reciprocal(x)


@elementwise_composite(
    "ClipByValue(t: T, clip_value_min: T, clip_value_max: T) -> output: T", T=REALS
)
def clip_by_value(t: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return maximum(minimum(t, high), low)


@composite_op("Select(condition: bool, t: T, e: T) -> output: T", T=ALL)
def legacy_select(condition: Tensor, t: Tensor, e: Tensor) -> Tensor:
    """SelectV2 without broadcasting, except that a vector of conditions chooses whole rows."""
    if sizes.static_rank(condition) == 1 and (rank := sizes.static_rank(t)) > 1:
        condition = movement.reshape(condition, [*sizes.sizes(condition), *[1] * (rank - 1)])
    return select(condition, t, e)


@legacy_select.shape
def _legacy_select_shape(condition: Spec, t: Spec, e: Spec) -> Dims | None:
    dims = merge_dims(t.dims, e.dims, "Select's t and e")
    if condition.rank == 1 and dims != ():
        merge_dims(condition.dims, dims and dims[:1], "Select's condition and the first axis of t")
    elif condition.rank != 0:
        return merge_dims(condition.dims, dims, "Select's condition and t")
    return dims


@composite_op("AddN(inputs: N*T) -> sum: T", T=_ADDABLE - STRING)
def add_n(inputs: Sequence[Tensor]) -> Tensor:
    """The sum of tensors that have one shape."""
    if len(inputs) < 3:
        return add(*inputs) if len(inputs) == 2 else movement.identity(inputs[0])
    return cast_to(functools.reduce(add, map(widened, inputs)), inputs[0].dtype)


add_n.kernel(lambda inputs: functools.reduce(np.add, map(numerics.widened, inputs)))


@add_n.shape
def _add_n_shape(inputs: Sequence[Spec]) -> Spec:
    dims = inputs[0].dims
    for spec in inputs[1:]:
        dims = merge_dims(dims, spec.dims, "AddN's inputs")
    return Spec(inputs[0].dtype, dims, contents=inputs[0].contents)


@add_n.gradient("inputs")
def _add_n_gradient(g: Tensor, total: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    return [g] * len(inputs)
