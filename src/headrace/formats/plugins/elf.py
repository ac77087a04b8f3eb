"""Writes a shared object that holds no code, only names for addresses in this process.

The dynamic linker takes symbols from nothing but shared objects, and a user may have no compiler.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_VERSION = struct.Struct("<HHHHIIIII")

_ET_DYN = 3
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_READ_WRITE = 6
_GLOBAL_FUNCTION, _SHN_ABS = 0x12, 0xFFF1
_DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT = 1, 4, 5, 6, 10, 11
_DT_SONAME, _DT_VERSYM, _DT_VERDEF, _DT_VERDEFNUM = 14, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFD
_FIRST_VERSION = 2


def provider(dependent: bytes, soname: bytes, version: bytes, symbols: Mapping[str, int]) -> bytes:
    """An object that defines these symbols, and that loads the library `dependent` along with it.

    That library finds the symbols, and no other does. So they cannot displace those of a real
    TensorFlow in the same process, as they would if they were global.
    """
    with open(dependent, "rb") as library:
        identity, _, machine, *_, flags = _HEADER.unpack(library.read(_HEADER.size))[:7]
    texts = [b"", dependent, soname, version, *map(str.encode, symbols)]
    strings = b"\0".join(texts) + b"\0"
    image = bytearray(_HEADER.size + 3 * _SEGMENT.size)

    def index(text: bytes) -> int:
        return strings.index(b"\0" + text + b"\0") + 1

    def place(data: bytes) -> int:
        image.extend(bytes(-len(image) % 8) + data)
        return len(image) - len(data)

    count = len(symbols)
    entries = (
        _SYMBOL.pack(index(name.encode()), _GLOBAL_FUNCTION, 0, _SHN_ABS, address, 0)
        for name, address in symbols.items()
    )
    # The hash table has one bucket, whose chain leads from the last symbol to the first.
    chain = 1, count + 1, count, 0, *range(count)
    definition = _VERSION.pack(1, 0, _FIRST_VERSION, 1, _hash(version), 20, 0, index(version), 0)
    tags = {
        _DT_NEEDED: index(dependent),
        _DT_SONAME: index(soname),
        _DT_STRTAB: place(strings),
        _DT_STRSZ: len(strings),
        _DT_SYMTAB: place(bytes(_SYMBOL.size) + b"".join(entries)),
        _DT_SYMENT: _SYMBOL.size,
        _DT_HASH: place(struct.pack(f"<{len(chain)}I", *chain)),
        _DT_VERSYM: place(struct.pack(f"<{count + 1}H", 0, *[_FIRST_VERSION] * count)),
        _DT_VERDEF: place(definition),
        _DT_VERDEFNUM: 1,
        0: 0,
    }
    dynamic = place(b"".join(struct.pack("<QQ", *tag) for tag in tags.items()))
    headers = _HEADER.pack(
        identity, _ET_DYN, machine, 1, 0, _HEADER.size, 0, flags, _HEADER.size, _SEGMENT.size, 3,
        0, 0, 0,
    )  # fmt: skip
    spans = (_PT_LOAD, 0, len(image)), (_PT_DYNAMIC, dynamic, len(image)), (_PT_GNU_STACK, 0, 0)
    for kind, start, end in spans:
        alignment = 1 << 16 if kind == _PT_LOAD else 8
        headers += _SEGMENT.pack(kind, _READ_WRITE, *[start] * 3, *[end - start] * 2, alignment)
    return headers + image[len(headers) :]


def _hash(name: bytes) -> int:
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ (value >> 24 & 0xF0)) & 0x0FFFFFFF
    return value
