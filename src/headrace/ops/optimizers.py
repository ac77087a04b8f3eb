"""The fused updates of TensorFlow 1's optimisers.

Each is a rule from the values of a variable and its slots to their new values. The dense op applies
it to whole variables, and the sparse op to the rows that `indices` names, once for each mention.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from headrace.core.dtypes import INDEX, INEXACT, as_dtype, resource
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import composite_op, host_op
from headrace.core.registry import OPS
from headrace.core.spec import Array, Spec, merge_dims
from headrace.core.state import using_stack
from headrace.core.tensor import EagerTensor, Tensor
from headrace.ops import elementwise

Values: TypeAlias = tuple[Tensor, ...]
Rule: TypeAlias = Callable[..., Values]


def _update(name: str, variables: str, others: str, sparse: bool = True) -> Callable[[Rule], Rule]:
    """Defines the ops for a rule, given the names of its variables and of its other inputs."""
    count = len(variables.split())
    inputs = [f"{arg}: resource" for arg in variables.split()]
    inputs += [f"{arg}: T" for arg in others.split()]

    def define(rule: Rule) -> Rule:
        signature = f"ResourceApply{name}({', '.join(inputs)})"
        composite_op(signature, stateful=True, T=INEXACT)(rule).body = partial(_dense, rule, count)
        if sparse:
            signature = signature.replace("Apply", "SparseApply")
            signature = signature.replace(" grad: T", " grad: T, indices: Tindices")
            op = host_op(signature, stateful=True, T=INEXACT, Tindices=INDEX)(rule)
            place = inputs.index("grad: T")
            op.kernel(partial(_sparse, rule, count, place))
            op.shape(partial(_sparse_shape, op.name, place))
        return rule

    return define


def _dense(rule: Rule, count: int, *inputs: Tensor, **attrs: Any) -> None:
    handles, others = inputs[:count], inputs[count:]
    values = [OPS["ReadVariableOp"](handle, dtype=others[0].dtype) for handle in handles]
    for handle, value in zip(handles, rule(*values, *others, **attrs), strict=True):
        OPS["AssignVariableOp"](handle, value, validate_shape=True)


def _sparse(rule: Rule, count: int, place: int, *inputs: Array, **attrs: Any) -> None:
    """Input number `place` is the gradient, and the indices come next."""
    grad, indices = inputs[place : place + 2]
    handles = [EagerTensor(handle, resource) for handle in inputs[:count]]
    before, after = (_as_tensors(part) for part in (inputs[count:place], inputs[place + 2 :]))
    mentions = _earlier_mentions(indices)
    with using_stack():
        for turn in range(mentions.max(initial=-1) + 1):
            rows, part = _as_tensors([indices[mentions == turn], grad[mentions == turn]])
            old = [OPS["ResourceGather"](handle, rows, dtype=part.dtype) for handle in handles]
            if any(value.shape != part.shape for value in old):
                raise InvalidArgumentError(
                    f"A gradient of shape {grad.shape} does not fit rows of {old[0].shape[1:]}."
                )
            new = rule(*old, *before, part, *after, **attrs)
            for handle, value in zip(handles, new, strict=True):
                OPS["ResourceScatterUpdate"](handle, rows, value)


def _as_tensors(arrays: Sequence[Array]) -> list[Tensor]:
    return [EagerTensor(array, as_dtype(array.dtype)) for array in arrays]


def _earlier_mentions(indices: Array) -> Array:
    """How often each index has occurred before. Those with equal counts are distinct."""
    order = np.argsort(indices, kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(order)) - np.searchsorted(indices[order], indices[order])
    return counts


def _sparse_shape(name: str, place: int, *inputs: Spec, **attrs: Any) -> None:
    grad, indices = inputs[place : place + 2]
    count = indices.ranked(1, f"{name}'s indices")
    if (dims := grad.ranked_at_least(1, f"{name}'s grad")) is not None:
        merge_dims(dims[:1], count, f"The first axis of {name}'s grad and its indices")


@_update("GradientDescent", "var", "alpha delta", sparse=False)
def _gradient_descent(
    var: Tensor, alpha: Tensor, delta: Tensor, *, use_locking: bool = False
) -> Values:
    """A step against the gradient."""
    return (var - alpha * delta,)


@_update("Momentum", "var accum", "lr grad momentum")
def _momentum(*inputs: Tensor, use_locking: bool = False, use_nesterov: bool = False) -> Values:
    """A step against a decaying sum of gradients."""
    var, accum, lr, grad, momentum = inputs
    accum = accum * momentum + grad
    return var - (grad * lr + accum * momentum * lr if use_nesterov else accum * lr), accum


@_update("KerasMomentum", "var accum", "lr grad momentum")
def _keras_momentum(
    *inputs: Tensor, use_locking: bool = False, use_nesterov: bool = False
) -> Values:
    """Momentum whose sum is of steps, so that a change of rate does not rescale it."""
    var, accum, lr, grad, momentum = inputs
    accum = accum * momentum - grad * lr
    return var + (accum * momentum - grad * lr if use_nesterov else accum), accum


@_update("Adagrad", "var accum", "lr grad")
def _adagrad(*inputs: Tensor, use_locking: bool = False, update_slots: bool = True) -> Values:
    """A step scaled by the root of the sum of squared gradients."""
    var, accum, lr, grad = inputs
    accum = accum + grad * grad if update_slots else accum
    return var - grad * lr * elementwise.rsqrt(accum), accum


@_update("AdagradV2", "var accum", "lr epsilon grad")
def _adagrad_v2(*inputs: Tensor, use_locking: bool = False, update_slots: bool = True) -> Values:
    """Adagrad, with epsilon added to the root."""
    var, accum, lr, epsilon, grad = inputs
    accum = accum + grad * grad if update_slots else accum
    return var - grad * lr / (elementwise.sqrt(accum) + epsilon), accum


@_update("Adadelta", "var accum accum_update", "lr rho epsilon grad")
def _adadelta(*inputs: Tensor, use_locking: bool = False) -> Values:
    """A step scaled by the ratio of recent steps to recent gradients."""
    var, accum, accum_update, lr, rho, epsilon, grad = inputs
    accum = accum * rho + grad * grad * (1 - rho)
    step = elementwise.sqrt(accum_update + epsilon) * elementwise.rsqrt(accum + epsilon) * grad
    return var - step * lr, accum, accum_update * rho + step * step * (1 - rho)


@_update("RMSProp", "var ms mom", "lr rho momentum epsilon grad")
def _rms_prop(*inputs: Tensor, use_locking: bool = False) -> Values:
    """A step with momentum, scaled by the root of a moving mean of squared gradients."""
    var, ms, mom, lr, rho, momentum, epsilon, grad = inputs
    ms = ms + (grad * grad - ms) * (1 - rho)
    mom = mom * momentum + grad * lr / elementwise.sqrt(ms + epsilon)
    return var - mom, ms, mom


@_update("CenteredRMSProp", "var mg ms mom", "lr rho momentum epsilon grad")
def _centered_rms_prop(*inputs: Tensor, use_locking: bool = False) -> Values:
    """RMSProp, with the moving variance in place of the mean square."""
    var, mg, ms, mom, lr, rho, momentum, epsilon, grad = inputs
    ms = ms + (grad * grad - ms) * (1 - rho)
    mg = mg + (grad - mg) * (1 - rho)
    mom = mom * momentum + grad * lr / elementwise.sqrt(ms - mg * mg + epsilon)
    return var - mom, mg, ms, mom


@_update("Adam", "var m v", "beta1_power beta2_power lr beta1 beta2 epsilon grad", sparse=False)
def _adam(*inputs: Tensor, use_locking: bool = False, use_nesterov: bool = False) -> Values:
    """A step by the bias-corrected moving moments of the gradient."""
    var, m, v, beta1_power, beta2_power, lr, beta1, beta2, epsilon, grad = inputs
    rate = lr * elementwise.sqrt(1 - beta2_power) / (1 - beta1_power)
    m = m + (grad - m) * (1 - beta1)
    v = v + (grad * grad - v) * (1 - beta2)
    direction = grad * (1 - beta1) + m * beta1 if use_nesterov else m
    return var - direction * rate / (elementwise.sqrt(v) + epsilon), m, v


@_update("Ftrl", "var accum linear", "grad lr l1 l2 lr_power")
def _ftrl(
    *inputs: Tensor, use_locking: bool = False, multiply_linear_by_lr: bool = False
) -> Values:
    """Follow the regularised leader: the minimiser of the linearised losses so far."""
    var, accum, linear, grad, lr, l1, l2, lr_power = inputs
    total = accum + grad * grad
    scale = lr if multiply_linear_by_lr else 1
    linear = linear + (grad - (total**-lr_power - accum**-lr_power) / lr * var) * scale
    quadratic = (total**-lr_power / lr + 2 * l2) * scale
    clipped = elementwise.maximum(elementwise.minimum(linear, l1 * scale), -l1 * scale)
    return (clipped - linear) / quadratic, total, linear
