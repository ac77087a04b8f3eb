"""Fitting monotonic sequences."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.ops import elementwise, isotonic, movement
from headrace.ops.sizes import static_rank


def isotonic_regression(
    inputs: Any, decreasing: bool = True, axis: int = -1
) -> tuple[Tensor, Tensor]:
    """The nearest monotonic values along an axis, and the number of each one's run of equals."""
    x = convert(inputs)
    dtype = x.dtype if x.dtype.is_floating else dtypes.float64
    dtype = dtypes.float32 if x.dtype in (dtypes.int8, dtypes.int16) else dtype

    def swapped(tensor: Tensor) -> Tensor:
        if axis == -1:
            return tensor
        order = list(range(static_rank(tensor)))
        if not -len(order) <= axis < len(order):
            raise ValueError(f"A tensor of shape {tensor.shape} has no axis {axis}.")
        order[axis], order[-1] = order[-1], order[axis]
        return movement.transpose(tensor, order)

    x = swapped(elementwise.cast_to(x, dtype))
    values, runs = isotonic.isotonic_regression(x if decreasing else -x, output_dtype=dtype)
    return swapped(values if decreasing else -values), swapped(runs)
