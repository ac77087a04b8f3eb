"""Gives the variables that a function creates their initial values, while it is being traced."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from headrace.core.conversion import convert
from headrace.core.dtypes import DType
from headrace.core.tensor import Tensor
from headrace.core.variable import creation
from headrace.graph.func_graph import FuncGraph
from headrace.graph.interpreter import run_operation
from headrace.graph.operation import SymbolicTensor
from headrace.graph.scopes import init_scope, inside_function


class Lifter:
    """Computes a tensor of the function outside it, by running just the ops that it depends on."""

    def __init__(self, function_name: str, may_create: bool) -> None:
        self._function_name, self._may_create = function_name, may_create
        self.created = False
        # By id, what each tensor stands for: a value, or a tensor that is one function further out.
        outer = creation.lift
        self._sources: dict[int, Tensor] = dict(outer._sources) if isinstance(outer, Lifter) else {}

    def feed(self, placeholders: list[SymbolicTensor], arguments: list[Tensor]) -> None:
        """Tells it the arguments of the call that is being traced."""
        self._sources.update(zip(map(id, placeholders), arguments, strict=True))

    @contextmanager
    def active(self) -> Iterator[None]:
        saved, creation.lift = creation.lift, self
        try:
            yield
        finally:
            creation.lift = saved

    def __call__(self, initial_value: Any, dtype: DType | None) -> Any:
        if not self._may_create:
            raise ValueError(
                f"{self._function_name} creates a tf.Variable after its first trace. A tf.function "
                "may create each variable only once, on its first call: create it outside, or keep "
                "it and create it only if it does not exist yet."
            )
        self.created = True
        if not inside_function():
            return initial_value
        tensor = convert(initial_value() if callable(initial_value) else initial_value, dtype)
        with init_scope():
            return self._evaluate(tensor)

    def _evaluate(self, target: Tensor) -> Tensor:
        pending = [target]
        while pending:
            tensor = self._resolved(pending.pop())
            if not _is_inner(tensor):
                continue
            assert isinstance(tensor, SymbolicTensor)
            inputs = [self._resolved(source) for source in tensor.op.inputs]
            if tensor.op.type == "Placeholder":
                self._sources[id(tensor)] = _captured_by(tensor)
                pending.append(tensor)
            elif missing := [source for source in inputs if _is_inner(source)]:
                pending += [tensor, *missing]
            else:
                results = run_operation(tensor.op, inputs)
                self._sources.update(zip(map(id, tensor.op.outputs), results, strict=True))
        return self._resolved(target)

    def _resolved(self, tensor: Tensor) -> Tensor:
        while _is_inner(tensor) and id(tensor) in self._sources:
            tensor = self._sources[id(tensor)]
        return tensor


def _is_inner(tensor: Tensor) -> bool:
    return isinstance(tensor, SymbolicTensor) and tensor.graph.building_function


def _captured_by(placeholder: SymbolicTensor) -> Tensor:
    graph = placeholder.graph
    assert isinstance(graph, FuncGraph)
    for outer, inner in graph.captures:
        if inner is placeholder:
            return outer
    raise ValueError(
        f"A variable's initial value depends on {placeholder!r}, an input of {graph.name} that has "
        "no value yet. Call the function once on real tensors before tracing it on specs, and "
        "create variables outside loops."
    )
