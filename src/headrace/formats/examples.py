"""Turns a batch of serialised Examples into a column for each feature.

protobuf makes a Python object for each feature of each record, which costs far more than parsing.
So a batch is walked with NumPy instead, all records in step. That walk knows only the encoding that
protobuf libraries write, and leaves small batches and anything else, damage included, to protobuf.
Records that differ only in their values, as those of fixed-size features do, need just one walk.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.rows import lengths_of, lengths_of_all, ranges, splits_of
from headrace.core.spec import Array

KINDS = {dtypes.string: "bytes_list", dtypes.float32: "float_list", dtypes.int64: "int64_list"}
# The tags of length-delimited fields 1, 2 and 3.
_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A
_TAGS = {dtypes.string: _FIRST, dtypes.float32: _SECOND, dtypes.int64: _THIRD}
_FEWEST_TO_WALK = 24
# The least lengths that take two bytes to write, three, and so on.
_WIDER = 1 << np.arange(7, 35, 7)

Wanted = Sequence[tuple[bytes, DType]]


class Column(NamedTuple):
    """One feature of several records: all its values, how many each has, and which have it."""

    values: Array
    counts: Array
    present: Array


def columns(records: Sequence[bytes], wanted: Wanted) -> list[Column]:
    if len(records) >= _FEWEST_TO_WALK:
        with suppress(_Irregular):
            return _columns_if_alike(records, wanted) or _Batch(records).columns(wanted)
    maps = [example.features.feature for example in _messages("Example", records)]
    return _columns_of_maps(maps, wanted)


def sequence_columns(
    records: Sequence[bytes], context: Wanted, lists: Wanted
) -> tuple[list[Column], list[Column], list[Array]]:
    """Of SequenceExamples: the context, the lists' steps one after another, and how many steps
    each list has in each record, or -1 where it is missing."""
    if len(records) >= _FEWEST_TO_WALK:
        with suppress(_Irregular):
            return _Batch(records).sequence_columns(context, lists)
    return _parsed_sequence_columns(records, context, lists)


def _parsed_sequence_columns(
    records: Sequence[bytes], context: Wanted, lists: Wanted
) -> tuple[list[Column], list[Column], list[Array]]:
    examples = _messages("SequenceExample", records)
    steps, lengths = [], []
    for key, dtype in lists:
        found = [example.feature_lists.feature_list.get(_text(key)) for example in examples]
        features = (step for each in found if each is not None for step in each.feature)
        steps.append(_column_of(features, key, dtype))
        lengths.append(np.array([-1 if f is None else len(f.feature) for f in found], np.int64))
    maps = [example.context.feature for example in examples]
    return _columns_of_maps(maps, context), steps, lengths


def _text(key: bytes) -> str:
    return key.decode(errors="replace")


def _messages(name: str, records: Sequence[bytes]) -> list[Any]:
    from google.protobuf.message import DecodeError

    from headrace.formats.protos import message_class

    parse = message_class("example", name).FromString
    messages = []
    for index, record in enumerate(records):
        try:
            messages.append(parse(record))
        except DecodeError:
            raise InvalidArgumentError(
                f"Record {index} is not a serialised {name}. It begins {record[:40]!r}."
            ) from None
    return messages


def _columns_of_maps(maps: Sequence[Any], wanted: Wanted) -> list[Column]:
    return [
        _column_of(map(methodcaller("get", _text(key)), maps), key, dtype) for key, dtype in wanted
    ]


def _column_of(features: Iterable[Any], key: bytes, dtype: DType) -> Column:
    values: list[Any] = []
    counts, present, needed = [], [], KINDS[dtype]
    for feature in features:
        kind = None if feature is None else feature.WhichOneof("kind")
        if kind not in (None, needed):
            raise InvalidArgumentError(
                f"The feature {_text(key)!r} is to be parsed as {dtype.name}, which needs a "
                f"{needed}, but a record holds a {kind}."
            )
        own = getattr(feature, needed).value[:] if kind else ()
        values += own
        counts.append(len(own))
        present.append(kind is not None)
    return Column(
        np.array(values, dtype.numpy), np.array(counts, np.int64), np.array(present, bool)
    )


class _Irregular(Exception):
    """The batch is not encoded in the usual way."""


def _require(holds: Array) -> None:
    if np.count_nonzero(holds) < holds.size:
        raise _Irregular


class _Place(NamedTuple):
    """Where a feature's values are, in each record: its packed numbers, its only string, or if
    `listed`, its whole list of strings. A size counts the bytes of numbers, or the only string."""

    starts: Array
    ends: Array
    sizes: Array
    present: Array
    listed: bool = False


class _Batch:
    """Records joined end to end. Its methods work on arrays of spans, as starts and ends."""

    def __init__(self, records: Sequence[bytes]) -> None:
        self.data = b"".join(records)
        self.bytes = np.frombuffer(self.data, np.uint8)
        lengths = lengths_of_all(records)
        self.ends = lengths.cumsum()
        self.starts = self.ends - lengths

    def columns(self, wanted: Wanted) -> list[Column]:
        return self._columns(self.locate(wanted), wanted)

    def locate(self, wanted: Wanted) -> list[_Place]:
        return self._places(self._sole_field(self.starts, self.ends, _FIRST), self.ends, wanted)

    def sequence_columns(
        self, context: Wanted, lists: Wanted
    ) -> tuple[list[Column], list[Column], list[Array]]:
        _require(self.ends[-1] > 0)
        starts, ends = self.starts.copy(), self.starts.copy()
        given = (starts < self.ends) & (self.bytes.take(starts, mode="clip") == _FIRST)
        starts[given], ends[given] = self._field(starts[given], _FIRST)
        _require(ends <= self.ends)
        in_context = self._columns(self._places(starts, ends, context), context)
        spans = self._entries(self._sole_field(ends, self.ends, _SECOND), self.ends, lists)
        steps, lengths = [], []
        for key, dtype in lists:
            features, counts = _items(self._slices(*spans[key]))
            batch = _Batch(features)
            steps += batch._columns([batch._place(batch.starts, batch.ends, dtype)], [(key, dtype)])
            lengths.append(np.where(spans[key][1] > 0, counts, -1))
        return in_context, steps, lengths

    def _places(self, starts: Array, ends: Array, wanted: Wanted) -> list[_Place]:
        spans = self._entries(starts, ends, wanted)
        return [self._place(*spans[key], dtype) for key, dtype in wanted]

    def _entries(
        self, starts: Array, ends: Array, wanted: Wanted
    ) -> dict[bytes, tuple[Array, Array]]:
        """Of maps: the span of each key's value in each, which is from 0 to 0 if it has none."""
        rows, starts, ends = self._repeated_field(starts, ends)
        key_starts, key_ends = self._field(starts, _FIRST)
        _require(key_ends < ends)
        starts = self._sole_field(key_ends, ends, _SECOND)

        # Which entry holds each key in each record. The last is an empty one, for missing keys.
        keys = sorted({key for key, _ in wanted})
        entry_of = np.full((len(keys), len(self.ends)), -1)
        for entries, which in self._matches(keys, key_starts, key_ends - key_starts):
            entry_of[which, rows[entries]] = entries
        starts, ends = np.append(starts, 0)[entry_of], np.append(ends, 0)[entry_of]
        return dict(zip(keys, zip(starts, ends, strict=True), strict=True))

    def _matches(
        self, keys: list[bytes], starts: Array, lengths: Array
    ) -> Iterable[tuple[Array, Array]]:
        """The entries that have one of the sorted keys, and which one each has."""
        for length in set(map(len, keys)):
            if not length:
                raise _Irregular
            entries = (lengths == length).nonzero()[0]
            if entries.size:
                numbers = np.array([i for i, key in enumerate(keys) if len(key) == length])
                options = np.array([keys[i] for i in numbers], f"S{length}")
                found = self._windows(f"S{length}")[starts[entries]]
                nearest = options[:-1].searchsorted(found)
                hit = options[nearest] == found
                yield entries[hit], numbers[nearest[hit]]

    def _place(self, starts: Array, ends: Array, dtype: DType) -> _Place:
        present = starts < ends
        starts = self._sole_field(starts, ends, _TAGS[dtype])
        if dtype is not dtypes.string:
            starts = self._sole_field(starts, ends, _FIRST)
            return _Place(starts, ends, ends - starts, present)
        filled = starts < ends
        first_starts, first_ends = self._field(starts[filled], _FIRST)
        if np.count_nonzero(first_ends != ends[filled]):
            return _Place(starts, ends, ends - starts, present, listed=True)
        return _Place(first_starts, first_ends, filled.astype(np.int64), present)

    def _columns(self, places: Sequence[_Place], wanted: Wanted) -> list[Column]:
        found = []
        for (starts, ends, sizes, present, listed), (_, dtype) in zip(places, wanted, strict=True):
            if dtype is dtypes.string:
                values, sizes = _strings(self._slices(starts, ends), sizes, listed)
            else:
                values, sizes = _numbers(self._joined(starts, ends), sizes, dtype)
            found.append(Column(values, sizes, present))
        return found

    def _field(self, at: Array, tag: int) -> tuple[Array, Array]:
        """The contents of the fields that begin here, whose ends the caller must check."""
        _require(self.bytes.take(at, mode="clip") == tag)
        byte = self.bytes.take(at + 1, mode="clip")
        starts, lengths = at + 2, (byte & 0x7F).astype(np.int64)
        longer = (byte >= 0x80).nonzero()[0]
        for shift in range(7, 35, 7):
            if not longer.size:
                return starts, starts + lengths
            byte = self.bytes.take(starts[longer], mode="clip")
            lengths[longer] |= (byte & 0x7F).astype(np.int64) << shift
            starts[longer] += 1
            longer = longer[byte >= 0x80]
        raise _Irregular

    def _sole_field(self, starts: Array, ends: Array, tag: int) -> Array:
        """Where the contents start, in messages that are empty or have just this field."""
        filled = starts < ends
        if np.count_nonzero(filled) == len(filled):
            inner_starts, inner_ends = self._field(starts, tag)
            _require(inner_ends == ends)
            return inner_starts
        inner_starts = ends.copy()
        inner_starts[filled] = self._sole_field(starts[filled], ends[filled], tag)
        return inner_starts

    def _repeated_field(self, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
        """The items of messages that repeat field 1: which message each is in, and its span."""
        rows = np.arange(len(starts))
        found = [(rows[:0],) * 3]
        while True:
            if not (more := starts < ends).all():
                _require(starts <= ends)
                rows, starts, ends = rows[more], starts[more], ends[more]
            if not rows.size:
                rows, starts, ends = map(np.concatenate, zip(*found, strict=True))
                return rows, starts, ends
            contents, starts = self._field(starts, _FIRST)
            found.append((rows, contents, starts))

    def _windows(self, dtype: str) -> Array:
        """An array whose element i is the bytes from offset i on."""
        count = len(self.data) - np.dtype(dtype).itemsize + 1
        return np.ndarray(count, dtype, self.data, strides=(1,))

    def _joined(self, starts: Array, ends: Array) -> Array:
        """The bytes of the spans. Slicing one costs as much as gathering 32 bytes."""
        if (lengths := ends - starts).sum() < 32 * len(lengths):
            return self.bytes.take(ranges(starts, lengths))
        return np.frombuffer(bytearray().join(self._slices(starts, ends)), np.uint8)

    def _slices(self, starts: Array, ends: Array) -> list[bytes]:
        data = self.data
        return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


class _Layout(_Batch):
    """The walk of one record, which holds for any of its length that has the bytes it looked at."""

    def __init__(self, record: bytes, wanted: Wanted) -> None:
        super().__init__([record])
        self._looked_at: list[int] = []
        self.places = self.locate(wanted)
        self._offsets = np.array(self._looked_at, np.intp)
        self._expected = self.bytes[self._offsets]

    def fits(self, rows: Array) -> bool:
        return bool((rows[:, self._offsets] == self._expected).all())

    def _field(self, at: Array, tag: int) -> tuple[Array, Array]:
        starts, ends = super()._field(at, tag)
        self._note(at, starts)
        return starts, ends

    def _matches(
        self, keys: list[bytes], starts: Array, lengths: Array
    ) -> Iterable[tuple[Array, Array]]:
        self._note(starts, starts + lengths)
        return super()._matches(keys, starts, lengths)

    def _note(self, starts: Array, ends: Array) -> None:
        for offsets in map(range, starts, ends):
            self._looked_at += offsets


@lru_cache(maxsize=32)
def _remembered(wanted: Wanted) -> list[_Layout]:
    """A box for the layout in which these features were last found."""
    return []


def _columns_if_alike(records: Sequence[bytes], wanted: Wanted) -> list[Column] | None:
    count, length = len(records), len(records[0])
    if len(set(map(len, records))) > 1:
        return None
    rows = np.frombuffer(b"".join(records), np.uint8).reshape(count, length)
    last = _remembered(tuple(wanted))
    layout = last[0] if last else None
    if layout is None or len(layout.data) != length or not layout.fits(rows):
        last[:] = [layout := _Layout(records[0], wanted)]
        if not layout.fits(rows):
            return None
    found = []
    for place, (_, dtype) in zip(layout.places, wanted, strict=True):
        starts, ends, sizes, present, listed = place
        spans, sizes = list(map(slice, starts.tolist(), ends.tolist())), sizes.repeat(count)
        if dtype is dtypes.string:
            values, sizes = _strings([x[span] for x in records for span in spans], sizes, listed)
        else:
            values, sizes = _numbers(rows[:, spans[0]].flatten(), sizes, dtype)
        found.append(Column(values, sizes, present.repeat(count)))
    return found


def _strings(texts: list[bytes], counts: Array, listed: bool) -> tuple[Array, Array]:
    if listed:
        texts, counts = _items(texts)
    return np.fromiter(texts, object, len(texts)), counts


def _items(messages: Sequence[bytes]) -> tuple[list[bytes], Array]:
    """The items of messages that repeat field 1, and how many each has. However many that is,
    the messages joined are one list, which protobuf parses in one call."""
    from google.protobuf.message import DecodeError

    from headrace.formats.protos import message_class

    try:
        items = message_class("example", "BytesList").FromString(b"".join(messages)).value[:]
    except DecodeError:
        raise _Irregular from None
    lengths, limits = lengths_of_all(items), splits_of(lengths_of_all(messages))
    offsets = splits_of(2 + _WIDER.searchsorted(lengths, "right") + lengths)
    splits = offsets.searchsorted(limits)
    _require(offsets.take(splits, mode="clip") == limits)
    return items, lengths_of(splits)


def _numbers(packed: Array, lengths: Array, dtype: DType) -> tuple[Array, Array]:
    """The numbers in runs of bytes of these lengths, and how many each run has."""
    if dtype is dtypes.float32:
        _require(lengths & 3 == 0)
        return packed.view("<f4"), lengths >> 2
    is_last = packed < 0x80
    if is_last.all():
        return packed.astype(np.int64), lengths
    splits = splits_of(lengths)
    _require(is_last[splits[1:][lengths > 0] - 1])
    lasts = is_last.nonzero()[0]
    firsts = np.append(0, lasts[:-1] + 1)
    values, (longer,) = (packed[firsts] & 0x7F).astype(np.int64), (firsts < lasts).nonzero()
    for place in range(1, 11):
        if not longer.size:
            return values, lengths_of(lasts.searchsorted(splits))
        byte = packed[firsts[longer] + place]
        values[longer] |= (byte & 0x7F).astype(np.int64) << 7 * place
        longer = longer[byte >= 0x80]
    raise _Irregular
