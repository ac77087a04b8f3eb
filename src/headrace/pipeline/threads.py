"""Working ahead of the consumer, in threads that end when nobody is left to read their results."""

from __future__ import annotations

import atexit
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import KW_ONLY
from queue import SimpleQueue
from typing import Any

from headrace.core.state import state
from headrace.pipeline.plan import (
    AUTOTUNE,
    Cursor,
    Debugging,
    Effects,
    Element,
    Gathering,
    Outcome,
    Plan,
    Run,
    State,
    dataset_op,
    deliver,
    outcome,
    require,
)

# Handing a call to another thread costs a good part of this, in seconds.
_WORTH_A_THREAD = 5e-4
# A call's weight in the average, and the most it counts for, since a first call may be compiling.
_WEIGHT, _LONGEST = 1 / 16, 8 * _WORTH_A_THREAD
_PATIENCE_AT_EXIT = 1.0

_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


def core_count() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def _timed(function: Callable[..., Any], *args: Any) -> tuple[float, Outcome]:
    start = time.perf_counter()
    result = [outcome(function, *args)]
    # An error's traceback reaches this frame, so a variable that held it would make a cycle.
    return time.perf_counter() - start, result.pop()


def _serve(tasks: SimpleQueue[Any], stopped: threading.Event) -> None:
    state.stack = ()
    while (task := tasks.get()) is not None and not stopped.is_set():
        task[0].put(_timed(*task[1:]))
        del task


def _stop(tasks: SimpleQueue[Any], stopped: threading.Event, count: int) -> None:
    stopped.set()
    for _ in range(count):
        tasks.put(None)


class _Workers:
    def __init__(self, count: int) -> None:
        self._tasks: SimpleQueue[Any] = SimpleQueue()
        stopped = threading.Event()
        self.stop = weakref.finalize(self, _stop, self._tasks, stopped, count)
        _workers.add(self)
        for _ in range(count):
            thread = threading.Thread(None, _serve, "tf.data", (self._tasks, stopped), daemon=True)
            _threads.add(thread)
            thread.start()

    def submit(self, function: Callable[..., Any], *args: Any) -> SimpleQueue[Any]:
        result: SimpleQueue[Any] = SimpleQueue()
        self._tasks.put((result, function, *args))
        return result


_workers: weakref.WeakSet[_Workers] = weakref.WeakSet()


@atexit.register
def _finish() -> None:
    """Lets calls into compiled code return before the interpreter frees that code."""
    for workers in list(_workers):
        workers.stop()
    deadline = time.monotonic() + _PATIENCE_AT_EXIT
    for thread in list(_threads):
        thread.join(max(0.0, deadline - time.monotonic()))


class Ahead(Cursor):
    """Keeps `depth` calls under way, and gives their results in order.

    If it is `tentative`, it makes the calls itself while they are too quick to repay threads.
    """

    def __init__(self, threads: int, depth: int, tentative: bool) -> None:
        self._threads, self._depth = threads, depth
        self._tentative, self._seconds = tentative, 0.0
        self._workers: _Workers | None = None
        self._started: deque[SimpleQueue[Any]] = deque()
        self.waiting: deque[Outcome] = deque()

    def task(self) -> tuple[Any, ...]:
        """The function to call next, and its arguments. It must not refer to this cursor."""
        raise NotImplementedError

    def next(self) -> Element | None:
        if self.waiting:
            return deliver(self.waiting)
        threaded = not self._tentative or self._seconds > _WORTH_A_THREAD
        if threaded:
            self._fill()
        if self._started:
            self._collect()
        else:
            self._note(*_timed(*self.task()))
        if self.waiting[0] is None:
            self.settle()
            self._workers, self._tentative, self._seconds = None, True, 0.0
        elif threaded:
            self._fill()
        return deliver(self.waiting)

    def _fill(self) -> None:
        self._workers = self._workers or _Workers(self._threads)
        while len(self._started) < self._depth:
            self._started.append(self._workers.submit(*self.task()))

    def _collect(self) -> None:
        self._note(*self._started[0].get())
        self._started.popleft()

    def _note(self, seconds: float, result: Outcome) -> None:
        self._seconds += _WEIGHT * (min(seconds, _LONGEST) - self._seconds)
        self.waiting.append(result)

    def settle(self) -> None:
        """Waits for the calls under way, after which no thread touches the input."""
        while self._started:
            self._collect()

    def save(self) -> State:
        self.settle()
        return super().save()


@dataset_op("PrefetchDataset(input_dataset: variant, buffer_size: int64)")
class Prefetch(Plan):
    """The input, computed up to `buffer_size` elements before they are asked for."""

    input: Plan
    buffer_size: int
    _: KW_ONLY
    slack_period: int = 0
    legacy_autotune: bool = True
    buffer_size_min: int = 0

    def __post_init__(self) -> None:
        require(
            self.buffer_size >= AUTOTUNE,
            f"prefetch needs a buffer_size of 0 or more, or AUTOTUNE, not {self.buffer_size}.",
        )

    def open(self) -> Cursor:
        return _Prefetching(self) if self.buffer_size and not Debugging.on else self.input.open()

    def cardinality(self) -> int:
        return self.input.cardinality()

    @property
    def gives_runs(self) -> bool:
        return self.input.effects < Effects.WRITES and self.input.gives_runs


class _Prefetching(Ahead):
    def __init__(self, plan: Prefetch) -> None:
        depth = 2 if plan.buffer_size == AUTOTUNE else min(plan.buffer_size, 1 << 12)
        super().__init__(1, depth, tentative=plan.input.effects < Effects.WRITES)
        self.input = Gathering(plan.input)

    def task(self) -> tuple[Any, ...]:
        return (self.input.next,)

    def run(self, most: int) -> Run | None:
        self.settle()
        if not self.waiting:
            return self.input.run(most)
        element = deliver(self.waiting)
        return None if element is None else [array[None] for array in element]
