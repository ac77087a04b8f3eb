"""Convolutions over sequences, images and volumes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.api.nn._layout import Layout, spatial_axes
from headrace.core import dtypes
from headrace.core.conversion import convert, convert_together
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.graph.scopes import name_scope
from headrace.ops import convolution as ops
from headrace.ops import movement, permuting, sizes


def _attrs(layout: Layout, strides: Any, padding: Any, dilations: Any) -> dict[str, Any]:
    return layout.attrs(strides, padding) | {"dilations": layout.per_axis(dilations, "dilations")}


def _convolve(
    layout: Layout, x: Any, filters: Any, strides: Any, padding: Any, dilations: Any, name: Any
) -> Tensor:
    x, filters = convert_together((x, filters))
    attrs = _attrs(layout, strides, padding, dilations)
    op = ops.conv3d if layout.axes == 3 else ops.conv2d
    filters = movement.expand_dims(filters, 0) if layout.axes == 1 else filters
    return layout.apply_batched(lambda images: op(images, filters, **attrs, name=name), x)


def convolution(
    input: Any,
    filters: Any,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Correlates the input with filters of shape (*window, inputs per group, outputs)."""
    input, filters = convert_together((input, filters))
    layout = Layout.of(
        spatial_axes("convolution", data_format, filters.ndim, input.ndim), data_format
    )
    if input.ndim is not None and input.ndim < layout.axes + 2:
        raise ValueError(
            f"convolution with filters of shape {filters.shape} needs an input of rank "
            f"{layout.axes + 2} or more, but it has shape {input.shape}."
        )
    return _convolve(layout, input, filters, strides, padding, dilations, name or "convolution")


