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
_WORTH_A_THREAD = 3e-4
# So many slow calls in a row are more than a first call's compilation.
_SLOW_CALLS = 3
_PATIENCE_AT_EXIT = 1.0

_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


def core_count() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def _serve(tasks: SimpleQueue[Any], stopped: threading.Event) -> None:
    state.stack = ()
    while (task := tasks.get()) is not None and not stopped.is_set():
        task[0].put(outcome(*task[1:]))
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

    def submit(self, function: Callable[..., Any], *args: Any) -> SimpleQueue[Outcome]:
        result: SimpleQueue[Outcome] = SimpleQueue()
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

    If it is `tentative`, it makes the calls itself until they prove slow enough to repay threads.
    """

    def __init__(self, threads: int, depth: int, tentative: bool) -> None:
        self._threads, self._depth = threads, depth
        self._slow_calls = 0 if tentative else _SLOW_CALLS
        self._workers: _Workers | None = None
        self._started: deque[SimpleQueue[Outcome]] = deque()
        self.waiting: deque[Outcome] = deque()

    def task(self) -> tuple[Any, ...]:
        """The function to call next, and its arguments. It must not refer to this cursor."""
        raise NotImplementedError

    def next(self) -> Element | None:
        if self.waiting:
            return deliver(self.waiting)
        if self._slow_calls < _SLOW_CALLS:
            function, *args = self.task()
            start = time.perf_counter()
            element = function(*args)
            slow = time.perf_counter() - start > _WORTH_A_THREAD
            self._slow_calls = self._slow_calls + 1 if slow else 0
            return element
        workers = self._workers = self._workers or _Workers(self._threads)
        while len(self._started) < self._depth:
            self._started.append(workers.submit(*self.task()))
        self._collect()
        if self.waiting[0] is None:
            self.settle()
            self._workers, self._slow_calls = None, 0
        elif self._threads == 1:
            self._started.append(workers.submit(*self.task()))
        return deliver(self.waiting)

    def _collect(self) -> None:
        self.waiting.append(self._started[0].get())
        self._started.popleft()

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
