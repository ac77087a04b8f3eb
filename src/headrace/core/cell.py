"""The storage behind a variable's handle."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from headrace.core.borrowed import is_borrowed
from headrace.core.errors import FailedPreconditionError
from headrace.core.spec import Array, Spec

# Held for each read-modify-write of a variable, and by a compiled region that updates any.
UPDATE_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=UPDATE_LOCK._at_fork_reinit)  # type: ignore[attr-defined]

_versions = itertools.count()


class Cell:
    """A variable's current value: the one element of a resource tensor.

    Reading shares the array. That is safe because it is changed in place only through
    `exclusive()`, which copies it first if anything else can see it.
    """

    __slots__ = ("__weakref__", "_is_own", "array", "contents", "form", "name", "version")

    def __init__(self, contents: Spec, name: str) -> None:
        self.contents, self.name = contents, name
        self.clear()

    def clear(self) -> None:
        with UPDATE_LOCK:
            self.array: Array | None = None
            # The dtype and the present shape, as a key that is quick to hash.
            self.form, self._is_own = self.contents.dtype.name, False
            # No other cell has had this number, and this one has another after each change.
            self.version = next(_versions)

    def read(self) -> Array:
        with UPDATE_LOCK:
            if self.array is None:
                raise FailedPreconditionError(f"Variable {self.name} has not been initialised.")
            return self.array

    def write(self, array: Array) -> None:
        flags = array.flags
        if not flags.c_contiguous or (not flags.writeable and is_borrowed(array)):
            return self.write(np.array(array, order="C"))
        with UPDATE_LOCK:
            if self.array is None or self.array.shape != array.shape:
                self.form = f"{self.contents.dtype.name}{array.shape}"
            self.array, self.version = array, next(_versions)
            # A view's memory can be seen through its base.
            self._is_own = flags.writeable and type(array.base) is not np.ndarray

    def exclusive(self) -> Array:
        """The array, to be changed in place while UPDATE_LOCK is held."""
        array, self.version = self.array, next(_versions)
        if array is None:
            return self.read()
        if sys.getrefcount(array) > _SOLE or not self._is_own:
            array = self.array = array.copy()
            self._is_own = True
        return array


# A step may have thousands of variables, so these run no Python for each one.
_array, _version, _is_own = map(attrgetter, ("array", "version", "_is_own"))


def arrays_of(cells: Sequence[Cell]) -> list[Array]:
    return [*map(_array, cells)]


def versions_of(cells: Sequence[Cell]) -> list[int]:
    return [*map(_version, cells)]


def exclusive_arrays_of(cells: Sequence[Cell]) -> list[Array]:
    """`exclusive()` of each cell."""
    # One reference is the cell's, and one the argument's.
    if max(map(sys.getrefcount, map(_array, cells)), default=0) > 2 or not all(map(_is_own, cells)):
        return [cell.exclusive() for cell in cells]
    for cell in cells:
        cell.version = next(_versions)
    return arrays_of(cells)


def _references_to_sole_array() -> int:
    """What `exclusive` counts when only the cell holds the array; Python versions differ."""
    holder = [np.empty(0)]
    array = holder[0]
    return sys.getrefcount(array)


_SOLE = _references_to_sole_array()
