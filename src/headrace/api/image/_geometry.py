"""Flips, turns, crops and pads, which move pixels without changing them."""

from __future__ import annotations

from functools import partial
from typing import Any

from headrace.api.image._common import at_least, image_or_batch, require, whole_number
from headrace.api.top.control_flow import switch_case
from headrace.core import dtypes
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import elementwise, movement, slicing, warping
from headrace.ops import padding as padding_ops
from headrace.ops.sizes import sizes, static_rank


def flip_left_right(image: Any) -> Tensor:
    """Reverses the width axis of an image or a batch."""
    image = image_or_batch(image, "flip_left_right", needs_rank=False)
    return slicing.reverse(image, [-2], name="flip_left_right")


def flip_up_down(image: Any) -> Tensor:
    """Reverses the height axis of an image or a batch."""
    image = image_or_batch(image, "flip_up_down", needs_rank=False)
    return slicing.reverse(image, [-3], name="flip_up_down")


def transpose(image: Any, name: str | None = None) -> Tensor:
    """Swaps height and width."""
    image = image_or_batch(image, "transpose")
    order = [1, 0, 2] if image.shape.rank == 3 else [0, 2, 1, 3]
    return movement.transpose(image, order, name=name)


def rot90(image: Any, k: Any = 1, name: str | None = None) -> Tensor:
    """Turns anticlockwise by k quarters."""

    def turned(quarters: int) -> Tensor:
        flipped = slicing.reverse(image, [[], [-2], [-3, -2], [-3]][quarters])
        return transpose(flipped) if quarters % 2 else flipped

    with name_scope(name or "rot90"):
        image, k = image_or_batch(image, "rot90"), convert(k, dtypes.int32)
        k.shape.assert_has_rank(0)
        if isinstance(quarters := whole_number(k) % 4, Tensor):
            return switch_case(quarters, [partial(turned, count) for count in range(4)])
        return turned(quarters)


def _cropped(images: Tensor, top: Any, left: Any, height: Any, width: Any) -> Tensor:
    outer = static_rank(images) - 3
    return slicing.slice_(images, [*[0] * outer, top, left, 0], [*[-1] * outer, height, width, -1])


def central_crop(image: Any, central_fraction: Any) -> Tensor:
    """Keeps this fraction of the height and of the width, around the middle."""
    with name_scope("central_crop"):
        image = image_or_batch(image, "central_crop")
        fraction = central_fraction
        if is_tensor_like(fraction):
            fraction = elementwise.cast_to(convert(fraction), dtypes.float64)
            fraction = (
                fraction if (value := fraction.settled_spec.constant) is None else value.item()
            )
        require((fraction > 0) & (fraction <= 1), "A fraction is in (0, 1].", fraction=fraction)

        def margin(length: Any) -> Any:
            if not isinstance(length, Tensor) and not isinstance(fraction, Tensor):
                return int((length - length * fraction) / 2)
            length = elementwise.cast_to(convert(length), dtypes.float64)
            return elementwise.cast_to((length - length * fraction) / 2, dtypes.int32)

        height, width, _ = sizes(image)[-3:]
        top, left = margin(height), margin(width)
        return _cropped(image, top, left, height - 2 * top, width - 2 * left)


def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """The rectangle of the target size whose top left corner is at the offsets."""
    with name_scope("crop_to_bounding_box"):
        image = image_or_batch(image, "crop_to_bounding_box")
        box = list(map(whole_number, (offset_height, offset_width, target_height, target_width)))
        for offset, target, length in zip(box[:2], box[2:], sizes(image)[-3:-1], strict=True):
            found = {"offset": offset, "target": target}
            require((offset >= 0) & (target > 0), "The box is empty or starts outside.", **found)
            require(offset + target <= length, "The box ends outside.", **found, size=length)
        return _cropped(image, *box)


def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """Puts the image at the offsets, on zeros of the target size."""
    with name_scope("pad_to_bounding_box"):
        image = image_or_batch(image, "pad_to_bounding_box")
        box = list(map(whole_number, (offset_height, offset_width, target_height, target_width)))
        borders = [[0, 0]] * (static_rank(image) - 3)
        for offset, target, length in zip(box[:2], box[2:], sizes(image)[-3:-1], strict=True):
            found = {"offset": offset, "size": length, "target": target}
            require(offset >= 0, "The image starts outside the box.", **found)
            require(offset + length <= target, "The image ends outside the box.", **found)
            borders.append([offset, target - offset - length])
        padded = padding_ops.pad(image, [*borders, [0, 0]])
        static = [None if isinstance(target, Tensor) else target for target in box[2:]]
        padded.set_shape([*image.shape[:-3], *static, image.shape[-1]])
        return padded


def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Tensor:
    """Reaches the target size by cutting off, or adding zeros, equally on both sides."""
    with name_scope("resize_image_with_crop_or_pad"):
        image = image_or_batch(image, "resize_with_crop_or_pad")
        targets = whole_number(target_height), whole_number(target_width)
        starts, lengths, offsets = [], [], []
        for target, length in zip(targets, sizes(image)[-3:-1], strict=True):
            require(target > 0, "The target size must be positive.", target=target)
            excess = at_least(length - target, 0)
            starts.append(excess // 2)
            lengths.append(length - excess)
            offsets.append(at_least(target - length, 0) // 2)
        top, left = offsets
        return pad_to_bounding_box(_cropped(image, *starts, *lengths), top, left, *targets)


def extract_patches(
    images: Any, sizes: Any, strides: Any, rates: Any, padding: str, name: str | None = None
) -> Tensor:
    """What a sliding window covers at each place, flattened into the channels."""
    sizes, strides, rates = (tuple(map(int, values)) for values in (sizes, strides, rates))
    return warping.extract_image_patches(
        images, ksizes=sizes, strides=strides, rates=rates, padding=padding, name=name
    )


def extract_glimpse(
    input: Any,
    size: Any,
    offsets: Any,
    centered: bool = True,
    normalized: bool = True,
    noise: str = "uniform",
    name: str | None = None,
) -> Tensor:
    """A window of each image. What lies outside is "uniform", "gaussian" or "zero" noise."""
    options: Any = {"centered": centered, "normalized": normalized, "noise": noise}
    return warping.extract_glimpse(input, size, offsets, uniform_noise=False, name=name, **options)
