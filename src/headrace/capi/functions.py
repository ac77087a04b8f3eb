"""TF_Function: a FunctionDef, made from part of a graph or parsed."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Sequence
from copy import deepcopy

from headrace.capi import buffers, op_defs
from headrace.capi.graphs import CGraph, COperation, Output, unique
from headrace.capi.handles import Handle, Raw, deleter, required
from headrace.capi.headers import C_API
from headrace.core.errors import InvalidArgumentError
from headrace.formats.protos import Message
from headrace.formats.schemas.graph import REF_OFFSET
from headrace.graph.attr_values import AttrValue
from headrace.graph.exporting import FunctionDef


class CFunction(Handle, name="TF_Function", header=C_API):
    """A function. A graph or context that is given one keeps a copy."""

    def __init__(self, definition: Message) -> None:
        self.definition = definition


C_API.declare("typedef struct TF_FunctionOptions TF_FunctionOptions;", "There are none: pass NULL.")


def function_def(
    name: str,
    body: Collection[COperation],
    inputs: Sequence[Output],
    outputs: Sequence[Output],
    output_names: Sequence[str] | None = None,
) -> Message:
    """A function of these operations, whose inputs are each other's outputs or the function's."""
    result = FunctionDef(signature={"name": name})
    signature, taken = result.signature, {oper.name for oper in body}
    names = {output: _reference(output) for oper in body for output in oper.outputs()}
    if len(set(inputs)) < len(inputs):
        raise InvalidArgumentError(f"A tensor is among the inputs of {name} twice.")
    for source in inputs:
        names[source] = _add_arg(signature.input_arg, source, _free_name(source, taken))

    def reference(source: Output, user: str) -> str:
        if source not in names:
            raise InvalidArgumentError(
                f"In {name}, {user} needs '{source}', which is neither an input nor in the body."
            )
        return names[source]

    waited_for = {source.oper: names[source] for source in inputs} | {o: o.name for o in body}
    for oper in body:
        if outside := [control for control in oper.controls if control not in waited_for]:
            raise InvalidArgumentError(f"The {oper} waits for the {outside[0]}, outside {name}.")
        node = result.node_def.add()
        node.CopyFrom(oper.node)
        node.input[:] = [reference(source, f"the {oper}") for source in oper.inputs]
        node.input.extend(f"^{waited_for[control]}" for control in oper.controls)
        signature.is_stateful |= oper.op_def is None or oper.op_def.is_stateful
        _declare_placeholders(signature, oper)
    arg_names = {arg.name for arg in signature.input_arg}
    for index, source in enumerate(outputs):
        if output_names is None:
            label = _free_name(source, taken)
        elif (label := output_names[index]) in arg_names or not re.fullmatch(
            r"[a-z][a-z0-9_]*", label
        ):
            raise InvalidArgumentError(
                f"{label!r} cannot name an output of {name}: it must match [a-z][a-z0-9_]*, and "
                "differ from the names of the inputs and the other outputs."
            )
        arg_names.add(_add_arg(signature.output_arg, source, label))
        result.ret[label] = reference(source, f"output {index}")
    return result


def _reference(output: Output) -> str:
    oper, index = output
    for arg in oper.op_def.output_arg if oper.op_def else ():
        if index < (length := op_defs.length(arg, oper.node.attr)):
            return f"{oper.name}:{arg.name}:{index}"
        index -= length
    return f"{oper.name}:output:{index}"


def _free_name(source: Output, taken: set[str]) -> str:
    plain = re.sub(r"^[^a-z]*", "", re.sub(r"[^a-z0-9]", "_", source.oper.name.lower()))
    taken.add(name := unique(plain or "unknown", taken.__contains__))
    return name


def _add_arg(args: Message, source: Output, name: str) -> str:
    if source.type > REF_OFFSET:
        raise InvalidArgumentError(f"A function cannot take or return the variable '{source}'.")
    args.add(name=name, type=source.type)
    return name


def _declare_placeholders(signature: Message, oper: COperation) -> None:
    declared = {attr.name: attr.type for attr in oper.op_def.attr} if oper.op_def else {}
    for name, value in oper.node.attr.items():
        if value.placeholder and all(attr.name != value.placeholder for attr in signature.attr):
            if name not in declared:
                raise InvalidArgumentError(f"The op of the {oper} has no attribute {name!r}.")
            signature.attr.add(name=value.placeholder, type=declared[name])


def append_hash(definition: Message) -> Message:
    digest = hashlib.sha256(buffers.serialised(definition)).hexdigest()
    definition.signature.name += f"_{digest[:16]}"
    return definition


_BODY = (
    "const TF_Graph* fn_body, const char* fn_name, unsigned char append_hash_to_fn_name, "
    "int num_opers, const TF_Operation* const opers[num_opers], int ninputs, "
    "const TF_Output inputs[ninputs], int noutputs, const TF_Output outputs[noutputs], "
    "const char* const output_names[noutputs]"
)
_REST = "const TF_FunctionOptions* opts, const char* description, TF_Status* status"


@C_API.function(
    f"TF_Function* TF_GraphToFunctionWithControlOutputs({_BODY}, int ncontrol_outputs, "
    "const TF_Operation* const control_outputs[ncontrol_outputs], "
    f"const char* const control_output_names[ncontrol_outputs], {_REST})"
)
@C_API.function(f"TF_Function* TF_GraphToFunction({_BODY}, {_REST})")
def graph_to_function(
    fn_body: CGraph,
    fn_name: str,
    append_hash_to_fn_name: bool,
    num_opers: int,
    opers: list[COperation] | None,
    inputs: list[Output],
    outputs: list[Output],
    output_names: list[str] | None,
    description: str | None,
    *,
    control_outputs: Sequence[COperation] = (),
    control_output_names: list[str] | None = None,
) -> CFunction:
    """A function of the given operations or, if `num_opers` is -1, of all but the inputs'. The
    names and the description may be NULL. Control outputs run whenever the function does.
    """
    if num_opers == -1:
        given = {source.oper for source in inputs}
        if several := [oper for oper in given if len(oper.types) != 1]:
            raise InvalidArgumentError(
                f"The {several[0]} has several outputs, so for one to be an input, the body's "
                "operations have to be listed."
            )
        opers = [oper for oper in fn_body.operations if oper not in given]
    elif opers is None:
        raise InvalidArgumentError(f"opers is NULL or num_opers is wrong: {num_opers}.")
    fn_body.own(*opers, *(source.oper for source in (*inputs, *outputs)))
    with fn_body.lock:
        result = function_def(fn_name, dict.fromkeys(opers), inputs, outputs, output_names)
    labels = control_output_names or [oper.name for oper in control_outputs]
    for label, oper in zip(labels, control_outputs, strict=True):
        if oper not in opers or label in result.control_ret:
            raise InvalidArgumentError(
                f"The control output {label!r} must be in the body, and have a name of its own."
            )
        result.signature.control_output.append(label)
        result.control_ret[label] = oper.name
    result.signature.description = description or ""
    return CFunction(append_hash(result) if append_hash_to_fn_name else result)


@C_API.function(
    "TF_Function* TF_FunctionImportFunctionDef(const void proto[proto_len], size_t proto_len, "
    "TF_Status* status)"
)
def import_function_def(proto: bytes) -> CFunction:
    """Parses a FunctionDef."""
    return CFunction(FunctionDef.FromString(proto))


@C_API.function(
    "void TF_FunctionToFunctionDef(TF_Function* func, TF_Buffer* func_def, TF_Status* status)"
)
def to_function_def(func: CFunction, func_def: Raw) -> None:
    """Writes its FunctionDef."""
    buffers.fill(func_def, buffers.serialised(func.definition))


@C_API.function("const char* TF_FunctionName(TF_Function* func)")
def function_name(func: CFunction) -> str:
    """Its name, which is the type of the operations that call it."""
    return func.definition.signature.name


@C_API.function(
    "void TF_FunctionSetAttrValueProto(TF_Function* func, const char* attr_name, "
    "const void proto[proto_len], size_t proto_len, TF_Status* status)"
)
def set_attr(func: CFunction, attr_name: str, proto: bytes) -> None:
    """Sets one of its attributes to a serialised AttrValue."""
    value = AttrValue.FromString(proto)
    func.definition.attr[attr_name].CopyFrom(value)


@C_API.function(
    "void TF_FunctionGetAttrValueProto(TF_Function* func, const char* attr_name, TF_Buffer* value, "
    "TF_Status* status)"
)
def get_attr(func: CFunction, attr_name: str, value: Raw) -> None:
    """Writes one of its attributes as a serialised AttrValue."""
    if attr_name not in func.definition.attr:
        raise InvalidArgumentError(f"{function_name(func)} has no attribute {attr_name!r}.")
    buffers.fill(value, buffers.serialised(func.definition.attr[attr_name]))


deleter(C_API, "void TF_DeleteFunction(TF_Function* func)")


@C_API.function(
    "void TF_GraphCopyFunction(TF_Graph* g, const TF_Function* func, const TF_Function* grad, "
    "TF_Status* status)"
)
def copy_function(g: CGraph, func: CFunction, grad: CFunction | None) -> None:
    """Lets the graph's operations call a function. `grad` is NULL, or its gradient: it takes the
    inputs and the results' gradients, and gives the inputs' gradients.
    """
    copies = [deepcopy(each.definition) for each in (func, grad) if each is not None]
    with g.lock, g.adding_functions(copies):
        if grad is not None:
            g.library.set_gradient(function_name(func), function_name(grad))


@C_API.function("int TF_GraphNumFunctions(TF_Graph* g)")
def num_functions(g: CGraph) -> int:
    """How many functions the graph has."""
    return len(g.library.definitions)


@C_API.function(
    "int TF_GraphGetFunctions(TF_Graph* g, TF_Function** funcs, int max_func, TF_Status* status)"
)
def get_functions(g: CGraph, funcs: Raw, max_func: int) -> int:
    """Writes copies of its functions, which the caller deletes, and returns how many it wrote."""
    chosen = list(g.library.definitions.values())[: max(max_func, 0)]
    for index, definition in enumerate(chosen):
        required(funcs, "funcs")[index] = CFunction(deepcopy(definition)).pointer()
    return len(chosen)
