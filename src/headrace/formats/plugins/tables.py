"""The layout of what a plugin fills in. Each table ends at the last entry that we call."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, Structure, c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint64
from ctypes import c_void_p as pointer
from typing import Any

from headrace.core.errors import FailedPreconditionError

_ABI = 0


class Table(Structure):
    """Functions, of which those that the plugin leaves out are false."""

    required: tuple[str, ...] = ("cleanup",)


def _entries(**prototypes: tuple[Any, ...]) -> list[tuple[str, Any]]:
    """From the result type and parameter types of each function."""
    return [(name, ctypes.CFUNCTYPE(*types)) for name, types in prototypes.items()]


_CLEANUP = None, pointer
_ON_SELF = None, pointer, pointer
_ON_PATH = None, pointer, c_char_p, pointer
_ON_TWO_PATHS = None, pointer, c_char_p, c_char_p, pointer
_FILLING = None, pointer, c_char_p, pointer, pointer
_NOT_CALLED = (None,)


class FilesystemOps(Table):
    required = "init", "cleanup"
    _fields_ = _entries(
        init=_ON_SELF,
        cleanup=_CLEANUP,
        new_random_access_file=_FILLING,
        new_writable_file=_FILLING,
        new_appendable_file=_FILLING,
        new_read_only_memory_region_from_file=_NOT_CALLED,
        create_dir=_ON_PATH,
        recursively_create_dir=_ON_PATH,
        delete_file=_ON_PATH,
        delete_dir=_ON_PATH,
        delete_recursively=(None, pointer, c_char_p, pointer, pointer, pointer),
        rename_file=_ON_TWO_PATHS,
        copy_file=_ON_TWO_PATHS,
        path_exists=_ON_PATH,
        paths_exist=_NOT_CALLED,
        stat=_FILLING,
        is_directory=(c_bool, pointer, c_char_p, pointer),
        get_file_size=(c_int64, pointer, c_char_p, pointer),
        translate_name=(pointer, pointer, c_char_p),
        get_children=(c_int, pointer, c_char_p, pointer, pointer),
    )


class ReaderOps(Table):
    _fields_ = _entries(
        cleanup=_CLEANUP, read=(c_int64, pointer, c_uint64, c_size_t, pointer, pointer)
    )


class WriterOps(Table):
    _fields_ = _entries(
        cleanup=_CLEANUP,
        append=(None, pointer, c_char_p, c_size_t, pointer),
        tell=(c_int64, pointer, pointer),
        flush=_ON_SELF,
        sync=_ON_SELF,
        close=_ON_SELF,
    )


class Versioned(Structure):
    """A table as the plugin hands it over. One built for an older release has fewer entries."""

    _fields_ = (("abi", c_int), ("api", c_int), ("size", c_size_t), ("table", pointer))

    def copy(self, kind: type[Table], scheme: str) -> Any:
        table = kind()
        if not self.table and kind is not FilesystemOps:
            return table
        if self.abi != _ABI:
            raise FailedPreconditionError(
                f"The plugin for {scheme}:// has ABI version {self.abi}, and {_ABI} is needed."
            )
        if self.table:
            ctypes.memmove(ctypes.byref(table), self.table, min(self.size, ctypes.sizeof(table)))
        if missing := [name for name in kind.required if not getattr(table, name)]:
            raise FailedPreconditionError(
                f"The plugin for {scheme}:// must provide {missing[0]} in its {kind.__name__}. "
                "Does it call TF_SetFilesystemVersionMetadata?"
            )
        return table


class SchemeOps(Structure):
    _fields_ = (
        ("scheme", pointer),
        ("filesystem", Versioned),
        ("reader", Versioned),
        ("writer", Versioned),
        ("memory_region", Versioned),
    )


class PluginInfo(Structure):
    _fields_ = (
        ("num_schemes", c_size_t),
        ("ops", POINTER(SchemeOps)),
        ("allocate", pointer),
        ("free", ctypes.CFUNCTYPE(None, pointer)),
    )


class FileStatistics(Structure):
    _fields_ = (("length", c_int64), ("mtime_nsec", c_int64), ("is_directory", c_bool))
