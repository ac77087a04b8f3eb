"""Ops that read images at computed places: boxes, projections, patches and glimpses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.dtypes import BOOL, NUMBERS, REALS, float64
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Op, composite_op, host_op
from headrace.core.spec import Array, Dims, Spec, differ, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, gather, movement
from headrace.ops import padding as padding_ops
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
from headrace.ops.sizes import shape_of, sizes
from headrace.ops.window import Window, conv_window, unfold

Reader = Callable[[Tensor, Tensor], Tensor]


def _pixels(images: Tensor, which: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """For each image number, the pixels on a grid of whole-numbered places, kept to the edges."""
    _, height, width, _ = sizes(images)
    parts = which[:, None, None], pixel_index(y, height), pixel_index(x, width)
    grid = movement.broadcast_args(shape_of(y), shape_of(x))
    places = movement.pack([movement.broadcast_to(part, grid) for part in parts], axis=-1)
    return gather.gather_nd(images, places)


def _inside(images: Tensor, y: Tensor, x: Tensor) -> Tensor:
    _, height, width, _ = sizes(images)
    rows, columns = (y >= 0) & (y <= as_float(height - 1)), (x >= 0) & (x <= as_float(width - 1))
    return (rows & columns)[..., None]


def _bilinear(read: Reader, y: Tensor, x: Tensor) -> Tensor:
    top, left = (elementwise.floor(movement.stop_gradient(place)) for place in (y, x))
    right = elementwise.ceil(movement.stop_gradient(x))
    upper, lower = (
        blend(read(row, left), read(row, right), (x - left)[..., None])
        for row in (top, elementwise.ceil(movement.stop_gradient(y)))
    )
    return blend(upper, lower, (y - top)[..., None])


def _nearest(read: Reader, y: Tensor, x: Tensor) -> Tensor:
    """Halves are rounded away from zero."""
    return read(*(elementwise.sign(at) * elementwise.floor(abs(at) + 0.5) for at in (y, x)))


_METHODS = {"bilinear": _bilinear, "nearest": _nearest}


@compiled_op(
    "CropAndResize(image: T, boxes: float32, box_ind: int32, crop_size: int32) -> crops: float32",
    T=REALS,
)
def crop_and_resize(
    images: Tensor,
    boxes: Tensor,
    which: Tensor,
    crop_size: Tensor,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    """Samples each box on a grid whose corners are the box's."""

    def places(axis: int) -> Tensor:
        start, end = boxes[:, axis, None], boxes[:, axis + 2, None]
        last, count = as_float(sizes(images)[axis + 1] - 1), crop_size[axis]
        step = (end - start) * last / as_float(elementwise.maximum(count - 1, 1))
        spread = start * last + count_to(count) * step
        return elementwise.select(count > 1, spread, 0.5 * (start + end) * last)

    y, x = places(0)[:, :, None], places(1)[:, None, :]
    crops = _METHODS[method](lambda y, x: as_float(_pixels(images, which, y, x)), y, x)
    return elementwise.select(_inside(images, y, x), crops, float(extrapolation_value))


@crop_and_resize.shape
def _crop_and_resize_shape(
    images: Spec, boxes: Spec, which: Spec, crop_size: Spec, *, method: str, **_: float
) -> Dims:
    check_choice(method, _METHODS, "CropAndResize's method")
    needed = (*which.ranked(1, "CropAndResize's box_ind"), 4)
    count, _corners = merge_dims(boxes.dims, needed, "CropAndResize's boxes and (box_ind, 4)") or ()
    size = height_and_width(crop_size, "CropAndResize's crop_size")
    return count, *size, image_dims(images, "CropAndResize")[3]


def _reflected(place: Tensor, length: Tensor) -> Tensor:
    place %= 2 * length
    return elementwise.select(place >= length, 2 * length - place - 1, place)


def _wrapped(place: Tensor, length: Tensor) -> Tensor:
    turns = elementwise.floor(abs(place) / elementwise.maximum(length - 1, 1.0))
    beyond = elementwise.select(place > length - 1, place - length * turns, place)
    return elementwise.select(place < 0, place + length * (turns + 1), beyond)


