"""Runs a graph op by op: the reference for what compiled code must give."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.core.errors import OpError
from headrace.core.op import Call, dispatch
from headrace.core.source import locate
from headrace.core.spec import Array
from headrace.core.state import using_stack
from headrace.core.tensor import EagerTensor, Tensor
from headrace.graph.func_graph import FuncGraph
from headrace.graph.operation import Operation


def run_operation(operation: Operation, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    try:
        return dispatch(Call(operation.definition, inputs, operation.attrs))
    except OpError as error:
        raise locate(error, operation.place) from error.__cause__


def replay(graph: FuncGraph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Calls the graph's ops again on these inputs, through whatever interceptors are active."""
    values = {id(slot): tensor for slot, tensor in zip(graph.inputs, inputs, strict=True)}
    operations = graph.needed_operations()
    last_use = {id(tensor): operation for operation in operations for tensor in operation.inputs}
    for tensor in graph.outputs:
        last_use.pop(id(tensor), None)
    for operation in operations:
        results = run_operation(operation, [values[id(tensor)] for tensor in operation.inputs])
        values.update(zip(map(id, operation.outputs), results, strict=True))
        for tensor in operation.inputs:
            if last_use.get(id(tensor)) is operation:
                values.pop(id(tensor), None)
    return [values[id(tensor)] for tensor in graph.outputs]


def interpret(graph: FuncGraph, arrays: Sequence[Array]) -> list[Array]:
    inputs = [EagerTensor(a, slot.dtype) for a, slot in zip(arrays, graph.inputs, strict=True)]
    with using_stack():
        return [tensor._array for tensor in replay(graph, inputs)]
