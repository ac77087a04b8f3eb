"""Functions that treat each string on its own, and so take ragged tensors as they take dense."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.dtypes import as_dtype
from headrace.core.overloading import elementwise
from headrace.ops import hashing, regex, strings
from headrace.ops.text import as_attribute


@elementwise(1)
def as_string(
    input: Any,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: str | None = None,
) -> Any:
    """Each element as printf's %d, %f, %e (`scientific`) or %g (`shortest`) would write it."""
    return strings.as_string(
        input,
        precision=-1 if precision is None else precision,
        scientific=bool(scientific),
        shortest=bool(shortest),
        width=-1 if width is None else width,
        fill=as_attribute(fill or ""),
        name=name,
    )


@elementwise(1)
def to_number(input: Any, out_type: Any = dtypes.float32, name: str | None = None) -> Any:
    """The number that each string spells."""
    return strings.string_to_number(input, out_type=as_dtype(out_type), name=name)


@elementwise(1)
def length(input: Any, unit: str = "BYTE", name: str | None = None) -> Any:
    """The length of each string, in units of "BYTE" or "UTF8_CHAR"."""
    return strings.string_length(input, unit=unit, name=name)


@elementwise(1)
def lower(input: Any, encoding: str = "", name: str | None = None) -> Any:
    """Lowers the case of ASCII letters, or of all letters if `encoding` is "utf-8"."""
    return strings.string_lower(input, encoding=encoding, name=name)


@elementwise(1)
def upper(input: Any, encoding: str = "", name: str | None = None) -> Any:
    """Raises the case of ASCII letters, or of all letters if `encoding` is "utf-8"."""
    return strings.string_upper(input, encoding=encoding, name=name)


@elementwise(1)
def strip(input: Any, name: str | None = None) -> Any:
    """Removes ASCII white space from both ends of each string."""
    return strings.string_strip(input, name=name)


@elementwise(1)
def substr(input: Any, pos: Any, len: Any, unit: str = "BYTE", name: str | None = None) -> Any:
    """At most `len` units of each string from `pos`, which counts from the end if negative."""
    return strings.substr(input, pos, len, unit=unit, name=name)


@elementwise(1)
def regex_full_match(input: Any, pattern: Any, name: str | None = None) -> Any:
    """Whether a pattern in RE2's syntax matches the whole of each string."""
    if isinstance(pattern, str | bytes):
        return regex.static_regex_full_match(input, pattern=as_attribute(pattern), name=name)
    return regex.regex_full_match(input, pattern, name=name)


@elementwise(1)
def regex_replace(
    input: Any, pattern: Any, rewrite: Any, replace_global: bool = True, name: str | None = None
) -> Any:
    r"""Replaces every match of an RE2 pattern, or the first. In `rewrite`, \1 to \9 are groups."""
    if isinstance(pattern, str | bytes) and isinstance(rewrite, str | bytes):
        pattern, rewrite = as_attribute(pattern), as_attribute(rewrite)
        return regex.static_regex_replace(
            input, pattern=pattern, rewrite=rewrite, replace_global=replace_global, name=name
        )
    return regex.regex_replace(input, pattern, rewrite, replace_global=replace_global, name=name)


@elementwise(1)
def to_hash_bucket(input: Any, num_buckets: int, name: str | None = None) -> Any:
    """A bucket for each string, by MurmurHash. `to_hash_bucket_fast` is faster."""
    return hashing.string_to_hash_bucket(input, num_buckets=int(num_buckets), name=name)


@elementwise(1)
def to_hash_bucket_fast(input: Any, num_buckets: int, name: str | None = None) -> Any:
    """A bucket for each string, by FarmHash."""
    return hashing.string_to_hash_bucket_fast(input, num_buckets=int(num_buckets), name=name)


@elementwise(1)
def to_hash_bucket_strong(
    input: Any, num_buckets: int, key: Sequence[int], name: str | None = None
) -> Any:
    """A bucket for each string, by SipHash, which resists those who lack the two-word `key`."""
    return hashing.string_to_hash_bucket_strong(
        input, num_buckets=int(num_buckets), key=tuple(map(int, key)), name=name
    )


@elementwise(1)
def encode_base64(input: Any, pad: bool = False, name: str | None = None) -> Any:
    """Each string in web-safe base64, which has "-" and "_" for "+" and "/"."""
    return hashing.encode_base64(input, pad=pad, name=name)


@elementwise(1)
def decode_base64(input: Any, name: str | None = None) -> Any:
    """The bytes that each string of web-safe base64, padded or not, stands for."""
    return hashing.decode_base64(input, name=name)
