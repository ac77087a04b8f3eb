"""Ops that join, split, trim and convert strings."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import repeat
from operator import itemgetter
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import BOOL, INDEX, INEXACT, NUMBERS, STRING, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.rows import (
    as_indices,
    checked_lengths,
    lengths_of,
    lengths_of_all,
    longest,
    nested_coordinates,
    rows_of,
    splits_of,
)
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
from headrace.ops.coordinates import check_indices
from headrace.ops.text import items, mapped, packed, raw, text_op

_UNITS = ("BYTE", "UTF8_CHAR")
_PARSED = INDEX | {dtypes.float32, dtypes.float64, dtypes.uint32, dtypes.uint64}
# From this many decimals, NumPy reads them together sooner than Python does singly.
_MANY = 400
_POWERS_OF_TEN = 10 ** np.arange(16, dtype=np.int64)
_SINGLE_BYTES = packed(bytes([code]) for code in range(256))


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
        return _printed(raw(f"%{fill}{field}d"), x)
    digits = f".{precision}" if precision >= 0 else ""
    template = raw(f"%{fill}{field}{digits}{'g' if shortest else 'e' if scientific else 'f'}")
    if x.dtype.kind == "c":
        pairs = zip(*(items(_printed(template, part)) for part in (x.real, x.imag)), strict=True)
        return packed(map(b"(%s,%s)".__mod__, pairs), x.shape)
    return _printed(template, x)


def _printed(template: bytes, x: Array) -> Array:
    lines = (template + b"\n") * x.size % tuple(items(x))
    texts = packed(lines.splitlines(), x.shape)
    if template.startswith(b"%0") and (special := ~np.isfinite(x)).any():
        # Python pads "inf" and "nan" with zeros, and C does not.
        texts[special] = _printed(template.replace(b"%0", b"%"), x[special])
    return texts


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
    if out_type.is_floating and x.size >= _MANY and (values := _decimals(items(x))) is not None:
        return values.astype(out_type.numpy).reshape(x.shape)
    parsers: list[Callable[[bytes], Any]] = [float, _parse_float] if out_type.is_floating else [int]
    # Python's own literals may have underscores.
    for parse in () if b"_" in b"".join(items(x)) else parsers:
        with suppress(ValueError, OverflowError):
            return mapped(parse, x, out_type.numpy)
    culprit = next(text for text in items(x) if not _spells(text, parsers[-1], out_type))
    raise InvalidArgumentError(f"The string {culprit!r:.200} is not a valid {out_type.name}.")


def _decimals(texts: list[bytes]) -> Array | None:
    """The numbers, if each is 1 to 15 digits with at most a minus and a point, or else None.

    Such digits and powers of ten are exact as floats, so one division rounds as `float` does.
    """
    text = b" ".join([*texts, b""])
    codes = np.frombuffer(text, np.uint8)
    (ends,), (points,) = (codes == ord(" ")).nonzero(), (codes == ord(".")).nonzero()
    starts, owners = np.append(0, ends[:-1] + 1), ends.searchsorted(points)
    is_negative, point_counts = codes[starts] == ord("-"), np.bincount(owners, minlength=len(ends))
    digits = ends - starts - is_negative - point_counts
    is_plain = len(ends) == len(texts) and digits.sum() == np.count_nonzero(codes - ord("0") < 10)
    if not is_plain or point_counts.max() > 1 or digits.min() < 1 or digits.max() > 15:
        return None
    divisors = 1.0 - 2.0 * is_negative
    divisors[owners] *= _POWERS_OF_TEN[ends[owners] - points - 1]
    return np.fromstring(text.translate(None, b"-."), np.int64, sep=" ") / divisors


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
    texts = items(x)
    (continuations,) = (np.frombuffer(b"".join(texts), np.int8) < -0x40).nonzero()
    splits = splits_of(lengths_of_all(texts))
    return lengths_of(splits - continuations.searchsorted(splits)).reshape(x.shape)


@text_op("StringLower(input: string) -> output: string")
def string_lower(x: Array, *, encoding: str = "") -> Array:
    """Lowers the case of ASCII letters, or of all letters if the encoding is "utf-8"."""
    check_choice(encoding, ("", "utf-8"), "StringLower's encoding")
    return _recased(str.lower, x) if encoding else mapped(bytes.lower, x)


@text_op("StringUpper(input: string) -> output: string")
def string_upper(x: Array, *, encoding: str = "") -> Array:
    """Raises the case of ASCII letters, or of all letters if the encoding is "utf-8"."""
    check_choice(encoding, ("", "utf-8"), "StringUpper's encoding")
    return _recased(str.upper, x) if encoding else mapped(bytes.upper, x)


def _recased(change: Callable[[str], str], x: Array) -> Array:
    texts = map(bytes.decode, items(x), repeat("utf-8"), repeat("replace"))
    return packed(map(str.encode, map(change, texts)), x.shape)


@text_op("StringStrip(input: string) -> output: string")
def string_strip(x: Array) -> Array:
    """Removes ASCII white space from both ends."""
    return mapped(bytes.strip, x)


@text_op("Substr(input: string, pos: T, len: T) -> output: string", T=INDEX)
def substr(x: Array, pos: Array, length: Array, *, unit: str = "BYTE") -> Array:
    """`length` units from `pos`, which counts from the end if it is negative."""
    if unit == "BYTE" and not pos.ndim and x.size:
        texts, start, count = items(x), int(pos), int(length)
        if not start or abs(start) <= min(map(len, texts)):
            end = None if count < 0 or start < 0 <= start + count else start + count
            return packed(map(itemgetter(slice(start, end)), texts), x.shape)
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
    shape = max([x.shape for x in inputs], default=())
    columns = [items(x) if x.ndim else [x.item()] * math.prod(shape) for x in inputs] or [[b""]]
    return packed(map(raw(separator).join, zip(*columns, strict=True)), shape)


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
    rows = x.transpose([axis for axis in range(x.ndim) if axis not in reduced] + reduced[::-1])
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
    check_indices(ids, int(count), "UnsortedSegmentJoin")
    inner = x.shape[ids.ndim :]
    width = math.prod(inner)
    places = (ids.reshape(-1, 1).astype(np.int64) * width + np.arange(width)).ravel()
    splits = splits_of(np.bincount(places, minlength=int(count) * width))
    groups = rows_of(items(x.ravel()[places.argsort(kind="stable")]), splits)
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
    texts, stops = items(x), delimiter.item()
    if not stops:
        codes = np.frombuffer(b"".join(texts), np.uint8)
        return _sparse(_SINGLE_BYTES.take(codes), lengths_of_all(texts))
    if len(stops) > 1:
        texts = list(
            map(bytes.translate, texts, repeat(bytes.maketrans(stops, stops[:1] * len(stops))))
        )
    tokens, counts = _flattened(text.split(stops[:1]) if text else () for text in texts)
    if not skip_empty:
        return _sparse(tokens, counts)
    (kept,) = tokens.nonzero()
    return _sparse(tokens[kept], lengths_of(kept.searchsorted(splits_of(counts))))


@text_op(f"StringSplitV2(input: string, sep: string) -> {_SPARSE}")
def string_split_v2(x: Array, sep: Array, *, maxsplit: int = -1) -> tuple[Array, ...]:
    """Python's split. An empty separator stands for any run of white space."""
    rows = map(bytes.split, items(x), repeat(sep.item() or None), repeat(maxsplit))
    return _sparse(*_flattened(rows))


