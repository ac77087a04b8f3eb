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
from typing import NamedTuple

from headrace.compiler import cache, debug
from headrace.compiler.fingerprint import Fingerprint
from headrace.compiler.fusion import fuse
from headrace.compiler.hoisting import hoist
from headrace.compiler.index import Binding
from headrace.compiler.ir import Block, Branch, Buffer
from headrace.compiler.llvm import jit, pool
from headrace.compiler.llvm.entry import emit_entry
from headrace.compiler.loops import tidy
from headrace.compiler.memory import IS_PREPARED, lay_out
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


class Code(NamedTuple):
    """A region as it is cached."""

    entry: str
    kernels: dict[str, str]
    arena_bytes: str  # A Python expression in the run-time sizes.
    prepared_bytes: int
    prepared_from: list[int]  # Which of the steady buffers the prologue reads.


def generate(
    block: Block, external: Sequence[Buffer], steady: Sequence[Buffer], target: Target
) -> Code:
    """LLVM text for any target. The `external` buffers are the caller's; the arena has the rest.

    The `steady` ones among them seldom change from one call to the next.
    """
    homes = Homes()
    block = share(tidy(fuse(block)), homes, durable=frozenset(external))
    prologue, block = hoist(block, homes, target, external, set(steady))
    if prologue.steps:
        block.steps.insert(0, Branch(IS_PREPARED, (prologue, Block()), ()))
    block = schedule(block, homes, set(external))
    debug.show("loops", lambda: "\n" + debug.describe(block))
    layout = lay_out(block, homes, set(external))
    entry = emit_entry(block, homes, layout, external, target)
    sources = [place for place, buffer in enumerate(steady) if buffer in layout.prepared_from]
    arena_bytes = repr(layout.total(target.threads))
    return Code(entry.text, entry.kernels, arena_bytes, layout.prepared_bytes, sources)


class Native:
    """`call((arena, sizes, prepared, *external))` returns 0 or the number of the failed check."""

    def __init__(self, code: Code) -> None:
        entry, kernels = code.entry, code.kernels
        self.prepared_bytes, self.prepared_from = code.prepared_bytes, code.prepared_from
        self._arena_bytes = compile(code.arena_bytes, "<arena>", "eval")
        self._kernels = {name: jit.load_kernel(text) for text, name in kernels.items()}
        imports = {name: library["kernel"] for name, library in self._kernels.items()} | _PYTHON
        if "@pool_run" in entry:
            imports["pool_run"] = pool.library()["pool_run"]
        self._library = jit.load(entry, ["entry"], imports, effort=0)
        self.call = _ENTRY(self._library["entry"])

    def arena_bytes(self, sizes: Binding) -> int:
        return eval(self._arena_bytes, {repr(symbol): size for symbol, size in sizes.items()})


_recent: OrderedDict[str, Native] = OrderedDict()


def compiled(block: Block, external: Sequence[Buffer], steady: Sequence[Buffer]) -> Native:
    """The block's code: from memory, from disk, or new."""
    target = jit.host()._replace(threads=pool.thread_count())
    name = Fingerprint(_version(), target, external, steady, block, with_bases=True).digest
    native = None if debug.wanted() else _recent.pop(name, None)
    if native is None:
        if debug.wanted() or (stored := cache.read(name)) is None:
            stored = json.dumps(generate(block, external, steady, target)).encode()
            cache.write(name, zlib.compress(stored, 1))
        else:
            stored = zlib.decompress(stored)
        native = Native(Code(*json.loads(stored)))
    _recent[name] = native
    if len(_recent) > _MOST_RECENT:
        _recent.popitem(last=False)
    return native


@functools.cache
def _version() -> str:
    """A digest of the compiler's own source, so that no other version's output is reused."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
