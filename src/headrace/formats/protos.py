"""Builds protobuf message classes from `formats.schemas`.

They live in a pool of their own, so they work with any recent protobuf runtime, and beside real
TensorFlow's classes of the same names.
"""

from __future__ import annotations

import copyreg
import re
import threading
from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory

# The classes are made at run time, so a type checker knows none of their fields.
Message: TypeAlias = Any

LARGEST_MESSAGE = (1 << 31) - 1

_PACKAGE = "tensorflow"
_FIELD = re.compile(r"(\d+) (\w+) (?:(\w+)->)?([\w.]+)(\[\])?(?: @(\w+))?( unpacked)?")
_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {name.removeprefix("TYPE_").lower(): number for name, number in _Field.Type.items()}
_POOL = descriptor_pool.DescriptorPool()
_POOL.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
_LOCK = threading.RLock()


def message_class(group: str, name: str) -> Any:
    """The class of a message in the schema module `group`."""
    with _LOCK:
        return _classes(group)[name]


@cache
def _classes(group: str) -> dict[str, Any]:
    schema = import_module(f"headrace.formats.schemas.{group}")
    file = descriptor_pb2.FileDescriptorProto(name=group, package=_PACKAGE, syntax="proto3")
    for imported in getattr(schema, "IMPORTS", ()):
        if imported != any_pb2.DESCRIPTOR.name:
            _classes(imported)
        file.dependency.append(imported)
    messages: dict[str, descriptor_pb2.DescriptorProto] = {}
    for path, fields in schema.MESSAGES.items():
        outer, _, name = path.rpartition(".")
        siblings = messages[outer].nested_type if outer else file.message_type
        messages[path] = siblings.add(name=name)
        for field in filter(None, map(str.strip, fields.split(";"))):
            _add_field(messages[path], path, field)
    for path, members in schema.ENUMS.items():
        outer, _, name = path.rpartition(".")
        enum = (messages[outer].enum_type if outer else file.enum_type).add(name=name)
        for label, number in re.findall(r"(\w+)=(\S+)", members):
            enum.value.add(name=label, number=int(number))
    _POOL.AddSerializedFile(file.SerializeToString())
    return {path: _class(group, path) for path in messages}


def _class(group: str, path: str) -> Any:
    made: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"{_PACKAGE}.{path}"))
    copyreg.pickle(made, lambda message: (_parsed, (group, path, message.SerializeToString())))
    return made


def _parsed(group: str, name: str, data: bytes) -> Message:
    return message_class(group, name).FromString(data)


def _add_field(message: descriptor_pb2.DescriptorProto, path: str, text: str) -> None:
    match = _FIELD.fullmatch(text)
    assert match is not None, f"{path} has the malformed field {text!r}."
    number, name, key_type, type_name, repeated, oneof, unpacked = match.groups()
    field = message.field.add(name=name, number=int(number))
    field.label = _Field.LABEL_REPEATED if repeated or key_type else _Field.LABEL_OPTIONAL
    if key_type:
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _add_field(entry, path, f"1 key {key_type}")
        _add_field(entry, path, f"2 value {type_name}")
        type_name = f"{path}.{entry.name}"
    if type_name in _SCALARS:
        field.type = _SCALARS[type_name]
    elif type_name == any_pb2.Any.DESCRIPTOR.full_name:
        field.type_name = f".{type_name}"
    else:
        field.type_name = f".{_PACKAGE}.{type_name}"
    if unpacked:
        field.options.packed = False
    if oneof:
        if all(declared.name != oneof for declared in message.oneof_decl):
            message.oneof_decl.add(name=oneof)
        field.oneof_index = [declared.name for declared in message.oneof_decl].index(oneof)
