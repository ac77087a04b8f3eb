"""The tensor bundle: `PREFIX.index`, a table of entries that point into `PREFIX.data-*` files."""

from __future__ import annotations

import math
import os
import re
import struct
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import (
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
)
from headrace.core.spec import Array
from headrace.formats import checkpoints, commits, filesystem, table
from headrace.formats.checkpoints import Item, Reader, Stored, parsing
from headrace.formats.checksums import crc32c, mask
from headrace.formats.filesystem import File
from headrace.formats.protos import Message, message_class
from headrace.formats.slices import Slice

_Header = message_class("checkpoint", "BundleHeaderProto")
_Entry = message_class("checkpoint", "BundleEntryProto")
_VERSION = 1
_MODEL_VARIABLES = re.compile(r"(?<![^/])variables/+variables$")
_SHARD = re.compile(r"\.data-\d{5,}-of-\d{5,}")
# Small enough to be still in the cache when its checksum is taken.
_CHUNK = 512 << 10
_SYNC_EVERY = 4 << 20


def index_path(prefix: str) -> str:
    return f"{prefix}.index"


def shard_path(prefix: str, shard: int, count: int) -> str:
    return f"{prefix}.data-{shard:05}-of-{count:05}"


def _anchor(prefix: str) -> str:
    """A SavedModel's variables are replaced together with its graph."""
    model, found = _MODEL_VARIABLES.subn("saved_model.pb", prefix)
    return model if found else index_path(prefix)


def exists(prefix: str) -> bool:
    return commits.exists(index_path(prefix), _anchor(prefix))


def remove(prefix: str) -> None:
    """Removes whatever there is of a bundle, the index first."""
    if exists(prefix):
        # This finishes an interrupted save, which would otherwise bring the bundle back.
        if filesystem.exists(_anchor(prefix) + commits.WORKSPACE):
            with commits.replacing(_anchor(prefix)):
                pass
        filesystem.remove(index_path(prefix))
    for path in _shards_on_disk(prefix):
        filesystem.remove(path)


def _shards_on_disk(prefix: str) -> list[str]:
    paths = filesystem.glob(f"{filesystem.escape(prefix)}.data-*")
    return [path for path in paths if _SHARD.fullmatch(path[path.rindex(".data-") :])]


@contextmanager
def _replacing(prefix: str, shard_count: int) -> Iterator[str]:
    """The prefix at which to write the bundle that will replace this one."""
    anchor = _anchor(prefix)
    with commits.replacing(anchor) as staging:
        relative = prefix.removeprefix(filesystem.parent(anchor)).lstrip("/")
        staged = filesystem.join(staging, relative)
        filesystem.make_directories(filesystem.parent(index_path(staged)))
        yield staged
    for path in _shards_on_disk(prefix):
        if not path.endswith(f"-of-{shard_count:05}"):
            with suppress(NotFoundError):
                filesystem.remove(path)


def write(prefix: str, *shards: Sequence[Item]) -> None:
    """Writes a data file for each list of items. It is atomic and durable."""
    # A slice that is the whole tensor is stored as the tensor.
    shards = tuple([_unsliced(item) for item in items] for items in shards)
    tensors = checkpoints.catalogue(item for items in shards for item in items)
    entries: dict[bytes, Message] = {}
    with _replacing(prefix, len(shards)) as staged:
        for shard, items in enumerate(shards):
            entries |= _write_shard(shard_path(staged, shard, len(shards)), shard, items)
        _write_index(staged, len(shards), tensors, entries)


def _unsliced(item: Item) -> Item:
    is_whole = item.part is not None and item.part.full_shape == item.part.shape == item.array.shape
    return item._replace(part=None) if is_whole else item


