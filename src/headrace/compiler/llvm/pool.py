"""Loads the native thread pool of pool.ll, sized to the processors that this process may use."""

from __future__ import annotations

import ctypes
import os
from functools import cache
from pathlib import Path
from typing import Any

from headrace.compiler.llvm import jit
from headrace.core.threads import thread_count

_RELAX = """
declare void @{name}({type})
define internal void @relax() nounwind {{
  call void @{name}({argument})
  ret void
}}
"""


def source(triple: str) -> str:
    if triple.startswith("x86"):
        relax = _RELAX.format(name="llvm.x86.sse2.pause", type="", argument="")
    else:
        relax = _RELAX.format(name="llvm.aarch64.hint", type="i32", argument="i32 1")
    return Path(__file__).with_name("pool.ll").read_text() + relax


@cache
def library() -> Any:
    pool = jit.load(source(jit.host().triple), ["pool_run", "pool_reset", "threads"])
    ctypes.c_int64.from_address(pool["threads"]).value = thread_count()
    os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(pool["pool_reset"]))
    # Workers run this code until the process ends, so it is never freed.
    pool.detach()
    return pool
