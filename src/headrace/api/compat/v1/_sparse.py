"""Sparse tensors in TensorFlow 1's graphs."""

from __future__ import annotations

from typing import Any

from headrace.api.compat.v1._graphs import placeholder, placeholder_with_default
from headrace.api.top.tensors import convert_to_tensor
from headrace.composites.sparse import SparseTensor, SparseTensorValue
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.ops import sparse

__all__ = [
    "SparseTensorValue",
    "convert_to_tensor_or_sparse_tensor",
    "sparse_placeholder",
    "sparse_to_dense",
]


def sparse_placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> SparseTensor:
    """A sparse tensor whose value is fed when the graph is run. A size of -1 or None is open."""
    static = TensorShape(None if shape is None else [None if n == -1 else n for n in shape])
    rank, prefix = static.rank, f"{name}/" if name else ""
    indices = placeholder(dtypes.int64, [None, rank], f"{prefix}indices")
    values = placeholder(dtype, [None], f"{prefix}values")
    if static.is_fully_defined():
        sizes = placeholder_with_default(convert(static, dtypes.int64), [rank], f"{prefix}shape")
    else:
        sizes = placeholder(dtypes.int64, [rank], f"{prefix}shape")
    result = SparseTensor(indices, values, sizes)
    result.set_shape(static)
    return result


def sparse_to_dense(
    sparse_indices: Any,
    output_shape: Any,
    sparse_values: Any,
    default_value: Any = 0,
    validate_indices: bool = True,
    name: str | None = None,
) -> Tensor:
    """The default, with a value, or one scalar, at each index."""
    inputs = sparse_indices, output_shape, convert(sparse_values), default_value
    return sparse.sparse_to_dense(*inputs, validate_indices=validate_indices, name=name)


def convert_to_tensor_or_sparse_tensor(value: Any, dtype: Any = None, name: Any = None) -> Any:
    """Like `convert_to_tensor`, but a sparse value becomes a SparseTensor."""
    if not isinstance(value, SparseTensor | SparseTensorValue):
        return convert_to_tensor(value, dtype, name=name)
    result = SparseTensor.from_value(value)
    return result.with_values(convert_to_tensor(result.values, dtype))
