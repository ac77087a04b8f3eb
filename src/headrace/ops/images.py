"""What the ops on batches of images share. Defines no op."""

from __future__ import annotations

from functools import partial
from typing import Any

from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import composite_op
from headrace.core.spec import Dims, Spec, differ, unknown_dims
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise

# Defines an op whose body is so long that a native call is quicker on any image.
compiled_op = partial(composite_op, compiled_from=0)


def image_dims(images: Spec, op_name: str) -> Dims:
    """Batch, height, width and channels of images that must have pixels."""
    dims = images.ranked(4, f"{op_name}'s images")
    if dims[1] < 1 or dims[2] < 1:
        raise InvalidArgumentError(f"{op_name} needs images with pixels, but has shape {dims}.")
    return dims


def height_and_width(size: Spec, what: str) -> Dims:
    """The two positive elements of a size argument; `what` names it, as "Op's size"."""
    wrong_length = differ(size.ranked(1, what)[0], 2)
    dims = size.sizes() or unknown_dims(2)
    if wrong_length or any(length < 1 for length in dims):
        raise InvalidArgumentError(f"{what} must be a positive height and width, not {dims}.")
    return dims


def as_float(value: Any) -> Tensor:
    return elementwise.cast_to(convert(value), dtypes.float32)


def count_to(count: Any) -> Tensor:
    """0, 1, 2 and so on, as float32."""
    return as_float(creation.range_(0, count, 1))


def clamped(x: Tensor, low: Any, high: Any) -> Tensor:
    return elementwise.minimum(elementwise.maximum(x, low), high)


def pixel_index(position: Tensor, length: Any) -> Tensor:
    """A whole-numbered float as the nearest index into an axis of this length."""
    return clamped(elementwise.cast_to(position, dtypes.int32), 0, length - 1)


def blend(a: Tensor, b: Tensor, share_of_b: Tensor) -> Tensor:
    return a + (b - a) * elementwise.cast_to(share_of_b, a.dtype)
