"""The ops that take or give ragged tensors whole, as splits and values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.composites.ragged.layers import Layers, to_dense
from headrace.composites.ragged.partition import RowPartition
from headrace.core import dtypes, rows
from headrace.core.dtypes import ALL, INDEX, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import NEVER, composite_op, host_op
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import movement
from headrace.ops.coordinates import check_indices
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
    if np.count_nonzero(deltas) < deltas.size:
        raise InvalidArgumentError("RaggedRange needs deltas other than 0.")
    if starts.dtype.kind == "i":
        counts = -((starts.astype(np.int64) - limits) // deltas)
    else:
        counts = np.ceil((limits - starts) / deltas)
    counts = np.maximum(counts, 0).reshape(-1)
    if not np.add.reduce(counts, dtype=np.float64) < Tsplits.max:
        raise InvalidArgumentError(f"RaggedRange's rows are too long for {Tsplits.name} splits.")
    counts = counts.astype(np.int64)
    starts, deltas = (x.repeat(counts) if x.ndim else x for x in (starts, deltas))
    steps = rows.ranges(0, counts)
    # Integers may wrap around on the way, since the results fit.
    steps = steps.astype(starts.dtype, copy=False) if starts.dtype.kind == "i" else steps
    return rows.splits_of(counts), starts + steps * deltas


@ragged_range.without_gradient().shape
def _ragged_range_shape(*bounds: Spec, Tsplits: DType) -> tuple[Dims, Dims]:
    rows = None
    for bound in bounds:
        if bound.rank:
            rows = merge_dims(rows, bound.ranked(1, "RaggedRange's bounds"), "RaggedRange's bounds")
    unranked = any(bound.rank is None for bound in bounds)
    return (rows[0] + 1 if rows else UNKNOWN if unranked else 2,), (UNKNOWN,)


def _levels(splits: Sequence[Array], values: Array, op_name: str) -> list[Array]:
    """The checked lengths of the rows of each partition."""
    totals = [*(inner.size - 1 for inner in splits[1:]), len(values)]
    return [rows.checked_lengths(*pair, op_name) for pair in zip(splits, totals, strict=True)]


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
    compiled_from=NEVER,
)
def ragged_tensor_to_sparse(splits: list[Tensor], values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return _layers(splits, values).sparse_parts()


@ragged_tensor_to_sparse.kernel
def _to_sparse_kernel(splits: list[Array], values: Array) -> tuple[Any, ...]:
    levels, inner = _levels(splits, values, "RaggedTensorToSparse"), values.shape[1:]
    levels += [np.full(math.prod(values.shape[:axis]), n) for axis, n in enumerate(inner, 1)]
    coordinates, shape = rows.nested_coordinates(levels)
    return rows.as_indices(coordinates), values.ravel(), [*shape[: len(splits) + 1], *inner]


@composite_op(
    "RaggedGather(params_nested_splits: PARAMS_RAGGED_RANK*Tsplits, params_dense_values: Tvalues, "
    "indices: Tindices) -> output_nested_splits: OUTPUT_RAGGED_RANK*Tsplits, "
    "output_dense_values: Tvalues",
    Tvalues=ALL,
    Tindices=INDEX,
    Tsplits=INDEX,
    compiled_from=NEVER,
)
def ragged_gather(
    splits: list[Tensor], values: Tensor, indices: Tensor, *, OUTPUT_RAGGED_RANK: int
) -> tuple[list[Tensor], Tensor]:
    """The rows that the indices number. A scalar index gives that row alone."""
    rank = static_rank(indices)
    outer, picks = Layers((), indices).deepened(rank - 1, splits[0].dtype)
    partitions, flat = _layers(splits, values).take(movement.reshape(picks, [-1]))
    kept = (*outer, *partitions) if rank else partitions[1:]
    return [partition.row_splits() for partition in kept], flat


@ragged_gather.kernel
def _gather_kernel(
    splits: list[Array], values: Array, indices: Array, *, OUTPUT_RAGGED_RANK: int
) -> tuple[list[Array], Array]:
    levels, picks, sizes = _levels(splits, values, "RaggedGather"), indices.ravel(), indices.shape
    check_indices(picks, len(levels[0]), "RaggedGather")
    taken = [np.arange(math.prod(sizes[:axis]) + 1) * sizes[axis] for axis in range(1, len(sizes))]
    for level, lengths in zip(splits, levels, strict=True):
        taken.append(rows.splits_of(lengths := lengths[picks]))
        picks = rows.ranges(level[picks], lengths)
    return taken if sizes else taken[1:], values.take(picks, 0)
