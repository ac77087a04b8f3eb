"""The default device."""

from __future__ import annotations

from functools import partial

from headrace.core.device import CPU_NAME, Runner
from headrace.core.op import Call, evaluate
from headrace.core.registry import HOOKS
from headrace.core.tensor import Tensor
from headrace.graph.func_graph import FuncGraph
from headrace.graph.interpreter import interpret


class Cpu:
    name = CPU_NAME

    def execute(self, call: Call) -> tuple[Tensor, ...]:
        return evaluate(call)

    def prepare(self, graph: FuncGraph) -> Runner:
        return partial(interpret, graph)


HOOKS["cpu"] = Cpu()
