"""Colour spaces, ranges of values, and adjustments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.api.image._common import require
from headrace.api.math._limiting import saturate_cast
from headrace.core import dtypes, overloading
from headrace.core.conversion import convert
from headrace.core.dtypes import REALS, as_dtype
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.graph.scopes import name_scope
from headrace.ops import codecs, color, elementwise, movement, reductions, slicing
from headrace.ops.images import as_float
from headrace.ops.sizes import shape_of

_GREY = [[0.2989, 0.5870, 0.1140]]
_LUMA = [0.299, 0.587, 0.114]
_YIQ = [_LUMA, [0.59590059, -0.27455667, -0.32134392], [0.2115, -0.52273617, 0.31119955]]
_FROM_YIQ = [
    [1, 0.95598634, 0.6208248],
    [1, -0.27201283, -0.64720424],
    [1, -1.10674021, 1.70423049],
]
_YUV = [_LUMA, [-0.14714119, -0.28886916, 0.43601035], [0.61497538, -0.51496512, -0.10001026]]


@overloading.elementwise(1)
def convert_image_dtype(
    image: Any, dtype: Any, saturate: bool = False, name: str | None = None
) -> Tensor:
    """Casts and rescales: floats range from 0 to 1, and integers from 0 to their largest value.

    With `saturate`, what falls outside the new dtype is clipped rather than left to overflow.
    """
    image, dtype = convert(image), as_dtype(dtype)
    if dtype not in REALS:
        raise AttributeError(f"An image holds integers or floats, not {dtype.name}.")
    if (source := image.dtype) is dtype:
        return movement.identity(image, name=name)
    cast: Callable[..., Tensor] = saturate_cast if saturate else elementwise.cast_to
    with name_scope(name or "convert_image"):
        if not dtype.is_integer:
            floats = elementwise.cast_to(image, dtype)
            return floats * (1 / source.max) if source.is_integer else floats
        if not source.is_integer:
            return cast(image * (dtype.max + 0.5), dtype)
        levels, new_levels = source.max + 1, dtype.max + 1
        if levels > new_levels:
            return cast(image // (levels // new_levels), dtype)
        return cast(image, dtype) * (new_levels // levels)


def _adjusted(image: Any, name: str, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a change to the image as floats, and returns to its own dtype."""
    with name_scope(name):
        image = convert(image)
        if image.dtype.is_floating:
            return change(image)
        changed = change(convert_image_dtype(image, dtypes.float32))
        return convert_image_dtype(changed, image.dtype, saturate=True)


def _like(amount: Any, image: Tensor) -> Tensor:
    return elementwise.cast_to(convert(amount, hint=image.dtype), image.dtype)


@overloading.elementwise(1)
def adjust_brightness(image: Any, delta: Any) -> Tensor:
    """Adds delta, on the scale from 0 to 1, to every channel."""
    return _adjusted(image, "adjust_brightness", lambda x: x + _like(delta, x))


@overloading.elementwise(1)
def adjust_gamma(image: Any, gamma: Any = 1, gain: Any = 1) -> Tensor:
    """gain * image ** gamma, on the scale from 0 to 1."""
    require(gamma >= 0, "Gamma must not be negative.", gamma=gamma)
    return _adjusted(image, "adjust_gamma", lambda x: _like(gain, x) * x ** _like(gamma, x))


def _by_op(op: Callable[..., Tensor], image: Any, amount: Any, name: str) -> Tensor:
    def change(x: Tensor) -> Tensor:
        # TensorFlow, which may run this graph, has these ops only in float32.
        return elementwise.cast_to(op(as_float(x), amount), x.dtype)

    return _adjusted(image, name, change)


def adjust_contrast(images: Any, contrast_factor: Any) -> Tensor:
    """Multiplies each pixel's distance from the mean of its image and channel."""
    return _by_op(color.adjust_contrast, images, contrast_factor, "adjust_contrast")


