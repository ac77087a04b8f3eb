"""The geometry of a window that slides over images of any rank. Defines no op."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from headrace.core.errors import InvalidArgumentError, UnimplementedError
from headrace.core.signature import Attrs
from headrace.core.spec import Array, Dim, Dims, Spec, as_shape, differ, larger, unknown_dims

_FORMATS = {2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


class Window(NamedTuple):
    """Every field but the first has an entry for each spatial axis.

    Output position i covers the input positions `i * stride - before + j * dilation`, for j below
    `size`. Those outside the input are padding.
    """

    channels_first: bool
    input: Dims
    size: Dims
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Dims
    after: Dims
    output: Dims

    def batch_and_channels(self, dims: Dims) -> tuple[Dim, Dim]:
        return dims[0], dims[1 if self.channels_first else -1]

    def image_dims(self, batch: Dim, spatial: Dims, channels: Dim) -> Dims:
        return (batch, channels, *spatial) if self.channels_first else (batch, *spatial, channels)


def conv_window(op_name: str, input_dims: Dims, filter_dims: Dims, attrs: Attrs) -> Window:
    """The window of a convolution or of either of its gradients."""
    dilations = _per_spatial_axis(op_name, "dilations", attrs)
    return _slide(op_name, input_dims, filter_dims[:-2], dilations, attrs)


def pool_window(op_name: str, input_dims: Dims, attrs: Attrs) -> Window:
    """The window of a pooling op or of its gradient."""
    size = _per_spatial_axis(op_name, "ksize", attrs)
    window = _slide(op_name, input_dims, size, (1,) * len(size), attrs)
    if attrs["padding"] == "EXPLICIT" and any(
        max(pads) >= extent for extent, *pads in zip(size, window.before, window.after, strict=True)
    ):
        raise InvalidArgumentError(
            f"{op_name} needs less padding than its window of {size} covers, "
            f"but explicit_paddings is {attrs['explicit_paddings']}."
        )
    return window


def _image_rank(op_name: str, attrs: Attrs) -> int:
    """The rank of the op's images, batch and channels included."""
    formats = _FORMATS[3 if "3D" in op_name else 2]
    if attrs["data_format"] not in formats:
        raise InvalidArgumentError(
            f"{op_name} needs data_format {' or '.join(formats)}, not {attrs['data_format']!r}."
        )
    return len(formats[0])


def ranked_dims(op_name: str, what: str, tensor: Spec, attrs: Attrs) -> Dims:
    """The sizes of an input that must have the rank of the op's images."""
    return tensor.ranked(_image_rank(op_name, attrs), f"{op_name}'s {what}")


def given_dims(op_name: str, what: str, shape: Spec, attrs: Attrs) -> Dims:
    """The sizes that an input lists, of which there must be one for each axis of an image."""
    rank = _image_rank(op_name, attrs)
    if differ(shape.ranked(1, f"{op_name}'s {what}")[0], rank):
        raise InvalidArgumentError(f"{op_name} needs {rank} sizes in {what}, not {shape.sizes()}.")
    return as_shape(shape.sizes() or unknown_dims(rank), op_name)


