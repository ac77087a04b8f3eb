"""Ops that move each element to another place by a fixed pattern."""

from __future__ import annotations

import math
from itertools import chain
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import ALL, INDEX
from headrace.core.errors import InvalidArgumentError, UnimplementedError
from headrace.core.op import composite_op
from headrace.core.registry import OPS
from headrace.core.spec import (
    Array,
    Dim,
    Dims,
    Spec,
    as_axis,
    as_shape,
    differ,
    known,
    merge_dims,
    unknown_dims,
)
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, gather, movement, padding, slicing
from headrace.ops.arguments import borders_of, elements, spliced, vector_of
from headrace.ops.coordinates import check_indices
from headrace.ops.sizes import size_along, sizes, static_ints, static_rank


@composite_op("ConjugateTranspose(x: T, perm: Tperm) -> y: T", T=ALL, Tperm=INDEX)
def conjugate_transpose(x: Tensor, perm: Tensor) -> Tensor:
    return movement.transpose(OPS["Conj"](x) if x.dtype.is_complex else x, perm)


@composite_op(
    "Roll(input: T, shift: Tshift, axis: Taxis) -> output: T", T=ALL, Tshift=INDEX, Taxis=INDEX
)
def roll(x: Tensor, shift: Tensor, axis: Tensor) -> Tensor:
    """Moves elements forward along axes; those that pass the end come round to the start."""
    shifts = movement.reshape(shift, [-1])
    for position, along in enumerate(static_ints(axis)):
        size = movement.shape(x, out_type=shift.dtype)[along]
        period = OPS["Maximum"](size, 1)
        places = creation.range_(0, size, 1) - shifts[position] % period
        x = gather.gather(x, places % period, along)
    return x


@roll.kernel
def _roll_kernel(x: Array, shift: Array, axis: Array) -> Array:
    return np.roll(x, elements(shift), elements(axis))


@roll.shape
def _roll_shape(x: Spec, shift: Spec, axis: Spec) -> Dims | None:
    vector_of(shift, "Roll's shift")
    merge_dims(shift.dims, axis.dims, "Roll's shift and axis")
    if (dims := x.ranked_at_least(1, "Roll's input")) is not None:
        for along in axis.ints() or ():
            as_axis(along, len(dims), "Roll")
    return dims


roll.gradient("input")(lambda grad, y, x, shift, axis: roll(grad, -shift, axis))


