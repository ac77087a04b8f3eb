"""Ops that convert and adjust colours, which lie along the last axis."""

from __future__ import annotations

from functools import partial

from headrace.core.dtypes import FLOATS
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import composite_op
from headrace.core.spec import Dims, Spec, differ
from headrace.core.tensor import Tensor
from headrace.ops import elementwise, movement, reductions, slicing
from headrace.ops.images import clamped, compiled_op


def _channels(images: Tensor) -> list[Tensor]:
    return slicing.unpack(elementwise.widened(images), num=3, axis=-1)


def _joined(channels: list[Tensor], like: Tensor) -> Tensor:
    return elementwise.cast_to(movement.pack(channels, axis=-1), like.dtype)


def _hue_chroma_value(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The hue in turns, the spread of the channels, and the largest of them."""
    red, green, blue = _channels(images)
    value = elementwise.maximum(elementwise.maximum(red, green), blue)
    chroma = value - elementwise.minimum(elementwise.minimum(red, green), blue)
    others = elementwise.select(green >= blue, blue - red + 2 * chroma, red - green + 4 * chroma)
    around = elementwise.select(red >= value, green - blue, others)
    hue = elementwise.div_no_nan(around, 6 * chroma)
    return elementwise.select(hue < 0, hue + 1, hue), chroma, value


def _saturation(chroma: Tensor, value: Tensor) -> Tensor:
    return elementwise.div_no_nan(chroma, elementwise.maximum(value, 0))


def _rgb(hue: Tensor, chroma: Tensor, value: Tensor) -> list[Tensor]:
    sixths = 6 * hue
    shortfalls = 2 - abs(sixths - 3), abs(sixths - 2) - 1, abs(sixths - 4) - 1
    return [value - chroma * clamped(shortfall, 0, 1) for shortfall in shortfalls]


@compiled_op("RGBToHSV(images: T) -> output: T", T=FLOATS)
def rgb_to_hsv(images: Tensor) -> Tensor:
    """Hue, saturation and value, each from 0 to 1."""
    hue, chroma, value = _hue_chroma_value(images)
    return _joined([hue, _saturation(chroma, value), value], images)


@compiled_op("HSVToRGB(images: T) -> output: T", T=FLOATS)
def hsv_to_rgb(images: Tensor) -> Tensor:
    """Undoes RGBToHSV."""
    hue, saturation, value = _channels(images)
    return _joined(_rgb(hue, saturation * value, value), images)


@compiled_op("AdjustHue(images: T, delta: float32) -> output: T", T=FLOATS)
def adjust_hue(images: Tensor, delta: Tensor) -> Tensor:
    """Rotates the hue by `delta` turns."""
    hue, chroma, value = _hue_chroma_value(images)
    hue += elementwise.cast_to(delta, hue.dtype)
    return _joined(_rgb(hue - elementwise.floor(hue), chroma, value), images)


@compiled_op("AdjustSaturation(images: T, scale: float32) -> output: T", T=FLOATS)
def adjust_saturation(images: Tensor, scale: Tensor) -> Tensor:
    """Multiplies the saturation, which stays between 0 and 1."""
    hue, chroma, value = _hue_chroma_value(images)
    saturation = _saturation(chroma, value) * elementwise.cast_to(scale, hue.dtype)
    return _joined(_rgb(hue, clamped(saturation, 0, 1) * value, value), images)


@composite_op("AdjustContrastv2(images: T, contrast_factor: float32) -> output: T", T=FLOATS)
def adjust_contrast(images: Tensor, factor: Tensor) -> Tensor:
    """Multiplies each pixel's distance from the mean of its image and channel."""
    x = elementwise.widened(images)
    mean = reductions.mean(x, [-3, -2], keep_dims=True)
    adjusted = (x - mean) * elementwise.cast_to(factor, x.dtype) + mean
    return elementwise.cast_to(adjusted, images.dtype)


@adjust_contrast.shape
def _contrast_shape(images: Spec, factor: Spec) -> Dims | None:
    factor.ranked(0, "AdjustContrastv2's contrast_factor")
    return images.ranked_at_least(3, "AdjustContrastv2's images")


def _colors_shape(name: str, images: Spec, amount: Spec | None = None) -> Dims | None:
    if amount is not None:
        amount.ranked(0, f"The amount of {name}")
    if (dims := images.ranked_at_least(1 if amount is None else 3, f"{name}'s images")) is None:
        return None
    if differ(dims[-1], 3):
        raise InvalidArgumentError(f"{name} needs 3 channels, but the images have shape {dims}.")
    return *dims[:-1], 3


for _op in rgb_to_hsv, hsv_to_rgb, adjust_hue, adjust_saturation:
    _op.shape(partial(_colors_shape, _op.name))
