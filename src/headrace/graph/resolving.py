"""Finds the op and the attributes that a node asks for, or a stand-in if there is no such op."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NoReturn

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import NotFoundError
from headrace.core.op import Kind, Op
from headrace.core.registry import OPS
from headrace.core.signature import Arg, Signature
from headrace.formats.protos import Message
from headrace.formats.tensors import decode_dtype
from headrace.graph.attr_values import attr_layout, decode_attr
from headrace.graph.nodes import CONTROL, Node, Ref, by_name

# No real op has this many inputs or outputs, and a file must not make us allocate without end.
MOST_TENSORS = 1 << 17

# Updates of a TensorFlow 1 variable whose twin on handles is not named "Resource" + the name.
_ON_HANDLES = {
    "Assign": "AssignVariableOp",
    "AssignAdd": "AssignAddVariableOp",
    "AssignSub": "AssignSubVariableOp",
    "IsVariableInitialized": "VarIsInitializedOp",
    "Variable": "VarHandleOp",
    "VariableV2": "VarHandleOp",
}
UPDATES = ("Apply", "SparseApply", "ScatterNd", "Scatter", "StridedSliceAssign")
_PRIMITIVE_OUTPUTS = {"Switch": ("output_false", "output_true"), "Merge": ("output", "value_index")}


def find_op(node: Node) -> Op | None:
    """The node's op, or that op's twin on handles. None if it or a dtype is not implemented."""
    names = [_ON_HANDLES.get(node.op, node.op)]
    if node.op.startswith(UPDATES):
        names.append(f"Resource{node.op}")
    if any(value.type and known_dtype(value.type) is None for value in node.attr.values()):
        return None
    known = OPS if names[0] in OPS else OPS.complete()
    return next((known[name] for name in names if name in known), None)


def decode_attrs(node: Node, signature: Signature, names: Iterable[str]) -> dict[str, Any]:
    """These attributes of the node, with defaults for those that it leaves out."""
    attrs, layout = {}, attr_layout(signature)
    for name in names:
        if name in layout and name in node.attr:
            try:
                attrs[name] = decode_attr(node.attr[name], *layout[name])
            except (TypeError, ValueError) as error:
                raise ValueError(f"its attribute {name} is malformed: {error}") from None
        elif name in signature.defaults:
            attrs[name] = signature.defaults[name]
        else:
            raise ValueError(f"it lacks the attribute {name}.")
    return attrs


def arg_lengths(node: Node, signature: Signature, args: Sequence[Arg]) -> list[int]:
    """How many tensors each of these inputs or outputs has."""
    attrs = decode_attrs(node, signature, length_names(args))
    lengths = [arg.length(attrs) for arg in args]
    if not all(0 <= length <= MOST_TENSORS for length in lengths):
        raise ValueError(f"lists of {lengths} tensors are out of range.")
    return lengths


def length_names(args: Sequence[Arg]) -> list[str]:
    """The attributes that give the lengths of the lists among these inputs or outputs."""
    return [arg.count or arg.type for arg in args if arg.count is not None]


def input_dtypes(node: Node) -> list[DType | None]:
    """The dtype that the node declares for each input, where it does."""
    if node.kind == "Switch":
        return [_declared(node, "T"), dtypes.bool]
    if node.kind in ("Merge", "Enter", "Exit", "NextIteration"):
        return [_declared(node, "T")] * len(node.data)
    if (op := find_op(node)) is None:
        return []
    declared: list[DType | None] = []
    args = op.signature.inputs
    for arg, length in zip(args, arg_lengths(node, op.signature, args), strict=True):
        if arg.count == "":
            declared += map(known_dtype, node.attr[arg.type].list.type)
        else:
            renamed = op.name != node.op and arg.type == "dtype"
            declared += [arg.fixed or _declared(node, "T" if renamed else arg.type)] * length
    return declared


def known_dtype(number: int) -> DType | None:
    try:
        return decode_dtype(number)
    except TypeError:
        return None


def _declared(node: Node, name: str) -> DType | None:
    return known_dtype(node.attr[name].type) if name in node.attr else None


def usual_dtype(node: Node) -> DType:
    """A guess at the dtype of an unknown op's results."""
    guesses = (_declared(node, name) for name in ("out_type", "dtype", "T"))
    return next(filter(None, guesses), dtypes.variant)


