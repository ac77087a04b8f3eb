"""Joining, indexing and reshaping ragged tensors through the dense API."""

from __future__ import annotations

import numbers
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from headrace.api.image import _resizing
from headrace.api.ragged import stack_dynamic_partitions
from headrace.api.top import creation, indexing, rearranging, shaping, tensors
from headrace.api.top.folding import map_fn
from headrace.composites.checks import require, scoped, static_int
from headrace.composites.ragged import RaggedTensor, as_ragged_or_dense, joining, selecting
from headrace.composites.ragged.broadcasting import broadcast
from headrace.composites.ragged.joining import along
from headrace.composites.ragged.partition import as_index
from headrace.composites.ragged.reducing import axes_of
from headrace.composites.ragged.shape import DynamicRaggedShape
from headrace.composites.ragged.tensor import assemble, layers_of, positive_axis, rank_of
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.overloading import overload
from headrace.ops.elementwise import equal

ragged = partial(overload, kinds=RaggedTensor)
to_ragged_shape = partial(overload, kinds=DynamicRaggedShape)


@ragged(shaping.concat)
@scoped
def concat(values: Any, axis: Any, name: Any = None) -> Any:
    return joining.concat(values, axis)


@ragged(shaping.stack)
@scoped
def stack(values: Any, axis: int = 0, name: Any = None) -> Any:
    return joining.stack(values, axis) if isinstance(values, list | tuple) else values


@ragged(shaping.tile)
@scoped
def tile(input: Any, multiples: Any, name: Any = None) -> Any:
    return joining.tile(input, convert(multiples))


@ragged(shaping.expand_dims)
@scoped
def expand_dims(input: Any, axis: Any, name: Any = None) -> Any:
    return input[along(positive_axis(axis, rank_of(input) + 1), None)]


@ragged(shaping.squeeze)
@scoped
def squeeze(input: Any, axis: Any = None, name: Any = None) -> Any:
    if axis is None:
        raise ValueError("tf.squeeze needs an axis for a ragged tensor, whose rank must be static.")
    return joining.squeeze(input, axes_of(axis, rank_of(input)))


@ragged(shaping.reverse)
@scoped
def reverse(tensor: Any, axis: Any, name: Any = None) -> Any:
    axes = axes_of(axis, rank := rank_of(tensor))
    return tensor[tuple(slice(None, None, -1 if each in axes else None) for each in range(rank))]


@ragged(shaping.split)
@scoped
def split(
    value: Any, num_or_size_splits: Any, axis: Any = 0, num: int | None = None, name: Any = None
) -> list[Any]:
    axis = positive_axis(axis, rank_of(value))
    size = DynamicRaggedShape.from_tensor(value)[axis]
    if isinstance(num_or_size_splits, numbers.Integral):
        lengths = [size // num_or_size_splits] * int(num_or_size_splits)
    else:
        given = as_index(num_or_size_splits, size.dtype)
        lengths = shaping.unstack(given, num)
        rest = size - sum(lengths) - 1
        lengths = [indexing.where(equal(length, -1), rest, length) for length in lengths]
    ends: list[Any] = [0, *accumulate(lengths)]
    require(equal(ends[-1], size), "The parts must add up to the size of the axis:", ends[-1], size)
    return [value[along(axis, slice(*pair))] for pair in pairwise(ends)]


@ragged(indexing.gather)
@scoped
def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: Any = None,
) -> Any:
    params, indices = as_ragged_or_dense(params), as_ragged_or_dense(indices, hint=dtypes.int32)
    batch = batch_dims + rank_of(indices) if batch_dims < 0 else batch_dims
    axis = positive_axis(batch if axis is None else axis, params.shape.rank)
    if batch and not 0 < batch <= min(axis, rank_of(indices)):
        raise ValueError(f"tf.gather cannot use batch_dims={batch_dims} with axis {axis}.")
    return selecting.gather(params, indices, axis, batch)


@ragged(indexing.gather_nd)
@scoped
def gather_nd(
    params: Any, indices: Any, batch_dims: Any = 0, name: Any = None, bad_indices_policy: str = ""
) -> Any:
    if static_int(batch_dims) != 0 or bad_indices_policy == "IGNORE":
        raise ValueError("With ragged tensors, gather_nd has no batch axes and checks its indices.")
    indices = as_ragged_or_dense(indices, hint=dtypes.int32)
    return selecting.gather_nd(as_ragged_or_dense(params), indices)


