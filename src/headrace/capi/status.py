"""TF_Status, and its translation from and to exceptions.

A program reads its status after every call, so the struct and its accessors are plain C.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from google.protobuf.message import DecodeError

from headrace.capi.handles import Raw, c, decode, encode
from headrace.capi.headers import STATUS
from headrace.core import errors
from headrace.core.errnos import code_for_errno
from headrace.core.errors import OpError

_CODES = {name: code for name, code in vars(errors).items() if name.isupper()}
_BUILT_IN = (
    # An extra is not installed.
    (ImportError, errors.FAILED_PRECONDITION),
    (NotImplementedError, errors.UNIMPLEMENTED),
    (MemoryError, errors.RESOURCE_EXHAUSTED),
    (KeyboardInterrupt, errors.CANCELLED),
    ((ValueError, TypeError, LookupError, OverflowError, DecodeError), errors.INVALID_ARGUMENT),
)

STATUS.declare("typedef struct TSL_Status TF_Status;", "A code and, unless it is TF_OK, a message.")
STATUS.declare(
    "typedef enum TF_Code {\n"
    + ",\n".join(f"  TF_{name} = {code}" for name, code in _CODES.items())
    + "\n} TF_Code;",
    "The kinds of failure, which are those of tf.errors.",
)
STATUS.declare(
    "typedef void (*TF_PayloadVisitor)(const char* key, const char* value, void* capture);",
    "Is called with one payload.",
)
STATUS.private("struct Payload { char* key; char* value; struct Payload* next; };")
STATUS.private("struct TSL_Status { int code; char* message; struct Payload* payloads; };")

STATUS.native(
    "TF_Status* TF_NewStatus(void)", "A status of TF_OK.", "return calloc(1, sizeof(TF_Status));"
)
STATUS.native(
    "void TF_DeleteStatus(TF_Status* s)",
    "Deletes the status. NULL is allowed.",
    "TF_SetStatus(s, TF_OK, NULL); free(s);",
)
STATUS.native(
    "void TF_SetStatus(TF_Status* s, TF_Code code, const char* msg)",
    "Replaces the code and the message, and drops the payloads.",
    """
    if (!s) return;
    char* message = code && msg ? strdup(msg) : NULL;
    free(s->message);
    for (struct Payload *p = s->payloads, *next; p; p = next) {
      next = p->next;
      free(p->key), free(p->value), free(p);
    }
    *s = (TF_Status){code, message, NULL};
    """,
)
STATUS.native(
    "TF_Code TF_GetCode(const TF_Status* s)",
    "The code.",
    "return s ? s->code : TF_INVALID_ARGUMENT;",
)
STATUS.native(
    "const char* TF_Message(const TF_Status* s)",
    "The message, which is empty for TF_OK and lasts until the status changes.",
    'return s && s->message ? s->message : "";',
)
STATUS.native(
    "void TF_SetPayload(TF_Status* s, const char* key, const char* value)",
    "Attaches a value to a failure, in place of any under the same key.",
    """
    if (!s || !s->code || !key || !value) return;
    struct Payload** p = &s->payloads;
    while (*p && strcmp((*p)->key, key)) p = &(*p)->next;
    if (!*p) *p = calloc(1, sizeof **p), (*p)->key = strdup(key);
    char* copy = strdup(value);
    free((*p)->value);
    (*p)->value = copy;
    """,
)
STATUS.native(
    "void TF_ForEachPayload(const TF_Status* s, TF_PayloadVisitor visitor, void* capture)",
    "Calls the visitor with each payload.",
    """
    if (!s || !visitor) return;
    for (struct Payload* p = s->payloads; p; p = p->next) visitor(p->key, p->value, capture);
    """,
)


@STATUS.function("void TF_SetStatusFromIOError(TF_Status* s, int error_code, const char* context)")
def set_from_errno(s: Raw, error_code: int, context: str) -> None:
    """Sets the code and the message that suit a value of errno."""
    message = f"{context}; {os.strerror(error_code)}"
    c.lib.TF_SetStatus(s, code_for_errno(error_code), encode(message))


def error_of(code: int, message: str) -> OpError:
    return errors.class_for_code(code)(message)


def as_op_error(error: BaseException, function: str) -> OpError:
    """The failure of a C function as a new exception, whose traceback keeps no argument alive."""
    if isinstance(error, OpError):
        return error_of(error.error_code or errors.UNKNOWN, str(error))
    if isinstance(error, OSError):
        return error_of(code_for_errno(error.errno), f"{function}: {error}")
    for kinds, code in _BUILT_IN:
        if isinstance(error, kinds):
            return error_of(code, f"{function}: {error}")
    return errors.InternalError(f"{function}: {error!r}")


def report(status: Raw, error: BaseException, function: str) -> None:
    failure = as_op_error(error, function)
    c.lib.TF_SetStatus(status, failure.code, str(failure).encode("utf-8", "backslashreplace"))


def clear(status: Raw) -> None:
    c.lib.TF_SetStatus(status, errors.OK, c.ffi.NULL)


def raise_from(status: Raw) -> None:
    if status.code:
        raise error_of(status.code, decode(c.lib.TF_Message(status)))


@contextmanager
def checked() -> Iterator[Raw]:
    """A status to pass to a C callback. Its failure is raised at the end of the block."""
    status = c.ffi.new("TF_Status*")
    try:
        yield status
        raise_from(status)
    finally:
        clear(status)