def instantiated(function: Message, attr: Mapping[str, Message]) -> Message:
    """A copy of a function that has attributes, with these values for them and a name to match."""
    values = {
        a.name: a.default_value for a in function.signature.attr if a.HasField("default_value")
    }
    values |= {a.name: attr[a.name] for a in function.signature.attr if a.name in attr}
    if missing := [a.name for a in function.signature.attr if a.name not in values]:
        raise ValueError(f"it lacks the attribute {missing[0]}.")
    result = deepcopy(function)
    signature = result.signature
    signature.ClearField("attr")
    digest = hashlib.sha256(b"\0".join(values[key].SerializeToString() for key in sorted(values)))
    signature.name += f"_{digest.hexdigest()[:16]}"
    for arg in *signature.input_arg, *signature.output_arg:
        if arg.number_attr or arg.type_list_attr:
            raise ValueError(f"a function with the list {arg.name} is not implemented.")
        if arg.type_attr in values:
            arg.type, arg.type_attr = values[arg.type_attr].type, ""
    for node in result.node_def:
        for value in node.attr.values():
            if value.placeholder in values:
                value.CopyFrom(values[value.placeholder])
    return result


def stand_in(node: Node, wanted: Mapping[int, DType | None]) -> tuple[Op, dict[str, Any]]:
    """An op that fails only if it is run, with the outputs that its consumers want."""
    count = max(wanted, default=0) + 1
    if count > MOST_TENSORS:
        raise ValueError(f"another node asks for its output {count - 1}.")
    usual = usual_dtype(node)
    outputs = (f"output{port}: {(wanted.get(port) or usual).name}" for port in range(count))

    def refuse(inputs: Any, *, _verbatim: Any, _ports: Any) -> NoReturn:
        raise NotFoundError(
            f"The {node} cannot run: Headrace does not implement this op, or one of its dtypes."
        )

    signature = f"Unknown(inputs: *_types) -> {', '.join(outputs)}"
    op = Op(Kind.HOST, signature, refuse, stateful=True, registered=False)
    op.name = op.signature.name = node.op
    return op, {"_verbatim": dict(node.attr), "_ports": node.ports}


def function_nodes(
    function: Message, library: Mapping[str, Message]
) -> tuple[dict[str, Node], list[Ref]]:
    """The nodes of a FunctionDef and its results, with "node:output:index" turned into ports."""
    nodes = by_name(Node(n.name, n.op, [], n.attr, n.device) for n in function.node_def)

    def parse(text: str) -> Ref:
        if text.startswith("^"):
            return Ref(text[1:], CONTROL)
        name, _, output = text.partition(":")
        return Ref(name, _port(nodes[name], output, library) if output and name in nodes else 0)

    for node_def in function.node_def:
        nodes[node_def.name].inputs = list(map(parse, node_def.input))
    names = [arg.name for arg in function.signature.output_arg]
    if missing := [name for name in names if name not in function.ret]:
        raise ValueError(f"No node gives the results {missing}.")
    return nodes, [parse(function.ret[name]) for name in names]


def _port(node: Node, output: str, library: Mapping[str, Message]) -> int:
    name, _, index = output.partition(":")
    if node.op in library:
        lengths = {arg.name: 1 for arg in library[node.op].signature.output_arg}
    elif node.kind in _PRIMITIVE_OUTPUTS:
        lengths = dict.fromkeys(_PRIMITIVE_OUTPUTS[node.kind], 1)
    elif (op := find_op(node)) is not None:
        args = op.signature.outputs
        counts = arg_lengths(node, op.signature, args)
        lengths = {arg.name: count for arg, count in zip(args, counts, strict=True)}
    else:
        if output not in node.ports:
            node.ports.append(output)
        return node.ports.index(output)
    if not (index or "0").isdecimal() or int(index or 0) >= lengths.get(name, 0):
        raise ValueError(f"The {node} has no output {output!r}.")
    return sum(list(lengths.values())[: list(lengths).index(name)]) + int(index or 0)
