"""Ops that join, split, trim and convert strings."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import BOOL, INDEX, INEXACT, NUMBERS, STRING, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.spec import (
    UNKNOWN,
    Array,
    Dims,
    Spec,
    as_axis,
    as_shape,
    broadcast_dims,
    merge_dims,
    unknown_dims,
)
from headrace.ops.arguments import check_choice, scalar_of, slice_dims
from headrace.ops.text import items, mapped, packed, raw, rows_of, splits_of, text_op

_UNITS = ("BYTE", "UTF8_CHAR")
_PARSED = INDEX | {dtypes.float32, dtypes.float64, dtypes.uint32, dtypes.uint64}
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


@text_op("AsString(input: T) -> output: string", T=NUMBERS | BOOL | STRING)
def as_string(
    x: Array,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
) -> Array:
    """Each element as printf would write it. `fill` is one of printf's flags."""
    field = str(width) if width > 0 else ""
    if x.dtype.kind == "b":
        return np.array([b"false", b"true"], object)[x.astype(int)]
    if x.dtype.kind == "O":
        return mapped(lambda text: text.rjust(width), x)
    if x.dtype.kind in "iu":
        return mapped(raw(f"%{fill}{field}d").__mod__, x)
    digits = f".{precision}" if precision >= 0 else ""
    template = raw(f"%{fill}{field}{digits}{'g' if shortest else 'e' if scientific else 'f'}")
    # Python pads "inf" and "nan" with zeros, and C does not.
    unpadded = template.replace(b"%0", b"%")

    def written(value: float) -> bytes:
        return (template if math.isfinite(value) else unpadded) % value

    if x.dtype.kind == "c":
        return mapped(lambda z: b"(%s,%s)" % (written(z.real), written(z.imag)), x)
    return mapped(written, x.astype(np.float64))


@as_string.shape
def _as_string_shape(
    x: Spec, *, precision: int, scientific: bool, shortest: bool, width: int, fill: str
) -> Dims | None:
    check_choice(fill, ("", " ", "+", "-", "0", "#"), "AsString's fill")
    if scientific and shortest:
        raise InvalidArgumentError("AsString cannot be both scientific and shortest.")
    if x.dtype not in INEXACT and (scientific or shortest or precision >= 0):
        raise InvalidArgumentError(
            f"AsString takes precision, scientific and shortest for floats, not {x.dtype.name}."
        )
    return x.dims


@text_op("StringToNumber(string_tensor: string) -> output: out_type", out_type=_PARSED)
def string_to_number(x: Array, *, out_type: DType = dtypes.float32) -> Array:
    """The number that each string spells. Space around it is ignored."""
    return parsed(x, out_type)


def parsed(x: Array, out_type: DType) -> Array:
    parse: Callable[[bytes], Any] = _parse_float if out_type.is_floating else int
    try:
        # Python's own literals may have underscores.
        if b"_" not in b"".join(items(x)):
            return mapped(parse, x, out_type.numpy)
    except (ValueError, OverflowError):
        pass
    culprit = next(text for text in items(x) if not _spells(text, parse, out_type))
    raise InvalidArgumentError(f"The string {culprit!r:.200} is not a valid {out_type.name}.")


def _parse_float(text: bytes) -> float:
    try:
        return float(text)
    except ValueError:
        if b"0x" not in text.lower():
            raise
        return float.fromhex(text.decode())


def _spells(text: bytes, parse: Callable[[bytes], Any], dtype: DType) -> bool:
    try:
        packed([parse(text)], dtype=dtype.numpy)
    except (ValueError, OverflowError):
        return False
    return b"_" not in text


@text_op("StringLength(input: string) -> output: int32")
def string_length(x: Array, *, unit: str = "BYTE") -> Array:
    """The number of bytes or characters in each string."""
    check_choice(unit, _UNITS, "StringLength's unit")
    if unit == "BYTE":
        return mapped(len, x, np.int32)
    return mapped(lambda text: len(text.translate(None, _CONTINUATION_BYTES)), x, np.int32)


@text_op("StringLower(input: string) -> output: string")
def string_lower(x: Array, *, encoding: str = "") -> Array:
    """Lowers the case of ASCII letters, or of all letters if the encoding is "utf-8"."""
    check_choice(encoding, ("", "utf-8"), "StringLower's encoding")
    return mapped(partial(_recased, str.lower) if encoding else bytes.lower, x)


