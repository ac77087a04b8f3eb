"""How eager ops are executed."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

from headrace.devices import executor


def async_scope() -> AbstractContextManager[None]:
    """A block whose ops return before they have run. Its end waits, and raises any error."""
    return executor.async_scope()


def async_clear_error() -> None:
    """After a queued op has failed, lets this thread run ops again."""
    executor.clear_errors()


def function_executor_type(executor_type: str | None) -> AbstractContextManager[None]:
    """A hint about how functions are scheduled. Here they are all compiled."""
    return nullcontext()
