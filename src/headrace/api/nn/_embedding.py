"""Embedding tables, and losses that read only a sample of a table's rows."""

from __future__ import annotations

from itertools import accumulate
from typing import Any, NamedTuple

from headrace.api.math._limiting import clip_by_norm
from headrace.api.nn._losses import (
    sigmoid_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits,
)
from headrace.api.random import log_uniform_candidate_sampler
from headrace.api.random._seeds import get_seed
from headrace.api.top.indexing import gather
from headrace.api.top.rearranging import dynamic_partition, dynamic_stitch
from headrace.cluster.sharded import ShardedVariable
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.core.variable import Variable
from headrace.graph.scopes import name_scope
from headrace.ops import candidates, creation, elementwise, matmul, movement, sizes
from headrace.ops.reductions import reduce_any, reduce_sum


class AccidentalHits(NamedTuple):
    indices: Tensor
    ids: Tensor
    weights: Tensor


def embedding_lookup(
    params: Any, ids: Any, max_norm: Any = None, name: str | None = None
) -> Tensor:
    """The rows that the ids number, each scaled down to `max_norm` if it is longer.

    A list of tensors, or a sharded variable, is one table cut into consecutive parts.
    """
    if isinstance(params, ShardedVariable):
        params = params.variables
    parts = params if isinstance(params, list) else [params]
    if params is None or not parts:
        raise ValueError("embedding_lookup needs a table, or a list of at least one part of one.")
    with name_scope(name or "embedding_lookup"):
        ids = convert(ids)
        rows = gather(parts[0], ids) if len(parts) == 1 else _from_parts(parts, ids)
        if max_norm is None:
            return rows
        return clip_by_norm(
            rows, max_norm, creation.range_(movement.rank(ids), movement.rank(rows), 1)
        )


def _from_parts(parts: list[Any], ids: Tensor) -> Tensor:
    flat = movement.reshape(elementwise.cast_to(ids, dtypes.int64), [-1])
    # Reading a variable for its shape would move all of it from a parameter server.
    stored = (part if isinstance(part, Variable) else convert(part) for part in parts[:-1])
    lengths = (x.shape[0] or sizes.shape_of(convert(x), dtypes.int64)[0] for x in stored)
    starts = [0, *accumulate(lengths)]
    homes = sum(elementwise.cast_to(flat >= start, dtypes.int32) for start in starts[1:])
    places = dynamic_partition(creation.range_(0, movement.size(flat), 1), homes, len(parts))
    found = [
        gather(part, gather(flat, place) - start)
        for part, place, start in zip(parts, places, starts, strict=True)
    ]
    rows = dynamic_stitch(places, found)
    return movement.reshape(
        rows, movement.concat([sizes.shape_of(ids), sizes.shape_of(rows)[1:]], 0)
    )


def compute_accidental_hits(
    true_classes: Any,
    sampled_candidates: Any,
    num_true: int,
    seed: Any = None,
    name: str | None = None,
) -> AccidentalHits:
    """Where a sampled class is one of an example's true ones, and a logit that rules it out."""
    # Nothing is drawn, but later ops are seeded as if something were.
    get_seed(seed)
    hits = candidates.compute_accidental_hits(
        true_classes, sampled_candidates, num_true=num_true, name=name
    )
    return AccidentalHits(*hits)


def _sampled_logits(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int,
    sampled_values: Any,
    remove_accidental_hits: bool,
    seed: Any = None,
) -> tuple[Tensor, Tensor]:
    """Labels and logits for the true classes and then the sampled ones, corrected for sampling."""
    inputs, labels = convert(inputs), elementwise.cast_to(convert(labels), dtypes.int64)
    if sampled_values is None:
        sampled_values = log_uniform_candidate_sampler(
            labels, num_true, num_sampled, True, num_classes, seed
        )
    sampled, true_count, sampled_count = map(movement.stop_gradient, sampled_values)
    labels, sampled = (
        movement.reshape(labels, [-1, num_true]),
        elementwise.cast_to(sampled, dtypes.int64),
    )

    def lookup(table: Any, ids: Tensor) -> Tensor:
        return elementwise.cast_to(embedding_lookup(table, ids), inputs.dtype)

    def offsets(ids: Tensor, count: Tensor) -> Tensor:
        return lookup(biases, ids) - elementwise.cast_to(elementwise.log(count), inputs.dtype)

    true = reduce_sum(inputs[:, None] * lookup(weights, labels), -1) + offsets(labels, true_count)
    false = matmul.matmul(inputs, lookup(weights, sampled), transpose_b=True)
    false += offsets(sampled, sampled_count)
    if remove_accidental_hits:
        get_seed(None)
        hits = reduce_any(elementwise.equal(labels[..., None], sampled), 1)
        false = elementwise.select(hits, inputs.dtype.min / 2, false)
    targets = creation.ones_like(true) / num_true, creation.zeros_like(false)
    return movement.concat(targets, 1), movement.concat([true, false], 1)


def nce_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
    name: str | None = "nce_loss",
) -> Tensor:
    """Each example's loss at telling its true classes from sampled ones, class by class."""
    with name_scope(name or "nce_loss"):
        problem = weights, biases, labels, inputs, num_sampled, num_classes, num_true
        pair = _sampled_logits(*problem, sampled_values, remove_accidental_hits)
        return reduce_sum(sigmoid_cross_entropy_with_logits(*pair), 1)


def sampled_softmax_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    seed: Any = None,
    name: str | None = "sampled_softmax_loss",
) -> Tensor:
    """Each example's softmax cross entropy, over its true classes and a sample of the others."""
    with name_scope(name or "sampled_softmax_loss"):
        problem = weights, biases, labels, inputs, num_sampled, num_classes, num_true
        pair = _sampled_logits(*problem, sampled_values, remove_accidental_hits, seed)
        return softmax_cross_entropy_with_logits(*pair)
