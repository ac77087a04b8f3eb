"""Does the work of all components of a parallel device at once, where that needs no threads."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.cluster.ops import collective_reduce, collective_reduce_v2
from headrace.core.op import Call, Kind
from headrace.core.registry import OPS
from headrace.core.state import using_stack
from headrace.core.tensor import Tensor
from headrace.graph.func_graph import FuncGraph
from headrace.graph.interpreter import run_operation


def is_sum_of_all(call: Call, count: int) -> bool:
    """Whether it is a collective sum or mean of floats over so many components, with known keys."""
    if call.op is collective_reduce:
        size = call.attrs["group_size"]
    elif call.op is collective_reduce_v2:
        size, *keys = (tensor.spec.constant for tensor in call.inputs[1:4])
        if any(key is None or key.ndim for key in (size, *keys)):
            return False
    else:
        return False
    is_sum = call.attrs["merge_op"] == "Add" and call.attrs["final_op"] in ("Id", "Div")
    return is_sum and size == count and call.inputs[0].dtype.is_floating


def sum_of_all(call: Call, parts: Sequence[Tensor]) -> Tensor:
    total = OPS["AddN"](parts)
    return total / len(parts) if call.attrs["final_op"] == "Div" else total


def joint_graph(graph: FuncGraph, count: int) -> FuncGraph | None:
    """One graph for so many components, whose inputs and outputs follow one another's.

    None if it has a loop, a branch, a call or other work that threads would do side by side.
    """
    if (key := (joint_graph, count)) not in graph.derived:
        graph.derived[key] = None if graph.requested_devices else _joined(graph, count)
    return graph.derived[key]


def _joined(graph: FuncGraph, count: int) -> FuncGraph | None:
    joint = FuncGraph(graph.name)
    each: list[dict[int, Tensor]] = [
        {id(slot): joint.add_argument(slot.spec) for slot in graph.inputs} for _ in range(count)
    ]
    with using_stack(joint):
        for operation in graph.needed_operations():
            call = Call(operation.definition, operation.inputs, operation.attrs)
            inputs = [[values[id(x)] for x in operation.inputs] for values in each]
            if is_sum_of_all(call, count):
                results = [(sum_of_all(call, [row[0] for row in inputs]),)] * count
            elif operation.called or (call.op.kind is Kind.HOST and call.op.stateful):
                return None
            else:
                results = [run_operation(operation, row) for row in inputs]  # type: ignore[misc]
            joint.operations[-1].place = operation.place
            for values, outputs in zip(each, results, strict=True):
                values.update(zip(map(id, operation.outputs), outputs, strict=True))
    joint.set_outputs([values[id(tensor)] for values in each for tensor in graph.outputs])
    return joint