@composite_op("ReverseSequence(input: T, seq_lengths: Tlen) -> output: T", T=ALL, Tlen=INDEX)
def reverse_sequence(x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    """Reverses the first lengths[i] steps of each sequence i."""
    others = (axis for axis in range(static_rank(x)) if axis not in (batch_dim, seq_dim))
    order = [batch_dim, seq_dim, *others]
    steps = elementwise.cast_to(creation.range_(0, size_along(x, seq_dim), 1), lengths.dtype)
    ends = lengths[:, None]
    # A length that is negative or too great gives a position that the gather refuses.
    places = OPS["SelectV2"]((steps < ends) | (ends < 0), ends - 1 - steps, steps)
    result = gather.gather(movement.transpose(x, order), places, 1, batch_dims=1)
    return movement.transpose(result, np.argsort(order))


@reverse_sequence.kernel
def _reverse_sequence_kernel(x: Array, lengths: Array, *, seq_dim: int, batch_dim: int) -> Array:
    check_indices(lengths, x.shape[seq_dim] + 1, "ReverseSequence's seq_lengths")
    steps, ends = np.arange(x.shape[seq_dim]), lengths[:, None]
    places = np.where(steps < ends, ends - 1 - steps, steps)
    result = np.moveaxis(x, (batch_dim, seq_dim), (0, 1))[np.arange(len(ends))[:, None], places]
    return np.moveaxis(result, (0, 1), (batch_dim, seq_dim))


@reverse_sequence.shape
def _reverse_sequence_shape(x: Spec, lengths: Spec, *, seq_dim: int, batch_dim: int) -> Dims | None:
    (count,) = lengths.ranked(1, "ReverseSequence's seq_lengths")
    if x.dims is None:
        return None
    axes = range(len(x.dims))
    if seq_dim == batch_dim or seq_dim not in axes or batch_dim not in axes:
        raise InvalidArgumentError(
            f"ReverseSequence needs two different axes of shape {x.dims}, "
            f"but was given seq_dim={seq_dim} and batch_dim={batch_dim}."
        )
    if differ(count, x.dims[batch_dim]):
        raise InvalidArgumentError(
            f"ReverseSequence was given {count} lengths for axis {batch_dim} of shape {x.dims}."
        )
    return spliced(x.dims, batch_dim, count) if known(count) else x.dims


@reverse_sequence.gradient("input")
def _reverse_sequence_gradient(
    grad: Tensor, y: Tensor, x: Tensor, lengths: Tensor, **axes: Any
) -> Tensor:
    return reverse_sequence(grad, lengths, **axes)


def _rearranged(x: Tensor, fine: list[Any], perm: list[int], coarse: Any) -> Tensor:
    """Splits axes into finer ones, permutes those, and merges them again."""
    return movement.reshape(movement.transpose(movement.reshape(x, fine), perm), coarse)


def _image_axes(x: Spec, block_size: int, data_format: str, op_name: str) -> Dims:
    """The batch size, height, width and depth."""
    if data_format not in ("NHWC", "NCHW"):
        kind = UnimplementedError if data_format == "NCHW_VECT_C" else InvalidArgumentError
        raise kind(f"{op_name} is implemented for NHWC and NCHW, not for {data_format!r}.")
    if block_size < 2:
        raise InvalidArgumentError(f"{op_name} needs a block_size of 2 or more, not {block_size}.")
    dims = x.ranked(4, f"{op_name}'s input")
    return tuple(dims[data_format.index(letter)] for letter in "NHWC")


def _in_format(data_format: str, *nhwc: Dim) -> Dims:
    return tuple(nhwc["NHWC".index(letter)] for letter in data_format)


def _divided(size: Dim, block: Dim, what: str) -> Dim:
    if differ(size % block, 0):
        raise InvalidArgumentError(f"{what} is {size}, which is not a multiple of {block}.")
    return size // block


@composite_op("SpaceToDepth(input: T) -> output: T", T=ALL)
def space_to_depth(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    """Moves each square block of pixels into the channels of one pixel."""
    n, h, w, c = (size_along(x, data_format.index(letter)) for letter in "NHWC")
    k = block_size
    shape = _in_format(data_format, n, h // k, w // k, c * k * k)
    if data_format == "NHWC":
        return _rearranged(x, [n, h // k, k, w // k, k, c], [0, 1, 3, 2, 4, 5], shape)
    return _rearranged(x, [n, c, h // k, k, w // k, k], [0, 3, 5, 1, 2, 4], shape)


@space_to_depth.shape
def _space_to_depth_shape(x: Spec, *, block_size: int, data_format: str) -> Dims:
    n, h, w, c = _image_axes(x, block_size, data_format, "SpaceToDepth")
    h, w = (_divided(size, block_size, "A side of SpaceToDepth's input") for size in (h, w))
    return _in_format(data_format, n, h, w, c * block_size * block_size)


@composite_op("DepthToSpace(input: T) -> output: T", T=ALL)
def depth_to_space(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    """Undoes SpaceToDepth."""
    n, h, w, c = (size_along(x, data_format.index(letter)) for letter in "NHWC")
    k = block_size
    depth = c // (k * k)
    shape = _in_format(data_format, n, h * k, w * k, depth)
    if data_format == "NHWC":
        return _rearranged(x, [n, h, w, k, k, depth], [0, 1, 3, 2, 4, 5], shape)
    return _rearranged(x, [n, k, k, depth, h, w], [0, 3, 4, 1, 5, 2], shape)


@depth_to_space.shape
def _depth_to_space_shape(x: Spec, *, block_size: int, data_format: str) -> Dims:
    n, h, w, c = _image_axes(x, block_size, data_format, "DepthToSpace")
    depth = _divided(c, block_size * block_size, "The depth of DepthToSpace's input")
    return _in_format(data_format, n, h * block_size, w * block_size, depth)


space_to_depth.gradient("input")(lambda grad, y, x, **attrs: depth_to_space(grad, **attrs))
depth_to_space.gradient("input")(lambda grad, y, x, **attrs: space_to_depth(grad, **attrs))


def _blocks(x: Spec, block_shape: Spec, borders: Spec, op_name: str) -> list[Dims] | None:
    """For each spatial axis, its size, that of its blocks, and the sum of its two borders."""
    block_shape.ranked(1, f"{op_name}'s block_shape")
    if (blocks := block_shape.sizes()) is None:
        return None
    if any(block < 1 for block in blocks):
        raise InvalidArgumentError(f"{op_name} needs blocks of 1 or more, but was given {blocks}.")
    widths = map(sum, borders_of(borders, len(blocks), op_name) or ())
    if (dims := x.ranked_at_least(1 + len(blocks), f"{op_name}'s input")) is None:
        return None
    return list(zip(dims[1:], blocks, widths, strict=False))


def _on_all_axes(borders: Tensor, count: int, rank: int) -> Tensor:
    """Borders for `count` spatial axes, with zeros for the batch axis and the trailing ones."""
    return padding.pad(elementwise.cast_to(borders, dtypes.int32), [[1, rank - 1 - count], [0, 0]])


@composite_op(
    "SpaceToBatchND(input: T, block_shape: Tblock_shape, paddings: Tpaddings) -> output: T",
    T=ALL,
    Tblock_shape=INDEX,
    Tpaddings=INDEX,
)
def space_to_batch_nd(x: Tensor, block_shape: Tensor, paddings: Tensor) -> Tensor:
    """Pads the spatial axes, and makes a batch of each position within their blocks."""
    blocks, rank = static_ints(block_shape), static_rank(x)
    count = len(blocks)
    x = padding.pad(x, _on_all_axes(paddings, count, rank))
    batch, *dims = sizes(x)
    grid = [size // block for size, block in zip(dims, blocks, strict=False)]
    fine = [batch, *chain.from_iterable(zip(grid, blocks, strict=True)), *dims[count:]]
    end = 2 * count + 1
    perm = [*range(2, end, 2), 0, *range(1, end, 2), *range(end, len(fine))]
    return _rearranged(x, fine, perm, [batch * math.prod(blocks), *grid, *dims[count:]])


def _in_blocks(x: Array, blocks: list[int]) -> Array:
    """A view with axes for the place in a block, the batch, the block's place, and the rest."""
    pairs = [(size // block, block) for size, block in zip(x.shape[1:], blocks, strict=False)]
    fine = x.reshape(len(x), *chain.from_iterable(pairs), *x.shape[1 + len(blocks) :])
    end = 2 * len(blocks) + 1
    return fine.transpose(*range(2, end, 2), 0, *range(1, end, 2), *range(end, fine.ndim))


def _within(borders: Array, shape: Dims) -> tuple[slice, ...]:
    pairs = zip(borders.tolist(), shape[1:], strict=False)
    return slice(None), *(slice(before, size - after) for (before, after), size in pairs)


def _space_for(x: Array, batch: int, sides: Array) -> Array:
    shape = batch, *sides.tolist(), *x.shape[1 + len(sides) :]
    return np.full(shape, b"" if x.dtype.hasobject else 0, x.dtype)


@space_to_batch_nd.kernel
def _space_to_batch_kernel(x: Array, blocks: Array, paddings: Array) -> Array:
    space = _space_for(x, len(x), np.array(x.shape[1 : 1 + len(blocks)], int) + paddings.sum(1))
    space[_within(paddings, space.shape)] = x
    batches = _in_blocks(space, blocks.tolist())
    return batches.reshape(len(x) * blocks.prod(), *batches.shape[1 + len(blocks) :])


@space_to_batch_nd.shape
def _space_to_batch_shape(x: Spec, block_shape: Spec, paddings: Spec) -> Dims | None:
    axes = _blocks(x, block_shape, paddings, "SpaceToBatchND")
    if axes is None or x.dims is None:
        return None if x.rank is None else unknown_dims(x.rank)
    what = "A padded side of SpaceToBatchND's input"
    grid = [_divided(size + width, block, what) for size, block, width in axes]
    batch = x.dims[0] * math.prod(block for _, block, _ in axes)
    return (batch, *grid, *x.dims[1 + len(axes) :])


@composite_op(
    "BatchToSpaceND(input: T, block_shape: Tblock_shape, crops: Tcrops) -> output: T",
    T=ALL,
    Tblock_shape=INDEX,
    Tcrops=INDEX,
)
def batch_to_space_nd(x: Tensor, block_shape: Tensor, crops: Tensor) -> Tensor:
    """Undoes SpaceToBatchND."""
    blocks, (total, *dims) = static_ints(block_shape), sizes(x)
    count, batch = len(blocks), total // math.prod(blocks)
    fine = [*blocks, batch, *dims]
    pairs = chain.from_iterable((count + 1 + axis, axis) for axis in range(count))
    sides = [size * block for size, block in zip(dims, blocks, strict=False)]
    shape = [batch, *sides, *dims[count:]]
    whole = _rearranged(x, fine, [count, *pairs, *range(2 * count + 1, len(fine))], shape)
    before, after = slicing.unpack(_on_all_axes(crops, count, len(shape)), num=2, axis=1)
    return slicing.slice_(whole, before, shape - before - after)


@batch_to_space_nd.kernel
def _batch_to_space_kernel(x: Array, blocks: Array, crops: Array) -> Array:
    sides = np.array(x.shape[1 : 1 + len(blocks)], int) * blocks
    space = _space_for(x, len(x) // blocks.prod(), sides)
    batches = _in_blocks(space, blocks.tolist())
    batches[...] = x.reshape(batches.shape)
    return space[_within(crops, space.shape)]


@batch_to_space_nd.shape
def _batch_to_space_shape(x: Spec, block_shape: Spec, crops: Spec) -> Dims | None:
    axes = _blocks(x, block_shape, crops, "BatchToSpaceND")
    if axes is None or x.dims is None:
        return None if x.rank is None else unknown_dims(x.rank)
    copies = math.prod(block for _, block, _ in axes)
    batch = _divided(x.dims[0], copies, "The batch size of BatchToSpaceND's input")
    sides = as_shape((size * block - width for size, block, width in axes), "Cropping")
    return (batch, *sides, *x.dims[1 + len(axes) :])


space_to_batch_nd.gradient("input")(lambda grad, y, x, *rest: batch_to_space_nd(grad, *rest))
batch_to_space_nd.gradient("input")(lambda grad, y, x, *rest: space_to_batch_nd(grad, *rest))
