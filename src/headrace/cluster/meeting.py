"""Runs functions at the same time, and lets them meet in collectives without ever hanging."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from headrace.cluster.groups import Group
from headrace.core.errors import CancelledError, FailedPreconditionError

Path = tuple[int, ...]


class _Here(threading.local):
    meeting: _Meeting | None = None
    # The number of this thread's function in each `run_together` around it.
    path: Path = ()


here = _Here()


class _Meeting:
    """All that one outermost `run_together` starts. It counts who is not waiting for another."""

    def __init__(self) -> None:
        self.failure: BaseException | None = None
        self._changed = threading.Condition()
        self._running = 1
        self._rounds: dict[Hashable, dict[Path, Any]] = {}

    def fail(self, error: BaseException) -> None:
        with self._changed:
            self.failure = self.failure or error
            self._changed.notify_all()

    def count(self, change: int) -> None:
        with self._changed:
            self._running += change
            if not self._running:
                self.fail(
                    FailedPreconditionError(
                        "A collective waits for components that will never come. All members of "
                        "a group must use the same keys, and group_size must be their number."
                    )
                )

    def exchange(self, key: Hashable, size: int, item: Any) -> list[Any]:
        with self._changed:
            items = self._rounds.setdefault(key, {})
            items[here.path] = item
            if len(items) == size:
                del self._rounds[key]
                self.count(size - 1)
                self._changed.notify_all()
            else:
                self.count(-1)
                self._changed.wait_for(lambda: len(items) == size or self.failure is not None)
            if len(items) < size:
                raise CancelledError("A collective was cancelled, since a component has failed.")
            return [items[path] for path in sorted(items)]


class ThreadGroup(Group):
    """Those functions of a `run_together` that come with the same key."""

    def __init__(self, key: Hashable, size: int) -> None:
        super().__init__([f"component {number}" for number in range(size)], rank=-1)
        self._key = key, size

    def _exchange(self, item: Any, timeout: float) -> list[Any]:
        return [item] if here.meeting is None else here.meeting.exchange(self._key, self.size, item)


@cache
def _threads() -> ThreadPoolExecutor:
    """It has no limit in effect, since a function that waited for a thread could block the rest."""
    return ThreadPoolExecutor(1 << 16, "headrace-component")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.cache_clear)


def run_together(works: Sequence[Callable[[], Any]]) -> list[Any]:
    """Each function's result. The first error cancels the others' collectives, and is raised."""
    meeting, path = here.meeting or _Meeting(), here.path
    unfinished = list(range(len(works)))

    def run(number: int) -> Any:
        saved = here.meeting, here.path
        here.meeting, here.path = meeting, (*path, number)
        try:
            return works[number]()
        except BaseException as error:
            meeting.fail(error)
        finally:
            here.meeting, here.path = saved
            # The last to end stays counted, in place of the caller that goes on.
            if unfinished.pop():
                meeting.count(-1)

    meeting.count(len(works) - 1)
    others = [_threads().submit(run, number) for number in range(1, len(works))]
    results = [run(0), *(other.result() for other in others)]
    if meeting.failure is not None:
        raise meeting.failure
    return results
