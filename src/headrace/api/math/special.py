"""tf.math.special: Bessel functions and named integrals."""

from headrace.api.math._wrapping import Unary, unary
from headrace.ops import special as _ops

__all__ = [
    "bessel_i0",
    "bessel_i0e",
    "bessel_i1",
    "bessel_i1e",
    "bessel_j0",
    "bessel_j1",
    "bessel_k0",
    "bessel_k0e",
    "bessel_k1",
    "bessel_k1e",
    "bessel_y0",
    "bessel_y1",
    "dawsn",
    "expint",
    "fresnel_cos",
    "fresnel_sin",
    "spence",
]


def _special(name: str, doc: str) -> Unary:
    return unary(f"math.special.{name}", getattr(_ops, name), doc)


bessel_i0 = _special("bessel_i0", "The modified Bessel function of the first kind, of order 0.")
bessel_i1 = _special("bessel_i1", "The modified Bessel function of the first kind, of order 1.")
bessel_i0e = _special("bessel_i0e", "exp(-|x|) * bessel_i0(x), without overflow.")
bessel_i1e = _special("bessel_i1e", "exp(-|x|) * bessel_i1(x), without overflow.")
bessel_k0 = _special("bessel_k0", "The modified Bessel function of the second kind, of order 0.")
bessel_k1 = _special("bessel_k1", "The modified Bessel function of the second kind, of order 1.")
bessel_k0e = _special("bessel_k0e", "exp(x) * bessel_k0(x), without underflow.")
bessel_k1e = _special("bessel_k1e", "exp(x) * bessel_k1(x), without underflow.")
bessel_j0 = _special("bessel_j0", "The Bessel function of the first kind, of order 0.")
bessel_j1 = _special("bessel_j1", "The Bessel function of the first kind, of order 1.")
bessel_y0 = _special("bessel_y0", "The Bessel function of the second kind, of order 0.")
bessel_y1 = _special("bessel_y1", "The Bessel function of the second kind, of order 1.")
dawsn = _special("dawsn", "exp(-x * x) times the integral of exp(t * t) from 0 to x.")
expint = _special("expint", "The integral of exp(t) / t from minus infinity to x.")
fresnel_cos = _special("fresnel_cos", "The integral of cos(pi / 2 * t * t) from 0 to x.")
fresnel_sin = _special("fresnel_sin", "The integral of sin(pi / 2 * t * t) from 0 to x.")
spence = _special("spence", "The integral of log(t) / (1 - t) from 1 to x.")
