"""The OpDef of each op that a node may name, and the dtypes that a node's attributes imply."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache

from headrace.core import dtypes
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.signature import Signature
from headrace.formats.protos import Message
from headrace.formats.schemas.graph import REF_OFFSET
from headrace.graph import exporting, resolving
from headrace.graph.attr_values import encode_attr

_RESOURCE = dtypes.resource.as_datatype_enum


# A Signature reads an op's attributes from a function's keywords.
def _no_attributes() -> None: ...
def _frame(
    *, frame_name: str, is_constant: bool = False, parallel_iterations: int = 10
) -> None: ...
def _assign(*, validate_shape: bool = True, use_locking: bool = True) -> None: ...
def _update(*, use_locking: bool = False) -> None: ...
def _variable(*, shape: TensorShape, container: str = "", shared_name: str = "") -> None: ...


# These have no Op, since the importer turns them into If, While and ops on handles.
_DATAFLOW: dict[str, Callable[..., None]] = {
    "Switch(data: T, pred: bool) -> output_false: T, output_true: T": _no_attributes,
    "Merge(inputs: N*T) -> output: T, value_index: int32": _no_attributes,
    "Enter(data: T) -> output: T": _frame,
    "Exit(data: T) -> output: T": _no_attributes,
    "NextIteration(data: T) -> output: T": _no_attributes,
    "LoopCond(input: bool) -> output: bool": _no_attributes,
    "ControlTrigger()": _no_attributes,
}
_ON_VARIABLES: dict[str, Callable[..., None]] = {
    "Variable() -> ref: dtype": _variable,
    "VariableV2() -> ref: dtype": _variable,
    "Assign(ref: T, value: T) -> output_ref: T": _assign,
    "AssignAdd(ref: T, value: T) -> output_ref: T": _update,
    "AssignSub(ref: T, value: T) -> output_ref: T": _update,
    "IsVariableInitialized(ref: dtype) -> is_initialized: bool": _no_attributes,
    "RefIdentity(input: T) -> output: T": _no_attributes,
}


@cache
def _old_op_defs() -> dict[str, Message]:
    found = {}
    for text, attributes in (_DATAFLOW | _ON_VARIABLES).items():
        op_def = exporting.op_def(Signature(text, attributes, {}), text.startswith("Variable"))
        found[op_def.name] = op_def
        if text in _ON_VARIABLES:
            _mark_references(op_def)
        elif op_def.attr:
            twin = found[f"Ref{op_def.name}"] = exporting.OpDef()
            twin.CopyFrom(op_def)
            twin.name = f"Ref{op_def.name}"
            _mark_references(twin)
    return found


def _mark_references(op_def: Message) -> None:
    for arg in *op_def.input_arg[:1], *op_def.output_arg:
        arg.is_ref = bool(arg.type_attr)


def _on_references(name: str, twin: Message) -> Message:
    """The OpDef of an update such as ApplyAdam, from that of its twin on handles."""
    result = exporting.OpDef(name=name, input_arg=twin.input_arg, attr=twin.attr)
    for arg in result.input_arg:
        if arg.type == _RESOURCE or arg.type_attr == "dtype":
            arg.is_ref, arg.type, arg.type_attr = arg.type == _RESOURCE, 0, "T"
            arg.name = "ref" if arg.name == "resource" else arg.name
    for attr in result.attr:
        attr.name = "T" if attr.name == "dtype" else attr.name
    if name.startswith("Scatter"):
        named = {attr.name: attr for attr in result.attr}
        locking = named.get("use_locking") or result.attr.add(name="use_locking", type="bool")
        locking.default_value.b = name.endswith("Update")
    result.output_arg.add(
        name="out" if "Apply" in name else "output_ref", type_attr="T", is_ref=True
    )
    return result


@cache
def _registered(name: str) -> Message:
    op = OPS[name]
    result = exporting.op_def(op.signature, op.stateful)
    for attr in result.attr:
        if allowed := op.signature.allowed.get(attr.name):
            ordered = sorted(allowed, key=lambda dtype: dtype.as_datatype_enum)
            attr.allowed_values.CopyFrom(encode_attr(ordered, "type", is_list=True))
    return result


def find(name: str) -> Message | None:
    """The OpDef of the op of this name, which must not be changed."""
    if name in _old_op_defs():
        return _old_op_defs()[name]
    if name in OPS or name in OPS.complete():
        return _registered(name)
    if name.startswith(resolving.UPDATES) and f"Resource{name}" in OPS and "Keras" not in name:
        return _on_references(name, _registered(f"Resource{name}"))
    return None


def every() -> list[Message]:
    names = {*OPS.complete(), *_old_op_defs()}
    names |= {name.removeprefix("Resource") for name in names}
    return list(filter(None, map(find, sorted(names))))


def length(arg: Message, attr: Mapping[str, Message]) -> int:
    """How many tensors an input or output has in a node with these attributes."""
    if arg.type_list_attr:
        return len(_value(attr, arg.type_list_attr).list.type)
    count = _value(attr, arg.number_attr).i if arg.number_attr else 1
    if not 0 <= count <= resolving.MOST_TENSORS:
        raise ValueError(f"its attribute {arg.number_attr} is out of range: {count}.")
    return count


def types(args: Iterable[Message], attr: Mapping[str, Message]) -> list[int]:
    """The DataType number of each tensor of these inputs or outputs."""
    found: list[int] = []
    for arg in args:
        if arg.type_list_attr:
            found += _value(attr, arg.type_list_attr).list.type
        else:
            number = arg.type or _value(attr, arg.type_attr).type
            found += [number % REF_OFFSET + REF_OFFSET * arg.is_ref] * length(arg, attr)
    return found


def _value(attr: Mapping[str, Message], name: str) -> Message:
    if name not in attr:
        raise ValueError(f"it lacks the attribute {name}.")
    return attr[name]
