"""Descriptions of the ops, from which other languages generate their wrappers."""

from __future__ import annotations

from collections.abc import Iterable

from google.protobuf import text_format

from headrace.capi import buffers, op_defs
from headrace.capi.graphs import CGraph
from headrace.capi.handles import Handle, Raw, deleter
from headrace.capi.headers import C_API
from headrace.core.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from headrace.formats.protos import Message, message_class

OpList = message_class("graph", "OpList")
ApiDef = message_class("registry", "ApiDef")
ApiDefs = message_class("registry", "ApiDefs")
KernelList = message_class("registry", "KernelList")


@C_API.function("TF_Buffer* TF_GetAllOpList(void)")
def all_ops() -> bytes:
    """A new buffer with an OpList of every op."""
    return buffers.serialised(OpList(op=op_defs.every()))


@C_API.function(
    "void TF_GraphGetOpDef(TF_Graph* graph, const char* op_name, TF_Buffer* op_def, "
    "TF_Status* status)"
)
def get_op_def(graph: CGraph, op_name: str, op_def: Raw) -> None:
    """Writes the OpDef of an op, or of one of the graph's functions."""
    buffers.fill(op_def, buffers.serialised(graph.existing_op_def(op_name)))


def _kernels(ops: Iterable[Message]) -> bytes:
    kernels = KernelList()
    for op in ops:
        kernel = kernels.kernel.add(op=op.name, device_type="CPU")
        for attr in op.attr:
            if attr.HasField("allowed_values"):
                kernel.constraint.add(name=attr.name, allowed_values=attr.allowed_values)
    return buffers.serialised(kernels)


@C_API.function("TF_Buffer* TF_GetAllRegisteredKernels(TF_Status* status)")
def all_kernels() -> bytes:
    """A new buffer with a KernelList. Each op has one kernel, for all its types."""
    return _kernels(op_defs.every())


@C_API.function("TF_Buffer* TF_GetRegisteredKernelsForOp(const char* name, TF_Status* status)")
def kernels_for_op(name: str) -> bytes:
    """A new buffer with a KernelList. Each op has one kernel, for all its types."""
    return _kernels(filter(None, [op_defs.find(name)]))


class CApiDefMap(Handle, name="TF_ApiDefMap", header=C_API):
    """For each of some ops, the names and texts that its wrapper is to have."""

    def __init__(self, ops: Iterable[Message]) -> None:
        self.api_defs = {op.name: _api_def(op) for op in ops}
        self.has_been_read = False


def _api_def(op: Message) -> Message:
    result = ApiDef(graph_op_name=op.name, visibility="VISIBLE", endpoint=[{"name": op.name}])
    result.summary, result.description = op.summary, op.description
    result.arg_order.extend(arg.name for arg in op.input_arg)
    for items, own in (op.input_arg, "in_arg"), (op.output_arg, "out_arg"), (op.attr, "attr"):
        for item in items:
            added = getattr(result, own).add(name=item.name, rename_to=item.name)
            added.description = item.description
            if own == "attr" and item.HasField("default_value"):
                added.default_value.CopyFrom(item.default_value)
    return result


def _override(base: Message, new: Message) -> None:
    for kind in "in_arg", "out_arg", "attr":
        named = {item.name: item for item in getattr(base, kind)}
        for item in getattr(new, kind):
            if item.name not in named:
                raise FailedPreconditionError(f"{base.graph_op_name} has no {kind} {item.name!r}.")
            if kind == "attr" and item.HasField("default_value"):
                named[item.name].ClearField("default_value")
            named[item.name].MergeFrom(item)
        new.ClearField(kind)
    if new.arg_order and sorted(new.arg_order) != sorted(base.arg_order):
        raise FailedPreconditionError(f"arg_order must list each input of {base.graph_op_name}.")
    for whole in "endpoint", "arg_order":
        if getattr(new, whole):
            base.ClearField(whole)
    texts = new.description_prefix, new.description or base.description, new.description_suffix
    new.description = "\n".join(filter(None, texts))
    new.description_prefix = new.description_suffix = ""
    base.MergeFrom(new)


@C_API.function("TF_ApiDefMap* TF_NewApiDefMap(TF_Buffer* op_list_buffer, TF_Status* status)")
def new_api_def_map(op_list_buffer: bytes) -> CApiDefMap:
    """A map of the ops in a serialised OpList, each under its own names."""
    return CApiDefMap(OpList.FromString(op_list_buffer).op)


deleter(C_API, "void TF_DeleteApiDefMap(TF_ApiDefMap* api_def_map)")


@C_API.function(
    "void TF_ApiDefMapPut(TF_ApiDefMap* api_def_map, const char text[text_len], size_t text_len, "
    "TF_Status* status)"
)
def put_api_defs(api_def_map: CApiDefMap, text: bytes) -> None:
    """Overrides entries by an ApiDefs message in text format, until one has been read."""
    if api_def_map.has_been_read:
        raise FailedPreconditionError("The map cannot change after TF_ApiDefMapGet.")
    try:
        parsed = text_format.Parse(text, ApiDefs())
    except text_format.ParseError as error:
        raise InvalidArgumentError(f"The text is not an ApiDefs message: {error}") from None
    for new in parsed.op:
        if new.graph_op_name in api_def_map.api_defs:
            _override(api_def_map.api_defs[new.graph_op_name], new)


@C_API.function(
    "TF_Buffer* TF_ApiDefMapGet(TF_ApiDefMap* api_def_map, const char name[name_len], "
    "size_t name_len, TF_Status* status)"
)
def get_api_def(api_def_map: CApiDefMap, name: bytes) -> bytes:
    """A new buffer with an op's ApiDef."""
    api_def_map.has_been_read = True
    if (api_def := api_def_map.api_defs.get(name.decode())) is None:
        raise NotFoundError(f"The map has no op named {name.decode()!r}.")
    return buffers.serialised(api_def)
