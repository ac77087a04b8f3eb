"""tf.train.CheckpointManager."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from headrace.core.tensor import Tensor, executing_eagerly
from headrace.core.variable import Variable
from headrace.formats import bundle, filesystem
from headrace.formats.filesystem import PathLike, as_path
from headrace.saving import checkpoint_state
from headrace.saving.checkpoint import Checkpoint, CheckpointOptions, call_back
from headrace.tracing.session import run_in_session


def number_in(value: Any, session: Any = None) -> int:
    """The value of an integer, or of a tensor or variable that holds one."""
    if isinstance(value, Tensor | Variable) and not executing_eagerly():
        value = run_in_session(value, None, session)
    return int(value)


class CheckpointManager:
    """Saves numbered checkpoints in a directory, and keeps the newest `max_to_keep` of them.

    It takes over from an earlier manager of the directory. One checkpoint in every
    `keep_checkpoint_every_n_hours` is kept for good. With `checkpoint_interval`, `save` does
    nothing until `step_counter` has advanced that far.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: PathLike,
        max_to_keep: int | None,
        keep_checkpoint_every_n_hours: float | None = None,
        checkpoint_name: str = "ckpt",
        step_counter: Any = None,
        checkpoint_interval: int | None = None,
        init_fn: Callable[[], Any] | None = None,
        last_checkpoint_step: int | None = None,
    ) -> None:
        if max_to_keep is not None and max_to_keep <= 0:
            raise ValueError(f"max_to_keep must be positive or None, not {max_to_keep}.")
        if checkpoint_interval is not None and step_counter is None:
            raise ValueError("A checkpoint_interval needs a step_counter to measure it by.")
        self._checkpoint, self._directory = checkpoint, as_path(directory)
        self._prefix = filesystem.join(directory, checkpoint_name)
        self._max_to_keep, self._hours = max_to_keep, keep_checkpoint_every_n_hours
        self._step_counter, self._interval = step_counter, checkpoint_interval
        self._init_fn, self._last_step = init_fn, last_checkpoint_step
        now, state = time.time(), checkpoint_state.get_checkpoint_state(directory)
        self._latest: str | None = state and state.model_checkpoint_path
        self._last_preserved = (
            now - 1 if state is None else min(now, state.last_preserved_timestamp)
        )
        # The checkpoints that may be deleted, oldest first, each with the time it was saved.
        self._active: dict[str, float] = {}
        if state is not None:
            saved = state.all_model_checkpoint_paths, state.all_model_checkpoint_timestamps
            self._active = {
                path: min(now, moment)
                for path, moment in zip(*saved, strict=False)
                if min(now, moment) > self._last_preserved
            }

    @property
    def checkpoint(self) -> Checkpoint:
        return self._checkpoint

    @property
    def directory(self) -> str:
        return self._directory

    @property
    def checkpoint_interval(self) -> int | None:
        return self._interval

    @property
    def latest_checkpoint(self) -> str | None:
        """The prefix of the newest checkpoint, or None."""
        return self._latest

    @property
    def checkpoints(self) -> list[str]:
        """The prefixes, oldest first, apart from those that are kept for good."""
        return list(self._active)

    def save(
        self,
        checkpoint_number: Any = None,
        check_interval: bool = True,
        options: CheckpointOptions | None = None,
    ) -> str | None:
        """Saves a checkpoint and returns its prefix, or returns None if none is due."""
        step = None
        if self._interval is not None:
            step, last = number_in(self._step_counter), self._last_step
            if last is not None and (
                step == last or (check_interval and step < last + self._interval)
            ):
                return None
        count = self._checkpoint._count_save()
        number = count if checkpoint_number is None else number_in(checkpoint_number)
        path = self._checkpoint._write(f"{self._prefix}-{number}", options, None)
        self._active.pop(path, None)
        self._active[path], self._latest, self._last_step = time.time(), path, step
        # The list must name the new checkpoint before any old one goes.
        self._record()
        if self._max_to_keep is not None and len(self._active) > self._max_to_keep:
            for old in list(self._active)[: -self._max_to_keep]:
                self._retire(old)
            self._record()
        call_back(options, path)
        return path

    def _retire(self, path: str) -> None:
        moment = self._active.pop(path)
        if self._hours and moment - self._hours * 3600 >= self._last_preserved:
            self._last_preserved = moment
        else:
            bundle.remove(path)

    def _record(self) -> None:
        paths, moments = list(self._active), list(self._active.values())
        checkpoint_state.write_state(self._directory, paths, moments, self._last_preserved, True)

    def restore_or_initialize(self) -> str | None:
        """Restores the latest checkpoint and returns its prefix or, lacking one, runs `init_fn`."""
        if self._latest is not None:
            self._checkpoint.restore(self._latest)
            if self._interval is not None:
                self._last_step = number_in(self._step_counter)
        elif self._init_fn is not None:
            self._init_fn()
        return self._latest

    def sync(self) -> None:
        """Waits for unfinished saves, of which there are never any."""
