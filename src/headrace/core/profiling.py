"""What a running profiler is told: who took how long, and for which line of the user's program."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic_ns
from typing import Any, ClassVar, NamedTuple

from headrace.core.source import Place, user_place

# Totals are always complete, but the timeline ends after this many events.
MOST_EVENTS = 1_000_000


class Activity(NamedTuple):
    """`kind` is "kernel", "host op", "eager op", "tracing", "compiling" or "user"."""

    kind: str
    name: str
    place: Place | None = None


@dataclass
class Total:
    """`nanoseconds` leaves out the time of other activities that went on inside this one."""

    calls: int = 0
    nanoseconds: int = 0
    flops: int = 0
    bytes: int = 0


class Event(NamedTuple):
    activity: Activity
    thread: int
    start: int
    end: int
    details: dict[str, Any] | None = None


class Profile:
    """It passes over the `hidden` kinds of activity, and over all that ends before `start`."""

    running: ClassVar[Profile | None] = None

    def __init__(self, hidden: Set[str], start: int) -> None:
        self.totals: dict[Activity, Total] = defaultdict(Total)
        self.events: list[Event] = []
        self._hidden, self.start, self.end = hidden, start, start
        self._lock = threading.Lock()
        # For each thread, the nanoseconds that it has accounted for.
        self._spent: dict[int, int] = defaultdict(int)

    def count(self, activity: Activity, more: Total) -> None:
        if activity.kind in self._hidden or monotonic_ns() < self.start:
            return
        with self._lock:
            total = self.totals[activity]
            total.calls += more.calls
            total.nanoseconds += more.nanoseconds
            total.flops += more.flops
            total.bytes += more.bytes
            self._spent[threading.get_ident()] += more.nanoseconds

    def mark(self, activity: Activity, start: int, end: int, details: Any = None) -> None:
        if (
            activity.kind not in self._hidden
            and end >= self.start
            and len(self.events) < MOST_EVENTS
        ):
            self.events.append(Event(activity, threading.get_native_id(), start, end, details))

    @contextmanager
    def timing(self, activity: Activity, details: Any = None) -> Iterator[None]:
        spent, start = self._spent[threading.get_ident()], monotonic_ns()
        try:
            yield
        finally:
            end, inside = monotonic_ns(), self._spent[threading.get_ident()] - spent
            self.count(activity, Total(1, end - start - inside))
            self.mark(activity, start, end, details)


@contextmanager
def timed(kind: str, name: str = "") -> Iterator[None]:
    """Times the block if a profiler is running. It is for activities that are not brief."""
    if Profile.running is None:
        yield
    else:
        with Profile.running.timing(Activity(kind, name, user_place())):
            yield
