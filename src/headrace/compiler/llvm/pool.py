"""Loads the native thread pool of pool.ll, sized to the processors that this process may use."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
from functools import cache
from pathlib import Path
from typing import Any

from headrace.compiler.llvm import jit
from headrace.core.state import Threads

MOST_THREADS = 256
_RELAX = """
declare void @{name}({type})
define internal void @relax() nounwind {{
  call void @{name}({argument})
  ret void
}}
"""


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


def source(triple: str) -> str:
    if triple.startswith("x86"):
        relax = _RELAX.format(name="llvm.x86.sse2.pause", type="", argument="")
    else:
        relax = _RELAX.format(name="llvm.aarch64.hint", type="i32", argument="i32 1")
    return Path(__file__).with_name("pool.ll").read_text() + relax


@cache
def library() -> Any:
    pool = jit.load(source(jit.host().triple), ["pool_run", "pool_reset", "threads"], {})
    ctypes.c_int64.from_address(pool["threads"]).value = thread_count()
    os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(pool["pool_reset"]))
    # Workers run this code until the process ends, so it is never freed.
    pool.detach()
    return pool
