"""The storage behind a variable's handle."""

from __future__ import annotations

import itertools
import os
import sys
import threading

import numpy as np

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

    __slots__ = ("__weakref__", "array", "contents", "name", "version")

    def __init__(self, contents: Spec, name: str) -> None:
        self.contents, self.name = contents, name
        self.array: Array | None = None
        # No other cell has had this number, and this one has another after each change.
        self.version = next(_versions)

    def read(self) -> Array:
        with UPDATE_LOCK:
            if self.array is None:
                raise FailedPreconditionError(f"Variable {self.name} has not been initialised.")
            return self.array

    def write(self, array: Array) -> None:
        with UPDATE_LOCK:
            self.array = array if array.flags.c_contiguous else np.array(array, order="C")
            self.version = next(_versions)

    def exclusive(self) -> Array:
        """The array, to be changed in place while UPDATE_LOCK is held."""
        array, self.version = self.array, next(_versions)
        if array is None:
            return self.read()
        # A view's memory can be seen through its base, and borrowed memory is marked read-only.
        if (
            sys.getrefcount(array) > _SOLE
            or type(array.base) is np.ndarray
            or array.flags.writeable is False
        ):
            array = self.array = array.copy()
        return array


def _references_to_sole_array() -> int:
    """What `exclusive` counts when only the cell holds the array; Python versions differ."""
    holder = [np.empty(0)]
    array = holder[0]
    return sys.getrefcount(array)


_SOLE = _references_to_sole_array()
