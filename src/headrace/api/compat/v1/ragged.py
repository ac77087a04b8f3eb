"""Ragged tensors in TensorFlow 1's graphs."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.api.compat.v1 import _graphs
from headrace.api.compat.v1._inheriting import inherit
from headrace.composites.ragged import RaggedTensor, lists
from headrace.composites.ragged.lists import RaggedTensorValue
from headrace.core import dtypes
from headrace.core.shapes import TensorShape

__all__ = ["RaggedTensorValue", "constant_value", "placeholder"]
__getattr__ = inherit(__name__, {})


def constant_value(
    pylist: Any,
    dtype: Any = None,
    ragged_rank: int | None = None,
    inner_shape: Any = None,
    row_splits_dtype: Any = "int64",
) -> Any:
    """Like `tf.ragged.constant`, made of NumPy arrays."""
    splits, items, shape = lists.split_lists(pylist, ragged_rank, inner_shape)
    flat = np.array(items, getattr(dtype, "as_numpy_dtype", dtype))
    kind = dtypes.as_dtype(row_splits_dtype).numpy
    levels = [np.array(level, kind) for level in splits]
    return lists.nested_value(flat if shape is None else flat.reshape(shape), levels)


def placeholder(dtype: Any, ragged_rank: int, value_shape: Any = None, name: Any = None) -> Any:
    """A ragged tensor whose value is fed. `value_shape` is that of each of its flat values."""
    if ragged_rank == 0:
        return _graphs.placeholder(dtype, value_shape, name)
    prefix = f"{name or 'RaggedPlaceholder'}/"
    flat = _graphs.placeholder(dtype, TensorShape([None]) + value_shape, f"{prefix}flat_values")
    splits = [
        _graphs.placeholder(dtypes.int64, [None], f"{prefix}row_splits_{level}")
        for level in range(ragged_rank)
    ]
    return RaggedTensor.from_nested_row_splits(flat, splits, validate=False)
