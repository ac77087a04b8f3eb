"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from headrace.api.math._neural import of_features
from headrace.core import dtypes, overloading
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import activations, elementwise, movement
from headrace.ops.fusing import fused

relu = of_features("nn.relu", activations.relu, "max(features, 0).")
relu6 = of_features("nn.relu6", activations.relu6, "The features, limited to between 0 and 6.")
elu = of_features(
    "nn.elu", activations.elu, "exp(features) - 1 below zero, and the features above."
)
selu = of_features("nn.selu", activations.selu, "ELU, scaled so as to preserve mean and variance.")


@overloading.elementwise(1)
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


@overloading.elementwise(1)
def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Tensor:
    """The features times the standard normal distribution function, or its tanh approximation."""
    with name_scope(name or "Gelu"):
        x = convert(features)
        if not x.dtype.is_floating:
            raise ValueError(f"gelu needs floating-point features, not {x.dtype.name}.")
        return _approximate_gelu(x) if approximate else _gelu(x)


@fused
def _gelu(x: Tensor) -> Tensor:
    return 0.5 * x * elementwise.erfc(x * -math.sqrt(0.5))


@fused
def _approximate_gelu(x: Tensor) -> Tensor:
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))
    return 0.5 * x * (1 + elementwise.tanh(inner))


@fused
def _silu(x: Tensor) -> Tensor:
    return x * elementwise.sigmoid(x)


@overloading.elementwise(1)
def silu(features: Any, beta: Any = 1.0) -> Tensor:
    """features * sigmoid(beta * features), also called swish."""
    x = convert(features)
    if isinstance(beta, float) and beta == 1:
        return _silu(x)
    return x * elementwise.sigmoid(elementwise.cast_to(convert(beta, hint=x.dtype), x.dtype) * x)
