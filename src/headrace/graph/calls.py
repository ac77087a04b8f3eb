"""The ops that call a graph."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Call, Op, dispatch, host_op
from headrace.core.registry import HOOKS
from headrace.core.spec import Array, Spec
from headrace.core.state import announce, state
from headrace.core.tensor import EagerTensor, Tensor
from headrace.graph.func_graph import FuncGraph

_HINTS = {"config": "", "config_proto": "", "executor_type": ""}


def _call_kernel(
    args: list[Array],
    *,
    Tout: tuple[DType, ...],
    f: FuncGraph,
    config: str = "",
    config_proto: str = "",
    executor_type: str = "",
) -> Sequence[Array]:
    """Calls the graph f."""
    return f.run(args)


def specs_of_call(
    args: list[Spec], *, Tout: tuple[DType, ...], f: FuncGraph, **_: str
) -> list[Spec]:
    given = [spec.dtype for spec in args], list(Tout)
    needed = [slot.dtype for slot in f.inputs], [result.dtype for result in f.outputs]
    if given != needed:
        raise InvalidArgumentError(
            f"{f.name} maps {needed[0]} to {needed[1]}, "
            f"but is called as if it mapped {given[0]} to {given[1]}."
        )
    return [result.spec for result in f.outputs]


def _call_op(name: str, stateful: bool) -> Op:
    op = host_op(f"{name}(args: *Tin) -> output: *Tout", stateful=stateful)(_call_kernel)
    op.shape(specs_of_call)
    return op


partitioned_call = _call_op("PartitionedCall", stateful=False)
stateful_partitioned_call = _call_op("StatefulPartitionedCall", stateful=True)


def call_graph(graph: FuncGraph, inputs: Sequence[Tensor], name: str | None = None) -> list[Tensor]:
    """Calls a finished graph on its arguments followed by its captures."""
    is_placed = graph.asks_for_devices
    if not (state.stack or is_placed) and all(type(tensor) is EagerTensor for tensor in inputs):
        results = graph.run([tensor._array for tensor in inputs])
        return [EagerTensor(a, slot.dtype) for a, slot in zip(results, graph.outputs, strict=True)]
    may_be_at_hand = state.device_name or not state.stack
    if may_be_at_hand and (outputs := HOOKS["call_at_hand"](graph, inputs)) is not None:
        return outputs
    for variable in graph.variables:
        announce(variable)
    call = function_call(graph, inputs, name)
    return list(HOOKS["dispatch_placed"](call) if is_placed else dispatch(call))


def function_call(graph: FuncGraph, inputs: Sequence[Tensor], name: str | None = None) -> Call:
    attrs = {
        "Tin": tuple([tensor.dtype for tensor in inputs]),
        "Tout": tuple([tensor.dtype for tensor in graph.outputs]),
        "f": graph,
        **_HINTS,
    }
    op = stateful_partitioned_call if graph.stateful else partitioned_call
    return Call(op, tuple(inputs), attrs, name)
