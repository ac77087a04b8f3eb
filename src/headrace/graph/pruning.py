"""Cuts the part between some tensors and some others out of a graph, as a function."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from headrace.core import dtypes
from headrace.core.cell import Cell
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Call, evaluate
from headrace.core.signature import Attrs
from headrace.core.source import locate
from headrace.core.spec import Spec
from headrace.core.tensor import EagerTensor, Tensor, boxed
from headrace.graph.func_graph import FuncGraph
from headrace.graph.graph import Graph
from headrace.graph.operation import Operation, SymbolicTensor
from headrace.ops.streams import with_new_stream


class Pruner:
    """Holds the graph's variables, tables and random streams, which its functions share."""

    def __init__(
        self,
        graph: Graph,
        handles: dict[tuple[str, str], Tensor] | None = None,
        random_attrs: dict[str, Attrs] | None = None,
    ) -> None:
        self.graph = graph
        self._handles = {} if handles is None else handles
        self._random_attrs = {} if random_attrs is None else random_attrs

    def copy_into(
        self,
        function: FuncGraph,
        feeds: Sequence[SymbolicTensor],
        fetches: Sequence[SymbolicTensor],
        targets: Iterable[Operation] = (),
        given: Iterable[tuple[Tensor, Tensor]] = (),
    ) -> list[Tensor]:
        """Adds an argument for each feed, and what the fetches and targets need; gives the fetches.

        Effects keep the order in which they were added, which respects every control input.
        `given` pairs more of the graph's tensors with what to use in their place.
        """
        values: dict[int, Tensor] = {}
        if isinstance(self.graph, FuncGraph):
            values = {id(inner): outer for outer, inner in self.graph.captures}
        values |= {id(original): stand_in for original, stand_in in given}
        for feed in feeds:
            values[id(feed)] = function.add_argument(replace(feed.spec, value=None), feed.op.name)
        for operation in self._needed(values, fetches, targets):
            for original, copy in zip(
                operation.outputs, self._copied(function, operation, values), strict=True
            ):
                values.setdefault(id(original), copy)
        return [values[id(fetch)] for fetch in fetches]

    def _needed(
        self, given: dict[int, Any], fetches: Iterable[SymbolicTensor], targets: Iterable[Operation]
    ) -> list[Operation]:
        pending = [*targets, *(fetch.op for fetch in fetches if id(fetch) not in given)]
        needed = set()
        while pending:
            operation = pending.pop()
            fed = operation.type == "Placeholder" and id(operation.outputs[0]) in given
            if operation not in needed and not fed:
                needed.add(operation)
                pending += (tensor.op for tensor in operation.inputs if id(tensor) not in given)
                pending += operation.control_inputs
        return [operation for operation in self.graph.operations if operation in needed]

    def _copied(
        self, function: FuncGraph, operation: Operation, values: dict[int, Tensor]
    ) -> Sequence[Tensor]:
        attrs = operation.attrs
        if operation.type == "Placeholder":
            message = f"The placeholder {operation.outputs[0]!r} is needed, so it must be fed."
            raise locate(InvalidArgumentError(None, operation, message), operation.place)
        if operation.type == "VarHandleOp":
            key = attrs["container"], attrs["shared_name"] or operation.name
            cell = Cell(Spec.of(attrs["dtype"], attrs["shape"]), key[1])
            return [self._handles.setdefault(key, EagerTensor(boxed(cell), dtypes.resource))]
        if "_stream" in attrs:
            attrs = self._random_attrs.setdefault(operation.name, with_new_stream(attrs))
        inputs = [values[id(tensor)] for tensor in operation.inputs]
        if "shared_name" in attrs and [x.dtype for x in operation.outputs] == [dtypes.resource]:
            return [self._resource(operation, inputs)]
        # Shapes are inferred afresh, since they may rest on the value of a constant that is fed.
        copy = function.add(Call(operation.definition, inputs, attrs, operation.name))
        copy.place = operation.place
        return copy.outputs

    def _resource(self, operation: Operation, inputs: Sequence[Tensor]) -> Tensor:
        """The handle of a table, queue or iterator, which is made when it is first needed."""
        attrs = operation.attrs
        key = attrs["container"], attrs["shared_name"] or operation.name
        if key not in self._handles:
            constants = []
            for tensor in inputs:
                if (value := tensor.spec.constant) is None:
                    raise InvalidArgumentError(f"The table {key[1]} needs constant reserved keys.")
                constants.append(EagerTensor(value, tensor.dtype))
            (self._handles[key],) = evaluate(Call(operation.definition, constants, attrs))
        return self._handles[key]
