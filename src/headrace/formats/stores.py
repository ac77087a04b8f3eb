"""The few primitives that `formats.filesystem` needs from each kind of storage.

They take literal paths, and raise `OSError`.
"""

from __future__ import annotations

import errno
import io
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import IO, Any, NamedTuple, NoReturn, Protocol

from headrace.core.errors import UnimplementedError, class_for_code

BUILT_IN = ("", "file", "ram")
# By scheme, the stores that plugins provide. They take precedence over fsspec's.
PLUGINS: dict[str, Any] = {}

_EXTRAS = {"gs": "gcs", "gcs": "gcs", "s3": "s3", "s3a": "s3"}
_REMOTE_BLOCK = 4 << 20
_SPOOL_BYTES = 32 << 20


class Stat(NamedTuple):
    length: int
    mtime_nsec: int
    is_directory: bool


class StatusError(OSError):
    """A failure that comes with one of TensorFlow's status codes."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.kind = class_for_code(code)


class LocalStore:
    """The machine's own files. Programs that use no others never pay for importing fsspec."""

    can_move = True

    def stat(self, path: str) -> Stat:
        found = os.stat(path)
        return Stat(found.st_size, found.st_mtime_ns, stat.S_ISDIR(found.st_mode))

    def children(self, path: str) -> dict[str, bool]:
        """Each name in a directory, and whether it is a directory."""
        with os.scandir(path or ".") as entries:
            return {entry.name: entry.is_dir() for entry in entries}

    def reader(self, path: str) -> IO[bytes]:
        return open(path, "rb")

    def writer(self, path: str, append: bool) -> IO[bytes]:
        return open(path, "ab" if append else "wb")

    def make_directory(self, path: str) -> None:
        os.mkdir(path)

    def remove(self, path: str) -> None:
        os.unlink(path)

    def remove_tree(self, path: str) -> None:
        if os.path.islink(path) or os.path.isfile(path):
            os.unlink(path)
        else:
            shutil.rmtree(path)

    def copy(self, source: str, target: str) -> None:
        shutil.copy(source, target)

    def move(self, source: str, target: str) -> None:
        try:
            os.replace(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            raise CannotMoveError from error

    def sync(self, path: str) -> None:
        """Waits until a file, or a directory's list of names, would survive a power cut."""
        try:
            descriptor = os.open(path or ".", os.O_RDONLY)
        except PermissionError:
            return
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF):
                raise
        finally:
            os.close(descriptor)


class CannotMoveError(Exception):
    """The store cannot do this move in one step, so it has to be a copy and a removal."""


@dataclass(frozen=True)
class FsspecStore:
    """Any filesystem of fsspec's, through those of its methods that expand no patterns."""

    fs: Any
    can_move = True

    def stat(self, path: str) -> Stat:
        # Another process may have changed what fsspec remembers.
        self.fs.invalidate_cache()
        info = self.fs.info(path.rstrip("/"))
        return Stat(info.get("size") or 0, _nanoseconds(info), info["type"] == "directory")

    def children(self, path: str) -> dict[str, bool]:
        if not self.stat(path).is_directory:
            raise os_error(errno.ENOTDIR)
        own = path.rstrip("/")
        return {
            name.rpartition("/")[2]: info["type"] == "directory"
            for info in self.fs.ls(own, detail=True)
            if (name := info["name"].rstrip("/")) != own
        }

    def reader(self, path: str) -> IO[bytes]:
        return io.BufferedReader(RangedReader(self, path), _REMOTE_BLOCK)

    def writer(self, path: str, append: bool) -> IO[bytes]:
        return _SpooledWriter(self, path, append)  # type: ignore[return-value]

    def make_directory(self, path: str) -> None:
        if "/" not in path.rstrip("/") and _EXTRAS.keys() & set(self.fs.protocol):
            # fsspec would create the bucket, though its name is more likely a slip.
            raise os_error(errno.ENOENT)
        if self.fs.exists(path):
            raise os_error(errno.EEXIST)
        self.fs.mkdir(path, create_parents=False)
        self.fs.invalidate_cache()
        if not self.fs.isdir(path):
            # An object store has no directories, so an empty object stands for one.
            self.fs.pipe_file(path.rstrip("/") + "/", b"")

    def remove(self, path: str) -> None:
        if self.stat(path).is_directory:
            raise os_error(errno.EISDIR)
        self.fs.rm_file(path)

    def remove_tree(self, path: str) -> None:
        path = path.rstrip("/")
        if not self.stat(path).is_directory:
            self.fs.rm_file(path)
            return
        for name in self.children(path):
            self.remove_tree(f"{path}/{name}")
        with suppress(OSError, ValueError):
            self.fs.rmdir(path)
        self.fs.invalidate_cache()
        if self.fs.isdir(path):
            self.fs.rm_file(path + "/")

    def copy(self, source: str, target: str) -> None:
        try:
            self.fs.cp_file(source, target)
        except NotImplementedError:
            with self.reader(source) as reader, self.fs.open(target, "wb") as writer:
                shutil.copyfileobj(reader, writer, _REMOTE_BLOCK)

    def move(self, source: str, target: str) -> None:
        if self.stat(source).is_directory:
            raise CannotMoveError
        if self.fs.isdir(target):
            raise os_error(errno.EISDIR)
        self.copy(source, target)
        self.fs.rm_file(source)

    def sync(self, path: str) -> None:
        """An upload is durable once it returns."""


