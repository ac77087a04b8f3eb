"""tf.profiler.experimental: times kernels, host ops, tracing and compiling, by source line."""

from __future__ import annotations

import os
import socket
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Self

from headrace.api.io import gfile
from headrace.core import profiling
from headrace.devices import profiler

__all__ = ["Profile", "ProfilerOptions", "Trace", "start", "stop"]


class ProfilerOptions(NamedTuple):
    """What to record, and after how many milliseconds to begin.

    A `host_tracer_level` below 2 leaves out eager ops, which then keep their short cuts, and 0 also
    leaves out Trace blocks. A `device_tracer_level` of 0 leaves out kernels.
    """

    host_tracer_level: int = 2
    python_tracer_level: int = 0
    device_tracer_level: int = 1
    delay_ms: int | None = None


class _Run:
    logdir = ""


def start(logdir: str | os.PathLike[str], options: ProfilerOptions | None = None) -> None:
    """Starts the profiler. `stop` writes its results to a new folder in logdir/plugins/profile."""
    options = options or ProfilerOptions()
    if options.python_tracer_level:
        raise NotImplementedError("Tracing Python's own calls is not implemented. Use cProfile.")
    hidden = {
        "user": options.host_tracer_level < 1,
        "eager op": options.host_tracer_level < 2,
        "kernel": options.device_tracer_level < 1,
    }
    folder = os.fspath(logdir)
    profiler.start({kind for kind in hidden if hidden[kind]}, (options.delay_ms or 0) / 1000)
    _Run.logdir = folder


def stop(save: bool = True) -> None:
    """Stops the profiler, and writes a table, and a trace for Perfetto and for TensorBoard."""
    profile = profiler.stop()
    if save:
        from headrace.devices import reports

        folder = gfile.join(_Run.logdir, "plugins", "profile", time.strftime("%Y_%m_%d_%H_%M_%S"))
        gfile.makedirs(folder)
        stem = gfile.join(folder, host := socket.gethostname())
        with gfile.GFile(f"{stem}.xplane.pb", "wb") as file:
            file.write(reports.xplane(profile, host))
        with gfile.GFile(f"{stem}.trace.json.gz", "wb") as file:
            file.write(reports.trace(profile))
        with gfile.GFile(f"{stem}.summary.txt", "w") as file:
            file.write(reports.summary(profile))


class Profile:
    """Runs the profiler during a `with` block."""

    def __init__(self, logdir: str, options: ProfilerOptions | None = None) -> None:
        self._logdir, self._options = logdir, options

    def __enter__(self) -> None:
        start(self._logdir, self._options)

    def __exit__(self, *_: object) -> None:
        stop()


class Trace:
    """Shows a `with` block in the trace, under this name and with the keywords as its details."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        self._name, self._details = name, kwargs
        self._timing: AbstractContextManager[None] = nullcontext()

    def set_metadata(self, **kwargs: Any) -> None:
        """Adds details that are known only inside the block."""
        self._details.update(kwargs)

    def __enter__(self) -> Self:
        if (profile := profiling.Profile.running) is not None:
            self._timing = profile.timing(profiling.Activity("user", self._name), self._details)
        self._timing.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        timing, self._timing = self._timing, nullcontext()
        timing.__exit__(None, None, None)
