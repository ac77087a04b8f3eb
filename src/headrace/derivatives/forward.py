"""Forward mode, derived from the reverse rules.

A gradient rule is linear in the gradient that it is given. Differentiating it with respect to that
gradient transposes it, and the transpose maps the inputs' tangents to the outputs'.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias
from weakref import ref

from headrace.core.op import Call, dispatch
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.derivatives import sums
from headrace.derivatives.control import (
    BRANCH_OPS,
    CALL_OPS,
    LOOP_OPS,
    Loop,
    branches_of,
    choose,
    influences,
    repeat,
    with_items,
)
from headrace.derivatives.rerun import rerun
from headrace.derivatives.split import positions, present
from headrace.derivatives.tape import (
    Backward,
    Differentiator,
    Rule,
    Step,
    Tape,
    apply_rule,
    copy,
    expand,
    must_be_expanded,
)
from headrace.graph.calls import call_graph
from headrace.graph.func_graph import FuncGraph, trace

# An op's lack of a derivative is no error until that derivative is asked for, so the exception
# takes the tangent's place.
Tangent: TypeAlias = Tensor | Exception | None
_MISSING = (LookupError, NotImplementedError)

Results: TypeAlias = tuple[Sequence[Tensor], Sequence[Tangent]]


class Accumulator(Differentiator):
    """Computes a tangent beside each tensor that depends on the primals."""

    def __init__(self) -> None:
        super().__init__()
        # By id. An entry goes when its tensor does.
        self._tangents: dict[int, tuple[Any, Tangent]] = {}

    def __del__(self) -> None:
        self._tangents.clear()

    def __getitem__(self, tensor: Tensor) -> Tangent:
        entry = self._tangents.get(id(tensor))
        return None if entry is None else entry[1]

    def __setitem__(self, tensor: Tensor, tangent: Tangent) -> None:
        if tangent is not None and sums.differentiable(tensor):
            key = id(tensor)
            self._tangents[key] = ref(tensor, partial(self._tangents.pop, key)), tangent

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        op, tangents = call.op, [self[tensor] for tensor in call.inputs]
        if not op.differentiable or not positions(tangents):
            return dispatch(call)
        if must_be_expanded(op) or (op.name in CALL_OPS and not executing_eagerly()):
            with self.resumed():
                return expand(call) if op.body else tuple(rerun(call.attrs["f"], call.inputs))
        if op.name in _OF_GRAPHS:
            try:
                outputs, found = _OF_GRAPHS[op.name](call, list(map(defined, tangents)))
            except _MISSING as error:
                outputs = dispatch(call)
                found = [error.with_traceback(None)] * len(outputs)
        else:
            outputs = dispatch(call)
            found = _tangents_of(call, outputs, tangents, apply_rule)
        return self._set(outputs, found)

    def adopt(self, step: Step, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if not positions(tangents := [self[tensor] for tensor in step.call.inputs]):
            return outputs
        found = _tangents_of(step.call, outputs, tangents, step.rule)
        return self._set([copy(tensor) for tensor in outputs], found)

    def _set(self, tensors: Sequence[Tensor], tangents: Sequence[Tangent]) -> tuple[Tensor, ...]:
        for tensor, tangent in zip(tensors, tangents, strict=True):
            self[tensor] = tangent
        return tuple(tensors)


def defined(tangent: Tangent) -> Tensor | None:
    """Raises the error that stands for a tangent, if one does."""
    if isinstance(tangent, Exception):
        raise type(tangent)(*tangent.args)
    return tangent


def _or_zeros(tangent: Tangent, tensor: Tensor) -> Tensor:
    return sums.or_zeros(defined(tangent), tensor)


def _tangents_of(
    call: Call, outputs: Sequence[Tensor], tangents: Sequence[Tangent], rule: Rule
) -> Sequence[Tangent]:
    if not any(map(sums.differentiable, outputs)):
        return [None] * len(outputs)
    if call.op.name in ("Identity", "ReadVariableOp"):
        return tangents
    try:
        if call.op.name.startswith("TensorList"):
            return _by_linearity(call, tangents)
        return _by_transposition(call, outputs, tangents, rule)
    except _MISSING as error:
        return [error.with_traceback(None)] * len(outputs)


def _by_linearity(call: Call, tangents: Sequence[Tangent]) -> Sequence[Tangent]:
    """For ops that only move elements, where transposing would add whole lists together."""
    pairs = zip(tangents, call.inputs, strict=True)
    inputs = [_or_zeros(tangent, x) if sums.differentiable(x) else x for tangent, x in pairs]
    return dispatch(Call(call.op, inputs, call.attrs))


def _by_transposition(
    call: Call, outputs: Sequence[Tensor], tangents: Sequence[Tangent], rule: Rule
) -> Sequence[Tangent]:
    moving = {id(call.inputs[i]): (call.inputs[i], tangents[i]) for i in positions(tangents)}
    # Any value would do for a linear rule, but one that takes logarithms has no slope at zero.
    grads = [sums.filled(y, 1) if sums.differentiable(y) else None for y in outputs]
    tape, backward = (
        Tape.watching(present(grads)),
        Backward.towards([x for x, _ in moving.values()]),
    )
    with tape.resumed():
        rule(backward, call, outputs, grads)
        parts = backward.run()
    seeds = []
    for part, (_, tangent) in zip(parts, moving.values(), strict=True):
        if isinstance(part, Tensor):
            seeds.append((part, defined(tangent)))
        elif part is not None:
            seeds.append((part.values, OPS["GatherV2"](defined(tangent), part.indices, 0)))
    found = tape.gradients(seeds, present(grads), consume=True)
    dense = [None if tangent is None else sums.dense(tangent) for tangent in found]
    return with_items([None] * len(outputs), positions(grads), dense)


def _through(graph: FuncGraph, inputs: Sequence[Tensor], tangents: Sequence[Tangent]) -> Results:
    accumulator = Accumulator()
    accumulator._set(inputs, tangents)
    with accumulator.resumed():
        outputs = rerun(graph, inputs)
    return outputs, [accumulator[tensor] for tensor in outputs]


class _CallTangents:
    """A graph that gives another's outputs and then their tangents, when some inputs move."""

    def __init__(self, graph: FuncGraph, moving: tuple[int, ...]) -> None:
        def both(inputs: list[Tensor], given: list[Tensor]) -> list[Tensor]:
            tangents = with_items([None] * len(inputs), moving, given)
            outputs, found = _through(graph, inputs, tangents)
            self.others = [None if isinstance(item, Tensor) else item for item in found]
            self.computed = positions(isinstance(item, Tensor) for item in found)
            return [*outputs, *(item for item in found if isinstance(item, Tensor))]

        specs = (
            [x.spec for x in graph.inputs],
            [sums.gradient_spec(graph.inputs[i]) for i in moving],
        )
        self.graph = trace(f"jvp_{graph.name}", both, specs)


