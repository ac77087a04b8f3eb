"""Loads a plugin, and sees that it finds `TF_SetStatus` and its kin.

A C program has them from libtensorflow. In a plain Python process, they are the ones here.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import re
import tempfile
from ctypes import CFUNCTYPE, c_char_p, c_int, c_void_p
from functools import cache
from typing import Any

from headrace.core import errors
from headrace.core.errnos import code_for_errno
from headrace.formats.plugins import elf
from headrace.formats.stores import StatusError

_Visitor = CFUNCTYPE(None, c_char_p, c_char_p, c_void_p)
_PROTOTYPES = {
    "TF_NewStatus": CFUNCTYPE(c_void_p),
    "TF_DeleteStatus": CFUNCTYPE(None, c_void_p),
    "TF_SetStatus": CFUNCTYPE(None, c_void_p, c_int, c_char_p),
    "TF_SetStatusFromIOError": CFUNCTYPE(None, c_void_p, c_int, c_char_p),
    "TF_GetCode": CFUNCTYPE(c_int, c_void_p),
    "TF_Message": CFUNCTYPE(c_void_p, c_void_p),
    "TF_SetPayload": CFUNCTYPE(None, c_void_p, c_char_p, c_char_p),
    "TF_ForEachPayload": CFUNCTYPE(None, c_void_p, _Visitor, c_void_p),
}
_MISSING_LIBRARY = re.compile(r"(libtensorflow\w*\.so[.\d]*): cannot open")


class Library:
    """A loaded plugin, with the status functions that the linker has bound it to."""

    def __init__(self, path: str) -> None:
        self.symbols = _load(os.path.abspath(path))
        # The linker looks in the process before it looks in a library's own dependencies.
        home = _PROCESS if _has_statuses(_PROCESS) else self.symbols
        self._new, self._delete, self._code, self._message = (
            _PROTOTYPES[name]((name, home))
            for name in ("TF_NewStatus", "TF_DeleteStatus", "TF_GetCode", "TF_Message")
        )

    def call(self, function: Any, *arguments: Any, allowed: int = errors.OK) -> Any:
        """Calls a function whose last parameter is a status, and raises what that reports."""
        status = self._new()
        try:
            result = function(*arguments, status)
            if (code := self._code(status)) not in (errors.OK, allowed):
                message = ctypes.string_at(self._message(status)).decode(errors="replace")
                raise StatusError(code, message)
            return result
        finally:
            self._delete(status)


_PROCESS = ctypes.CDLL(None)


def _has_statuses(library: ctypes.CDLL) -> bool:
    return hasattr(library, "TF_NewStatus")


def _load(path: str) -> ctypes.CDLL:
    soname = "libheadrace_status.so"
    try:
        library = ctypes.CDLL(path)
        if _has_statuses(_PROCESS) or _has_statuses(library):
            return library
    except OSError as error:
        if missing := _MISSING_LIBRARY.match(str(error)):
            soname = missing[1]
        elif "undefined symbol: TF_" not in str(error):
            raise
    addresses = {name: ctypes.cast(f, c_void_p).value or 0 for name, f in _own_statuses().items()}
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(elf.provider(os.fsencode(path), soname.encode(), b"tensorflow", addresses))
        file.flush()
        return ctypes.CDLL(file.name)


@cache
def _own_statuses() -> dict[str, Any]:
    statuses = _Statuses()
    return {name: prototype(getattr(statuses, name)) for name, prototype in _PROTOTYPES.items()}


class _Status:
    def __init__(self, code: int = errors.OK, message: bytes = b"") -> None:
        self.code, self.message = code, ctypes.create_string_buffer(message if code else b"")
        self.payloads: dict[bytes, bytes] = {}


class _Statuses(dict[int, _Status]):
    """The live statuses, by the number that C takes for a pointer to each."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)

    def TF_NewStatus(self) -> int:
        self[status := next(self._numbers)] = _Status()
        return status

    def TF_DeleteStatus(self, status: int) -> None:
        self.pop(status, None)

    def TF_SetStatus(self, status: int, code: int, message: bytes | None) -> None:
        self[status] = _Status(code, message or b"")

    def TF_SetStatusFromIOError(self, status: int, number: int, context: bytes | None) -> None:
        message = b"%s; %s" % (context or b"", os.strerror(number).encode())
        self[status] = _Status(code_for_errno(number), message)

    def TF_GetCode(self, status: int) -> int:
        return self[status].code

    def TF_Message(self, status: int) -> int:
        return ctypes.addressof(self[status].message)

    def TF_SetPayload(self, status: int, key: bytes, value: bytes) -> None:
        if self[status].code != errors.OK:
            self[status].payloads[key] = value

    def TF_ForEachPayload(self, status: int, visit: Any, capture: int | None) -> None:
        for key, value in self[status].payloads.items():
            visit(key, value, capture)