@text_op("StringUpper(input: string) -> output: string")
def string_upper(x: Array, *, encoding: str = "") -> Array:
    """Raises the case of ASCII letters, or of all letters if the encoding is "utf-8"."""
    check_choice(encoding, ("", "utf-8"), "StringUpper's encoding")
    return mapped(partial(_recased, str.upper) if encoding else bytes.upper, x)


def _recased(change: Callable[[str], str], text: bytes) -> bytes:
    return change(text.decode(errors="replace")).encode()


@text_op("StringStrip(input: string) -> output: string")
def string_strip(x: Array) -> Array:
    """Removes ASCII white space from both ends."""
    return mapped(bytes.strip, x)


@text_op("Substr(input: string, pos: T, len: T) -> output: string", T=INDEX)
def substr(x: Array, pos: Array, length: Array, *, unit: str = "BYTE") -> Array:
    """`length` units from `pos`, which counts from the end if it is negative."""
    arrays = np.broadcast_arrays(x, pos, length)
    cut = _bytes_at if unit == "BYTE" else _characters_at
    return packed(map(cut, *map(items, arrays)), arrays[0].shape)


def _bytes_at(text: Any, start: int, length: int) -> Any:
    if abs(start) > len(text):
        raise InvalidArgumentError(f"Substr's position {start} is outside {text!r:.200}.")
    return text[start:] if length < 0 else text[start:][:length]


def _characters_at(text: bytes, start: int, length: int) -> bytes:
    return raw(_bytes_at(text.decode(errors="surrogateescape"), start, max(length, 0)))


@substr.shape
def _substr_shape(x: Spec, pos: Spec, length: Spec, *, unit: str) -> Dims | None:
    check_choice(unit, _UNITS, "Substr's unit")
    return broadcast_dims("Substr", x.dims, merge_dims(pos.dims, length.dims, "Substr's pos, len"))


@text_op("StringJoin(inputs: N*string) -> output: string")
def string_join(inputs: Sequence[Array], *, separator: str = "") -> Array:
    """Joins the inputs place by place. A scalar goes into every place."""
    arrays = np.broadcast_arrays(*inputs)
    joined = map(raw(separator).join, zip(*map(items, arrays), strict=True))
    return packed(joined, arrays[0].shape) if arrays else np.array(b"", object)


@string_join.shape
def _string_join_shape(inputs: Sequence[Spec], *, separator: str) -> Dims | None:
    dims = None
    for x in inputs:
        dims = merge_dims(dims, x.dims or None, "StringJoin's inputs, other than scalars,")
    return () if all(x.rank == 0 for x in inputs) else dims


@text_op("ReduceJoin(inputs: string, reduction_indices: int32) -> output: string")
def reduce_join(x: Array, axes: Array, *, keep_dims: bool = False, separator: str = "") -> Array:
    """Joins along the axes, one after another in the order given."""
    reduced = [axis % x.ndim for axis in items(axes)]
    shape = _reduced_dims(x.shape, reduced, keep_dims)
    rows = np.moveaxis(x, reduced, range(-1, -len(reduced) - 1, -1))
    rows = rows.reshape(math.prod(shape), math.prod(x.shape[axis] for axis in reduced))
    return packed(map(raw(separator).join, rows.tolist()), shape)


def _reduced_dims(dims: Dims, axes: Sequence[int], keep: bool) -> Dims:
    return tuple(1 if i in axes else size for i, size in enumerate(dims) if keep or i not in axes)


@reduce_join.shape
def _reduce_join_shape(x: Spec, axes: Spec, *, keep_dims: bool, separator: str) -> Dims | None:
    if x.dims is None:
        return None
    if (given := axes.ints()) is None:
        return unknown_dims(len(x.dims)) if keep_dims else None
    reduced = [as_axis(axis, len(x.dims), "ReduceJoin") for axis in given]
    if len(set(reduced)) < len(reduced):
        raise InvalidArgumentError(f"ReduceJoin needs distinct axes, but was given {given}.")
    return _reduced_dims(x.dims, reduced, keep_dims)


@text_op(
    "UnsortedSegmentJoin(inputs: string, segment_ids: Tindices, num_segments: Tnumsegments) "
    "-> output: string",
    Tindices=INDEX,
    Tnumsegments=INDEX,
)
def unsorted_segment_join(x: Array, ids: Array, count: Array, *, separator: str = "") -> Array:
    """Joins the slices that have the same id, in their order."""
    if (outside := (ids < 0) | (ids >= count)).any():
        raise InvalidArgumentError(
            f"UnsortedSegmentJoin needs ids in [0, {count}), but was given {ids[outside][0]}."
        )
    inner = x.shape[ids.ndim :]
    width = math.prod(inner)
    places = (ids.reshape(-1, 1).astype(np.int64) * width + np.arange(width)).ravel()
    splits = splits_of(np.bincount(places, minlength=int(count) * width).tolist())
    groups = rows_of(items(x.ravel()[places.argsort(kind="stable")]), splits, "UnsortedSegmentJoin")
    return packed(map(raw(separator).join, groups), (int(count), *inner))


