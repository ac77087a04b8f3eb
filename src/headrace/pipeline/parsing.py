"""Takes the parsing of a record out of a mapped function, so as to parse many at once.

This serves sparse and ragged features, whose shapes differ from one record to the next, so that the
function cannot be vectorised.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from headrace.core.errors import OpError
from headrace.core.spec import Array
from headrace.core.state import using_stack
from headrace.core.tensor import EagerTensor, Tensor
from headrace.derivatives.rerun import Copy
from headrace.graph.func_graph import FuncGraph, trace
from headrace.graph.interpreter import run_operation
from headrace.graph.operation import Operation
from headrace.ops.examples import parse_each, parse_example
from headrace.pipeline.plan import (
    Cursor,
    Debugging,
    Element,
    Gathering,
    Outcome,
    Plan,
    Run,
    deliver,
    outcome,
    rows_of,
)

_RECORDS_AHEAD = 256
_BYTES_AHEAD = 1 << 22


class Parser(NamedTuple):
    """An operation that parses one component of an element, and its other inputs."""

    operation: Operation
    component: int
    constants: list[Array]

    def one(self, element: Element) -> Element:
        pairs = zip([element[self.component], *self.constants], self.operation.inputs, strict=True)
        with using_stack():
            outputs = run_operation(self.operation, [EagerTensor(a, x.dtype) for a, x in pairs])
        return [*(tensor._array for tensor in outputs), *element]

    def many(self, run: Run) -> list[Outcome]:
        """Each element with its features before it. After an error they are parsed singly."""
        signature, attrs = parse_example.signature, self.operation.attrs
        inputs = signature.group_inputs([run[self.component], *self.constants], attrs)
        elements = [[array.copy() for array in element] for element in rows_of(run)]
        try:
            parsed = parse_each(*inputs, **signature.keywords(attrs))
        except OpError:
            return [outcome(self.one, element) for element in elements]
        return [[*own, *element] for own, element in zip(parsed, elements, strict=True)]


def split_at_parsing(graph: FuncGraph, count: int) -> tuple[Parser, FuncGraph] | None:
    """The parser of one of the first `count` inputs, if one comes before any effect, and the rest
    of the graph, which takes the parser's outputs before its own inputs."""
    components = {id(x): place for place, x in enumerate(graph.inputs[:count]) if x.shape.rank == 0}
    for operation in takewhile(lambda op: not op.stateful, graph.needed_operations()):
        if operation.definition is parse_example and id(operation.inputs[0]) in components:
            constants = [_constant(x) for x in operation.inputs[1:]]
            if all(array is not None for array in constants):
                parser = Parser(operation, components[id(operation.inputs[0])], constants)
                return parser, _without(graph, operation)
    return None


def _constant(tensor: Any) -> Any:
    """A default value is a constant that may have been reshaped."""
    if tensor.op.type == "Reshape" and (value := _constant(tensor.op.inputs[0])) is not None:
        return value.reshape(tensor.spec.dims) if tensor.shape.is_fully_defined() else None
    return tensor.spec.constant


def _without(graph: FuncGraph, operation: Operation) -> FuncGraph:
    given = [*operation.outputs, *graph.inputs]

    def rest(*inputs: Tensor) -> list[Tensor]:
        copy = Copy(zip(given, inputs, strict=True))
        copy.run(other for other in graph.own_operations() if other is not operation)
        return [copy[tensor] for tensor in graph.outputs]

    with using_stack():
        return trace(f"{graph.name}_after_parsing", rest, [tensor.spec for tensor in given])


@dataclass(frozen=True, eq=False)
class ParsedAhead(Plan):
    """The input's elements, each with its features before it."""

    input: Plan
    parser: Parser

    def open(self) -> Cursor:
        return _Parsing(self)


class _Parsing(Cursor):
    def __init__(self, plan: ParsedAhead) -> None:
        self.plan, self.input = plan, Gathering(plan.input)
        self.waiting: deque[Outcome] = deque()
        # The first record shows how many fit.
        self._most = 1

    def next(self) -> Element | None:
        if not self.waiting:
            if (run := self.input.run(1 if Debugging.on else self._most)) is None:
                return None
            records = run[self.plan.parser.component].tolist()
            size = sum(map(len, records)) + sum(column.nbytes for column in run)
            self._most = min(_RECORDS_AHEAD, 1 + _BYTES_AHEAD * len(records) // size)
            self.waiting += self.plan.parser.many(run)
        return deliver(self.waiting)
