"""LevelDB's sorted table, which holds a bundle's index and the whole of a V1 checkpoint.

A table is data blocks, an index block that points to them, and a footer that points to the index.
A block's keys are stored as what they add to the previous key.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator, Mapping

from headrace.formats.checksums import masked_crc32c

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_BYTES = 48
_TRAILER = struct.Struct("<BI")
_PLAIN, _SNAPPY = 0, 1
_BLOCK_BYTES = 256 << 10
_RESTART_INTERVAL = 16
# Neither Snappy nor shared prefixes can make an honest block grow by this factor.
_MAX_GROWTH = 32


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    return bytes([*encoded, number])


def read_varints(data: bytes, position: int, count: int) -> tuple[list[int], int]:
    """The next `count` numbers, and the position after them. Raises ValueError."""
    numbers: list[int] = []
    number = shift = 0
    while len(numbers) < count:
        if position >= len(data) or shift > 63:
            raise ValueError("a number is cut short or too long")
        byte = data[position]
        number, shift, position = number | (byte & 127) << shift, shift + 7, position + 1
        if byte < 128:
            numbers.append(number)
            number = shift = 0
    return numbers, position


def decode(data: bytes) -> dict[bytes, bytes]:
    """A table's entries. Raises ValueError, with the reason, if it is damaged."""
    if len(data) < _FOOTER_BYTES or not data.endswith(_MAGIC):
        raise ValueError("it does not end as a table does, so it is truncated or of another kind")
    (*_, offset, size), _ = read_varints(data, len(data) - _FOOTER_BYTES, 4)
    entries: dict[bytes, bytes] = {}
    end = 0
    for _key, handle in _entries(_block(data, offset, size)):
        (offset, size), _ = read_varints(handle, 0, 2)
        if offset < end:
            raise ValueError("its blocks overlap")
        entries.update(_entries(_block(data, offset, size)))
        end = offset + size + _TRAILER.size
    return entries


def _block(data: bytes, offset: int, size: int) -> bytes:
    end = offset + size
    if end + _TRAILER.size > len(data):
        raise ValueError("a block lies beyond its end")
    kind, checksum = _TRAILER.unpack_from(data, end)
    if masked_crc32c(memoryview(data)[offset : end + 1]) != checksum:
        raise ValueError(f"the block at byte {offset} does not match its checksum")
    if kind not in (_PLAIN, _SNAPPY):
        raise ValueError(f"a block has the unknown compression {kind}")
    return _decompressed(data[offset:end]) if kind == _SNAPPY else data[offset:end]


def _decompressed(block: bytes) -> bytes:
    import cramjam

    if read_varints(block, 0, 1)[0][0] > _MAX_GROWTH * len(block):
        raise ValueError("a compressed block claims an impossible size")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise ValueError(str(error)) from None


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    key, position, budget = b"", 0, _MAX_GROWTH * len(block)
    while position != end:
        (shared, added, size), start = read_varints(block, position, 3)
        position, budget = start + added + size, budget - shared
        if shared > len(key) or position > end or budget < 0:
            raise ValueError("a block's entries do not fit it")
        key = key[:shared] + block[start : start + added]
        yield key, block[start + added : position]


class _BlockBuilder:
    def __init__(self, restart_interval: int = _RESTART_INTERVAL) -> None:
        self.data, self.last_key = bytearray(), b""
        self._interval, self._count, self._restarts = restart_interval, 0, [0]

    def add(self, key: bytes, value: bytes) -> None:
        shared = 0
        if self._count % self._interval:
            shared = len(os.path.commonprefix([self.last_key, key]))  # noqa: RUF071
        elif self._count:
            self._restarts.append(len(self.data))
        self.data += b"".join(map(varint, (shared, len(key) - shared, len(value))))
        self.data += key[shared:] + value
        self.last_key, self._count = key, self._count + 1

    def append_to(self, table: bytearray) -> bytes:
        """Ends the block, and returns the handle that points to it."""
        count = len(self._restarts)
        block = self.data + struct.pack(f"<{count + 1}I", *self._restarts, count)
        handle = varint(len(table)) + varint(len(block))
        table += block + _TRAILER.pack(_PLAIN, masked_crc32c(block + bytes([_PLAIN])))
        return handle


def encode(entries: Mapping[bytes, bytes]) -> bytes:
    table, block, index = bytearray(), _BlockBuilder(), _BlockBuilder(restart_interval=1)
    for count, key in enumerate(sorted(entries), 1):
        block.add(key, entries[key])
        if count == len(entries) or len(block.data) >= _BLOCK_BYTES:
            bound = _short_successor(key) if count == len(entries) else key
            index.add(bound, block.append_to(table))
            block = _BlockBuilder()
    handles = _BlockBuilder().append_to(table) + index.append_to(table)
    return bytes(table + handles.ljust(_FOOTER_BYTES - len(_MAGIC), b"\0") + _MAGIC)


def _short_successor(key: bytes) -> bytes:
    return bytes([key[0] + 1]) if key[:1] not in (b"", b"\xff") else key
