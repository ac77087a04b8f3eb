"""The whole API: its text as cffi reads it, and what the library does at its first call."""

from __future__ import annotations

import re
import zlib
from importlib import import_module
from typing import Any

from headrace.capi import calling
from headrace.capi.declaring import BINDING_TYPES, HEADERS, Function, Header, without_const
from headrace.capi.handles import HANDLE_TYPES, c

# Those that declare something, in the order in which the headers list it.
MODULES = (
    "status",
    "buffers",
    "tensors",
    "strings",
    "process",
    "graphs",
    "descriptions",
    "operations",
    "attributes",
    "shapes",
    "graph_defs",
    "functions",
    "loops",
    "gradients",
    "device_lists",
    "sessions",
    "saved_models",
    "old_sessions",
    "op_lists",
    "plugins",
    "libraries",
    "eager.contexts",
    "eager.tensors",
    "eager.ops",
    "eager.setters",
    "eager.executors",
    "eager.custom",
    "eager.clusters",
    "eager.dlpack",
    "eager.shapes",
    "eager.experimental",
    "eager.unified",
    "eager.tapes",
    "eager.absent",
)


def headers() -> list[Header]:
    for name in MODULES:
        import_module(f"headrace.capi.{name}")
    return HEADERS


def functions() -> list[Function]:
    return [function for header in headers() for function in header.functions]


def for_binding(text: str) -> str:
    """Declarations with the same calling convention, in which each handle is an integer."""
    return re.sub(
        r"\b(\w+)\*",
        lambda pointer: "uintptr_t" if pointer[1] in HANDLE_TYPES else pointer[0],
        without_const(text),
    )


def digest() -> int:
    """Changes with anything that is compiled into the library."""
    texts = [f"{function.prototype}{function.body}" for function in functions()]
    return zlib.crc32("".join(sorted([*texts, *BINDING_TYPES])).encode())


def attach(ffi: Any, lib: Any, built_from: int) -> None:
    """Connects each exported function to its implementation."""
    if built_from != digest():
        raise ImportError("Headrace has changed since. Run `headrace capi build` again.")
    c.ffi, c.lib = ffi, lib
    for function in functions():
        if function.implementation is not None:
            ffi.def_extern(function.name)(calling.entry(function))
