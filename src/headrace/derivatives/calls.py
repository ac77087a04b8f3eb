"""The gradient of a function call."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.core.op import Call, dispatch
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.derivatives import sums
from headrace.derivatives.control import CALL_OPS
from headrace.derivatives.rerun import rerun
from headrace.derivatives.split import Request, Split, positions, present
from headrace.derivatives.sums import Gradient
from headrace.derivatives.tape import RECORDERS, Backward, Grads, Tape
from headrace.graph.calls import call_graph
from headrace.graph.func_graph import FuncGraph, trace


def _record_call(tape: Tape, call: Call) -> Sequence[Tensor]:
    if not executing_eagerly():
        # The enclosing graph is compiled as a whole, so nothing is gained by keeping the call.
        with tape.resumed():
            return rerun(call.attrs["f"], call.inputs)
    return record_whole_call(tape, call)


def record_whole_call(tape: Tape, call: Call) -> Sequence[Tensor]:
    """Calls a version of the graph that also returns what its backward graphs need."""
    graph: FuncGraph = call.attrs["f"]
    key = (_CallGradient, positions(map(tape.tracks, call.inputs)))
    if (gradient := graph.derived.get(key)) is None:
        gradient = graph.derived[key] = _CallGradient(graph, key[1])
    if not gradient.reached:
        return dispatch(call)
    outputs = call_graph(gradient.split.forward, call.inputs)
    return tape.record(call, outputs, gradient, shown=len(graph.outputs))


RECORDERS |= dict.fromkeys(CALL_OPS, _record_call)


class _CallGradient:
    """The Rule for calls of one graph in which the same inputs are tracked."""

    def __init__(self, graph: FuncGraph, tracked: tuple[int, ...]) -> None:
        self.split = split = Split(graph, tracked)
        self.reached = split.reached()
        split.save(Request(self.reached, tracked), given=split.forward.inputs)
        self._graphs: dict[Request, FuncGraph] = {}

    def __call__(
        self, backward: Backward, call: Call, outputs: Sequence[Tensor], grads: Grads
    ) -> None:
        request = Request(positions(grads), positions(map(backward.wants, call.inputs)))
        if (graph := self._graphs.get(request)) is None:
            graph = self._graphs[request] = self._backward_graph(request)
        inputs = [*present(grads), *call.inputs, *outputs[self.split.shown :]]
        results = call_graph(graph, inputs + graph.external_captures)
        for position, part in zip(request.wanted, graph.pack_outputs(results), strict=True):
            backward.add(call.inputs[position], part)

    def _backward_graph(self, request: Request) -> FuncGraph:
        split, forward = self.split, self.split.forward

        def differentiate(
            grads: list[Tensor], inputs: list[Tensor], saved: list[Tensor]
        ) -> list[Gradient | None]:
            given = zip(forward.inputs, inputs, strict=True)
            return split.backward(request, grads, given, saved, surveying=False)

        grads = [sums.gradient_spec(forward.outputs[position]) for position in request.seeded]
        specs = grads, [x.spec for x in forward.inputs], [x.spec for x in split.saved]
        return trace(f"backward_{split.name}", differentiate, specs)
