"""exp, log, tanh, erf and their kind as branch-free arithmetic, which vectorises on any target.

tests/compiler/test_transcendentals.py holds the error bound of each.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from headrace.compiler.ir import Expr, apply, as_expr, rarely, select
from headrace.core import dtypes
from headrace.core.dtypes import DType

PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068001")


class Format(NamedTuple):
    integer: DType
    mantissa: int
    bias: int
    # How many terms each series needs.
    exp_terms: int
    log_terms: int
    sin_terms: int

    @property
    def rounder(self) -> float:
        """Adding this to a modest number leaves the nearest integer in the low bits of the sum."""
        return 1.5 * 2**self.mantissa


FORMATS = {
    dtypes.float32: Format(dtypes.int32, 23, 127, exp_terms=5, log_terms=4, sin_terms=6),
    dtypes.float64: Format(dtypes.int64, 52, 1023, exp_terms=11, log_terms=10, sin_terms=11),
}


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    if len(coefficients) > 7:
        # The even and the odd powers make two chains of half the length, which run side by side.
        square = x * x
        even, odd = (_polynomial(square, coefficients[start::2]) for start in (0, 1))
        return apply("muladd", odd, x, even)
    return _horner(x, coefficients)


def _horner(x: Expr, coefficients: Sequence[float]) -> Expr:
    result = as_expr(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = apply("muladd", result, x, coefficient)
    return result


@dataclass
class Fit:
    """A smooth function on an interval, as a polynomial that is as precise as float32."""

    function: Callable[[Any], Any]
    low: float
    high: float

    @cached_property
    def _coefficients(self) -> list[float]:
        fit: Any = np.polynomial.Chebyshev.interpolate(self.function, 32, (self.low, self.high))
        return np.polynomial.chebyshev.cheb2poly(fit.trim(1e-8 * abs(fit.coef).max()).coef).tolist()

    def __call__(self, x: Expr) -> Expr:
        width = self.high - self.low
        centred = apply("muladd", x, 2 / width, -(self.high + self.low) / width)
        # Its terms cancel, so two chains would cost more than a unit in the last place.
        return _horner(centred, self._coefficients)


def _less_multiples(x: Expr, count: Expr, constant: Fraction, parts: int) -> Expr:
    """`x - count * constant`, with the constant carried to `parts` times the precision."""
    for _ in range(parts):
        part = float(x.dtype.numpy.type(float(constant)))
        x, constant = apply("fma", count, -part, x), constant - Fraction(part)
    return x


@cache
def _exp_coefficients(terms: int) -> list[float]:
    """(exp(r) - 1 - r) / r**2 within ln(2) / 2 of 0: a longer series, economised."""
    series = np.polynomial.Polynomial([1 / math.factorial(n + 2) for n in range(terms + 4)])
    fit = series.convert([-0.35, 0.35], np.polynomial.Chebyshev).truncate(terms)
    return list(map(float, fit.convert(kind=np.polynomial.Polynomial).coef))


def _nearest_power(x: Expr, offset: int) -> tuple[Expr, Expr]:
    """The n for which 2**n is nearest to exp(x), and an integer whose low bits are n + offset."""
    form = FORMATS[x.dtype]
    rounded = apply("muladd", x, float(1 / LN2), form.rounder + offset)
    return rounded - (form.rounder + offset), rounded.bitcast(form.integer)


def _from_exponent(bits: Expr, dtype: DType) -> Expr:
    return (bits << FORMATS[dtype].mantissa).bitcast(dtype)


def _small_expm1(r: Expr) -> Expr:
    return apply("muladd", r * r, _polynomial(r, _exp_coefficients(FORMATS[r.dtype].exp_terms)), r)


def exp(x: Expr) -> Expr:
    """It scales by two powers of two, so as to reach the subnormals and the largest numbers."""
    form = FORMATS[x.dtype]
    limit = (form.bias + form.mantissa + 2) * float(LN2)
    x = apply("min", limit, apply("max", -limit, x))
    n, bits = _nearest_power(x, 2 * form.bias)
    half = bits >> 1
    a, b = _from_exponent(half, x.dtype), _from_exponent(bits - half, x.dtype)
    return apply("muladd", _small_expm1(_less_multiples(x, n, LN2, 2)), a, a) * b


def _modest_exp(x: Expr, plus: int) -> Expr:
    """exp(x) + plus, where exp(x) is well inside the range of normal numbers."""
    n, bits = _nearest_power(x, FORMATS[x.dtype].bias)
    scale = _from_exponent(bits, x.dtype)
    return apply("muladd", _small_expm1(_less_multiples(x, n, LN2, 2)), scale, scale + plus)


def expm1(x: Expr) -> Expr:
    return apply("copysign", select(x > 50, exp(x), _modest_exp(apply("max", -50, x), -1)), x)


def tanh(x: Expr) -> Expr:
    grown = _modest_exp(apply("min", 40, 2 * abs(x)), -1)
    return apply("copysign", grown / (grown + 2), x)


def sigmoid(x: Expr) -> Expr:
    limit = FORMATS[x.dtype].bias * float(LN2)
    return select(x < -limit, 0, 1 / _modest_exp(-apply("min", 50, x), 1))


def log(x: Expr) -> Expr:
    form = FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = select(subnormal, x * 2.0**form.mantissa, x).bitcast(form.integer)
    # x = 2**exponent * (1 + f), with 1 + f between the square roots of 1/2 and 2.
    root_half = int(np.array(0.5**0.5, x.dtype.numpy).view(form.integer.numpy))
    exponent = (bits - root_half) >> form.mantissa
    f = (bits - (exponent << form.mantissa)).bitcast(x.dtype) - 1
    count = exponent.cast(dtypes.int32).cast(x.dtype)
    count = select(subnormal, count - form.mantissa, count)
    s = f / (2 + f)
    series = s * s * _polynomial(s * s, [2 / (2 * n + 3) for n in range(form.log_terms)])
    result = _less_multiples(f - s * (f - series), count, -LN2, 2)
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def log1p(x: Expr) -> Expr:
    near = 1 + x
    lost = select((near > 0) & (near < math.inf), (x - (near - 1)) / near, 0)
    return select(x.equals(0), x, log(near) + lost)


def _sine(x: Expr, quarter_turn: bool) -> Expr:
    """sin(x), or with `quarter_turn` cos(x), from the sine of a remainder within pi / 2 of 0."""
    form = FORMATS[x.dtype]
    turns = x * float(1 / PI)
    rounded = (turns + 0.5 if quarter_turn else turns) + form.rounder
    count = rounded - form.rounder
    r = _less_multiples(x, count - 0.5 if quarter_turn else count, PI, 3)
    terms = [(-1) ** (n + 1) / math.factorial(2 * n + 3) for n in range(form.sin_terms)]
    sine = apply("muladd", r * (r * r), _polynomial(r * r, terms), r)
    sign = rounded.bitcast(form.integer) << (8 * x.dtype.size - 1)
    result = (sine.bitcast(form.integer) ^ sign).bitcast(x.dtype)
    return rarely(abs(x) > 1e4, apply("cos" if quarter_turn else "sin", x), result)


def sin(x: Expr) -> Expr:
    return select(x.equals(0), x, _sine(x, quarter_turn=False))


def cos(x: Expr) -> Expr:
    return _sine(x, quarter_turn=True)


def tan(x: Expr) -> Expr:
    return apply("tan", x) if x.dtype is dtypes.float64 else sin(x) / cos(x)


def atanh(x: Expr) -> Expr:
    return apply("copysign", 0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)


def _odd(function: Callable[[Any], Any], reach: float) -> Callable[[Expr], Expr]:
    """An odd function whose slope at 0 is 1, for arguments of at most this size."""
    rest = Fit(lambda z: (function(np.sqrt(z)) / np.sqrt(z) - 1) / z, 0, reach**2)
    return lambda x: apply("muladd", x * (x * x), rest(x * x), x)


_modest_atan, _modest_asin = _odd(np.arctan, 1), _odd(np.arcsin, 0.5)


def _first_quadrant(y: Expr, x: Expr) -> Expr:
    """The angle of the point (|x|, |y|)."""
    y, x = abs(y), abs(x)
    steep = y > x
    angle = _modest_atan(select(steep, x, y) / select(steep, y, x))
    return select(steep, math.pi / 2 - angle, angle)


def atan(x: Expr) -> Expr:
    if x.dtype is dtypes.float64:
        return apply("atan", x)
    return apply("copysign", _first_quadrant(x, as_expr(1, x.dtype)), x)


def atan2(y: Expr, x: Expr) -> Expr:
    if x.dtype is dtypes.float64:
        return apply("atan2", y, x)
    angle = _first_quadrant(y, x)
    usual = apply("copysign", select(x < 0, math.pi - angle, angle), y)
    return rarely(angle.differs(angle), apply("atan2", y, x), usual)


def _arc(x: Expr) -> tuple[Expr, Expr]:
    """Whether |x| is large, and if so half of acos(|x|), or else asin(|x|)."""
    large = abs(x) > 0.5
    return large, _modest_asin(select(large, apply("sqrt", 0.5 - 0.5 * abs(x)), abs(x)))


def asin(x: Expr) -> Expr:
    if x.dtype is dtypes.float64:
        return apply("asin", x)
    large, arc = _arc(x)
    return apply("copysign", select(large, math.pi / 2 - 2 * arc, arc), x)


def acos(x: Expr) -> Expr:
    if x.dtype is dtypes.float64:
        return apply("acos", x)
    large, arc = _arc(x)
    outer = select(x < 0, math.pi - 2 * arc, 2 * arc)
    return select(large, outer, math.pi / 2 - apply("copysign", arc, x))


# float32's erfc is 0 from here on.
_ERFC_END = 10.5


@cache
def _erfc_coefficients() -> list[float]:
    """Interpolates erfc(x) * exp(x * x) / t as a polynomial in t - 1/2, where t = 2 / (2 + x)."""

    def scaled(offsets: Any) -> Any:
        xs = 2 / (offsets + 0.5) - 2
        return [math.erfc(x) * math.exp(x * x) * (2 + x) / 2 for x in xs]

    domain = [2 / (2 + _ERFC_END) - 0.5, 0.5]
    fit = np.polynomial.Chebyshev.interpolate(scaled, 9, domain)
    return list(map(float, fit.convert(kind=np.polynomial.Polynomial).coef))


def _erfc_of_magnitude(x: Expr) -> Expr:
    x = apply("min", _ERFC_END, abs(x))
    t = 2 / (2 + x)
    # The scale is too large and the factor too small, so that their product may be subnormal.
    factor = t * _polynomial(t - 0.5, [c * 2.0**-64 for c in _erfc_coefficients()])
    n, bits = _nearest_power(-(x * x), FORMATS[x.dtype].bias + 64)
    # Rounding the square would cost up to 50 ulp. n times the short part of ln(2) is exact.
    short = 355 / 512
    r = apply("fma", n, short - float(LN2), apply("fma", -x, x, n * -short))
    return apply("muladd", _small_expm1(r), factor, factor) * _from_exponent(bits, x.dtype)


def erfc(x: Expr) -> Expr:
    if x.dtype is dtypes.float64:
        return apply("erfc", x)
    tail = _erfc_of_magnitude(x)
    return select(x < 0, 2 - tail, tail)


def erf(x: Expr) -> Expr:
    if x.dtype is dtypes.float64:
        return apply("erf", x)
    scale = 2 / math.sqrt(math.pi)
    terms = [scale * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(7)]
    far = apply("copysign", 1 - _erfc_of_magnitude(x), x)
    return select(abs(x) < 0.6, x * _polynomial(x * x, terms), far)


def power(x: Expr, y: Expr) -> Expr:
    if x.dtype is dtypes.float64:
        return apply("pow", x, y)
    wide = exp(y.cast(dtypes.float64) * log(x.cast(dtypes.float64)))
    plain = (x > 0) & (x < math.inf) & (abs(y) < math.inf)
    return rarely(~plain, apply("pow", x, y), wide.cast(x.dtype))
