"""The one layer through which files are read and written.

A path is local, `ram://`, or of any scheme that fsspec or a plugin knows. It is literal everywhere
but in `glob`. Every failure is one of TensorFlow's errors, and names the path.
"""

from __future__ import annotations

import errno
import fnmatch
import os
import re
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, Self, TypeAlias

from headrace.core import errors
from headrace.core.errnos import code_for_errno
from headrace.formats import stores
from headrace.formats.stores import LOCAL, Stat, locate, os_error

PathLike: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_BLOCK = 4 << 20
_ROOT = re.compile(r"[A-Za-z][^/]*://[^/]*/?|/*")
_WILDCARD = re.compile(r"[*?[\\]")
_ERRORS_BY_CLASS: dict[type[OSError], type[errors.OpError]] = {
    FileNotFoundError: errors.NotFoundError,
    FileExistsError: errors.AlreadyExistsError,
    PermissionError: errors.PermissionDeniedError,
    IsADirectoryError: errors.FailedPreconditionError,
    NotADirectoryError: errors.FailedPreconditionError,
    TimeoutError: errors.DeadlineExceededError,
    ConnectionError: errors.UnavailableError,
}


def as_path(path: PathLike) -> str:
    text = os.fsdecode(path)
    if "\0" in text:
        raise errors.InvalidArgumentError(f"A path cannot hold a zero byte, but {text!r} does.")
    return text


def _error_class(error: Exception) -> type[errors.OpError]:
    """Which of TensorFlow's errors stands for one of a store's."""
    if isinstance(error, stores.StatusError):
        return error.kind
    kind = next((k for cause, k in _ERRORS_BY_CLASS.items() if isinstance(error, cause)), None)
    return kind or errors.class_for_code(code_for_errno(getattr(error, "errno", None)))


def _translated(error: Exception, action: str) -> errors.OpError:
    if isinstance(error, errors.OpError):
        return error
    kind = _error_class(error)
    missing = os.strerror(errno.ENOENT) if kind is errors.NotFoundError else None
    return kind(f"Cannot {action}: {missing or getattr(error, 'strerror', None) or error}")


@contextmanager
def _trying(action: str) -> Iterator[None]:
    """Translates whatever a store raises: cloud clients have exception classes of their own."""
    try:
        yield
    except errors.OpError:
        raise
    except Exception as error:
        raise _translated(error, action) from error


@contextmanager
def _changing(action: str) -> Iterator[None]:
    if (warden := stores.WARDEN.get()) is not None:
        warden.refuse(action)
    with _trying(action):
        yield


