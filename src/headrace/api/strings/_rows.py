"""Applies ops on flat vectors to tensors of any rank, dense or ragged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.composites.ragged import RowPartition, as_ragged_or_dense
from headrace.composites.ragged.partition import arange, count_of
from headrace.composites.ragged.tensor import assemble, layers_of
from headrace.core import dtypes
from headrace.core.tensor import Tensor
from headrace.ops import movement
from headrace.ops.reductions import reduce_prod
from headrace.ops.sizes import shape_of, static_rank


def expanded(
    strings: Any, expand: Callable[[Tensor], tuple[RowPartition, Sequence[Tensor]]]
) -> list[Any]:
    """Turns each string into a row of each result. `expand` does that for a vector of strings."""
    layers = layers_of(as_ragged_or_dense(strings, hint=dtypes.string))
    if (rank := static_rank(layers.flat)) == 0:
        return list(expand(movement.reshape(layers.flat, [1]))[1])
    dtype = layers.partitions[0].dtype if layers.partitions else dtypes.int64
    outer, flat = layers.deepened(len(layers.partitions) + rank - 1, dtype)
    inner, results = expand(flat)
    return [assemble([*outer, inner.with_dtype(dtype)], values) for values in results]


def last_rows(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The elements of a dense tensor, the splits of its last axis, and the shape of its others."""
    outer = shape_of(x, dtypes.int64)[:-1]
    splits = arange(reduce_prod(outer) + 1) * count_of(x, axis=-1)
    return movement.reshape(x, [-1]), splits, outer
