"""Ops that put a ragged or sparse tensor in variants, which stack as dense elements do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import INDEX, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import host_op
from headrace.core.rows import lengths_of, lengths_of_all, rows_of, splits_of
from headrace.core.spec import UNKNOWN, Array, Spec
from headrace.core.tensor import boxed
from headrace.ops import decoding


class RaggedValue(NamedTuple):
    splits: list[Array]
    values: Array

    @property
    def row_count(self) -> int:
        return len(self.splits[0]) - 1 if self.splits else len(self.values)

    def row(self, number: int) -> RaggedValue:
        start, stop = self.splits[0][number : number + 2]
        inner = []
        for level in self.splits[1:]:
            inner.append(level[start : stop + 1] - level[start])
            start, stop = level[start], level[stop]
        return RaggedValue(inner, self.values[start:stop])


def variants_of(things: Sequence[Any]) -> Array:
    return np.fromiter(things, object, len(things))


@host_op(
    "RaggedTensorToVariant(rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: Tvalues) "
    "-> encoded_ragged: variant",
    Tsplits=INDEX,
)
def ragged_to_variant(
    splits: list[Array], values: Array, *, Tsplits: DType = dtypes.int64, batched_input: bool
) -> Array:
    """A variant for the whole ragged tensor, or one for each of its rows."""
    whole = RaggedValue(splits, values)
    if not batched_input:
        return boxed(whole)
    if not splits:
        return variants_of([RaggedValue([], values[row, ...]) for row in range(len(values))])
    return variants_of([whole.row(number) for number in range(whole.row_count)])


@ragged_to_variant.shape
def _ragged_to_variant_shape(*_: Any, batched_input: bool, **__: Any) -> tuple[Any, ...]:
    return (UNKNOWN,) if batched_input else ()


@host_op(
    "RaggedTensorFromVariant(encoded_ragged: variant) -> "
    "output_nested_splits: output_ragged_rank*Tsplits, output_dense_values: Tvalues",
    Tsplits=INDEX,
)
def ragged_from_variant(
    encoded: Array,
    *,
    input_ragged_rank: int,
    output_ragged_rank: int,
    Tvalues: DType,
    Tsplits: DType = dtypes.int64,
) -> tuple[list[Array], Array]:
    """The ragged tensor whose outer axes are those of the variants."""
    parts, rank = encoded.ravel().tolist(), output_ragged_rank - encoded.ndim
    if input_ragged_rank not in (-1, rank) or not all(
        isinstance(part, RaggedValue)
        and (len(part.splits), part.values.dtype) == (rank, Tvalues.numpy)
        for part in parts
    ):
        raise InvalidArgumentError(
            f"RaggedTensorFromVariant needs ragged {Tvalues.name} tensors of ragged rank {rank}."
        )
    if not encoded.ndim:
        return parts[0]
    sizes = encoded.shape
    levels = [np.arange(math.prod(sizes[:axis]) + 1) * sizes[axis] for axis in range(1, len(sizes))]
    levels.append(splits_of(np.array([part.row_count for part in parts], np.int64)))
    for depth in range(rank):
        lengths = [lengths_of(part.splits[depth]) for part in parts]
        levels.append(splits_of(np.concatenate([np.zeros(0, np.int64), *lengths])))
    return levels, np.concatenate([part.values for part in parts]) if parts else np.empty(0)


@ragged_from_variant.shape
def _ragged_from_variant_shape(_: Spec, *, output_ragged_rank: int, **__: Any) -> tuple[Any, ...]:
    return [(UNKNOWN,)] * output_ragged_rank, None


def _packed(parts: Sequence[Array], dtype: DType) -> Array:
    if dtype is dtypes.variant:
        return variants_of(parts)
    from headrace.formats.tensors import pack_tensor

    return variants_of([pack_tensor(part).SerializeToString() for part in parts])


def _unpacked(part: Array | bytes, dtype: DType) -> Array:
    if isinstance(part, bytes):
        return decoding.parsed_tensor(part, dtype)
    if not isinstance(part, np.ndarray) or part.dtype != dtype.numpy:
        raise InvalidArgumentError(f"DeserializeSparse needs {dtype.name}, but found {part!r:.80}.")
    return part


_SPARSE = (
    "(sparse_indices: int64, sparse_values: T, sparse_shape: int64) -> serialized_sparse: out_type"
)
_CARRIERS = frozenset({dtypes.string, dtypes.variant})


@host_op(f"SerializeSparse{_SPARSE}", out_type=_CARRIERS)
def serialize_sparse(
    indices: Array, values: Array, shape: Array, *, out_type: DType = dtypes.string
) -> Array:
    """The three parts of a sparse tensor, each as a string or a variant."""
    return _packed([indices, values, shape], out_type)


@host_op(f"SerializeManySparse{_SPARSE}", out_type=_CARRIERS)
def serialize_many_sparse(
    indices: Array, values: Array, shape: Array, *, out_type: DType = dtypes.string
) -> Array:
    """The three parts of each row of a sparse tensor."""
    rows = indices[:, 0]
    if rows.size and not 0 <= rows.min() <= rows.max() < shape[0]:
        raise InvalidArgumentError(f"A sparse tensor of shape {shape} has indices outside it.")
    order, splits = rows.argsort(kind="stable"), splits_of(np.bincount(rows, minlength=shape[0]))
    parts = np.empty((shape[0], 3), object)
    parts[:, 0] = _packed(rows_of(indices[order, 1:], splits), out_type)
    parts[:, 1] = _packed(rows_of(values[order], splits), out_type)
    parts[:, 2] = _packed([shape[1:]], out_type)
    return parts


serialize_sparse.without_gradient().shape(lambda *_, **__: (3,))
serialize_many_sparse.without_gradient().shape(lambda *_, **__: (UNKNOWN, 3))


@host_op(
    "DeserializeSparse(serialized_sparse: Tserialized) -> "
    "sparse_indices: int64, sparse_values: dtype, sparse_shape: int64",
    Tserialized=_CARRIERS,
)
def deserialize_sparse(serialized: Array, *, dtype: DType) -> tuple[Array, Array, Array]:
    """The sparse tensor whose outer axes are all but the last of `serialized`."""
    if serialized.shape[-1:] != (3,) or not serialized.size:
        raise InvalidArgumentError(
            f"DeserializeSparse needs at least one row of 3, but has shape {serialized.shape}."
        )
    columns = zip(serialized.reshape(-1, 3).T, (dtypes.int64, dtype, dtypes.int64), strict=True)
    indices, values, shapes = ([_unpacked(x, kind) for x in column] for column, kind in columns)
    if not (outer := serialized.shape[:-1]):
        return indices[0], values[0], shapes[0]
    prefixes = np.indices(outer).reshape(len(outer), -1).T.repeat(lengths_of_all(values), 0)
    return (
        np.concatenate([prefixes, np.concatenate(indices)], 1),
        np.concatenate(values),
        np.concatenate([outer, np.array(shapes).max(0)]),
    )


deserialize_sparse.without_gradient().shape(
    lambda *_, **__: ((UNKNOWN, UNKNOWN), (UNKNOWN,), (UNKNOWN,))
)
