"""The default device. It sends graphs and large eager ops to the compiler, loaded on first use."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from headrace.core.device import Runner
from headrace.core.dtypes import DType
from headrace.core.op import Call, Op, evaluate
from headrace.core.registry import HOOKS
from headrace.core.spec import Array, Spec
from headrace.core.state import using_stack
from headrace.core.tensor import EagerTensor, Tensor
from headrace.devices.recipes import run_body
from headrace.graph.func_graph import FuncGraph
from headrace.graph.interpreter import interpret

# A layer's op sees a few shapes again and again, and static sizes make somewhat better code.
_EAGER_PATIENCE = 3


class Cpu:
    def __init__(self) -> None:
        self.compiles = os.environ.get("HEADRACE_JIT") != "0"

    def execute(self, call: Call) -> tuple[Tensor, ...]:
        op, inputs = call.op, call.inputs
        repays = op.repays_compiling
        if self.compiles and (repays is None or repays(*(tensor._array for tensor in inputs))):
            dtypes = op.signature.output_dtypes(inputs, call.attrs)
            compiled = _one_op(op, _attrs_key(call), tuple([tensor.dtype for tensor in inputs]))
            if (results := compiled([tensor._array for tensor in inputs])) is not None:
                return tuple(map(EagerTensor, results, dtypes))
        return self.execute_small(call)

    def execute_small(self, call: Call) -> tuple[Tensor, ...]:
        if call.op.numpy_kernel or call.op.stateful or not self.compiles:
            return evaluate(call)
        return run_body(call, _attrs_key(call))

    def prepare(self, graph: FuncGraph) -> Runner:
        if not self.compiles:
            return partial(interpret, graph)
        from headrace.compiler.program import Program

        return Program(graph)

    def narrowed(self, runner: Any, arrays: Sequence[Array]) -> Runner:
        """What `prepare` gave, or a quicker equal for inputs of the shapes that these have."""
        return runner if isinstance(runner, partial) else runner.narrowed(arrays)


def _attrs_key(call: Call) -> tuple[tuple[str, Any], ...]:
    return tuple([(k, tuple(v) if type(v) is list else v) for k, v in call.attrs.items()])


@lru_cache(maxsize=1024)
def _one_op(
    op: Op, attrs: tuple[tuple[str, Any], ...], dtypes: tuple[DType, ...]
) -> Callable[[Sequence[Array]], Sequence[Array] | None]:
    """The op compiled alone. That gives None for inputs that its kernel or body has to take."""
    from headrace.compiler.segment import Segment

    with using_stack():
        graph = FuncGraph(op.name)
        call = Call(op, [graph.add_argument(Spec(dtype, None)) for dtype in dtypes], dict(attrs))
        outputs = op.signature.output_dtypes(call.inputs, call.attrs)
        operation = graph.add(call, [Spec(dtype, None) for dtype in outputs])
    operation.place = None
    return Segment(
        [operation], graph.inputs, operation.outputs, _EAGER_PATIENCE, divisible=False
    ).run


CPU = Cpu()
HOOKS["cpu"] = CPU
