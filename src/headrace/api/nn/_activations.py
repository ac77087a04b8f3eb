"""Activation functions and softmax."""

from __future__ import annotations

import math
from typing import Any

from headrace.api.math._wrapping import described
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Op
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import activations, creation, elementwise, movement
from headrace.ops import softmax as ops


def _plain(name: str, op: Op, doc: str) -> Any:
    def function(features: Any, name: str | None = None) -> Tensor:
        return op(features, name=name)

    return described(function, f"nn.{name}", doc)


relu = _plain("relu", activations.relu, "max(features, 0).")
relu6 = _plain("relu6", activations.relu6, "The features, limited to between 0 and 6.")
elu = _plain("elu", activations.elu, "exp(features) - 1 below zero, and the features above.")
selu = _plain("selu", activations.selu, "ELU, scaled so as to preserve mean and variance.")
softplus = _plain("softplus", activations.softplus, "log(1 + exp(features)), without overflow.")
softsign = _plain("softsign", activations.softsign, "features / (abs(features) + 1).")


def leaky_relu(features: Any, alpha: Any = 0.2, name: str | None = None) -> Tensor:
    """The features, multiplied by `alpha` where they are negative."""
    features = convert(features)
    if features.dtype.is_integer:
        features = elementwise.cast_to(features, dtypes.float32)
    return activations.leaky_relu(features, alpha=float(alpha), name=name)


def crelu(features: Any, axis: Any = -1, name: str | None = None) -> Tensor:
    """The ReLUs of the features and of their negation, joined along an axis."""
    with name_scope(name or "CRelu"):
        features = convert(features)
        return activations.relu(movement.concat([features, -features], axis))


def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Tensor:
    """The features times the standard normal distribution function, or its tanh approximation."""
    with name_scope(name or "Gelu"):
        x = convert(features)
        if not x.dtype.is_floating:
            raise ValueError(f"gelu needs floating-point features, not {x.dtype.name}.")
        if approximate:
            inner = math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))
            return 0.5 * x * (1 + elementwise.tanh(inner))
        return 0.5 * x * elementwise.erfc(x * -math.sqrt(0.5))


def silu(features: Any, beta: Any = 1.0) -> Tensor:
    """features * sigmoid(beta * features), also called swish."""
    x = convert(features)
    if isinstance(beta, float) and beta == 1:
        return x * elementwise.sigmoid(x)
    return x * elementwise.sigmoid(elementwise.cast_to(convert(beta, hint=x.dtype), x.dtype) * x)


def swap_with_last(x: Tensor, axis: Any) -> Tensor:
    """Exchanges an axis with the last one, which doing so again undoes."""
    rank = x.ndim
    if isinstance(axis, Tensor) and (ints := axis.spec.ints()) is not None:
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
