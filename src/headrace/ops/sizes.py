"""How bodies and gradients ask for sizes: as integers where they are static, else as tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.conversion import constant
from headrace.core.dtypes import DType
from headrace.core.errors import NotStaticError
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.ops.arguments import axis_of


def static_rank(x: Tensor) -> int:
    if (rank := x.shape.rank) is None:
        raise NotStaticError(
            f"The rank of {x!r} must be known when the function is traced. "
            "Declare it with tf.ensure_shape."
        )
    return rank


def static_ints(tensor: Tensor) -> tuple[int, ...]:
    """The elements of an axis, a permutation or the like."""
    if (ints := tensor.settled_spec.ints()) is None:
        raise NotStaticError(f"The value of {tensor!r} must be known when the function is traced.")
    return ints


def static_axis(axis: Tensor, rank: int, op_name: str) -> int:
    """The non-negative value of an input that holds one axis."""
    found = axis_of(axis.settled_spec, rank, op_name)
    return static_ints(axis)[0] if found is None else found


def sizes(x: Tensor) -> list[Any]:
    """The size of each axis: an int where it is static, and an int32 scalar elsewhere."""
    static_rank(x)
    static = x.shape.as_list()
    if None not in static:
        return static
    shape = OPS["Shape"](x)
    return [shape[axis] if size is None else size for axis, size in enumerate(static)]


def size_along(x: Tensor, axis: Any) -> Any:
    """One of `sizes(x)`. The rank may be open, and the axis may be a tensor."""
    if isinstance(axis, Tensor) and (ints := axis.settled_spec.ints()) is not None:
        (axis,) = ints
    if isinstance(axis, int) and (size := x.shape[axis]) is not None:
        return size
    return OPS["Shape"](x)[axis]


def shape_of(x: Tensor, dtype: DType = dtypes.int32) -> Tensor:
    """The shape as a vector, which is a constant if the shape is static."""
    shape = x.shape
    if shape.is_fully_defined():
        return constant(np.array(shape.as_list(), dtype.numpy), dtype)
    return OPS["Shape"](x, out_type=dtype)


def unbroadcast(grad: Tensor, x: Tensor) -> Tensor:
    """Sums a gradient over the axes along which x was broadcast, so that it has x's shape."""
    wide, narrow = grad.shape._dims, x.shape._dims
    if wide is None or narrow is None or None in narrow:
        shape = shape_of(x)
        axes, _ = OPS["BroadcastGradientArgs"](shape, shape_of(grad))
        return OPS["Reshape"](OPS["Sum"](grad, axes), shape)
    if wide == narrow:
        return grad
    added = len(wide) - len(narrow)
    stretched = [axis for axis, size in enumerate(narrow, added) if size == 1 and wide[axis] != 1]
    if added or stretched:
        axes = constant(np.array([*range(added), *stretched], np.int32), dtypes.int32)
        grad = OPS["Sum"](grad, axes, keep_dims=not added)
    return grad if grad.shape._dims == narrow else OPS["Reshape"](grad, shape_of(x))
