"""The fused updates of TensorFlow 1's optimisers.

Each is a rule from the values of a variable and its slots to their new values. The dense op applies
it to whole variables, and the sparse op to the rows that `indices` names, which must be distinct.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from headrace.core.dtypes import INDEX, INEXACT
from headrace.core.op import composite_op
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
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
            op = composite_op(signature, stateful=True, T=INEXACT, Tindices=INDEX)(rule)
            op.body = partial(_sparse, rule, count, inputs.index("grad: T") + 1)
        return rule

    return define


def _dense(rule: Rule, count: int, *inputs: Tensor, **attrs: Any) -> None:
    handles, others = inputs[:count], inputs[count:]
    values = [OPS["ReadVariableOp"](handle, dtype=others[0].dtype) for handle in handles]
    for handle, value in zip(handles, rule(*values, *others, **attrs), strict=True):
        OPS["AssignVariableOp"](handle, value, validate_shape=True)


def _sparse(rule: Rule, count: int, place: int, *inputs: Tensor, **attrs: Any) -> None:
    handles, indices, others = (
        inputs[:count],
        inputs[place],
        inputs[count:place] + inputs[place + 1 :],
    )
    rows = [OPS["ResourceGather"](handle, indices, dtype=others[0].dtype) for handle in handles]
    for handle, value in zip(handles, rule(*rows, *others, **attrs), strict=True):
        OPS["ResourceScatterUpdate"](handle, indices, value)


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
