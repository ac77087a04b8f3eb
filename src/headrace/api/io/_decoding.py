"""From strings to tensors, and back."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from headrace.core.dtypes import as_dtype
from headrace.core.tensor import Tensor
from headrace.ops import decoding, examples

__all__ = [
    "decode_compressed",
    "decode_csv",
    "decode_json_example",
    "decode_raw",
    "parse_tensor",
    "serialize_tensor",
]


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
        field_delim=_text(field_delim),
        use_quote_delim=use_quote_delim,
        na_value=_text(na_value),
        select_cols=() if select_cols is None else tuple(map(int, select_cols)),
        name=name,
    )


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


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
    return decoding.decode_compressed(bytes, compression_type=_text(compression_type), name=name)


def decode_json_example(json_examples: Any, name: str | None = None) -> Tensor:
    """Serialised Examples, from their JSON form."""
    return examples.decode_json_example(json_examples, name=name)


def serialize_tensor(tensor: Any, name: str | None = None) -> Tensor:
    """A scalar string from which `parse_tensor` restores the tensor."""
    return decoding.serialize_tensor(tensor, name=name)


def parse_tensor(serialized: Any, out_type: Any, name: str | None = None) -> Tensor:
    """The tensor in a serialised TensorProto, whose dtype must be `out_type`."""
    return decoding.parse_tensor(serialized, out_type=as_dtype(out_type), name=name)
