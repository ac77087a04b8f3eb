"""TFRecord files. A record is its length, the length's checksum, its data and their checksum."""

from __future__ import annotations

import struct
import weakref
import zlib
from typing import Any, Self

import numpy as np

from headrace.core.errors import DataLossError
from headrace.formats import compression as compressions
from headrace.formats import filesystem
from headrace.formats.checksums import masked_crc32c, masked_crc32c_of_each

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_FRAMING = _HEADER.size + _FOOTER.size
_BLOCK = 1 << 18


def frame(record: bytes) -> bytes:
    """A record as it is stored."""
    header = _HEADER.pack(len(record), masked_crc32c(len(record).to_bytes(8, "little")))
    return b"".join((header, record, _FOOTER.pack(masked_crc32c(record))))


class RecordWriter:
    """Writes records to a new file. `deflate` are the options of `zlib.compressobj`."""

    def __init__(
        self, path: filesystem.PathLike, compression: str | bytes | None = "", **deflate: int
    ) -> None:
        self._deflater: Any = None
        if name := compressions.checked(compression):
            options: Any = {"wbits": compressions.WINDOW_BITS[name], **deflate}
            self._deflater = zlib.compressobj(**options)
        self._file = filesystem.open_write(path)
        self._finish = weakref.finalize(self, _end_stream, self._file, self._deflater)

    def write(self, record: bytes) -> None:
        data = frame(record)
        self._file.write(self._deflater.compress(data) if self._deflater else data)

    def flush(self) -> None:
        if self._deflater:
            self._file.write(self._deflater.flush(zlib.Z_SYNC_FLUSH))
        self._file.flush()

    def close(self) -> None:
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._finish()
        finally:
            self._file.__exit__(*exception)


def _end_stream(file: filesystem.File, deflater: Any) -> None:
    if deflater:
        file.write(deflater.flush())


class RecordReader:
    """Iterates over the records of a file, checking each.

    Damage raises DataLossError once the records before it have been delivered, and again at each
    later read. A file that is still being written can be read further after its present end.
    """

    def __init__(self, path: filesystem.PathLike, compression: str | bytes | None = "") -> None:
        self._input = compressions.Input(path, compression)
        self._start_at(0)

    def _start_at(self, offset: int) -> None:
        self._ready: list[bytes] = []
        self._taken = 0
        self._unparsed = b""
        self._unparsed_offset = offset

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        if self._taken == len(self._ready) and not self._refill():
            raise StopIteration
        self._taken += 1
        return self._ready[self._taken - 1]

    def read_many(self, limit: int | None = None) -> list[bytes]:
        """Up to `limit` records, by default a block's worth. Fewer come only before damage or the
        end, and none at the end."""
        records: list[bytes] = []
        while (not records) if limit is None else len(records) < limit:
            try:
                if self._taken == len(self._ready) and not self._refill():
                    break
            except DataLossError:
                if records:
                    break
                raise
            stop = None if limit is None else self._taken + limit - len(records)
            more = self._ready[self._taken : stop]
            self._taken += len(more)
            records += more
        return records

    def tell(self) -> int:
        """The offset of the next record, in the decompressed bytes."""
        waiting = self._ready[self._taken :]
        return self._unparsed_offset - sum(map(len, waiting)) - _FRAMING * len(waiting)

    def seek(self, offset: int) -> None:
        """Goes to an offset that `tell` gave."""
        self._input.seek(offset)
        self._start_at(offset)

    def close(self) -> None:
        self._input.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _refill(self) -> bool:
        if not self._gather(_HEADER.size):
            if self._unparsed:
                raise self._damaged("is cut short")
            return False
        length = _checked_length(self._unparsed[: _HEADER.size])
        if length is None:
            raise self._damaged("has a corrupt length")
        if not self._might_hold(length) or not self._gather(length + _FRAMING):
            raise self._damaged(f"is cut short: it should have {length} bytes")
        records, size = _split(self._unparsed)
        if not records:
            raise self._damaged("is corrupt: its checksum does not match")
        self._ready, self._taken = records, 0
        self._unparsed = self._unparsed[size:]
        self._unparsed_offset += size
        return True

    def _might_hold(self, length: int) -> bool:
        file = self._input.file
        if length <= _BLOCK or self._input.compression or not file.seekable():
            return True
        return self._unparsed_offset + length <= file.size()

    def _gather(self, size: int) -> bool:
        """Reads blocks until `size` bytes are unparsed, if the file has them."""
        blocks, held = [self._unparsed], len(self._unparsed)
        try:
            while held < size and (block := self._input.read(_BLOCK)):
                blocks.append(block)
                held += len(block)
        finally:
            self._unparsed = b"".join(blocks)
        return held >= size

    def _damaged(self, fault: str) -> DataLossError:
        message = f"The record at offset {self._unparsed_offset} of {self._input.path} {fault}."
        if self._input.compression or self._unparsed_offset:
            return DataLossError(message)
        if name := compressions.detect(self._unparsed):
            return DataLossError(
                f'{message} The file is compressed: use compression_type="{name}".'
            )
        return DataLossError(f"{message} Is it a TFRecord file?")


def _checked_length(header: bytes) -> int | None:
    if len(header) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack(header)
    return length if masked_crc32c(header[:8]) == checksum else None


def _split(data: bytes) -> tuple[list[bytes], int]:
    """The whole and sound records with which `data` begins, and the bytes that they take up."""
    records, ends, start, size = [], [], 0, len(data)
    header_size, footer_size = _HEADER.size, _FOOTER.size
    # Lengths recur, and a header that was sound once needs no second check.
    lengths: dict[bytes, int | None] = {}
    while True:
        body = start + header_size
        header = data[start:body]
        length = lengths.get(header)
        if length is None:
            length = lengths[header] = _checked_length(header)
            if length is None:
                break
        end = body + length
        start = end + footer_size
        if start > size:
            break
        records.append(data[body:end])
        ends.append(end)
    word_at = np.ndarray(size - footer_size + 1, "<u4", data, strides=(1,))
    wrong = np.flatnonzero(word_at[ends] != masked_crc32c_of_each(records))
    count = int(wrong[0]) if wrong.size else len(records)
    return records[:count], ends[count - 1] + footer_size if count else 0
