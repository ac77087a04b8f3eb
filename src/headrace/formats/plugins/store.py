"""A plugin's scheme as a store. What the plugin leaves out is made from what it has."""

from __future__ import annotations

import ctypes
import errno
import io
import os
import posixpath
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from ctypes import byref, c_uint64, c_void_p
from typing import IO, Any

from headrace.core import errors
from headrace.formats import stores
from headrace.formats.plugins import tables
from headrace.formats.plugins.linking import Library
from headrace.formats.stores import Stat, StatusError, os_error

_BLOCK = 256 << 10


def register(path: str) -> None:
    """Loads a plugin, and serves its schemes with it: all of them, or on an error none."""
    try:
        library = Library(path)
    except OSError as error:
        raise errors.NotFoundError(f"Cannot load the filesystem plugin {path}: {error}") from None
    if not hasattr(library.symbols, "TF_InitPlugin"):
        raise errors.NotFoundError(f"{path} is no filesystem plugin: it lacks TF_InitPlugin.")
    info = tables.PluginInfo()
    library.symbols.TF_InitPlugin(byref(info))
    if not (info.allocate and info.free):
        raise errors.FailedPreconditionError(
            f"The plugin {path} must set plugin_memory_allocate and plugin_memory_free."
        )
    offers = info.ops[: info.num_schemes] if info.ops else []
    try:
        found = [PluginStore(library, offer, info.free) for offer in offers]
    finally:
        for offer in offers:
            parts = offer.filesystem, offer.reader, offer.writer, offer.memory_region
            for block in filter(None, (offer.scheme, *(part.table for part in parts))):
                info.free(block)
        info.free(info.ops)
    for store in found:
        store.start()
    stores.PLUGINS.update({store.scheme: store for store in found})


