"""Resizing, by any method."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from headrace.api.image._common import image_or_batch, require, whole_number
from headrace.api.image._geometry import pad_to_bounding_box
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.state import using_stack
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import elementwise, movement, warping
from headrace.ops import resize as resize_ops
from headrace.ops.images import as_float
from headrace.ops.sizes import shape_of, sizes

# Gives a batch of images a new (height, width).
Resampler = Callable[[Tensor, Tensor], Tensor]


class ResizeMethod:
    """The names that `resize` takes as its method."""

    AREA = "area"
    BICUBIC = "bicubic"
    BILINEAR = "bilinear"
    GAUSSIAN = "gaussian"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"
    MITCHELLCUBIC = "mitchellcubic"
    NEAREST_NEIGHBOR = "nearest"


def _resampler(method: str, antialias: bool) -> Resampler:
    match method:
        case "nearest":
            return partial(resize_ops.resize_nearest_neighbor, half_pixel_centers=True)
        case "area":
            return resize_ops.resize_area
        case "bilinear" | "bicubic" if not antialias:
            op = resize_ops.resize_bilinear if method == "bilinear" else resize_ops.resize_bicubic
            return partial(op, half_pixel_centers=True)
        case "bilinear" | "bicubic":
            return partial(_filtered, "triangle" if method == "bilinear" else "keyscubic", True)
        case "gaussian" | "lanczos3" | "lanczos5" | "mitchellcubic":
            return partial(_filtered, method, bool(antialias))
    known = [value for name, value in vars(ResizeMethod).items() if name.isupper()]
    raise ValueError(f"The resize method {method!r} is not one of {known}.")


def _filtered(kernel: str, antialias: bool, images: Tensor, size: Tensor) -> Tensor:
    scale = as_float(size) / as_float(shape_of(images)[1:3])
    return resize_ops.scale_and_translate(
        images, size, scale, [0.0, 0.0], kernel_type=kernel, antialias=antialias
    )


def _layout(formula: Callable[..., list[Tensor]], *lengths: Any) -> list[Any]:
    """Whole numbers from float32 arithmetic on lengths, done at once if these are static."""

    def compute() -> list[Any]:
        results = formula(*map(as_float, lengths))
        return [whole_number(elementwise.cast_to(result, dtypes.int32)) for result in results]

    if any(isinstance(length, Tensor) for length in lengths):
        return compute()
    with using_stack():
        return compute()


def _fitting(height: Tensor, width: Tensor, rows: Tensor, columns: Tensor) -> list[Tensor]:
    scale = elementwise.minimum(rows / height, columns / width)
    return [elementwise.maximum(elementwise.round(scale * side), 1.0) for side in (height, width)]


def _letterbox(height: Tensor, width: Tensor, rows: Tensor, columns: Tensor) -> list[Tensor]:
    ratio = elementwise.maximum(width / columns, height / rows)
    height, width = height / ratio, width / ratio
    return [height, width, (rows - height) / 2, (columns - width) / 2]


def resized(
    resample: Resampler, images: Any, size: Any, keep_aspect: bool, name: str | None
) -> Tensor:
    """Applies a resampler to a batch or to a single image."""
    with name_scope(name or "resize"):
        images = convert(images)
        if images.shape.rank not in (3, 4):
            raise ValueError(
                f"resize needs images of rank 3 or 4, but they have shape {images.shape}. If that "
                "comes from decode_image, pass it expand_animations=False."
            )
        try:
            size = convert(size, dtypes.int32)
            size.shape.assert_is_compatible_with([2])
        except (TypeError, ValueError):
            raise ValueError(f"size must be an int32 height and width, not {size!r}.") from None
        if keep_aspect:
            box = whole_number(size[0]), whole_number(size[1])
            size = convert(_layout(_fitting, *sizes(images)[-3:-1], *box))
        if images.shape.rank == 4:
            return resample(images, size)
        return movement.squeeze(resample(movement.expand_dims(images, 0), size), squeeze_dims=(0,))


def letterboxed(resample: Resampler, image: Any, target_height: Any, target_width: Any) -> Tensor:
    with name_scope("resize_image_with_pad"):
        image = image_or_batch(image, "resize_with_pad")
        box = whole_number(target_height), whole_number(target_width)
        for target in box:
            require(target > 0, "The target size must be positive.", target=target)
        *size, top, left = _layout(_letterbox, *sizes(image)[-3:-1], *box)
        return pad_to_bounding_box(resized(resample, image, size, False, None), top, left, *box)


def resize(
    images: Any,
    size: Any,
    method: str = ResizeMethod.BILINEAR,
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """An image or a batch at a new (height, width): float32, except by the method "nearest".

    With `preserve_aspect_ratio` the result is the largest that fits in `size`. With `antialias`,
    shrinking averages over all that a new pixel covers.
    """
    return resized(_resampler(method, antialias), images, size, preserve_aspect_ratio, name)


def resize_with_pad(
    image: Any,
    target_height: Any,
    target_width: Any,
    method: str = ResizeMethod.BILINEAR,
    antialias: bool = False,
) -> Tensor:
    """Resizes without distortion to fit the target, and fills the rest with zeros."""
    return letterboxed(_resampler(method, antialias), image, target_height, target_width)


def crop_and_resize(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """Box i of image box_indices[i], at one size. A box is (y1, x1, y2, x2), from 0 to 1."""
    options: Any = {"method": method, "extrapolation_value": float(extrapolation_value)}
    return warping.crop_and_resize(image, boxes, box_indices, crop_size, name=name, **options)
