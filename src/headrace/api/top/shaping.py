"""Reshaping, joining, splitting and padding tensors."""

from __future__ import annotations

import numbers
import operator
from typing import Any

from headrace.api.top.tensors import convert_to_tensor
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.errors import InvalidArgumentError
from headrace.core.shapes import TensorShape
from headrace.core.spec import Spec, broadcast_dims, dims_of
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, movement, padding, permuting, slicing

__all__ = [
    "broadcast_dynamic_shape",
    "broadcast_static_shape",
    "broadcast_to",
    "concat",
    "expand_dims",
    "pad",
    "parallel_stack",
    "reshape",
    "reverse",
    "slice",
    "split",
    "squeeze",
    "stack",
    "strided_slice",
    "tile",
    "transpose",
    "unstack",
]


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    """The same elements in another shape. One size may be -1, for whatever is left."""
    vector = convert(shape, hint=dtypes.int32)
    if vector.ndim == 0:
        raise ValueError(f"tf.reshape needs a list of sizes, not the scalar {shape}.")
    if vector.dtype.is_floating and isinstance(shape, list | tuple):
        # TensorFlow casts sizes that are tensors of any type, which Keras relies on.
        vector = convert(
            [elementwise.cast_to(n, dtypes.int32) if isinstance(n, Tensor) else n for n in shape]
        )
    return movement.reshape(convert(tensor), vector, name=name)


def expand_dims(input: Any, axis: Any, name: str | None = None) -> Tensor:
    """Inserts an axis of size 1."""
    return movement.expand_dims(input, axis, name=name)


def squeeze(input: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """Removes the given axes of size 1, or by default all of them."""
    axes = () if axis is None else [axis] if isinstance(axis, numbers.Integral) else axis
    return movement.squeeze(input, squeeze_dims=tuple(map(operator.index, axes)), name=name)


def transpose(
    a: Any, perm: Any = None, conjugate: bool = False, name: str | None = "transpose"
) -> Tensor:
    """Axis i of the result is axis `perm[i]` of the input. By default the axes are reversed."""
    x = convert(a)
    if perm is None:
        rank = x.shape.rank
        perm = (
            creation.range_(movement.rank(x) - 1, -1, -1) if rank is None else [*range(rank)][::-1]
        )
    op = permuting.conjugate_transpose if conjugate and x.dtype.is_complex else movement.transpose
    return op(x, perm, name=name)


def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """Repeats the input along new leading axes, and along those of size 1."""
    return movement.broadcast_to(input, shape, name=name)


def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> Tensor:
    """The shape that two shapes, given as vectors, broadcast to."""
    return movement.broadcast_args(shape_x, shape_y)


def broadcast_static_shape(shape_x: TensorShape, shape_y: TensorShape) -> TensorShape:
    """What is known of the shape that two static shapes broadcast to."""
    try:
        dims = broadcast_dims("tf.broadcast_static_shape", dims_of(shape_x), dims_of(shape_y))
    except InvalidArgumentError as error:
        raise ValueError(error.message) from None
    return Spec(dtypes.bool, dims).shape


def tile(input: Any, multiples: Any, name: str | None = None) -> Tensor:
    """Repeats the whole input, `multiples[i]` times along axis i."""
    return movement.tile(input, multiples, name=name)


def reverse(tensor: Any, axis: Any, name: str | None = None) -> Tensor:
    """Reverses the order along each axis in a list."""
    return slicing.reverse(tensor, axis, name=name)


def concat(values: Any, axis: Any, name: str | None = "concat") -> Tensor:
    """Joins tensors along an axis that they have."""
    parts = values if isinstance(values, list | tuple) else [values]
    if len(parts) == 1:
        return movement.identity(parts[0], name=name)
    return movement.concat(parts, axis, name=name)


def stack(values: Any, axis: int = 0, name: str | None = "stack") -> Tensor:
    """Joins tensors of one shape along a new axis."""
    listed = isinstance(values, list | tuple) and values
    if axis == 0 and not (listed and any(isinstance(value, Tensor) for value in values)):
        return convert_to_tensor(values, name=name)
    parts = list(values)
    if (rank := convert(parts[0]).shape.rank if axis else None) is not None:
        _check_axis(axis, rank + 1, "tf.stack")
    return movement.pack(parts, axis=operator.index(axis), name=name)


def unstack(
    value: Any, num: int | None = None, axis: int = 0, name: str | None = "unstack"
) -> list[Tensor]:
    """The slices along an axis, whose size must be static or given as `num`."""
    x, axis = convert(value), operator.index(axis)
    if num is None and (rank := x.shape.rank) is not None:
        _check_axis(axis, rank, "tf.unstack")
        num = x.shape[axis]
    if num is None:
        raise ValueError(f"tf.unstack needs num=, since axis {axis} of shape {x.shape} is open.")
    return slicing.unpack(x, num=operator.index(num), axis=axis, name=name)


def _check_axis(axis: int, rank: int, function: str) -> None:
    if not -rank <= axis < rank:
        raise ValueError(f"{function} needs an axis in [{-rank}, {rank}), but was given {axis}.")


def split(
    value: Any,
    num_or_size_splits: Any,
    axis: Any = 0,
    num: int | None = None,
    name: str | None = "split",
) -> list[Tensor]:
    """Cuts an axis into a number of equal parts, or into parts of the listed sizes."""
    if isinstance(num_or_size_splits, numbers.Integral):
        return slicing.split(axis, value, num_split=int(num_or_size_splits), name=name)
    lengths = convert(num_or_size_splits)
    if lengths.shape.rank == 0:
        raise ValueError(
            "tf.split needs a Python integer or a vector of sizes, not a scalar tensor."
        )
    if (count := lengths.shape[0] if num is None else num) is None:
        raise ValueError(f"tf.split needs num=, since the sizes have shape {lengths.shape}.")
    return slicing.split_v(value, lengths, axis, num_split=count, name=name)


def slice(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    """The block of the given size that starts at `begin`. A size of -1 reaches to the end."""
    return slicing.slice_(input_, begin, size, name=name)


def strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    var: Any = None,
    name: str | None = None,
) -> Tensor:
    """The op behind indexing. Bit i of each mask says what kind of entry i is."""
    if var is not None:
        raise NotImplementedError("tf.strided_slice(var=) is not implemented. Use var[...].assign.")
    return slicing.strided_slice(
        input_,
        begin,
        end,
        creation.ones_like(convert(begin, hint=dtypes.int32)) if strides is None else strides,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
        name=name,
    )


def pad(
    tensor: Any,
    paddings: Any,
    mode: str = "CONSTANT",
    constant_values: Any = 0,
    name: str | None = None,
) -> Tensor:
    """Adds `paddings[i]` elements before and after axis i: a constant, or a mirror image.

    REFLECT leaves the edge out of the image, and SYMMETRIC repeats it.
    """
    mode = mode.upper()
    if mode in ("REFLECT", "SYMMETRIC"):
        return padding.mirror_pad(tensor, paddings, mode=mode, name=name)
    if mode != "CONSTANT":
        raise ValueError(f"tf.pad's mode is CONSTANT, REFLECT or SYMMETRIC, not {mode!r}.")
    if constant_values is None or (type(constant_values) is int and constant_values == 0):
        return padding.pad(tensor, paddings, name=name)
    return padding.pad_v2(convert(tensor), paddings, constant_values, name=name)


def parallel_stack(values: Any, name: str = "parallel_stack") -> Tensor:
    """`stack` along a new first axis."""
    return stack(values, name=name)