def _write_shard(path: str, shard: int, items: Iterable[Item]) -> dict[bytes, Message]:
    entries = {}
    offset = synced = 0
    syncing: Future[None] | None = None
    # The disk takes what has been written while we write the rest.
    with filesystem.open_write(path) as file, ThreadPoolExecutor(1) as background:
        for name, array, dtype, part in items:
            start, crc = offset, 0
            if dtype is dtypes.string:
                head, crc = _string_head([len(text) for text in array.flat])
                offset += file.write(head)
                data = np.frombuffer(b"".join(array.flat), np.uint8)
            else:
                data = _bytes_of(np.ascontiguousarray(array))
            for chunk in _chunks(data):
                crc = crc32c(chunk, crc)
                offset += file.write(chunk)
                if offset - synced >= _SYNC_EVERY and (syncing is None or _succeeded(syncing)):
                    syncing, synced = background.submit(filesystem.sync, path), offset
            entry = _entry(Stored(dtype.as_datatype_enum, array.shape, []))
            entry.shard_id, entry.offset, entry.size = shard, start, offset - start
            entry.crc32c = mask(crc)
            entries[_key(name, part)] = entry
    if syncing is not None:
        syncing.result()
    return entries


def _succeeded(work: Future[None]) -> bool:
    """The system reports a failed write to only one sync, so its error must not be dropped."""
    return work.done() and work.result() is None


def _key(name: str, part: Slice | None) -> bytes:
    return name.encode() if part is None else part.key(name)


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _chunks(data: Array) -> Iterator[Array]:
    return (data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK))


def _string_head(lengths: list[int]) -> tuple[bytes, int]:
    """What precedes a string tensor's bytes, and the CRC so far, which sees lengths as words."""
    crc = crc32c(b"".join(n.to_bytes(8 if n >> 32 else 4, "little") for n in lengths))
    checksum = struct.pack("<I", mask(crc))
    return b"".join(map(table.varint, lengths)) + checksum, crc32c(checksum, crc)


def _entry(tensor: Stored) -> Message:
    shape = {"dim": [{"size": size} for size in tensor.shape]}
    slices = [part.to_proto() for part in tensor.parts]
    return _Entry(dtype=tensor.type_number, shape=shape, slices=slices)


def _write_index(
    prefix: str, shard_count: int, tensors: dict[str, Stored], entries: dict[bytes, Message]
) -> None:
    header = _Header(num_shards=shard_count, version={"producer": _VERSION})
    sliced = {name.encode(): _entry(tensor) for name, tensor in tensors.items() if tensor.parts}
    rows = {key: row.SerializeToString() for key, row in {b"": header, **entries, **sliced}.items()}
    with filesystem.open_write(index_path(prefix)) as file:
        file.write(table.encode(rows))


def merge(sources: Sequence[str], prefix: str) -> None:
    """Makes one bundle of several, whose data files it takes over."""
    tensors: dict[str, Stored] = {}
    entries: dict[bytes, Message] = {}
    files: list[str] = []
    for source in sources:
        with BundleReader(source) as reader:
            if reader.swapped:
                raise InvalidArgumentError(f"Cannot merge {source}, which is big-endian.")
            for name, tensor in reader.tensors.items():
                checkpoints.add(tensors, name, tensor)
            for key, entry in reader.entries.items():
                entry.shard_id += len(files)
                entries[key] = entry
            count = reader.shard_count
            files += [shard_path(source, shard, count) for shard in range(count)]
    with _replacing(prefix, len(files)) as staged:
        for shard, path in enumerate(files):
            move = filesystem.copy if prefix in sources else filesystem.rename
            move(path, shard_path(staged, shard, len(files)))
        _write_index(staged, len(files), tensors, entries)
    for source in set(sources) - {prefix}:
        remove(source)