def adjust_hue(image: Any, delta: Any, name: str | None = None) -> Tensor:
    """Rotates the hue of RGB images by `delta` turns, from -1 to 1."""
    if executing_eagerly() and not -1 <= delta <= 1:
        raise ValueError(f"The hue turns by -1 to 1, not by {delta}.")
    return _by_op(color.adjust_hue, image, delta, name or "adjust_hue")


def adjust_saturation(image: Any, saturation_factor: Any, name: str | None = None) -> Tensor:
    """Multiplies the saturation of RGB images."""
    return _by_op(color.adjust_saturation, image, saturation_factor, name or "adjust_saturation")


def adjust_jpeg_quality(
    image: Any, jpeg_quality: Any, dct_method: str = "", name: str | None = None
) -> Tensor:
    """The image as it comes back from a JPEG file of this quality, from 0 to 100."""
    with name_scope(name or "adjust_jpeg_quality"):
        image = convert(image)
        pixels = convert_image_dtype(image, dtypes.uint8, saturate=True)
        data = codecs.encode_jpeg_variable_quality(pixels, jpeg_quality)
        pixels = codecs.decode_jpeg(data, channels=image.shape[-1] or 0, dct_method=dct_method)
        pixels.set_shape(image.shape)
        return convert_image_dtype(pixels, image.dtype, saturate=True)


def per_image_standardization(image: Any) -> Tensor:
    """Gives each image a mean of 0 and, unless it is nearly uniform, a variance of 1."""
    with name_scope("per_image_standardization"):
        image, axes = as_float(image), [-3, -2, -1]
        image.shape.with_rank_at_least(3)
        centred = image - reductions.mean(image, axes, keep_dims=True)
        deviation = elementwise.sqrt(reductions.mean(centred * centred, axes, keep_dims=True))
        least = elementwise.rsqrt(as_float(reductions.prod(shape_of(image)[-3:], 0)))
        return centred / elementwise.maximum(deviation, least)


def _mixed(images: Any, matrix: Any) -> Tensor:
    """Each new channel weighs red, green and blue by a row of the matrix."""
    images = convert(images)
    channels = slicing.unpack(movement.expand_dims(images, -2), num=3, axis=-1)
    columns = (convert(column.tolist(), images.dtype) for column in np.transpose(matrix))
    red, green, blue = map(elementwise.mul, channels, columns)
    return red + green + blue


def rgb_to_grayscale(images: Any, name: str | None = None) -> Tensor:
    """The brightness, in a last axis of size 1."""
    return _adjusted(images, name or "rgb_to_grayscale", lambda x: _mixed(x, _GREY))


def grayscale_to_rgb(images: Any, name: str | None = None) -> Tensor:
    """Repeats a last axis of size 1 three times."""
    images = convert(images)
    if images.shape.with_rank_at_least(2)[-1] not in (1, None):
        raise ValueError(f"A grey image has one channel, but this has shape {images.shape}.")
    if images.shape.rank is not None:
        images.set_shape([*images.shape[:-1], 1])
    return movement.concat([images] * 3, -1, name=name)


def rgb_to_hsv(images: Any, name: str | None = None) -> Tensor:
    """Hue, saturation and value from 0 to 1, of RGB values in the same range."""
    return color.rgb_to_hsv(images, name=name)


def hsv_to_rgb(images: Any, name: str | None = None) -> Tensor:
    """Undoes `rgb_to_hsv`."""
    return color.hsv_to_rgb(images, name=name)


def rgb_to_yiq(images: Any) -> Tensor:
    """Luma and NTSC's two chroma channels, of floats from 0 to 1."""
    return _mixed(images, _YIQ)


def yiq_to_rgb(images: Any) -> Tensor:
    """Undoes `rgb_to_yiq`."""
    return _mixed(images, _FROM_YIQ)


def rgb_to_yuv(images: Any) -> Tensor:
    """Luma and PAL's two chroma channels, of floats from 0 to 1."""
    return _mixed(images, _YUV)


def yuv_to_rgb(images: Any) -> Tensor:
    """Undoes `rgb_to_yuv`."""
    return _mixed(images, np.linalg.inv(_YUV))
