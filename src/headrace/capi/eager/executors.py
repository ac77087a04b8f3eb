"""Executors, which queue a thread's ops, and cancellation managers, which stop them."""

from __future__ import annotations

import itertools
import sys
from functools import partial

from headrace.capi.eager.contexts import CContext, OpQueue
from headrace.capi.eager.headers import EAGER_EXPERIMENTAL as HEADER
from headrace.capi.eager.ops import COp
from headrace.capi.handles import Handle, Raw, deleter, required
from headrace.core.cancellation import Cancellation
from headrace.devices.executor import Executor


class CExecutor(Handle, name="TFE_Executor", header=HEADER):
    """Runs ops at once, or in order from a queue. A queue keeps its first error."""

    def __init__(self, queue: Executor | None) -> None:
        self.queue = queue


deleter(HEADER, "void TFE_DeleteExecutor(TFE_Executor* executor)")


@HEADER.function(
    "TFE_Executor* TFE_NewExecutor(bool is_async, bool enable_streaming_enqueue, "
    "int in_flight_nodes_limit)"
)
def new_executor(is_async: bool, in_flight_nodes_limit: int) -> CExecutor:
    """An executor. Unless the limit is 0, a thread that finds so many ops queued has to wait."""
    limit = in_flight_nodes_limit if in_flight_nodes_limit > 0 else sys.maxsize
    return CExecutor(OpQueue(limit) if is_async else None)


@HEADER.function("bool TFE_ExecutorIsAsync(TFE_Executor* executor)")
def is_async(executor: CExecutor) -> bool:
    """Whether it has a queue."""
    return executor.queue is not None


@HEADER.function(
    "void TFE_ExecutorWaitForAllPendingNodes(TFE_Executor* executor, TF_Status* status)"
)
def wait(executor: CExecutor) -> None:
    """Waits until the queue is empty, and reports its error."""
    if executor.queue is not None:
        executor.queue.wait()


@HEADER.function("void TFE_ExecutorClearError(TFE_Executor* executor)")
def clear_error(executor: CExecutor) -> None:
    """Accepts ops again after an error. The handles that the error has reached keep it."""
    if executor.queue is not None:
        executor.queue.clear_error()


@HEADER.function("void TFE_ContextSetExecutorForThread(TFE_Context* ctx, TFE_Executor* executor)")
def set_for_thread(ctx: CContext, executor: CExecutor) -> None:
    """Sends this thread's ops to the executor."""
    ctx.thread.executor = executor.queue
    if executor.queue is not None:
        ctx.is_plain = False
        ctx.executors.add(executor.queue)


@HEADER.function("TFE_Executor* TFE_ContextGetExecutorForThread(TFE_Context* ctx)")
def get_for_thread(ctx: CContext) -> CExecutor:
    """A new reference to this thread's executor, for the caller to delete."""
    return CExecutor(ctx.thread.executor)


@HEADER.function("void TFE_ContextAsyncWait(TFE_Context* ctx, TF_Status* status)")
def wait_for_all(ctx: CContext) -> None:
    """Waits for the executors of all threads and for remote tasks. Reports and clears errors."""
    ctx.wait()


HEADER.declare("typedef int64_t TFE_CancellationToken;", "Names one callback of a manager.")
HEADER.declare(
    """
    typedef struct TFE_CancelCallback {
      void (*callback)(void* context);
      void* context;
    } TFE_CancelCallback;
    """,
    "What to call on cancellation.",
)


class CCancellation(Handle, name="TFE_CancellationManager", header=HEADER):
    """Stops the ops that it is given to, and calls callbacks."""

    def __init__(self) -> None:
        self.cancellation, self.tokens = Cancellation(), itertools.count()


_MANAGER = "TFE_CancellationManager* manager"


@HEADER.function("TFE_CancellationManager* TFE_NewCancellationManager(void)")
def new_manager() -> CCancellation:
    """A manager that has not been cancelled."""
    return CCancellation()


@HEADER.function(f"void TFE_DeleteCancellationManager({_MANAGER})")
def delete_manager(manager: CCancellation | None) -> None:
    """Cancels, if any callback is left, and deletes the manager. NULL is allowed."""
    if manager is not None:
        if manager.cancellation.callbacks:
            manager.cancellation.cancel()
        manager.release()


@HEADER.function(f"void TFE_CancellationManagerStartCancel({_MANAGER})")
def start_cancel(manager: CCancellation) -> None:
    """Calls each callback, on this thread. Any later call does nothing."""
    manager.cancellation.cancel()


@HEADER.function(f"bool TFE_CancellationManagerIsCancelled({_MANAGER})")
def is_cancelled(manager: CCancellation) -> bool:
    """Whether it has been cancelled, and all callbacks have returned."""
    return manager.cancellation.finished.is_set()


@HEADER.function(f"bool TFE_CancellationManagerIsCancelling({_MANAGER})")
def is_cancelling(manager: CCancellation) -> bool:
    """Whether it is calling its callbacks."""
    return manager.cancellation.is_requested and not is_cancelled(manager)


@HEADER.function(f"TFE_CancellationToken TFE_CancellationManagerGetToken({_MANAGER})")
def get_token(manager: CCancellation) -> int:
    """A new token."""
    return next(manager.tokens)


@HEADER.function(
    f"bool TFE_CancellationManagerRegisterCallback({_MANAGER}, TFE_CancellationToken token, "
    "const TFE_CancelCallback* callback, const char* callback_name)"
)
def register(manager: CCancellation, token: int, callback: Raw) -> bool:
    """Adds a copy of the callback. Gives false, and adds nothing, once cancellation has begun."""
    function = required(required(callback, "callback").callback, "The callback's function")
    return manager.cancellation.register(token, partial(function, callback.context))


@HEADER.function(
    f"bool TFE_CancellationManagerTryDeregisterCallback({_MANAGER}, TFE_CancellationToken token)"
)
def try_deregister(manager: CCancellation, token: int) -> bool:
    """Removes a callback. Gives false once cancellation has begun."""
    return manager.cancellation.deregister(token)


@HEADER.function(
    f"bool TFE_CancellationManagerDeregisterCallback({_MANAGER}, TFE_CancellationToken token)"
)
def deregister(manager: CCancellation, token: int) -> bool:
    """Removes a callback. Once cancellation has begun, waits for its end and gives false."""
    if manager.cancellation.deregister(token):
        return True
    manager.cancellation.wait()
    return False


@HEADER.function(f"void TFE_OpSetCancellationManager(TFE_Op* op, {_MANAGER}, TF_Status* status)")
def set_manager(op: COp, manager: CCancellation | None) -> None:
    """Lets the manager end the op with TF_CANCELLED: before a function starts, in a loop, or while
    waiting on a queue.
    """
    op.cancellation = None if manager is None else manager.cancellation