class File:
    """An open binary file."""

    def __init__(self, path: str, stream: IO[bytes]) -> None:
        self.path, self._stream = path, stream
        self._cleanup = ExitStack()
        self._cleanup.enter_context(stream)
        weakref.finalize(self, self._cleanup.close)

    def read(self, count: int = -1) -> bytes:
        """Up to `count` bytes, or all that remain. A huge count allocates only what is there."""
        if count > _BLOCK and self._stream.seekable():
            count = max(0, min(count, self.size() - self.tell()))
        return self._call("read", self._stream.read, count)

    def read_at(self, offset: int, count: int) -> bytes:
        self.seek(offset)
        return self.read(count)

    def readinto(self, buffer: Any) -> int:
        return self._call("read", self._stream.readinto, buffer)  # type: ignore[attr-defined]

    def readline(self) -> bytes:
        return self._call("read", self._stream.readline)

    def write(self, data: Any) -> int:
        return self._call("write", self._stream.write, data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._call("seek in", self._stream.seek, offset, whence)

    def seekable(self) -> bool:
        return self._stream.seekable()

    def tell(self) -> int:
        return self._call("seek in", self._stream.tell)

    def size(self) -> int:
        """The present length of a file that is open for reading."""
        position = self.tell()
        size = self.seek(0, os.SEEK_END)
        self.seek(position)
        return size

    def flush(self) -> None:
        """Makes what was written visible to readers."""
        self._call("write", self._stream.flush)

    def close(self) -> None:
        self._call("write", self._cleanup.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(self, verb: str, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except Exception as error:
            raise _translated(error, f"{verb} {self.path}") from error


class _Replacement(File):
    """Leaves the old file in place until the first flush or close, and for good on an error."""

    def __init__(self, path: str) -> None:
        with ExitStack() as pending:
            super().__init__(path, _writer(pending.enter_context(_staged(path, False)), path))
            pending.push(self._cleanup.pop_all())
            self._cleanup.push(pending.pop_all())
        self._is_staged = True

    def flush(self) -> None:
        if self._is_staged and not self._stream.closed:
            self.close()
            self._is_staged = False
            self._stream = self._cleanup.enter_context(_writer(self.path, self.path, append=True))
        super().flush()

    def __exit__(self, *exception: Any) -> None:
        with _changing(f"write {self.path}"):
            self._cleanup.__exit__(*exception)

    def _call(self, verb: str, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return super()._call(verb, method, *arguments)
        except errors.OpError as error:
            self.__exit__(type(error), error, None)
            raise


def _writer(path: str, known_as: str, append: bool = False) -> IO[bytes]:
    with _changing(f"write {known_as}"):
        store, name = locate(path)
        return store.writer(name, append)


def open_read(path: PathLike) -> File:
    path = as_path(path)
    with _trying(f"read {path}"):
        store, name = locate(path)
        return File(path, store.reader(name))


def open_write(path: PathLike, append: bool = False) -> File:
    """A file that readers can follow as it is flushed. `replacing` is all or nothing."""
    path = as_path(path)
    if not append and (old := _stat_if_present(path)) and old.length:
        return _Replacement(path)
    return File(path, _writer(path, path, append))


@contextmanager
def replacing(path: PathLike, durable: bool = True) -> Iterator[File]:
    """A new file that takes the place of `path` when the block ends, unless the block raises.

    If `durable`, a power cut too leaves either the old file or the whole new one.
    """
    path = as_path(path)
    with _staged(path, durable) as staging, File(path, _writer(staging, path)) as file:
        yield file


@contextmanager
def _staged(path: str, durable: bool) -> Iterator[str]:
    """A path at which to make the file that will replace `path`."""
    with _changing(f"write {path}"):
        store, target = locate(path)
    if is_directory(path):
        raise _translated(os_error(errno.EISDIR), f"write {path}")
    if not store.can_move or parent(path) == path:
        yield path  # A plugin may be unable to rename, or have files where buckets would be.
        return
    if store is LOCAL:
        is_special = os.path.exists(target) and not os.path.isfile(target)
        if is_special or target.startswith(("/dev/std", "/dev/fd/")):
            yield path  # A pipe or a device is written to, never replaced.
            return
        if os.path.exists(target) and not os.access(target, os.W_OK):
            raise _translated(os_error(errno.EACCES), f"write {path}")
        path = target = os.path.realpath(target)
    staging = join(parent(path), f".tmp-{os.urandom(8).hex()}")
    name = locate(staging)[1]
    try:
        yield staging
        with _changing(f"write {path}"):
            if store is LOCAL and os.path.exists(target):
                shutil.copymode(target, name)
            if durable:
                store.sync(name)
            store.move(name, target)
            if durable:
                store.sync(parent(target))
    except BaseException:
        with suppress(Exception):
            store.remove(name)
        raise


def sync(path: PathLike) -> None:
    """Waits until a file, or a directory's list of names, would survive a power cut."""
    path = as_path(path)
    with _changing(f"write {path}"):
        store, name = locate(path)
        store.sync(name)


def read_bytes(path: PathLike) -> bytes:
    with open_read(path) as file:
        return file.read()


def write_bytes(path: PathLike, data: Any, durable: bool = True) -> None:
    """Replaces a file's contents, all or nothing."""
    with replacing(path, durable) as file:
        file.write(data)


def join(path: PathLike, *parts: PathLike) -> str:
    """Joins as `os.path.join` does, except that no part can discard a URL's scheme."""
    path, names = as_path(path), [as_path(part) for part in parts]
    if "://" in path:
        names = [name.lstrip("/") for name in names]
    return os.path.join(path, *names)


def parent(path: PathLike) -> str:
    """The directory that holds `path`. A root, such as `/` or a bucket, is its own parent."""
    root, rest = _split_root(as_path(path))
    return root + rest.rstrip("/").rpartition("/")[0]


def _split_root(path: str) -> tuple[str, str]:
    match = re.match("ram://", path) or _ROOT.match(path)
    assert match is not None
    return match[0], path[match.end() :]


def stat(path: PathLike) -> Stat:
    path = as_path(path)
    with _trying(f"find {path}"):
        store, name = locate(path)
        return store.stat(name)


def _stat_if_present(path: PathLike) -> Stat | None:
    try:
        return stat(path)
    except (errors.NotFoundError, errors.FailedPreconditionError, errors.InvalidArgumentError):
        return None


def exists(path: PathLike) -> bool:
    return _stat_if_present(path) is not None


def is_directory(path: PathLike) -> bool:
    found = _stat_if_present(path)
    return found is not None and found.is_directory


def _children(path: str) -> dict[str, bool]:
    with _trying(f"list {path}"):
        store, name = locate(path)
        return dict(sorted(store.children(name).items()))


def list_directory(path: PathLike) -> list[str]:
    """The names in a directory, sorted."""
    return list(_children(as_path(path)))


def walk(
    top: PathLike,
    topdown: bool = True,
    onerror: Callable[[errors.OpError], object] | None = None,
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each directory under `top`, with the directories and the files in it, as `os.walk` gives."""
    top = as_path(top)
    try:
        children = _children(top)
    except (errors.NotFoundError, errors.FailedPreconditionError) as error:
        if onerror is not None:
            onerror(error)
        return
    directories = [name for name, is_folder in children.items() if is_folder]
    here = top, directories, [name for name, is_folder in children.items() if not is_folder]
    if topdown:
        yield here
    for name in directories:
        yield from walk(join(top, name), topdown, onerror)
    if not topdown:
        yield here


def glob(pattern: PathLike) -> list[str]:
    """The sorted paths that match. `*`, `?` and `[...]` stay within one name; `\\` escapes."""
    if not _WILDCARD.search(pattern := as_path(pattern)):
        return [pattern] if exists(pattern) else []
    root, rest = _split_root(pattern)
    if not root and _WILDCARD.search(rest.partition("/")[0]):
        root = "."  # As in TensorFlow, names listed in the working directory begin with "./".
    paths, listed = [root], False
    for part in filter(None, rest.split("/")):
        if listed := bool(_WILDCARD.search(part)):
            matches = _matcher(part)
            paths = [join(p, name) for p in paths for name in _names_if_any(p) if matches(name)]
        else:
            paths = [join(path, part) for path in paths]
    if rest.endswith("/"):
        return sorted(filter(is_directory, paths))
    return sorted(paths if listed else filter(exists, paths))


def escape(path: PathLike) -> str:
    """The pattern that matches only `path`."""
    return _WILDCARD.sub(r"\\\g<0>", as_path(path))


def _matcher(part: str) -> Callable[[str], object]:
    def respell(match: re.Match[str]) -> str:
        """fnmatch has no backslash, and negates with `!` alone."""
        if match[1] is None:
            return re.sub(r"^\[\^", "[!", match[0])
        return f"[{match[1]}]" if match[1] in "*?[" else match[1]

    return re.compile(fnmatch.translate(re.sub(r"\\(.)|\[.[^]]*]", respell, part))).match


def _names_if_any(path: str) -> list[str]:
    try:
        return list_directory(path)
    except (errors.NotFoundError, errors.FailedPreconditionError, errors.PermissionDeniedError):
        return []


def make_directory(path: PathLike) -> None:
    """Makes a directory, unless it exists. Its parent must."""
    path = as_path(path)
    if path and not is_directory(path):
        with _changing(f"make the directory {path}"):
            store, name = locate(path)
            try:
                store.make_directory(name)
            except FileExistsError:
                if not is_directory(path):
                    raise os_error(errno.ENOTDIR) from None


def make_directories(path: PathLike) -> None:
    """Makes a directory and whichever of its ancestors are missing."""
    path = as_path(path)
    if path and not is_directory(path):
        if parent(path) != path:
            make_directories(parent(path))
        make_directory(path)


def remove(path: PathLike) -> None:
    path = as_path(path)
    with _changing(f"remove {path}"):
        store, name = locate(path)
        store.remove(name)


def remove_tree(path: PathLike) -> None:
    """Removes a directory and all in it. A link is removed, never followed."""
    path = as_path(path)
    with _changing(f"remove {path}"):
        store, name = locate(path)
        store.remove_tree(name)


def copy(source: PathLike, target: PathLike, overwrite: bool = False) -> None:
    """Copies a file, all or nothing, between any two filesystems."""
    source, target = as_path(source), as_path(target)
    with _changing(f"copy {source} to {target}"):
        _check_vacant(target, overwrite)
        if stat(source).is_directory:
            raise errors.InvalidArgumentError(
                f"Only a file can be copied, but {source} is not one."
            )
        with _staged(target, durable=False) as staging:
            (store, old), (other, new) = locate(source), locate(staging)
            if store == other:
                store.copy(old, new)
            else:
                with store.reader(old) as reader, other.writer(new, False) as writer:
                    shutil.copyfileobj(reader, writer, _BLOCK)


def rename(source: PathLike, target: PathLike, overwrite: bool = False) -> None:
    """Moves a file or a directory: in one step where the filesystem can, else by copying."""
    source, target = as_path(source), as_path(target)
    with _changing(f"rename {source} to {target}"):
        _check_vacant(target, overwrite)
        (store, old), (other, new) = locate(source), locate(target)
        if store == other:
            if old == new:
                stat(source)
                return
            if new.startswith(old.rstrip("/") + "/"):
                raise os_error(errno.EINVAL)
            with suppress(stores.CannotMoveError):
                store.move(old, new)
                return
        if not stat(source).is_directory:
            copy(source, target, overwrite=True)
            remove(source)
            return
        if _names_if_any(target):
            raise os_error(errno.ENOTEMPTY)
        for directory, _, names in walk(source):
            twin = join(target, directory[len(source) :].lstrip("/")).rstrip("/")
            make_directory(twin)
            for name in names:
                copy(join(directory, name), join(twin, name))
        remove_tree(source)


def _check_vacant(path: str, overwrite: bool) -> None:
    if not overwrite and exists(path):
        raise os_error(errno.EEXIST)