class PluginStore:
    def __init__(
        self, library: Library, offer: tables.SchemeOps, free: Callable[..., None]
    ) -> None:
        if not offer.scheme:
            raise errors.InvalidArgumentError("A filesystem plugin must name each of its schemes.")
        self.library, self._free = library, free
        self.scheme = scheme = os.fsdecode(ctypes.string_at(offer.scheme))
        if scheme in (*stores.BUILT_IN, *stores.PLUGINS):
            raise errors.AlreadyExistsError(f"The scheme {scheme!r} has a filesystem already.")
        self._ops = ops = offer.filesystem.copy(tables.FilesystemOps, scheme)
        self.reader_ops = offer.reader.copy(tables.ReaderOps, scheme)
        self.writer_ops = offer.writer.copy(tables.WriterOps, scheme)
        opens_writers = ops.new_writable_file or ops.new_appendable_file
        if (ops.new_random_access_file and not self.reader_ops.cleanup) or (
            opens_writers and not self.writer_ops.cleanup
        ):
            raise errors.FailedPreconditionError(
                f"The plugin for {scheme}:// opens files, but has no table of functions for them."
            )
        self.can_move = bool(ops.rename_file or ops.delete_file)
        self._filesystem = byref(c_void_p())

    def start(self) -> None:
        try:
            self._call("init")
        except StatusError as error:
            raise error.kind(f"The plugin for {self.scheme}:// cannot start: {error}") from None

    def call(self, table: tables.Table, name: str, *arguments: Any, **options: int) -> Any:
        if not (function := getattr(table, name)):
            raise StatusError(errors.UNIMPLEMENTED, f"the plugin for {self.scheme}:// lacks {name}")
        return self.library.call(function, *arguments, **options)

    def _call(self, name: str, *arguments: Any, **options: int) -> Any:
        encoded = (os.fsencode(item) if isinstance(item, str) else item for item in arguments)
        return self.call(self._ops, name, self._filesystem, *encoded, **options)

    def _take_text(self, address: int) -> str:
        text = os.fsdecode(ctypes.string_at(address))
        self._free(address)
        return text

    def name_for(self, url: str) -> str:
        """The plugin's own name for a path. By default, that is what follows the host."""
        if not self._ops.translate_name:
            return posixpath.normpath("/" + url.partition("://")[2].partition("/")[2].lstrip("/"))
        if not (name := self._ops.translate_name(self._filesystem, os.fsencode(url))):
            raise StatusError(errors.INTERNAL, "the plugin's translate_name returned NULL")
        return self._take_text(name)

    def stat(self, path: str) -> Stat:
        if self._ops.stat:
            self._call("stat", path, byref(found := tables.FileStatistics()))
            return Stat(found.length, found.mtime_nsec, found.is_directory)
        self._call("path_exists", path)
        # Many plugins answer "no" with an error, because TensorFlow looks only at the status.
        if self._ops.is_directory and self._call(
            "is_directory", path, allowed=errors.FAILED_PRECONDITION
        ):
            return Stat(0, 0, True)
        return Stat(self._call("get_file_size", path), 0, False)

    def _is_directory(self, path: str) -> bool:
        with suppress(StatusError):
            return self.stat(path).is_directory
        return False

    def children(self, path: str) -> dict[str, bool]:
        entries = ctypes.POINTER(c_void_p)()
        count = self._call("get_children", path, byref(entries))
        names = [self._take_text(entries[index]).rstrip("/") for index in range(count)]
        if entries:
            self._free(entries)
        return {name: self._is_directory(posixpath.join(path, name)) for name in names}

    def open(self, how: str, path: str) -> Any:
        self._call(how, path, file := byref(c_void_p()))
        return file

    def reader(self, path: str) -> IO[bytes]:
        return io.BufferedReader(_Reader(self, path), _BLOCK)

    def writer(self, path: str, append: bool) -> IO[bytes]:
        file = self.open("new_appendable_file" if append else "new_writable_file", path)
        return _Writer(self, file)  # type: ignore[return-value]

    def make_directory(self, path: str) -> None:
        # A plugin that cannot make directories may still write into those that exist.
        ways = "create_dir", "recursively_create_dir", "path_exists"
        try:
            self._call(next((way for way in ways if getattr(self._ops, way)), ways[0]), path)
        except StatusError as error:
            if error.kind is errors.AlreadyExistsError:
                raise os_error(errno.EEXIST) from None
            raise

    def remove(self, path: str) -> None:
        self._call("delete_file", path)

    def remove_tree(self, path: str) -> None:
        if not self.stat(path).is_directory:
            self.remove(path)
        elif self._ops.delete_recursively:
            self._call("delete_recursively", path, byref(c_uint64()), byref(c_uint64()))
        else:
            # This removes a link to a directory, which must not be followed.
            with suppress(StatusError):
                self.remove(path)
            if self._is_directory(path):
                for name, is_directory in self.children(path).items():
                    (self.remove_tree if is_directory else self.remove)(posixpath.join(path, name))
            # An object store's directory goes with its last file.
            if self._is_directory(path):
                self._call("delete_dir", path)

    def copy(self, source: str, target: str) -> None:
        if self._ops.copy_file:
            self._call("copy_file", source, target)
        elif source != target:
            with self.reader(source) as reader, self.writer(target, False) as writer:
                shutil.copyfileobj(reader, writer, _BLOCK)

    def move(self, source: str, target: str) -> None:
        if self.stat(source).is_directory:
            raise stores.CannotMoveError
        if self._is_directory(target):
            raise os_error(errno.EISDIR)
        if self._ops.rename_file:
            self._call("rename_file", source, target)
        else:
            self.copy(source, target)
            self.remove(source)

    def sync(self, path: str) -> None:
        """A plugin can sync only an open file, so each is synced as it is closed."""


class _Reader(stores.RangedReader):
    _file = None

    def __init__(self, store: PluginStore, path: str) -> None:
        super().__init__(store, path)
        self._file = store.open("new_random_access_file", path)

    def read_range(self, start: int, end: int) -> bytes:
        buffer, store = ctypes.create_string_buffer(end - start), self.store
        arguments = self._file, start, len(buffer), buffer
        count = store.call(store.reader_ops, "read", *arguments, allowed=errors.OUT_OF_RANGE)
        return bytes(memoryview(buffer)[: max(count, 0)])

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            self.store.reader_ops.cleanup(file)
        super().close()


class _Writer(io.BufferedIOBase):
    def __init__(self, store: PluginStore, file: Any) -> None:
        self._store, self._ops, self._file = store, store.writer_ops, file

    def _call(self, name: str, *arguments: Any, **options: int) -> Any:
        if self.closed:
            raise ValueError("The file is closed.")
        return self._store.call(self._ops, name, self._file, *arguments, **options)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        data = bytes(data)
        self._call("append", data, len(data))
        return len(data)

    def tell(self) -> int:
        return self._call("tell")

    def flush(self) -> None:
        if self._ops.flush:
            self._call("flush")

    def close(self) -> None:
        if self.closed:
            return
        with ExitStack() as steps:
            steps.callback(self._ops.cleanup, self._file)
            if self._ops.close:
                steps.callback(self._store.call, self._ops, "close", self._file)
            steps.callback(super().close)
            if self._ops.sync:
                self._call("sync", allowed=errors.UNIMPLEMENTED)