def _of_call(call: Call, tangents: Sequence[Tensor | None]) -> Results:
    graph: FuncGraph = call.attrs["f"]
    key = (_CallTangents, positions(tangents))
    if (derived := graph.derived.get(key)) is None:
        derived = graph.derived[key] = _CallTangents(graph, key[1])
    inputs = [*call.inputs, *present(tangents), *derived.graph.external_captures]
    results, count = call_graph(derived.graph, inputs), len(graph.outputs)
    return results[:count], with_items(derived.others, derived.computed, results[count:])


def _of_branches(call: Call, tangents: Sequence[Tensor | None]) -> Results:
    graphs, given = branches_of(call), set(positions(tangents[1:]))
    columns = zip(*map(influences, graphs), strict=True)
    moving = positions(any(sources & given for sources in column) for column in columns)

    def branch(graph: FuncGraph) -> list[Tensor]:
        outputs, found = _through(graph, call.inputs[1:], tangents[1:])
        return [*outputs, *(_or_zeros(found[j], outputs[j]) for j in moving)]

    results, count = choose(call, "jvp", branch, graphs), len(graphs[0].outputs)
    return results[:count], with_items([None] * count, moving, results[count:])


def _of_loop(call: Call, tangents: Sequence[Tensor | None]) -> Results:
    loop = Loop(call)
    active, width = loop.dependents(positions(tangents)), len(loop.carried)
    moving = [position for position in loop.carried if position in active]

    def step(values: list[Tensor]) -> list[Tensor]:
        given = with_items(tangents, moving, values[width:])
        outputs, found = _through(loop.body, loop.spread(values), given)
        return [*loop.pick(outputs), *(_or_zeros(found[j], outputs[j]) for j in moving)]

    initial = loop.pick(call.inputs) + [_or_zeros(tangents[j], call.inputs[j]) for j in moving]
    specs = [loop.specs()[position] for position in loop.carried + moving]
    results = repeat(f"jvp_{loop.body.name}", loop.test, step, initial, specs)
    return loop.spread(results), with_items([None] * len(tangents), moving, results[width:])


_OF_GRAPHS: dict[str, Callable[[Call, Sequence[Tensor | None]], Results]] = {
    **dict.fromkeys(CALL_OPS, _of_call),
    **dict.fromkeys(BRANCH_OPS, _of_branches),
    **dict.fromkeys(LOOP_OPS, _of_loop),
}
