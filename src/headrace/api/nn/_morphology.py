"""Greyscale morphology: convolution with sums in place of products, and extremes of sums."""

from __future__ import annotations

from typing import Any

from headrace.core.conversion import convert_together
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import morphology


def dilation2d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: str,
    data_format: str,
    dilations: Any,
    name: str | None = None,
) -> Tensor:
    """The largest sum of a pixel and its filter weight in each window, channel by channel."""
    if data_format != "NHWC":
        raise ValueError(f"Morphology needs the data_format NHWC, not {data_format!r}.")
    return morphology.dilation_2d(
        input, filters, strides=tuple(strides), rates=tuple(dilations), padding=padding, name=name
    )


def erosion2d(
    value: Any,
    filters: Any,
    strides: Any,
    padding: str,
    data_format: str,
    dilations: Any,
    name: str | None = None,
) -> Tensor:
    """The least difference of a pixel and its mirrored filter weight in each window."""
    with name_scope(name or "erosion2d") as scope:
        value, filters = convert_together([value, filters])
        mirrored = OPS["ReverseV2"](filters, [0, 1])
        dilated = dilation2d(-value, mirrored, strides, padding, data_format, dilations)
        return OPS["Neg"](dilated, name=scope)
