"""Statistics of batches, and what shifts and scales by them."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import creation, elementwise, gather, movement, normalization, sizes
from headrace.ops.fusing import fused
from headrace.ops.reductions import reduce_mean, reduce_prod, reduce_sum


def bias_add(
    value: Any, bias: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """Adds one element of `bias` to each channel."""
    if data_format is None or (data_format.startswith("N") and data_format.endswith("C")):
        data_format = "NHWC"
    elif data_format.startswith("NC"):
        data_format = "NCHW"
    else:
        raise ValueError(f"bias_add needs a data_format like N...C or NC..., not {data_format!r}.")
    return normalization.bias_add(value, bias, data_format=data_format, name=name)


def _without(axes: Any, kept: Tensor) -> Tensor:
    """Drops axes of size one that a reduction kept."""
    return reduce_sum(kept, axes)


def moments(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and variance over some axes. Two passes are made, so no `shift` is needed."""
    with name_scope(name or "moments"):
        x = convert(x)
        wide = elementwise.widened(x)
        mean = reduce_mean(wide, axes, keepdims=True, name="mean")
        squares = elementwise.squared_difference(wide, mean)
        variance = reduce_mean(squares, axes, keepdims=keepdims, name="variance")
        mean = mean if keepdims else _without(axes, mean)
        return elementwise.cast_to(mean, x.dtype), elementwise.cast_to(variance, x.dtype)


def weighted_moments(
    x: Any, axes: Any, frequency_weights: Any, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and variance over some axes, with each element counted by its weight."""
    with name_scope(name or "weighted_moments"):
        x = convert(x)
        wide = elementwise.widened(x)
        weights = elementwise.cast_to(convert(frequency_weights), wide.dtype)
        total = reduce_sum(weights + creation.zeros_like(wide), axes, keepdims=True)

        def average(values: Tensor) -> Tensor:
            return elementwise.div_no_nan(reduce_sum(weights * values, axes, keepdims=True), total)

        mean = average(wide)
        variance = average(elementwise.squared_difference(wide, mean))
        if not keepdims:
            mean, variance = _without(axes, mean), _without(axes, variance)
        return elementwise.cast_to(mean, x.dtype), elementwise.cast_to(variance, x.dtype)


def sufficient_statistics(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """The count, sum and sum of squares of `x - shift` over some axes, and the shift."""
    with name_scope(name or "sufficient_statistics"):
        x, axes = convert(x), sorted(set(axes))
        lengths = gather.gather(
            sizes.shape_of(x), convert(axes, dtypes.int32) % movement.rank(x), 0
        )
        count = reduce_prod(elementwise.cast_to(lengths, x.dtype), name="count")
        shift = None if shift is None else convert(shift)
        x = x if shift is None else x - shift
        return count, reduce_sum(x, axes, keepdims), reduce_sum(x * x, axes, keepdims), shift


def normalize_moments(
    counts: Any, mean_ss: Any, variance_ss: Any, shift: Any, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and variance that `sufficient_statistics` describes."""
    with name_scope(name or "normalize"):
        share = elementwise.reciprocal(counts)
        mean = share * mean_ss
        return mean if shift is None else mean + shift, share * variance_ss - mean * mean


def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    offset: Any,
    scale: Any,
    variance_epsilon: Any,
    name: str | None = None,
) -> Tensor:
    """scale * (x - mean) / sqrt(variance + variance_epsilon) + offset. Either may be None."""
    with name_scope(name or "batchnorm"):
        x, gain = convert(x), elementwise.rsqrt(variance + variance_epsilon)
        gain = gain if scale is None else gain * scale
        bias = -(gain * mean) if offset is None else offset - gain * mean
        return _affine(x, gain, bias)


@fused
def _affine(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return x * elementwise.cast_to(gain, x.dtype) + elementwise.cast_to(bias, x.dtype)


def batch_norm_with_global_normalization(
    input: Any,
    mean: Any,
    variance: Any,
    beta: Any,
    gamma: Any,
    variance_epsilon: Any,
    scale_after_normalization: bool,
    name: str | None = None,
) -> Tensor:
    """An older form of `batch_normalization`."""
    scale = gamma if scale_after_normalization else None
    return batch_normalization(input, mean, variance, beta, scale, variance_epsilon, name)


def local_response_normalization(
    input: Any,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: str | None = None,
) -> Tensor:
    """Divides by `(bias + alpha * the sum of squares over nearby channels) ** beta`."""
    numbers = {"bias": float(bias), "alpha": float(alpha), "beta": float(beta)}
    return normalization.lrn(input, depth_radius=depth_radius, **numbers, name=name)
