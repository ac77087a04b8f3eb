"""tf.quantization: rounding floats as quantisation would, with straight-through gradients."""

from __future__ import annotations

from collections import namedtuple
from typing import Any

from headrace.core.tensor import Tensor
from headrace.ops import fake_quant

__all__ = [
    "fake_quant_with_min_max_args",
    "fake_quant_with_min_max_args_gradient",
    "fake_quant_with_min_max_vars",
    "fake_quant_with_min_max_vars_gradient",
    "fake_quant_with_min_max_vars_per_channel",
    "fake_quant_with_min_max_vars_per_channel_gradient",
]

Backprops = namedtuple("Backprops", "backprops_wrt_input backprop_wrt_min backprop_wrt_max")


def _attrs(num_bits: int, narrow_range: bool, name: str | None, **limits: Any) -> dict[str, Any]:
    attrs = {"num_bits": int(num_bits), "narrow_range": bool(narrow_range), "name": name}
    return attrs | {key: float(limit) for key, limit in limits.items()}


def fake_quant_with_min_max_args(
    inputs: Any,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Tensor:
    """Rounds to 2 ** num_bits levels (one fewer if narrow) from min to max, moved to include 0."""
    return fake_quant.with_args(inputs, **_attrs(num_bits, narrow_range, name, min=min, max=max))


def fake_quant_with_min_max_args_gradient(
    gradients: Any,
    inputs: Any,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Tensor:
    """The gradient where the input lies between the limits, and 0 elsewhere."""
    attrs = _attrs(num_bits, narrow_range, name, min=min, max=max)
    return fake_quant.with_args_gradient(gradients, inputs, **attrs)


def fake_quant_with_min_max_vars(
    inputs: Any,
    min: Any,
    max: Any,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Tensor:
    """`fake_quant_with_min_max_args` with limits that are scalar tensors, and can be trained."""
    return fake_quant.with_vars(inputs, min, max, **_attrs(num_bits, narrow_range, name))


def fake_quant_with_min_max_vars_gradient(
    gradients: Any,
    inputs: Any,
    min: Any,
    max: Any,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Backprops:
    """The gradients of the inputs and of both limits."""
    attrs = _attrs(num_bits, narrow_range, name)
    return Backprops(*fake_quant.with_vars_gradient(gradients, inputs, min, max, **attrs))


def fake_quant_with_min_max_vars_per_channel(
    inputs: Any,
    min: Any,
    max: Any,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Tensor:
    """`fake_quant_with_min_max_vars` with limits for each place on the last axis."""
    return fake_quant.per_channel(inputs, min, max, **_attrs(num_bits, narrow_range, name))


def fake_quant_with_min_max_vars_per_channel_gradient(
    gradients: Any,
    inputs: Any,
    min: Any,
    max: Any,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Backprops:
    """The gradients of the inputs and of each channel's limits."""
    attrs = _attrs(num_bits, narrow_range, name)
    return Backprops(*fake_quant.per_channel_gradient(gradients, inputs, min, max, **attrs))
