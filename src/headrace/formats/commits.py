"""Replaces several files as one, so that a crash at any point leaves the old set or the new.

A set is known by its anchor, the file whose presence says that the set exists: a checkpoint's
index, or `saved_model.pb`. A save goes through these states:

    ANCHOR.saving/TOKEN/...      the new files are written and synced; readers ignore them
    ANCHOR.saving/TOKEN.whole    once this empty file exists, the new set is the current one
    ...                          each file moves to its place, the anchor last
    (no ANCHOR.saving)           only the ordinary files remain

While the marker exists, readers take a file from TOKEN/ if it has not moved yet, so they need no
right to write. The next save finishes a marked predecessor, and discards an unmarked one.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from headrace.core.errors import FailedPreconditionError, NotFoundError, OpError
from headrace.formats import filesystem
from headrace.formats.filesystem import File, join, parent
from headrace.formats.stores import LOCAL, locate

WORKSPACE = ".saving"
_MARKER = ".whole"
# Freeing a replaced file of this size takes longer than starting a thread to do it.
_SLOW_TO_FREE = 8 << 20


@contextmanager
def replacing(anchor: str) -> Iterator[str]:
    """Gives an empty directory that stands for the anchor's own, in which to write the new set.

    When the block ends, its files durably replace those of the same names. If it raises, nothing
    changes. Local saves to one anchor take turns.
    """
    workspace = anchor + WORKSPACE
    with _owning(workspace):
        _settle(anchor)
        staging = join(workspace, os.urandom(8).hex())
        try:
            filesystem.make_directories(staging)
            yield staging
            for directory, _, names in filesystem.walk(staging):
                for path in (*(join(directory, name) for name in names), directory):
                    filesystem.sync(path)
            filesystem.sync(workspace)
            filesystem.sync(parent(anchor))
            filesystem.open_write(staging + _MARKER).close()
        except BaseException:
            with suppress(OpError):
                if not filesystem.exists(staging + _MARKER):
                    filesystem.remove_tree(workspace)
            raise
        _settle(anchor)
        filesystem.remove_tree(workspace)


def current(path: str, anchor: str) -> str:
    """Where a file of the set now lies: at `path`, unless a save was cut short after its marker."""
    return next(filter(filesystem.exists, _staged_twins(path, anchor)), path)


def exists(path: str, anchor: str) -> bool:
    """Whether the set has this file, even while a save moves it."""
    return any(map(filesystem.exists, [*_staged_twins(path, anchor), path]))


def open_read(path: str, anchor: str) -> File:
    """Opens the current version of a file of the set, even while a save moves it."""
    for twin in _staged_twins(path, anchor):
        with suppress(NotFoundError):
            return filesystem.open_read(twin)
    return filesystem.open_read(path)


def _staged_twins(path: str, anchor: str) -> list[str]:
    relative = path.removeprefix(parent(anchor)).lstrip("/")
    return [join(staging, relative) for staging in _marked(anchor + WORKSPACE)]


def _marked(workspace: str) -> list[str]:
    try:
        names = filesystem.list_directory(workspace)
    except (NotFoundError, FailedPreconditionError):
        return []
    return [join(workspace, name.removesuffix(_MARKER)) for name in names if name.endswith(_MARKER)]


def _settle(anchor: str) -> None:
    """Moves a marked set into place, and empties the workspace."""
    workspace = anchor + WORKSPACE
    for staging in _marked(workspace):
        filesystem.sync(workspace)
        _move_in(staging, anchor)
    for name in filesystem.list_directory(workspace):
        filesystem.remove_tree(join(workspace, name))


def _move_in(staging: str, anchor: str) -> None:
    replaced: list[File] = []
    last = os.path.basename(anchor)
    for directory, _, names in filesystem.walk(staging, topdown=False):
        home = join(parent(anchor), *filter(None, directory[len(staging) :].split("/")))
        filesystem.make_directories(home)
        for name in sorted(names, key=last.__eq__):
            target = join(home, name)
            replaced += _held_open(target)
            filesystem.rename(join(directory, name), target, overwrite=True)
        filesystem.sync(home)
    if replaced:
        threading.Thread(target=replaced.clear, daemon=True).start()


def _held_open(path: str) -> list[File]:
    """The file, if it is large: its blocks are freed by whichever thread closes it last."""
    if sys.platform != "win32" and locate(path)[0] is LOCAL:
        with suppress(OpError):
            if filesystem.stat(path).length >= _SLOW_TO_FREE:
                return [filesystem.open_read(path)]
    return []


@contextmanager
def _owning(workspace: str) -> Iterator[None]:
    """Makes the workspace and, where the filesystem has locks, keeps other writers out of it."""
    store, name = locate(workspace)
    if store is not LOCAL or sys.platform == "win32":
        filesystem.make_directories(workspace)
        yield
        return
    import fcntl

    while True:
        filesystem.make_directories(workspace)
        with ExitStack() as held:
            try:
                descriptor = os.open(name, os.O_RDONLY)
                held.callback(os.close, descriptor)
                # Some network filesystems have no locks.
                with suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                    held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
                # The writer that we waited for has removed the directory that it locked.
                if not os.path.samestat(os.fstat(descriptor), os.stat(name)):
                    continue
            except FileNotFoundError:
                continue
            yield
            return
