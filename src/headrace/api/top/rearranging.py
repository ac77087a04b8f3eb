"""Repeating, rolling and regrouping the elements of tensors."""

from __future__ import annotations

import operator
from typing import Any

from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.ops import creation, gather, grouping, movement, permuting, sorting
from headrace.ops.arguments import spliced
from headrace.ops.elementwise import cast_to
from headrace.ops.sizes import sizes, static_rank

__all__ = [
    "batch_to_space",
    "dynamic_partition",
    "dynamic_stitch",
    "histogram_fixed_width",
    "histogram_fixed_width_bins",
    "meshgrid",
    "repeat",
    "required_space_to_batch_paddings",
    "reverse_sequence",
    "roll",
    "space_to_batch",
    "space_to_batch_nd",
    "unravel_index",
]


def repeat(input: Any, repeats: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """Repeats each slice along an axis, or each element if there is none.

    `repeats` is one count for all of them, or a count for each.
    """
    x, counts = convert(input), convert(repeats, hint=dtypes.int32)
    if not counts.dtype.is_integer:
        raise TypeError(f"tf.repeat needs integer repeats, not {counts.dtype.name}.")
    counts.shape.with_rank_at_most(1)
    if axis is None or x.shape.rank == 0:
        x, axis = movement.reshape(x, [-1]), axis or 0
    if not -(rank := static_rank(x)) <= operator.index(axis) < rank:
        raise ValueError(f"tf.repeat cannot use axis {axis} of shape {x.shape}.")
    axis, counts, dims = axis % rank, cast_to(counts, dtypes.int32), sizes(x)
    if counts.shape.num_elements() == 1:
        count = movement.reshape(counts, [])
        wide = spliced(dims, axis, dims[axis], count)
        copies = movement.broadcast_to(movement.expand_dims(x, axis + 1), wide)
        return movement.reshape(copies, spliced(dims, axis, dims[axis] * count), name=name)
    if counts.shape.rank and not counts.shape.is_compatible_with(x.shape[axis : axis + 1]):
        raise ValueError(f"tf.repeat has {counts.shape} repeats for axis {axis} of {x.shape}.")
    counts = OPS["Maximum"](movement.broadcast_to(counts, [dims[axis]]), 0)
    places = creation.range_(0, OPS["Sum"](counts, 0), 1)
    origins = sorting.upper_bound(OPS["Cumsum"](counts, 0)[None], places[None])[0]
    return gather.gather(x, origins, axis, name=name)


def meshgrid(*args: Any, indexing: str = "xy", name: str | None = "meshgrid") -> list[Tensor]:
    """Each vector, repeated over the grid that they span. "xy" swaps the grid's first two axes."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f'tf.meshgrid\'s indexing is "xy" or "ij", not {indexing!r}.')
    vectors = [convert(vector) for vector in args]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [movement.size(vectors[axis]) for axis in axes]
    lines = (
        movement.reshape(vector, spliced([1] * len(axes), axis, shape[axis]))
        for vector, axis in zip(vectors, axes, strict=True)
    )
    return [movement.broadcast_to(line, shape, name=name) for line in lines]


def roll(input: Any, shift: Any, axis: Any, name: str | None = None) -> Tensor:
    """Moves elements forward along one or more axes. Those that pass the end come round."""
    return permuting.roll(input, shift, axis, name=name)


def reverse_sequence(
    input: Any,
    seq_lengths: Any,
    seq_axis: Any = None,
    batch_axis: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Reverses the first `seq_lengths[i]` steps of each sequence i."""
    axes = {"seq_dim": operator.index(seq_axis), "batch_dim": batch_axis or 0}
    return permuting.reverse_sequence(input, seq_lengths, **axes, name=name)


def space_to_depth(
    input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None
) -> Tensor:
    """Moves each square block of pixels into the channels of one pixel."""
    return permuting.space_to_depth(
        input, block_size=block_size, data_format=data_format, name=name
    )


def depth_to_space(
    input: Any, block_size: int, data_format: str = "NHWC", name: str | None = None
) -> Tensor:
    """Spreads the channels of each pixel over a square block of pixels."""
    return permuting.depth_to_space(
        input, block_size=block_size, data_format=data_format, name=name
    )


def space_to_batch(input: Any, block_shape: Any, paddings: Any, name: str | None = None) -> Tensor:
    """Pads the spatial axes, and makes a batch of each position within their blocks."""
    return permuting.space_to_batch_nd(input, block_shape, paddings, name=name)


space_to_batch_nd = space_to_batch


def batch_to_space(input: Any, block_shape: Any, crops: Any, name: str | None = None) -> Tensor:
    """Undoes `space_to_batch`. An integer block shape stands for a square."""
    blocks = [block_shape] * 2 if isinstance(block_shape, int) else block_shape
    return permuting.batch_to_space_nd(input, blocks, crops, name=name)


def required_space_to_batch_paddings(
    input_shape: Any, block_shape: Any, base_paddings: Any = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The least paddings, from the base ones up, that fill whole blocks; and crops of the extra."""
    sides, blocks = convert(input_shape, dtypes.int32), convert(block_shape, dtypes.int32)
    blocks.shape.with_rank(1).assert_is_fully_defined()
    sides.shape.assert_is_compatible_with(blocks.shape)
    base = creation.zeros([len(blocks), 2], dtypes.int32)
    if base_paddings is not None:
        base = convert(base_paddings, dtypes.int32)
        base.shape.assert_is_compatible_with([len(blocks), 2])
    extra = -(sides + base[:, 0] + base[:, 1]) % blocks
    crops = movement.pack([creation.zeros_like(extra), extra], axis=1, name=name)
    return base + crops, crops


def dynamic_partition(
    data: Any, partitions: Any, num_partitions: int, name: str | None = None
) -> list[Tensor]:
    """Deals the slices into lists: result i has those whose partition is i."""
    count = operator.index(num_partitions)
    return grouping.dynamic_partition(data, partitions, num_partitions=count, name=name)


def dynamic_stitch(indices: Any, data: Any, name: str | None = None) -> Tensor:
    """Merges tensors, putting each slice at its index. The last one for an index wins."""
    return grouping.dynamic_stitch(indices, data, name=name)


def histogram_fixed_width(
    values: Any,
    value_range: Any,
    nbins: Any = 100,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Counts the values in equal bins. Those outside the range count in the nearest bin."""
    return grouping.histogram_fixed_width(
        values, value_range, nbins, dtype=as_dtype(dtype), name=name
    )


def histogram_fixed_width_bins(
    values: Any,
    value_range: Any,
    nbins: Any = 100,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """For each value, which of the equal bins it falls in, or is nearest to."""
    x, count = convert(values), convert(nbins, dtypes.int32)
    ends = convert(value_range, hint=x.dtype)
    if (static := count.spec.constant) is not None and static < 1:
        raise ValueError(f"A histogram needs 1 bin or more, not {static}.")
    if (static := ends.spec.constant) is not None and not static[0] < static[1]:
        raise ValueError(f"A histogram needs a rising range, not {static}.")
    fraction = (x - ends[0]) / (ends[1] - ends[0])
    bins = cast_to(count, fraction.dtype)
    index = OPS["Minimum"](OPS["Maximum"](OPS["Floor"](bins * fraction), 0), bins - 1)
    return OPS["Cast"](index, DstT=as_dtype(dtype), name=name)


def unravel_index(indices: Any, dims: Any, name: str | None = None) -> Tensor:
    """The coordinates, a row for each axis, of positions in the flattened shape."""
    return grouping.unravel_index(indices, dims, name=name)
