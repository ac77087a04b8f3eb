"""Softmax over the last axis, and the losses and scores of classifiers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, INDEX
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Call, composite_op
from headrace.core.spec import Array, Dims, Spec, broadcast_dims, merge_dims, unknown_dims
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, gather, movement, numerics, reductions, sizes

# Cross entropy is a dozen steps in NumPy, so one native call is quicker even for a small batch.
_CROSS_ENTROPY_COMPILED_FROM = 256


def _row_sums(x: Tensor) -> Tensor:
    return reductions.reduce_sum(x, -1, keepdims=True)


def _shifted(logits: Tensor) -> Tensor:
    """The logits, less their maximum so that exp cannot overflow, in at least single precision."""
    logits = elementwise.widened(logits)
    return logits - movement.stop_gradient(reductions.reduce_max(logits, -1, keepdims=True))


def _shifted_array(logits: Array) -> Array:
    logits = numerics.widened(logits)
    return logits - np.maximum.reduce(logits, -1, keepdims=True, initial=-np.inf)


def _through_softmax(grad: Tensor, probabilities: Tensor) -> Tensor:
    return (grad - _row_sums(grad * probabilities)) * probabilities


@composite_op("Softmax(logits: T) -> softmax: T", T=FLOATS)
def softmax(logits: Tensor) -> Tensor:
    powers = elementwise.exp(_shifted(logits))
    return elementwise.cast_to(powers / _row_sums(powers), logits.dtype)


@softmax.kernel
def _softmax_kernel(logits: Array) -> Array:
    powers = np.exp(_shifted_array(logits))
    return powers / np.add.reduce(powers, -1, keepdims=True)


@composite_op("LogSoftmax(logits: T) -> logsoftmax: T", T=FLOATS)
def log_softmax(logits: Tensor) -> Tensor:
    shifted = _shifted(logits)
    result = shifted - elementwise.log(_row_sums(elementwise.exp(shifted)))
    return elementwise.cast_to(result, logits.dtype)


softmax.shape(lambda logits: logits.ranked_at_least(1, "Softmax's logits"))
log_softmax.shape(lambda logits: logits.ranked_at_least(1, "LogSoftmax's logits"))
softmax.gradient("logits")(lambda grad, y, logits: _through_softmax(grad, y))
log_softmax.gradient("logits")(lambda grad, y, logits: grad - _row_sums(grad) * elementwise.exp(y))


@composite_op(
    "SoftmaxCrossEntropyWithLogits(features: T, labels: T) -> loss: T, backprop: T",
    T=FLOATS,
    compiled_from=_CROSS_ENTROPY_COMPILED_FROM,
)
def softmax_cross_entropy_with_logits(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's loss, and its gradient given that the row's labels add up to one."""
    dtype, labels = logits.dtype, elementwise.widened(labels)
    shifted = _shifted(logits + creation.zeros(sizes.shape_of(labels), dtype))
    powers = elementwise.exp(shifted)
    totals = _row_sums(powers)
    loss = reductions.reduce_sum(labels * (elementwise.log(totals) - shifted), -1)
    return elementwise.cast_to(loss, dtype), elementwise.cast_to(powers / totals - labels, dtype)


@softmax_cross_entropy_with_logits.shape
def _cross_entropy_shape(logits: Spec, labels: Spec) -> tuple[Dims, Dims]:
    name = "SoftmaxCrossEntropyWithLogits"
    dims = broadcast_dims(name, logits.dims, labels.dims)
    dims = unknown_dims(2) if dims is None else dims
    if len(dims) != 2:
        raise InvalidArgumentError(
            f"{name} needs a matrix of logits and one of labels, but their shapes are "
            f"{logits.dims} and {labels.dims}."
        )
    return dims[:1], dims


def _logits_gradient(
    logits: Tensor, backprop: Tensor, of_loss: Tensor | None, of_backprop: Tensor | None
) -> Tensor:
    terms = [] if of_loss is None else [movement.expand_dims(of_loss, -1) * backprop]
    if of_backprop is not None:
        terms.append(_through_softmax(of_backprop, softmax(logits)))
    return sum(terms[1:], terms[0])


@softmax_cross_entropy_with_logits.gradients
def _cross_entropy_gradients(
    call: Call, outputs: Sequence[Tensor], grads: Sequence[Tensor | None], wanted: Sequence[bool]
) -> list[Tensor | None]:
    (logits, labels), (of_loss, of_backprop) = call.inputs, grads
    of_logits = of_labels = None
    if wanted[0]:
        of_logits = _logits_gradient(logits, outputs[1], of_loss, of_backprop)
        of_logits = sizes.unbroadcast(of_logits, logits)
    if wanted[1]:
        terms = [] if of_loss is None else [movement.expand_dims(of_loss, -1) * log_softmax(logits)]
        terms += [] if of_backprop is None else [of_backprop]
        of_labels = sizes.unbroadcast(-sum(terms[1:], terms[0]), labels)
    return [of_logits, of_labels]


