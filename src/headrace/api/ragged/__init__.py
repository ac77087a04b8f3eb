"""Functions that make and rearrange ragged tensors."""

from __future__ import annotations

from typing import Any

from headrace.api import sparse
from headrace.api.top.sorting import argsort
from headrace.composites.checks import require, scoped
from headrace.composites.ragged import (
    RaggedTensor,
    RowPartition,
    as_ragged_or_dense,
    constant,
    joining,
    map_flat_values,
    ops,
    selecting,
)
from headrace.composites.ragged.indexing import take
from headrace.composites.ragged.partition import as_index, pick
from headrace.composites.ragged.tensor import assemble, layers_of, rank_of, rows_of
from headrace.composites.sparse import SparseTensor
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import DType, as_dtype
from headrace.core.tensor import Tensor
from headrace.ops.elementwise import cast_to, equal

__all__ = [
    "boolean_mask",
    "constant",
    "cross",
    "cross_hashed",
    "map_flat_values",
    "range",
    "row_splits_to_segment_ids",
    "segment_ids_to_row_splits",
    "stack",
    "stack_dynamic_partitions",
]

_RANGE_PROMOTION = [dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64]


def range(
    starts: Any,
    limits: Any = None,
    deltas: Any = 1,
    dtype: Any = None,
    name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> RaggedTensor:
    """Row i is `tf.range(starts[i], limits[i], deltas[i])`. Scalars stand for every row."""
    given = (0, starts, deltas) if limits is None else (starts, limits, deltas)
    bounds = [convert(bound, dtype and as_dtype(dtype)) for bound in given]
    widest = dtype or max((bound.dtype for bound in bounds), key=_RANGE_PROMOTION.index)
    bounds = [cast_to(bound, as_dtype(widest)) for bound in bounds]
    splits, values = ops.ragged_range(*bounds, Tsplits=as_dtype(row_splits_dtype), name=name)
    return RaggedTensor.from_row_splits(values, splits, validate=False)


@scoped
def stack(values: Any, axis: int = 0, name: str | None = None) -> Any:
    """Joins tensors of one rank, but of any sizes, along a new axis."""
    return joining.stack(values, axis)


@scoped
def boolean_mask(data: Any, mask: Any, name: str | None = None) -> Any:
    """The items where the mask is true, in their rows. Unlike `tf.boolean_mask`, it keeps axes."""
    return selecting.boolean_mask(as_ragged_or_dense(data), as_ragged_or_dense(mask, dtypes.bool))


@scoped
def stack_dynamic_partitions(
    data: Any, partitions: Any, num_partitions: Any, name: str | None = None
) -> RaggedTensor:
    """Row i has the slices of the data whose partition is i, in their order."""
    data, ids = as_ragged_or_dense(data), as_ragged_or_dense(partitions)
    dtype = data.row_splits.dtype if isinstance(data, RaggedTensor) else dtypes.int64
    if rank_of(ids) == 0:
        data, ids = data[None], ids[None]
    while rank_of(ids) > 1:
        (mine, data), (theirs, ids) = rows_of(data, dtype), rows_of(ids, dtype)
        mine.require_same(theirs)
    count, rows = layers_of(ids).nrows(dtype), layers_of(data).nrows(dtype)
    require(
        equal(count, rows), "There must be a partition for each slice, but there are", count, rows
    )
    order = argsort(ids, stable=True)
    total = as_index(num_partitions, dtype)
    partition = RowPartition.from_value_rowids(cast_to(pick(ids, order), dtype), total)
    return assemble([partition], take(data, order))


def _index_dtype(tensor: Any, out_type: Any) -> DType:
    return as_dtype(out_type or convert(tensor, hint=dtypes.int64).dtype)


@scoped
def row_splits_to_segment_ids(splits: Any, name: str | None = None, out_type: Any = None) -> Tensor:
    """The row of each value, from where each row starts."""
    ids = RowPartition.from_row_splits(splits, validate=False).value_rowids()
    return cast_to(ids, _index_dtype(splits, out_type))


@scoped
def segment_ids_to_row_splits(
    segment_ids: Any, num_segments: Any = None, out_type: Any = None, name: str | None = None
) -> Tensor:
    """Where each row starts, from the sorted row of each value."""
    dtype = _index_dtype(segment_ids, out_type)
    count = None if num_segments is None else as_index(num_segments, dtype)
    return RowPartition.from_value_rowids(as_index(segment_ids, dtype), count, False).row_splits()


def _as_sparse(inputs: Any) -> list[SparseTensor]:
    """All of one kind, since a cross would otherwise take the sparse ones first."""
    features = []
    for item in inputs:
        if not isinstance(item, SparseTensor | RaggedTensor):
            item = RaggedTensor.from_tensor(item)
        features.append(item.to_sparse() if isinstance(item, RaggedTensor) else item)
    return features


def cross(inputs: Any, name: str | None = None) -> RaggedTensor:
    """In each row, every way to pick one feature of each input, joined by "_X_"."""
    return RaggedTensor.from_sparse(sparse.cross(_as_sparse(inputs), name))


def cross_hashed(
    inputs: Any, num_buckets: int = 0, hash_key: int | None = None, name: str | None = None
) -> RaggedTensor:
    """Like `cross`, with a hash of each combination, below `num_buckets` unless that is 0."""
    crossed = sparse.cross_hashed(_as_sparse(inputs), num_buckets, hash_key, name)
    return RaggedTensor.from_sparse(crossed)
