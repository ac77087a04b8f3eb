"""Gradients of operations that are in a graph already, and rules that are registered by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from headrace.core.conversion import convert
from headrace.core.op import Call, dispatch
from headrace.core.registry import HOOKS, OPS
from headrace.core.spec import Spec
from headrace.core.state import current_tracer, using_stack
from headrace.core.tensor import Tensor
from headrace.derivatives import sums
from headrace.derivatives.calls import record_whole_call
from headrace.derivatives.control import CALL_OPS
from headrace.derivatives.custom import with_gradient
from headrace.derivatives.tape import (
    Backward,
    Grads,
    Rewriter,
    Tape,
    apply_op_rule,
    must_be_expanded,
    with_zeros,
)
from headrace.graph.calls import call_graph
from headrace.graph.func_graph import FuncGraph
from headrace.graph.graph import Graph
from headrace.graph.operation import Operation, SymbolicTensor

# By name: `function(op, *grads)`, or None for no gradient.
_REGISTERED: dict[str, Callable[..., Any] | None] = {}


def tape_between(
    graph: Graph, targets: Iterable[Tensor], sources: Iterable[Tensor], stops: Iterable[Tensor] = ()
) -> Tape:
    """A tape as it would be had it watched the sources while the graph was built."""
    needed = {tensor.op for tensor in targets if isinstance(tensor, SymbolicTensor)}
    for operation in reversed(graph.operations):
        if operation in needed:
            needed.update(tensor.op for tensor in operation.inputs)
    tape = Tape()
    ordered: list[Operation] = []
    watched, stopped = set(map(id, sources)), set(map(id, stops))
    original, graph.operations = graph.operations, ordered
    try:
        for operation in original:
            if operation in needed and any(map(tape.tracks, operation.inputs)):
                _record(tape, operation)
            ordered.append(operation)
            for tensor in operation.outputs:
                if id(tensor) in stopped:
                    tape.records.pop(id(tensor), None)
                if id(tensor) in watched:
                    tape.watch(tensor)
    finally:
        kept = set(ordered)
        ordered += [operation for operation in original if operation not in kept]
        graph.forget_consumers()
    return tape


def _record(tape: Tape, operation: Operation) -> None:
    graph, op = operation.graph, operation.definition
    call = Call(op, operation.inputs, operation.attrs)
    if operation.called or must_be_expanded(op):
        # It has to save values for its gradient, and must not run twice. So a version that does
        # goes before it, and the operation itself is left to hand on that version's results.
        controls, graph.current_controls = graph.current_controls, (*operation.control_inputs,)
        try:
            with using_stack(graph), graph.name_scope(f"{operation.name}/"):
                recorder = (
                    partial(record_whole_call, tape) if op.name in CALL_OPS else tape.intercept
                )
                results = tuple(map(graph.capture, recorder(call)))
        finally:
            graph.current_controls = controls
        call = Call(OPS["IdentityN"], results, {"T": tuple(tensor.dtype for tensor in results)})
        operation.definition, operation.inputs, operation.attrs = call.op, results, call.attrs
        operation.called, operation.stateful = (), False
    if call.op.differentiable:
        tape.note(call, tuple(operation.outputs))


class _OperationView:
    """What a registered gradient function sees of the call that it differentiates."""

    def __init__(self, call: Call, outputs: Sequence[Tensor]) -> None:
        self.type, self.name = call.op.name, call.name or call.op.name
        self.inputs, self.outputs, self._call = call.inputs, list(outputs), call

    def get_attr(self, name: str) -> Any:
        call = self._call
        types = call.op.signature.type_attrs([x.dtype for x in call.inputs], call.attrs)
        if name not in (attrs := {**types, **call.attrs}):
            raise ValueError(f"The op {self.type} has no attribute {name!r}.")
        value = attrs[name]
        return (
            value.encode()
            if isinstance(value, str)
            else list(value)
            if type(value) is tuple
            else value
        )


def register(name: str, function: Callable[..., Any] | None) -> None:
    """Names a gradient function. If an op has this name and no gradient, it gets this one."""
    if not isinstance(name, str):
        raise TypeError(f"A gradient is registered under a string, not {name!r}.")
    op = OPS.complete().get(name)
    ruled = op and (op.input_gradients or op.joint_gradient or op.body or not op.differentiable)
    if name in _REGISTERED or ruled:
        raise KeyError(f"There is a gradient for {name} already.")
    _REGISTERED[name] = function
    if op is not None:
        op.gradients(partial(_by_name, name))


def _by_name(name: str, call: Call, outputs: Sequence[Tensor], grads: Grads, wanted: Any) -> Any:
    if name not in _REGISTERED:
        if name not in OPS.complete():
            raise LookupError(f"No gradient is registered under the name {name}.")
        return _of_other_op(
            Call(OPS[name], call.inputs, OPS[name].signature.defaults), outputs, grads
        )
    if (function := _REGISTERED[name]) is None:
        return [None] * len(call.inputs)
    parts = function(_OperationView(call, outputs), *with_zeros(grads, outputs))
    parts = list(parts) if isinstance(parts, list | tuple) else [parts]
    if len(parts) != len(call.inputs):
        raise ValueError(
            f"The gradient {name} gave {len(parts)} results for {len(call.inputs)} inputs."
        )
    return parts


def _of_other_op(call: Call, outputs: Sequence[Tensor], grads: Grads) -> list[Any]:
    backward = Backward.towards(call.inputs)
    if call.op.differentiable:
        apply_op_rule(backward, call, outputs, grads)
    found = dict(zip(map(id, call.inputs), backward.run(), strict=True))
    return [found.pop(id(tensor), None) for tensor in call.inputs]


class GradientOverrides(Rewriter):
    """Gives the ops of some types, in one graph, the gradients that are registered under names."""

    def __init__(self, graph: Graph, names: Mapping[str, str]) -> None:
        if not isinstance(names, dict) or not all(type(s) is str for p in names.items() for s in p):
            raise TypeError(f"Overrides are a dict from op types to gradient names, not {names!r}.")
        self.graph, self.names = graph, names

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        name = self.names.get(call.op.name)
        if name is None or current_tracer() is not self.graph:
            return dispatch(call)
        outputs = dispatch(call)
        pullback = partial(_by_name, name, call, outputs, wanted=None)
        return tuple(with_gradient(outputs, call.inputs, pullback))


def attach_gradient(graph: FuncGraph, gradient_for: Callable[[list[Spec]], FuncGraph]) -> None:
    """Gives an imported function the gradient that its library names.

    That takes the function's inputs and its results' gradients, and gives those of the inputs.
    """

    def pullback(grads: Grads) -> list[Tensor | None]:
        given = [*graph.inputs, *map(convert, grads)]
        gradient = gradient_for([tensor.spec for tensor in given])
        if [x.dtype for x in gradient.outputs] != [x.dtype for x in graph.inputs]:
            raise ValueError(
                f"{gradient.name} must give one result like each input of {graph.name}."
            )
        return [x if sums.differentiable(x) else None for x in call_graph(gradient, given)]

    with using_stack(graph):
        results = with_gradient(graph.outputs, graph.inputs, pullback)
        graph.outputs = list(map(graph.capture, results))


HOOKS.update(gradient_overrides=GradientOverrides, attach_gradient=attach_gradient)
