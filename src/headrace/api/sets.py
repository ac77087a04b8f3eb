"""Sets, which lie along the last axis of a dense or sparse tensor."""

from __future__ import annotations

from typing import Any

from headrace.composites.sparse import SparseTensor
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.ops import sparse_sequences as ops

__all__ = ["difference", "intersection", "size", "union"]

_MIRRORED = {"a-b": "b-a", "b-a": "a-b"}


def _operand(value: Any) -> Any:
    x = value if isinstance(value, SparseTensor) else convert(value)
    if x.dtype not in dtypes.INTEGERS and x.dtype is not dtypes.string:
        raise TypeError(f"A set holds integers or strings, not {x.dtype.name}.")
    return x


def _combine(a: Any, b: Any, operation: str, validate: bool) -> SparseTensor:
    a, b = _operand(a), _operand(b)
    if a.dtype is not b.dtype:
        raise TypeError(f"Sets of {a.dtype.name} and of {b.dtype.name} cannot be combined.")
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        op, inputs = ops.dense_to_dense_set_operation, [a, b]
    elif isinstance(a, Tensor):
        op, inputs = ops.dense_to_sparse_set_operation, [a, *b._parts]
    elif isinstance(b, Tensor):
        return _combine(b, a, _MIRRORED.get(operation, operation), validate)
    else:
        op, inputs = ops.sparse_to_sparse_set_operation, [*a._parts, *b._parts]
    return SparseTensor(*op(*inputs, set_operation=operation, validate_indices=validate))


def intersection(a: Any, b: Any, validate_indices: bool = True) -> SparseTensor:
    """The members that are in both, in rising order."""
    return _combine(a, b, "intersection", validate_indices)


def union(a: Any, b: Any, validate_indices: bool = True) -> SparseTensor:
    """The members that are in either, in rising order."""
    return _combine(a, b, "union", validate_indices)


def difference(a: Any, b: Any, aminusb: bool = True, validate_indices: bool = True) -> SparseTensor:
    """The members of a that are not in b, or without `aminusb` the other way round."""
    return _combine(a, b, "a-b" if aminusb else "b-a", validate_indices)


def size(a: Any, validate_indices: bool = True) -> Tensor:
    """How many different members each set of a sparse tensor has."""
    parts = _operand(SparseTensor.from_value(a))._parts
    return ops.set_size(*parts, validate_indices=validate_indices)
