"""The `checkpoint` file, which lists a directory's checkpoints, and finding them through it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence

from google.protobuf import text_format

from headrace.core.errors import DataLossError
from headrace.formats import bundle, filesystem, old_checkpoints
from headrace.formats.filesystem import PathLike, as_path
from headrace.formats.protos import Message, message_class

CheckpointState = message_class("checkpoint", "CheckpointState")


def _state_path(directory: PathLike, name: str | None) -> str:
    return filesystem.join(directory, name or "checkpoint")


def _is_absolute(path: str) -> bool:
    return os.path.isabs(path) or "://" in path


def make_state(
    directory: str,
    paths: Sequence[str],
    timestamps: Sequence[float] | None = None,
    last_preserved: float | None = None,
    relative: bool = False,
) -> Message:
    """The state in which the last path is the latest. Absolute paths stay so unless `relative`."""
    if timestamps and len(timestamps) != len(paths):
        raise ValueError(f"There are {len(paths)} checkpoints but {len(timestamps)} timestamps.")

    def stored(path: str) -> str:
        if _is_absolute(path) and not relative:
            return path
        return path if _is_absolute(directory) > _is_absolute(path) else _from(directory, path)

    listed = [stored(path) for path in paths]
    return CheckpointState(
        model_checkpoint_path=listed[-1],
        all_model_checkpoint_paths=listed,
        all_model_checkpoint_timestamps=timestamps,
        last_preserved_timestamp=last_preserved,
    )


def _from(directory: str, path: str) -> str:
    inside = directory and path.startswith(directory.rstrip("/") + "/")
    return path if "://" in path and not inside else os.path.relpath(path, directory or ".")


def write_state(
    directory: str,
    paths: Sequence[str],
    timestamps: Sequence[float] | None = None,
    last_preserved: float | None = None,
    relative: bool = False,
    name: str | None = None,
) -> None:
    path = _state_path(directory, name)
    if path == paths[-1]:
        raise RuntimeError(f"A checkpoint cannot be named {path}, as the list of checkpoints is.")
    state = make_state(directory, paths, timestamps, last_preserved, relative)
    filesystem.write_bytes(path, text_format.MessageToString(state).encode())


def get_checkpoint_state(checkpoint_dir: PathLike, latest_filename: str | None = None) -> Message:
    """The directory's CheckpointState, with usable paths, or None if it has none."""
    directory = as_path(checkpoint_dir)
    if not filesystem.exists(path := _state_path(directory, latest_filename)):
        return None
    try:
        state = text_format.Parse(filesystem.read_bytes(path), CheckpointState())
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise DataLossError(f"{path}, the list of checkpoints, is damaged: {error}") from None
    if not state.model_checkpoint_path:
        raise ValueError(f"{path} names no checkpoint.")
    listed = state.model_checkpoint_path, *state.all_model_checkpoint_paths
    state.model_checkpoint_path, *state.all_model_checkpoint_paths[:] = (
        path if _is_absolute(path) else filesystem.join(directory, path) for path in listed
    )
    return state


def checkpoint_exists(checkpoint_prefix: PathLike) -> bool:
    """Whether there is a checkpoint of either format at this prefix."""
    prefix = as_path(checkpoint_prefix)
    return bundle.exists(prefix) or bool(old_checkpoints.files_of(prefix))


def latest_checkpoint(checkpoint_dir: PathLike, latest_filename: str | None = None) -> str | None:
    """The prefix of the checkpoint that was last saved in a directory, or None."""
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    if state is not None and checkpoint_exists(state.model_checkpoint_path):
        return state.model_checkpoint_path
    return None


def checkpoints_iterator(
    checkpoint_dir: PathLike,
    min_interval_secs: float = 0,
    timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
) -> Iterator[str]:
    """Yields the latest checkpoint whenever there is a new one.

    It ends after `timeout` seconds without any, unless `timeout_fn` then returns False.
    """
    last = None
    while True:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while (path := latest_checkpoint(checkpoint_dir)) in (None, last):
            if (left := deadline - time.monotonic()) <= 0:
                break
            time.sleep(min(left, 1))
        if path is not None and path != last:
            due = time.monotonic() + min_interval_secs
            yield (last := path)
            time.sleep(max(0, due - time.monotonic()))
        elif timeout_fn is None or timeout_fn():
            return