class RangedReader(io.RawIOBase):
    """Fetches only the bytes that are asked for, and sees what is appended to the file later."""

    def __init__(self, store: Any, path: str) -> None:
        self.store, self._path, self._position = store, path, 0
        self._size, _, is_directory = store.stat(path)
        if is_directory:
            raise os_error(errno.EISDIR)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            offset += self.store.stat(self._path).length
        elif whence == os.SEEK_CUR:
            offset += self._position
        if offset < 0:
            raise os_error(errno.EINVAL)
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        data = self._fetch(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        self._size = self.store.stat(self._path).length
        return self._fetch(self._size)

    def read_range(self, start: int, end: int) -> bytes:
        return self.store.fs.cat_file(self._path, start=start, end=end)

    def _fetch(self, count: int) -> bytes:
        if self._position >= self._size:
            self._size = self.store.stat(self._path).length
        end = min(self._position + count, self._size)
        if end <= self._position:
            return b""
        data = self.read_range(self._position, end)
        self._position += len(data)
        return data


class _SpooledWriter(io.BufferedIOBase):
    """Gathers a file locally and uploads it whole at each flush, as objects cannot be extended."""

    def __init__(self, store: FsspecStore, path: str, append: bool) -> None:
        self._fs, self._path, self._unsent = store.fs, path, False
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115
        with suppress(FileNotFoundError):
            if store.stat(path).is_directory:
                raise os_error(errno.EISDIR)
            if append:
                with store.reader(path) as reader:
                    shutil.copyfileobj(reader, self._spool, _REMOTE_BLOCK)
        self._unsent = True

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._unsent = True
        return self._spool.write(data)

    def tell(self) -> int:
        return self._spool.tell()

    def flush(self) -> None:
        if not self._unsent:
            return
        size = self._spool.tell()
        self._spool.seek(0)
        try:
            if size <= _SPOOL_BYTES:
                self._fs.pipe_file(self._path, self._spool.read())
            else:
                with self._fs.open(self._path, "wb") as writer:
                    shutil.copyfileobj(self._spool, writer, _REMOTE_BLOCK)
        finally:
            self._spool.seek(size)
        self._unsent = False

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._spool.close()


Store = LocalStore | FsspecStore
LOCAL = LocalStore()


class Warden(Protocol):
    """Limits what may be done with files. Both methods refuse by raising."""

    def check_read(self, path: str) -> None: ...

    def refuse(self, deed: str) -> NoReturn: ...


# While this is set, it is asked about every path, and nothing can be changed.
WARDEN: ContextVar[Warden | None] = ContextVar("warden", default=None)


def local_path(path: str) -> str | None:
    """The operating system's name for `path`; None if that lies in another store."""
    scheme, separator, rest = path.partition("://")
    if not separator or not scheme[:1].isalpha() or "/" in scheme:
        return path
    if scheme == "file":
        return rest.removeprefix("localhost") if rest.startswith("localhost/") else rest
    return None


def locate(path: str) -> tuple[Store, str]:
    """The store that holds `path`, and that store's own name for it."""
    if (warden := WARDEN.get()) is not None:
        warden.check_read(path)
    if (local := local_path(path)) is not None:
        return LOCAL, local
    scheme, _, rest = path.partition("://")
    if scheme in PLUGINS:
        return PLUGINS[scheme], PLUGINS[scheme].name_for(path)
    if scheme == "ram":
        return _ram(), "/" + "/".join(part for part in rest.split("/") if part not in ("", "."))
    import fsspec

    try:
        kind = fsspec.get_filesystem_class(scheme)
    except ValueError:
        raise UnimplementedError(
            f"No filesystem handles the scheme {scheme!r} of {path}. "
            "Add one with fsspec.register_implementation, "
            "or tf.experimental.register_filesystem_plugin."
        ) from None
    except ImportError as error:
        remedy = f"pip install 'headrace[{_EXTRAS[scheme]}]'" if scheme in _EXTRAS else error
        raise UnimplementedError(f"{path} needs a package that is missing: {remedy}") from error
    # fsspec.url_to_fs would read "::" in a name as a chain of filesystems.
    return FsspecStore(kind(**kind._get_kwargs_from_urls(path))), kind._strip_protocol(path)


def schemes() -> list[str]:
    import fsspec

    return sorted({*BUILT_IN, *PLUGINS, *fsspec.available_protocols(), *fsspec.registry})


def os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


@cache
def _ram() -> FsspecStore:
    from fsspec.implementations.memory import MemoryFileSystem

    class RamFileSystem(MemoryFileSystem):
        """Apart from fsspec's `memory://`, and safe for several readers of one file."""

        def cat_file(self, path: str, start: int = 0, end: int | None = None) -> bytes:
            if path not in self.store:
                raise os_error(errno.ENOENT)
            return self.store[path].getvalue()[start:end]

    fs = RamFileSystem()
    fs.store, fs.pseudo_dirs = {}, [""]
    return FsspecStore(fs)


def _nanoseconds(info: dict[str, Any]) -> int:
    """When a file last changed, which each filesystem reports under a key of its own."""
    for key in ("mtime", "LastModified", "last_modified", "created"):
        when = info.get(key)
        if isinstance(when, datetime):
            return int(when.timestamp() * 1e9)
        if isinstance(when, int | float):
            return int(when * 1e9)
    return 0