class BundleReader(Reader):
    def __init__(self, prefix: str) -> None:
        super().__init__(prefix)
        self.entries: dict[bytes, Message] = {}
        self._shards: dict[int, File] = {}
        self._lock = threading.Lock()
        # If the index is the same after opening the data files, no save came in between.
        index, latest = None, self._index()
        while index != latest:
            self.close()
            with parsing(index_path(prefix)):
                self._parse(index := latest)
            for shard in {entry.shard_id for entry in self.entries.values()}:
                with suppress(NotFoundError):
                    self._shards[shard] = self._open(shard_path(prefix, shard, self.shard_count))
            latest = self._index()

    def _open(self, path: str) -> File:
        return commits.open_read(path, _anchor(self.prefix))

    def _index(self) -> bytes:
        with self._open(index_path(self.prefix)) as file:
            return file.read()

    def _parse(self, index: bytes) -> None:
        rows = table.decode(index)
        if b"" not in rows:
            raise ValueError("it has no header")
        header = _Header.FromString(rows.pop(b""))
        if header.version.min_consumer > _VERSION:
            raise UnimplementedError(f"{self.prefix} is in a newer format than Headrace reads.")
        self.shard_count, self.swapped = header.num_shards, header.endianness == _Header.BIG
        self.entries = {key: _Entry.FromString(row) for key, row in rows.items()}
        self.tensors = {
            key.decode(): checkpoints.stored(entry.dtype, entry.shape, entry.slices)
            for key, entry in self.entries.items()
            if not key.startswith(b"\0")
        }

    def close(self) -> None:
        while self._shards:
            self._shards.popitem()[1].close()

    def _read(self, name: str, part: Slice | None) -> Array:
        dtype, shape = self.dtype(name), part.shape if part else self.tensors[name].shape
        with self._reading(name, part) as (file, entry):
            if dtype is dtypes.string:
                return _strings(file.read(entry.size), math.prod(shape), entry).reshape(shape)
            if entry.size != math.prod(shape) * dtype.size:
                raise ValueError(f"{entry.size} bytes cannot have the shape {list(shape)}")
            array = np.empty(shape, dtype.numpy)
            _fill(file, _chunks(_bytes_of(array)), entry)
        return array.byteswap(inplace=True) if self.swapped else array

    def read_into(self, name: str, array: Array) -> bool:
        """Overwrites a contiguous array, if the tensor is stored just as the array is.

        It checks the data in a first pass, so that a damaged file leaves the array as it was.
        """
        _, shape, parts = self.describe(name)
        alike = shape == array.shape and self.dtype(name).numpy == array.dtype != object
        if parts or self.swapped or not alike:
            return False
        scratch, data = np.empty(_CHUNK, np.uint8), _bytes_of(array)
        for chunks in (scratch[: len(chunk)] for chunk in _chunks(data)), _chunks(data):
            with self._reading(name, None) as (file, entry):
                _fill(file, chunks, entry)
        return True

    @contextmanager
    def _reading(self, name: str, part: Slice | None) -> Iterator[tuple[File, Message]]:
        """The data file, positioned at the tensor, and the tensor's entry."""
        if (entry := self.entries.get(_key(name, part))) is None:
            raise DataLossError(f"{index_path(self.prefix)} lacks a slice of {name}.")
        path = shard_path(self.prefix, entry.shard_id, self.shard_count)
        if (file := self._shards.get(entry.shard_id)) is None:
            raise NotFoundError(f"The checkpoint file {path}, which holds {name}, is missing.")
        with self._lock, parsing(path):
            try:
                if not 0 <= entry.offset <= entry.offset + entry.size <= file.seek(0, os.SEEK_END):
                    raise ValueError("the file ends too soon")
                file.seek(entry.offset)
                yield file, entry
            except ValueError as error:
                raise ValueError(f"in {name}, {error}") from None


def _fill(file: File, chunks: Iterable[Array], entry: Message) -> None:
    crc = 0
    for chunk in chunks:
        if file.readinto(chunk) != len(chunk):
            raise ValueError("the file ends too soon")
        crc = crc32c(chunk, crc)
    _check(crc, entry)


def _check(crc: int, entry: Message) -> None:
    if mask(crc) != entry.crc32c:
        raise ValueError("the data does not match its checksum")


def _strings(data: bytes, count: int, entry: Message) -> Array:
    lengths, _ = table.read_varints(data, 0, count)
    if sum(lengths) > len(data):
        raise ValueError("the strings are longer than the data")
    head, crc = _string_head(lengths)
    if not data.startswith(head):
        raise ValueError("the lengths do not match their checksum")
    _check(crc32c(memoryview(data)[len(head) :], crc), entry)
    strings, start = np.empty(count, object), len(head)
    for position, length in enumerate(lengths):
        strings[position] = data[start : (start := start + length)]
    return strings
