"""TF_Buffer, which Python sees as bytes."""

from __future__ import annotations

from typing import Any

from headrace.capi.calling import CONVERSIONS, Conversion
from headrace.capi.handles import Raw, c, read_bytes, required
from headrace.capi.headers import BUFFER
from headrace.core.errors import InvalidArgumentError

BUFFER.declare(
    """
    typedef struct TF_Buffer {
      const void* data;
      size_t length;
      void (*data_deallocator)(void* data, size_t length);
    } TF_Buffer;
    """,
    "Bytes, most often a serialised message. Deleting it calls the deallocator, if there is one.",
)
BUFFER.native(
    "TF_Buffer* TF_NewBuffer(void)",
    "An empty buffer, for a function to fill.",
    "return calloc(1, sizeof(TF_Buffer));",
)
BUFFER.native(
    "TF_Buffer* TF_NewBufferFromString(const void* proto, size_t proto_len)",
    "A buffer with a copy of the bytes.",
    """
    void* copy = proto || !proto_len ? malloc(proto_len ? proto_len : 1) : NULL;
    if (!copy) return NULL;
    TF_Buffer* buffer = TF_NewBuffer();
    *buffer = (TF_Buffer){proto_len ? memcpy(copy, proto, proto_len) : copy, proto_len, free_sized};
    return buffer;
    """,
)
BUFFER.native(
    "void TF_DeleteBuffer(TF_Buffer* buffer)",
    "Deletes the buffer. NULL is allowed.",
    """
    if (buffer && buffer->data_deallocator) buffer->data_deallocator(buffer->data, buffer->length);
    free(buffer);
    """,
)
BUFFER.native(
    "TF_Buffer TF_GetBuffer(TF_Buffer* buffer)",
    "The struct itself, for languages that cannot follow a pointer.",
    "return buffer ? *buffer : (TF_Buffer){0};",
)


def read(buffer: Raw, name: str = "The buffer") -> bytes:
    return read_bytes(required(buffer, name).data, buffer.length, name)


def new(data: bytes) -> Raw:
    return c.lib.TF_NewBufferFromString(data, len(data))


def fill(buffer: Raw, data: bytes) -> None:
    """Puts the bytes in an empty buffer of the caller's."""
    if required(buffer, "The buffer for the result").data:
        raise InvalidArgumentError("The buffer for the result must be empty, as TF_NewBuffer's is.")
    filled = new(data)
    buffer[0] = filled[0]
    c.lib.free(filled)


def serialised(message: Any) -> bytes:
    return message.SerializeToString(deterministic=True)


CONVERSIONS["TF_Buffer*"] = Conversion(read, new)
