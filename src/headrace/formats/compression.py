"""Reading files that may be compressed with GZIP or ZLIB."""

from __future__ import annotations

import zlib
from typing import Any, Self

from headrace.core.errors import DataLossError, InvalidArgumentError
from headrace.formats import filesystem

WINDOW_BITS = {"ZLIB": zlib.MAX_WBITS, "GZIP": zlib.MAX_WBITS + 16}
_BLOCK = 1 << 18
_FLUSH_MARKER = b"\0\0\xff\xff"


def checked(compression: str | bytes | None) -> str:
    """The name of a compression: "", "GZIP" or "ZLIB"."""
    name = compression.decode(errors="replace") if isinstance(compression, bytes) else compression
    if name and name not in WINDOW_BITS:
        raise InvalidArgumentError(f'The compression must be "", "GZIP" or "ZLIB", not {name!r}.')
    return name or ""


def decompress(data: bytes, compression: str) -> bytes:
    pieces = []
    try:
        while data:
            inflater = zlib.decompressobj(WINDOW_BITS[compression])
            pieces.append(inflater.decompress(data))
            if not inflater.eof:
                raise zlib.error("they are cut short")
            data = inflater.unused_data
    except zlib.error as error:
        raise DataLossError(f"Cannot decompress bytes as {compression}: {error}.") from None
    return b"".join(pieces)


def detect(start: bytes) -> str:
    """The compression of a file that begins with these bytes, or "" if it seems to have none."""
    for name, bits in WINDOW_BITS.items():
        try:
            if zlib.decompressobj(bits).decompress(start[:4096], 1):
                return name
        except zlib.error:
            continue
    return ""


class Input:
    """The decompressed bytes of a file. All that precedes any damage is delivered first."""

    def __init__(self, path: filesystem.PathLike, compression: str | bytes | None = "") -> None:
        self.compression = checked(compression)
        self.file = filesystem.open_read(path)
        self.path = self.file.path
        self._restart()

    def _restart(self) -> None:
        self.position = 0
        self._inflater: Any = None
        self._pending = b""
        self._flushed = False

    def read(self, limit: int = _BLOCK) -> bytes:
        """Between one and `limit` bytes, or none at the end."""
        data = self._inflate(limit) if self.compression else self.file.read(limit)
        self.position += len(data)
        return data

    def seek(self, position: int) -> None:
        """Goes to an offset in the decompressed bytes."""
        if not self.compression:
            self.position = self.file.seek(position)
            return
        if position < self.position:
            self.file.seek(0)
            self._restart()
        while self.position < position and self.read(min(_BLOCK, position - self.position)):
            pass

    def close(self) -> None:
        self.file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _inflate(self, limit: int) -> bytes:
        while True:
            if self._inflater is not None and (data := self._step(limit)):
                return data
            if not self._pending:
                self._pending = self.file.read(_BLOCK)
                if not self._pending:
                    # A file whose writer has flushed it, but not yet closed it, lacks nothing.
                    if self._inflater is not None and not self._flushed:
                        raise self._damaged("it is cut short")
                    return b""
                self._flushed = self._pending.endswith(_FLUSH_MARKER)
            # Compressed files may be joined end to end.
            self._inflater = self._inflater or zlib.decompressobj(WINDOW_BITS[self.compression])

    def _step(self, limit: int) -> bytes:
        size = len(self._pending)
        while True:
            # zlib discards its output on an error, so close in on the damage from a copy.
            inflater = self._inflater.copy()
            try:
                data = inflater.decompress(self._pending[:size], limit)
                break
            except zlib.error as error:
                if size <= 1:
                    raise self._damaged(str(error)) from None
                size //= 2
        unread = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        self._pending = unread + self._pending[size:]
        self._inflater = None if inflater.eof else inflater
        return data

    def _damaged(self, reason: str) -> DataLossError:
        hint = "" if self.position else f" Is it really compressed with {self.compression}?"
        return DataLossError(
            f"Cannot decompress {self.path} beyond offset {self.position}: {reason}.{hint}"
        )
