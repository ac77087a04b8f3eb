"""Replaces the variables of a GraphDef by constants."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import as_dtype
from headrace.core.spec import Array
from headrace.formats.protos import Message
from headrace.graph.attr_values import encode_attr

VARIABLE_OPS = ("VarHandleOp", "VariableV2", "Variable")

# Ops that pass their first input on, and the ops that do so for a plain tensor.
_PASSING = {name: name for name in ("Identity", "Switch", "Enter")}
_PASSING |= {f"Ref{name}": name for name in _PASSING}
# Ops that read a variable, and those that do the same with a plain tensor.
_READING = {
    "ReadVariableOp": ("Identity", "T"),
    "ResourceGather": ("GatherV2", "Tparams"),
    "ResourceGatherNd": ("GatherNd", "Tparams"),
    "VariableShape": ("Shape", "T"),
}


def freeze(graph_def: Message, values: Mapping[str, Array]) -> None:
    """Turns the named variable nodes into constants, and changes their readers to suit."""
    frozen = {}
    for node in graph_def.node:
        if node.name in values:
            frozen[node.name] = node.attr["dtype"].type
            _make_const(node, values[node.name])
    _Freezer(graph_def.library).retype(graph_def.node, frozen, in_function=False)


def _make_const(node: Message, value: Array) -> None:
    node.op = "Const"
    del node.input[:]
    node.attr.clear()
    node.attr["dtype"].type = as_dtype(value.dtype).as_datatype_enum
    node.attr["value"].CopyFrom(encode_attr(value, "tensor"))


class _Freezer:
    def __init__(self, library: Message) -> None:
        self.library = library
        self.functions = {function.signature.name: function for function in library.function}
        self.numbers = itertools.count()

    def retype(self, nodes: Message, frozen: dict[str, int], in_function: bool) -> dict[str, str]:
        """Follows the tensors that were handles, given with their new dtypes, through the nodes.

        Gives the new names of tensors, for a function, where they include the names of outputs.
        """
        consumers = defaultdict(list)
        for node in nodes:
            for index, text in enumerate(node.input):
                consumers[_key(text)].append((node, index))
        pending, renamed = list(frozen.items()), {}
        for source, dtype in pending:
            for node, index in consumers[source]:
                if node.op in _PASSING and index == 0:
                    node.op, node.attr["T"].type = _PASSING[node.op], dtype
                    node.attr.pop("_output_shapes", None)
                    pending += [(node.name, dtype), (f"{node.name}:1", dtype)]
                elif node.op == "IdentityN":
                    node.attr["T"].list.type[index] = dtype
                    node.attr.pop("_output_shapes", None)
                    pending.append((_key(f"{node.name}:{index}"), dtype))
                elif node.op in _READING and index == 0:
                    if node.op == "ReadVariableOp" and in_function:
                        renamed[f"{node.name}:value:0"] = f"{node.name}:output:0"
                    _read_plainly(node, dtype, nodes, in_function)
                elif self._pass_in(node, index, dtype):
                    pending.append((_key(f"{node.name}:{index}"), dtype))
                elif node.op.startswith(("Assign", "Resource", "Apply", "VarIs")):
                    raise ValueError(
                        f"Cannot freeze {source!r}: the outputs need {node.name!r} ({node.op}), "
                        "which uses it as a variable."
                    )
        for node in nodes:
            node.input[:] = [renamed.get(text, text) for text in node.input]
        return renamed

    def _pass_in(self, node: Message, index: int, dtype: int) -> bool:
        """Changes an input of the node's functions, if any. Says whether it comes out again."""
        kind = node.op.removeprefix("Stateless")
        if kind not in ("If", "Case", "While") and not kind.endswith("PartitionedCall"):
            return False
        place, is_loop = index - (kind in ("If", "Case")), kind == "While"
        types = node.attr["T" if is_loop else "Tin"].list.type
        if place < 0 or types[place] != dtypes.resource.as_datatype_enum:
            return False
        types[place] = dtype
        for name in ("_output_shapes", "_read_only_resource_inputs"):
            node.attr.pop(name, None)
        if is_loop and place < len(shapes := node.attr["output_shapes"].list.shape):
            shapes[place].CopyFrom(type(shapes[place])(unknown_rank=True))
        for name, value in node.attr.items():
            for named in [value.func] if value.HasField("func") else value.list.func:
                named.name = self._retyped_copy(named.name, place, dtype, name == "body")
        return is_loop

    def _retyped_copy(self, name: str, place: int, dtype: int, returned: bool) -> str:
        function = self.functions[name]
        if "_frozen" not in name:
            function = self.library.function.add()
            function.CopyFrom(self.functions[name])
            name = function.signature.name = f"{name}_frozen{next(self.numbers)}"
            self.functions[name] = function
        signature = function.signature
        for arg in signature.input_arg[place], *(signature.output_arg[place:][:1] * returned):
            arg.type = dtype
            arg.ClearField("handle_data")
        function.arg_attr.pop(place, None)
        function.attr.pop("_input_shapes", None)
        frozen = {signature.input_arg[place].name: dtype}
        renamed = self.retype(function.node_def, frozen, in_function=True)
        for result, text in list(function.ret.items()):
            function.ret[result] = renamed.get(text, text)
        return name


def _key(text: str) -> str:
    """One spelling of a tensor's name. Handles come from ops with one output or one list."""
    name, *rest = text.split(":")
    return f"{name}:{rest[-1]}" if rest and rest[-1] != "0" else name


def _read_plainly(node: Message, dtype: int, nodes: Message, in_function: bool) -> None:
    node.op, type_attr = _READING[node.op]
    for name in ("dtype", "validate_indices"):
        node.attr.pop(name, None)
    node.attr[type_attr].type = dtype
    if node.op == "GatherV2":
        axis = nodes.add(name=f"{node.name}/axis")
        _make_const(
            axis, np.array(node.attr["batch_dims"].i if "batch_dims" in node.attr else 0, np.int32)
        )
        node.attr["Taxis"].type = dtypes.int32.as_datatype_enum
        node.input.insert(2, f"{axis.name}:output:0" if in_function else axis.name)
