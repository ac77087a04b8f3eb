"""Ops that turn strings of CSV, raw bytes, compressed data or TensorProtos into tensors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import BOOL, NUMBERS, DType, as_dtype
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import host_op
from headrace.core.spec import UNKNOWN, Array, Dims, Spec
from headrace.formats import compression, delimited
from headrace.ops import strings
from headrace.ops.text import items, packed, raw

_CSV_TYPES = (dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64, dtypes.string)
_RAW_TYPES = (NUMBERS | BOOL) - {dtypes.uint32, dtypes.uint64}


@host_op("DecodeCSV(records: string, record_defaults: *OUT_TYPE) -> output: *OUT_TYPE")
def decode_csv(
    records: Array,
    defaults: Sequence[Array],
    *,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: tuple[int, ...] = (),
) -> list[Array]:
    """A tensor for each column. An empty default makes its column required."""
    lines, delimiter = items(records), raw(field_delim)
    places = select_cols or range(len(defaults))
    width = places[-1] + 1
    count = lines[0].count(delimiter) + 1 if select_cols and lines else width
    columns: Sequence[Sequence[bytes]] | None
    if (columns := delimited.plain_columns(lines, delimiter, max(count, width))) is None:
        limit = width if select_cols else None
        rows = delimited.split_records(lines, delimiter, use_quote_delim, limit)
        for line, row in zip(lines, rows, strict=True):
            if len(row) < width or (len(row) > width and not select_cols):
                raise InvalidArgumentError(
                    f"The CSV record {line!r:.200} should have {width} fields separated by "
                    f"{field_delim!r}, but has {len(row)}."
                )
        columns = list(zip(*rows, strict=False)) or [()] * width
    return [
        _csv_column(columns[place], default, raw(na_value), place).reshape(records.shape)
        for default, place in zip(defaults, places, strict=True)
    ]


def _csv_column(fields: Sequence[bytes], default: Array, na_value: bytes, place: int) -> Array:
    """The values of one column, with its default for the fields that are missing."""
    if all(fields) and not (na_value and na_value in fields):
        return _converted(packed(fields), default, place)
    texts = packed(fields)
    given = texts.astype(bool) & (texts != packed([na_value]))
    if not default.size:
        raise InvalidArgumentError(
            f"Field {place} is missing from CSV record {given.argmin()}, and has no default."
        )
    result = default.repeat(len(texts))
    result[given] = _converted(texts[given], default, place)
    return result


def _converted(texts: Array, like: Array, place: int) -> Array:
    try:
        return texts if like.dtype == object else strings.parsed(texts, as_dtype(like.dtype))
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"In field {place} of a CSV record: {error}") from None


@decode_csv.without_gradient().shape
def _decode_csv_shape(
    records: Spec,
    defaults: Sequence[Spec],
    *,
    field_delim: str,
    select_cols: tuple[int, ...],
    **_: Any,
) -> list[Dims | None]:
    if len(raw(field_delim)) != 1:
        raise InvalidArgumentError(f"field_delim must be one byte, not {field_delim!r}.")
    if not defaults or len(select_cols) not in (0, len(defaults)):
        raise InvalidArgumentError(
            f"DecodeCSV needs a default for each column, but has {len(defaults)}, "
            f"and select_cols is {select_cols}."
        )
    if any(a >= b for a, b in pairwise((-1, *select_cols))):
        raise InvalidArgumentError(f"select_cols must rise from 0 or more, unlike {select_cols}.")
    for default in defaults:
        if default.dtype not in _CSV_TYPES or (default.rank or 0) > 1 or default.size > 1:
            raise InvalidArgumentError(
                "A column's default is at most one float32, float64, int32, int64 or string, "
                f"not {default.dtype.name} of shape {default.shape}."
            )
    return [records.dims] * len(defaults)


def _reinterpreted(texts: Array, length: int, out_type: DType, little_endian: bool) -> Array:
    """The strings, cut or padded with zeros to a length, as rows of numbers."""
    shape = (*texts.shape, _element_count(length, out_type))
    if not length:
        return np.empty(shape, out_type.numpy)
    data = texts.ravel().astype(f"S{length}")
    if out_type.is_bool:
        return data.view(np.uint8).reshape(shape) != 0
    if not little_endian:
        data = data.view(f"u{out_type.real_dtype.size}").byteswap()
    return data.view(out_type.numpy).reshape(shape)


def _element_count(length: int, out_type: DType) -> int:
    if length % out_type.size:
        raise InvalidArgumentError(
            f"{length} bytes are not a whole number of {out_type.name}, of {out_type.size} each."
        )
    return length // out_type.size


@host_op("DecodeRaw(bytes: string) -> output: out_type", out_type=_RAW_TYPES)
def decode_raw(texts: Array, *, out_type: DType, little_endian: bool = True) -> Array:
    """The bytes of each string, as a vector of numbers."""
    length, *others = sorted(set(map(len, items(texts)))) or [0]
    if others:
        raise InvalidArgumentError(
            f"DecodeRaw needs strings of one length, but some have {length} bytes and some "
            f"{others[-1]}. Pass fixed_length to pad or cut them."
        )
    return _reinterpreted(texts, length, out_type, little_endian)


@decode_raw.without_gradient().shape
def _decode_raw_shape(texts: Spec, **_: Any) -> Dims | None:
    return None if texts.dims is None else (*texts.dims, UNKNOWN)


@host_op(
    "DecodePaddedRaw(input_bytes: string, fixed_length: int32) -> output: out_type",
    out_type=_RAW_TYPES - BOOL - dtypes.COMPLEX,
)
def decode_padded_raw(
    texts: Array, fixed_length: Array, *, out_type: DType, little_endian: bool = True
) -> Array:
    """Like DecodeRaw, once each string has been cut, or padded with zeros, to a length."""
    return _reinterpreted(texts, int(fixed_length), out_type, little_endian)


@decode_padded_raw.without_gradient().shape
def _decode_padded_raw_shape(
    texts: Spec, fixed_length: Spec, *, out_type: DType, **_: Any
) -> Dims | None:
    fixed_length.ranked(0, "DecodePaddedRaw's fixed_length")
    count = UNKNOWN
    if length := fixed_length.ints():
        if length[0] <= 0:
            raise InvalidArgumentError(f"fixed_length must be positive, not {length[0]}.")
        count = _element_count(length[0], out_type)
    return None if texts.dims is None else (*texts.dims, count)


@host_op("DecodeCompressed(bytes: string) -> output: string")
def decode_compressed(texts: Array, *, compression_type: str = "") -> Array:
    """Each string, decompressed."""
    if not compression_type:
        return texts
    return np.frompyfunc(lambda text: compression.decompress(text, compression_type), 1, 1)(texts)


@decode_compressed.without_gradient().shape
def _decode_compressed_shape(texts: Spec, *, compression_type: str) -> Dims | None:
    compression.checked(compression_type)
    return texts.dims


@host_op("SerializeTensor(tensor: T) -> serialized: string")
def serialize_tensor(tensor: Array) -> Array:
    """The tensor as a serialised TensorProto."""
    from headrace.formats.tensors import pack_tensor

    return np.array(pack_tensor(tensor).SerializeToString(), object)


@serialize_tensor.without_gradient().shape
def _serialize_tensor_shape(tensor: Spec) -> Dims:
    if tensor.dtype in (dtypes.resource, dtypes.variant):
        raise InvalidArgumentError(f"A {tensor.dtype.name} tensor cannot be serialised.")
    return ()


@host_op("ParseTensor(serialized: string) -> output: out_type")
def parse_tensor(serialized: Array, *, out_type: DType) -> Array:
    """The tensor that a serialised TensorProto holds."""
    return parsed_tensor(serialized.item(), out_type)


def parsed_tensor(data: bytes, out_type: DType) -> Array:
    from google.protobuf.message import DecodeError

    from headrace.formats.tensors import TensorProto, decode_dtype, decode_tensor

    try:
        proto = TensorProto.FromString(data)
    except DecodeError:
        raise InvalidArgumentError(f"{data!r:.80} is not a serialised tensor.") from None
    if (dtype := decode_dtype(proto.dtype)) is not out_type:
        raise InvalidArgumentError(f"The serialised tensor is {dtype.name}, not {out_type.name}.")
    return decode_tensor(proto)


@parse_tensor.without_gradient().shape
def _parse_tensor_shape(serialized: Spec, *, out_type: DType) -> None:
    serialized.ranked(0, "ParseTensor's input")
