"""Activation functions, each with the op that TensorFlow's graphs use for its gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.dtypes import FLOATS, REALS, DType
from headrace.core.op import Op
from headrace.core.spec import Array
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise
from headrace.ops.broadcasting import ElementwiseOp, Partial, elementwise_composite

# These make SELU keep a mean of 0 and a variance of 1 (Klambauer and others, 2017).
_SELU_SCALE = 1.0507009873554805
_SELU_FLOOR = 1.7580993408473768

Definer = Callable[[Callable[..., Tensor]], ElementwiseOp]


def _activation(name: str, allowed: frozenset[DType] = FLOATS) -> Definer:
    return elementwise_composite(f"{name}(features: T) -> activations: T", T=allowed)


def _backward(name: str, reads: str, allowed: frozenset[DType] = FLOATS) -> Definer:
    return elementwise_composite(f"{name}(gradients: T, {reads}: T) -> backprops: T", T=allowed)


def as_float_attribute(value: float) -> float:
    """A GraphDef holds float attributes in single precision, whatever the op's dtype."""
    return float(np.float32(value))


@_activation("Relu", REALS)
def relu(x: Tensor) -> Tensor:
    return elementwise.maximum(x, 0)


@relu.kernel
def _relu_kernel(x: Array) -> Array:
    return np.maximum(x, 0)


@_backward("ReluGrad", "features", REALS)
def relu_grad(grad: Tensor, x: Tensor) -> Tensor:
    return elementwise.select(x > 0, grad, 0)


@relu_grad.kernel
def _relu_grad_kernel(grad: Array, x: Array) -> Array:
    # Masking the bits takes a third of the time of np.where, which branches on each element.
    return np.multiply(grad.view(f"u{grad.itemsize}"), x > 0).view(grad.dtype)


@_activation("Relu6", REALS)
def relu6(x: Tensor) -> Tensor:
    return elementwise.minimum(elementwise.maximum(x, 0), 6)


@_backward("Relu6Grad", "features", REALS)
def relu6_grad(grad: Tensor, x: Tensor) -> Tensor:
    return elementwise.select((x > 0) & (x < 6), grad, 0)


@_activation("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.2) -> Tensor:
    return elementwise.select(x > 0, x, x * as_float_attribute(alpha))


@_backward("LeakyReluGrad", "features")
def leaky_relu_grad(grad: Tensor, x: Tensor, *, alpha: float = 0.2) -> Tensor:
    return elementwise.select(x > 0, grad, grad * as_float_attribute(alpha))


@_activation("Elu")
def elu(x: Tensor) -> Tensor:
    return elementwise.select(x < 0, elementwise.expm1(x), x)


@_backward("EluGrad", "outputs")
def elu_grad(grad: Tensor, y: Tensor) -> Tensor:
    return elementwise.select(y < 0, grad * (y + 1), grad)


@_activation("Selu")
def selu(x: Tensor) -> Tensor:
    return elementwise.select(x < 0, _SELU_FLOOR * elementwise.expm1(x), _SELU_SCALE * x)


@_backward("SeluGrad", "outputs")
def selu_grad(grad: Tensor, y: Tensor) -> Tensor:
    return grad * elementwise.select(y < 0, y + _SELU_FLOOR, _SELU_SCALE)


@_activation("Softplus")
def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x)), which does not overflow."""
    return elementwise.maximum(x, 0) + elementwise.log1p(elementwise.exp(-abs(x)))


@_backward("SoftplusGrad", "features")
def softplus_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * elementwise.sigmoid(x)


@_activation("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (abs(x) + 1)


@_backward("SoftsignGrad", "features")
def softsign_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad / elementwise.square(abs(x) + 1)


def _linear(backward: Op) -> Partial:
    """A backward op is linear in the gradient that it is given."""
    return lambda g, z, grad, point, **attrs: backward(g, point, **attrs)


def _flat(g: Tensor, z: Tensor, grad: Tensor, point: Tensor, **attrs: Any) -> Tensor:
    return creation.zeros_like(z)


def _exponential(g: Tensor, z: Tensor, grad: Tensor, y: Tensor) -> Tensor:
    return elementwise.select(y < 0, g * grad, 0)


# A rule that reads the result lets the input, often a fused product, go unstored.
relu.partials(lambda g, y, x: relu_grad(g, y))
relu6.partials(lambda g, y, x: relu6_grad(g, y))
leaky_relu.partials(lambda g, y, x, alpha: leaky_relu_grad(g, y if alpha > 0 else x, alpha=alpha))
elu.partials(lambda g, y, x: elu_grad(g, y))
selu.partials(lambda g, y, x: selu_grad(g, y))
softplus.partials(lambda g, y, x: softplus_grad(g, x))
softsign.partials(lambda g, y, x: softsign_grad(g, x))

relu_grad.partials(_linear(relu_grad), _flat)
relu6_grad.partials(_linear(relu6_grad), _flat)
leaky_relu_grad.partials(_linear(leaky_relu_grad), _flat)
elu_grad.partials(_linear(elu_grad), _exponential)
selu_grad.partials(_linear(selu_grad), _exponential)
