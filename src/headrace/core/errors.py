"""TensorFlow's error classes and their status codes."""

from __future__ import annotations

from typing import Any, ClassVar

OK = 0
CANCELLED = 1
UNKNOWN = 2
INVALID_ARGUMENT = 3
DEADLINE_EXCEEDED = 4
NOT_FOUND = 5
ALREADY_EXISTS = 6
PERMISSION_DENIED = 7
RESOURCE_EXHAUSTED = 8
FAILED_PRECONDITION = 9
ABORTED = 10
OUT_OF_RANGE = 11
UNIMPLEMENTED = 12
INTERNAL = 13
UNAVAILABLE = 14
DATA_LOSS = 15
UNAUTHENTICATED = 16


class OpError(Exception):
    """An op failed. Takes `(node_def, op, message, error_code)`, or the message alone."""

    code: ClassVar[int] = UNKNOWN

    def __init__(
        self,
        node_def: Any,
        op: Any = None,
        message: str | None = None,
        error_code: int | None = None,
    ) -> None:
        if message is None:
            node_def, message = None, node_def
        super().__init__(message)
        self.node_def, self.op, self.message = node_def, op, message
        self.error_code = error_code if type(self) is OpError else self.code
        self.experimental_payloads: dict[bytes, bytes] = {}

    def __str__(self) -> str:
        return str(self.message)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.node_def, None, self.message, self.error_code)


class CancelledError(OpError):
    """The op or step was cancelled."""

    code = CANCELLED


class UnknownError(OpError):
    """An error that fits no other class."""

    code = UNKNOWN


class InvalidArgumentError(OpError):
    """An op was given a shape, dtype, attribute or value that it cannot take."""

    code = INVALID_ARGUMENT


class DeadlineExceededError(OpError):
    """The op ran out of time."""

    code = DEADLINE_EXCEEDED


class NotFoundError(OpError):
    """A file, op or resource does not exist."""

    code = NOT_FOUND


class AlreadyExistsError(OpError):
    """The thing to be created exists already."""

    code = ALREADY_EXISTS


class PermissionDeniedError(OpError):
    """The caller may not do this."""

    code = PERMISSION_DENIED


class ResourceExhaustedError(OpError):
    """Memory, disk or a quota ran out."""

    code = RESOURCE_EXHAUSTED


class FailedPreconditionError(OpError):
    """The state is wrong for the op, as when a variable has no value yet."""

    code = FAILED_PRECONDITION


class AbortedError(OpError):
    """A concurrent action stopped the op."""

    code = ABORTED


class OutOfRangeError(OpError):
    """The op went past the end of its input."""

    code = OUT_OF_RANGE


class UnimplementedError(OpError):
    """Headrace does not implement the op or this use of it."""

    code = UNIMPLEMENTED


class InternalError(OpError):
    """One of Headrace's own invariants broke."""

    code = INTERNAL


class UnavailableError(OpError):
    """A device or service cannot be reached now."""

    code = UNAVAILABLE


class DataLossError(OpError):
    """Stored data is corrupt or truncated."""

    code = DATA_LOSS


class UnauthenticatedError(OpError):
    """The request lacks valid credentials."""

    code = UNAUTHENTICATED


def class_for_code(code: int) -> type[OpError]:
    return next((kind for kind in OpError.__subclasses__() if kind.code == code), UnknownError)


class OperatorNotAllowedInGraphError(TypeError):
    """Python asked a symbolic tensor for something that only its value can answer."""


class NotStaticError(ValueError):
    """A rank, size or value is needed before the graph runs, and is not known until then."""
