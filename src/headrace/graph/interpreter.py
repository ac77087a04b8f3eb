"""Runs a graph op by op: the reference for what compiled code must give."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from headrace.core.errors import OpError
from headrace.core.op import Call, dispatch
from headrace.core.picking import picker
from headrace.core.profiling import Activity, Profile
from headrace.core.source import locate
from headrace.core.spec import Array
from headrace.core.state import state, using_stack
from headrace.core.tensor import EagerTensor, Tensor
from headrace.graph.func_graph import FuncGraph
from headrace.graph.operation import Operation

Apply = Callable[[Operation, Sequence[Tensor]], Sequence[Tensor]]


def run_operation(operation: Operation, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    call = Call(operation.definition, inputs, operation.attrs)
    try:
        if Profile.running is None or state.stack:
            return dispatch(call)
        with Profile.running.timing(Activity("host op", operation.type, operation.place)):
            return dispatch(call)
    except OpError as error:
        raise locate(error, operation.place) from error.__cause__


class Step(NamedTuple):
    """An operation, how to get its inputs, where its outputs go, and the slots that it frees."""

    operation: Operation
    operands: Callable[[list[Any]], Sequence[Tensor]]
    results: slice
    spent: list[int]


class Walk:
    """Operations in an order that can run, with a slot for each tensor, the inputs' first."""

    def __init__(
        self, inputs: Sequence[Tensor], operations: Sequence[Operation], outputs: Sequence[Tensor]
    ) -> None:
        self._slots = {id(tensor): slot for slot, tensor in enumerate(inputs)}
        self._size = len(inputs)
        self.steps: list[Step] = []
        # For each slot, the number of the last step that needs it.
        self.last_use: dict[int, int] = {}
        for number, operation in enumerate(operations):
            used = self.slots_of(operation.inputs)
            made = range(self._size, self._size + len(operation.outputs))
            self._slots.update(zip(map(id, operation.outputs), made, strict=True))
            self._size = made.stop
            self.last_use.update(dict.fromkeys([*used, *made], number))
            self.steps.append(Step(operation, picker(used), slice(made.start, made.stop), []))
        self.outputs = self.slots_of(outputs)
        self.last_use.update(dict.fromkeys(self.outputs, len(operations)))
        for slot, number in self.last_use.items():
            if number < len(operations):
                self.steps[number].spent.append(slot)

    def slots_of(self, tensors: Iterable[Tensor]) -> list[int]:
        return [self._slots[id(tensor)] for tensor in tensors]

    def begin(self, inputs: Sequence[Tensor]) -> list[Any]:
        return [*inputs, *[None] * (self._size - len(inputs))]


def take_steps(steps: Iterable[Step], values: list[Any], apply: Apply = run_operation) -> None:
    for operation, operands, results, spent in steps:
        values[results] = apply(operation, operands(values))
        for slot in spent:
            values[slot] = None


def replay(
    graph: FuncGraph, inputs: Sequence[Tensor], apply: Apply = run_operation
) -> list[Tensor]:
    """Calls the graph's ops again on these inputs, through whatever interceptors are active."""
    if len(inputs) != len(graph.inputs):
        raise ValueError(f"{graph.name} takes {len(graph.inputs)} inputs, not {len(inputs)}.")
    walk = Walk(graph.inputs, graph.needed_operations(), graph.outputs)
    take_steps(walk.steps, values := walk.begin(inputs), apply)
    return [values[slot] for slot in walk.outputs]


def interpret(graph: FuncGraph, arrays: Sequence[Array]) -> list[Array]:
    inputs = [EagerTensor(a, slot.dtype) for a, slot in zip(arrays, graph.inputs, strict=True)]
    with using_stack():
        return [tensor._array for tensor in replay(graph, inputs)]
