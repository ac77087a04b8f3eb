"""Calls, branches and loops.

What a loop carries, or a branch changes, is found by trying: the body is specialised, whatever it
changed gets a buffer of its own, and the body is specialised again until nothing new changes.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

from headrace.compiler import ir
from headrace.compiler.ir import Buffer
from headrace.compiler.lowering.context import handles
from headrace.compiler.lowering.dense_lists import assemble, common_form, conformed, form_of, leaves
from headrace.compiler.values import NeedsInputError, UnsupportedError, Value, Variable, is_settled
from headrace.core import dtypes
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.graph.func_graph import FuncGraph
from headrace.graph.operation import SymbolicTensor

if TYPE_CHECKING:
    from headrace.compiler.specialise import Scope, Specialiser

_MOST_PASSES = 8


@handles("PartitionedCall", "StatefulPartitionedCall")
def _call(region: Specialiser, args: list[Tensor], *, f: FuncGraph, **_: Any) -> list[Tensor]:
    return region.call(f, args)


def _truth(condition: Tensor) -> Value:
    if not isinstance(condition, Value) or condition.dims:
        raise UnsupportedError("its condition is not a scalar")
    return condition if condition.dtype.is_bool else OPS["NotEqual"](condition, 0)


def _carrier(value: Value, name: str) -> Value:
    """A buffer that starts with this value, and that blocks may update."""
    if value.empty:
        return value
    return Value.held_in(Buffer(value.dtype, value.dims, name, value.buffer), value.sizes)


def _carried_variables(region: Specialiser, variables: Sequence[Variable]) -> dict[Variable, Value]:
    values = {variable: region.value_of(variable) for variable in variables}
    if not all(value is not None for value in values.values()):
        raise UnsupportedError("it initialises a variable")
    return {variable: _carrier(value, "Variable") for variable, value in values.items()}  # type: ignore[arg-type]


def _newly_assigned(scope: Scope, carried: dict[Variable, Value]) -> list[Variable]:
    return [variable for variable in scope.assigned.maps[0] if variable not in carried]


def _update(
    region: Specialiser, pairs: list[tuple[Value, Value]], carried: dict[Variable, Value]
) -> None:
    pairs = pairs + [
        (state, region.scope.assigned[variable]) for variable, state in carried.items()
    ]
    for state, value in pairs:
        common_form(form_of(state), form_of(value))
    region.update((state.buffer, value) for state, value in pairs if not state.empty)


def _buffers(values: Sequence[Value]) -> tuple[Buffer, ...]:
    return tuple(value.buffer for value in values if not value.empty)


@handles("If", "StatelessIf")
def _if(region: Specialiser, cond: Tensor, inputs: list[Tensor], **attrs: Any) -> list[Tensor]:
    index = OPS["Cast"](_truth(cond), DstT=dtypes.int32)
    return _case(region, index, inputs, branches=(attrs["else_branch"], attrs["then_branch"]))


@handles("Case", "StatelessCase")
def _case(
    region: Specialiser,
    index: Value,
    inputs: list[Tensor],
    *,
    branches: Sequence[FuncGraph],
    **_: Any,
) -> list[Tensor]:
    if index.dims:
        raise UnsupportedError("its index is not a scalar")
    if (chosen := index.spec.constant) is not None:
        return region.call(branches[int(chosen) if 0 <= chosen < len(branches) else -1], inputs)
    variables: list[Variable] = []
    # For each result's leaf that is an input's leaf, amended: which one, so that it stays in place.
    amended: dict[tuple[int, int], Value] = {}
    for _pass in range(_MOST_PASSES):
        carried = _carried_variables(region, variables)
        kept = {id(leaf): _carrier(leaf, "Amended") for leaf in amended.values()}
        arguments = [
            _with_leaves(x, [kept.get(id(leaf), leaf) for leaf in leaves(x)]) for x in inputs
        ]
        scopes, results = [], []
        for branch in branches:
            with region.nested() as scope:
                scope.assigned.update(carried)
                results.append(region.call(branch, arguments))
                scopes.append(scope)
        new = [variable for scope in scopes for variable in _newly_assigned(scope, carried)]
        found = {} if amended else _amended_inputs(inputs, results)
        if not new and not found:
            break
        variables, amended = list(dict.fromkeys(variables + new)), amended or found
    else:
        raise UnsupportedError("what it changes does not settle")

    outputs, states, pairs = [], list(carried.values()), [[] for _ in scopes]  # type: ignore[var-annotated]
    for number, options in enumerate(zip(*results, strict=True)):
        if all(option is options[0] for option in options):
            outputs.append(options[0])
            continue
        form = reduce(common_form, map(form_of, options))
        columns = []
        for scope, option in zip(scopes, options, strict=True):
            with region.nested(scope):
                columns.append(leaves(conformed(region.writer("Branch"), option, form)))
        parts = []
        for place, row in enumerate(zip(*columns, strict=True)):
            state = kept.get(id(amended.get((number, place))))
            if state is None and all(leaf is row[0] for leaf in row):
                parts.append(row[0])
                continue
            if state is None or state.dims != row[0].dims:
                state = Value.held_in(Buffer(row[0].dtype, row[0].dims, "Branch"), row[0].sizes)
            parts.append(state)
            states.append(state)
            for own, leaf in zip(pairs, row, strict=True):
                own.append((state, leaf))
        outputs.append(assemble(form, parts))
    for scope, own in zip(scopes, pairs, strict=True):
        with region.nested(scope):
            _update(region, own, carried)
    every = tuple(dict.fromkeys(_buffers([*states, *kept.values()])))
    region.scope.block.steps.append(ir.Branch(index.buffer, tuple(s.block for s in scopes), every))
    region.scope.assigned.update(carried)
    return outputs


def _with_leaves(tensor: Tensor, parts: list[Value]) -> Tensor:
    unchanged = all(new is old for new, old in zip(parts, leaves(tensor), strict=True))
    return tensor if unchanged else assemble(form_of(tensor), parts)


def _amended_inputs(
    inputs: Sequence[Tensor], results: Sequence[Sequence[Tensor]]
) -> dict[tuple[int, int], Value]:
    """Results that some branch makes by scattering into an input which no result is otherwise."""
    given = {leaf.made: leaf for x in inputs for leaf in leaves(x) if isinstance(leaf, Value)}
    uses: dict[Buffer, set[tuple[int, int]]] = {}
    scattered = set()
    for outputs in results:
        for number, output in enumerate(outputs):
            for place, leaf in enumerate(leaves(output)):
                root = buffer = (
                    leaf.buffer if isinstance(leaf, Value) and leaf.dtype.is_numeric else None
                )
                while root is not None and root not in given:
                    root = root.base
                if root is not None:
                    uses.setdefault(root, set()).add((number, place))
                    scattered |= {root} - {buffer}
    return {
        min(where): given[root]
        for root, where in uses.items()
        if root in scattered and len(where) == 1
    }


def _passes_through(body: FuncGraph, number: int) -> bool:
    result: SymbolicTensor = body.outputs[number]
    while result.op.type == "Identity":
        result = result.op.inputs[0]
    return result is body.inputs[number]


@handles("While", "StatelessWhile")
def _while(
    region: Specialiser, inputs: list[Tensor], *, cond: FuncGraph, body: FuncGraph, **_: Any
) -> list[Tensor]:
    opaque = [x.source for x in inputs if isinstance(x, Value) and x.dtype is dtypes.variant]
    if opaque:
        raise NeedsInputError([source for source in opaque if source is not None])
    initial = list(inputs)
    # The leaves that change, as (input, leaf). A list's length often does not, and stays static.
    varying = {
        (number, 0)
        for number, x in enumerate(inputs)
        if isinstance(x, Value) and not _passes_through(body, number)
    }
    variables: list[Variable] = []
    for _pass in range(_MOST_PASSES):
        carried = _carried_variables(region, variables)
        states = {(n, k): _carrier(leaves(initial[n])[k], "State") for n, k in sorted(varying)}
        current = [
            _with_leaves(x, [states.get((n, k), leaf) for k, leaf in enumerate(leaves(x))])
            for n, x in enumerate(initial)
        ]
        with region.nested() as test:
            test.assigned.update(carried)
            holds = _truth(region.call(cond, current)[0])
            selector = region.writer("Condition").define(dtypes.bool, (), holds.at)
            _update(region, [], carried)
        with region.nested() as step:
            step.assigned.update(carried)
            results = region.call(body, current)

        settled = not (new := _newly_assigned(test, carried) + _newly_assigned(step, carried))
        variables = list(dict.fromkeys(variables + new))
        pairs = []
        for number, (before, after) in enumerate(zip(current, results, strict=True)):
            if after is before:
                continue
            form = common_form(old := form_of(before), form_of(after))
            if form is not old:
                initial[number] = conformed(region.writer("State"), initial[number], form)
                settled = False
            with region.nested(step):
                parts = leaves(conformed(region.writer("State"), after, form))
            for place, leaf in enumerate(parts):
                if (number, place) in states:
                    pairs.append((states[number, place], leaf))
                elif (form is not old and place) or leaf is not leaves(before)[place]:
                    varying.add((number, place))
                    settled = False
        if settled:
            break
    else:
        raise UnsupportedError("what it carries does not settle")
    with region.nested(step):
        _update(region, pairs, carried)
    every = _buffers([*states.values(), *carried.values()])
    region.scope.block.steps.append(ir.Loop(selector, (test.block, step.block), every))
    region.scope.assigned.update(carried)
    return current


@handles("Assert")
def _assert(region: Specialiser, condition: Value, *_: Any, **__: Any) -> Any:
    """An assertion that is known to hold vanishes. Any other is left to the host, to report."""
    return None if is_settled(condition.spec) and condition.spec.ints() == (1,) else NotImplemented
