"""Runs a function once for each replica, taking turns between the points at which they meet.

Each replica has a thread, for the sake of its own tapes and scopes, but only one runs at a time.
So all can add to one graph, in an order that never varies, and none can be left waiting.
"""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from headrace.core.state import INHERITED, current_tracer, state
from headrace.derivatives.tape import Differentiator
from headrace.graph.graph import current_graph

# Takes each replica's value, and gives the result that all get.
Merge = Callable[[list[Any]], Any]


class _Cancelled(BaseException):
    """Unwinds a replica after another has failed."""


@contextmanager
def _graph_scopes_kept() -> Iterator[None]:
    """A graph's scopes belong to the graph, and whoever has the next turn may change them."""
    if (graph := current_graph()) is None:
        yield
        return
    saved = graph.scope, graph.current_device, graph.current_controls
    try:
        yield
    finally:
        graph.scope, graph.current_device, graph.current_controls = saved


class _Replica(threading.Thread):
    def __init__(self, work: Callable[[], Any]) -> None:
        super().__init__(name="headrace-replica", daemon=True)
        self._work, self._tracer = work, current_tracer()
        self._variables = contextvars.copy_context()
        self._settings = [(local, dict(vars(local))) for local in INHERITED]
        self._may_run, self._has_stopped = _held_lock(), _held_lock()
        self._is_cancelled = False
        # What it brings to a meeting, as long as it waits at one.
        self.request: tuple[Merge, Any] | None = None
        self.result: Any = None
        self.error: BaseException | None = None

    def run(self) -> None:
        for local, settings in self._settings:
            # A context cannot be entered by two threads at once.
            settings.pop("quietly", None)
            vars(local).update(settings)
        # A tape follows one copy of a variable, so across replicas its gradients would be partial.
        state.stack = tuple(x for x in state.stack if not isinstance(x, Differentiator))
        try:
            self.result = self._variables.run(self._work)
        except BaseException as error:
            self.error = error
        finally:
            self._has_stopped.release()

    def meet(self, merge: Merge, value: Any) -> Any:
        if current_tracer() is not self._tracer:
            raise RuntimeError(
                "Replicas cannot meet inside a tf.function, cond or while_loop that is itself "
                "within strategy.run, and merge_call, all_reduce and an optimiser's update all "
                "make them meet. Put strategy.run inside the function or the control flow."
            )
        if not self._is_cancelled:
            with _graph_scopes_kept():
                self.request = merge, value
                self._has_stopped.release()
                self._may_run.acquire()
        if self._is_cancelled:
            raise _Cancelled
        return self.result

    def take_turn(self, answer: Any = None) -> None:
        """Runs it up to its next meeting or its end."""
        with _graph_scopes_kept():
            self.request, self.result = None, answer
            if self.ident is None:
                self.start()
            else:
                self._may_run.release()
            self._has_stopped.acquire()

    def cancel(self) -> None:
        self._is_cancelled = True
        if self.request is not None:
            self.take_turn()


def _held_lock() -> threading.Lock:
    lock = threading.Lock()
    lock.acquire()
    return lock


def meet(merge: Merge, value: Any) -> Any:
    """In a replica: waits for all to bring a value, and gives the result of the first's `merge`."""
    replica = threading.current_thread()
    assert isinstance(replica, _Replica)
    return replica.meet(merge, value)


def run_in_turns(works: Sequence[Callable[[], Any]]) -> list[Any]:
    """The result of each function. The first error cancels the others, and is raised."""
    replicas, answer = [_Replica(work) for work in works], None
    try:
        while True:
            for replica in replicas:
                replica.take_turn(answer)
                if replica.error is not None:
                    raise replica.error
            requests = [replica.request for replica in replicas if replica.request is not None]
            if not requests:
                return [replica.result for replica in replicas]
            if len(requests) < len(replicas):
                ended = [n for n, replica in enumerate(replicas) if replica.request is None]
                raise RuntimeError(
                    f"Replica {ended[0]} has ended while another waits for it. All must make the "
                    "same calls of merge_call, all_reduce and the like."
                )
            answer = requests[0][0]([value for _, value in requests])
    finally:
        for replica in replicas:
            replica.cancel()
