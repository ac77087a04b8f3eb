"""TensorFlow 1 code as a concrete function, from which parts can be cut."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.core import nest
from headrace.core.variable import Variable, variable_creator_scope
from headrace.graph.func_graph import FuncGraph, with_placeholders
from headrace.graph.operation import Operation, SymbolicTensor
from headrace.graph.pruning import Pruner
from headrace.tracing.concrete import ConcreteFunction
from headrace.tracing.lifting import Lifter


class WrappedFunction(ConcreteFunction):
    """A traced function that takes its tensors flat."""

    def __init__(self, graph: FuncGraph) -> None:
        super().__init__(graph)
        self._pruner = Pruner(graph)

    def prune(self, feeds: Any, fetches: Any, name: str | None = None) -> WrappedFunction:
        """A function from some tensors of this one's graph to others, sharing its variables.

        Both are nests of tensors or their names. A fetched operation is run, and gives None.
        """
        element = self.graph.as_graph_element
        inputs = [element(feed, allow_operation=False) for feed in nest.flatten(feeds, True)]
        leaves = [None if leaf is None else element(leaf) for leaf in nest.flatten(fetches, True)]
        tensors = [leaf for leaf in leaves if isinstance(leaf, SymbolicTensor)]
        targets = [leaf for leaf in leaves if isinstance(leaf, Operation)]
        with FuncGraph(name or "pruned").as_default() as graph:
            copies = iter(self._pruner.copy_into(graph, inputs, tensors, targets))
            flat = [next(copies) if isinstance(leaf, SymbolicTensor) else None for leaf in leaves]
            graph.set_outputs(nest.pack_sequence_as(fetches, flat, True))
        captured = set(map(id, graph.external_captures))
        for variable in self.graph.variables:
            if id(variable.handle) in captured:
                graph.variable_used(variable)
        return WrappedFunction(graph)


def wrap_function(
    fn: Callable[..., Any], signature: Sequence[Any], name: str | None = None
) -> WrappedFunction:
    """Traces `fn` once, with a placeholder for each spec in `signature`.

    It may create variables, which are initialised at once and belong to the result.
    """
    graph = FuncGraph(f"wrapped_function_{name}" if name else "wrapped_function")
    graph.collections, graph.compares_elements, graph.is_prunable = {}, False, True
    graph.structured_input_signature = tuple(signature), {}

    def collect(create: Callable[..., Variable], **arguments: Any) -> Variable:
        variable = create(**arguments)
        graph.variable_used(variable)
        graph.variable_created(variable)
        return variable

    lifter = Lifter(graph.name, may_create=True)
    with graph.as_default(), lifter.active(), variable_creator_scope(collect):
        graph.set_outputs(fn(*with_placeholders(graph, list(signature))))
    return WrappedFunction(graph)
