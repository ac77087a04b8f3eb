"""Memory that another library has lent, and may still change. Its arrays are read-only."""

from __future__ import annotations

import numpy as np

from headrace.core.spec import Array


def is_borrowed(array: Array) -> bool:
    """Whether the array, or the one that it is a view of, came through DLPack or the C API."""
    if array.flags.writeable:
        return False
    owner: object = array.base
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner is not None and not isinstance(owner, bytes)


def lasting(array: Array) -> Array:
    """The value as it is now, for a variable, constant or cache to keep."""
    return array.copy() if is_borrowed(array) else array
