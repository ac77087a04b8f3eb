"""Stopping a call from another thread or at a deadline. Loops look as they go, and waits wake."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, TypeVar

from headrace.core.errors import CancelledError, DeadlineExceededError

Result = TypeVar("Result")


class Cancellation:
    def __init__(self) -> None:
        self.callbacks: dict[Hashable, Callable[[], object]] = {}
        self.finished = threading.Event()
        self._canceller: int | None = None
        self._lock = threading.Lock()

    @property
    def is_requested(self) -> bool:
        return self._canceller is not None

    def cancel(self) -> None:
        """Calls each callback once, on the thread that is first to ask."""
        with self._lock:
            if self.is_requested:
                return
            self._canceller = threading.get_ident()
        try:
            for callback in self.callbacks.values():
                callback()
        finally:
            self.callbacks.clear()
            self.finished.set()

    def run(self, timeout_ms: int, action: Callable[..., Result], *arguments: Any) -> Result:
        """Makes a call that this can cancel. A positive timeout also ends it."""
        token = CURRENT.set(self)
        timed = timeout_ms > 0 and _DEADLINE.set(time.monotonic() + timeout_ms / 1000)
        try:
            return action(*arguments)
        finally:
            CURRENT.reset(token)
            if timed:
                _DEADLINE.reset(timed)

    def wait(self) -> None:
        """Waits for the callbacks to return, unless called by one of them."""
        if self._canceller != threading.get_ident():
            self.finished.wait()

    def register(self, key: Hashable, callback: Callable[[], object]) -> bool:
        """Adds a callback. Like `deregister`, this gives False if it is too late."""
        with self._lock:
            if not self.is_requested:
                self.callbacks[key] = callback
            return not self.is_requested

    def deregister(self, key: Hashable) -> bool:
        with self._lock:
            if not self.is_requested:
                self.callbacks.pop(key, None)
            return not self.is_requested


# What may cancel the running call.
CURRENT: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)
_DEADLINE: ContextVar[float | None] = ContextVar("deadline", default=None)


def check() -> None:
    """Raises if the running call has been cancelled, or is past its deadline."""
    if (cancellation := CURRENT.get()) is not None and cancellation.is_requested:
        raise CancelledError("The call was cancelled.")
    if (deadline := _DEADLINE.get()) is not None and time.monotonic() >= deadline:
        raise DeadlineExceededError("The run did not end within its timeout.")


def wait_for(
    condition: threading.Condition, holds: Callable[[], object], seconds: float | None
) -> bool:
    """`condition.wait_for`, which raises if the running call is cancelled or times out."""
    if (cancellation := CURRENT.get()) is None:
        return bool(condition.wait_for(holds, seconds))

    def wake() -> None:
        with condition:
            condition.notify_all()

    if (deadline := _DEADLINE.get()) is not None:
        left = min(deadline - time.monotonic(), threading.TIMEOUT_MAX)
        seconds = left if seconds is None else min(seconds, left)
    cancellation.register(wake, wake)
    try:
        in_time = condition.wait_for(lambda: cancellation.is_requested or holds(), seconds)
    finally:
        cancellation.deregister(wake)
    check()
    return bool(in_time)
