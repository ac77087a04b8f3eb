"""tf.io.gfile: files and directories, on the local disk, `ram://` or any of fsspec's schemes."""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from headrace.core import errors
from headrace.core.tensor import EagerTensor
from headrace.formats import filesystem, stores

__all__ = [
    "GFile",
    "copy",
    "exists",
    "get_registered_schemes",
    "glob",
    "isdir",
    "join",
    "listdir",
    "makedirs",
    "mkdir",
    "remove",
    "rename",
    "rmtree",
    "stat",
    "walk",
]


class GFile:
    """A file, which is opened when first read or written. Offsets and sizes count bytes.

    Without "b" in the mode it is read as UTF-8, less any byte-order mark, and its lines end in
    "\\n". Writing over a file leaves the old one in place until the first flush or the close, and
    for good if a write fails or a `with` block raises before then.
    """

    def __init__(self, name: Any, mode: str = "r") -> None:
        access = mode.replace("b", "")
        if access not in ("r", "w", "a", "r+", "w+", "a+"):
            raise errors.InvalidArgumentError(
                f'The mode must be "r", "w" or "a", with or without "b" and "+", not {mode!r}.'
            )
        self._name, self._mode = name, mode
        self._may_read, self._may_write = access not in ("w", "a"), access != "r"
        self._appends = "a" in mode
        self._input: filesystem.File | None = None
        self._output: filesystem.File | None = None

    @property
    def name(self) -> Any:
        """The path, as it was given."""
        return self._name

    @property
    def mode(self) -> str:
        """The mode, as it was given."""
        return self._mode

    def read(self, n: int | None = -1) -> Any:
        """The next `n` bytes, or all that remain. In text, a character is never cut in two."""
        reader = self._reader()
        data = reader.read(-1 if n is None or n < 0 else n)
        if "b" in self._mode:
            return data
        decoder = codecs.getincrementaldecoder("utf-8")()
        text = decoder.decode(data)
        while decoder.getstate()[0]:
            byte = reader.read(1)
            text += decoder.decode(byte, final=not byte)
        return text

    def readline(self) -> Any:
        """The next line with its ending; empty at the end of the file."""
        line = self._reader().readline()
        return line if "b" in self._mode else line.replace(b"\r\n", b"\n").decode()

    def readlines(self) -> list[Any]:
        """The remaining lines."""
        return list(self)

    def write(self, file_content: Any) -> None:
        """Appends bytes, or text as UTF-8."""
        data = file_content.encode() if isinstance(file_content, str) else memoryview(file_content)
        self._writer().write(data)

    def seek(self, offset: Any = None, whence: int = 0, position: Any = None) -> None:
        """Moves the place of reading: from the start (0), from here (1) or from the end (2)."""
        if (offset is None) == (position is None):
            raise TypeError("seek needs either offset or position, which is its older name.")
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise errors.InvalidArgumentError(f"whence must be 0, 1 or 2, not {whence!r}.")
        if self._reader().seek(position if offset is None else offset, whence) == 0:
            self._skip_byte_order_mark()

    def tell(self) -> int:
        """The offset of the next read or, in a file that is only written, of the next write."""
        return (self._reader() if self._may_read else self._writer()).tell()

    def size(self) -> int:
        """The length of the file."""
        return stat(self._name).length

    def seekable(self) -> bool:
        """True: every filesystem can read from any offset."""
        return True

    def flush(self) -> None:
        """Makes what was written visible to readers."""
        if self._output is not None:
            self._output.flush()

    def close(self) -> None:
        """Flushes and releases the file."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        files, self._input, self._output = (self._input, self._output), None, None
        for file in filter(None, files):
            file.__exit__(*exception)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    next = __next__

    def _reader(self) -> filesystem.File:
        if not self._may_read:
            raise errors.PermissionDeniedError(f"{self._name} is not open for reading.")
        self.flush()
        if self._input is None:
            self._input = filesystem.open_read(_path(self._name))
            self._skip_byte_order_mark()
        return self._input

    def _skip_byte_order_mark(self) -> None:
        file = self._input
        assert file is not None
        if "b" not in self._mode and file.seekable() and file.read(3) != codecs.BOM_UTF8:
            file.seek(0)

    def _writer(self) -> filesystem.File:
        if not self._may_write:
            raise errors.PermissionDeniedError(f"{self._name} is not open for writing.")
        if self._output is None:
            self._output = filesystem.open_write(_path(self._name), self._appends)
            # A write after a close must not wipe out what came before.
            self._appends = True
        return self._output


def _path(path: Any) -> str:
    return filesystem.as_path(path.numpy() if isinstance(path, EagerTensor) else path)


def exists(path: Any) -> bool:
    """Whether there is a file or a directory at the path."""
    return filesystem.exists(_path(path))


def isdir(path: Any) -> bool:
    """Whether there is a directory at the path."""
    return filesystem.is_directory(_path(path))


def stat(path: Any) -> stores.Stat:
    """The `length`, `mtime_nsec` and `is_directory` of what is at the path."""
    return filesystem.stat(_path(path))


def listdir(path: Any) -> list[str]:
    """The names in a directory, sorted."""
    if not isdir(path):
        raise errors.NotFoundError(f"There is no directory {_path(path)}.")
    return filesystem.list_directory(_path(path))


def walk(
    top: Any, topdown: bool = True, onerror: Callable[[errors.OpError], object] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each directory under `top`, with the names of the directories and the files in it."""
    return filesystem.walk(_path(top), topdown, onerror)


def glob(pattern: Any) -> list[str]:
    """The paths that match one pattern or several. `*`, `?` and `[...]` stay within a name."""
    several = isinstance(pattern, Iterable) and not isinstance(pattern, str | bytes | EagerTensor)
    patterns = pattern if several else [pattern]
    return [path for each in patterns for path in filesystem.glob(_path(each))]


def join(path: Any, *paths: Any) -> str:
    """Joins parts of a path or a URL."""
    return filesystem.join(path, *paths)


def mkdir(path: Any) -> None:
    """Makes a directory, unless it exists. Its parent must."""
    filesystem.make_directory(_path(path))


def makedirs(path: Any) -> None:
    """Makes a directory and whichever of its ancestors are missing."""
    filesystem.make_directories(_path(path))


def remove(path: Any) -> None:
    """Deletes a file."""
    filesystem.remove(_path(path))


def rmtree(path: Any) -> None:
    """Deletes a directory and all in it."""
    filesystem.remove_tree(_path(path))


def copy(src: Any, dst: Any, overwrite: bool = False) -> None:
    """Copies a file, all or nothing, between any two filesystems."""
    filesystem.copy(_path(src), _path(dst), overwrite)


def rename(src: Any, dst: Any, overwrite: bool = False) -> None:
    """Moves a file or a directory."""
    filesystem.rename(_path(src), _path(dst), overwrite)


def get_registered_schemes() -> list[str]:
    """The schemes that paths may have. Some need a package that may not be installed."""
    return stores.schemes()
