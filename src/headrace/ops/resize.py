"""Ops that resize images. Each resamples one axis and then the other, by gathers and weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import REALS
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Op, composite_op
from headrace.core.spec import Array, Dims, Spec, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import elementwise, gather, movement, reductions
from headrace.ops.arguments import check_choice
from headrace.ops.images import (
    as_float,
    blend,
    clamped,
    compiled_op,
    count_to,
    height_and_width,
    image_dims,
    pixel_index,
)
from headrace.ops.sizes import shape_of

# TensorFlow looks bicubic weights up in a table, which rounds positions to this part of a pixel.
_BICUBIC_STEPS = 1024
_NEGLIGIBLE = 1e-35


class _Axis:
    """The height or the width of images, and the length that it is to get."""

    def __init__(self, images: Tensor, axis: int, size: Tensor, align_corners: bool) -> None:
        self.axis, self.align_corners = axis, align_corners
        self.old, self.new = shape_of(images)[axis], size[axis - 1]
        ends = elementwise.minimum(self.new - 1, int(align_corners))
        self.old_span, self.new_span = self.old - ends, self.new - ends

    @property
    def step(self) -> Tensor:
        """The distance between new pixels, in old pixels."""
        return as_float(self.old_span) / as_float(self.new_span)

    def sources(self, half_pixel_centers: bool) -> Tensor:
        """Where each new pixel lies among the old ones."""
        places = count_to(self.new)
        return (places + 0.5) * self.step - 0.5 if half_pixel_centers else places * self.step

    def take(self, images: Tensor, positions: Tensor) -> Tensor:
        return gather.gather(images, pixel_index(positions, self.old), self.axis)

    def spread(self, values: Tensor) -> Tensor:
        """Lets values for each new pixel broadcast over the later axes."""
        return values[..., None, None] if self.axis == 1 else values[..., None]

    def combine(self, images: Tensor, positions: Tensor, weights: Tensor) -> Tensor:
        """Weighted sums, from a row of positions and a row of weights for each new pixel."""
        terms = as_float(self.take(images, positions)) * self.spread(weights)
        return reductions.sum(terms, self.axis + 1)

    def normalized(self, positions: Tensor, weights: Tensor) -> Tensor:
        """Gives the weight of what lies beyond the edges to the pixels within."""
        inside = (positions >= 0) & (positions < as_float(self.old))
        weights = elementwise.select(inside, weights, 0.0)
        total = reductions.sum(weights, 1, keep_dims=True)
        return elementwise.select(abs(total) > _NEGLIGIBLE, weights / total, 0.0)


def _resized(name: str, images: Spec, size: Spec, **attrs: bool) -> Dims:
    if attrs.get("align_corners") and attrs.get("half_pixel_centers"):
        raise InvalidArgumentError(f"{name} takes align_corners or half_pixel_centers, not both.")
    batch, _, _, channels = image_dims(images, name)
    return batch, *height_and_width(size, f"{name}'s size"), channels


def _interpolation(name: str, dtype: str, resample: Callable[[Tensor, _Axis, bool], Tensor]) -> Op:
    @composite_op(f"{name}(images: T, size: int32) -> resized_images: {dtype}", T=REALS)
    def resize(
        images: Tensor,
        size: Tensor,
        *,
        align_corners: bool = False,
        half_pixel_centers: bool = False,
    ) -> Tensor:
        """Images of a new height and width."""
        for axis in 2, 1:
            images = resample(images, _Axis(images, axis, size, align_corners), half_pixel_centers)
        return images

    resize.shape(partial(_resized, name))
    return resize


def _nearest(images: Tensor, axis: _Axis, half_pixel_centers: bool) -> Tensor:
    sources = (count_to(axis.new) + 0.5 * half_pixel_centers) * axis.step
    return axis.take(images, elementwise.floor(sources + 0.5 * axis.align_corners))


def _linear(images: Tensor, axis: _Axis, half_pixel_centers: bool) -> Tensor:
    sources = axis.sources(half_pixel_centers)
    below, above = elementwise.floor(sources), elementwise.ceil(sources)
    low, high = as_float(axis.take(images, below)), as_float(axis.take(images, above))
    return blend(low, high, axis.spread(sources - below))


def _cubic(images: Tensor, axis: _Axis, half_pixel_centers: bool) -> Tensor:
    sources, offsets = axis.sources(half_pixel_centers)[:, None], count_to(4) - 1
    below = elementwise.floor(sources)
    fraction = elementwise.rint((sources - below) * _BICUBIC_STEPS) / _BICUBIC_STEPS
    positions = below + offsets
    weights = _keys(abs(offsets - fraction), -0.5 if half_pixel_centers else -0.75)
    if half_pixel_centers:
        weights = axis.normalized(positions, weights)
    return axis.combine(images, positions, weights)


resize_nearest_neighbor = _interpolation("ResizeNearestNeighbor", "T", _nearest)
resize_bilinear = _interpolation("ResizeBilinear", "float32", _linear)
resize_bicubic = _interpolation("ResizeBicubic", "float32", _cubic)


def _step_and_places(old: int, new: int, align_corners: bool) -> tuple[np.float32, Array]:
    ends = min(new - 1, align_corners)
    return np.float32(old - ends) / np.float32(new - ends), np.arange(new, dtype=np.float32)


@resize_nearest_neighbor.kernel
def _nearest_kernel(
    images: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Array:
    for axis in 2, 1:
        step, places = _step_and_places(images.shape[axis], int(size[axis - 1]), align_corners)
        sources = (places + 0.5 * half_pixel_centers) * step + 0.5 * align_corners
        images = images.take(sources.astype(np.intp), axis, mode="clip")
    return images


@resize_bilinear.kernel
def _linear_kernel(
    images: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool
) -> Array:
    images = images.astype(np.float32, copy=False)
    for axis in 2, 1:
        step, places = _step_and_places(images.shape[axis], int(size[axis - 1]), align_corners)
        sources = (places + 0.5) * step - 0.5 if half_pixel_centers else places * step
        ends = np.floor(sources), np.ceil(sources)
        low, high = (images.take(end.astype(np.intp), axis, mode="clip") for end in ends)
        images = low + (high - low) * (sources - ends[0]).reshape(-1, *[1] * (3 - axis))
    return images


@compiled_op("ResizeArea(images: T, size: int32) -> resized_images: float32", T=REALS)
def resize_area(images: Tensor, size: Tensor, *, align_corners: bool = False) -> Tensor:
    """Each new pixel is the mean of the area that it covers."""
    for along in 1, 2:
        axis = _Axis(images, along, size, align_corners)
        places, step = count_to(axis.new)[:, None], axis.step
        start, end = places * step, (places + 1) * step
        positions = elementwise.floor(start) + count_to(axis.old_span // axis.new_span + 2)
        covered = elementwise.minimum(positions + 1, end) - elementwise.maximum(positions, start)
        # A pixel that is not covered must not be read either, as it may hold NaN.
        positions = elementwise.minimum(positions, elementwise.ceil(end) - 1)
        images = axis.combine(images, positions, elementwise.maximum(covered, 0.0) / step)
    return images


resize_area.shape(partial(_resized, "ResizeArea"))


def _keys(x: Tensor, a: float = -0.5) -> Tensor:
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return elementwise.select(x < 1, near, far)


def _mitchell(x: Tensor) -> Tensor:
    near, far = (7 / 6 * x - 2) * x * x + 8 / 9, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return elementwise.select(x < 1, near, far)


def _lanczos(lobes: int, x: Tensor) -> Tensor:
    angle = math.pi * x
    waves = lobes * elementwise.sin(angle) * elementwise.sin(angle / lobes)
    return elementwise.select(x <= 1e-3, 1.0, waves / (angle * angle))


# Each filter's radius, and its weight at a distance less than that.
_FILTERS: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {
    "box": (1, lambda x: (as_float(x < 0.5) + as_float(x <= 0.5)) / 2),
    "triangle": (1, lambda x: 1 - x),
    "gaussian": (1.5, lambda x: elementwise.exp(-2 * x * x)),
    "keyscubic": (2, _keys),
    "mitchellcubic": (2, _mitchell),
    "lanczos1": (1, partial(_lanczos, 1)),
    "lanczos3": (3, partial(_lanczos, 3)),
    "lanczos5": (5, partial(_lanczos, 5)),
}


@composite_op(
    "ScaleAndTranslate(images: T, size: int32, scale: float32, translation: float32) "
    "-> resized_images: float32",
    T=REALS,
)
def scale_and_translate(
    images: Tensor,
    size: Tensor,
    scale: Tensor,
    translation: Tensor,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Tensor:
    """Resamples with a filter, which `antialias` widens to a new pixel's size when shrinking."""
    radius, weigh = _FILTERS[kernel_type.lower()]
    steps, shifts = 1 / movement.stop_gradient(scale), movement.stop_gradient(translation)
    for along in 1, 2:
        axis, step = _Axis(images, along, size, False), steps[along - 1]
        width = elementwise.maximum(step, 1.0) if antialias else as_float(1)
        centres = (count_to(axis.new)[:, None] + 0.5) * step - step * shifts[along - 1]
        length = as_float(axis.old)
        first = clamped(elementwise.ceil(centres - radius * width - 0.5), 0.0, length - 1)
        taps = elementwise.minimum(2 * elementwise.ceil(radius * width) + 1, length)
        positions = first + count_to(elementwise.cast_to(taps, dtypes.int32))
        distances = abs((positions + 0.5 - centres) * (1 / width))
        counted = (distances < radius) & (centres >= 0) & (centres <= length)
        weights = axis.normalized(positions, elementwise.select(counted, weigh(distances), 0.0))
        images = axis.combine(images, positions, weights)
    return images


@scale_and_translate.shape
def _scale_and_translate_shape(
    images: Spec, size: Spec, scale: Spec, translation: Spec, *, kernel_type: str, antialias: bool
) -> Dims:
    check_choice(kernel_type.lower(), _FILTERS, "ScaleAndTranslate's kernel_type")
    for pair in scale, translation:
        merge_dims(pair.dims, (2,), "ScaleAndTranslate's scale, translation and size")
    if scale.constant is not None and not (scale.constant > 0).all():
        raise InvalidArgumentError(f"ScaleAndTranslate needs a positive scale: {scale.constant}.")
    return _resized("ScaleAndTranslate", images, size)
