"""tf.compat.v1.image. Its resizing measures from the corners of pixels, and not their centres."""

from __future__ import annotations

from typing import Any

from headrace.api.compat.v1._inheriting import inherit
from headrace.api.image import _boxes
from headrace.api.image._boxes import Crop, crop_attrs
from headrace.api.image._resizing import Resampler, letterboxed, resized
from headrace.api.math._wrapping import described
from headrace.core.op import Op
from headrace.core.tensor import Tensor
from headrace.ops import boxes as box_ops
from headrace.ops import resize as resize_ops
from headrace.ops import warping

__all__ = [
    "ResizeMethod",
    "draw_bounding_boxes",
    "extract_glimpse",
    "resize",
    "resize_area",
    "resize_bicubic",
    "resize_bilinear",
    "resize_image_with_pad",
    "resize_images",
    "resize_nearest_neighbor",
    "sample_distorted_bounding_box",
]


class ResizeMethod:
    """The numbers that `resize` takes as its method."""

    BILINEAR = 0
    NEAREST_NEIGHBOR = 1
    BICUBIC = 2
    AREA = 3


_METHODS = {
    (ResizeMethod.BILINEAR, "bilinear"): resize_ops.resize_bilinear,
    (ResizeMethod.NEAREST_NEIGHBOR, "nearest"): resize_ops.resize_nearest_neighbor,
    (ResizeMethod.BICUBIC, "bicubic"): resize_ops.resize_bicubic,
    (ResizeMethod.AREA, "area"): resize_ops.resize_area,
}


def _resampler(method: Any, align_corners: bool) -> Resampler:
    op = next((op for names, op in _METHODS.items() if method in names), None)
    if op is None:
        raise ValueError(f"The resize method {method!r} is not one of {list(_METHODS)}.")

    def resample(images: Tensor, size: Tensor) -> Tensor:
        if size.settled_spec.ints() == tuple(images.shape[1:3]):
            return images
        return op(images, size, align_corners=align_corners)

    return resample


def resize(
    images: Any,
    size: Any,
    method: Any = ResizeMethod.BILINEAR,
    align_corners: bool = False,
    preserve_aspect_ratio: bool = False,
    name: str | None = None,
) -> Tensor:
    """Images at a new (height, width). Those that have it already keep their dtype."""
    return resized(_resampler(method, align_corners), images, size, preserve_aspect_ratio, name)


resize_images = resize


def resize_image_with_pad(
    image: Any,
    target_height: Any,
    target_width: Any,
    method: Any = ResizeMethod.BILINEAR,
    align_corners: bool = False,
) -> Tensor:
    """Resizes without distortion to fit the target, and fills the rest with zeros."""
    return letterboxed(_resampler(method, align_corners), image, target_height, target_width)


def _interpolation(public_name: str, op: Op) -> Any:
    def function(
        images: Any,
        size: Any,
        align_corners: bool = False,
        name: str | None = None,
        half_pixel_centers: bool = False,
    ) -> Tensor:
        return op(
            images,
            size,
            align_corners=align_corners,
            half_pixel_centers=half_pixel_centers,
            name=name,
        )

    return described(
        function, f"compat.v1.image.{public_name}", "A batch at a new (height, width)."
    )


resize_bilinear = _interpolation("resize_bilinear", resize_ops.resize_bilinear)
resize_bicubic = _interpolation("resize_bicubic", resize_ops.resize_bicubic)
resize_nearest_neighbor = _interpolation(
    "resize_nearest_neighbor", resize_ops.resize_nearest_neighbor
)


def resize_area(
    images: Any, size: Any, align_corners: bool = False, name: str | None = None
) -> Tensor:
    """A batch at a new (height, width), each pixel the mean of the area that it covers."""
    return resize_ops.resize_area(images, size, align_corners=align_corners, name=name)


def extract_glimpse(
    input: Any,
    size: Any,
    offsets: Any,
    centered: bool = True,
    normalized: bool = True,
    uniform_noise: bool = True,
    name: str | None = None,
) -> Tensor:
    """A window around a point of each image, with noise where it reaches outside."""
    options: Any = {"centered": centered, "normalized": normalized, "uniform_noise": uniform_noise}
    return warping.legacy_extract_glimpse(input, size, offsets, noise="", name=name, **options)


def sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: Any = None,
    seed2: Any = None,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> Crop:
    """A random crop that covers enough of some box. The two seeds go to the op as they are."""
    attrs = crop_attrs(aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes)
    attrs |= {"seed": seed or 0, "seed2": seed2 or 0, "name": name}
    inputs = image_size, bounding_boxes, min_object_covered
    return Crop(*box_ops.sample_distorted_bounding_box(*inputs, **attrs))


def draw_bounding_boxes(
    images: Any, boxes: Any, name: str | None = None, colors: Any = None
) -> Tensor:
    """Outlines each image's boxes, in these colours or else in a standard sequence of them."""
    return _boxes.draw_bounding_boxes(images, boxes, colors, name)


__getattr__ = inherit(
    __name__,
    {
        "crop_and_resize": """image.crop_and_resize image boxes box_ind>box_indices crop_size method
            extrapolation_value name box_indices""",
        "extract_image_patches": """image.extract_patches images ksizes>sizes strides rates padding
            name sizes""",
        "resize_image_with_crop_or_pad": "image.resize_with_crop_or_pad",
        "transpose_image": "image.transpose",
    },
)
