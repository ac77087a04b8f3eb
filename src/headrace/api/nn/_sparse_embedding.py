"""Embeddings of bags of ids, which are the rows of a sparse or ragged tensor."""

from __future__ import annotations

from typing import Any

from headrace.api import sparse
from headrace.api.nn._embedding import embedding_lookup
from headrace.composites.ragged import RaggedTensor
from headrace.composites.sparse import SparseTensor
from headrace.core import dtypes
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import creation, elementwise, movement, reductions, segments, sorting, sparse_math
from headrace.ops.sizes import shape_of

_COMBINERS = {
    "mean": sparse_math.sparse_segment_mean[0],
    "sqrtn": sparse_math.sparse_segment_sqrt_n[0],
    "sum": sparse_math.sparse_segment_sum[0],
}


def _bags(x: Any) -> SparseTensor:
    return x.to_sparse() if isinstance(x, RaggedTensor) else SparseTensor.from_value(x)


def _per_row(vector: Tensor, rows: Tensor) -> Tensor:
    """The vector, in a shape that broadcasts along the first axis."""
    return movement.reshape(
        vector, movement.concat([[-1], creation.ones_like(shape_of(rows)[1:])], 0)
    )


def embedding_lookup_sparse(
    params: Any,
    sp_ids: Any,
    sp_weights: Any,
    combiner: str | None = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> Tensor:
    """For each row of ids, the weighted sum of their embeddings. The weights may be None.

    "mean", the default, divides it by the sum of the weights, and "sqrtn" by their L2 norm.
    """
    if (combiner := combiner or "mean") not in _COMBINERS:
        raise ValueError(f'The combiner is "mean", "sqrtn" or "sum", not {combiner!r}.')
    with name_scope(name or "embedding_lookup_sparse"):
        ids = _bags(sp_ids)
        bags = ids.indices[:, 0]
        if sp_weights is None:
            distinct, picks = sorting.unique(ids.values)
            found = embedding_lookup(params, distinct, max_norm)
            total = _COMBINERS[combiner](elementwise.widened(found), picks, bags)
            return elementwise.cast_to(total, found.dtype)
        found = embedding_lookup(params, ids.values, max_norm)
        rows, weights = elementwise.widened(found), _bags(sp_weights).values
        weights.shape.assert_is_compatible_with(ids.values.shape)
        weights = _per_row(elementwise.cast_to(weights, rows.dtype), rows)
        total = segments.segment_sum(rows * weights, bags)
        if combiner == "mean":
            total = elementwise.div_no_nan(total, segments.segment_sum(weights, bags))
        elif combiner == "sqrtn":
            norms = elementwise.sqrt(segments.segment_sum(weights * weights, bags))
            total = elementwise.div_no_nan(total, norms)
        return elementwise.cast_to(total, found.dtype)


def safe_embedding_lookup_sparse(
    embedding_weights: Any,
    sparse_ids: Any,
    sparse_weights: Any = None,
    combiner: str = "mean",
    default_id: Any = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
) -> Tensor:
    """`embedding_lookup_sparse` along the last axis of ids of any rank, with a row for every bag.

    Negative ids are dropped and, unless the combiner is "sum", so are those without a positive
    weight. An empty bag gives the embedding of `default_id`, or zeros.
    """
    with name_scope(name or "embedding_lookup"):
        given = _bags(sparse_ids)
        outer = given.dense_shape[:-1]
        ids = sparse.reshape(given, [reductions.reduce_prod(outer), given.dense_shape[-1]])
        kept, weights = ids.values >= 0, None
        if sparse_weights is not None:
            weights = ids.with_values(_bags(sparse_weights).values)
            kept = kept if combiner == "sum" else kept & (weights.values > 0)
            weights, _ = sparse.fill_empty_rows(sparse.retain(weights, kept), 1)
        filler = 0 if default_id is None else default_id
        ids, empty = sparse.fill_empty_rows(sparse.retain(ids, kept), filler)
        rows = embedding_lookup_sparse(embedding_weights, ids, weights, combiner, max_norm)
        if default_id is None:
            rows = elementwise.select(_per_row(empty, rows), 0, rows)
        result = movement.reshape(
            rows, movement.concat([outer, shape_of(rows, dtypes.int64)[1:]], 0)
        )
        result.set_shape(given.shape[:-1] + rows.shape[1:])
        return result