def _flattened(rows: Iterable[Sequence[bytes]]) -> tuple[Array, Array]:
    """The tokens, and how many each row has. Keeping the rows would wake the garbage collector."""
    tokens: list[bytes] = []
    counts = []
    for row in rows:
        tokens += row
        counts.append(len(row))
    return packed(tokens), packed(counts, dtype=np.int64)


def _sparse(tokens: Array, counts: Array) -> tuple[Array, ...]:
    coordinates, shape = nested_coordinates([counts])
    return as_indices(coordinates), tokens, np.array(shape)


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
    most = longest(checked_lengths(splits, len(data), "StringNGrams"))
    join, left, right = raw(separator).join, [raw(left_pad)], [raw(right_pad)]
    plans = []
    for width in ngram_widths:
        margin = width - 1 if pad_width < 0 else min(pad_width, width - 1)
        if width <= most + 2 * margin:
            plans.append((left * margin, right * margin, [slice(n, None) for n in range(width)]))
    grams: list[bytes] = []
    ends = [0]
    for row in rows_of(items(data), splits):
        for before, after, shifts in plans:
            grams += map(join, zip(*map((before + row + after).__getitem__, shifts)))  # noqa: B905
        if preserve_short_sequences and row and len(grams) == ends[-1]:
            grams.append(join(left * pad_width + row + right * pad_width))
        ends.append(len(grams))
    return packed(grams), np.array(ends)


@string_n_grams.shape
def _n_grams_shape(
    data: Spec, splits: Spec, *, ngram_widths: tuple[int, ...], **_: Any
) -> tuple[Dims, Dims]:
    if any(width < 1 for width in ngram_widths):
        raise InvalidArgumentError(f"StringNGrams needs widths of 1 or more, not {ngram_widths}.")
    data.ranked(1, "StringNGrams's data")
    return (UNKNOWN,), splits.ranked(1, "StringNGrams's data_splits")
