"""How many threads the process may keep busy."""

from __future__ import annotations

import contextlib
import math
import os
from functools import cache
from pathlib import Path

from headrace.core.state import Threads

MOST_THREADS = 256


def quota(root: Path = Path("/sys/fs/cgroup")) -> float:
    """How many processors' time the container allows, under either version of cgroups."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            allowed, period = " ".join((root / name).read_text() for name in names).split()
            if int(allowed) > 0:
                return int(allowed) / int(period)
    return math.inf


@cache
def thread_count() -> int:
    Threads.are_fixed = True
    if Threads.within_ops:
        return min(Threads.within_ops, MOST_THREADS)
    if (asked := os.environ.get("HEADRACE_THREADS")) is not None:
        if not asked.isdigit() or not 1 <= int(asked) <= MOST_THREADS:
            raise ValueError(f"HEADRACE_THREADS must be 1 to {MOST_THREADS}, not {asked!r}.")
        return int(asked)
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(usable or 1, quota(), MOST_THREADS))
