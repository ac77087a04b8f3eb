"""Python objects behind opaque C pointers, and access to the C side."""

from __future__ import annotations

import itertools
from typing import Any, ClassVar, Self, TypeAlias

from headrace.capi.declaring import Header, summary_of
from headrace.core.errors import InvalidArgumentError
from headrace.ops.reporting import LISTENERS

# A value as cffi has it. A parameter or result with this annotation is not converted.
Raw: TypeAlias = Any


class _Binding:
    """The library's `ffi` and `lib`, which exist once C has called into it."""

    ffi: Any
    lib: Any


c = _Binding()

HANDLE_TYPES: dict[str, type[Handle]] = {}

# No address is used twice, so a pointer to something deleted is always noticed.
_addresses = itertools.count(1 << 20, 16)


class Handle:
    """The base of `class CGraph(Handle, name="TF_Graph", header=C_API)` and its like.

    The binding has `uintptr_t` wherever the headers have a pointer to such a type, in structs and
    callbacks too. The number is a key of `live`, and is never dereferenced.
    """

    c_name: ClassVar[str]
    live: ClassVar[dict[int, Any]]
    address = 0
    _texts: dict[str, Raw] | None = None

    def __init_subclass__(cls, name: str | None = None, header: Header | None = None) -> None:
        if name is not None and header is not None:
            cls.c_name, cls.live, HANDLE_TYPES[name] = name, {}, cls
            header.opaque_types.append((f"typedef struct {name} {name};", summary_of(cls)))

    @classmethod
    def alias(cls, name: str, header: Header, summary: str) -> None:
        """Declares another C type for the same pointers."""
        HANDLE_TYPES[name] = cls
        header.opaque_types.append((f"typedef struct {name} {name};", summary))

    @classmethod
    def at(cls, address: int, name: str = "An argument") -> Self:
        """The object that C points to."""
        try:
            return cls.live[address]
        except KeyError:
            problem = "has been deleted, or is of another type" if address else "is NULL"
            raise InvalidArgumentError(f"{name} must be a {cls.c_name}, but {problem}.") from None

    def pointer(self) -> int:
        """The object's address for C, always the same. It now lives at least until `release`."""
        address = self.address = self.address or next(_addresses)
        self.live[address] = self
        return address

    def release(self) -> None:
        """Ends C's hold on the object."""
        self.live.pop(self.address, None)

    def keep(self, text: str) -> Raw:
        """A C string that lasts as long as this object."""
        if self._texts is None:
            self._texts = {}
        if text not in self._texts:
            self._texts.setdefault(text, c.ffi.new("char[]", encode(text)))
        return self._texts[text]

    def defer(self, error: Exception) -> None:
        """Takes the failure of a function that has this as first argument, and has no status."""
        log(str(error))


def deleter(header: Header, prototype: str) -> None:
    """Exports a function that calls `release` on its only argument, unless that is NULL."""

    @header.function(prototype)
    def delete(handle: Handle | None, /) -> None:
        """Deletes the object. NULL is allowed."""
        if handle is not None:
            handle.release()


def log(message: str) -> None:
    for listener in LISTENERS:
        listener(message)


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def decode(pointer: Raw, name: str = "A string") -> str:
    return c.ffi.string(required(pointer, name)).decode("utf-8", "surrogateescape")


def read_array(pointer: Raw, count: int, name: str = "An array") -> Any:
    """The elements as a list, or as bytes if they are of type `char`."""
    if count > 0 and pointer:
        return c.ffi.unpack(pointer, count)
    if count:
        problem = "is NULL" if count > 0 else "cannot have fewer than none"
        raise InvalidArgumentError(f"{name} is said to have {count} elements, but {problem}.")
    return []


def read_bytes(pointer: Raw, size: int, name: str = "A buffer") -> bytes:
    return read_array(c.ffi.cast("char*", pointer), size, name) or b""


def write_array(
    pointer: Raw, values: list[Any] | bytes, name: str = "An array for results"
) -> None:
    if values:
        required(pointer, name)[0 : len(values)] = values


def required(pointer: Raw, name: str) -> Raw:
    if not pointer:
        raise InvalidArgumentError(f"{name} is NULL.")
    return pointer
