"""Ops that round floats to the levels that quantisation would leave, for training with it."""

from __future__ import annotations

from functools import partial
from typing import Any

from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Op, composite_op
from headrace.core.spec import Dims, Spec, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import elementwise
from headrace.ops.images import as_float, clamped, compiled_op
from headrace.ops.sizes import unbroadcast

_RANGED = "inputs: float32, min: float32, max: float32"
_BACKPROPS = "backprops_wrt_input: float32, backprop_wrt_min: float32, backprop_wrt_max: float32"


def _levels(low: Tensor, high: Tensor, bits: int, narrow: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The lowest and highest level and their spacing, shifted so that zero is a level."""
    steps = 2.0**bits - 1 - narrow
    spacing = (high - low) / steps
    zero = elementwise.floor(clamped(elementwise.div_no_nan(-low, spacing), 0.0, steps) + 0.5)
    return -zero * spacing, (steps - zero) * spacing, spacing


def _rounded(x: Tensor, low: Tensor, high: Tensor, bits: int, narrow: bool) -> Tensor:
    low, high, spacing = _levels(low, high, bits, narrow)
    density = elementwise.div_no_nan(1.0, spacing)
    return elementwise.floor((clamped(x, low, high) - low) * density + 0.5) * spacing + low


def _shares(
    grad: Tensor, x: Tensor, low: Tensor, high: Tensor, bits: int, narrow: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradient passes straight through, or else goes to the limit that clipped the value."""
    bottom, top, _ = _levels(low, high, bits, narrow)
    has_range = elementwise.not_equal(low, 0.0) | elementwise.not_equal(high, 0.0)
    below, above = as_float((x < bottom) & has_range), as_float((x > top) & has_range)
    return (
        grad * (1 - below - above),
        unbroadcast(grad * below, low),
        unbroadcast(grad * above, high),
    )


def _check(name: str, x: Spec, limits: tuple[Spec, ...], attrs: dict[str, Any]) -> Dims | None:
    """Checks what all of these ops share, and gives the shape of a limit."""
    if not 2 <= attrs["num_bits"] <= 16:
        raise InvalidArgumentError(f"{name} needs 2 to 16 bits, not {attrs['num_bits']}.")
    if not limits and attrs["min"] >= attrs["max"]:
        raise InvalidArgumentError(f"{name} needs min below max: {attrs['min']}, {attrs['max']}.")
    dims: Dims | None = ()
    if "PerChannel" in name:
        dims = (x.ranked_at_least(1, f"{name}'s inputs") or limits[0].ranked(1, "min"))[-1:]
    for limit in limits:
        dims = merge_dims(limit.dims, dims, f"{name}'s limits and what they apply to")
    return dims


def _forward_shape(name: str, x: Spec, *limits: Spec, **attrs: Any) -> Dims | None:
    _check(name, x, limits, attrs)
    return x.dims


def _backward_shape(name: str, grad: Spec, x: Spec, *limits: Spec, **attrs: Any) -> Any:
    dims = merge_dims(grad.dims, x.dims, f"{name}'s gradients and inputs")
    limit = _check(name, x, limits, attrs)
    return (dims, limit, limit) if limits else dims


def _link(forward: Op, backward: Op) -> tuple[Op, Op]:
    forward.shape(partial(_forward_shape, forward.name))
    backward.shape(partial(_backward_shape, backward.name))

    @forward.gradients
    def gradients(call: Any, outputs: Any, grads: Any, wanted: Any) -> list[Tensor]:
        return backward.signature.flatten_outputs(backward(*grads, *call.inputs, **call.attrs))

    return forward, backward


def _with_tensor_limits(name: str) -> tuple[Op, Op]:
    @compiled_op(f"{name}({_RANGED}) -> outputs: float32")
    def forward(
        x: Tensor, low: Tensor, high: Tensor, *, num_bits: int = 8, narrow_range: bool = False
    ) -> Tensor:
        """Rounds to evenly spaced levels between two limits."""
        return _rounded(x, low, high, num_bits, narrow_range)

    @compiled_op(f"{name}Gradient(gradients: float32, {_RANGED}) -> {_BACKPROPS}")
    def backward(
        grad: Tensor,
        x: Tensor,
        low: Tensor,
        high: Tensor,
        *,
        num_bits: int = 8,
        narrow_range: bool = False,
    ) -> tuple[Tensor, ...]:
        """The gradients of the values and of both limits."""
        return _shares(grad, x, low, high, num_bits, narrow_range)

    return _link(forward, backward)


with_vars, with_vars_gradient = _with_tensor_limits("FakeQuantWithMinMaxVars")
per_channel, per_channel_gradient = _with_tensor_limits("FakeQuantWithMinMaxVarsPerChannel")


@composite_op("FakeQuantWithMinMaxArgs(inputs: float32) -> outputs: float32")
def with_args(
    x: Tensor, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    """Rounds to evenly spaced levels between two fixed limits."""
    return _rounded(x, as_float(min), as_float(max), num_bits, narrow_range)


@composite_op(
    "FakeQuantWithMinMaxArgsGradient(gradients: float32, inputs: float32) -> backprops: float32"
)
def with_args_gradient(
    grad: Tensor,
    x: Tensor,
    *,
    min: float = -6.0,
    max: float = 6.0,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Tensor:
    """The gradient where the value lies between the limits, and zero elsewhere."""
    return _shares(grad, x, as_float(min), as_float(max), num_bits, narrow_range)[0]


_link(with_args, with_args_gradient)
