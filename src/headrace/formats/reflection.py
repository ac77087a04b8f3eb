"""Finding a protobuf message type by name, and treating any of its fields as a list of values."""

from __future__ import annotations

import pkgutil
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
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


def is_unsigned(field: Any) -> bool:
    return field.cpp_type in _UNSIGNED_BITS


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


def values_of(messages: Sequence[Message], field: Any) -> list[list[Any]]:
    """For each message none, one or many. A message in a field is given as its bytes."""
    values = map(attrgetter(name := field.name), messages)
    if _is_map(field):
        rows = [[x.GetEntryClass()(key=key, value=x[key]) for key in x] for x in values]
    elif _is_repeated(field):
        rows = [x[:] for x in values]
    elif field.has_presence:
        rows = [[x] * m.HasField(name) for m, x in zip(messages, values, strict=True)]
    else:
        default = field.default_value
        rows = [[x] * (x != default) for x in values]
    if dtypes.string in _DTYPES[field.cpp_type]:
        return [list(map(_plain, row)) for row in rows]
    return rows


def set_values(messages: Sequence[Message], field: Any, rows: Sequence[list[Any]]) -> None:
    """Undoes `values_of`. A field that is not repeated takes the first value."""
    name, is_repeated = field.name, _is_repeated(field)
    if bits := _UNSIGNED_BITS.get(field.cpp_type):
        rows = [[value % (1 << bits) for value in row] for row in rows]
    pairs = zip(messages, rows, strict=True)
    if field.message_type is not None:
        # Merging its wire form serves single, repeated and map fields alike.
        tag = _varint(field.number << 3 | 2)
        for message, row in pairs:
            for value in row if is_repeated else row[:1]:
                message.MergeFromString(tag + _varint(len(value)) + value)
        return
    for message, row in pairs:
        if is_repeated:
            getattr(message, name).extend(row)
        elif row:
            setattr(message, name, row[0])


def _varint(number: int) -> bytes:
    low, high = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + _varint(high) if high else bytes([low])
