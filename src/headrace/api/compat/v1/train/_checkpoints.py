"""Checkpoints under a tf.Graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from headrace.core.variable import Variable
from headrace.formats.checkpoints import Reader
from headrace.formats.filesystem import PathLike, as_path
from headrace.formats.old_checkpoints import open_checkpoint
from headrace.formats.protos import Message
from headrace.graph.defaults import default_graph
from headrace.graph.graph import GraphKeys
from headrace.graph.scopes import init_scope
from headrace.saving import checkpoint, checkpoint_state
from headrace.saving.checkpoint_state import checkpoint_exists
from headrace.saving.inspection import CheckpointReader, prefix_in
from headrace.saving.meta_graph import SaverDef, export_meta_graph
from headrace.saving.restoration import read_tensor
from headrace.saving.saver import (
    Saver,
    get_checkpoint_mtimes,
    import_meta_graph,
    remove_checkpoint,
)

__all__ = [
    "Checkpoint",
    "NewCheckpointReader",
    "Saver",
    "SaverDef",
    "checkpoint_exists",
    "export_meta_graph",
    "generate_checkpoint_state_proto",
    "get_checkpoint_mtimes",
    "import_meta_graph",
    "init_from_checkpoint",
    "remove_checkpoint",
    "update_checkpoint_state",
]

NewCheckpointReader = CheckpointReader


class Checkpoint(checkpoint.Checkpoint):
    """A tf.train.Checkpoint that can be told which session to save from."""

    def write(self, file_prefix: Any, session: Any = None, options: Any = None) -> Any:  # type: ignore[override]
        """Writes a checkpoint at exactly this prefix."""
        prefix = self._write(file_prefix, options, session)
        checkpoint.call_back(options, prefix)
        return prefix

    def save(self, file_prefix: PathLike, session: Any = None, options: Any = None) -> str:  # type: ignore[override]
        """Writes a numbered checkpoint, and records it as its directory's latest."""
        return self._save(as_path(file_prefix), options, session)


def _ending_in(latest: str, paths: Sequence[str] | None) -> list[str]:
    return [*(paths or ())] + ([] if paths and paths[-1] == latest else [latest])


def generate_checkpoint_state_proto(
    save_dir: str,
    model_checkpoint_path: str,
    all_model_checkpoint_paths: Sequence[str] | None = None,
    all_model_checkpoint_timestamps: Sequence[float] | None = None,
    last_preserved_timestamp: float | None = None,
) -> Message:
    """A CheckpointState, in which relative paths start from `save_dir`."""
    paths = _ending_in(model_checkpoint_path, all_model_checkpoint_paths)
    times = all_model_checkpoint_timestamps, last_preserved_timestamp
    return checkpoint_state.make_state(as_path(save_dir), paths, *times)


def update_checkpoint_state(
    save_dir: str,
    model_checkpoint_path: str,
    all_model_checkpoint_paths: Sequence[str] | None = None,
    latest_filename: str | None = None,
    all_model_checkpoint_timestamps: Sequence[float] | None = None,
    last_preserved_timestamp: float | None = None,
) -> None:
    """Rewrites a directory's list of checkpoints."""
    paths = _ending_in(model_checkpoint_path, all_model_checkpoint_paths)
    times = all_model_checkpoint_timestamps, last_preserved_timestamp
    checkpoint_state.write_state(as_path(save_dir), paths, *times, name=latest_filename)


def init_from_checkpoint(ckpt_dir_or_file: PathLike, assignment_map: Any) -> None:
    """Makes variables start from a checkpoint's values.

    The map takes a name in the checkpoint to a variable or a variable's name, or a scope in the
    checkpoint, ending in "/", to a scope of variables. The root scope is "/".
    """
    pairs = assignment_map.items() if isinstance(assignment_map, Mapping) else assignment_map
    with open_checkpoint(prefix_in(ckpt_dir_or_file)) as reader, init_scope():
        for source, target in pairs:
            for key, variable in _assignments(source, target):
                _start_from(reader, key, variable)


def _assignments(source: str, target: Any) -> Iterator[tuple[str, Variable]]:
    variables = default_graph().get_collection(GraphKeys.GLOBAL_VARIABLES)
    named = {variable._shared_name: variable for variable in variables}
    if not isinstance(target, str) or target in named:
        yield source, named[target] if isinstance(target, str) else target
        return
    if not source.endswith("/"):
        raise ValueError(
            f"No variable is named {target!r}. If it is a scope, {source!r} must end in '/'."
        )
    scope = target[: target.rfind("/") + 1].lstrip("/")
    for name, variable in named.items():
        if name.startswith(scope):
            yield source.lstrip("/") + name.removeprefix(scope), variable


def _start_from(reader: Reader, key: str, variable: Variable) -> None:
    if key not in reader.tensors:
        raise ValueError(f"The checkpoint {reader.prefix} has no {key} for {variable.name}.")
    value = read_tensor(reader, key)
    assignment = variable.assign(value, read_value=False)
    if variable.initializer is not None:
        variable.initializer, variable._initial_value = assignment, value
