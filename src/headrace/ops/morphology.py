"""Greyscale dilation."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.spec import Dims, Spec, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, gather, movement, sizes
from headrace.ops.images import clamped, compiled_op
from headrace.ops.window import conv_window


@compiled_op("Dilation2D(input: T, filter: T) -> output: T", T=dtypes.REALS)
def dilation_2d(
    images: Tensor,
    weights: Tensor,
    *,
    strides: tuple[int, ...],
    rates: tuple[int, ...],
    padding: str,
) -> Tensor:
    """The largest sum of a pixel and its weight in each window. Padding takes no part."""
    batch, height, width, channels = sizes.sizes(images)
    rows, rows_inside = _covered(
        height, sizes.size_along(weights, 0), strides[1], rates[1], padding
    )
    columns, inside = _covered(width, sizes.size_along(weights, 1), strides[2], rates[2], padding)
    # The axes are batch, output row, filter row, output column, filter column and channel.
    sums = gather.gather(gather.gather(images, columns, 2), rows, 1) + weights[:, None]
    lowest = convert(np.array(images.dtype.min, images.dtype.numpy))
    sums = elementwise.select((rows_inside[..., None, None] & inside)[..., None], sums, lowest)
    (down, tall), (across, wide) = sizes.sizes(rows), sizes.sizes(columns)
    shape = [batch, down, across, channels, tall * wide]
    sums = movement.reshape(movement.transpose(sums, [0, 1, 3, 5, 2, 4]), shape)
    # Unlike Max, this gives the whole gradient to one of several equal sums.
    return gather.gather(sums, OPS["ArgMax"](sums, 4), 4, batch_dims=4)


def _covered(length: Any, size: Any, stride: int, rate: int, padding: str) -> tuple[Tensor, Tensor]:
    """For each window and tap along one axis: the nearest pixel, and whether the tap is on it."""
    span = (size - 1) * rate + 1
    reach = length if padding == "SAME" else length - span + 1
    count = elementwise.maximum((reach + stride - 1) // stride, 0)
    before = elementwise.maximum((count - 1) * stride + span - length, 0) // 2
    taps = creation.range_(0, count, 1)[:, None] * stride + creation.range_(0, span, rate) - before
    nearest = clamped(taps, 0, length - 1)
    return nearest, elementwise.equal(taps, nearest)


@dilation_2d.shape
def _dilation_shape(images: Spec, weights: Spec, **attrs: Any) -> Dims:
    dims, size = images.ranked(4, "Dilation2D's input"), weights.ranked(3, "Dilation2D's filter")
    channels = merge_dims(dims[3:], size[2:], "The channels of Dilation2D's input and filter")
    attrs |= {"dilations": attrs["rates"], "data_format": "NHWC"}
    window = conv_window("Dilation2D", dims, (*size[:2], 1, 1), attrs)
    return dims[0], *window.output, *(channels or ())
