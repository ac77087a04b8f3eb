"""Ops between serialised protobuf messages of any type, and a tensor for each of their fields."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import DataLossError, InvalidArgumentError
from headrace.core.op import host_op
from headrace.core.rows import lengths_of_all, longest, padded
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, merge_dims
from headrace.ops.text import items, packed, raw


def _check_count(field_names: Sequence[str], others: Sequence[Any]) -> None:
    if len(field_names) != len(others):
        raise InvalidArgumentError(f"There are {len(others)} tensors for the fields {field_names}.")


@host_op("DecodeProtoV2(bytes: string) -> sizes: int32, values: *output_types")
def decode_proto(
    records: Array,
    *,
    message_type: str,
    field_names: tuple[str, ...],
    output_types: tuple[DType, ...],
    descriptor_source: str = "local://",
    message_format: str = "binary",
    sanitize: bool = False,
) -> tuple[Array, list[Array]]:
    """How many values each field has, and those values, padded with the field's default.

    Every message is parsed whole, which is all that `sanitize` asks for.
    """
    from google.protobuf import text_format

    from headrace.formats import reflection

    kind = reflection.find_class(message_type, raw(descriptor_source))
    try:
        messages = [
            text_format.Parse(data, kind())
            if message_format == "text"
            else reflection.parse(kind, data)
            for data in records.flat
        ]
    except text_format.ParseError as error:
        raise DataLossError(f"A record is not the text of a {message_type}: {error}") from None
    sizes, outputs = np.zeros((len(messages), len(field_names)), np.int32), []
    for place, (name, dtype) in enumerate(zip(field_names, output_types, strict=True)):
        field = reflection.find_field(kind, name, dtype)
        rows = reflection.values_of(messages, field)
        sizes[:, place] = counts = lengths_of_all(rows)
        # Unsigned numbers wrap around in signed dtypes.
        wide = np.uint64 if reflection.is_unsigned(field) else dtype.numpy
        values = packed(chain.from_iterable(rows), dtype=wide)
        width, default = max(longest(counts), 1), reflection.default_of(field)
        outputs.append(padded(values, counts, width, default).reshape(*records.shape, width))
    return sizes.reshape(*records.shape, len(field_names)), outputs


@decode_proto.without_gradient().shape
def _decode_proto_shape(
    records: Spec,
    *,
    field_names: tuple[str, ...],
    output_types: tuple[DType, ...],
    message_format: str,
    **_: Any,
) -> tuple[Dims | None, list[Dims | None]]:
    _check_count(field_names, output_types)
    if message_format not in ("binary", "text"):
        raise InvalidArgumentError(f'message_format is "binary" or "text", not {message_format!r}.')
    if records.dims is None:
        return None, [None] * len(field_names)
    return (*records.dims, len(field_names)), [(*records.dims, UNKNOWN)] * len(field_names)


@host_op("EncodeProto(sizes: int32, values: *Tinput_types) -> bytes: string")
def encode_proto(
    sizes: Array,
    values: Sequence[Array],
    *,
    field_names: tuple[str, ...],
    message_type: str,
    descriptor_source: str = "local://",
) -> Array:
    """Serialised messages, whose fields have the first `sizes` of their values."""
    from google.protobuf.message import DecodeError

    from headrace.formats import reflection

    kind = reflection.find_class(message_type, raw(descriptor_source))
    messages = [kind() for _ in range(math.prod(sizes.shape[:-1]))]
    columns = sizes.reshape(len(messages), len(field_names)).T.tolist()
    for name, array, counts in zip(field_names, values, columns, strict=True):
        field, width = reflection.find_field(kind, name, as_dtype(array.dtype)), array.shape[-1]
        if counts and not 0 <= min(counts) <= max(counts) <= width:
            raise InvalidArgumentError(f"{name} has {width} values, but sizes {np.array(counts)}.")
        flat = items(array)
        rows = [flat[row * width : row * width + count] for row, count in enumerate(counts)]
        try:
            reflection.set_values(messages, field, rows)
        except DecodeError:
            raise InvalidArgumentError(f"A value of {name} is not a serialised message.") from None
    return packed(map(kind.SerializePartialToString, messages), sizes.shape[:-1])


@encode_proto.without_gradient().shape
def _encode_proto_shape(
    sizes: Spec, values: Sequence[Spec], *, field_names: tuple[str, ...], **_: Any
) -> Dims | None:
    _check_count(field_names, values)
    batch = None
    for spec in sizes, *values:
        dims = spec.ranked_at_least(1, "Each input of EncodeProto")
        batch = merge_dims(batch, dims and dims[:-1], "But for their last axes, sizes and values")
    merge_dims(sizes.dims and sizes.dims[-1:], (len(field_names),), "A row of sizes and the fields")
    return batch
