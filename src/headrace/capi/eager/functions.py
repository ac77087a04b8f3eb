"""The functions that a context knows by name."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence

from headrace.capi.eager.attributes import FunctionName, Setting, encoded
from headrace.capi.eager.resources import Resources, is_shared
from headrace.core.errors import InvalidArgumentError, NotFoundError
from headrace.core.op import Op
from headrace.core.registry import OPS
from headrace.core.signature import Attrs
from headrace.core.spec import Spec
from headrace.core.state import using_stack
from headrace.core.tensor import Tensor
from headrace.formats.protos import Message
from headrace.formats.versions import GRAPH_DEF_VERSION
from headrace.graph.exporting import GraphDef, function_def, with_callees
from headrace.graph.func_graph import FuncGraph
from headrace.graph.importing import Library
from headrace.graph.nodes import Node


class Functions(Library):
    """Each becomes a graph at its first call, for inputs of any shape."""

    def __init__(self, resources: Resources) -> None:
        super().__init__(GraphDef(versions={"producer": GRAPH_DEF_VERSION}))
        self._resources, self._lock = resources, threading.RLock()
        # What graphs have taken for unknown ops, and may yet be added as functions.
        self._missed: set[str] = set()

    def admit(self, op: Op, node: Node, known: bool) -> Op:
        if not known:
            self._missed.add(node.op)
        elif "shared_name" in node.attr and is_shared(op, node.attr["shared_name"].s.decode()):
            return self._resources.finding(op)
        return op

    def add(self, definitions: Iterable[Message]) -> None:
        for definition in definitions:
            name = definition.signature.name
            if not name or (name[0].isupper() and name in OPS.complete()):
                raise InvalidArgumentError(f"A function needs a name that no op has, not {name!r}.")
            with self._lock:
                if self.definitions.setdefault(name, definition) != definition:
                    raise InvalidArgumentError(f"A different function is already named {name}.")
                if name in self._missed:
                    self._forget_graphs()

    def remove(self, name: str) -> None:
        with self._lock:
            if self.definitions.pop(name, None) is None:
                raise InvalidArgumentError(f"There is no function named {name} to remove.")
            self._forget_graphs()

    def name_of(self, graph: FuncGraph) -> FunctionName:
        """The name by which C can call a graph. One that a tape has derived is added first."""
        with self._lock:
            if graph in self._graphs.values() and graph.name in self.definitions:
                return FunctionName(graph.name)
            if graph.function_name not in self.definitions:
                self.add(map(function_def, with_callees([graph])))
            return FunctionName(graph.function_name)

    def _forget_graphs(self) -> None:
        self._graphs.clear()
        self._missed.clear()

    def definition(self, name: str) -> Message:
        if (found := self.definitions.get(name, self._instances.get(name))) is None:
            raise NotFoundError(f"The context has no function named {name}.")
        return found

    def graph(self, name: str, inputs: Sequence[Spec] | None) -> FuncGraph:
        with self._lock:
            self.definition(name)
            with using_stack():
                return super().graph(name, inputs)

    def callable_on(
        self, name: str, inputs: Sequence[Tensor], settings: Mapping[str, Setting]
    ) -> FuncGraph:
        if settings and self.definition(name).signature.attr:
            name = self.callee(Node(name, name, [], encoded(settings.items()))).signature.name
        graph = self._graphs.get((name, None)) or self.graph(name, None)
        needed, given = [slot.dtype for slot in graph.inputs], [x.dtype for x in inputs]
        if needed != given:
            raise InvalidArgumentError(f"{name} takes {needed}, but is given {given}.")
        return graph

    def with_graphs(self, op: Op, inputs: Sequence[Tensor | Spec], attrs: Attrs) -> Attrs:
        """The attributes, with graphs in place of the names of functions."""
        specs = [Spec(tensor.dtype, None) for tensor in inputs]
        return {**attrs, **self.graphs_for(op, specs, attrs)}
