"""Maxima and averages over windows of sequences, images and volumes."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from headrace.api.nn._convolution import with_space_to_batch
from headrace.api.nn._layout import Layout, spatial_axes
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.core.errors import UnimplementedError
from headrace.core.tensor import Tensor
from headrace.ops import movement, pooling, reductions, sizes

_OPS = {
    "MAX": (pooling.max_pool, pooling.max_pool3d),
    "AVG": (pooling.avg_pool, pooling.avg_pool3d),
}


class MaxPoolWithArgmax(NamedTuple):
    output: Tensor
    argmax: Tensor


def _pool(
    kind: str,
    axes: int | None,
    x: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None,
    name: str | None,
) -> Tensor:
    x = convert(x)
    layout = Layout.of(axes or spatial_axes("Pooling", data_format, x.ndim), data_format)
    attrs = layout.attrs(strides, padding) | {"ksize": layout.per_axis(ksize, "ksize")}
    if kind == "AVG" and "explicit_paddings" in attrs:
        raise ValueError(f"Average pooling needs SAME or VALID padding, not {padding}.")
    if kind == "MAX" and layout == (2, False) and attrs["ksize"][-1] > 1:
        return _max_over_channels(x, attrs["ksize"], attrs["strides"], name)
    return layout.apply(partial(_OPS[kind][layout.axes == 3], **attrs, name=name), x)


def _max_over_channels(x: Tensor, ksize: Any, strides: Any, name: str | None) -> Tensor:
    if ksize != strides or ksize[:-1] != (1, 1, 1):
        raise UnimplementedError(
            f"Pooling over channels needs ksize and strides both to be (1, 1, 1, n), "
            f"but they are {ksize} and {strides}."
        )
    *outer, channels = sizes.sizes(x)
    groups = movement.reshape(x, [*outer, channels // ksize[-1], ksize[-1]])
    return reductions.reduce_max(groups, -1, name=name)


def max_pool(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The maximum of each window over sequences, images or volumes, not counting the padding."""
    return _pool("MAX", None, input, ksize, strides, padding, data_format, name)


def max_pool1d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = "NWC",
    name: str | None = None,
) -> Tensor:
    """The maximum of each window over sequences, not counting the padding."""
    return _pool("MAX", 1, input, ksize, strides, padding, data_format, name)


def max_pool2d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = "NHWC",
    name: str | None = None,
) -> Tensor:
    """The maximum of each window over images, not counting the padding."""
    return _pool("MAX", 2, input, ksize, strides, padding, data_format, name)


def max_pool3d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = "NDHWC",
    name: str | None = None,
) -> Tensor:
    """The maximum of each window over volumes, not counting the padding."""
    return _pool("MAX", 3, input, ksize, strides, padding, data_format, name)


def avg_pool(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The average of each window over sequences, images or volumes, not counting the padding."""
    return _pool("AVG", None, input, ksize, strides, padding, data_format, name)


def avg_pool1d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = "NWC",
    name: str | None = None,
) -> Tensor:
    """The average of each window over sequences, not counting the padding."""
    return _pool("AVG", 1, input, ksize, strides, padding, data_format, name)


def avg_pool2d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = "NHWC",
    name: str | None = None,
) -> Tensor:
    """The average of each window over images, not counting the padding."""
    return _pool("AVG", 2, input, ksize, strides, padding, data_format, name)


def avg_pool3d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = "NDHWC",
    name: str | None = None,
) -> Tensor:
    """The average of each window over volumes, not counting the padding."""
    return _pool("AVG", 3, input, ksize, strides, padding, data_format, name)


def pool(
    input: Any,
    window_shape: Any,
    pooling_type: str,
    strides: Any = None,
    padding: str = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """MAX or AVG pooling over as many axes as the window has, which may be dilated."""
    if pooling_type not in _OPS:
        raise ValueError(f"pooling_type is MAX or AVG, not {pooling_type!r}.")
    rates = [1] * len(window_shape) if dilations is None else dilations
    if max(rates) > 1 and (padding == "SAME" or np.max(1 if strides is None else strides) > 1):
        raise ValueError("Pooling with dilations needs VALID padding and strides of 1.")

    def undilated(x: Tensor, axes: int, padding: str) -> Tensor:
        return _pool(pooling_type, axes, x, window_shape, strides, padding, data_format, name)

    return with_space_to_batch(input, rates, padding, undilated, data_format=data_format)


def max_pool_with_argmax(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    output_dtype: Any = dtypes.int64,
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> MaxPoolWithArgmax:
    """The maximum of each window, and its position in the flattened image or batch."""
    if data_format != "NHWC":
        raise ValueError(f"max_pool_with_argmax needs data_format NHWC, not {data_format!r}.")
    layout = Layout.of(2, data_format)
    results = pooling.max_pool_with_argmax(
        input,
        ksize=layout.per_axis(ksize, "ksize"),
        strides=layout.per_axis(strides, "strides"),
        padding=padding,
        Targmax=as_dtype(output_dtype),
        include_batch_in_index=include_batch_in_index,
        name=name,
    )
    return MaxPoolWithArgmax(*results)
