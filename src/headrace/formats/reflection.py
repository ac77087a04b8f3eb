"""Finding a protobuf message type by name, and treating any of its fields as a list of values."""

from __future__ import annotations

import pkgutil
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import DecodeError

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import DataLossError, InvalidArgumentError
from headrace.formats import filesystem, protos, schemas
from headrace.formats.protos import Message

# The dtypes that may stand for each type of field. Unsigned numbers wrap around in signed dtypes.
_DTYPES = {
    Field.CPPTYPE_BOOL: {dtypes.bool},
    Field.CPPTYPE_DOUBLE: {dtypes.float64},
    Field.CPPTYPE_ENUM: {dtypes.int32},
    Field.CPPTYPE_FLOAT: {dtypes.float32, dtypes.float64},
    Field.CPPTYPE_INT32: {dtypes.int32, dtypes.int64},
    Field.CPPTYPE_INT64: {dtypes.int64},
    Field.CPPTYPE_MESSAGE: {dtypes.string},
    Field.CPPTYPE_STRING: {dtypes.string},
    Field.CPPTYPE_UINT32: {dtypes.uint32, dtypes.uint64, dtypes.int32},
    Field.CPPTYPE_UINT64: {dtypes.uint64, dtypes.int64},
}
_UNSIGNED_BITS = {Field.CPPTYPE_UINT32: 32, Field.CPPTYPE_UINT64: 64}


@lru_cache(maxsize=64)
def find_class(name: str, source: bytes) -> Any:
    """`source` is "local://" for the types that this process has imported, or else a
    FileDescriptorSet: its path, or "bytes://" and then its bytes."""
    if source in (b"", b"local://"):
        pool = descriptor_pool.Default()
        package, _, path = name.partition(".")
        for group in pkgutil.iter_modules(schemas.__path__) if package == "tensorflow" else ():
            with suppress(KeyError):
                return protos.message_class(group.name, path)
    else:
        pool, is_inline = descriptor_pool.DescriptorPool(), source.startswith(b"bytes://")
        data = source.removeprefix(b"bytes://") if is_inline else filesystem.read_bytes(source)
        try:
            for file in descriptor_pb2.FileDescriptorSet.FromString(data).file:
                pool.Add(file)
        except (DecodeError, TypeError) as error:
            raise InvalidArgumentError(f"The descriptor_source is unusable: {error}") from None
    try:
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
    except KeyError:
        raise InvalidArgumentError(f"The descriptor_source has no message type {name}.") from None


def find_field(kind: Any, name: str, dtype: DType) -> Any:
    if (field := kind.DESCRIPTOR.fields_by_name.get(name)) is None:
        raise InvalidArgumentError(f"{kind.DESCRIPTOR.full_name} has no field {name!r}.")
    if dtype not in (allowed := _DTYPES[field.cpp_type]):
        listed = " or ".join(sorted(option.name for option in allowed))
        raise InvalidArgumentError(f"{field.full_name} needs {listed}, not {dtype.name}.")
    return field


def parse(kind: Any, data: bytes) -> Message:
    try:
        return kind.FromString(data)
    except DecodeError:
        name = kind.DESCRIPTOR.full_name
        raise DataLossError(f"{data!r:.80} is not a serialised {name}.") from None


def _is_repeated(field: Any) -> bool:
    return (
        field.is_repeated if hasattr(field, "is_repeated") else field.label == Field.LABEL_REPEATED
    )


def _is_map(field: Any) -> bool:
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode()
    return value.SerializeToString() if hasattr(value, "SerializeToString") else value


def default_of(field: Any) -> Any:
    if _is_repeated(field) or field.message_type is not None:
        return b"" if dtypes.string in _DTYPES[field.cpp_type] else 0
    return _plain(field.default_value)


def values_of(message: Message, field: Any) -> list[Any]:
    """None, one or many. A message is given as its bytes."""
    value = getattr(message, field.name)
    if _is_map(field):
        entry = value.GetEntryClass()
        return [_plain(entry(key=key, value=value[key])) for key in value]
    if _is_repeated(field):
        return list(map(_plain, value))
    is_set = message.HasField(field.name) if field.has_presence else value != field.default_value
    return [_plain(value)] * is_set


def set_values(message: Message, field: Any, values: Sequence[Any]) -> None:
    """Undoes `values_of`. A field that is not repeated takes the first value."""
    for value in values if _is_repeated(field) else values[:1]:
        if field.message_type is not None:
            # Merging its wire form serves single, repeated and map fields alike.
            message.MergeFromString(_varint(field.number << 3 | 2) + _varint(len(value)) + value)
            continue
        if bits := _UNSIGNED_BITS.get(field.cpp_type):
            value %= 1 << bits
        if _is_repeated(field):
            getattr(message, field.name).append(value)
        else:
            setattr(message, field.name, value)


def _varint(number: int) -> bytes:
    low, high = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + _varint(high) if high else bytes([low])
