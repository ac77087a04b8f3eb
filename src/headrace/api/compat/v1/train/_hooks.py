"""Hooks, which a monitored session calls around each of its runs."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

import headrace as tf
from headrace.api.compat.v1 import logging
from headrace.api.compat.v1.train._schedules import get_global_step
from headrace.formats import filesystem
from headrace.graph.graph import GraphKeys
from headrace.saving.saver import Saver

__all__ = [
    "CheckpointSaverHook",
    "CheckpointSaverListener",
    "FeedFnHook",
    "FinalOpsHook",
    "LoggingTensorHook",
    "NanLossDuringTrainingError",
    "NanTensorHook",
    "SecondOrStepTimer",
    "SessionRunArgs",
    "SessionRunContext",
    "SessionRunHook",
    "SessionRunValues",
    "StopAtStepHook",
]


class SessionRunArgs(NamedTuple):
    """What a hook adds to a run."""

    fetches: Any
    feed_dict: Any = None
    options: Any = None


class SessionRunValues(NamedTuple):
    """What a hook gets from a run."""

    results: Any
    options: Any
    run_metadata: Any


class SessionRunContext:
    """The run that hooks are being called for."""

    def __init__(self, original_args: SessionRunArgs, session: Any) -> None:
        self.original_args, self.session, self.stop_requested = original_args, session, False

    def request_stop(self) -> None:
        self.stop_requested = True


class SessionRunHook:
    """The base of the hooks."""

    def begin(self) -> None:
        """Called while operations can still be added to the graph."""

    def after_create_session(self, session: Any, coord: Any) -> None:
        """Called once the variables have values."""

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        """May return more to fetch and feed."""

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        """Gets what `before_run` asked for."""

    def end(self, session: Any) -> None:
        """Called before the session closes, unless an error closes it."""


class SecondOrStepTimer:
    """Triggers at once, and then every so many seconds or steps."""

    def __init__(self, every_secs: float | None = None, every_steps: int | None = None) -> None:
        if (every_secs is None) == (every_steps is None):
            raise ValueError("Give a period in either seconds or steps.")
        self._seconds, self._steps = every_secs, every_steps
        self.reset()

    def reset(self) -> None:
        self._step: int | None = None
        self._time = 0.0

    def should_trigger_for_step(self, step: int) -> bool:
        if self._step is None or self._step == step:
            return self._step is None
        if self._seconds is not None:
            return time.time() >= self._time + self._seconds
        return step - self._step >= (self._steps or 0)

    def update_last_triggered_step(self, step: int) -> tuple[float | None, int | None]:
        """Notes a trigger, and returns the seconds and the steps since the one before."""
        now = time.time()
        elapsed = (None, None) if self._step is None else (now - self._time, step - self._step)
        self._time, self._step = now, step
        return elapsed

    def last_triggered_step(self) -> int | None:
        return self._step


class _StepHook(SessionRunHook):
    def begin(self) -> None:
        self._global_step = get_global_step()
        if self._global_step is None:
            raise RuntimeError(f"{type(self).__name__} needs the graph to have a global step.")

    def _step(self, session: Any) -> int:
        return int(session.run(self._global_step))


class StopAtStepHook(_StepHook):
    """Asks to stop after so many more steps, or at a given one."""

    def __init__(self, num_steps: int | None = None, last_step: int | None = None) -> None:
        if (num_steps is None) == (last_step is None):
            raise ValueError("Give either num_steps or last_step.")
        self._count, self._last = num_steps, last_step or 0

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._count is not None:
            self._last = self._step(session) + self._count
            self._count = None

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if self._step(run_context.session) >= self._last:
            run_context.request_stop()


class CheckpointSaverListener:
    """Is told what a CheckpointSaverHook does."""

    def begin(self) -> None:
        """Called while operations can still be added to the graph."""

    def before_save(self, session: Any, global_step_value: int) -> None:
        """Called before each save."""

    def after_save(self, session: Any, global_step_value: int) -> bool | None:
        """May return True to stop the training."""

    def end(self, session: Any, global_step_value: int) -> None:
        """Called after the last save."""


class CheckpointSaverHook(_StepHook):
    """Saves at the start, every so many seconds or steps, and at the end."""

    def __init__(
        self,
        checkpoint_dir: str,
        save_secs: float | None = None,
        save_steps: int | None = None,
        saver: Saver | None = None,
        checkpoint_basename: str = "model.ckpt",
        scaffold: Any = None,
        listeners: Iterable[CheckpointSaverListener] | None = None,
        save_graph_def: bool = True,
    ) -> None:
        if saver is not None and scaffold is not None:
            raise ValueError("Give either a saver or a scaffold.")
        self._directory = checkpoint_dir
        self._prefix = filesystem.join(checkpoint_dir, checkpoint_basename)
        self._timer = SecondOrStepTimer(save_secs, save_steps)
        self._saver, self._scaffold, self._with_graph = saver, scaffold, save_graph_def
        self._listeners = list(listeners or ())

    def begin(self) -> None:
        super().begin()
        for listener in self._listeners:
            listener.begin()

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._with_graph:
            tf.io.write_graph(session.graph, self._directory, "graph.pbtxt")
        self._save(session, self._step(session))

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        step = self._step(run_context.session)
        if self._timer.should_trigger_for_step(step) and self._save(run_context.session, step):
            run_context.request_stop()

    def end(self, session: Any) -> None:
        if (step := self._step(session)) != self._timer.last_triggered_step():
            self._save(session, step)
        for listener in self._listeners:
            listener.end(session, step)

    def _save(self, session: Any, step: int) -> bool:
        self._timer.update_last_triggered_step(step)
        for listener in self._listeners:
            listener.before_save(session, step)
        saver = self._saver or (self._scaffold and self._scaffold.saver)
        saver = saver or session.graph.get_collection(GraphKeys.SAVERS)[0]
        saver.save(session, self._prefix, step, write_meta_graph=self._with_graph)
        stops = [listener.after_save(session, step) for listener in self._listeners]
        return any(stops)


class LoggingTensorHook(SessionRunHook):
    """Logs tensors at level INFO every so many runs or seconds, or at the end."""

    def __init__(
        self,
        tensors: Any,
        every_n_iter: int | None = None,
        every_n_secs: float | None = None,
        at_end: bool = False,
        formatter: Callable[[dict[Any, Any]], str] | None = None,
    ) -> None:
        if every_n_iter is not None and every_n_iter <= 0:
            raise ValueError(f"every_n_iter must be positive, not {every_n_iter}.")
        only_at_end = at_end and every_n_iter is None and every_n_secs is None
        self._timer = None if only_at_end else SecondOrStepTimer(every_n_secs, every_n_iter)
        labelled = isinstance(tensors, Mapping)
        self._tensors = dict(tensors) if labelled else {item: item for item in tensors}
        self._at_end, self._formatter, self._runs = at_end, formatter, 0

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs | None:
        self._runs += 1
        if self._timer is None or not self._timer.should_trigger_for_step(self._runs):
            return None
        self._timer.update_last_triggered_step(self._runs)
        return SessionRunArgs(list(self._tensors.values()))

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if run_values.results is not None:
            self._log(run_values.results)

    def end(self, session: Any) -> None:
        if self._at_end:
            self._log(session.run(list(self._tensors.values())))

    def _log(self, results: list[Any]) -> None:
        values = dict(zip(self._tensors, results, strict=True))
        plain = ", ".join(f"{label} = {value}" for label, value in values.items())
        logging.info("%s", self._formatter(values) if self._formatter else plain)


class NanLossDuringTrainingError(RuntimeError):
    """The loss became NaN."""


class NanTensorHook(SessionRunHook):
    """Raises or, if told not to fail, asks to stop when the loss is NaN."""

    def __init__(self, loss_tensor: Any, fail_on_nan_loss: bool = True) -> None:
        self._loss, self._fails = loss_tensor, fail_on_nan_loss

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(self._loss)

    def after_run(self, run_context: SessionRunContext, run_values: SessionRunValues) -> None:
        if np.isnan(run_values.results).any():
            if self._fails:
                raise NanLossDuringTrainingError("The loss became NaN during training.")
            run_context.request_stop()


class FinalOpsHook(SessionRunHook):
    """Fetches tensors at the end, into `final_ops_values`."""

    def __init__(self, final_ops: Any, final_ops_feed_dict: Any = None) -> None:
        self._fetches, self._feeds = final_ops, final_ops_feed_dict
        self.final_ops_values: Any = None

    def end(self, session: Any) -> None:
        if self._fetches is not None:
            self.final_ops_values = session.run(self._fetches, self._feeds)


class FeedFnHook(SessionRunHook):
    """Feeds what a function returns, in each run."""

    def __init__(self, feed_fn: Callable[[], Any]) -> None:
        self.feed_fn = feed_fn

    def before_run(self, run_context: SessionRunContext) -> SessionRunArgs:
        return SessionRunArgs(None, self.feed_fn())
