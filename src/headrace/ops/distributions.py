"""Random ops that match TensorFlow's in distribution, but not value for value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, INDEX, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Call, host_op
from headrace.core.spec import Array, Dims, Spec, broadcast_dims, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, random, sizes, special
from headrace.ops.numerics import scipy_special
from headrace.ops.philox import Position
from headrace.ops.streams import RESERVED, Stream, random_op, stream_of

_COUNTS = FLOATS | INDEX


def _reserve(stream: Stream, shape: Array, parameter: Array) -> tuple[Position, list[int]]:
    dims = [*shape.tolist(), *parameter.shape]
    return stream.take(math.prod(dims) * RESERVED), dims


def _gamma(position: Position, dims: list[int], alpha: Array) -> Array:
    """Never 0, so that a logarithm of it is finite. A concentration below zero gives NaN."""
    wide = alpha.astype(np.float64)
    values = position.generator().standard_gamma(np.where(wide >= 0, wide, np.nan), dims)
    return np.maximum(values, np.finfo(alpha.dtype).tiny)


def _poisson(position: Position, dims: list[int], rate: Array) -> Array:
    rate = rate.astype(np.float64)
    if not np.all((rate >= 0) & (rate < 2.0**62)):
        raise InvalidArgumentError(
            f"A Poisson rate lies in [0, 2**62), but these reach from {rate.min()} to {rate.max()}."
        )
    return position.generator().poisson(rate, dims)


def _appended(name: str, shape: Spec, parameter: Spec) -> Dims | None:
    dims = random.drawn_dims(name, shape)
    return None if dims is None or parameter.dims is None else dims + parameter.dims


def _covering(name: str, shape: Spec, *parameters: Spec) -> Dims | None:
    """The shape that is asked for, to which the parameters must broadcast."""
    dims = random.drawn_dims(name, shape)
    together = broadcast_dims(name, dims, *(parameter.dims for parameter in parameters))
    merge_dims(dims, together, f"{name}'s result and its parameters, once broadcast,")
    return dims


_GAMMA = frozenset({dtypes.float16, dtypes.float32, dtypes.float64})


@random_op("RandomGamma(shape: S, alpha: T) -> output: T", S=INDEX, T=_GAMMA)
def random_gamma(
    shape: Array, alpha: Array, *, seed: int = 0, seed2: int = 0, _stream: Stream | None = None
) -> Array:
    stream = stream_of(_stream, seed, seed2, "RandomGamma", alpha.dtype)
    return _gamma(*_reserve(stream, shape, alpha), alpha)


@host_op(
    "StatelessRandomGammaV3(shape: shape_dtype, key: uint64, counter: uint64, alg: int32, "
    "alpha: dtype) -> output: dtype",
    shape_dtype=INDEX,
    dtype=_GAMMA,
)
def stateless_random_gamma(
    shape: Array, key: Array, counter: Array, alg: Array, alpha: Array
) -> Array:
    return _gamma(Position.of(key, counter), shape.tolist(), alpha)


random_gamma.shape(lambda shape, alpha, **attrs: _appended("RandomGamma", shape, alpha))


@stateless_random_gamma.shape
def _stateless_gamma_shape(shape: Spec, *rest: Spec) -> Dims | None:
    random.check_position("StatelessRandomGammaV3", *rest[:3])
    return _covering("StatelessRandomGammaV3", shape, rest[3])


@random_gamma.gradient("alpha")
@stateless_random_gamma.gradient("alpha")
def _gamma_gradient(grad: Tensor, sample: Tensor, *inputs: Tensor, **attrs: Any) -> Tensor:
    """How the sample would move if its quantile stayed (Figurnov and others, 2018)."""
    alpha = inputs[-1]
    slope = random_gamma_grad(elementwise.widened(alpha), elementwise.widened(sample))
    return sizes.unbroadcast(grad * elementwise.cast_to(slope, grad.dtype), alpha)


@host_op("RandomGammaGrad(alpha: T, sample: T) -> output: T", T=_GAMMA - {dtypes.float16})
def random_gamma_grad(alpha: Array, sample: Array) -> Array:
    """The derivative by alpha of the quantile function."""
    by_alpha = special.igamma_slope(alpha, sample)
    alpha, sample = alpha.astype(np.float64), sample.astype(np.float64)
    lower = sample < alpha
    log_density = (alpha - 1) * np.log(sample) - sample - scipy_special("gammaln")(alpha)
    slope = -by_alpha * np.exp(-log_density)
    # Where the tail underflows, the first term of its expansion serves.
    gap = np.log(sample) - scipy_special("psi")(alpha + lower)
    slope = np.where(by_alpha < -1e-290, slope, np.where(lower, -gap * sample / alpha, gap))
    return np.where(sample == 0, 0, slope)


random_gamma_grad.shape(lambda a, x: broadcast_dims("RandomGammaGrad", a.dims, x.dims))


@random_op("RandomPoissonV2(shape: S, rate: R) -> output: dtype", S=INDEX, R=_COUNTS, dtype=_COUNTS)
def random_poisson(
    shape: Array,
    rate: Array,
    *,
    seed: int = 0,
    seed2: int = 0,
    dtype: DType = dtypes.int64,
    _stream: Stream | None = None,
) -> Array:
    stream = stream_of(_stream, seed, seed2, "RandomPoissonV2", rate.dtype, dtype)
    return _poisson(*_reserve(stream, shape, rate), rate)


random_poisson.without_gradient().shape(
    lambda shape, rate, **attrs: _appended("RandomPoissonV2", shape, rate)
)


@host_op(
    "StatelessRandomPoisson(shape: T, seed: Tseed, lam: Rtype) -> output: dtype",
    T=INDEX,
    Tseed=INDEX,
    Rtype=_COUNTS,
    dtype=_COUNTS,
)
def stateless_random_poisson(shape: Array, seed: Array, rate: Array, *, dtype: DType) -> Array:
    return _poisson(Position.scrambled(seed), shape.tolist(), rate)


@host_op(
    "StatelessRandomBinomial(shape: S, seed: Tseed, counts: T, probs: T) -> output: dtype",
    S=INDEX,
    Tseed=INDEX,
    T=_COUNTS,
    dtype=_COUNTS,
)
def stateless_random_binomial(
    shape: Array, seed: Array, counts: Array, probs: Array, *, dtype: DType = dtypes.int64
) -> Array:
    counts, probs = counts.astype(np.int64).clip(0), probs.astype(np.float64)
    generator = Position.scrambled(seed).generator()
    values = generator.binomial(counts, np.nan_to_num(probs).clip(0, 1), shape.tolist())
    return np.where(np.isnan(probs), np.nan, values) if dtype.is_floating else values


@host_op(
    "StatelessParameterizedTruncatedNormal(shape: S, seed: Tseed, means: dtype, stddevs: dtype, "
    "minvals: dtype, maxvals: dtype) -> output: dtype",
    S=INDEX,
    Tseed=INDEX,
    dtype=FLOATS,
)
def stateless_parameterized_truncated_normal(
    shape: Array, seed: Array, *parameters: Array
) -> Array:
    mean, deviation, low, high = (parameter.astype(np.float64) for parameter in parameters)
    if not np.all((deviation > 0) & (low < high)):
        raise InvalidArgumentError("A truncated normal needs stddevs > 0 and minvals < maxvals.")
    quantiles = Position.scrambled(seed).generator().random(shape.tolist())
    # Mirrored into the lower tail, where the logarithm of the distribution function is precise.
    scale = np.where(low + high > 2 * mean, -deviation, deviation)
    at_low, at_high = (scipy_special("log_ndtr")((end - mean) / scale) for end in (low, high))
    mixed = np.logaddexp(at_low + np.log1p(-quantiles), at_high + np.log(quantiles))
    return np.minimum(np.maximum(mean + scale * scipy_special("ndtri_exp")(mixed), low), high)


@stateless_parameterized_truncated_normal.gradients
def _truncated_normal_gradients(
    call: Call, outputs: Sequence[Tensor], grads: Sequence[Tensor], wanted: Sequence[bool]
) -> list[Tensor | None]:
    """How the sample would move if its quantile stayed."""
    parameters = mean, deviation, low, high = call.inputs[2:]
    # Beyond this no mass is left, and an infinite bound would give 0 * inf.
    z, a, b = (
        elementwise.clip_by_value((x - mean) / deviation, -1e4, 1e4)
        for x in (outputs[0], low, high)
    )
    # Mirrored into the upper tail, where erfc is precise.
    side = elementwise.select(a + b < 0, -creation.one(z.dtype), 1) * math.sqrt(0.5)
    at_z, at_a, at_b = (elementwise.erfc(side * x) for x in (z, a, b))
    by_low = elementwise.exp((z * z - a * a) / 2) * (at_z - at_b) / (at_a - at_b)
    by_high = elementwise.exp((z * z - b * b) / 2) * (at_a - at_z) / (at_a - at_b)
    slopes = 1 - by_low - by_high, z - a * by_low - b * by_high, by_low, by_high
    pairs = zip(slopes, parameters, strict=True)
    return [None, None, *(sizes.unbroadcast(grads[0] * slope, x) for slope, x in pairs)]


def _seeded_shape(
    name: str, shape: Spec, seed: Spec, *parameters: Spec, **attrs: Any
) -> Dims | None:
    random.check_position(name, seed)
    return _covering(name, shape, *parameters)


for _op in (
    stateless_random_poisson.without_gradient(),
    stateless_random_binomial.without_gradient(),
    stateless_parameterized_truncated_normal,
):
    _op.shape(partial(_seeded_shape, _op.name))
