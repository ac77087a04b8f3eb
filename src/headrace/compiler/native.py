"""Takes a block of the loop IR through the remaining passes, to a function that can be called."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from headrace.compiler import debug
from headrace.compiler.fusion import fuse
from headrace.compiler.ir import Block, Buffer
from headrace.compiler.llvm import jit, pool
from headrace.compiler.llvm.entry import Entry, emit_entry
from headrace.compiler.loops import tidy
from headrace.compiler.memory import Layout, lay_out
from headrace.compiler.schedule import schedule
from headrace.compiler.storage import Homes, share
from headrace.compiler.target import Target

# The entry lets go of the GIL itself, and may return with a signal handler's exception set.
_ENTRY = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.py_object)
_PYTHON = {
    name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
    for name in ("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals")
}


def generate(block: Block, external: Sequence[Buffer], target: Target) -> tuple[Entry, Layout]:
    """LLVM text for any target. The `external` buffers are the caller's; the arena has the rest."""
    homes = Homes()
    block = share(tidy(fuse(block)), homes, durable=frozenset(external))
    block = schedule(block, homes, target, set(external))
    debug.show("loops", lambda: "\n" + debug.describe(block))
    layout = lay_out(block, homes, set(external))
    return emit_entry(block, homes, layout, external, target), layout


class Native:
    """`call((arena, sizes, *external arrays))` returns 0 or the number of the failed check."""

    compilations = 0

    def __init__(self, block: Block, external: Sequence[Buffer]) -> None:
        Native.compilations += 1
        entry, layout = generate(block, external, jit.host())
        self.checks = entry.checks
        self.arena_bytes = layout.total(pool.thread_count())
        self._kernels = {name: jit.load_kernel(text) for text, name in entry.kernels.items()}
        imports = {name: library["kernel"] for name, library in self._kernels.items()} | _PYTHON
        if "@pool_run" in entry.text:
            imports["pool_run"] = pool.library()["pool_run"]
        self._library = jit.load(entry.text, ["entry"], imports, effort=0)
        self.call = _ENTRY(self._library["entry"])
