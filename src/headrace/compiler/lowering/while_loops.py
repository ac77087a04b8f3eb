"""While, for loops whose shapes do not change."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from headrace.compiler import ir
from headrace.compiler.lowering.carrying import attempts, carrier, truth, with_leaves
from headrace.compiler.lowering.context import handles
from headrace.compiler.lowering.dense_lists import common_form, conformed, form_of, leaves
from headrace.compiler.values import NeedsInputError, Value
from headrace.core import dtypes
from headrace.core.tensor import Tensor
from headrace.graph.func_graph import FuncGraph

if TYPE_CHECKING:
    from headrace.compiler.specialise import Specialiser


def _changed_by(body: FuncGraph) -> Iterator[int]:
    for number, (given, result) in enumerate(zip(body.inputs, body.outputs, strict=True)):
        while result.op.type == "Identity":
            result = result.op.inputs[0]
        if result is not given:
            yield number


@handles("While", "StatelessWhile")
def _while(
    region: Specialiser, inputs: list[Tensor], *, cond: FuncGraph, body: FuncGraph, **_: Any
) -> list[Tensor]:
    if host_lists := [x for x in inputs if isinstance(x, Value) and x.dtype is dtypes.variant]:
        raise NeedsInputError([x.source for x in host_lists if x.source is not None])
    initial = list(inputs)
    # Which input, and which of its leaves. A list's length often does not vary, and stays static.
    varying = {(number, 0) for number in _changed_by(body) if isinstance(inputs[number], Value)}
    for attempt in attempts(region):
        state = {(n, k): carrier(leaves(initial[n])[k], "State") for n, k in sorted(varying)}
        current = [
            with_leaves(x, [state.get((n, k), leaf) for k, leaf in enumerate(leaves(x))])
            for n, x in enumerate(initial)
        ]
        with attempt.block() as test:
            holds = truth(region.call(cond, current)[0])
            selector = region.writer("Condition").define(dtypes.bool, (), holds.at)
        with attempt.block() as step:
            results = region.call(body, current)

        updates, widened = [], False
        for number, (before, after) in enumerate(zip(current, results, strict=True)):
            if after is before:
                continue
            form = common_form(had := form_of(before), form_of(after))
            initial[number] = conformed(region.writer("State"), initial[number], form)
            widened |= form is not had
            with region.nested(step):
                parts = leaves(conformed(region.writer("State"), after, form))
            for place, leaf in enumerate(parts):
                if (number, place) in state:
                    updates.append((state[number, place], leaf))
                elif not any(leaf is old for old in leaves(before)[place : place + 1]):
                    varying.add((number, place))
        if attempt.carries_all and len(state) == len(varying) and not widened:
            break
    attempt.close(test, ())
    attempt.close(step, updates)
    carried = attempt.results(state.values())
    region.scope.block.steps.append(ir.Loop(selector, (test.block, step.block), carried))
    return current
