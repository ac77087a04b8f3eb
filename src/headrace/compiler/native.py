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
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from headrace.compiler import cache, debug
from headrace.compiler.fingerprint import Fingerprint
from headrace.compiler.fusion import fuse
from headrace.compiler.hoisting import hoist
from headrace.compiler.ir import Block, Branch, Buffer
from headrace.compiler.llvm import jit, pool
from headrace.compiler.llvm.entry import Emitter
from headrace.compiler.loops import tidy
from headrace.compiler.memory import IS_PREPARED, lay_out
from headrace.compiler.schedule import schedule
from headrace.compiler.storage import Homes, share
from headrace.compiler.target import Target
from headrace.compiler.timing import Site
from headrace.core import cancellation

_MOST_RECENT = 256
_PYTHON = {
    name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
    for name in (
        "PyEval_SaveThread",
        "PyEval_RestoreThread",
        "PyObject_CallNoArgs",
        "Py_DecRef",
        "PyLong_FromLong",
    )
} | {"check_cancelled": id(cancellation.check)}
_METH_FASTCALL = 0x80
_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Code(NamedTuple):
    """A region as it is cached."""

    entry: str
    kernels: dict[str, str]
    arena_bytes: str  # A Python expression in the run-time sizes.
    prepared_bytes: int
    prepared_from: list[int]  # Which of the steady buffers the prologue reads.
    sites: list[Site]


def generate(
    block: Block,
    inputs: Sequence[Buffer],
    others: Sequence[Buffer],
    steady: Sequence[Buffer],
    target: Target,
) -> Code:
    """LLVM text for any target. The arena has all buffers but the caller's `inputs` and `others`.

    The `steady` ones among those seldom change from one call to the next.
    """
    homes, external = Homes(), [*inputs, *others]
    block = share(tidy(fuse(block)), homes, durable=frozenset(external))
    prologue, block = hoist(block, homes, target, external, set(steady))
    if prologue.steps:
        block.steps.insert(0, Branch(IS_PREPARED, (prologue, Block()), ()))
    block = schedule(block, homes, set(external))
    debug.show("loops", lambda: "\n" + debug.describe(block))
    layout = lay_out(block, homes, set(external))
    entry = Emitter(block, homes, layout, external, len(inputs), target).entry
    sources = [place for place, buffer in enumerate(steady) if buffer in layout.prepared_from]
    arena_bytes = repr(layout.total(target.threads))
    return Code(entry.text, entry.kernels, arena_bytes, layout.prepared_bytes, sources, entry.sites)


# By their text, the kernels that some region holds.
_kernels: WeakValueDictionary[str, Any] = WeakValueDictionary()


class Native:
    """A region in this process. `call` is its entry, as a built-in function of Python."""

    def __init__(self, code: Code) -> None:
        self.arena_bytes, self.sites = code.arena_bytes, code.sites
        self.prepared_bytes, self.prepared_from = code.prepared_bytes, code.prepared_from
        kernels: dict[str, Any] = {name: _kernels.get(text) for text, name in code.kernels.items()}
        missing = [text for text, name in code.kernels.items() if kernels[name] is None]
        modules = [jit.Module(code.entry, effort=0), *map(jit.Module, missing)]
        entry, *objects = jit.object_codes(modules, pool.thread_count())
        for text, machine_code in zip(missing, objects, strict=True):
            kernels[code.kernels[text]] = _kernels[text] = jit.link(machine_code, ["kernel"], {})
        imports = {name: library["kernel"] for name, library in kernels.items()} | _PYTHON
        if "@pool_run" in code.entry:
            imports["pool_run"] = pool.library()["pool_run"]
        library = jit.link(entry, ["entry"], imports)
        method = _MethodDef(b"region", library["entry"], _METH_FASTCALL, None)
        # The function owns its `self`, and with that the code.
        self.call = _new_builtin(ctypes.addressof(method), (method, library, kernels), None)


_recent: OrderedDict[str, Native] = OrderedDict()


def compiled(
    block: Block, inputs: Sequence[Buffer], others: Sequence[Buffer], steady: Sequence[Buffer]
) -> Native:
    """The block's code: from memory, from disk, or new."""
    target = jit.host()._replace(threads=pool.thread_count())
    name = Fingerprint(_version(), target, inputs, others, steady, block, is_whole=True).digest
    native = None if debug.wanted() else _recent.pop(name, None)
    if native is None:
        if debug.wanted() or (stored := cache.read(name)) is None:
            stored = json.dumps(generate(block, inputs, others, steady, target)).encode()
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