def conv1d(
    input: Any,
    filters: Any,
    stride: Any,
    padding: Any,
    data_format: str | None = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Correlates sequences with filters of shape (width, inputs, outputs)."""
    return _convolve(Layout.of(1, data_format), input, filters, stride, padding, dilations, name)


def conv2d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Correlates images with filters of shape (height, width, inputs per group, outputs)."""
    return _convolve(Layout.of(2, data_format), input, filters, strides, padding, dilations, name)


def conv3d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: str,
    data_format: str | None = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Correlates volumes with filters of shape (depth, height, width, inputs, outputs)."""
    return _convolve(Layout.of(3, data_format), input, filters, strides, padding, dilations, name)


def atrous_conv2d(
    value: Any, filters: Any, rate: int, padding: Any, name: str | None = None
) -> Tensor:
    """`conv2d` with the taps of the filters `rate` apart."""
    return conv2d(value, filters, 1, padding, dilations=rate, name=name)


def _transposed(
    layout: Layout,
    x: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any,
    dilations: Any,
    name: str | None,
) -> Tensor:
    x, filters = convert_together((x, filters))
    attrs, shape = _attrs(layout, strides, padding, dilations), convert(output_shape, dtypes.int32)
    op = ops.conv3d_backprop_input if layout.axes == 3 else ops.conv2d_backprop_input
    if layout.axes == 1:
        filters, start = movement.expand_dims(filters, 0), layout.first_spatial
        shape = movement.concat([shape[:start], [1], shape[start:]], 0)
    return layout.apply(lambda images: op(shape, filters, images, **attrs, name=name), x)


def conv_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of `convolution`, whose filters have shape (*window, outputs, inputs)."""
    shape = convert(output_shape, dtypes.int32)
    layout = Layout.of(spatial_axes("conv_transpose", data_format, shape.shape[0]), data_format)
    return _transposed(layout, input, filters, shape, strides, padding, dilations, name)


def conv1d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv1d`: its gradient for an input of shape `output_shape`."""
    layout = Layout.of(1, data_format)
    return _transposed(layout, input, filters, output_shape, strides, padding, dilations, name)


def conv2d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv2d`: its gradient for an input of shape `output_shape`."""
    layout = Layout.of(2, data_format)
    return _transposed(layout, input, filters, output_shape, strides, padding, dilations, name)


def conv3d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: str = "SAME",
    data_format: str | None = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv3d`: its gradient for an input of shape `output_shape`."""
    layout = Layout.of(3, data_format)
    return _transposed(layout, input, filters, output_shape, strides, padding, dilations, name)


def atrous_conv2d_transpose(
    value: Any, filters: Any, output_shape: Any, rate: int, padding: Any, name: str | None = None
) -> Tensor:
    """The transpose of `atrous_conv2d`."""
    return conv2d_transpose(value, filters, output_shape, 1, padding, dilations=rate, name=name)


def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Correlates each channel alone, with filters of shape (height, width, channels, each)."""
    layout, (x, filter) = Layout.of(2, data_format), convert_together((input, filter))
    attrs, name = _attrs(layout, strides, padding, dilations), name or "depthwise"
    if max(attrs["dilations"]) == 1 or max(attrs["strides"]) > 1 or executing_eagerly():
        return ops.depthwise_conv2d_native(x, filter, **attrs, name=name)

    # A graph may be exported, and TensorFlow's CPU kernel refuses dilations.
    def undilated(parts: Tensor, axes: int, padding: Any) -> Tensor:
        return depthwise_conv2d(parts, filter, 1, padding, data_format, name=name)

    rates = attrs["dilations"][layout.first_spatial :][:2]
    return with_space_to_batch(x, rates, padding, undilated, sizes.sizes(filter), None, data_format)


def depthwise_conv2d_backprop_input(
    input_sizes: Any,
    filter: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Tensor:
    """The gradient of `depthwise_conv2d` for its input."""
    attrs = _attrs(Layout.of(2, data_format), strides, padding, dilations)
    op = ops.depthwise_conv2d_native_backprop_input
    return op(input_sizes, filter, out_backprop, **attrs, name=name)


def depthwise_conv2d_backprop_filter(
    input: Any,
    filter_sizes: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Tensor:
    """The gradient of `depthwise_conv2d` for its filter."""
    attrs = _attrs(Layout.of(2, data_format), strides, padding, dilations)
    op = ops.depthwise_conv2d_native_backprop_filter
    return op(input, filter_sizes, out_backprop, **attrs, name=name)


def separable_conv2d(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """A depthwise convolution, and then a 1x1 convolution that mixes the channels."""
    with name_scope(name or "separable_conv2d"):
        x = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
        pointwise_filter = convert(pointwise_filter, hint=x.dtype)
        pointwise_filter.shape.assert_is_compatible_with([1, 1, None, None])
        return conv2d(x, pointwise_filter, 1, "VALID", data_format)


def with_space_to_batch(
    input: Any,
    dilation_rate: Any,
    padding: Any,
    op: Callable[[Tensor, int, Any], Tensor],
    filter_shape: Any = None,
    spatial_dims: Sequence[int] | None = None,
    data_format: str | None = None,
) -> Tensor:
    """Dilates `op(input, number of spatial axes, padding)`, by applying it to interleaved parts."""
    x, rates = convert(input), sizes.static_ints(convert(dilation_rate))
    start = 2 if data_format is not None and data_format.startswith("NC") else 1
    axes = list(map(operator.index, spatial_dims or range(start, start + len(rates))))
    if min(rates) < 1 or axes != sorted(set(axes)) or len(axes) != len(rates) or axes[0] < 1:
        raise ValueError(
            f"Positive rates need rising axes after the batch, not {rates} and {axes}."
        )
    if max(rates) == 1:
        return op(x, len(rates), padding)
    block = np.ones(axes[-1], np.int32)
    block[np.subtract(axes, 1)] = rates
    paddings, crops = ([[0, 0] for _ in block] for _ in range(2))
    for index, (axis, rate) in enumerate(zip(axes, rates, strict=True)):
        if isinstance(padding, list | tuple):
            before, after = padding[axis]
        elif padding == "VALID":
            before = after = 0
        elif padding == "SAME" and filter_shape is not None:
            total = (filter_shape[index] - 1) * rate
            before, after = total // 2, total - total // 2
        else:
            raise ValueError(
                f"padding is VALID, pairs, or SAME with a filter_shape, not {padding!r}."
            )
        extra = -(sizes.size_along(x, axis) + before + after) % rate
        paddings[axis - 1], crops[axis - 1] = [before, after + extra], [0, extra]
    parts = op(permuting.space_to_batch_nd(x, block, paddings), len(rates), "VALID")
    return permuting.batch_to_space_nd(parts, block, crops)