@unsorted_segment_join.shape
def _segment_join_shape(x: Spec, ids: Spec, count: Spec, *, separator: str) -> Dims | None:
    rows = as_shape([scalar_of(count, "UnsortedSegmentJoin's num_segments")], "UnsortedSegmentJoin")
    inner = slice_dims(x, ids, "UnsortedSegmentJoin")
    return None if inner is None else (*rows, *inner)


_SPARSE = "indices: int64, values: string, shape: int64"


@text_op(f"StringSplit(input: string, delimiter: string) -> {_SPARSE}")
def string_split(x: Array, delimiter: Array, *, skip_empty: bool = True) -> tuple[Array, ...]:
    """Splits at each byte that is in the delimiter or, if that is empty, into single bytes."""
    if not (stops := re.escape(delimiter.item())):
        return _sparse(list(map(re.compile(b"(?s).").findall, items(x))))
    if skip_empty:
        return _sparse(list(map(re.compile(b"[^%s]+" % stops).findall, items(x))))
    split = re.compile(b"[%s]" % stops).split
    return _sparse([split(text) if text else [] for text in items(x)])


@text_op(f"StringSplitV2(input: string, sep: string) -> {_SPARSE}")
def string_split_v2(x: Array, sep: Array, *, maxsplit: int = -1) -> tuple[Array, ...]:
    """Python's split. An empty separator stands for any run of white space."""
    separator = sep.item() or None
    return _sparse([text.split(separator, maxsplit) for text in items(x)])


def _sparse(rows: list[list[bytes]]) -> tuple[Array, ...]:
    lengths = packed(map(len, rows), dtype=np.int64)
    row_ids = np.repeat(np.arange(len(rows)), lengths)
    columns = np.arange(row_ids.size) - (lengths.cumsum() - lengths)[row_ids]
    shape = np.array([len(rows), lengths.max(initial=0)])
    return np.stack([row_ids, columns], axis=1), packed(chain.from_iterable(rows)), shape


@string_split.shape
@string_split_v2.shape
def _split_shape(x: Spec, separator: Spec, **_: Any) -> tuple[Dims, ...]:
    x.ranked(1, "StringSplit's input")
    separator.ranked(0, "StringSplit's separator")
    return (UNKNOWN, 2), (UNKNOWN,), (2,)


@text_op(
    "StringNGrams(data: string, data_splits: Tsplits) -> ngrams: string, ngrams_splits: Tsplits",
    Tsplits=INDEX,
)
def string_n_grams(
    data: Array,
    splits: Array,
    *,
    separator: str,
    ngram_widths: tuple[int, ...],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Array, Array]:
    """The runs of each width within each row. A negative pad_width pads as far as is of use."""
    join, left, right = raw(separator).join, [raw(left_pad)], [raw(right_pad)]

    def runs(row: list[bytes], width: int) -> Any:
        margin = width - 1 if pad_width < 0 else min(pad_width, width - 1)
        padded = left * margin + row + right * margin
        shifted = (padded[start:] for start in range(min(width, len(padded) + 1)))
        return map(join, zip(*shifted, strict=False))

    def grams(row: list[bytes]) -> list[bytes]:
        found = [gram for width in ngram_widths for gram in runs(row, width)]
        if row and not found and preserve_short_sequences:
            return [join(left * pad_width + row + right * pad_width)]
        return found

    rows = list(map(grams, rows_of(items(data), splits, "StringNGrams")))
    return packed(chain.from_iterable(rows)), splits_of(map(len, rows))


@string_n_grams.shape
def _n_grams_shape(
    data: Spec, splits: Spec, *, ngram_widths: tuple[int, ...], **_: Any
) -> tuple[Dims, Dims]:
    if any(width < 1 for width in ngram_widths):
        raise InvalidArgumentError(f"StringNGrams needs widths of 1 or more, not {ngram_widths}.")
    data.ranked(1, "StringNGrams's data")
    return (UNKNOWN,), splits.ranked(1, "StringNGrams's data_splits")
