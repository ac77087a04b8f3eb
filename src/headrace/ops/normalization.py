"""Ops that shift or scale images channel by channel."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from headrace.core.conversion import convert
from headrace.core.dtypes import FLOATS, NUMBERS
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Kind, Op, composite_op
from headrace.core.spec import UNKNOWN, Array, Dim, Dims, Spec, differ, known, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, movement, padding, reductions, sizes, slicing
from headrace.ops.images import compiled_op

_FORMATS = {"NHWC": -1, "NCHW": 1, "NDHWC": -1, "NCDHW": 1}


def _channel_axis(data_format: str) -> int:
    if data_format not in _FORMATS:
        raise InvalidArgumentError(f"data_format is one of {(*_FORMATS,)}, not {data_format!r}.")
    return _FORMATS[data_format]


def _channels(name: str, x: Spec, data_format: str, **vectors: Spec) -> Dim:
    """The number of channels in x, for which each of the vectors must have an element."""
    dims, axis = x.ranked_at_least(2, f"{name}'s input"), _channel_axis(data_format)
    channels = UNKNOWN if dims is None else dims[axis]
    for what, vector in vectors.items():
        (length,) = vector.ranked(1, f"{name}'s {what}")
        if differ(length, channels):
            raise InvalidArgumentError(
                f"{name} needs an element of {what} for each of {channels} channels, as the input "
                f"has shape {dims} and format {data_format}, but {what} has {length}."
            )
        channels = channels if known(channels) else length
    return channels


def _with_channels(x: Spec, data_format: str, channels: Dim) -> Dims | None:
    if x.dims is None:
        return None
    dims = list(x.dims)
    dims[_channel_axis(data_format)] = channels
    return tuple(dims)


def _per_channel(vector: Tensor, x: Tensor, data_format: str) -> Tensor:
    """The vector in a shape that broadcasts along the channels of x."""
    if _channel_axis(data_format) == -1:
        return vector
    return movement.reshape(
        vector, [sizes.size_along(vector, 0)] + [1] * (sizes.static_rank(x) - 2)
    )


def _other_axes(x: Tensor, data_format: str) -> list[int]:
    axes = list(range(sizes.static_rank(x)))
    del axes[_channel_axis(data_format)]
    return axes


@composite_op("BiasAdd(value: T, bias: T) -> output: T", T=NUMBERS)
def bias_add(x: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    return x + _per_channel(bias, x, data_format)


@bias_add.kernel
def _bias_add_kernel(x: Array, bias: Array, *, data_format: str) -> Array:
    return x + (bias if data_format == "NHWC" else np.expand_dims(bias, (*range(1, x.ndim - 1),)))


@bias_add.shape
def _bias_add_shape(x: Spec, bias: Spec, *, data_format: str) -> Dims | None:
    if data_format not in ("NHWC", "NCHW"):
        raise InvalidArgumentError(f"BiasAdd needs data_format NHWC or NCHW, not {data_format!r}.")
    return _with_channels(x, data_format, _channels("BiasAdd", x, data_format, bias=bias))


@composite_op("BiasAddGrad(out_backprop: T) -> output: T", T=NUMBERS)
def bias_add_grad(grad: Tensor, *, data_format: str = "NHWC") -> Tensor:
    return reductions.reduce_sum(grad, _other_axes(grad, data_format))


bias_add.gradient("value")(lambda grad, y, x, bias, data_format: grad)
bias_add.gradient("bias")(lambda grad, y, x, bias, **attrs: bias_add_grad(grad, **attrs))
bias_add_grad.shape(lambda grad, data_format: (_channels("BiasAddGrad", grad, data_format),))
bias_add_grad.gradient("out_backprop")(
    lambda grad, y, x, **attrs: bias_add(creation.zeros_like(x), grad, **attrs)
)


@composite_op("BiasAddV1(value: T, bias: T) -> output: T", T=NUMBERS)
def legacy_bias_add(x: Tensor, bias: Tensor) -> Tensor:
    return bias_add(x, bias)


@composite_op("L2Loss(t: T) -> output: T", T=FLOATS)
def l2_loss(x: Tensor) -> Tensor:
    """Half the sum of the squares."""
    wide = elementwise.widened(x)
    return elementwise.cast_to(0.5 * reductions.reduce_sum(wide * wide), x.dtype)


l2_loss.shape(lambda x: ())
l2_loss.gradient("t")(lambda grad, y, x: x * grad)


def _batch_norm(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 0.0001,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Tensor, ...]:
    """The normalised input, the next running mean and variance, and the two that were used."""
    wide, axes = elementwise.cast_to(x, scale.dtype), _other_axes(x, data_format)
    spread = partial(_per_channel, x=x, data_format=data_format)
    running = [mean, variance]
    if is_training:
        mean = reductions.reduce_mean(wide, axes)
        variance = reductions.reduce_mean(elementwise.square(wide - spread(mean)), axes)
        count = math.prod(sizes.size_along(x, axis) for axis in axes)
        count = elementwise.cast_to(convert(count), scale.dtype)
        latest = [mean, variance * count / elementwise.maximum(count - 1, 1)]
        if (weight := exponential_avg_factor) != 1:
            latest = [(1 - weight) * a + weight * b for a, b in zip(running, latest, strict=True)]
        running = latest
    gain = scale * elementwise.rsqrt(variance + epsilon)
    y = (wide - spread(mean)) * spread(gain) + spread(offset)
    return elementwise.cast_to(y, x.dtype), *running, mean, variance


def _batch_norm_shape(
    name: str, x: Spec, scale: Spec, offset: Spec, mean: Spec, variance: Spec, **attrs: Any
) -> tuple[Dims | None, ...]:
    data_format, vectors = attrs["data_format"], {"scale": scale, "offset": offset}
    if not attrs["is_training"] or attrs["exponential_avg_factor"] != 1:
        vectors |= {"mean": mean, "variance": variance}
    x = Spec(x.dtype, x.ranked(len(data_format), f"{name}'s x"))
    channels = _channels(name, x, data_format, **vectors)
    return _with_channels(x, data_format, channels), *[(channels,)] * 4


def _batch_norm_grad(
    grad: Tensor,
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    variance: Tensor,
    *unused: Tensor,
    epsilon: float = 0.0001,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Tensor, ...]:
    """The gradients of x, the scale and the offset, and two empty vectors."""
    grad, axes = elementwise.cast_to(grad, scale.dtype), _other_axes(x, data_format)
    spread = partial(_per_channel, x=x, data_format=data_format)
    inverse = elementwise.rsqrt(variance + epsilon)
    normalised = (elementwise.cast_to(x, scale.dtype) - spread(mean)) * spread(inverse)
    of_scale, of_offset = (reductions.reduce_sum(g, axes) for g in (grad * normalised, grad))
    if is_training:
        shift, tilt = (reductions.reduce_mean(g, axes) for g in (grad, grad * normalised))
        grad = grad - spread(shift) - normalised * spread(tilt)
    of_x = elementwise.cast_to(grad * spread(scale * inverse), x.dtype)
    return of_x, of_scale, of_offset, *(creation.zeros([0], scale.dtype) for _ in range(2))


def _batch_norm_grad_shape(
    name: str, grad: Spec, x: Spec, scale: Spec, mean: Spec, variance: Spec, *_: Spec, **attrs: Any
) -> tuple[Dims | None, ...]:
    data_format = attrs["data_format"]
    dims = merge_dims(
        x.ranked(len(data_format), f"{name}'s x"), grad.dims, f"{name}'s x and y_backprop"
    )
    x = Spec(x.dtype, dims)
    channels = _channels(name, x, data_format, scale=scale, mean=mean, variance=variance)
    return _with_channels(x, data_format, channels), (channels,), (channels,), (0,), (0,)


def _version(
    signature: str, body: Callable[..., tuple[Tensor, ...]], rule: Callable[..., Any]
) -> Op:
    statistics: dict[str, Any] = {"U": FLOATS} if ": U" in signature else {}
    op = Op(Kind.COMPOSITE, signature, body, T=FLOATS, **statistics)
    op.shape(partial(rule, op.name))
    return op


_FORWARD = (
    "(x: T, scale: U, offset: U, mean: U, variance: U) -> "
    "y: T, batch_mean: U, batch_variance: U, reserve_space_1: U, reserve_space_2: U"
)
_BACKWARD = (
    "(y_backprop: T, x: T, scale: float32, reserve_space_1: U, reserve_space_2: U{}) -> "
    "x_backprop: T, scale_backprop: U, offset_backprop: U, reserve_space_{}: U, reserve_space_{}: U"
)
_version(f"FusedBatchNorm{_FORWARD.replace(': U', ': T')}", _batch_norm, _batch_norm_shape)
_version(f"FusedBatchNormV2{_FORWARD}", _batch_norm, _batch_norm_shape)
fused_batch_norm = _version(
    f"FusedBatchNormV3{_FORWARD}, reserve_space_3: U",
    _batch_norm,
    lambda *specs, **attrs: (*_batch_norm_shape(*specs, **attrs), ()),
)
# The last output is scratch space for cuDNN.
fused_batch_norm.body = lambda *inputs, **attrs: (
    *_batch_norm(*inputs, **attrs),
    creation.zero(inputs[1].dtype),
)
for _signature in (
    "FusedBatchNormGrad" + _BACKWARD.format("", 3, 4).replace(": U", ": T").replace("float32", "T"),
    "FusedBatchNormGradV2" + _BACKWARD.format("", 3, 4),
    "FusedBatchNormGradV3" + _BACKWARD.format(", reserve_space_3: U", 4, 5),
):
    _version(_signature, _batch_norm_grad, _batch_norm_grad_shape)


def _neighbourhood_sums(x: Tensor, radius: int) -> Tensor:
    """For each channel, the sum over those at most `radius` away."""
    padded = padding.pad(x, [[0, 0]] * 3 + [[radius, radius]])
    channels = sizes.size_along(x, 3)
    shifts = (slicing.slice_along(padded, 3, start, channels) for start in range(2 * radius + 1))
    return reduce(elementwise.add, shifts)


@compiled_op("LRN(input: T) -> output: T", T=FLOATS)
def lrn(
    x: Tensor, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Tensor:
    """Divides each element by a power of the energy in the channels near its own."""
    wide = elementwise.widened(x)
    energy = bias + alpha * _neighbourhood_sums(wide * wide, depth_radius)
    return elementwise.cast_to(wide * energy**-beta, x.dtype)


@composite_op("LRNGrad(input_grads: T, input_image: T, output_image: T) -> output: T", T=FLOATS)
def lrn_grad(
    grad: Tensor,
    x: Tensor,
    y: Tensor,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
) -> Tensor:
    dtype, (grad, x, y) = x.dtype, map(elementwise.widened, (grad, x, y))
    energy = bias + alpha * _neighbourhood_sums(x * x, depth_radius)
    through_energy = 2 * alpha * beta * x * _neighbourhood_sums(grad * y / energy, depth_radius)
    return elementwise.cast_to(grad * energy**-beta - through_energy, dtype)


@lrn.shape
@lrn_grad.shape
def _lrn_shape(x: Spec, *others: Spec, depth_radius: int, **attrs: Any) -> Dims | None:
    if depth_radius < 0:
        raise InvalidArgumentError(f"LRN needs a depth_radius of 0 or more, not {depth_radius}.")
    dims: Dims | None = x.ranked(4, "LRN's input")
    for other in others:
        dims = merge_dims(dims, other.dims, "LRNGrad's inputs")
    return dims


lrn.gradient("input")(lambda grad, y, x, **attrs: lrn_grad(grad, x, y, **attrs))
