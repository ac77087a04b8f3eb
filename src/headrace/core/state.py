"""What each thread carries from one op call to the next: above all, its interceptors."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

if TYPE_CHECKING:
    from headrace.core.op import Call
    from headrace.core.tensor import Tensor


class Interceptor:
    """Sees each op call before it runs. Tapes, accumulators, tracers and vectorisers are these."""

    # Whether it only measures calls, so that it should not change which ones are made.
    is_passive = False

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        """Returns the call's outputs. Ops used meanwhile go only to the interceptors beneath."""
        raise NotImplementedError

    def variable_used(self, variable: Any) -> None:
        """Called before ops use the variable's handle, down to the innermost tracer."""


class Tracer(Interceptor):
    """An interceptor that passes nothing on, and answers with tensors that have no value yet."""


def _quiet_context() -> contextvars.Context:
    context = contextvars.Context()
    context.run(np.seterr, all="ignore")
    return context


class State(threading.local):
    # What each thread's stack starts with: nothing, unless eager execution has been disabled.
    base: ClassVar[tuple[Interceptor, ...]] = ()
    # Whether a random op without any seed is refused.
    deterministic: ClassVar[bool] = False

    def __init__(self) -> None:
        self.stack: tuple[Interceptor, ...] = self.base
        # The prefix of names outside all graphs: empty, or ending in "/".
        self.name_scope = ""
        # What the tf.device scopes outside all graphs ask for, together. It may be partial.
        self.device_name = ""
        # The distribution strategy and replica that the thread is in. Each has its own traces.
        self.standpoint: Any = None
        # What queues the thread's eager calls, in asynchronous mode.
        self.executor: Any = None
        # NumPy warns of overflow and TensorFlow does not. Entering a prepared context silences it
        # at a fifteenth of the cost of np.errstate. It cannot be entered twice.
        self.quietly = _quiet_context().run


state = State()

# The standpoint of traces for a SavedModel, in which a distributed variable has one copy.
EXPORTING = object()

# The per-thread settings that a replica's thread takes over from the one that starts it.
INHERITED: list[threading.local] = [state]


class Threads:
    """What tf.config.threading has asked for, where 0 is the default."""

    within_ops: ClassVar[int] = 0
    between_ops: ClassVar[int] = 0
    # Set when the compiler first relies on the count.
    are_fixed: ClassVar[bool] = False


def current_tracer() -> Tracer | None:
    for interceptor in reversed(state.stack):
        if isinstance(interceptor, Tracer):
            return interceptor
    return None


def push(interceptor: Interceptor) -> None:
    state.stack += (interceptor,)


def remove(interceptor: Interceptor) -> None:
    """Takes an interceptor off the stack, wherever it lies: tapes may end in any order."""
    state.stack = tuple(other for other in state.stack if other is not interceptor)


@contextmanager
def using_stack(*stack: Interceptor) -> Iterator[None]:
    """Replaces the whole stack for a while. With no arguments, ops run eagerly and unobserved."""
    if not stack and state.executor is not None:
        stack = (state.executor,)
    saved, state.stack = state.stack, stack
    try:
        yield
    finally:
        state.stack = saved


@contextmanager
def standing(standpoint: Any) -> Iterator[None]:
    """Replaces the thread's standpoint for a while."""
    saved, state.standpoint = state.standpoint, standpoint
    try:
        yield
    finally:
        state.standpoint = saved


def finish_queued() -> None:
    """For code that reaches into a resource without an op: waits for this thread's earlier ops."""
    if state.executor is not None:
        state.executor.wait()


def announce(variable: Any) -> None:
    """Tells the interceptors that are about to see ops on this variable."""
    for interceptor in state.stack[::-1]:
        interceptor.variable_used(variable)
        if isinstance(interceptor, Tracer):
            break
