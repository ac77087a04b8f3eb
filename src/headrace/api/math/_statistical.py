"""The special functions of probability and statistics."""

from __future__ import annotations

import math
from typing import Any

from headrace.api.math._wrapping import binary, unary
from headrace.core import dtypes, overloading
from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.core.tensor import Tensor
from headrace.ops import activations, elementwise, reductions, special

digamma = unary("math.digamma", special.digamma, "The derivative of lgamma.")
erfinv = unary("math.erfinv", special.erfinv, "The inverse of erf.")
ndtri = unary("math.ndtri", special.ndtri, "The quantile function of the standard normal.")
xdivy = binary("math.xdivy", special.xdivy, "x / y, but 0 wherever x is 0.")
xlogy = binary("math.xlogy", special.xlogy, "x * log(y), but 0 wherever x is 0.")
xlog1py = binary("math.xlog1py", special.xlog1py, "x * log1p(y), but 0 wherever x is 0.")


@overloading.elementwise(1)
def erfcinv(x: Any, name: str | None = None) -> Tensor:
    """The inverse of erfc."""
    return elementwise.mul(ndtri(0.5 * convert(x)), -math.sqrt(0.5), name=name)


@overloading.elementwise(1)
def log_sigmoid(x: Any, name: str | None = None) -> Tensor:
    """log(sigmoid(x)), without underflow."""
    return elementwise.neg(activations.softplus(-convert(x)), name=name)


def lbeta(x: Any, name: str | None = None) -> Tensor:
    """The logarithm of the multivariate beta function of the last axis."""
    x, lgamma, total = convert(x), elementwise.lgamma, reductions.reduce_sum
    return elementwise.sub(total(lgamma(x), -1), lgamma(total(x, -1)), name=name)


def polygamma(a: Any, x: Any, name: str | None = None) -> Tensor:
    """The a-th derivative of digamma."""
    return special.polygamma(a, x, name=name)


def zeta(x: Any, q: Any, name: str | None = None) -> Tensor:
    """Hurwitz's zeta function: the sum of (q + n) ** -x over all n from 0."""
    return special.zeta(x, q, name=name)


def igamma(a: Any, x: Any, name: str | None = None) -> Tensor:
    """The regularised lower incomplete gamma function."""
    return special.igamma(a, x, name=name)


def igammac(a: Any, x: Any, name: str | None = None) -> Tensor:
    """1 - igamma(a, x), accurate for large x."""
    return special.igammac(a, x, name=name)


def betainc(a: Any, b: Any, x: Any, name: str | None = None) -> Tensor:
    """The regularised incomplete beta function."""
    return special.betainc(a, b, x, name=name)


def sobol_sample(
    dim: Any, num_results: Any, skip: Any = 0, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """Points of the Sobol sequence, which fills the unit cube more evenly than random ones."""
    return special.sobol_sample(dim, num_results, skip, dtype=as_dtype(dtype), name=name)


def nextafter(x1: Any, x2: Any, name: str | None = None) -> Tensor:
    """The float that comes after x1 in the direction of x2."""
    return special.next_after(x1, x2, name=name)
