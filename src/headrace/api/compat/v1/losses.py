"""tf.compat.v1.losses: weighted losses, which add themselves to a collection."""

from __future__ import annotations

from typing import Any

import headrace as tf
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.graph.defaults import default_graph
from headrace.graph.graph import GraphKeys

__all__ = [
    "Reduction",
    "absolute_difference",
    "add_loss",
    "compute_weighted_loss",
    "get_losses",
    "get_regularization_loss",
    "get_regularization_losses",
    "get_total_loss",
    "huber_loss",
    "log_loss",
    "mean_squared_error",
    "sigmoid_cross_entropy",
    "softmax_cross_entropy",
    "sparse_softmax_cross_entropy",
]


class Reduction:
    """What the sum of the weighted losses is divided by, if they are summed at all."""

    NONE = "none"
    SUM = "weighted_sum"
    MEAN = "weighted_mean"
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"


_USUAL = Reduction.SUM_BY_NONZERO_WEIGHTS
_LOSSES = GraphKeys.LOSSES


def add_loss(loss: Tensor, loss_collection: str | None = _LOSSES) -> None:
    """Under a graph, adds a loss to a collection."""
    if loss_collection and not executing_eagerly():
        default_graph().add_to_collection(loss_collection, loss)


def get_losses(scope: str | None = None, loss_collection: str = _LOSSES) -> list[Tensor]:
    """The losses that have been added."""
    return default_graph().get_collection(loss_collection, scope)


def get_regularization_losses(scope: str | None = None) -> list[Tensor]:
    """The results of the variables' regularizers."""
    return get_losses(scope, GraphKeys.REGULARIZATION_LOSSES)


def get_regularization_loss(
    scope: str | None = None, name: str = "total_regularization_loss"
) -> Tensor:
    """The sum of the regularisation losses."""
    return tf.add_n(get_regularization_losses(scope) or [convert(0.0)], name=name)


def get_total_loss(
    add_regularization_losses: bool = True, name: str = "total_loss", scope: str | None = None
) -> Tensor:
    """The sum of the losses."""
    more = get_regularization_losses(scope) if add_regularization_losses else []
    return tf.add_n(get_losses(scope) + more, name=name)


def compute_weighted_loss(
    losses: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """Multiplies the losses by weights that are scalar or of their rank, and reduces them."""
    with tf.name_scope(scope or "weighted_loss"):
        losses, weights = convert(losses), _float(weights)
        ranks = weights.shape.rank, losses.shape.rank
        if None not in ranks and ranks[0] not in (0, ranks[1]):
            raise ValueError(
                f"Weights of shape {weights.shape} do not fit losses of {losses.shape}."
            )
        weights = tf.broadcast_to(weights, tf.shape(losses))
        loss = _float(losses) * weights
        if reduction != Reduction.NONE:
            loss = tf.math.divide_no_nan(tf.reduce_sum(loss), _divisor(weights, reduction))
        loss = tf.cast(loss, losses.dtype)
    add_loss(loss, loss_collection)
    return loss


def _divisor(weights: Tensor, reduction: str) -> Any:
    match reduction:
        case Reduction.SUM:
            return 1.0
        case Reduction.MEAN:
            return tf.reduce_sum(weights)
        case Reduction.SUM_OVER_BATCH_SIZE:
            return _float(tf.size(weights))
        case Reduction.SUM_BY_NONZERO_WEIGHTS:
            return tf.reduce_sum(_float(tf.not_equal(weights, 0.0)))
    raise ValueError(f"{reduction!r} is not one of the reductions in losses.Reduction.")


def _float(x: Any) -> Tensor:
    return tf.cast(x, tf.float32)


def _matched(labels: Any, predictions: Any, dtype: Any = tf.float32) -> tuple[Tensor, Tensor]:
    labels, predictions = tf.cast(labels, dtype), tf.cast(predictions, dtype)
    predictions.shape.assert_is_compatible_with(labels.shape)
    return labels, predictions


def absolute_difference(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """The absolute error."""
    losses = abs(tf.subtract(*_matched(labels, predictions)))
    return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def mean_squared_error(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """The squared error."""
    losses = tf.math.squared_difference(*_matched(labels, predictions))
    return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def huber_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    delta: float = 1.0,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """Half the squared error up to `delta`, and linear beyond."""
    error = abs(tf.subtract(*_matched(labels, predictions)))
    near = tf.minimum(error, delta)
    losses = 0.5 * near * near + delta * (error - near)
    return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def log_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    epsilon: float = 1e-7,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """Binary cross entropy against probabilities."""
    y, p = _matched(labels, predictions)
    losses = -y * tf.math.log(p + epsilon) - (1 - y) * tf.math.log(1 - p + epsilon)
    return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def sigmoid_cross_entropy(
    multi_class_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """Binary cross entropy against logits. Smoothing moves the labels toward one half."""
    labels, logits = _matched(multi_class_labels, logits, convert(logits).dtype)
    labels = labels * (1 - label_smoothing) + 0.5 * label_smoothing
    losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)
    return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def softmax_cross_entropy(
    onehot_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """Cross entropy against logits. Smoothing moves the labels toward the uniform distribution."""
    labels, logits = _matched(onehot_labels, logits, convert(logits).dtype)
    classes = tf.cast(tf.shape(labels)[-1], labels.dtype)
    labels = tf.stop_gradient(labels * (1 - label_smoothing) + label_smoothing / classes)
    losses = tf.nn.softmax_cross_entropy_with_logits(labels, logits)
    return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)


def sparse_softmax_cross_entropy(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = _LOSSES,
    reduction: str = _USUAL,
) -> Tensor:
    """Cross entropy of class indices against logits. Labels and weights may be columns."""
    rank = convert(logits).shape.rank
    labels, weights = (
        tf.squeeze(x, -1) if rank and x.shape.rank == rank else x
        for x in map(convert, (labels, weights))
    )
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    return compute_weighted_loss(losses, weights, scope, loss_collection, reduction)
