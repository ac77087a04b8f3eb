"""Splitting records of comma-separated values, as RFC 4180 writes them."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from functools import cache

from headrace.core.errors import InvalidArgumentError


def plain_columns(
    records: Sequence[bytes], delimiter: bytes, width: int
) -> list[list[bytes]] | None:
    """The fields by column, if every record has so many and none needs more than a split."""
    text = (delimiter + b"\n" + delimiter).join(records)
    if b"" in records or b'"' in text or b"\r" in text or BOM_UTF8 in text:
        return None
    fields, breaks = text.split(delimiter), len(records) - 1
    is_even = len(fields) == len(records) * width + breaks
    if is_even and text.count(b"\n") == fields[width :: width + 1].count(b"\n") == breaks:
        return [fields[place :: width + 1] for place in range(width)]
    return None


def split_records(
    records: Sequence[bytes], delimiter: bytes, quoting: bool, limit: int | None = None
) -> list[list[bytes]]:
    """The fields of each record, or at least the first `limit` of them.

    A record's line ending is dropped, and so is the byte-order mark that begins some files.
    """
    lines = [record.removeprefix(BOM_UTF8).rstrip(b"\r\n") for record in records]
    text = b"".join(lines)
    if b"\n" in text or b"\r" in text or (quoting and b'"' in text):
        return [_split(line, delimiter, quoting, limit) for line in lines]
    return [line.split(delimiter) if line else [] for line in lines]


def _split(line: bytes, delimiter: bytes, quoting: bool, limit: int | None) -> list[bytes]:
    fields: list[bytes] = []
    position, match_field = 0, _field_pattern(delimiter, quoting).match
    while line and len(fields) != limit:
        match = match_field(line, position)
        if match is None:
            raise InvalidArgumentError(
                f"Field {len(fields)} of the CSV record {line!r:.200} is malformed: quotes must "
                "enclose a whole field, and only there may it hold line breaks and doubled quotes."
            )
        quoted, bare, separator = match.groups()
        fields.append(bare if quoted is None else quoted.replace(b'""', b'"'))
        if not separator:
            break
        position = match.end()
    return fields


@cache
def _field_pattern(delimiter: bytes, quoting: bool) -> re.Pattern[bytes]:
    stop = re.escape(delimiter)
    quoted, quote = (rb'"((?:[^"]++|"")*+)"', b'"') if quoting else (rb"(?!)()", b"")
    return re.compile(rb"[\r\n]*+(?:%s|([^%s%s\r\n]*))(%s|\Z)" % (quoted, stop, quote, stop))