@ragged(indexing.boolean_mask)
@scoped
def boolean_mask(tensor: Any, mask: Any, axis: Any = None, name: Any = None) -> Any:
    if axis:
        raise NotImplementedError("tf.boolean_mask(axis=) is not implemented for ragged tensors.")
    mask = as_ragged_or_dense(mask, dtypes.bool)
    kept = selecting.boolean_mask(as_ragged_or_dense(tensor), mask)
    return assemble(*layers_of(kept).merged(0, rank_of(mask) - 1))


@ragged(indexing.where)
@scoped
def where(condition: Any, x: Any = None, y: Any = None, name: Any = None) -> Any:
    return selecting.where(condition) if x is None and y is None else NotImplemented


@ragged(rearranging.dynamic_partition)
@scoped
def dynamic_partition(data: Any, partitions: Any, num_partitions: int, name: Any = None) -> Any:
    return list(stack_dynamic_partitions(data, partitions, num_partitions))


@ragged(creation.one_hot)
def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: Any = None,
) -> Any:
    inner = positive_axis(-1 if axis is None else axis, rank_of(indices) + 1) - indices.ragged_rank
    if inner < 1:
        raise ValueError(f"tf.one_hot's axis must come after the ragged ones, but is {axis}.")
    flat = creation.one_hot(indices.flat_values, depth, on_value, off_value, inner, dtype, name)
    return indices.with_flat_values(flat)


@ragged(tensors.shape)
@scoped
def shape(input: Any, out_type: Any = None, name: Any = None) -> DynamicRaggedShape:
    return DynamicRaggedShape.from_tensor(input, out_type or dtypes.int32)


@ragged(tensors.size)
def size(input: Any, out_type: Any = None, name: Any = None) -> Any:
    return tensors.size(input.flat_values, out_type, name)


@ragged(tensors.rank)
def rank(input: Any, name: Any = None) -> Any:
    return tensors.rank(input.flat_values, name) + input.ragged_rank


@overload(shaping.reshape, (RaggedTensor, DynamicRaggedShape))
def reshape(tensor: Any, shape: Any, name: Any = None) -> Any:
    flat = layers_of(as_ragged_or_dense(tensor)).flat
    if not isinstance(shape, DynamicRaggedShape):
        return shaping.reshape(flat, shape, name)
    return assemble(shape.row_partitions, shaping.reshape(flat, shape.inner_shape, name))


@to_ragged_shape(creation.fill)
def fill(dims: Any, value: Any, name: Any = None, layout: Any = None) -> Any:
    return assemble(dims.row_partitions, creation.fill(dims.inner_shape, value, name, layout))


def _of_shape(function: Any, shape: Any, *args: Any, **kwargs: Any) -> Any:
    return assemble(shape.row_partitions, function(shape.inner_shape, *args, **kwargs))


for _function in (creation.zeros, creation.ones):
    to_ragged_shape(_function)(partial(_of_shape, _function))


@overload(shaping.broadcast_to, (RaggedTensor, DynamicRaggedShape))
def broadcast_to(input: Any, shape: Any, name: Any = None) -> Any:
    target = layers_of(creation.zeros(shape, dtypes.bool))
    partitions, (flat, like) = broadcast([layers_of(as_ragged_or_dense(input)), target])
    return assemble(partitions, shaping.broadcast_to(flat, tensors.shape(like), name))


@to_ragged_shape(shaping.broadcast_dynamic_shape)
def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> DynamicRaggedShape:
    both = creation.zeros(shape_x, dtypes.bool) | creation.zeros(shape_y, dtypes.bool)
    return DynamicRaggedShape.from_tensor(both)


@ragged(_resizing.resize)
def resize(images: Any, size: Any, *args: Any, **kwargs: Any) -> Any:
    """Images of different sizes become one dense batch."""
    if rank_of(images) != 4:
        raise ValueError(f"A ragged batch of images has rank 4, not the shape {images.shape}.")

    def resized(image: Any) -> Any:
        dense = image.to_tensor() if isinstance(image, RaggedTensor) else image
        return _resizing.resize(dense, size, *args, **kwargs)

    dtype = resized(creation.zeros([1, 1, 1], images.dtype)).dtype
    return map_fn(resized, images, fn_output_signature=dtype)
