"""Sparse tensors as strings or variants."""

from __future__ import annotations

from typing import Any

from headrace.composites.sparse import SparseTensor
from headrace.core import dtypes
from headrace.core.dtypes import as_dtype
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor

__all__ = ["deserialize_many_sparse", "serialize_many_sparse", "serialize_sparse"]


def serialize_sparse(
    sp_input: Any, out_type: Any = dtypes.string, name: str | None = None
) -> Tensor:
    """A vector of three: the indices, the values and the shape."""
    parts = SparseTensor.from_value(sp_input)._parts
    return OPS["SerializeSparse"](*parts, out_type=as_dtype(out_type), name=name)


def serialize_many_sparse(
    sp_input: Any, out_type: Any = dtypes.string, name: str | None = None
) -> Tensor:
    """`serialize_sparse` of each row."""
    parts = SparseTensor.from_value(sp_input)._parts
    return OPS["SerializeManySparse"](*parts, out_type=as_dtype(out_type), name=name)


def deserialize_many_sparse(
    serialized_sparse: Any, dtype: Any, rank: int | None = None, name: str | None = None
) -> SparseTensor:
    """Stacks serialised sparse tensors. `rank`, if given, is declared for the result."""
    result = SparseTensor(
        *OPS["DeserializeSparse"](serialized_sparse, dtype=as_dtype(dtype), name=name)
    )
    result.set_shape(None if rank is None else [None] * rank)
    return result
