"""Parsing Examples and SequenceExamples."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.api.io._features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    SparseFeature,
    VarLenFeature,
)
from headrace.api.io._plan import Plan
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.ops import examples, movement

__all__ = [
    "parse_example",
    "parse_sequence_example",
    "parse_single_example",
    "parse_single_sequence_example",
]

Features = Mapping[str, Any]
Parsed = dict[str, Any]
_ANYWHERE = VarLenFeature, RaggedFeature


def parse_example(
    serialized: Any, features: Features, example_names: Any = None, name: str | None = None
) -> Parsed:
    """A tensor for each of `features`, from a vector of serialised Examples or from one.

    `example_names` name the records in errors.
    """
    if not features:
        raise ValueError("There must be at least one feature to parse.")
    plan = Plan(features, *_ANYWHERE, FixedLenFeature, FixedLenSequenceFeature, SparseFeature)
    serialized = _records(serialized, plan)
    *sparse, dense, values, splits = examples.parse_example(
        serialized,
        _names(example_names),
        *plan.keys(),
        plan.defaults(),
        num_sparse=len(plan.sparse),
        sparse_types=tuple(plan.sparse.values()),
        ragged_value_types=tuple(plan.ragged.values()),
        ragged_split_types=tuple(plan.split_types.values()),
        dense_shapes=tuple(plan.dense_shapes),
        name=name,
    )
    return plan.results(sparse, dense, values, [splits] if serialized.shape.rank else [])


def parse_single_example(
    serialized: Any, features: Features, example_names: Any = None, name: str | None = None
) -> Parsed:
    """A tensor for each of `features`, from one serialised Example."""
    return parse_example(_one_record(serialized), features, example_names, name)


def parse_sequence_example(
    serialized: Any,
    context_features: Features | None = None,
    sequence_features: Features | None = None,
    example_names: Any = None,
    name: str | None = None,
) -> tuple[Parsed, Parsed, Parsed]:
    """From serialised SequenceExamples: the context, the feature lists, and the number of steps
    in each dense list before it was padded."""
    if not (context_features or sequence_features):
        raise ValueError("There must be at least one feature to parse.")
    context = Plan(context_features, *_ANYWHERE, FixedLenFeature)
    lists = Plan(sequence_features, *_ANYWHERE, FixedLenSequenceFeature, steps=True)
    serialized = _records(serialized, context, lists)
    outputs = examples.parse_sequence_example(
        serialized,
        _names(example_names),
        *context.keys(),
        *lists.keys(),
        np.array([lists.features[key].allow_missing for key in lists.dense], bool),
        context.defaults(),
        Ncontext_sparse=len(context.sparse),
        context_sparse_types=tuple(context.sparse.values()),
        context_ragged_value_types=tuple(context.ragged.values()),
        context_ragged_split_types=tuple(context.split_types.values()),
        context_dense_shapes=tuple(context.dense_shapes),
        Nfeature_list_sparse=len(lists.sparse),
        Nfeature_list_dense=len(lists.dense),
        feature_list_dense_types=tuple(lists.dense.values()),
        feature_list_sparse_types=tuple(lists.sparse.values()),
        feature_list_ragged_value_types=tuple(lists.ragged.values()),
        feature_list_ragged_split_types=tuple(lists.split_types.values()),
        feature_list_dense_shapes=tuple(lists.dense_shapes),
        name=name,
    )
    batched = bool(serialized.shape.rank)
    *sparse, dense, values, splits = outputs[:6]
    in_context = context.results(sparse, dense, values, [splits] if batched else [])
    *sparse, dense, lengths, values, outer, inner = outputs[6:]
    in_lists = lists.results(sparse, dense, values, [outer, inner] if batched else [inner])
    return in_context, in_lists, dict(zip(lists.dense, lengths, strict=True))


def parse_single_sequence_example(
    serialized: Any,
    context_features: Features | None = None,
    sequence_features: Features | None = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[Parsed, Parsed]:
    """The context and the feature lists of one serialised SequenceExample."""
    features = context_features, sequence_features
    return parse_sequence_example(_one_record(serialized), *features, example_name, name)[:2]


def _records(serialized: Any, *plans: Plan) -> Tensor:
    serialized = convert(serialized, dtypes.string)
    if serialized.shape.rank is None and any(plan.ragged for plan in plans):
        raise ValueError("To parse ragged features, the rank of the records must be known.")
    return serialized


def _one_record(serialized: Any) -> Tensor:
    serialized = convert(serialized, dtypes.string)
    if serialized.shape.rank is None:
        return movement.reshape(serialized, [])
    if serialized.shape.rank:
        raise ValueError(f"One record is needed, as a scalar, but the shape is {serialized.shape}.")
    return serialized


def _names(names: Any) -> Any:
    return np.array([], object) if names is None else names
