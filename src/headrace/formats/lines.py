"""Reading text files by the line, whichever system saved them."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from itertools import chain

from headrace.core.errors import DataLossError, InvalidArgumentError
from headrace.formats import compression, filesystem

_HEADERS = (b"\x1f\x8b", b"x\x01", b"x\x9c", b"x\xda")


def whole_lines(path: filesystem.PathLike, compression_type: str = "") -> Iterator[bytes]:
    """A text file without its byte-order mark, in pieces of which all but the last end a line."""
    with compression.Input(path, compression_type) as file:
        first = file.read()
        _check_is_text(first, file.path)
        blocks: Iterator[bytes] = chain([first.removeprefix(codecs.BOM_UTF8)], iter(file.read, b""))
        # Spreadsheets on a Mac may end lines with CR alone. Beside any LF, a CR is only a stray.
        if b"\n" not in first and b"\r" in first[:-1]:
            blocks = (block.replace(b"\r", b"\n") for block in blocks)
        parts: list[bytes] = []
        for block in blocks:
            head, newline, tail = block.rpartition(b"\n")
            if newline:
                yield b"".join([*parts, head, newline])
                parts = []
            parts.append(tail)
        if rest := b"".join(parts):
            yield rest


def lines_in_blocks(path: filesystem.PathLike, compression_type: str = "") -> Iterator[list[bytes]]:
    """The lines of a text file, without their endings."""
    for text in whole_lines(path, compression_type):
        yield text.replace(b"\r", b"").removesuffix(b"\n").split(b"\n")


def _check_is_text(start: bytes, path: str) -> None:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InvalidArgumentError(f"{path} is UTF-16. Save it as UTF-8.")
    # These are the usual headers. Others that zlib accepts are also ways for a sentence to begin.
    if start.startswith(_HEADERS) and (name := compression.detect(start)):
        raise DataLossError(f"{path} is compressed with {name}, but is being read as plain text.")
