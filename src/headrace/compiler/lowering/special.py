"""Special functions of float32, from polynomials that are fitted to SciPy's values."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from headrace.compiler.ir import Expr, apply, select
from headrace.compiler.lowering.context import Element, Output, lowers
from headrace.compiler.transcendentals import Fit, exp, log
from headrace.compiler.values import UnsupportedError, Value
from headrace.core import dtypes
from headrace.ops.numerics import scipy_special

_i0, _i1, _i0e, _i1e = map(scipy_special, ("i0", "i1", "i0e", "i1e"))
_k0, _k1, _k0e, _k1e = map(scipy_special, ("k0", "k1", "k0e", "k1e"))
_erfinv, _expi = scipy_special("erfinv"), scipy_special("expi")


def _of_nearness(function: Callable[[Any], Any], scale: int, high: float = 1) -> Fit:
    """A function of x, in terms of t = scale / (scale + x), which maps infinity to 0."""
    return Fit(lambda t: function(scale / t - scale), 0, high)


def _of_square(function: Callable[[Any], Any]) -> Fit:
    return Fit(lambda z: function(np.sqrt(z)), 0, 1)


def _of_rarity(function: Callable[[Any], Any], low: float, high: float) -> Fit:
    """A function of x, in terms of the root of -log(1 - x * x)."""
    return Fit(lambda r: function(np.sqrt(-np.expm1(-r * r))), low, high)


# What is left of each function once its growth, zeros and singularities are taken out.
_I0 = _of_nearness(lambda x: _i0e(x) * np.sqrt(x + 1), 4)
_I1 = _of_nearness(lambda x: _i1e(x) * (x + 1) ** 1.5 / x, 4)
_K0_FAR = _of_nearness(lambda x: _k0e(x) * np.sqrt(x), 1, 0.5)
_K1_FAR = _of_nearness(lambda x: _k1e(x) * np.sqrt(x), 1, 0.5)
_I0_NEAR, _I1_NEAR = _of_square(_i0), _of_square(lambda x: _i1(x) / x)
_K0_NEAR = _of_square(lambda x: _k0(x) + np.log(x) * _i0(x))
_K1_NEAR = _of_square(lambda x: x * (_k1(x) - np.log(x) * _i1(x)))
_ERFINV_NEAR = _of_rarity(lambda x: _erfinv(x) / x, 0, 2)
_ERFINV_FAR = _of_rarity(lambda x: _erfinv(x) / x, 2, 4)
_EXPINT_NEAR = Fit(lambda x: _expi(x) - np.log(x), 0, 2)
_EXPINT_MIDDLE = Fit(lambda t: _expi(1 / t) * np.exp(-1 / t) / t, 1 / 8, 1 / 2)
_EXPINT_FAR = Fit(lambda t: _expi(1 / t) * np.exp(-1 / t) / t, 1 / 100, 1 / 8)


def _bessel_i(order: int, scaled: bool, x: Expr) -> Expr:
    size = abs(x)
    value = (_I1 if order else _I0)(4 / (4 + size)) / apply("sqrt", size + 1)
    if order:
        value *= select(size.equals(math.inf), apply("copysign", 1, x), x / (size + 1))
    return value if scaled else value * exp(0.5 * size) * exp(0.5 * size)


def _bessel_k(order: int, scaled: bool, x: Expr) -> Expr:
    square = x * x
    if order:
        near = _K1_NEAR(square) / x + select(x.equals(0), 0, log(x) * x * _I1_NEAR(square))
    else:
        near = _K0_NEAR(square) - log(x) * _I0_NEAR(square)
    far = (_K1_FAR if order else _K0_FAR)(1 / (1 + x)) / apply("sqrt", x)
    near, far = (near * exp(x), far) if scaled else (near, far * exp(-x))
    return select(x.equals(0), math.inf, select(x < 1, near, far))


def _inverse_erf(x: Expr) -> Expr:
    rarity = apply("sqrt", abs(log((1 - x) * (1 + x))))
    ratio = select(rarity < 2, _ERFINV_NEAR(rarity), _ERFINV_FAR(rarity))
    return x * select(abs(x).equals(1), math.inf, ratio)


def _expint(x: Expr) -> Expr:
    t, root = 1 / x, exp(0.5 * x)
    far = root * t * select(x < 8, _EXPINT_MIDDLE(t), _EXPINT_FAR(t)) * root
    return select(x < 2, _EXPINT_NEAR(x) + log(x), far)


_FORMULAS: dict[str, Callable[[Expr], Expr]] = {
    "BesselI0": partial(_bessel_i, 0, False),
    "BesselI0e": partial(_bessel_i, 0, True),
    "BesselI1": partial(_bessel_i, 1, False),
    "BesselI1e": partial(_bessel_i, 1, True),
    "BesselK0": partial(_bessel_k, 0, False),
    "BesselK0e": partial(_bessel_k, 0, True),
    "BesselK1": partial(_bessel_k, 1, False),
    "BesselK1e": partial(_bessel_k, 1, True),
    "Expint": _expint,
    "Erfinv": _inverse_erf,
}


@lowers(*_FORMULAS)
def _special(out: Output, x: Value) -> Element:
    if x.dtype is not dtypes.float32:
        raise UnsupportedError("only float32 has a polynomial")
    return lambda i: _FORMULAS[out.name](x.at(i))
