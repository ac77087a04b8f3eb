"""Shares a library call on a long batch among threads. Defines no op."""

from __future__ import annotations

import contextvars
import os
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from headrace.core.op import LARGE
from headrace.core.spec import Array
from headrace.core.threads import thread_count


@cache
def _pool() -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_count() - 1, "headrace")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(function: Callable[..., Any], *arrays: Array, inner: int = 0) -> Any:
    """`function(*arrays)`, for a function that releases the GIL and gives one array or a tuple.

    The arrays broadcast, and the function treats each position before the last `inner` axes alone.
    The caller does any part that no thread has begun, so a busy machine costs little.
    """
    parts = max([x.size for x in arrays]) // LARGE
    if parts < 2 or (rank := max(x.ndim for x in arrays)) <= inner:
        return function(*arrays)
    length = np.broadcast_shapes(*(x.shape[:1] for x in arrays if x.ndim == rank))[0]
    # Python's pools take no more work once the main thread has ended.
    if (parts := min(parts, length, thread_count())) < 2 or not threading.main_thread().is_alive():
        return function(*arrays)
    pieces = (
        np.array_split(x, parts) if x.ndim == rank and len(x) > 1 else [x] * parts for x in arrays
    )
    first, *others = (partial(function, *piece) for piece in zip(*pieces, strict=True))
    # The context holds NumPy's settings for warnings.
    futures = [_pool().submit(contextvars.copy_context().run, job) for job in others]
    results = [first()]
    for job, future in zip(others, futures, strict=True):
        results.append(job() if future.cancel() else future.result())
    if isinstance(results[0], tuple):
        return tuple(map(np.concatenate, zip(*results, strict=True)))
    return np.concatenate(results)
