"""tf.compat.v1.metrics: running statistics over batches, kept in local variables.

Each function gives the value so far, and a tensor that adds a batch and then gives the new value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import headrace as tf
from headrace.api.compat.v1._scopes import variable_scope
from headrace.api.compat.v1._variables import Variable
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.graph.defaults import default_graph
from headrace.graph.graph import GraphKeys

__all__ = [
    "accuracy",
    "false_negatives",
    "false_positives",
    "mean",
    "mean_absolute_error",
    "mean_squared_error",
    "precision",
    "recall",
    "root_mean_squared_error",
    "true_negatives",
    "true_positives",
]


def mean(
    values: Any,
    weights: Any = None,
    metrics_collections: Iterable[Any] | None = None,
    updates_collections: Iterable[Any] | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The weighted mean of all the values."""
    values = tf.cast(values, tf.float32)
    terms = {"total": values, "count": tf.ones_like(values)}
    collections = metrics_collections, updates_collections
    return _running(tf.math.divide_no_nan, terms, weights, collections, name, "mean")


def _running(
    formula: Callable[..., Tensor],
    terms: Mapping[str, Tensor],
    weights: Any,
    collections: tuple[Iterable[Any] | None, Iterable[Any] | None],
    name: str | None,
    default_name: str,
) -> tuple[Tensor, Tensor]:
    """A formula of the weighted sums of some terms, before and after a batch is added to them."""
    if executing_eagerly():
        raise RuntimeError("The metrics of tf.compat.v1 need a graph and a session.")
    with variable_scope(name, default_name):
        keys = [GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES]
        totals = {part: Variable(0.0, False, keys, name=part) for part in terms}
        like = next(iter(terms.values()))
        weights = tf.cast(1 if weights is None else weights, tf.float32)
        weights = tf.broadcast_to(_like(weights, like), tf.shape(like))
        value = tf.identity(formula(*totals.values()), name="value")
        added = [
            totals[part].assign_add(tf.reduce_sum(tf.cast(term, tf.float32) * weights))
            for part, term in terms.items()
        ]
        update = tf.identity(formula(*added), name="update_op")
    for named, tensor in zip(collections, (value, update), strict=True):
        default_graph().add_to_collections(named or (), tensor)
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
    labels, predictions = _paired(labels, predictions)
    correct = tf.equal(tf.cast(predictions, labels.dtype), labels)
    return mean(correct, weights, metrics_collections, updates_collections, name or "accuracy")


def _comparing(
    title: str, doc: str, formula: Callable[..., Tensor], **terms: Callable[[Any, Any], Tensor]
) -> Callable[..., tuple[Tensor, Tensor]]:
    """Defines the metric that is a formula of the sums of `term(labels, predictions)`."""

    def metric(
        labels: Any,
        predictions: Any,
        weights: Any = None,
        metrics_collections: Iterable[Any] | None = None,
        updates_collections: Iterable[Any] | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, Tensor]:
        pair = _paired(labels, predictions)
        values = {part: term(*pair) for part, term in terms.items()}
        collections = metrics_collections, updates_collections
        return _running(formula, values, weights, collections, name, title)

    metric.__name__, metric.__doc__ = title, doc
    return metric


def _outcome(label: bool, prediction: bool) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda y, p: (
        tf.equal(tf.cast(y, tf.bool), label) & tf.equal(tf.cast(p, tf.bool), prediction)
    )


def _count(title: str, label: bool, prediction: bool) -> Callable[..., tuple[Tensor, Tensor]]:
    doc = f"The weight of the {label} labels that are predicted to be {prediction}."
    return _comparing(title, doc, convert, count=_outcome(label, prediction))


def _share(hits: Tensor, misses: Tensor) -> Tensor:
    return tf.math.divide_no_nan(hits, hits + misses)


true_positives = _count("true_positives", True, True)
true_negatives = _count("true_negatives", False, False)
false_positives = _count("false_positives", False, True)
false_negatives = _count("false_negatives", True, False)
precision = _comparing(
    "precision",
    "The weighted share of the positive predictions that are right.",
    _share,
    true_positives=_outcome(True, True),
    false_positives=_outcome(False, True),
)
recall = _comparing(
    "recall",
    "The weighted share of the positive labels that are predicted.",
    _share,
    true_positives=_outcome(True, True),
    false_negatives=_outcome(True, False),
)
mean_absolute_error = _comparing(
    "mean_absolute_error",
    "The weighted mean distance of the predictions from the labels.",
    tf.math.divide_no_nan,
    total=lambda y, p: abs(p - y),
    count=lambda y, _: tf.ones_like(y),
)
mean_squared_error = _comparing(
    "mean_squared_error",
    "The weighted mean of the squared errors.",
    tf.math.divide_no_nan,
    total=tf.math.squared_difference,
    count=lambda y, _: tf.ones_like(y),
)
root_mean_squared_error = _comparing(
    "root_mean_squared_error",
    "The root of the weighted mean of the squared errors.",
    lambda total, count: tf.sqrt(tf.math.divide_no_nan(total, count)),
    total=tf.math.squared_difference,
    count=lambda y, _: tf.ones_like(y),
)


def _paired(labels: Any, predictions: Any) -> tuple[Tensor, Tensor]:
    predictions = convert(predictions)
    labels = _like(convert(labels), predictions)
    predictions.shape.assert_is_compatible_with(labels.shape)
    return labels, predictions


def _like(x: Tensor, other: Tensor) -> Tensor:
    """Adds or drops a last axis of size 1, where the ranks differ by just that."""
    if not x.shape.rank or other.shape.rank is None:
        return x
    extra = x.shape.rank - other.shape.rank
    return tf.squeeze(x, -1) if extra == 1 else x[..., None] if extra == -1 else x
