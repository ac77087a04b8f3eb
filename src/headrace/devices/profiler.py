"""Starts and stops the profiler, and times the eager ops of the thread that started it."""

from __future__ import annotations

from collections.abc import Set
from time import monotonic_ns

from headrace.core.errors import AlreadyExistsError, UnavailableError
from headrace.core.op import Call, dispatch
from headrace.core.profiling import Activity, Profile
from headrace.core.source import user_place
from headrace.core.state import Interceptor, remove, state
from headrace.core.tensor import Tensor


class _EagerTimer(Interceptor):
    is_passive = True

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        if Profile.running is None:
            return dispatch(call)
        name = call.op.name if call.function is None else f"{call.function.name}()"
        with Profile.running.timing(Activity("eager op", name, user_place())):
            return dispatch(call)


_EAGER_TIMER = _EagerTimer()


def start(hidden: Set[str] = frozenset(), delay: float = 0) -> None:
    """Records all kinds of activity but the `hidden` ones, from so many seconds on."""
    if Profile.running is not None:
        raise AlreadyExistsError("The profiler is running already. Stop it first.")
    Profile.running = Profile(hidden, monotonic_ns() + round(delay * 1e9))
    if "eager op" not in hidden:
        state.stack = (_EAGER_TIMER, *state.stack)


def stop() -> Profile:
    if (profile := Profile.running) is None:
        raise UnavailableError("The profiler cannot stop, because it is not running.")
    Profile.running, profile.end = None, monotonic_ns()
    remove(_EAGER_TIMER)
    return profile