@composite_op(
    "SparseSoftmaxCrossEntropyWithLogits(features: T, labels: Tlabels) -> loss: T, backprop: T",
    T=FLOATS,
    Tlabels=INDEX,
    compiled_from=_CROSS_ENTROPY_COMPILED_FROM,
)
def sparse_softmax_cross_entropy_with_logits(
    logits: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """Each row's loss for its one true class, and the gradient of that."""
    shifted = _shifted(logits)
    powers = elementwise.exp(shifted)
    totals = reductions.reduce_sum(powers, -1)
    loss = elementwise.log(totals) - gather.gather(shifted, labels, 1, batch_dims=1)
    classes = creation.range_(0, sizes.size_along(logits, 1), 1)
    # Gathering checks the labels, even where only the gradient is used.
    truth = elementwise.equal(gather.gather(classes, labels, 0)[:, None], classes)
    backprop = powers / totals[:, None] - elementwise.cast_to(truth, powers.dtype)
    return elementwise.cast_to(loss, logits.dtype), elementwise.cast_to(backprop, logits.dtype)


@sparse_softmax_cross_entropy_with_logits.kernel
def _sparse_cross_entropy_kernel(logits: Array, labels: Array) -> tuple[Array, Array]:
    rows, classes = logits.shape
    if rows and not 0 <= labels.min() <= labels.max() < classes:
        wrong = labels[(labels < 0) | (labels >= classes)][0]
        raise InvalidArgumentError(
            f"SparseSoftmaxCrossEntropyWithLogits needs labels in [0, {classes}), as the logits "
            f"have shape {logits.shape}, but one is {wrong}."
        )
    shifted, true = _shifted_array(logits), (np.arange(rows), labels)
    backprop = np.exp(shifted)
    totals = np.add.reduce(backprop, -1)
    backprop /= totals[:, None]
    backprop[true] -= 1
    return np.log(totals) - shifted[true], backprop


def _scored_rows(name: str, scores: Spec, labels: Spec) -> Dims:
    """The sizes of a matrix of scores, which must have a row for each label."""
    rows, classes = scores.ranked(2, f"{name}'s scores")
    what = f"{name}'s labels and the rows of its scores"
    return *(merge_dims(labels.dims, (rows,), what) or ()), classes


@sparse_softmax_cross_entropy_with_logits.shape
def _sparse_cross_entropy_shape(logits: Spec, labels: Spec) -> tuple[Dims, Dims]:
    dims = _scored_rows("SparseSoftmaxCrossEntropyWithLogits", logits, labels)
    return dims[:1], dims


@sparse_softmax_cross_entropy_with_logits.gradients
def _sparse_cross_entropy_gradients(
    call: Call, outputs: Sequence[Tensor], grads: Sequence[Tensor | None], wanted: Sequence[bool]
) -> list[Tensor | None]:
    return [_logits_gradient(call.inputs[0], outputs[1], *grads), None]


@composite_op("InTopKV2(predictions: float32, targets: T, k: T) -> precision: bool", T=INDEX)
def in_top_k(predictions: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    """Whether fewer than k classes outscore the target. A row that is not finite gives False."""
    classes = creation.range_(0, sizes.size_along(predictions, 1), 1)
    chosen = elementwise.equal(targets[:, None], elementwise.cast_to(classes, targets.dtype))
    score = _row_sums(elementwise.select(chosen, predictions, 0))
    better = reductions.reduce_sum(elementwise.cast_to(predictions > score, dtypes.int64), -1)
    finite = reductions.reduce_all(elementwise.is_finite(predictions), -1)
    within = better < elementwise.cast_to(k, dtypes.int64)
    return reductions.reduce_any(chosen, -1) & finite & within


@in_top_k.kernel
def _in_top_k_kernel(predictions: Array, targets: Array, k: Array) -> Array:
    chosen = targets[:, None] == np.arange(predictions.shape[1])
    score = predictions.sum(1, where=chosen, keepdims=True)
    return chosen.any(1) & np.isfinite(predictions).all(1) & ((predictions > score).sum(1) < k)


@in_top_k.without_gradient().shape
def _in_top_k_shape(predictions: Spec, targets: Spec, k: Spec) -> Dims:
    k.ranked(0, "InTopKV2's k")
    return _scored_rows("InTopKV2", predictions, targets)[:1]
