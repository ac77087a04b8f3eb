"""Edges, and measures of noise and of likeness."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.api.image._color import convert_image_dtype
from headrace.api.image._common import image_or_batch, require
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import elementwise, movement, padding, pooling, reductions, softmax
from headrace.ops.images import as_float, count_to
from headrace.ops.sizes import shape_of, size_along

_EACH_IMAGE = [-3, -2, -1]


def _differences(images: Tensor) -> tuple[Tensor, Tensor]:
    return images[..., 1:, :, :] - images[..., :-1, :, :], images[..., 1:, :] - images[..., :-1, :]


def _batch(image: Any) -> Tensor:
    image = convert(image)
    if image.shape.rank != 4:
        raise ValueError(f"A batch of images has rank 4, but this has shape {image.shape}.")
    return image


def image_gradients(image: Any) -> tuple[Tensor, Tensor]:
    """Each pixel's step to the one below and to the one on its right, 0 at the edges."""
    down, across = _differences(_batch(image))
    return (
        padding.pad(down, [[0, 0], [0, 1], [0, 0], [0, 0]]),
        padding.pad(across, [[0, 0], [0, 0], [0, 1], [0, 0]]),
    )


def sobel_edges(image: Any) -> Tensor:
    """The responses of a batch to Sobel's two filters, as (dy, dx) in a new last axis."""
    x = padding.mirror_pad(_batch(image), [[0, 0], [1, 1], [1, 1], [0, 0]], mode="REFLECT")
    down, across = x[:, 2:] - x[:, :-2], x[:, :, 2:] - x[:, :, :-2]
    dy = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
    dx = across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]
    return movement.pack([dy, dx], axis=-1)


def total_variation(images: Any, name: str | None = None) -> Tensor:
    """For each image, the sum of the absolute differences between neighbouring pixels."""
    with name_scope(name or "total_variation"):
        images = image_or_batch(images, "total_variation")
        if images.dtype.is_integer and images.dtype.size < 4:
            images = elementwise.cast_to(images, dtypes.int32)
        down, across = (reductions.sum(abs(steps), _EACH_IMAGE) for steps in _differences(images))
        return down + across


def _compared(a: Any, b: Any, max_val: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Two sets of images of one size and their range of values, all on the scale of floats."""
    a, b = convert(a), convert(b)
    a.shape.with_rank_at_least(3)[-3:].assert_is_compatible_with(b.shape.with_rank_at_least(3)[-3:])
    if not (a.shape[-3:].is_fully_defined() and b.shape[-3:].is_fully_defined()):
        same = reductions.all(elementwise.equal(shape_of(a)[-3:], shape_of(b)[-3:]), 0)
        require(same, "The images differ in size.", a=shape_of(a), b=shape_of(b))
    peak = elementwise.cast_to(convert(max_val), a.dtype)
    a, b, peak = (convert_image_dtype(x, dtypes.float32) for x in (a, b, peak))
    return a, b, peak


def psnr(a: Any, b: Any, max_val: Any, name: str | None = None) -> Tensor:
    """The peak signal-to-noise ratio of each pair, in decibels. max_val is the range of values."""
    with name_scope(name or "PSNR"):
        a, b, peak = _compared(a, b, max_val)
        error = reductions.mean(elementwise.squared_difference(a, b), _EACH_IMAGE)
        return (2 * elementwise.log(peak) - elementwise.log(error)) * float(10 / np.log(10))


def _as_batch(images: Tensor) -> Tensor:
    return movement.reshape(images, movement.concat([[-1], shape_of(images)[-3:]], 0))


def _as_before(batch: Tensor, images: Tensor) -> Tensor:
    """Undoes `_as_batch` on a batch that was made from these images."""
    shape = movement.concat([shape_of(images)[:-3], shape_of(batch)[1:]], 0)
    return movement.reshape(batch, shape)


def _similarity(
    a: Tensor, b: Tensor, peak: Tensor, size: Any, sigma: Any, k1: float, k2: float
) -> tuple[Tensor, Tensor]:
    """Maps of how alike the brightness is, and of how alike contrast and structure are."""
    large = reductions.all(shape_of(a)[-3:-1] >= size, 0)
    require(large, "The images are smaller than the filter.", shape=shape_of(a), filter_size=size)
    offsets = (count_to(size) - as_float(size - 1) / 2) / as_float(sigma)
    bell = softmax.softmax(-0.5 * offsets * offsets)[:, None, None]

    def blurred(images: Tensor) -> Tensor:
        batch = _as_batch(images)
        taps = movement.broadcast_to(bell, [size, size_along(batch, 3), 1])
        for weights in taps[:, None], taps[None]:
            batch = OPS["DepthwiseConv2dNative"](batch, weights, strides=(1,) * 4, padding="VALID")
        return _as_before(batch, images)

    mean_a, mean_b, c1, c2 = blurred(a), blurred(b), (k1 * peak) ** 2, (k2 * peak) ** 2
    product, squares = 2 * mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    structure = (2 * blurred(a * b) - product + c2) / (blurred(a * a + b * b) - squares + c2)
    return (product + c1) / (squares + c1), structure


def ssim(
    img1: Any,
    img2: Any,
    max_val: Any,
    filter_size: Any = 11,
    filter_sigma: Any = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    return_index_map: bool = False,
) -> Tensor:
    """The structural similarity (Wang and others, 2004) of each pair, or its map over windows."""
    with name_scope("SSIM"):
        compared = _compared(img1, img2, max_val)
        brightness, structure = _similarity(*compared, filter_size, filter_sigma, k1, k2)
        return reductions.mean(brightness * structure, -1 if return_index_map else _EACH_IMAGE)


def _halved(images: Tensor) -> Tensor:
    # A window that hangs over the edge is averaged over the pixels that it has.
    window = 1, 2, 2, 1
    batch = pooling.avg_pool(_as_batch(images), ksize=window, strides=window, padding="SAME")
    return _as_before(batch, images)


def ssim_multiscale(
    img1: Any,
    img2: Any,
    max_val: Any,
    power_factors: Sequence[float] = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333),
    filter_size: Any = 11,
    filter_sigma: Any = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
) -> Tensor:
    """Structural similarity at ever halved sizes, each raised to its power and all multiplied."""
    with name_scope("MS-SSIM"):
        a, b, peak = _compared(img1, img2, max_val)
        scores = []
        for level in range(len(power_factors)):
            if level:
                a, b = _halved(a), _halved(b)
            brightness, structure = _similarity(a, b, peak, filter_size, filter_sigma, k1, k2)
            alike = brightness * structure if level == len(power_factors) - 1 else structure
            scores.append(OPS["Relu"](reductions.mean(alike, [-3, -2])))
        weighted = movement.pack(scores, axis=-1) ** list(power_factors)
        return reductions.mean(reductions.prod(weighted, -1), -1)
