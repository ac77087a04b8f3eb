"""Graphs of op calls. A graph is the tracer that records them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from headrace.core.device import Runner
from headrace.core.errors import InvalidArgumentError
from headrace.core.inference import infer
from headrace.core.op import Call, Op
from headrace.core.registry import HOOKS
from headrace.core.signature import Attrs
from headrace.core.source import Place, user_place
from headrace.core.spec import Spec
from headrace.core.state import Tracer
from headrace.core.tensor import Tensor


class SymbolicTensor(Tensor):
    """An output of an operation in a graph."""

    __slots__ = ("op", "spec", "value_index")

    def __init__(self, op: Operation, value_index: int, spec: Spec) -> None:
        self.op, self.value_index, self.spec, self.dtype = op, value_index, spec, spec.dtype

    @property
    def graph(self) -> Graph:
        return self.op.graph


class Operation:
    """A node of a graph: an op, its flat inputs and its attributes."""

    def __init__(
        self,
        graph: Graph,
        definition: Op,
        inputs: Sequence[SymbolicTensor],
        attrs: Attrs,
        specs: Sequence[Spec],
    ) -> None:
        self.graph, self.definition, self.attrs = graph, definition, attrs
        self.inputs = tuple(inputs)
        self.outputs = [SymbolicTensor(self, index, spec) for index, spec in enumerate(specs)]
        self.place: Place | None = user_place()

    @property
    def type(self) -> str:
        return self.definition.name

    @property
    def stateful(self) -> bool:
        """Whether the op, or one in a graph that it calls, has effects or hidden state."""
        called = [
            item
            for value in self.attrs.values()
            for item in (value if isinstance(value, tuple) else (value,))
            if isinstance(item, FuncGraph)
        ]
        return any(graph.stateful for graph in called) if called else self.definition.stateful


class Graph(Tracer):
    """Operations in an order in which they can run, stateful ones in program order."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []

    def capture(self, tensor: Tensor) -> SymbolicTensor:
        """The tensor of this graph that stands for the given one."""
        if isinstance(tensor, SymbolicTensor) and tensor.graph is self:
            return tensor
        raise ValueError(f"{tensor!r} belongs to another graph.")

    def add(self, call: Call, specs: Sequence[Spec] | None = None) -> Operation:
        """Appends an operation. Its outputs are inferred unless `specs` gives them."""
        inputs = [self.capture(tensor) for tensor in call.inputs]
        try:
            call.op.signature.output_dtypes(inputs, call.attrs)
        except InvalidArgumentError as error:
            raise TypeError(error.message) from None
        try:
            if specs is None:
                specs = infer(call.op, [tensor.spec for tensor in inputs], call.attrs)
        except InvalidArgumentError as error:
            raise ValueError(error.message) from None
        operation = Operation(self, call.op, inputs, call.attrs, specs)
        self.operations.append(operation)
        return operation

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        return tuple(self.add(call).outputs)


class FuncGraph(Graph):
    """A graph that is called: its inputs are Placeholders, the arguments and then the captures."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.inputs: list[SymbolicTensor] = []
        self.outputs: list[SymbolicTensor] = []

    @property
    def stateful(self) -> bool:
        return any(operation.stateful for operation in self.operations)

    def needed_operations(self) -> list[Operation]:
        """In order, the operations that have effects or lead to an output, without the inputs."""
        needed = {tensor.op for tensor in self.outputs}
        given = {tensor.op for tensor in self.inputs}
        kept = []
        for operation in reversed(self.operations):
            if operation not in given and (operation in needed or operation.stateful):
                needed.update(tensor.op for tensor in operation.inputs)
                kept.append(operation)
        return kept[::-1]

    @cached_property
    def run(self) -> Runner:
        """Runs the finished graph on the default device."""
        return HOOKS["cpu"].prepare(self)
