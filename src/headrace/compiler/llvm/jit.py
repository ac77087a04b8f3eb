"""Turns LLVM text into machine code in this process, through caches in memory and on disk."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from headrace.compiler import cache as disk
from headrace.compiler import debug
from headrace.compiler.target import Target

_numbers = itertools.count()
# AVX2's gather instructions are slower than scalar loads on most processors that have them.
_X86_TUNING = ",+prefer-no-gather,+prefer-no-scatter,-prefer-256-bit"


@cache
def host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@cache
def machine(target: Target, effort: int = 2) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = target.features + (_X86_TUNING if target.triple.startswith("x86") else "")
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, features, opt=effort, reloc="pic", codemodel="small"
    )


@contextmanager
def parsed(text: str, target: Target) -> Iterator[Any]:
    """The module has to be freed before its context, an order that garbage collection ignores."""
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = target.triple
        module.verify()
        yield module


def assembly(text: str, target: Target, effort: int = 2) -> str:
    with parsed(text, target) as module:
        return machine(target, effort).emit_assembly(module)


@cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(machine(host()), use_jit_link=True)


def _object_code(text: str, effort: int) -> bytes:
    target = host()
    debug.show("llvm", lambda: text)
    debug.show("asm", lambda: assembly(text, target, effort))
    key = f"{llvmlite.__version__} {target} {_X86_TUNING} {effort}\n{text}"
    name = hashlib.sha256(key.encode()).hexdigest()
    if (code := disk.read(name)) is None:
        with parsed(text, target) as module:
            code = machine(target, effort).emit_object(module)
        disk.write(name, code)
    return code


def load(text: str, exports: Sequence[str], imports: Mapping[str, int], effort: int = 2) -> Any:
    """A library that maps each export to its address. Its code is freed with it."""
    library = llvm.JITLibraryBuilder().add_object_img(_object_code(text, effort))
    for name, address in imports.items():
        library.import_symbol(name, address)
    for name in exports:
        library.export_symbol(name)
    return library.add_current_process().link(_linker(), f"library{next(_numbers)}")


@lru_cache(maxsize=1024)
def load_kernel(text: str) -> Any:
    return load(text, ["kernel"], {})
