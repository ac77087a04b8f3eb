"""A queue of calls, from which each worker's thread takes the next when the worker is free."""

from __future__ import annotations

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from headrace.cluster.remote import network
from headrace.cluster.remote.client import client
from headrace.cluster.remote.device import RemoteDevice
from headrace.cluster.spec import Task
from headrace.core.errors import CancelledError, OpError, UnavailableError
from headrace.devices.table import table

_LONGEST_QUEUE = 1 << 18


class _Job(NamedTuple):
    run: Callable[[RemoteDevice], Any]
    future: Future[Any]


class Scheduler:
    """Runs each call on some worker. If that worker is lost, the call runs again on another.

    Any other error cancels the calls that have not begun, and is raised once by the next method.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[_Job] = deque()
        self._running = 0
        self._error: BaseException | None = None
        self._served: set[Task] = set()
        self._last_served, self._is_closed = time.monotonic(), False
        atexit.register(self._close)

    def submit(self, run: Callable[[RemoteDevice], Any]) -> Future[Any]:
        # The variables that the call is to use may still be on their way.
        _synchronize()
        with self._changed:
            self._wait_for(lambda: len(self._queue) < _LONGEST_QUEUE)
            self._queue.append(job := _Job(run, Future()))
            self._changed.notify_all()
        return job.future

    def join(self) -> None:
        with self._changed:
            self._wait_for(lambda: not self._queue and not self._running)

    def done(self) -> bool:
        with self._changed:
            self._wait_for(lambda: True)
            return not self._queue and not self._running

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        self._serve_new_workers()
        self._changed.wait_for(lambda: condition() if self._error is None else not self._running)
        if (error := self._error) is not None:
            self._error = None
            raise error

    def _serve_new_workers(self) -> None:
        if not (workers := client.tasks("worker")):
            raise UnavailableError('The cluster no longer has a task in the job "worker".')
        for task in set(workers) - self._served:
            self._served.add(task)
            threading.Thread(target=self._serve, args=(task,), name=str(task), daemon=True).start()

    def _serve(self, task: Task) -> None:
        while not self._is_closed:
            worker = client.device(task)
            if worker is not None and worker.lost is None:
                if (job := self._take()) is not None:
                    self._attempt(job, worker)
                self._last_served = time.monotonic()
                continue
            time.sleep(0.5)
            if worker is not None:
                with suppress(OpError):
                    client.revive(worker)
            if time.monotonic() - self._last_served > network.start_timeout():
                self._give_up_if_all_are_lost()

    def _take(self) -> _Job | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._queue, timeout=1):
                return None
            self._running += 1
            self._changed.notify_all()
            return self._queue.popleft()

    def _attempt(self, job: _Job, worker: RemoteDevice) -> None:
        failure: Exception | None = None
        try:
            worker.check_alive()
            result = job.run(worker)
            _synchronize()
        except Exception as error:
            failure = error
            for device in table.devices():
                device.clear_error()
        is_lost = failure is not None and not worker.answers()
        with self._changed:
            self._running -= 1
            if is_lost:
                self._queue.appendleft(job)
            elif failure is None:
                job.future.set_result(result)
            else:
                job.future.set_exception(failure)
                self._error = self._error or failure
            self._cancel_after_error()

    def _give_up_if_all_are_lost(self) -> None:
        tasks = client.tasks("worker")
        devices = filter(None, map(client.device, tasks))
        with self._changed:
            if self._queue and all(device.lost for device in devices):
                self._error = self._error or UnavailableError(
                    f"No worker is left, and none came back within {network.start_timeout():g} s: "
                    f"{', '.join(map(str, tasks))}."
                )
                self._cancel_after_error()

    def _cancel_after_error(self) -> None:
        while self._error is not None and self._queue:
            cause = f"The call was cancelled after an error: {self._error}"
            self._queue.popleft().future.set_exception(CancelledError(cause))
        self._changed.notify_all()

    def _close(self) -> None:
        """Ray must not be left while a thread is still calling it."""
        with self._changed:
            self._is_closed, self._error = True, CancelledError("The program is ending.")
            self._cancel_after_error()
            self._changed.wait_for(lambda: not self._running, network.silence_timeout())


def _synchronize() -> None:
    for device in table.devices():
        device.synchronize()


scheduler = Scheduler()
