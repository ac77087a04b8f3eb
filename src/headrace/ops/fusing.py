"""Lets a formula that TensorFlow spells in several ops run eagerly as one."""

from __future__ import annotations

from collections.abc import Callable

from headrace.core.op import Kind, Op
from headrace.core.state import state
from headrace.core.tensor import EagerTensor, Tensor


def fused(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Decorates a function of tensors whose result has the dtype of the first.

    Graphs, tapes and other devices still see its ops one by one.
    """
    inputs = ", ".join(f"x{n}: T{n}" for n in range(formula.__code__.co_argcount))
    signature = f"{formula.__name__.strip('_')}({inputs}) -> y: T0"
    op = Op(Kind.COMPOSITE, signature, formula, registered=False)

    def apply(*tensors: Tensor) -> Tensor:
        is_observed = state.stack and not all(each.is_passive for each in state.stack)
        is_plain = not is_observed and {*map(type, tensors)} == {EagerTensor}
        return op(*tensors) if is_plain else formula(*tensors)

    return apply
