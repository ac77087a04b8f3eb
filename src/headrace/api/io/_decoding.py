"""From strings to tensors, and back."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from headrace.core.dtypes import as_dtype
from headrace.core.tensor import Tensor
from headrace.ops import decoding, examples, protos
from headrace.ops.text import as_attribute

__all__ = [
    "decode_compressed",
    "decode_csv",
    "decode_json_example",
    "decode_proto",
    "decode_raw",
    "encode_proto",
    "parse_tensor",
    "serialize_tensor",
]


class DecodeProtoV2(NamedTuple):
    sizes: Tensor
    values: list[Tensor]


def decode_csv(
    records: Any,
    record_defaults: Any,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Sequence[int] | None = None,
    name: str | None = None,
) -> list[Tensor]:
    """A tensor for each column of CSV records, of the dtype of that column's default.

    An empty default makes its column required. Line endings and byte-order marks are ignored.
    """
    if select_cols is not None and (
        len(select_cols) != len(record_defaults)
        or any(a >= b for a, b in pairwise((-1, *select_cols)))
    ):
        raise ValueError(
            f"select_cols must be {len(record_defaults)} rising indices of 0 or more, one for "
            f"each default, but is {select_cols}."
        )
    return decoding.decode_csv(
        records,
        record_defaults,
        field_delim=as_attribute(field_delim),
        use_quote_delim=use_quote_delim,
        na_value=as_attribute(na_value),
        select_cols=() if select_cols is None else tuple(map(int, select_cols)),
        name=name,
    )


def decode_raw(
    input_bytes: Any,
    out_type: Any,
    little_endian: bool = True,
    fixed_length: Any = None,
    name: str | None = None,
) -> Tensor:
    """The bytes of each string as a vector, after cutting or padding it to any `fixed_length`."""
    attrs: Any = {"out_type": as_dtype(out_type), "little_endian": little_endian, "name": name}
    if fixed_length is None:
        return decoding.decode_raw(input_bytes, **attrs)
    return decoding.decode_padded_raw(input_bytes, fixed_length, **attrs)


def decode_compressed(bytes: Any, compression_type: str = "", name: str | None = None) -> Tensor:
    """Each string, decompressed from "GZIP" or "ZLIB"."""
    return decoding.decode_compressed(
        bytes, compression_type=as_attribute(compression_type), name=name
    )


def decode_json_example(json_examples: Any, name: str | None = None) -> Tensor:
    """Serialised Examples, from their JSON form."""
    return examples.decode_json_example(json_examples, name=name)


def decode_proto(
    bytes: Any,
    message_type: str,
    field_names: Sequence[str],
    output_types: Sequence[Any],
    descriptor_source: Any = "local://",
    message_format: str = "binary",
    sanitize: bool = False,
    name: str | None = None,
) -> DecodeProtoV2:
    """From serialised messages: how many values each field has, and a padded tensor of them.

    The type is looked up among those imported ("local://"), or in a FileDescriptorSet given by its
    path or as "bytes://" and then its bytes. A field that holds messages gives their bytes.
    """
    outputs = protos.decode_proto(
        bytes,
        message_type=message_type,
        field_names=tuple(field_names),
        output_types=tuple(map(as_dtype, output_types)),
        descriptor_source=as_attribute(descriptor_source),
        message_format=message_format,
        sanitize=sanitize,
        name=name,
    )
    return DecodeProtoV2(*outputs)


def encode_proto(
    sizes: Any,
    values: Sequence[Any],
    field_names: Sequence[str],
    message_type: str,
    descriptor_source: Any = "local://",
    name: str | None = None,
) -> Tensor:
    """Serialised messages, from tensors such as `decode_proto` gives."""
    return protos.encode_proto(
        sizes,
        values,
        field_names=tuple(field_names),
        message_type=message_type,
        descriptor_source=as_attribute(descriptor_source),
        name=name,
    )


def serialize_tensor(tensor: Any, name: str | None = None) -> Tensor:
    """A scalar string from which `parse_tensor` restores the tensor."""
    return decoding.serialize_tensor(tensor, name=name)


def parse_tensor(serialized: Any, out_type: Any, name: str | None = None) -> Tensor:
    """The tensor in a serialised TensorProto, whose dtype must be `out_type`."""
    return decoding.parse_tensor(serialized, out_type=as_dtype(out_type), name=name)
