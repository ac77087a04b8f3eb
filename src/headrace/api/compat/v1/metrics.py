"""tf.compat.v1.metrics: running means over batches, kept in local variables.

Each function gives the mean so far, and a tensor that adds a batch and then gives the new mean.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import headrace as tf
from headrace.api.compat.v1._scopes import variable_scope
from headrace.api.compat.v1._variables import Variable
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.graph.defaults import default_graph
from headrace.graph.graph import GraphKeys

__all__ = ["accuracy", "mean"]


def mean(
    values: Any,
    weights: Any = None,
    metrics_collections: Iterable[Any] | None = None,
    updates_collections: Iterable[Any] | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The weighted mean of all the values."""
    if executing_eagerly():
        raise RuntimeError("The metrics of tf.compat.v1 need a graph and a session.")
    with variable_scope(name, "mean"):
        keys = [GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES]
        total, count = (Variable(0.0, False, keys, name=part) for part in ("total", "count"))
        values = tf.cast(values, tf.float32)
        weights = tf.cast(1 if weights is None else weights, tf.float32)
        weights = tf.broadcast_to(_like(weights, values), tf.shape(values))
        value = tf.math.divide_no_nan(total, count, name="value")
        new_total = total.assign_add(tf.reduce_sum(values * weights))
        new_count = count.assign_add(tf.reduce_sum(weights))
        update = tf.math.divide_no_nan(new_total, new_count, name="update_op")
    default_graph().add_to_collections(metrics_collections or (), value)
    default_graph().add_to_collections(updates_collections or (), update)
    return value, update


def accuracy(
    labels: Any,
    predictions: Any,
    weights: Any = None,
    metrics_collections: Iterable[Any] | None = None,
    updates_collections: Iterable[Any] | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The weighted share of the predictions that equal their labels."""
    predictions = convert(predictions)
    labels = _like(convert(labels), predictions)
    predictions.shape.assert_is_compatible_with(labels.shape)
    correct = tf.equal(tf.cast(predictions, labels.dtype), labels)
    return mean(correct, weights, metrics_collections, updates_collections, name or "accuracy")


def _like(x: Tensor, other: Tensor) -> Tensor:
    """Adds or drops a last axis of size 1, where the ranks differ by just that."""
    if not x.shape.rank or other.shape.rank is None:
        return x
    extra = x.shape.rank - other.shape.rank
    return tf.squeeze(x, -1) if extra == 1 else x[..., None] if extra == -1 else x