_FILL_MODES = {"REFLECT": _reflected, "WRAP": _wrapped, "NEAREST": lambda place, length: place}
_PROJECTION = "images: dtype, transforms: float32, output_shape: int32"


@compiled_op(
    f"ImageProjectiveTransformV3({_PROJECTION}, fill_value: float32) -> transformed_images: dtype",
    dtype=REALS,
)
def image_projective_transform(
    images: Tensor,
    transforms: Tensor,
    size: Tensor,
    fill_value: Tensor,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Tensor:
    """Each row of transforms, with a 1 appended, is the 3x3 map from new (x, y) to old."""
    batch, height, width, _ = sizes(images)
    matrix = movement.broadcast_to(movement.stop_gradient(transforms), [batch, 8])
    a0, a1, a2, b0, b1, b2, c0, c1 = (matrix[:, entry, None, None] for entry in range(8))
    row, column = count_to(size[0])[:, None], count_to(size[1])
    depth = c0 * column + c1 * row + 1

    def place(scaled: Tensor, length: Tensor) -> Tensor:
        if fill_mode == "CONSTANT":
            return scaled / depth
        return clamped(_FILL_MODES[fill_mode](scaled / depth, length), 0.0, length - 1)

    fill = elementwise.cast_to(movement.stop_gradient(fill_value), images.dtype)

    def read(y: Tensor, x: Tensor) -> Tensor:
        found = _pixels(images, creation.range_(0, batch, 1), y, x)
        found = elementwise.select(_inside(images, y, x), found, fill)
        return found if interpolation == "NEAREST" or found.dtype is float64 else as_float(found)

    y = place(b0 * column + b1 * row + b2, as_float(height))
    x = place(a0 * column + a1 * row + a2, as_float(width))
    sampled = elementwise.cast_to(_METHODS[interpolation.lower()](read, y, x), images.dtype)
    return elementwise.select(elementwise.equal(depth, 0.0)[..., None], fill, sampled)


@composite_op(
    f"ImageProjectiveTransformV2({_PROJECTION}) -> transformed_images: dtype", dtype=REALS
)
def image_projective_transform_v2(
    images: Tensor,
    transforms: Tensor,
    size: Tensor,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Tensor:
    """Fills with zeros."""
    return image_projective_transform(
        images, transforms, size, 0.0, interpolation=interpolation, fill_mode=fill_mode
    )


@image_projective_transform.shape
@image_projective_transform_v2.shape
def _projection_shape(
    images: Spec, transforms: Spec, size: Spec, *fill: Spec, interpolation: str, fill_mode: str
) -> Dims:
    name = "ImageProjectiveTransform"
    check_choice(interpolation, ("NEAREST", "BILINEAR"), f"{name}'s interpolation")
    check_choice(fill_mode, ("CONSTANT", *_FILL_MODES), f"{name}'s fill_mode")
    for value in fill:
        value.ranked(0, f"{name}'s fill_value")
    batch, _, _, channels = image_dims(images, name)
    count, entries = transforms.ranked(2, f"{name}'s transforms")
    if differ(entries, 8) or (differ(count, 1) and differ(count, batch)):
        raise InvalidArgumentError(
            f"{name} needs transforms of shape (1, 8) or ({batch}, 8), not {transforms.dims}."
        )
    return batch, *height_and_width(size, f"{name}'s output_shape"), channels


@composite_op("ExtractImagePatches(images: T) -> patches: T", T=NUMBERS | BOOL)
def extract_image_patches(
    images: Tensor,
    *,
    ksizes: tuple[int, ...],
    strides: tuple[int, ...],
    rates: tuple[int, ...],
    padding: str,
) -> Tensor:
    """What a sliding window covers at each place, flattened into the channels."""
    batch, *lengths, channels = sizes(images)
    borders, picks, counts = [], [], []
    for length, size, stride, rate in zip(
        lengths, ksizes[1:], strides[1:], rates[1:], strict=False
    ):
        span = (size - 1) * rate + 1
        reach = length if padding == "SAME" else length - span + 1
        count = elementwise.maximum((reach + stride - 1) // stride, 0)
        extra = elementwise.maximum((count - 1) * stride + span - length, 0)
        borders.append([extra // 2, extra - extra // 2])
        picks.append(
            creation.range_(0, count, 1)[:, None] * stride + creation.range_(0, span, rate)
        )
        counts.append(count)
    if padding == "SAME":
        images = padding_ops.pad(images, [[0, 0], *borders, [0, 0]])
    blocks = gather.gather(gather.gather(images, picks[1], 2), picks[0], 1)
    shape = [batch, *counts, ksizes[1] * ksizes[2] * channels]
    return movement.reshape(movement.transpose(blocks, [0, 1, 3, 2, 4, 5]), shape)


@extract_image_patches.kernel
def _patches_kernel(images: Array, *, ksizes: tuple[int, ...], **attrs: Any) -> Array:
    patches = unfold(images, _patch_window(images.shape, ksizes, attrs))
    return patches.reshape(*patches.shape[:3], math.prod(patches.shape[3:]))


def _patch_window(dims: Dims, ksizes: tuple[int, ...], attrs: dict[str, Any]) -> Window:
    attrs = attrs | {"dilations": attrs["rates"], "data_format": "NHWC"}
    return conv_window("ExtractImagePatches", dims, (*ksizes[1:3], 1, 1), attrs)


@extract_image_patches.shape
def _patches_shape(images: Spec, *, ksizes: tuple[int, ...], **attrs: Any) -> Dims:
    name = "ExtractImagePatches"
    if len(ksizes) != 4 or min(ksizes) < 1 or (ksizes[0], ksizes[3]) != (1, 1):
        raise InvalidArgumentError(f"{name} needs ksizes like (1, rows, columns, 1), not {ksizes}.")
    dims = images.ranked(4, f"{name}'s images")
    window = _patch_window(dims, ksizes, attrs)
    return dims[0], *window.output, ksizes[1] * ksizes[2] * dims[3]


def _glimpses(name: str, always_around: bool) -> Op:
    """Defines an op whose offsets give the middle of a window always, or only in one mode."""

    @host_op(f"{name}(input: float32, size: int32, offsets: float32) -> glimpse: float32")
    def extract(
        images: Array,
        size: Array,
        offsets: Array,
        *,
        centered: bool = True,
        normalized: bool = True,
        uniform_noise: bool = True,
        noise: str = "uniform",
    ) -> Array:
        """A window of each image, with noise where it reaches outside."""
        extent, around = np.float32(images.shape[1:3]), always_around or (centered and normalized)
        corners = offsets * extent if normalized else offsets
        if centered:
            corners = (corners / 2 if around else corners) + extent / 2
        corners = (corners - around * np.float32(size) / 2).astype(np.int64)
        y = corners[:, 0, None, None] + np.arange(size[0])[:, None]
        x = corners[:, 1, None, None] + np.arange(size[1])
        rows, columns = y.clip(0, images.shape[1] - 1), x.clip(0, images.shape[2] - 1)
        found = images[np.arange(len(images))[:, None, None], rows, columns]
        filler = _noise(noise or ("uniform" if uniform_noise else "gaussian"), images, found.shape)
        return np.where(((y == rows) & (x == columns))[..., None], found, filler)

    @extract.without_gradient().shape
    def shape(images: Spec, size: Spec, offsets: Spec, *, noise: str, **_: bool) -> Dims:
        check_choice(noise, ("", "uniform", "gaussian", "zero"), f"{name}'s noise")
        batch, _height, _width, channels = image_dims(images, name)
        batch, _pair = (
            merge_dims(offsets.dims, (batch, 2), f"{name}'s offsets and (batch, 2)") or ()
        )
        return batch, *height_and_width(size, f"{name}'s size"), channels

    return extract


def _noise(kind: str, images: Array, shape: tuple[int, ...]) -> Any:
    """Values within the range of each image's channels."""
    if kind == "zero":
        return 0
    over: Any = {"axis": (1, 2), "keepdims": True}
    low, high, generator = images.min(**over), images.max(**over), np.random.default_rng()
    if kind == "uniform":
        return low + (high - low) * generator.random(shape)
    return generator.normal(images.mean(**over), images.std(**over), shape).clip(low, high)


extract_glimpse = _glimpses("ExtractGlimpseV2", always_around=False)
legacy_extract_glimpse = _glimpses("ExtractGlimpse", always_around=True)
