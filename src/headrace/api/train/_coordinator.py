"""Stopping a group of threads together."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from headrace.core.errors import OutOfRangeError


class Coordinator:
    """Lets any thread ask all to stop, and passes the first error on to whoever joins them."""

    def __init__(self, clean_stop_exception_types: Iterable[type] | None = None) -> None:
        clean = clean_stop_exception_types
        self._clean = (OutOfRangeError,) if clean is None else tuple(clean)
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._threads: set[threading.Thread] = set()
        self._error: BaseException | None = None
        self._joined = False

    @property
    def joined(self) -> bool:
        return self._joined

    def request_stop(self, ex: Any = None) -> None:
        """Asks the threads to stop, because of an exception or a `sys.exc_info()` if given."""
        error = ex[1] if isinstance(ex, tuple) else ex
        error = None if isinstance(error, self._clean) else error
        with self._lock:
            if self._joined and error is not None:
                raise error
            if not self._stop.is_set():
                self._error = error
                self._stop.set()

    def clear_stop(self) -> None:
        with self._lock:
            self._joined, self._error = False, None
            self._stop.clear()

    def should_stop(self) -> bool:
        return self._stop.is_set()

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        """Whether a stop was requested within the time."""
        return self._stop.wait(timeout)

    @contextmanager
    def stop_on_exception(self) -> Iterator[None]:
        """Turns an exception in the block into a request to stop."""
        try:
            yield
        except BaseException as error:
            self.request_stop(error)

    def register_thread(self, thread: threading.Thread) -> None:
        """Adds a thread to those that `join` waits for."""
        with self._lock:
            self._threads.add(thread)

    def join(
        self,
        threads: Iterable[threading.Thread] | None = None,
        stop_grace_period_secs: float = 120,
        ignore_live_threads: bool = False,
    ) -> None:
        """Waits for the threads, but after a request to stop only for the grace period."""
        with self._lock:
            waited = self._threads.union(threads or ())
        for thread in waited:
            while thread.is_alive() and not self.should_stop():
                thread.join(0.1)
        deadline = time.monotonic() + stop_grace_period_secs
        for thread in filter(threading.Thread.is_alive, waited):
            thread.join(max(0, deadline - time.monotonic()))
        with self._lock:
            self._joined, self._threads = True, set()
        self.raise_requested_exception()
        if (live := [t.name for t in waited if t.is_alive()]) and not ignore_live_threads:
            raise RuntimeError(f"These threads did not stop when asked: {', '.join(live)}.")

    def raise_requested_exception(self) -> None:
        if self._error is not None:
            raise self._error
