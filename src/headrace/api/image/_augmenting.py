"""Random changes. A stateless form gives the same result for the same seed of two integers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from headrace.api.image import _color
from headrace.api.image._common import image_or_batch, require
from headrace.api.random import stateless_uniform, uniform
from headrace.core import dtypes, overloading
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import elementwise, reductions, slicing
from headrace.ops.sizes import shape_of, sizes

# `uniform` or `stateless_uniform`.
Draw = Callable[..., Tensor]


def _flip(draw: Draw, image: Any, seed: Any, axis: int) -> Tensor:
    with name_scope("random_flip"):
        image = image_or_batch(image, "A random flip")
        if image.shape.rank == 3:
            flips = draw([], seed=seed) < 0.5
        else:
            flips = draw([sizes(image)[0], 1, 1, 1], seed=seed) > 0.5
        return elementwise.select(flips, slicing.reverse(image, [axis]), image)


def random_flip_left_right(image: Any, seed: Any = None) -> Tensor:
    """Mirrors each image with probability one half."""
    return _flip(uniform, image, seed, -2)


def stateless_random_flip_left_right(image: Any, seed: Any) -> Tensor:
    """`random_flip_left_right`, decided by the seed."""
    return _flip(stateless_uniform, image, seed, -2)


def random_flip_up_down(image: Any, seed: Any = None) -> Tensor:
    """Turns each image upside down with probability one half."""
    return _flip(uniform, image, seed, -3)


def stateless_random_flip_up_down(image: Any, seed: Any) -> Tensor:
    """`random_flip_up_down`, decided by the seed."""
    return _flip(stateless_uniform, image, seed, -3)


def _delta(draw: Draw, max_delta: Any, seed: Any, most: float = float("inf")) -> Tensor:
    fits = (max_delta >= 0) & (max_delta <= most)
    require(fits, f"max_delta must be from 0 to {most}.", max_delta=max_delta)
    return draw([], minval=-max_delta, maxval=max_delta, seed=seed)


@overloading.elementwise(1)
def random_brightness(image: Any, max_delta: Any, seed: Any = None) -> Tensor:
    """`adjust_brightness` by an amount between -max_delta and max_delta."""
    return _color.adjust_brightness(image, _delta(uniform, max_delta, seed))


@overloading.elementwise(1)
def stateless_random_brightness(image: Any, max_delta: Any, seed: Any) -> Tensor:
    """`random_brightness`, decided by the seed."""
    return _color.adjust_brightness(image, _delta(stateless_uniform, max_delta, seed))


def random_hue(image: Any, max_delta: Any, seed: Any = None) -> Tensor:
    """`adjust_hue` by an amount between -max_delta and max_delta, which is at most 0.5."""
    return _color.adjust_hue(image, _delta(uniform, max_delta, seed, 0.5))


def stateless_random_hue(image: Any, max_delta: Any, seed: Any) -> Tensor:
    """`random_hue`, decided by the seed."""
    return _color.adjust_hue(image, _delta(stateless_uniform, max_delta, seed, 0.5))


def _factor(draw: Draw, lower: Any, upper: Any, seed: Any) -> Tensor:
    rises = (lower >= 0) & (lower < upper)
    require(rises, "The range must rise from 0 or more.", lower=lower, upper=upper)
    return draw([], minval=lower, maxval=upper, seed=seed)


def random_contrast(image: Any, lower: Any, upper: Any, seed: Any = None) -> Tensor:
    """`adjust_contrast` by a factor between lower and upper."""
    return _color.adjust_contrast(image, _factor(uniform, lower, upper, seed))


def stateless_random_contrast(image: Any, lower: Any, upper: Any, seed: Any) -> Tensor:
    """`random_contrast`, decided by the seed."""
    return _color.adjust_contrast(image, _factor(stateless_uniform, lower, upper, seed))


def random_saturation(image: Any, lower: Any, upper: Any, seed: Any = None) -> Tensor:
    """`adjust_saturation` by a factor between lower and upper."""
    return _color.adjust_saturation(image, _factor(uniform, lower, upper, seed))


def stateless_random_saturation(image: Any, lower: Any, upper: Any, seed: Any = None) -> Tensor:
    """`random_saturation`, decided by the seed."""
    return _color.adjust_saturation(image, _factor(stateless_uniform, lower, upper, seed))


def _recompressed(draw: Draw, image: Any, lower: Any, upper: Any, seed: Any) -> Tensor:
    require(upper <= 100, "A JPEG file's quality is at most 100.", max_jpeg_quality=upper)
    quality = _factor(partial(draw, dtype=dtypes.int32), lower, upper, seed)
    return _color.adjust_jpeg_quality(image, quality)


def random_jpeg_quality(
    image: Any, min_jpeg_quality: Any, max_jpeg_quality: Any, seed: Any = None
) -> Tensor:
    """`adjust_jpeg_quality` with a quality between the two."""
    return _recompressed(uniform, image, min_jpeg_quality, max_jpeg_quality, seed)


def stateless_random_jpeg_quality(
    image: Any, min_jpeg_quality: Any, max_jpeg_quality: Any, seed: Any
) -> Tensor:
    """`random_jpeg_quality`, decided by the seed."""
    return _recompressed(stateless_uniform, image, min_jpeg_quality, max_jpeg_quality, seed)


def _crop(draw: Draw, value: Any, size: Any, seed: Any, name: str | None) -> Tensor:
    with name_scope(name or "random_crop"):
        value, size = convert(value), convert(size, dtypes.int32)
        shape = shape_of(value)
        require(reductions.all(shape >= size, 0), "The crop is too large.", shape=shape, size=size)
        picks = draw(shape_of(shape), maxval=dtypes.int32.max, dtype=dtypes.int32, seed=seed)
        return slicing.slice_(value, picks % (shape - size + 1), size)


def random_crop(value: Any, size: Any, seed: Any = None, name: str | None = None) -> Tensor:
    """A block of the given size, which has an entry for every axis, from a random place."""
    return _crop(uniform, value, size, seed, name)


def stateless_random_crop(value: Any, size: Any, seed: Any, name: str | None = None) -> Tensor:
    """`random_crop`, decided by the seed."""
    return _crop(stateless_uniform, value, size, seed, name)
