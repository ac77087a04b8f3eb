"""Ragged tensors from Python lists, and from functions of other ragged tensors' values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.composites.ragged import lists
from headrace.composites.ragged.layers import common_dtype
from headrace.composites.ragged.partition import RowPartition
from headrace.composites.ragged.tensor import RaggedTensor, assemble
from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.ops import movement


def constant(
    pylist: Any,
    dtype: Any = None,
    ragged_rank: int | None = None,
    inner_shape: Any = None,
    name: str | None = None,
    row_splits_dtype: Any = dtypes.int64,
) -> Any:
    """A ragged tensor from nested lists. By default, every axis but the first is ragged."""
    if isinstance(pylist, RaggedTensor):
        raise TypeError("tf.ragged.constant needs nested lists, not a RaggedTensor.")
    splits, items, shape = lists.split_lists(pylist, ragged_rank, inner_shape)
    flat = convert(items, dtype and as_dtype(dtype))
    if shape is not None:
        flat = movement.reshape(flat, shape, name=name)
    dtype = as_dtype(row_splits_dtype)
    return assemble([RowPartition.from_row_splits(s, False, dtype) for s in splits], flat)


def map_flat_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls `op` with the flat values of each ragged argument, and cuts its result likewise."""
    ragged = [leaf for leaf in nest.flatten((args, kwargs)) if isinstance(leaf, RaggedTensor)]
    if not ragged:
        return op(*args, **kwargs)
    common_dtype([x._layers for x in ragged])
    partitions, flat = ragged[0]._layers
    for other in ragged[1:]:
        if other.ragged_rank != len(partitions):
            raise ValueError("map_flat_values needs ragged arguments of one ragged_rank.")
        flat.shape[:1].assert_is_compatible_with(other.flat_values.shape[:1])
        for mine, theirs in zip(partitions, other._nested_row_partitions, strict=True):
            mine.require_same(theirs)
    args, kwargs = nest.map_structure(
        lambda leaf: leaf.flat_values if isinstance(leaf, RaggedTensor) else leaf, (args, kwargs)
    )
    return ragged[0].with_flat_values(op(*args, **kwargs))
