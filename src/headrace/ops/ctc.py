"""Connectionist temporal classification (Graves and others, 2006). The blank is the last class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Call, host_op
from headrace.core.spec import Array, Dims, Spec, merge_dims
from headrace.core.tensor import Tensor

_LOWEST = np.finfo(float).min


def _states(rows: Array, labels: Array, batch: int, blank: int) -> tuple[Array, Array]:
    """Each example's labels with a blank before, between and after them, and how many that is."""
    lengths = np.bincount(rows, minlength=batch)
    states = np.full((batch, 2 * lengths.max(initial=0) + 1), blank)
    states[rows, 2 * (np.arange(len(rows)) - np.searchsorted(rows, rows)) + 1] = labels
    return states, 2 * lengths + 1


def log_probabilities(logits: Array) -> Array:
    """The log-softmax over the classes, in float64."""
    shifted = np.subtract(logits, logits.max(-1, keepdims=True), dtype=np.float64)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _arrivals(emitted: Array, states: Array, blank: int, merge: bool) -> Array:
    """The log-probability of coming to each state at each time, before it emits its class.

    The axes are time, state and example.
    """
    # What it costs to come from the same state, the previous one, and the one before that.
    costs = np.zeros((3, *states.shape))
    costs[2][states == blank] = -np.inf
    if merge:
        costs[2, 2:][states[2:] == states[:-2]] = -np.inf
    else:
        costs[0][states != blank] = -np.inf
    arrivals = np.full(emitted.shape, -np.inf)
    arrivals[:1, :2] = 0
    left = np.full((2 + len(states), states.shape[1]), -np.inf)
    for time in range(1, len(emitted)):
        np.add(arrivals[time - 1], emitted[time - 1], left[2:])
        ways = np.add(costs, [left[2:], left[1:-1], left[:-2]])
        largest = ways.max(0, initial=_LOWEST)
        np.add(np.log(np.exp(ways - largest).sum(0)), largest, arrivals[time])
    return arrivals


@host_op(
    "CTCLoss(inputs: T, labels_indices: int64, labels_values: int32, sequence_length: int32) -> "
    "loss: T, gradient: T",
    T=dtypes.FLOATS - dtypes.HALVES,
)
def ctc_loss(
    logits: Array,
    indices: Array,
    labels: Array,
    lengths: Array,
    *,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
) -> tuple[Array, Array]:
    """Minus the log-probability of each example's labels over all alignments, and its gradient."""
    (steps, batch, classes), rows = logits.shape, indices[:, 0]
    blank = classes - 1
    limits = ("labels", labels, blank), ("lengths", lengths, steps + 1), ("examples", rows, batch)
    for what, values, limit in limits:
        if len(wrong := values[(values < 0) | (values >= limit)]):
            raise InvalidArgumentError(
                f"CTCLoss with logits of shape {logits.shape} needs {what} in [0, {limit}), "
                f"but one is {wrong[0]}."
            )
    order = np.lexsort(indices.T[::-1])
    rows, labels = rows[order], labels[order]
    if preprocess_collapse_repeated:
        fresh = (np.diff(rows, prepend=-1) != 0) | (np.diff(labels, prepend=-1) != 0)
        rows, labels = rows[fresh], labels[fresh]
    states, counts = _states(rows, labels, batch, blank)
    overlong = counts // 2 > lengths
    if overlong.any() and not ignore_longer_outputs_than_inputs:
        raise InvalidArgumentError(
            f"CTCLoss has more labels than time steps for example {overlong.argmax()}."
        )

    scores = log_probabilities(logits[: lengths.max(initial=0)])
    time, state = np.arange(len(scores))[:, None, None], np.arange(states.shape[1])[:, None]
    example, states = np.arange(batch), states.T
    places = (time * batch + example) * classes + states
    emitted = np.where((time < lengths) & (state < counts), scores.take(places), -np.inf)
    # The backward pass is the forward one, on each example reversed within its own lengths.
    flipped = (counts - 1 - state) % len(states) * batch + example
    mirror = (lengths - 1 - time) % max(len(scores), 1) * states.size + flipped
    both = np.concatenate([emitted, emitted.take(mirror)], 2)
    arrivals = _arrivals(both, np.hstack([states, states.take(flipped)]), blank, ctc_merge_repeated)
    through = arrivals[..., :batch] + emitted + arrivals[..., batch:].take(mirror)
    total = np.logaddexp.reduce(through[:1, :2], (0, 1), initial=-np.inf)

    possible, gradient = np.isfinite(total), np.zeros(logits.shape, logits.dtype)
    shares = np.where(possible, np.exp(through - total), 0)
    visits = np.bincount(places.ravel(), shares.ravel(), scores.size).reshape(scores.shape)
    gradient[: len(scores)] = np.exp(scores) * ((time < lengths) & possible).mT - visits
    return np.where(overlong | (lengths == 0), 0, -total), gradient


@ctc_loss.shape
def _ctc_loss_shape(
    logits: Spec, indices: Spec, labels: Spec, lengths: Spec, **attrs: Any
) -> tuple[Dims | None, Dims]:
    steps, batch, classes = logits.ranked(3, "CTCLoss's inputs")
    if classes < 1:
        raise InvalidArgumentError(f"CTCLoss has no blank among inputs of shape {logits.dims}.")
    (count,) = labels.ranked(1, "CTCLoss's labels_values")
    merge_dims(indices.dims, (count, 2), "CTCLoss's labels_indices and a pair for each label")
    dims = merge_dims(lengths.dims, (batch,), "CTCLoss's sequence_length and its batch")
    return dims, (steps, *(dims or ()), classes)


@ctc_loss.gradients
def _ctc_loss_gradients(
    call: Call, outputs: Sequence[Tensor], grads: Sequence[Any], wanted: Sequence[bool]
) -> list[Tensor | None]:
    if grads[1] is not None:
        raise LookupError("The second derivative of CTCLoss is not implemented.")
    return [grads[0][:, None] * outputs[1], None, None, None]
