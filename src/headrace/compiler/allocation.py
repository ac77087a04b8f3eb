"""Arrays for results and arenas. Large ones reuse freed memory, which saves their page faults."""

from __future__ import annotations

import contextlib
import itertools
import math
import mmap
import weakref
from collections import deque
from typing import Any

import numpy as np

from headrace.core.errors import ResourceExhaustedError
from headrace.core.spec import Array

POOLED_FROM, _HUGE_FROM = 1 << 16, 1 << 22
_MOST_IDLE_BYTES, _MOST_IDLE_BLOCKS = 1 << 28, 64

_idle: deque[mmap.mmap] = deque(maxlen=_MOST_IDLE_BLOCKS)
_lent: dict[int, tuple[Any, mmap.mmap]] = {}
# Arrays that all began at the start of a page would compete for the same cache sets.
_stagger = itertools.cycle(range(0, mmap.PAGESIZE, 5 * 64))


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Like np.empty. From POOLED_FROM bytes on, the array starts on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    if size < POOLED_FROM:
        return np.empty(shape, dtype)
    block = _take(size + mmap.PAGESIZE)
    array: Array = np.ndarray(shape, dtype, block, next(_stagger))
    # Views keep this array alive, so the block is free once it has gone.
    watcher = weakref.ref(array, _give_back)
    _lent[id(watcher)] = watcher, block
    return array


def _take(size: int) -> mmap.mmap:
    for block in reversed(list(_idle)):
        if size <= len(block) <= size + size // 4:
            try:
                _idle.remove(block)
            except ValueError:  # Another thread was quicker.
                continue
            return block
    try:
        block = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise ResourceExhaustedError(f"Cannot allocate {size:,} bytes for a tensor.") from None
    if size >= _HUGE_FROM:
        with contextlib.suppress(AttributeError, OSError):
            block.madvise(mmap.MADV_HUGEPAGE)
    return block


def _give_back(watcher: Any) -> None:
    _idle.append(_lent.pop(id(watcher))[1])
    while sum(map(len, list(_idle))) > _MOST_IDLE_BYTES:
        _idle.popleft()
