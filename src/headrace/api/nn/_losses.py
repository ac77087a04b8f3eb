"""Losses."""

from __future__ import annotations

import math
from typing import Any

from headrace.api.math._neural import swap_with_last
from headrace.cluster.strategy import get_strategy, has_strategy, in_cross_replica_context
from headrace.core import overloading
from headrace.core.conversion import convert
from headrace.core.errors import InvalidArgumentError
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import activations, elementwise, movement, normalization, sizes, softmax
from headrace.ops.fusing import fused
from headrace.ops.reductions import reduce_sum


def _operands(function: str, labels: Any, logits: Any) -> tuple[Tensor, Tensor]:
    if labels is None or logits is None:
        raise ValueError(f"{function} needs both labels and logits.")
    return convert(labels), convert(logits)


def _alike(function: str, labels: Any, logits: Any) -> tuple[Tensor, Tensor]:
    labels, logits = _operands(function, labels, logits)
    if not labels.shape.is_compatible_with(logits.shape):
        raise ValueError(
            f"{function} needs labels and logits of one shape, "
            f"but they have {labels.shape} and {logits.shape}."
        )
    return labels, logits


def _as_rows(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else movement.reshape(x, [-1, sizes.size_along(x, -1)])


def _per_row(loss: Tensor, logits: Tensor) -> Tensor:
    return loss if logits.ndim == 2 else movement.reshape(loss, sizes.shape_of(logits)[:-1])


def softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, axis: Any = -1, name: str | None = None
) -> Tensor:
    """The cross entropy of softmax(logits) with labels that are probabilities along an axis."""
    with name_scope(name or "softmax_cross_entropy_with_logits"):
        labels, logits = _operands("softmax_cross_entropy_with_logits", labels, logits)
        labels = elementwise.cast_to(labels, logits.dtype)
        if axis != -1:
            labels, logits = swap_with_last(labels, axis), swap_with_last(logits, axis)
        loss, _ = softmax.softmax_cross_entropy_with_logits(_as_rows(logits), _as_rows(labels))
        return _per_row(loss, logits)


def sparse_softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, name: str | None = None
) -> Tensor:
    """Minus the log-probability that softmax(logits) gives to the class that each label numbers."""
    function = "sparse_softmax_cross_entropy_with_logits"
    with name_scope(name or "SparseSoftmaxCrossEntropyWithLogits"):
        labels, logits = _operands(function, labels, logits)
        if logits.ndim == 0 or not labels.shape.is_compatible_with(logits.shape[:-1]):
            raise ValueError(
                f"{function} needs labels with the shape of the logits less their last axis, "
                f"but the labels have shape {labels.shape} and the logits {logits.shape}."
            )
        flat = labels if logits.ndim == 2 else movement.reshape(labels, [-1])
        loss, _ = softmax.sparse_softmax_cross_entropy_with_logits(_as_rows(logits), flat)
        return _per_row(loss, logits)


@overloading.elementwise(2)
def sigmoid_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, name: str | None = None
) -> Tensor:
    """The cross entropy of each sigmoid(logit) with its label, a probability."""
    with name_scope(name or "logistic_loss"):
        labels, logits = _alike("sigmoid_cross_entropy_with_logits", labels, logits)
        return _logistic_loss(labels, logits)


@fused
def _logistic_loss(labels: Tensor, logits: Tensor) -> Tensor:
    # Either form is exact. The one with a negative argument to softplus does not cancel.
    positive = logits >= 0
    linear = elementwise.select(positive, logits, 0) - logits * labels
    return linear + activations.softplus(elementwise.select(positive, -logits, logits))


def weighted_cross_entropy_with_logits(
    labels: Any, logits: Any, pos_weight: Any, name: str | None = None
) -> Tensor:
    """Sigmoid cross entropy in which errors on positive labels count `pos_weight` times."""
    with name_scope(name or "logistic_loss"):
        labels, logits = _alike("weighted_cross_entropy_with_logits", labels, logits)
        of_positives = labels * pos_weight * activations.softplus(-logits)
        return of_positives + (1 - labels) * activations.softplus(logits)


def log_poisson_loss(
    targets: Any, log_input: Any, compute_full_loss: bool = False, name: str | None = None
) -> Tensor:
    """Minus the Poisson log-likelihood. The full loss adds Stirling's formula for log(targets!)."""
    with name_scope(name or "log_poisson_loss"):
        targets, log_input = _alike("log_poisson_loss", targets, log_input)
        loss = elementwise.exp(log_input) - log_input * targets
        if not compute_full_loss:
            return loss
        small = (targets >= 0) & (targets <= 1)
        counts = elementwise.select(small, 1, targets)
        stirling = (
            counts * (elementwise.log(counts) - 1) + elementwise.log(2 * math.pi * counts) / 2
        )
        return loss + elementwise.select(small, 0, stirling)


def l2_loss(t: Any, name: str | None = None) -> Tensor:
    """Half the sum of the squares."""
    return normalization.l2_loss(t, name=name)


def compute_average_loss(
    per_example_loss: Any, sample_weight: Any = None, global_batch_size: Any = None
) -> Tensor:
    """The weighted sum of the losses over the batch size, by default that of all replicas."""
    losses = convert(per_example_loss)
    if sample_weight is not None:
        weights = elementwise.cast_to(convert(sample_weight), losses.dtype)
        if losses.ndim and weights.ndim == losses.ndim + 1:
            weights = movement.squeeze(weights, squeeze_dims=(-1,))
        elif losses.ndim and weights.ndim == losses.ndim - 1:
            weights = movement.expand_dims(weights, -1)
        losses = losses * weights
    if global_batch_size is None:
        global_batch_size = sizes.size_along(losses, 0) * _replicas("compute_average_loss")
    size = convert(global_batch_size)
    size.shape.assert_has_rank(0)
    if not size.dtype.is_integer:
        raise TypeError(f"global_batch_size must be an integer, but is {global_batch_size!r}.")
    if (known := size.spec.ints()) is not None and known[0] < 0:
        raise InvalidArgumentError(f"global_batch_size cannot be negative, but is {known[0]}.")
    return elementwise.div_no_nan(reduce_sum(losses), elementwise.cast_to(size, losses.dtype))


def scale_regularization_loss(regularization_loss: Any) -> Tensor:
    """One replica's share of the summed losses."""
    total, replicas = reduce_sum(regularization_loss), _replicas("scale_regularization_loss")
    return total if replicas == 1 else total / replicas


def _replicas(function: str) -> int:
    if has_strategy() and in_cross_replica_context():
        raise RuntimeError(f"{function} is for one replica's losses: call it within strategy.run.")
    return get_strategy().num_replicas_in_sync
