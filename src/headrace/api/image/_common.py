"""How the image functions read their arguments."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.ops import elementwise, movement, reporting


def image_or_batch(value: Any, function: str, needs_rank: bool = True) -> Tensor:
    """A tensor of rank 3 or 4 that has pixels. If need be, an open rank is taken to be 3."""
    images = convert(value)
    if images.shape.rank is None:
        return (
            movement.ensure_shape(images, shape=TensorShape([None] * 3)) if needs_rank else images
        )
    if images.shape.rank not in (3, 4) or 0 in images.shape[-3:]:
        raise ValueError(
            f"{function} needs an image (height, width, channels) or a batch of them, with no "
            f"empty axis, but was given shape {images.shape}."
        )
    return images


def whole_number(value: Any) -> Any:
    """An int where the value is static, and otherwise an int32 tensor."""
    if not is_tensor_like(value):
        return value
    tensor = convert(value)
    ints = tensor.settled_spec.ints()
    return elementwise.cast_to(tensor, dtypes.int32) if ints is None else ints[0]


def at_least(value: Any, least: int) -> Any:
    return elementwise.maximum(value, least) if isinstance(value, Tensor) else max(value, least)


def require(condition: Any, message: str, **values: Any) -> None:
    """Raises ValueError now, or asserts at run time if the condition is a tensor."""
    if isinstance(condition, Tensor):
        named = [part for name, value in values.items() for part in (f"{name} =", value)]
        reporting.assert_(condition, [message, *named], summarize=-1)
    elif not condition:
        raise ValueError(f"{message} " + ", ".join(f"{k} = {v}" for k, v in values.items()) + ".")
