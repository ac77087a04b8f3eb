"""Convolutions. Each comes with its two transposes, and the three are each other's gradients."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, INDEX
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Kind, Op
from headrace.core.signature import Attrs
from headrace.core.spec import (
    Array,
    Dim,
    Dims,
    Spec,
    as_shape,
    differ,
    known,
    merge_dims,
    unknown_dims,
)
from headrace.core.tensor import Tensor, spec_of
from headrace.ops import sizes
from headrace.ops.numerics import widened
from headrace.ops.window import (
    Window,
    conv_window,
    fold,
    from_channels_last,
    given_dims,
    ranked_dims,
    to_channels_last,
    unfold,
)


class _Plan(NamedTuple):
    """A convolution as one matrix product for each group of channels."""

    window: Window
    batch: Dim
    groups: Dim
    group_inputs: Dim
    group_outputs: Dim
    output: Dims

    @property
    def positions(self) -> int:
        return self.batch * math.prod(self.window.output)

    @property
    def taps(self) -> int:
        return math.prod(self.window.size)

    def patch_matrices(self, x: Array) -> Array:
        patches = unfold(widened(x), self.window)
        patches = patches.reshape(self.positions, self.taps, self.groups, self.group_inputs)
        dims = self.groups, self.positions, self.taps * self.group_inputs
        return patches.transpose(2, 0, 1, 3).reshape(dims)

    def filter_matrices(self, filters: Array) -> Array:
        return widened(filters).reshape(-1, self.groups, self.group_outputs).swapaxes(0, 1)

    def output_matrices(self, y: Array) -> Array:
        y = to_channels_last(widened(y), self.window)
        return y.reshape(self.positions, self.groups, self.group_outputs).swapaxes(0, 1)


def _plan(name: str, x: Dims, filters: Dims, attrs: Attrs, y: Dims | None = None) -> _Plan:
    """Checks the shapes of the input, the filter and, for a gradient, the output."""
    window = conv_window(name, x, filters, attrs)
    batch, channels = window.batch_and_channels(x)
    *_, inputs, outputs = filters
    if any(size < 1 for size in filters):
        raise InvalidArgumentError(f"{name} cannot use an empty filter, of shape {filters}.")
    if name.startswith("Depthwise"):
        groups, inputs, outputs = inputs, 1, inputs * outputs
    else:
        groups = channels // inputs
    if groups < 1 or differ(groups * inputs, channels):
        raise InvalidArgumentError(
            f"{name} has a filter for {filters[-2]} input channels, of shape {filters}, but the "
            f"input has {channels} channels, with shape {x} and format {attrs['data_format']}."
        )
    if differ(outputs % groups, 0):
        raise InvalidArgumentError(
            f"{name} cannot share {outputs} output channels among the {groups} groups that an "
            f"input of shape {x} and a filter of shape {filters} make."
        )
    output = window.image_dims(batch, window.output, outputs)
    merge_dims(output, y, f"The convolution's output and {name}'s out_backprop")
    return _Plan(window, batch, groups, inputs, outputs // groups, output)


def _forward(name: str, x: Array, filters: Array, **attrs: Any) -> Array:
    plan = _plan(name, x.shape, filters.shape, attrs)
    y = (plan.patch_matrices(x) @ plan.filter_matrices(filters)).swapaxes(0, 1)
    y = y.reshape(plan.batch, *plan.window.output, plan.groups * plan.group_outputs)
    return from_channels_last(y, plan.window)


def _to_input(name: str, shape: Array, filters: Array, grad: Array, **attrs: Any) -> Array:
    specs = (spec_of(array, dtypes.as_dtype(array.dtype)) for array in (shape, filters, grad))
    plan = _plan(name, _to_input_shape(name, *specs, **attrs), filters.shape, attrs, grad.shape)
    window = plan.window
    patches = plan.output_matrices(grad) @ plan.filter_matrices(filters).swapaxes(1, 2)
    patches = patches.reshape(plan.groups, plan.positions, plan.taps, plan.group_inputs)
    dims = plan.batch, *window.output, *window.size, plan.groups * plan.group_inputs
    return fold(patches.transpose(1, 2, 0, 3).reshape(dims), window)


def _to_filter(name: str, x: Array, shape: Array, grad: Array, **attrs: Any) -> Array:
    dims = given_dims(name, "filter_sizes", spec_of(shape, dtypes.int32), attrs)
    plan = _plan(name, x.shape, dims, attrs, grad.shape)
    filters = plan.patch_matrices(x).swapaxes(1, 2) @ plan.output_matrices(grad)
    return filters.swapaxes(0, 1).reshape(dims)


def _forward_shape(name: str, x: Spec, filters: Spec, **attrs: Any) -> Dims:
    dims = ranked_dims(name, "input", x, attrs), ranked_dims(name, "filter", filters, attrs)
    return _plan(name, *dims, attrs).output


def _to_input_shape(name: str, shape: Spec, filters: Spec, grad: Spec, **attrs: Any) -> Dims:
    filter_dims = ranked_dims(name, "filter", filters, attrs)
    grad_dims = ranked_dims(name, "out_backprop", grad, attrs)
    if name == "Conv2DBackpropInput" and shape.dims == (2,):
        # The height and width alone are enough.
        window = conv_window(name, unknown_dims(4), filter_dims, attrs)
        dims = window.image_dims(grad_dims[0], as_shape(shape.sizes() or (), name), filter_dims[2])
    else:
        dims = given_dims(name, "input_sizes", shape, attrs)
    _plan(name, dims, filter_dims, attrs, grad_dims)
    return (dims[0] if known(dims[0]) else grad_dims[0]), *dims[1:]


def _to_filter_shape(name: str, x: Spec, shape: Spec, grad: Spec, **attrs: Any) -> Dims:
    dims = given_dims(name, "filter_sizes", shape, attrs)
    _plan(
        name,
        ranked_dims(name, "input", x, attrs),
        dims,
        attrs,
        ranked_dims(name, "out_backprop", grad, attrs),
    )
    return dims


def _family(
    names: tuple[str, str, str], attributes: Callable[..., None], shape_type: str = "int32"
) -> tuple[Op, Op, Op]:
    """Defines a convolution and its gradients, with the keywords of `attributes` as theirs."""

    def define(
        name: str, inputs: str, kernel: Callable[..., Array], rule: Callable[..., Dims]
    ) -> Op:
        types: dict[str, Any] = {"T": FLOATS | {dtypes.int32}}
        if "Tshape" in inputs:
            types["Tshape"] = INDEX
        op = Op(Kind.CORE, f"{name}({inputs}) -> output: T", attributes, compiled_from=0, **types)
        op.kernel(partial(kernel, name))
        op.shape(partial(rule, name))
        return op

    forward = define(names[0], "input: T, filter: T", _forward, _forward_shape)
    to_input = define(
        names[1],
        f"input_sizes: {shape_type}, filter: T, out_backprop: T",
        _to_input,
        _to_input_shape,
    )
    to_filter = define(
        names[2], "input: T, filter_sizes: int32, out_backprop: T", _to_filter, _to_filter_shape
    )

    @forward.gradient("input")
    def _(grad: Tensor, y: Tensor, x: Tensor, filters: Tensor, **attrs: Any) -> Tensor:
        return to_input(sizes.shape_of(x), filters, grad, **attrs)

    @forward.gradient("filter")
    def _(grad: Tensor, y: Tensor, x: Tensor, filters: Tensor, **attrs: Any) -> Tensor:
        return to_filter(x, sizes.shape_of(filters), grad, **attrs)

    @to_input.gradient("filter")
    def _(
        grad: Tensor, x: Tensor, shape: Tensor, filters: Tensor, y: Tensor, **attrs: Any
    ) -> Tensor:
        return to_filter(grad, sizes.shape_of(filters), y, **attrs)

    @to_input.gradient("out_backprop")
    def _(
        grad: Tensor, x: Tensor, shape: Tensor, filters: Tensor, y: Tensor, **attrs: Any
    ) -> Tensor:
        return forward(grad, filters, **attrs)

    @to_filter.gradient("input")
    def _(
        grad: Tensor, filters: Tensor, x: Tensor, shape: Tensor, y: Tensor, **attrs: Any
    ) -> Tensor:
        return to_input(sizes.shape_of(x), grad, y, **attrs)

    @to_filter.gradient("out_backprop")
    def _(
        grad: Tensor, filters: Tensor, x: Tensor, shape: Tensor, y: Tensor, **attrs: Any
    ) -> Tensor:
        return forward(x, grad, **attrs)

    return forward, to_input, to_filter


def _conv2d(
    *,
    strides: tuple[int, ...],
    padding: str,
    use_cudnn_on_gpu: bool = True,
    explicit_paddings: tuple[int, ...] = (),
    data_format: str = "NHWC",
    dilations: tuple[int, ...] = (1, 1, 1, 1),
) -> None:
    """Correlation of images with a filter of shape (height, width, inputs per group, outputs)."""


def _conv3d(
    *,
    strides: tuple[int, ...],
    padding: str,
    data_format: str = "NDHWC",
    dilations: tuple[int, ...] = (1, 1, 1, 1, 1),
) -> None:
    """Correlation of volumes with a filter of shape (*window, inputs per group, outputs)."""


def _depthwise(
    *,
    strides: tuple[int, ...],
    padding: str,
    explicit_paddings: tuple[int, ...] = (),
    data_format: str = "NHWC",
    dilations: tuple[int, ...] = (1, 1, 1, 1),
) -> None:
    """Correlation of each channel with its own filters: (height, width, channels, multiplier)."""


conv2d, conv2d_backprop_input, conv2d_backprop_filter = _family(
    ("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"), _conv2d
)
conv3d, conv3d_backprop_input, conv3d_backprop_filter = _family(
    ("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"), _conv3d, shape_type="Tshape"
)
(
    depthwise_conv2d_native,
    depthwise_conv2d_native_backprop_input,
    depthwise_conv2d_native_backprop_filter,
) = _family(
    (
        "DepthwiseConv2dNative",
        "DepthwiseConv2dNativeBackpropInput",
        "DepthwiseConv2dNativeBackpropFilter",
    ),
    _depthwise,
)
