"""The family of ops in which each result element depends on one element of each input."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from headrace.core.dtypes import DType
from headrace.core.op import Kind, Op
from headrace.core.registry import OPS
from headrace.core.spec import Dims, Spec, broadcast_dims
from headrace.core.tensor import EagerTensor, Tensor

# Takes (grad, result, *inputs), and gives one input's gradient in the shape of the result.
Partial = Callable[..., Tensor]


class ElementwiseOp(Op):
    """An op that broadcasts its inputs together, and then works on each position alone."""

    is_elementwise = True

    def __init__(
        self, kind: Kind, signature: str, function: Callable[..., Any], **options: Any
    ) -> None:
        super().__init__(kind, signature, function, **options)
        if kind is not Kind.COMPOSITE:
            self.shape(self._broadcast)

    def _broadcast(self, *inputs: Spec, **attrs: Any) -> Dims | None:
        return broadcast_dims(self.name, *(spec.dims for spec in inputs))

    def partials(self, *rules: Partial | None, holomorphic: bool = True) -> ElementwiseOp:
        """Sets a gradient rule for each input in turn; with no rules, no gradient flows.

        The rules of a holomorphic op are written as for real numbers. For complex ones they are
        given the conjugates of the result and inputs, which conjugates the derivative.
        """
        if not rules:
            self.without_gradient()
        for index, rule in enumerate(rules):
            if rule is not None:
                name = self.signature.inputs[index].name
                self.gradient(name)(partial(_pull_back, rule, index, holomorphic))
        return self


def _pull_back(
    rule: Partial, index: int, holomorphic: bool, grad: Tensor, *values: Tensor, **attrs: Any
) -> Tensor:
    """Applies a rule to `values`, the result and then the inputs, and undoes any broadcasting."""
    if holomorphic and grad.dtype.kind == "c":
        values = tuple(map(conjugate, values))
    grad = rule(grad, *values, **attrs)
    if len(values) == 2:
        return grad
    x = values[index + 1]
    if type(grad) is EagerTensor is type(x) and grad._array.shape == x._array.shape:
        return grad
    # Families import this module by name, so it cannot import one of them while it loads.
    import headrace.ops.sizes

    return headrace.ops.sizes.unbroadcast(grad, x)


def conjugate(x: Tensor) -> Tensor:
    """The complex conjugate, which for real numbers takes no op."""
    return OPS["Conj"](x) if x.dtype.kind == "c" else x


def unary(
    name: str,
    kernel: Callable[..., Any],
    allowed: frozenset[DType],
    *rules: Partial,
    kind: Kind = Kind.CORE,
    returns: str = "T",
    **options: Any,
) -> ElementwiseOp:
    """Defines y = kernel(x), with the gradient rule(grad, y, x) if there is one."""
    signature = f"{name}(x: T) -> y: {returns}"
    return ElementwiseOp(kind, signature, kernel, T=allowed, **options).partials(*rules)


def binary(
    name: str,
    kernel: Callable[..., Any],
    allowed: frozenset[DType],
    *rules: Partial | None,
    kind: Kind = Kind.CORE,
    inputs: str = "x: T, y: T",
    returns: str = "T",
    **options: Any,
) -> ElementwiseOp:
    """Defines z = kernel(x, y), with a gradient rule(grad, z, x, y) for x and one for y."""
    signature = f"{name}({inputs}) -> z: {returns}"
    return ElementwiseOp(kind, signature, kernel, T=allowed, **options).partials(*rules)


def elementwise_op(
    signature: str, kind: Kind = Kind.CORE, **options: Any
) -> Callable[[Callable[..., Any]], ElementwiseOp]:
    """Decorates the kernel of an elementwise op."""
    return lambda function: ElementwiseOp(kind, signature, function, **options)


# Decorates the body of an elementwise op.
elementwise_composite = partial(elementwise_op, kind=Kind.COMPOSITE)
