"""Ops that put a border around a tensor."""

from __future__ import annotations

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import ALL, INDEX
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import composite_op, core_op
from headrace.core.spec import Array, Dims, Spec
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, movement, slicing
from headrace.ops.arguments import borders_of
from headrace.ops.cuts import block_key
from headrace.ops.sizes import shape_of, sizes, static_rank, unbroadcast


def _padded(x: Spec, paddings: Spec, op_name: str) -> Dims | None:
    if (borders := borders_of(paddings, x.rank, op_name)) is None:
        return None
    dims = x.ranked(len(borders), f"{op_name}'s input")
    return tuple(before + size + after for size, (before, after) in zip(dims, borders, strict=True))


@core_op(
    "PadV2(input: T, paddings: Tpaddings, constant_values: T) -> output: T",
    T=ALL,
    Tpaddings=INDEX,
    on_sizes=True,
)
def pad_v2(x: Array, paddings: Array, value: Array) -> Array:
    """Puts paddings[i, 0] copies of a value before axis i, and paddings[i, 1] after it."""
    if paddings.shape != (x.ndim, 2) or value.ndim or min(paddings.flat, default=0) < 0:
        raise ValueError("The paddings or the value do not suit the input.")
    before, after = paddings.T.tolist()
    shape = list(map(sum, zip(before, x.shape, after, strict=True)))
    result = np.full(shape, value, np.result_type(x, value))
    result[block_key(before, x.shape)] = x
    return result


@pad_v2.shape
def _pad_v2_shape(x: Spec, paddings: Spec, value: Spec) -> Dims | None:
    value.ranked(0, "PadV2's constant_values")
    return _padded(x, paddings, "PadV2")


@composite_op("Pad(input: T, paddings: Tpaddings) -> output: T", T=ALL, Tpaddings=INDEX)
def pad(x: Tensor, paddings: Tensor) -> Tensor:
    """Pads with zeros."""
    return pad_v2(x, paddings, creation.zero(x.dtype))


@pad.gradient("input")
@pad_v2.gradient("input")
def _pad_gradient(grad: Tensor, y: Tensor, x: Tensor, paddings: Tensor, *_: Tensor) -> Tensor:
    return slicing.slice_(grad, paddings[:, 0], shape_of(x, paddings.dtype))


@pad_v2.gradient("constant_values")
def _pad_value_gradient(
    grad: Tensor, y: Tensor, x: Tensor, paddings: Tensor, value: Tensor
) -> Tensor:
    border = pad_v2(creation.zeros_like(x), paddings, creation.one(x.dtype))
    return unbroadcast(grad * border, value)


@composite_op("MirrorPad(input: T, paddings: Tpaddings) -> output: T", T=ALL, Tpaddings=INDEX)
def mirror_pad(x: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    """Pads with a mirror image, which includes the edge if the mode is SYMMETRIC."""
    edge, borders = _edge(mode), elementwise.cast_to(paddings, dtypes.int32)
    static = borders_of(paddings.spec, static_rank(x), "MirrorPad") or ()
    for axis, size in enumerate(sizes(x)):
        if static[axis] != (0, 0):
            before, after = borders[axis, 0], borders[axis, 1]
            head = slicing.reverse(slicing.slice_along(x, axis, edge, before), [axis])
            tail = slicing.reverse(slicing.slice_along(x, axis, size - edge - after, after), [axis])
            x = movement.concat([head, x, tail], axis)
    return x


@mirror_pad.kernel
def _mirror_pad_kernel(x: Array, paddings: Array, *, mode: str) -> Array:
    edge = _edge(mode)
    for axis, (before, after) in enumerate(paddings.tolist()):
        if before or after:
            view, end = x.swapaxes(0, axis), x.shape[axis] - edge
            parts = view[edge : edge + before][::-1], view, view[end - after : end][::-1]
            x = np.concatenate([part.swapaxes(0, axis) for part in parts], axis)
    return x


@mirror_pad.shape
def _mirror_pad_shape(x: Spec, paddings: Spec, *, mode: str) -> Dims | None:
    edge, borders = _edge(mode), borders_of(paddings, x.rank, "MirrorPad")
    for size, border in zip(x.dims or (), borders or (), strict=False):
        if any(width > 0 and width > size - edge for width in border):
            raise InvalidArgumentError(
                f"MirrorPad in mode {mode} cannot take borders {borders} from shape {x.dims}."
            )
    return _padded(x, paddings, "MirrorPad")


def _edge(mode: str) -> int:
    """How many elements at the edge the mirror image leaves out."""
    if mode not in ("REFLECT", "SYMMETRIC"):
        raise InvalidArgumentError(f"MirrorPad's mode is REFLECT or SYMMETRIC, not {mode!r}.")
    return int(mode == "REFLECT")
