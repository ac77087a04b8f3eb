"""What tf.math shares with tf.nn."""

from __future__ import annotations

from typing import Any

from headrace.api.math._wrapping import described
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Op
from headrace.core.tensor import Tensor
from headrace.ops import activations, creation, elementwise, movement
from headrace.ops import softmax as ops


def of_features(public_name: str, op: Op, doc: str) -> Any:
    def function(features: Any, name: str | None = None) -> Tensor:
        return op(features, name=name)

    return described(function, public_name, doc)


softplus = of_features(
    "math.softplus", activations.softplus, "log(1 + exp(features)), without overflow."
)
softsign = of_features("math.softsign", activations.softsign, "features / (abs(features) + 1).")


def swap_with_last(x: Tensor, axis: Any) -> Tensor:
    """Exchanges an axis with the last one, which doing so again undoes."""
    rank = x.ndim
    if isinstance(axis, Tensor) and (ints := axis.settled_spec.ints()) is not None:
        (axis,) = ints
    if rank is None or isinstance(axis, Tensor):
        last = movement.rank(x) - 1
        axes, axis = creation.range_(0, last + 1, 1), axis % (last + 1)
        order = elementwise.select(elementwise.equal(axes, last), axis, axes)
        return movement.transpose(x, elementwise.select(elementwise.equal(axes, axis), last, order))
    if not -rank <= axis < rank:
        raise InvalidArgumentError(f"A tensor of shape {x.shape} has no axis {axis}.")
    order = list(range(rank))
    order[axis], order[-1] = order[-1], order[axis]
    return x if order[-1] == rank - 1 else movement.transpose(x, order)


def _along(op: Op, logits: Any, axis: Any, name: str | None) -> Tensor:
    if axis is None or (type(axis) is int and axis == -1):
        return op(logits, name=name)
    return swap_with_last(op(swap_with_last(convert(logits), axis), name=name), axis)


def softmax(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """exp(logits), scaled to add up to one along an axis, by default the last."""
    return _along(ops.softmax, logits, axis, name)


def log_softmax(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """The logarithm of the softmax, which stays finite where that underflows."""
    return _along(ops.log_softmax, logits, axis, name)


def in_top_k(targets: Any, predictions: Any, k: Any, name: str | None = None) -> Tensor:
    """Whether each target is among the k classes that its row of predictions scores highest."""
    return ops.in_top_k(convert(predictions, hint=dtypes.float32), targets, k, name=name)
