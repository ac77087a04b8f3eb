"""Special functions, which SciPy computes, and the less common elementwise ops.

In a gradient rule, `g` is the gradient of the result. The result comes next, then the inputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, INEXACT, INTEGERS, NUMBERS, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import LARGE, Kind, Op, host_op
from headrace.core.registry import OPS
from headrace.core.spec import Array, Dims, Spec, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import elementwise as ops
from headrace.ops.arguments import scalar_of
from headrace.ops.broadcasting import (
    ElementwiseOp,
    Partial,
    binary,
    conjugate,
    elementwise_composite,
    elementwise_op,
    unary,
)
from headrace.ops.numerics import scipy_special, upper_gamma

_WIDE_FLOATS = FLOATS - dtypes.HALVES
# By the size of a float, the steps and weights of a central difference that is precise enough.
_DIFFERENCES = {
    4: ((1e-4, -1e-4), np.divide([1, -1], 2e-4)),
    8: ((1e-3, -1e-3, 2e-3, -2e-3), np.divide([8, -8, -1, 1], 12e-3)),
}
_host_binary = partial(binary, kind=Kind.HOST)


def _special(name: str, kernel: str | Callable[[Array], Array], rule: Partial) -> ElementwiseOp:
    """Defines a function of one float from its kernel, or its name in SciPy."""
    kernel = scipy_special(kernel) if isinstance(kernel, str) else kernel
    return unary(name, kernel, FLOATS, rule, kind=Kind.HOST, compiled_from=LARGE)


def _over(y: Tensor, x: Tensor, limit: float) -> Tensor:
    """y / x, which at x = 0 takes its limit."""
    at_zero = ops.equal(x, 0)
    return ops.select(at_zero, limit, y / ops.select(at_zero, 1, x))


def _fresnel(index: int) -> Callable[[Array], Array]:
    return lambda x: scipy_special("fresnel")(x)[index]


def _expint(x: Array) -> Array:
    return np.where((x < 0) | (x == np.inf), np.nan, scipy_special("expi")(x))


def _trigamma(x: Tensor) -> Tensor:
    return ops.cast_to(polygamma(1, ops.widened(x)), x.dtype)


digamma = _special("Digamma", "psi", lambda g, y, x: g * _trigamma(x))
erfinv = _special("Erfinv", "erfinv", lambda g, y, x: g * (math.pi**0.5 / 2) * ops.exp(y * y))
ndtri = _special("Ndtri", "ndtri", lambda g, y, x: g * math.tau**0.5 * ops.exp(y * y / 2))
dawsn = _special("Dawsn", "dawsn", lambda g, y, x: g * (1 - 2 * x * y))
expint = _special("Expint", _expint, lambda g, y, x: g * ops.exp(x) / x)
spence = _special("Spence", "spence", lambda g, y, x: g * _over(ops.log(x), 1 - x, limit=-1))
fresnel_sin = _special("FresnelSin", _fresnel(0), lambda g, y, x: g * ops.sin(math.pi / 2 * x * x))
fresnel_cos = _special("FresnelCos", _fresnel(1), lambda g, y, x: g * ops.cos(math.pi / 2 * x * x))
bessel_i0 = _special("BesselI0", "i0", lambda g, y, x: g * bessel_i1(x))
bessel_i1: Op = _special("BesselI1", "i1", lambda g, y, x: g * (bessel_i0(x) - _over(y, x, 0.5)))
bessel_i0e = _special("BesselI0e", "i0e", lambda g, y, x: g * (bessel_i1e(x) - ops.sign(x) * y))
bessel_i1e: Op = _special(
    "BesselI1e", "i1e", lambda g, y, x: g * (bessel_i0e(x) - ops.sign(x) * y - _over(y, x, 0.5))
)
bessel_j0 = _special("BesselJ0", "j0", lambda g, y, x: -g * bessel_j1(x))
bessel_j1: Op = _special("BesselJ1", "j1", lambda g, y, x: g * (bessel_j0(x) - _over(y, x, 0.5)))
bessel_k0 = _special("BesselK0", "k0", lambda g, y, x: -g * bessel_k1(x))
bessel_k1: Op = _special("BesselK1", "k1", lambda g, y, x: -g * (bessel_k0(x) + y / x))
bessel_k0e = _special("BesselK0e", "k0e", lambda g, y, x: g * (y - bessel_k1e(x)))
bessel_k1e: Op = _special("BesselK1e", "k1e", lambda g, y, x: g * (y - y / x - bessel_k0e(x)))
bessel_y0 = _special("BesselY0", "y0", lambda g, y, x: -g * bessel_y1(x))
bessel_y1: Op = _special("BesselY1", "y1", lambda g, y, x: g * (bessel_y0(x) - y / x))


def _polygamma(order: Array, x: Array) -> Array:
    return np.where(order == np.floor(order), scipy_special("polygamma")(order, x), np.nan)


def _for_positive(function: Callable[..., Array]) -> Callable[[Array, Array], Array]:
    """The function, without the limit that SciPy takes as the first argument goes to 0."""
    return lambda a, x: np.where(a == 0, np.nan, function(a, x))


def _igamma_by_a(g: Tensor, z: Tensor, a: Tensor, x: Tensor) -> Tensor:
    return g * ops.cast_to(igamma_grad_a(ops.widened(a), ops.widened(x)), g.dtype)


def _igamma_by_x(g: Tensor, z: Tensor, a: Tensor, x: Tensor) -> Tensor:
    return g * ops.exp(xlogy(a - 1, x) - x - ops.lgamma(a))


polygamma: Op = _host_binary(
    "Polygamma",
    _polygamma,
    _WIDE_FLOATS,
    None,
    lambda g, z, a, x: g * polygamma(a + 1, x),
    inputs="a: T, x: T",
)
zeta: Op = _host_binary(
    "Zeta",
    scipy_special("zeta"),
    _WIDE_FLOATS,
    None,
    lambda g, z, x, q: -g * x * zeta(x + 1, q),
    inputs="x: T, q: T",
)
igamma = _host_binary(
    "Igamma",
    _for_positive(scipy_special("gammainc")),
    FLOATS,
    _igamma_by_a,
    _igamma_by_x,
    inputs="a: T, x: T",
)
igammac = _host_binary(
    "Igammac",
    _for_positive(upper_gamma),
    FLOATS,
    lambda g, *values: _igamma_by_a(-g, *values),
    lambda g, *values: _igamma_by_x(-g, *values),
    inputs="a: T, x: T",
)


def igamma_slope(a: Array, x: Array) -> Array:
    """The derivative of Igamma in a, as a difference of the upper tail where that is thin."""
    steps, weights = _DIFFERENCES[x.itemsize]
    a, x = np.broadcast_arrays(a.astype(np.float64), x.astype(np.float64))
    unit = np.minimum(a, np.sqrt(a))[..., None]
    moved, thin = a[..., None] + unit * steps, x > np.where(a < 0.05, a, a + unit[..., 0] + 1)
    tails = np.empty(moved.shape)
    tails[~thin] = scipy_special("gammainc")(moved[~thin], x[~thin, None])
    tails[thin] = -scipy_special("gammaincc")(moved[thin], x[thin, None])
    return np.einsum("...i,i", tails / unit, weights)


igamma_grad_a = ElementwiseOp(
    Kind.HOST, "IgammaGradA(a: T, x: T) -> z: T", igamma_slope, T=_WIDE_FLOATS
)


@elementwise_op("Betainc(a: T, b: T, x: T) -> z: T", Kind.HOST, T=_WIDE_FLOATS)
def betainc(a: Array, b: Array, x: Array) -> Array:
    return scipy_special("betainc")(a, b, x)


def _betainc_by_x(g: Tensor, z: Tensor, a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    log_beta = ops.lgamma(a) + ops.lgamma(b) - ops.lgamma(a + b)
    return g * ops.exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) - log_beta)


betainc.partials(None, None, _betainc_by_x)


@elementwise_op("NextAfter(x1: T, x2: T) -> output: T", Kind.HOST, T=_WIDE_FLOATS)
def next_after(x1: Array, x2: Array) -> Array:
    return np.nextafter(x1, x2)


next_after.partials(lambda g, z, x1, x2: g, None)


def _bits_set(x: Array) -> Array:
    # NumPy counts the bits of a negative number's magnitude.
    return np.bitwise_count(x.view(f"u{x.itemsize}"))


population_count = unary("PopulationCount", _bits_set, INTEGERS, kind=Kind.HOST, returns="uint8")


@elementwise_composite("ApproximateEqual(x: T, y: T) -> z: bool", T=NUMBERS)
def approximate_equal(x: Tensor, y: Tensor, *, tolerance: float = 1e-5) -> Tensor:
    distance = ops.maximum(x, y) - ops.minimum(x, y) if x.dtype.is_integer else ops.magnitude(x - y)
    return ops.cast_to(distance, dtypes.float64) < tolerance


@approximate_equal.without_gradient().shape
def _approximate_equal_shape(x: Spec, y: Spec, *, tolerance: float) -> Dims | None:
    return merge_dims(x.dims, y.dims, "ApproximateEqual's x and y")


@host_op(
    "SobolSample(dim: int32, num_results: int32, skip: int32) -> samples: dtype", dtype=_WIDE_FLOATS
)
def sobol_sample(dim: Array, count: Array, skip: Array, *, dtype: DType = dtypes.float32) -> Array:
    """Points of the Sobol sequence, counted from the one after the origin."""
    from scipy.stats import qmc

    return qmc.Sobol(int(dim), scramble=False, bits=32).fast_forward(int(skip) + 1).random(count)


@sobol_sample.shape
def _sobol_sample_shape(*inputs: Spec, dtype: DType) -> Dims:
    dim, count, skip = (scalar_of(spec, "Each input of SobolSample") for spec in inputs)
    if dim < 1 or count < 1 or skip < 0:
        raise InvalidArgumentError(
            f"SobolSample cannot give {count} points in {dim} dimensions after skipping {skip}."
        )
    return count, dim


# Products that are 0 wherever x is, even if the other factor is infinite or NaN


@elementwise_composite("Xdivy(x: T, y: T) -> z: T", T=INEXACT)
def xdivy(x: Tensor, y: Tensor) -> Tensor:
    return ops.select(ops.equal(x, 0), 0, x / y)


@elementwise_composite("Xlogy(x: T, y: T) -> z: T", T=INEXACT)
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    return ops.mul_no_nan(ops.log(y), x)


@elementwise_composite("Xlog1py(x: T, y: T) -> z: T", T=INEXACT)
def xlog1py(x: Tensor, y: Tensor) -> Tensor:
    return ops.mul_no_nan(ops.log1p(y), x)


def _zero_at_zero(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda x, y: np.where(x == 0, x.dtype.type(0), function(x, y))


xdivy.kernel(_zero_at_zero(np.divide))
xlogy.kernel(_zero_at_zero(lambda x, y: x * np.log(y)))
xlog1py.kernel(_zero_at_zero(lambda x, y: x * np.log1p(y)))


def _xdivy_by_x(g: Tensor, z: Tensor, x: Tensor, y: Tensor) -> Tensor:
    undefined = ops.equal(x, 0) & ops.equal(y, 0)
    return ops.select(undefined, 0, g / ops.select(undefined, 1, y))


def _without_poles(x: Tensor, y: Tensor, pole: int) -> Tensor:
    """y, moved to where its logarithm is 0 if that is not finite and x is 0."""
    defined = ops.not_equal(y, pole) if y.dtype.is_complex else y > pole
    return ops.select(defined | ops.not_equal(x, 0), y, pole + 1)


xdivy.partials(_xdivy_by_x, lambda g, z, x, y: -g * xdivy(z, y))
xlogy.partials(
    lambda g, z, x, y: g * ops.log(_without_poles(x, y, 0)), lambda g, z, x, y: g * xdivy(x, y)
)
xlog1py.partials(
    lambda g, z, x, y: g * ops.log1p(_without_poles(x, y, -1)),
    lambda g, z, x, y: g * xdivy(x, y + 1),
)


# The gradients that TensorFlow's graphs hold as ops of their own


def _gradient_op(name: str, forward: str, conjugates: bool = True) -> ElementwiseOp:
    """Defines the op that applies a gradient rule which needs the result alone.

    The rule conjugates the result, whereas some of these ops leave that to their caller.
    """

    def body(y: Tensor, dy: Tensor) -> Tensor:
        y = y if conjugates else conjugate(y)
        return OPS[forward].input_gradients["x"](dy, y, y)

    return ElementwiseOp(Kind.COMPOSITE, f"{name}(y: T, dy: T) -> z: T", body, T=INEXACT)


tanh_grad = _gradient_op("TanhGrad", "Tanh", conjugates=False)
sigmoid_grad = _gradient_op("SigmoidGrad", "Sigmoid", conjugates=False)
sqrt_grad = _gradient_op("SqrtGrad", "Sqrt")
rsqrt_grad = _gradient_op("RsqrtGrad", "Rsqrt")
reciprocal_grad = _gradient_op("ReciprocalGrad", "Reciprocal")
inv_grad = _gradient_op("InvGrad", "Reciprocal")
