"""Takes a block of the loop IR through the remaining passes, to a function that can be called."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import json
import zlib
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

from headrace.compiler import cache, debug
from headrace.compiler.fingerprint import Fingerprint
from headrace.compiler.fusion import fuse
from headrace.compiler.index import Binding
from headrace.compiler.ir import Block, Buffer
from headrace.compiler.llvm import jit, pool
from headrace.compiler.llvm.entry import Entry, emit_entry
from headrace.compiler.loops import tidy
from headrace.compiler.memory import Layout, lay_out
from headrace.compiler.schedule import schedule
from headrace.compiler.storage import Homes, share
from headrace.compiler.target import Target

_MOST_RECENT = 256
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

    def __init__(self, entry: str, kernels: dict[str, str], arena_bytes: str) -> None:
        self._arena_bytes = compile(arena_bytes, "<arena>", "eval")
        self._kernels = {name: jit.load_kernel(text) for text, name in kernels.items()}
        imports = {name: library["kernel"] for name, library in self._kernels.items()} | _PYTHON
        if "@pool_run" in entry:
            imports["pool_run"] = pool.library()["pool_run"]
        self._library = jit.load(entry, ["entry"], imports, effort=0)
        self.call = _ENTRY(self._library["entry"])

    def arena_bytes(self, sizes: Binding) -> int:
        return eval(self._arena_bytes, {repr(symbol): size for symbol, size in sizes.items()})


_recent: OrderedDict[str, Native] = OrderedDict()


def compiled(block: Block, external: Sequence[Buffer]) -> Native:
    """The block's code: from memory, from disk, or new."""
    target = jit.host()._replace(threads=pool.thread_count())
    name = Fingerprint(_version(), target, external, block, with_bases=True).digest
    native = None if debug.wanted() else _recent.pop(name, None)
    if native is None:
        if debug.wanted() or (stored := cache.read(name)) is None:
            entry, layout = generate(block, external, target)
            stored = json.dumps(
                [entry.text, entry.kernels, repr(layout.total(target.threads))]
            ).encode()
            cache.write(name, zlib.compress(stored, 1))
        else:
            stored = zlib.decompress(stored)
        native = Native(*json.loads(stored))
    _recent[name] = native
    if len(_recent) > _MOST_RECENT:
        _recent.popitem(last=False)
    return native


@functools.cache
def _version() -> str:
    """A digest of the compiler's own source, so that no other version's output is reused."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
