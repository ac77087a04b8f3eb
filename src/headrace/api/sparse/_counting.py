"""Counts and crosses of features, which may be dense, sparse or ragged."""

from __future__ import annotations

from typing import Any

from headrace.api.sparse._arithmetic import require_same
from headrace.api.sparse._layout import to_dense
from headrace.composites.checks import require
from headrace.composites.ragged import RaggedTensor
from headrace.composites.ragged.partition import as_index
from headrace.composites.sparse import SparseTensor
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, gather, movement, scatter, sparse, sparse_sequences
from headrace.ops.reductions import reduce_max

_DEFAULT_HASH_KEY = 0xDECAFCAFFE


def _elements(x: Any) -> SparseTensor:
    """Every element of a dense or ragged tensor, zeros included, with its coordinates."""
    if isinstance(x, SparseTensor):
        return x
    if isinstance(x, RaggedTensor):
        return x.to_sparse()
    x = convert(x)
    shape = movement.shape(x, out_type=dtypes.int64)
    indices = gather.where(creation.ones(shape, dtypes.bool))
    return SparseTensor(indices, movement.reshape(x, [-1]), shape)


def bincount(
    values: Any,
    weights: Any = None,
    axis: Any = 0,
    minlength: Any = None,
    maxlength: Any = None,
    binary_output: bool = False,
    name: str | None = None,
) -> SparseTensor:
    """How often each value occurs, or its total weight; with axis=-1, in each row."""
    if weights is not None and binary_output:
        raise ValueError("bincount takes weights or binary_output, but not both.")
    if axis not in (None, 0, -1):
        raise ValueError(f"bincount counts along axis 0 or -1, not {axis}.")
    x = _elements(values)
    bins = as_index(x.values, dtypes.int64)
    require(bins >= 0, "bincount needs values of 0 or more, but has", bins)
    amounts = creation.ones_like(x.values)
    if weights is not None:
        given = _elements(weights)
        require_same(x.indices, given.indices, "indices")
        amounts = given.values
    size = elementwise.maximum(reduce_max(bins), -1) + 1
    if minlength is not None:
        size = elementwise.maximum(size, as_index(minlength, dtypes.int64))
    if maxlength is not None:
        size = as_index(maxlength, dtypes.int64)
    outer = slice(-1 if axis == -1 else 0)
    places = movement.concat([x.indices[:, outer], bins[:, None]], 1)
    shape = movement.concat([x.dense_shape[outer], [size]], 0)
    places, ids, count = sparse.distinct(gather.boolean_mask(places, bins < size), shape)
    amounts = gather.boolean_mask(amounts, bins < size)
    totals = scatter.unsorted_segment_sum(amounts, ids, count, name=name)
    return SparseTensor(places, creation.ones_like(totals) if binary_output else totals, shape)


def dense_bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Tensor:
    """`tf.math.bincount`, in which `maxlength` only ever shortens the result."""
    if maxlength is not None:
        values = arr.flat_values if isinstance(arr, RaggedTensor) else arr.values
        size = as_index(elementwise.maximum(reduce_max(values), -1) + 1, dtypes.int64)
        size = elementwise.maximum(
            size, as_index(0 if minlength is None else minlength, size.dtype)
        )
        maxlength = elementwise.minimum(size, as_index(maxlength, size.dtype))
    counts = to_dense(bincount(arr, weights, axis, minlength, maxlength, binary_output, name))
    return counts if weights is not None else elementwise.cast_to(counts, as_dtype(dtype))


def _features(inputs: Any) -> list[list[Tensor]]:
    """The indices, values and shapes of the sparse inputs, and then the dense ones."""
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"A cross needs a list of features, not {inputs!r:.80}.")
    if not all(isinstance(item, SparseTensor | Tensor) for item in inputs):
        raise TypeError("The features of a cross must be tensors or sparse tensors.")

    def widened(x: Tensor) -> Tensor:
        return x if x.dtype is dtypes.string else elementwise.cast_to(x, dtypes.int64)

    parts = [item for item in inputs if isinstance(item, SparseTensor)]
    return [
        [x.indices for x in parts],
        [widened(x.values) for x in parts],
        [x.dense_shape for x in parts],
        [widened(x) for x in inputs if isinstance(x, Tensor)],
    ]


def cross(inputs: Any, name: str | None = None, separator: Any = None) -> SparseTensor:
    """In each row, every way to pick one feature of each input, joined by "_X_" or a separator."""
    between = "_X_" if separator is None else separator
    return SparseTensor(*sparse_sequences.sparse_cross_v2(*_features(inputs), between, name=name))


def cross_hashed(
    inputs: Any, num_buckets: int = 0, hash_key: int | None = None, name: str | None = None
) -> SparseTensor:
    """Like `cross`, with a hash of each combination, below `num_buckets` unless that is 0."""
    features = _features(inputs)
    all_text = all(x.dtype is dtypes.string for x in (*features[1], *features[3]))
    parts = sparse_sequences.sparse_cross(
        *features,
        hashed_output=True,
        num_buckets=num_buckets,
        hash_key=hash_key or _DEFAULT_HASH_KEY,
        out_type=dtypes.int64,
        internal_type=dtypes.string if all_text else dtypes.int64,
        name=name,
    )
    return SparseTensor(*parts)
