"""Turns LLVM text into machine code in this process, through caches in memory and on disk."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from ctypes import string_at
from functools import cache, partial
from threading import Thread
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import ffi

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


def machine(target: Target, effort: int = 2) -> Any:
    """A new code generator. No two threads may use one at once."""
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


class Module(NamedTuple):
    text: str
    effort: int = 2


def _object_code(module: Module, machines: dict[int, Any]) -> bytes:
    (text, effort), target = module, host()
    key = f"{llvmlite.__version__} {target} {_X86_TUNING} {effort}\n{text}"
    name = hashlib.sha256(key.encode()).hexdigest()
    if (code := disk.read(name)) is None:
        if effort not in machines:
            machines[effort] = machine(target, effort)
        with parsed(text, target) as parsed_module:
            code = _emitted(machines[effort], parsed_module)
        disk.write(name, code)
    return code


def _emitted(generator: Any, module: Any) -> bytes:
    """`generator.emit_object(module)`, without the lock that llvmlite holds over all of LLVM.

    Threads that have a context and a generator each do not need it.
    """
    with ffi.OutputString() as error:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(generator, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    code = string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def object_codes(modules: Sequence[Module], threads: int = 1) -> list[bytes]:
    """Each module's machine code. Threads share the work, and take the longest texts first."""
    for text, effort in modules:
        debug.show("llvm", text.__str__)
        debug.show("asm", partial(assembly, text, host(), effort))
    waiting, done = sorted(modules, key=lambda module: len(module.text)), {}

    def work() -> None:
        machines: dict[int, Any] = {}
        with suppress(IndexError):
            while True:
                module = waiting.pop()
                done[module] = _object_code(module, machines)

    helpers = [Thread(target=work) for _ in range(min(threads, len(modules)) - 1)]
    try:
        # Python starts no thread once it has begun to exit.
        with suppress(RuntimeError):
            for helper in helpers:
                helper.start()
        work()
    finally:
        waiting.clear()
        for helper in filter(Thread.is_alive, helpers):
            helper.join()
    return [done.get(module) or _object_code(module, {}) for module in modules]


def link(code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> Any:
    """A library that maps each export to its address. Its code is freed with it."""
    library = llvm.JITLibraryBuilder().add_object_img(code)
    for name, address in imports.items():
        library.import_symbol(name, address)
    for name in exports:
        library.export_symbol(name)
    return library.add_current_process().link(_linker(), f"library{next(_numbers)}")


def load(text: str, exports: Sequence[str]) -> Any:
    return link(object_codes([Module(text)])[0], exports, {})
