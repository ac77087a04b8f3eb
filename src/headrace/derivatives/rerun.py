"""Calls a graph's ops again, in another graph and under tapes, accumulators or vectorisers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

from headrace.core.op import Call, dispatch
from headrace.core.state import Interceptor, state, using_stack
from headrace.core.tensor import Tensor
from headrace.graph.func_graph import FuncGraph
from headrace.graph.graph import current_graph
from headrace.graph.operation import OWN_RULE, Operation, SymbolicTensor


class Copy(Interceptor):
    """The tensors that stand for an old graph's. As an interceptor, it swaps them in.

    The rule of a custom gradient is a Python closure over the old graph's tensors, so it is carried
    over wrapped in this interceptor.
    """

    def __init__(self, pairs: Iterable[tuple[Tensor, Tensor]] = ()) -> None:
        self._pairs = {id(old): (old, new) for old, new in pairs}

    def __contains__(self, old: Tensor) -> bool:
        return id(old) in self._pairs

    def __getitem__(self, old: Tensor) -> Tensor:
        """The stand-in, or else the tensor itself."""
        pair = self._pairs.get(id(old))
        return old if pair is None else pair[1]

    def __setitem__(self, old: Tensor, new: Tensor) -> None:
        self._pairs[id(old)] = old, new

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        attrs = call.attrs
        if OWN_RULE in attrs:
            attrs = {**attrs, OWN_RULE: self._carried_over(attrs[OWN_RULE])}
        return dispatch(Call(call.op, tuple(self[x] for x in call.inputs), attrs, call.name))

    def _carried_over(self, rule: Any) -> Any:
        def rule_in_copy(*arguments: Any) -> Any:
            with using_stack(*state.stack, self):
                return rule(*arguments)

        return rule_in_copy

    def run(self, operations: Iterable[Operation]) -> None:
        for operation in operations:
            graph = current_graph() if operation.device else None
            with nullcontext() if graph is None else graph.device(operation.device):
                call = Call(operation.definition, operation.inputs, operation.attrs)
                results = self.intercept(call)
            for old, new in zip(operation.outputs, results, strict=True):
                if old in self:
                    continue
                self[old] = new
                if old.spec.dims != new.spec.dims:
                    # What set_shape added cannot be inferred again.
                    new.set_shape(old.shape)
                if isinstance(new, SymbolicTensor) and new.op.definition is operation.definition:
                    new.op.place = operation.place


def rerun(graph: FuncGraph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The graph's outputs, from its ops called one by one through the active interceptors."""
    copy = Copy(zip(graph.inputs, inputs, strict=True))
    for outer, slot in graph.captures:
        copy[outer] = copy[slot]
    copy.run(graph.own_operations())
    return [copy[tensor] for tensor in graph.outputs]
