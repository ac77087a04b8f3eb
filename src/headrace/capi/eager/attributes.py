"""The attributes that C sets on an op, and those that follow from its inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from headrace.capi.attributes import KINDS
from headrace.capi.handles import log
from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError, NotFoundError
from headrace.core.op import Call
from headrace.core.shapes import TensorShape
from headrace.core.signature import Arg, Attrs, Signature
from headrace.formats.protos import Message
from headrace.graph.attr_values import AttrValue, attr_layout, decode_attr, encode_attr
from headrace.graph.resolving import MOST_TENSORS

# An AttrValue's field, whether the value is a list, and the value. An empty list may have no field.
Setting: TypeAlias = tuple[str | None, bool, Any]
Settings: TypeAlias = Iterable[tuple[str, Setting]]


@dataclass(frozen=True)
class FunctionName:
    """Stands for a graph among attributes, until the op runs."""

    name: str

    @property
    def function_name(self) -> str:
        return self.name


def _each(change: Any, setting: Setting) -> Setting:
    field, is_list, value = setting
    return field, is_list, tuple(map(change, value)) if is_list else change(value)


def setting_of(field: str | None, is_list: bool, value: Any) -> Setting:
    """From a value as ops take it. A function is anything that has a name."""
    if field == "shape":
        # Settings are keys of a cache, and TensorShapes do not compare exactly.
        return _each(lambda shape: TensorShape(shape)._dims, (field, is_list, value))
    if field == "func":
        return _each(lambda function: FunctionName(function.name), (field, is_list, value))
    return _each(lambda item: item, (field, is_list, value))


def parsed(proto: Message) -> Setting:
    field = proto.WhichOneof("value")
    if is_list := field in ("list", None):
        field = next((descriptor.name for descriptor, _ in proto.list.ListFields()), None)
    return setting_of(field, is_list, decode_attr(proto, field, is_list) if field else ())


def encoded(settings: Settings) -> dict[str, Message]:
    return {
        name: encode_attr(value, field, is_list) if field else AttrValue(list={})
        for name, (field, is_list, value) in settings
    }


def settings_of(call: Call, name_of: Callable[[Any], FunctionName]) -> dict[str, Setting]:
    """All of a call's attributes, those that follow from its inputs included."""
    signature = call.op.signature
    values = {**call.attrs, **signature.type_attrs([x.dtype for x in call.inputs], call.attrs)}
    return {
        name: _each(name_of, (field, is_list, values[name]))
        if field == "func"
        else setting_of(field, is_list, values[name])
        for name, (field, is_list) in attr_layout(signature).items()
        if values.get(name) is not None
    }


def _described(field: str | None, is_list: bool) -> str:
    name = KINDS.get(field or "", "")
    return f"a list({name})" if is_list else f"of type {name}"


def checked(signature: Signature, settings: Settings) -> dict[str, Any]:
    """The values of the attributes that the op has. TensorFlow passes over the others too."""
    layout, values = attr_layout(signature), {}
    for name, setting in settings:
        field, is_list, value = _each(TensorShape, setting) if setting[0] == "shape" else setting
        if name not in layout:
            if not name.startswith("_"):
                log(f"{signature.name} has no attribute {name}.")
        elif layout[name] == (field, is_list) or (is_list and layout[name][1] and not value):
            values[name] = value
        else:
            raise InvalidArgumentError(
                f"{signature.name}'s attribute {name} must be {_described(*layout[name])}, "
                f"but is {_described(field, is_list)}."
            )
    return values


def inferred(
    signature: Signature, given: Attrs, dtypes: Sequence[DType], lists: Mapping[int, int]
) -> dict[str, Any]:
    """The given attributes, and those that describe the inputs so far.

    lists: the length of each list that was added as one, by the position of its first tensor.
    Any other list has the length that an attribute gives, or else takes all the spare inputs.
    """
    attrs, start = dict(given), 0
    for place, arg in enumerate(signature.inputs):
        if arg.count is None or (arg.count or arg.type) in attrs:
            length = arg.length(attrs)
        elif start in lists or start < len(dtypes):
            spare = len(dtypes) - start - len(signature.inputs[place + 1 :])
            length = lists.get(start, max(spare, 0))
        else:
            break
        own = dtypes[start : start + length]
        if arg.count:
            attrs.setdefault(arg.count, length)
        if not arg.fixed and (own or arg.count == ""):
            attrs.setdefault(arg.type, tuple(own) if arg.count == "" else own[0])
        start += length
    return attrs


def length_of(signature: Signature, arg: Arg, attrs: Attrs) -> int:
    if arg.count is not None and (name := arg.count or arg.type) not in attrs:
        raise NotFoundError(f"{signature.name} needs the attribute {name}, which has not been set.")
    if not 0 <= (length := arg.length(attrs)) <= MOST_TENSORS:
        raise InvalidArgumentError(f"{signature.name} cannot have {length} tensors in {arg.name}.")
    return length


def is_seeded(attrs: Attrs) -> bool:
    return "_stream" in attrs and bool(attrs["seed"] or attrs["seed2"])


class Plan(NamedTuple):
    attrs: Attrs
    output_count: int
    # Whether the context has a part in the call: it names functions, a shared resource or seeds.
    needs_context: bool


@lru_cache(maxsize=1024)
def plan(
    signature: Signature,
    settings: tuple[tuple[str, Setting], ...],
    dtypes: tuple[DType, ...],
    lists: tuple[tuple[int, int], ...],
) -> Plan:
    """Checks a call, and completes its attributes."""
    found = signature.defaults | inferred(
        signature, checked(signature, settings), dtypes, dict(lists)
    )
    lengths = {arg.count or arg.type for arg in signature.inputs if arg.count is not None}
    if missing := lengths - found.keys():
        raise InvalidArgumentError(f"{signature.name} needs a list of {min(missing)} inputs.")
    needed = sum(length_of(signature, arg, found) for arg in signature.inputs)
    if needed != len(dtypes):
        raise InvalidArgumentError(f"{signature.name} needs {needed} inputs, not {len(dtypes)}.")
    for name in sorted(signature.declared.keys() - found.keys()):
        of_output = any(name in (arg.type, arg.count) for arg in signature.outputs)
        raise (NotFoundError if of_output else InvalidArgumentError)(
            f"{signature.name} needs the attribute {name}, which has not been set."
        )
    signature.type_attrs(dtypes, found)
    attrs = {name: found[name] for name in (*signature.declared, *lengths)}
    holds_graphs = any("FuncGraph" in text for text in signature.declared.values())
    return Plan(
        attrs,
        sum(length_of(signature, arg, attrs) for arg in signature.outputs),
        holds_graphs or bool(attrs.get("shared_name")) or is_seeded(attrs),
    )
