"""The ragged ops that graphs from TensorFlow hold."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.composites.ragged.layers import Layers, to_dense
from headrace.composites.ragged.partition import RowPartition
from headrace.core import dtypes
from headrace.core.dtypes import ALL, INDEX, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import composite_op, host_op
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import movement
from headrace.ops.sizes import static_rank


@host_op(
    "RaggedRange(starts: T, limits: T, deltas: T) -> rt_nested_splits: Tsplits, rt_dense_values: T",
    T=INDEX | {dtypes.bfloat16, dtypes.float32, dtypes.float64},
    Tsplits=INDEX,
)
def ragged_range(
    starts: Array, limits: Array, deltas: Array, *, Tsplits: DType = dtypes.int64
) -> tuple[Array, Array]:
    """A range in each row."""
    starts, limits, deltas = np.broadcast_arrays(*np.atleast_1d(starts, limits, deltas))
    if not deltas.all():
        raise InvalidArgumentError("RaggedRange needs deltas other than 0.")
    if starts.dtype.kind == "i":
        counts = -((starts.astype(np.int64) - limits) // deltas)
    else:
        counts = np.ceil((limits - starts) / deltas)
    if not counts.clip(0).sum(dtype=np.float64) < Tsplits.max:
        raise InvalidArgumentError(f"RaggedRange's rows are too long for {Tsplits.name} splits.")
    counts = counts.clip(0).astype(np.int64)
    splits = np.concatenate([[0], counts.cumsum()])
    steps = np.arange(splits[-1]) - splits[:-1].repeat(counts)
    return splits, starts.repeat(counts) + steps * deltas.repeat(counts)


@ragged_range.without_gradient().shape
def _ragged_range_shape(*bounds: Spec, Tsplits: DType) -> tuple[Dims, Dims]:
    rows = None
    for bound in bounds:
        if bound.rank:
            rows = merge_dims(rows, bound.ranked(1, "RaggedRange's bounds"), "RaggedRange's bounds")
    unranked = any(bound.rank is None for bound in bounds)
    return (rows[0] + 1 if rows else UNKNOWN if unranked else 2,), (UNKNOWN,)


def _layers(splits: Sequence[Tensor], values: Tensor) -> Layers:
    return Layers(tuple(RowPartition.from_row_splits(level, False) for level in splits), values)


@composite_op(
    "RaggedTensorToTensor(shape: Tshape, values: T, default_value: T, "
    "row_partition_tensors: num_row_partition_tensors*Tindex) -> result: T",
    T=ALL,
    Tindex=INDEX,
    Tshape=INDEX,
)
def ragged_tensor_to_tensor(
    shape: Tensor,
    values: Tensor,
    default_value: Tensor,
    tensors: list[Tensor],
    *,
    row_partition_types: tuple[str, ...],
) -> Tensor:
    """Pads or cuts to a shape, in which -1 keeps a size. The scalar -1 keeps them all."""
    partitions, count = [], None
    for kind, tensor in zip(row_partition_types, tensors, strict=True):
        if kind == "FIRST_DIM_SIZE":
            count = tensor
            continue
        if kind == "ROW_SPLITS":
            partitions.append(RowPartition.from_row_splits(tensor, False))
        elif kind == "VALUE_ROWIDS":
            partitions.append(RowPartition.from_value_rowids(tensor, count, False))
        else:
            raise InvalidArgumentError(f"RaggedTensorToTensor has no partitions of type {kind}.")
        count = partitions[-1].nvals()
    layers = Layers(tuple(partitions), values)
    return to_dense(layers, default_value, shape if static_rank(shape) else None)


@composite_op(
    "RaggedTensorToSparse(rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: T) "
    "-> sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64",
    T=ALL,
    Tsplits=INDEX,
)
def ragged_tensor_to_sparse(splits: list[Tensor], values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return _layers(splits, values).sparse_parts()


@composite_op(
    "RaggedGather(params_nested_splits: PARAMS_RAGGED_RANK*Tsplits, params_dense_values: Tvalues, "
    "indices: Tindices) -> output_nested_splits: OUTPUT_RAGGED_RANK*Tsplits, "
    "output_dense_values: Tvalues",
    Tvalues=ALL,
    Tindices=INDEX,
    Tsplits=INDEX,
)
def ragged_gather(
    splits: list[Tensor], values: Tensor, indices: Tensor, *, OUTPUT_RAGGED_RANK: int
) -> tuple[list[Tensor], Tensor]:
    """The rows that the indices number. A scalar index gives that row alone."""
    rank = static_rank(indices)
    outer, rows = Layers((), indices).deepened(rank - 1, splits[0].dtype)
    partitions, flat = _layers(splits, values).take(movement.reshape(rows, [-1]))
    kept = (*outer, *partitions) if rank else partitions[1:]
    return [partition.row_splits() for partition in kept], flat
