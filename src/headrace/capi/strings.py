"""TF_TString: the exported forms of the inline functions, and arrays of them as NumPy's."""

from __future__ import annotations

import numpy as np

from headrace.capi.handles import Raw, c, read_bytes
from headrace.capi.headers import TSTRING
from headrace.core.spec import Array

SIZE = 24

TSTRING.native("void TF_StringInit(TF_TString* t)", "Makes it empty.", "TF_TString_Init(t);")
TSTRING.native(
    "void TF_StringCopy(TF_TString* dst, const char* src, size_t size)",
    "Gives it a copy of the bytes.",
    "TF_TString_Copy(dst, src, size);",
)
TSTRING.native(
    "void TF_StringAssignView(TF_TString* dst, const char* src, size_t size)",
    "Makes it borrow the bytes.",
    "TF_TString_AssignView(dst, src, size);",
)
TSTRING.native(
    "const char* TF_StringGetDataPointer(const TF_TString* tstr)",
    "The bytes.",
    "return TF_TString_GetDataPointer(tstr);",
)
TSTRING.native(
    "TF_TString_Type TF_StringGetType(const TF_TString* str)",
    "Where it keeps its bytes.",
    "return TF_TString_GetType(str);",
)
TSTRING.native(
    "size_t TF_StringGetSize(const TF_TString* tstr)",
    "The number of bytes.",
    "return TF_TString_GetSize(tstr);",
)
TSTRING.native(
    "size_t TF_StringGetCapacity(const TF_TString* str)",
    "How long it can get without allocating.",
    "return TF_TString_GetCapacity(str);",
)
TSTRING.native(
    "void TF_StringDealloc(TF_TString* tstr)",
    "Frees the bytes that it owns.",
    "TF_TString_Dealloc(tstr);",
)


def read(data: Raw, count: int) -> Array:
    """A vector with a copy of each string."""
    first, lib = c.ffi.cast("TF_TString*", data), c.lib
    items = (first + index for index in range(count))
    copies = (read_bytes(lib.TF_StringGetDataPointer(s), lib.TF_StringGetSize(s)) for s in items)
    return np.fromiter(copies, object, count)


def write(data: Raw, array: Array) -> Raw:
    """Copies the strings into zeroed memory. They are freed with the pointer that is returned."""
    first, count = c.ffi.cast("TF_TString*", data), array.size
    for index, item in enumerate(array.flat):
        c.lib.TF_StringCopy(first + index, item, len(item))

    def free(_: Raw) -> None:
        for index in range(count):
            c.lib.TF_StringDealloc(first + index)

    return c.ffi.gc(data, free)
