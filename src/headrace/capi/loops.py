"""While loops. The program fills in two small graphs, which become the functions of a While op."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.capi import shapes
from headrace.capi.descriptions import CDescription
from headrace.capi.functions import append_hash, function_def
from headrace.capi.graphs import CGraph, Output, output_from, unique, upstream
from headrace.capi.handles import Raw, c, decode, required, write_array
from headrace.capi.headers import C_API
from headrace.core import dtypes
from headrace.core.errors import InvalidArgumentError
from headrace.formats.protos import Message
from headrace.graph.attr_values import AttrValue, encode_attr

C_API.declare(
    """
    typedef struct TF_WhileParams {
      const int ninputs;
      TF_Graph* const cond_graph;
      const TF_Output* const cond_inputs;
      TF_Output cond_output;
      TF_Graph* const body_graph;
      const TF_Output* const body_inputs;
      TF_Output* const body_outputs;
      const char* name;
    } TF_WhileParams;
    """,
    "A loop that is being built. The caller sets `cond_output`, `body_outputs` and `name`.",
)
_UNSET = (0, -1)


class _Part(CGraph):
    """The condition or the body. It begins with a placeholder for each loop variable."""

    def __init__(self, outer: CGraph, initial: Sequence[Output], role: str) -> None:
        super().__init__()
        self.outer, self.initial, self.role, self.inputs = outer, initial, role, []
        self.library.definitions |= outer.library.definitions
        for index, value in enumerate(initial):
            description = CDescription(self, "Placeholder", f"{role}_input{index}")
            description.attr["dtype"] = encode_attr(value.dtype, "type")
            self.inputs.append(Output(description.finish(), 0))
        self.c_inputs = c.ffi.new("TF_Output[]", [value.to_c() for value in self.inputs])
        self.c_outputs = c.ffi.new("TF_Output[]", [_UNSET] * len(initial))

    def function(self, outputs: Sequence[Output]) -> Message:
        roots, given = [output.oper for output in outputs], {value.oper for value in self.inputs}
        self.own(*roots)
        needed = upstream(roots, is_done=given.__contains__)
        body = [oper for oper in self.operations if oper in needed]
        return append_hash(function_def(f"while_{self.role}", body, self.inputs, outputs))


def _parts(params: Raw) -> tuple[_Part, _Part]:
    cond = CGraph.at(required(params, "params").cond_graph, "cond_graph")
    body = CGraph.at(params.body_graph, "body_graph")
    if not isinstance(cond, _Part) or not isinstance(body, _Part):
        raise InvalidArgumentError("The TF_WhileParams must come from TF_NewWhile.")
    return cond, body


@C_API.function(
    "TF_WhileParams TF_NewWhile(TF_Graph* g, TF_Output inputs[ninputs], int ninputs, "
    "TF_Status* status)"
)
def new_while(g: CGraph, inputs: list[Output]) -> Raw:
    """Begins a loop from these initial values. TF_FinishWhile or TF_AbortWhile must follow."""
    if not inputs:
        raise InvalidArgumentError("A loop needs at least one variable.")
    g.own(*(value.oper for value in inputs))
    cond, body = _Part(g, inputs, "cond"), _Part(g, inputs, "body")
    return {
        "ninputs": len(inputs),
        "cond_graph": cond.pointer(),
        "cond_inputs": cond.c_inputs,
        "cond_output": _UNSET,
        "body_graph": body.pointer(),
        "body_inputs": body.c_inputs,
        "body_outputs": body.c_outputs,
        "name": c.ffi.NULL,
    }


@C_API.function(
    "void TF_FinishWhile(const TF_WhileParams* params, TF_Status* status, TF_Output* outputs)"
)
def finish_while(params: Raw, outputs: Raw) -> None:
    """Adds the loop, and writes its last values. Even if that fails, `params` is used up."""
    cond, body = _parts(params)
    try:
        test = output_from(params.cond_output, "cond_output")
        following = [output_from(each, "body_outputs") for each in body.c_outputs]
        required(outputs, "outputs")
        loop = _add_loop(decode(params.name, "The loop's name"), cond, test, body, following)
    finally:
        abort_while(params)
    write_array(outputs, [output.to_c() for output in loop])


def _add_loop(
    name: str, cond: _Part, test: Output, body: _Part, following: list[Output]
) -> list[Output]:
    spec, graph = shapes.spec_of(test), body.outer
    if spec.dtype is not dtypes.bool or spec.rank:
        raise InvalidArgumentError(
            f"The condition of {name} must be a bool scalar, but is {spec.dtype.name} of shape "
            f"{spec.shape}."
        )
    own = {"cond": cond.function([test]), "body": body.function(following)}
    called = [f for part in (cond, body) for f in part.library.definitions.values()]
    is_stateful = any(function.signature.is_stateful for function in own.values())
    with graph.lock, graph.adding_functions([*called, *own.values()]):
        op = "While" if is_stateful else "StatelessWhile"
        description = CDescription(graph, op, unique(f"{name}/While", graph.is_taken))
        description.arguments.append(list(body.initial))
        for role, function in own.items():
            description.attr[role] = AttrValue(func={"name": function.signature.name})
        return description.finish().outputs()


@C_API.function("void TF_AbortWhile(const TF_WhileParams* params)")
def abort_while(params: Raw) -> None:
    """Gives up a loop that was begun."""
    for part in _parts(params):
        part.release()