def _split(values: tuple[Any, ...], attrs: Attrs) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The entries for the batch and the channels, and those for the spatial axes."""
    if attrs["data_format"].startswith("NC"):
        return values[:2], values[2:]
    return (values[0], values[-1]), values[1:-1]


def _per_spatial_axis(op_name: str, name: str, attrs: Attrs) -> tuple[int, ...]:
    values, rank = tuple(attrs[name]), _image_rank(op_name, attrs)
    if len(values) != rank or min(values) < 1:
        raise InvalidArgumentError(f"{op_name} needs {rank} positive {name}, but has {values}.")
    others, spatial = _split(values, attrs)
    if others != (1, 1):
        raise UnimplementedError(
            f"{op_name} needs {name} to be 1 for the batch and the channels, "
            f"but has {values} with data_format {attrs['data_format']}."
        )
    return spatial


def _explicit_paddings(op_name: str, attrs: Attrs) -> tuple[tuple[int, int], ...]:
    """The padding on each spatial axis, other than what "SAME" adds."""
    padding, rank = attrs["padding"], _image_rank(op_name, attrs)
    kinds = ("SAME", "VALID", "EXPLICIT") if "explicit_paddings" in attrs else ("SAME", "VALID")
    if padding not in kinds:
        raise InvalidArgumentError(f"{op_name} needs a padding among {kinds}, not {padding!r}.")
    flat = tuple(attrs.get("explicit_paddings", ()))
    needed = 2 * rank if padding == "EXPLICIT" else 0
    if len(flat) != needed or any(amount < 0 for amount in flat):
        raise InvalidArgumentError(
            f"{op_name} with padding {padding} needs {needed} explicit_paddings, none negative, "
            f"but has {flat}."
        )
    others, spatial = _split(
        tuple(zip(flat[::2], flat[1::2], strict=True)) or ((0, 0),) * rank, attrs
    )
    if others != ((0, 0), (0, 0)):
        raise InvalidArgumentError(f"{op_name} cannot pad the batch or channels, as {flat} asks.")
    return spatial


def _slide(
    op_name: str, input_dims: Dims, size: Dims, dilations: tuple[int, ...], attrs: Attrs
) -> Window:
    strides = _per_spatial_axis(op_name, "strides", attrs)
    if len(input_dims) != len(strides) + 2 or len(size) != len(strides):
        raise InvalidArgumentError(
            f"{op_name} slides over {len(strides)} axes between the batch and the channels, "
            f"but the input has shape {input_dims} and the window {size}."
        )
    _, spatial = _split(tuple(input_dims), attrs)
    paddings, axes = _explicit_paddings(op_name, attrs), []
    for axis, (length, stride) in enumerate(zip(spatial, strides, strict=True)):
        span = (size[axis] - 1) * dilations[axis] + 1
        if attrs["padding"] == "SAME":
            output = (length + stride - 1) // stride
            total = span - 1 if stride == 1 else larger((output - 1) * stride + span - length, 0)
            axes.append((total // 2, total - total // 2, output))
            continue
        before, after = paddings[axis]
        spare = length + before + after - span
        # A window that is only a little too large has no positions, as in TensorFlow.
        if spare <= -2 * stride:
            raise InvalidArgumentError(
                f"{op_name} has a window that spans {span} positions on spatial axis {axis}, but "
                f"the input, of shape {input_dims}, has {length + before + after} with its padding."
            )
        axes.append((before, after, 0 if spare < 0 else spare // stride + 1))
    channels_first = attrs["data_format"].startswith("NC")
    return Window(
        channels_first, spatial, tuple(size), strides, dilations, *zip(*axes, strict=True)
    )


def to_channels_last(images: Array, window: Window) -> Array:
    return np.moveaxis(images, 1, -1) if window.channels_first else images


def from_channels_last(images: Array, window: Window) -> Array:
    return np.moveaxis(images, -1, 1) if window.channels_first else images


def unfold(images: Array, window: Window) -> Array:
    """A view of what each window covers, with axes (batch, *output, *size, channels)."""
    images = to_channels_last(images, window)
    if any(window.before + window.after):
        padded, inside = _padded(len(images), images.shape[-1], window, images.dtype)
        inside[...] = images
        images = padded
    return _windows(images, window)


def fold(patches: Array, window: Window) -> Array:
    """The transpose of `unfold`: adds what each window holds to the positions that it covers."""
    padded, inside = _padded(len(patches), patches.shape[-1], window, patches.dtype)
    covered = _windows(padded, window)
    # Windows overlap, but no two have the same position at the same offset.
    for offset in np.ndindex(*window.size):
        covered[..., *offset, :] += patches[..., *offset, :]
    return from_channels_last(inside, window)


def _padded(batch: int, channels: int, window: Window, dtype: Any) -> tuple[Array, Array]:
    """Zeros with room for the padding, and a view of them without."""
    spatial = map(sum, zip(window.before, window.input, window.after, strict=True))
    padded = np.zeros((batch, *spatial, channels), dtype)
    inside = (slice(a, a + n) for a, n in zip(window.before, window.input, strict=True))
    return padded, padded[:, *inside]


def _windows(padded: Array, window: Window) -> Array:
    batch_step, *steps, channel_step = padded.strides
    dims = (len(padded), *window.output, *window.size, padded.shape[-1])
    jumps = np.multiply(steps * 2, window.strides + window.dilations)
    # as_strided cannot describe bfloat16, so it is given the same bits under another type.
    bits = padded.view(f"V{padded.itemsize}")
    view = np.lib.stride_tricks.as_strided(bits, dims, (batch_step, *jumps, channel_step))
    return view.view(padded.dtype)
