"""Asynchronous execution: calls go into a queue, and another thread runs them in order."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import NamedTuple

from headrace.core import dtypes
from headrace.core.cancellation import CURRENT, Cancellation
from headrace.core.device import Device
from headrace.core.errors import CancelledError, FailedPreconditionError
from headrace.core.op import Call, dispatch
from headrace.core.state import Interceptor, state
from headrace.core.tensor import EagerTensor, Tensor
from headrace.devices import placement
from headrace.devices.pending import PendingTensor
from headrace.devices.table import table

# Each queued call keeps its inputs alive, so a caller that is this far ahead has to wait.
MOST_QUEUED = 256


class _Task(NamedTuple):
    executor: Executor
    device: Device
    call: Call
    future: Future[Sequence[Tensor]]
    cancellation: Cancellation


class Executor(Interceptor):
    """Runs calls one at a time, in the order of their submission, on a thread of its own.

    The first error is kept. Until it is cleared, it is the result of every call still in the queue,
    and new calls are refused with it.
    """

    def __init__(self, most_queued: int = MOST_QUEUED) -> None:
        self._most_queued = most_queued
        self._error: BaseException | None = None
        self._cancellation = Cancellation()
        self._start()
        _executors.add(self)

    def _start(self) -> None:
        # Unlike a bounded Queue, this kind is safe in a finaliser.
        self._queue: SimpleQueue[_Task | None] = SimpleQueue()
        self._unfinished, self._changed = 0, threading.Condition()
        self._thread = threading.Thread(
            target=_serve, args=(self._queue,), name="headrace-executor", daemon=True
        )
        self._thread.start()
        weakref.finalize(self, self._queue.put, None).atexit = False

    def submit(self, device: Device, call: Call) -> tuple[Tensor, ...]:
        """Queues a call. One that makes a resource is waited for, so that handles are real."""
        for tensor in call.inputs:
            if not isinstance(tensor, EagerTensor):
                _ = tensor._array  # A tensor of a graph says here that it is out of scope.
        types = call.op.signature.output_dtypes(call.inputs, call.attrs)
        future: Future[Sequence[Tensor]] = Future()
        with self._changed:
            self._changed.wait_for(lambda: self._unfinished < self._most_queued or self._error)
            self._raise_error()
            self._queue.put(_Task(self, device, call, future, CURRENT.get() or self._cancellation))
            self._unfinished += 1
        if dtypes.resource in types:
            return tuple(future.result())
        outputs = partial(_outputs, future, self._thread)
        return tuple(PendingTensor(device, dtype, outputs, n) for n, dtype in enumerate(types))

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        """Where `using_stack()` asks for ops to run at once, they run after those in the queue."""
        self.wait()
        return dispatch(call)

    def wait(self) -> None:
        """Returns when all calls have run, or raises the first error."""
        self.drain()
        self._raise_error()

    def clear_error(self) -> None:
        """Accepts calls again. The tensors that the error has reached keep raising it."""
        self._wait_until(lambda: not self._unfinished)
        self._error = None

    def cancel(self) -> None:
        """Fails with CancelledError, without waiting. A running call stops if it loops or waits."""
        with self._changed, contextlib.suppress(Empty):
            error = self._error = self._error or CancelledError("The queued ops were cancelled.")
            self._changed.notify_all()
            while task := self._queue.get_nowait():
                task.future.set_exception(error)
                self._retire()
        cancellation, self._cancellation = self._cancellation, Cancellation()
        cancellation.cancel()

    def drain(self) -> None:
        """Returns when all calls have run, or one has failed."""
        self._wait_until(lambda: not self._unfinished or self._error is not None)

    def _wait_until(self, holds: Callable[[], bool]) -> None:
        if threading.current_thread() is not self._thread:
            with self._changed:
                self._changed.wait_for(holds)

    def _retire(self) -> None:
        with self._changed:
            self._unfinished -= 1
            self._changed.notify_all()

    def _raise_error(self) -> None:
        if self._error is not None:
            raise self._error

    def _run(self, task: _Task) -> None:
        if (error := self._error) is None:
            CURRENT.set(task.cancellation)
            try:
                return task.future.set_result(placement.run_placed(task.device, task.call))
            except BaseException as raised:
                error = self._error = self._error or raised
        task.future.set_exception(error)


def _serve(queue: SimpleQueue[_Task | None]) -> None:
    """Holds the executor only through its tasks, so that an idle one can be collected."""
    while task := queue.get():
        executor = task.executor
        executor._run(task)
        del task
        executor._retire()
        del executor


def _outputs(future: Future[Sequence[Tensor]], worker: threading.Thread) -> Sequence[Tensor]:
    if threading.current_thread() is worker and not future.done():
        raise FailedPreconditionError(
            "A queued op reads the result of one that is behind it in the same queue."
        )
    return future.result()


def _drain_all() -> None:
    for executor in list(_executors):
        executor.drain()


def _restart_all() -> None:
    for executor in _executors:
        executor._start()


_executors: weakref.WeakSet[Executor] = weakref.WeakSet()
atexit.register(_drain_all)
os.register_at_fork(before=_drain_all, after_in_child=_restart_all)


def set_executor(executor: Executor | None) -> None:
    """Sends this thread's calls to the executor or, for None, runs them at once. Does not wait."""
    state.executor = executor
    placement.refresh()


def synchronize() -> None:
    """Waits for this thread's queue and for every device, and raises the first error."""
    if state.executor is not None:
        state.executor.wait()
    for device in table.devices():
        device.synchronize()


def clear_errors() -> None:
    """Lets this thread's executor and every device accept calls again after an error."""
    if state.executor is not None:
        state.executor.clear_error()
    for device in table.devices():
        device.clear_error()


@contextlib.contextmanager
def async_scope() -> Iterator[None]:
    """Queues the block's calls, and waits at its end. Ctrl-C cancels them."""
    outer = state.executor
    set_executor(executor := outer or Executor())
    try:
        try:
            yield
        except Exception:
            executor.drain()
            raise
        synchronize()
    except KeyboardInterrupt:
        executor.cancel()
        raise
    finally:
        set_executor(outer)
