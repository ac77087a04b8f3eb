"""Gathering and masking, where the data or the indices are ragged."""

from __future__ import annotations

from typing import Any

from headrace.composites.checks import require
from headrace.composites.ragged.indexing import take
from headrace.composites.ragged.layers import Layers, common_dtype
from headrace.composites.ragged.partition import RowPartition, of_lengths, pick
from headrace.composites.ragged.tensor import RaggedTensor, assemble, layers_of, rank_of, rows_of
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, movement, scatter
from headrace.ops import gather as dense
from headrace.ops.elementwise import equal
from headrace.ops.reductions import reduce_all


def _dtype(*tensors: Any) -> DType:
    return common_dtype([layers_of(x) for x in tensors])


def gather(params: Any, indices: Any, axis: int = 0, batch_dims: int = 0) -> Any:
    """The axis and the number of batch axes are not negative."""
    if isinstance(params, Tensor) and isinstance(indices, Tensor):
        return dense.gather(params, indices, axis, batch_dims=batch_dims)
    dtype = _dtype(params, indices)
    if axis == 0:
        if isinstance(indices, RaggedTensor):
            return indices.with_values(gather(params, indices.values))
        if (rank := rank_of(indices)) == 0:
            return take(params, indices[None])[0]
        outer, flat = Layers((), indices).deepened(rank - 1, dtype)
        return assemble([partition.as_ragged() for partition in outer], take(params, flat))
    partition, values = rows_of(params, dtype)
    if batch_dims > 1:
        theirs, inner = rows_of(indices, dtype)
        partition.require_same(theirs)
        return assemble([partition], gather(values, inner, axis - 1, batch_dims - 1))
    if batch_dims:
        count = layers_of(indices).nrows(dtype)
        message = "Batched params and indices need as many rows, but have"
        require(equal(count, partition.nrows()), message, partition.nrows(), count)
    if axis > 1:
        inner = take(indices, partition.value_rowids()) if batch_dims else indices
        return assemble([partition], gather(values, inner, axis - 1, batch_dims))
    if not batch_dims:
        indices = take(indices[None], creation.zeros([partition.nrows()], dtype))
    rows = creation.range_(0, partition.nrows(), 1)[(..., *[None] * (rank_of(indices) - 1))]
    return gather(values, _places(partition, rows, indices))


def _places(partition: RowPartition, rows: Tensor, columns: Any) -> Any:
    """Where the items at these rows and columns are among the values."""
    outer, flat = layers_of(columns)
    columns = assemble(outer, elementwise.cast_to(flat, partition.dtype))
    inside = (columns >= 0) & (columns < pick(partition.row_lengths(), rows))
    require(reduce_all(layers_of(inside).flat), "An index is outside its ragged row:", flat)
    return pick(partition.row_starts(), rows) + columns


def gather_nd(params: Any, indices: Any) -> Any:
    if isinstance(indices, RaggedTensor):
        if rank_of(indices.flat_values) < 2:
            raise ValueError("The last axis of gather_nd's indices cannot be ragged.")
        return indices.with_flat_values(gather_nd(params, indices.flat_values))
    if isinstance(params, Tensor):
        return dense.gather_nd(params, indices)
    if (count := indices.shape.with_rank_at_least(1)[-1]) is None or count > rank_of(params):
        raise ValueError(f"Indices of shape {indices.shape} do not address shape {params.shape}.")
    dtype = _dtype(params)
    if count == 0:
        return gather(params[None], creation.zeros(movement.shape(indices)[:-1], dtype))
    places = indices[..., 0]
    for axis in range(1, count):
        partition, params = rows_of(params, dtype)
        places = _places(partition, places, indices[..., axis])
    return gather(params, places)


def boolean_mask(data: Any, mask: Any) -> Any:
    """Keeps the axes of the mask, of which the last becomes ragged."""
    if (rank := rank_of(mask)) == 0:
        raise ValueError("A mask needs at least one axis, and this one is a scalar.")
    dtype = _dtype(data, mask)
    if rank == 1:
        count, own = layers_of(mask).nrows(dtype), layers_of(data).nrows(dtype)
        require(equal(count, own), "A mask and its data need as many rows, but have", count, own)
        return take(data, dense.where(mask)[:, 0])
    (partition, values), (theirs, flags) = rows_of(data, dtype), rows_of(mask, dtype)
    partition.require_same(theirs)
    if rank == 2:
        kept = elementwise.cast_to(flags, dtype)
        ids = partition.value_rowids()
        partition = of_lengths(scatter.unsorted_segment_sum(kept, ids, partition.nrows()))
    return assemble([partition.as_ragged()], boolean_mask(values, flags))


def where(condition: RaggedTensor) -> Tensor:
    """The coordinates of the elements that are true."""
    layers = condition._layers.deepened(rank_of(condition) - 1, dtypes.int64)
    return dense.boolean_mask(layers.coordinates(), layers.flat)
