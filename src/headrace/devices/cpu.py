"""The default device. It sends graphs and large eager ops to the compiler, loaded on first use."""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

from headrace.core.device import Runner
from headrace.core.dtypes import DType
from headrace.core.op import Call, Op, evaluate
from headrace.core.registry import HOOKS
from headrace.core.signature import Attrs
from headrace.core.spec import Array, Spec
from headrace.core.state import using_stack
from headrace.core.tensor import EagerTensor, Tensor
from headrace.devices.recipes import replayed
from headrace.graph.func_graph import FuncGraph
from headrace.graph.interpreter import interpret

# A layer's op sees a few shapes again and again, and static sizes make somewhat better code.
_EAGER_PATIENCE = 3
_MOST_OPS = 1024

# The ops that have been compiled alone, by op, attributes and dtypes.
_alone: dict[Hashable, tuple[Any, Sequence[DType]]] = {}


class Cpu:
    def __init__(self) -> None:
        self.compiles = os.environ.get("HEADRACE_JIT") != "0"

    def execute(self, call: Call) -> tuple[Tensor, ...]:
        op, arrays, name = call.op, [], [call.op, *call.attrs.items()]
        for tensor in call.inputs:
            arrays.append(tensor._array)
            name.append(tensor.dtype)
        if self.compiles and (op.repays_compiling is None or op.repays_compiling(*arrays)):
            try:
                run, types = _alone[tuple(name)]
            except (KeyError, TypeError):
                run, types = _compiled_alone(call)
            if (results := run(arrays)) is not None:
                return (*map(EagerTensor, results, types),)
        return self.execute_small(call)

    def execute_small(self, call: Call) -> tuple[Tensor, ...]:
        if call.op.numpy_kernel or call.op.stateful or not self.compiles:
            return evaluate(call)
        op, attrs = call.op, call.attrs
        name = op, _attrs_key(call)
        outputs = replayed(name, lambda inputs: _body(op, inputs, attrs), call.inputs)
        return evaluate(call) if outputs is None else tuple(outputs)

    def replayed(self, *arguments: Any) -> Sequence[Any] | None:
        return replayed(*arguments) if self.compiles else None

    def prepare(self, graph: FuncGraph) -> Runner:
        if not self.compiles:
            return partial(interpret, graph)
        from headrace.compiler.program import Program

        return Program(graph)

    def narrowed(self, runner: Any, arrays: Sequence[Array]) -> Runner:
        """What `prepare` gave, or a quicker equal for inputs of the shapes that these have."""
        return runner if isinstance(runner, partial) else runner.narrowed(arrays)


def _body(op: Op, inputs: Sequence[Tensor], attrs: Attrs) -> list[Tensor]:
    assert op.body is not None
    return op.apply(op.body, inputs, attrs)


def _attrs_key(call: Call) -> tuple[tuple[str, Any], ...]:
    return tuple([(k, tuple(v) if type(v) is list else v) for k, v in call.attrs.items()])


def _compiled_alone(call: Call) -> tuple[Any, Sequence[DType]]:
    """What runs the op, or gives None for inputs that its kernel has to take; and its dtypes."""
    op, attrs, dtypes = call.op, _attrs_key(call), [tensor.dtype for tensor in call.inputs]
    if (known := _alone.get(name := (op, *attrs, *dtypes))) is not None:
        return known
    from headrace.compiler.segment import Segment

    with using_stack():
        graph = FuncGraph(op.name)
        call = Call(op, [graph.add_argument(Spec(dtype, None)) for dtype in dtypes], dict(attrs))
        outputs = op.signature.output_dtypes(call.inputs, call.attrs)
        operation = graph.add(call, [Spec(dtype, None) for dtype in outputs])
    operation.place = None
    if len(_alone) >= _MOST_OPS:
        _alone.pop(next(iter(_alone)), None)
    segment = Segment(
        [operation], graph.inputs, operation.outputs, _EAGER_PATIENCE, divisible=False
    )
    return _alone.setdefault(name, (segment.run, outputs))


CPU = Cpu()
HOOKS["cpu"] = CPU
