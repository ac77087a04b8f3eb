"""TF_Library, which here is a Python file that defines ops."""

from __future__ import annotations

import os
import runpy
import threading

from headrace.capi import buffers, op_defs
from headrace.capi.handles import Handle, Raw, c, deleter
from headrace.capi.headers import C_API
from headrace.capi.op_lists import OpList
from headrace.core.errors import UnimplementedError
from headrace.core.registry import OPS

# By path, the names of the ops of each file that has run.
_loaded: dict[str, list[str]] = {}
_loading = threading.RLock()


class CLibrary(Handle, name="TF_Library", header=C_API):
    """The ops that a file has defined. They stay when this is deleted."""

    def __init__(self, names: list[str]) -> None:
        data = buffers.serialised(OpList(op=map(op_defs.find, names)))
        self.op_list = c.ffi.from_buffer(data)


deleter(C_API, "void TF_DeleteLibraryHandle(TF_Library* lib_handle)")


@C_API.function("TF_Library* TF_LoadLibrary(const char* library_filename, TF_Status* status)")
def load(library_filename: str) -> CLibrary:
    """Runs a .py file that calls `headrace.define_op`, unless it has run already."""
    if not library_filename.endswith(".py"):
        raise UnimplementedError(
            f"{library_filename} is not a .py file. Op libraries compiled from C++ need "
            "TensorFlow's own classes, and are not implemented."
        )
    path = os.path.realpath(library_filename)
    with _loading:
        if path not in _loaded:
            before = set(OPS.complete())
            runpy.run_path(path)
            _loaded[path] = sorted(OPS.keys() - before)
        return CLibrary(_loaded[path])


@C_API.function("TF_Buffer TF_GetOpList(TF_Library* lib_handle)")
def op_list(lib_handle: CLibrary) -> Raw:
    """An OpList of the library's ops, in memory that the handle owns."""
    return lib_handle.op_list, len(lib_handle.op_list), c.ffi.NULL
