"""TensorFlow 1's Saver, which stores variables under their names."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.errors import NotFoundError
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.formats import bundle, filesystem, old_checkpoints
from headrace.formats.filesystem import PathLike, as_path
from headrace.formats.protos import Message
from headrace.graph.defaults import default_graph
from headrace.graph.graph import GraphKeys, newest_operation
from headrace.graph.scopes import name_scope
from headrace.saving import checkpoint_state, meta_graph
from headrace.saving.manager import number_in
from headrace.saving.meta_graph import SaverDef
from headrace.saving.object_graph import has_values
from headrace.tracing.session import Session


def _by_name(var_list: Any) -> dict[str, Any]:
    if isinstance(var_list, Mapping):
        pairs = list(var_list.items())
    elif isinstance(var_list, list | tuple | set):
        pairs = [(getattr(item, "name", "").removesuffix(":0"), item) for item in var_list]
    else:
        raise TypeError(f"var_list must be a list or a dict, not {var_list!r:.80}.")
    named: dict[str, Any] = {}
    for name, item in pairs:
        if not (hasattr(item, "_serialize_to_tensors") and has_values(item)):
            raise TypeError(f"A Saver saves variables and mutable tables, not {item!r:.80}.")
        if named.setdefault(name, item) is not item:
            raise ValueError(f"Two variables are both named {name}.")
    return dict(sorted(named.items()))


def remove_checkpoint(
    checkpoint_prefix: PathLike, checkpoint_format_version: int = 2, meta_graph_suffix: str = "meta"
) -> None:
    """Removes a checkpoint's files, and the meta graph that goes with it."""
    prefix = as_path(checkpoint_prefix)
    with suppress(NotFoundError):
        filesystem.remove(f"{prefix}.{meta_graph_suffix}")
    if checkpoint_format_version == SaverDef.V2:
        bundle.remove(prefix)
    else:
        for path in old_checkpoints.files_of(prefix):
            filesystem.remove(path)


def get_checkpoint_mtimes(checkpoint_prefixes: Iterable[PathLike]) -> list[float]:
    """When each of those checkpoints that exist was written, in seconds since the epoch."""
    return [when for prefix in checkpoint_prefixes for when in _mtime(as_path(prefix))]


def _mtime(prefix: str) -> list[float]:
    paths = old_checkpoints.files_of(bundle.index_path(prefix)) or old_checkpoints.files_of(prefix)
    return [filesystem.stat(path).mtime_nsec / 1e9 for path in paths[:1]]


class Saver:
    """Saves and restores variables, by default all the global ones, and keeps the newest saves.

    `var_list` may map the names in the checkpoint to variables. `sharded` and
    `restore_sequentially` are hints.
    """

    def __init__(
        self,
        var_list: Any = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: Any = None,
        builder: Any = None,
        defer_build: bool = False,
        allow_empty: bool = False,
        write_version: int = 2,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
        filename: str | None = None,
    ) -> None:
        if builder is not None:
            raise NotImplementedError("A Saver with a builder of its own is not implemented.")
        if defer_build and var_list:
            raise ValueError("A Saver that is given var_list cannot defer its building.")
        if executing_eagerly() and var_list is None:
            raise RuntimeError("Eagerly there are no global variables, so a Saver needs var_list.")
        self._var_list, self._reshape, self._allow_empty = var_list, reshape, allow_empty
        self._name, self._filename = name or "save", filename or "model"
        self._padded, self._relative = pad_step_number, save_relative_paths
        self.saver_def = SaverDef(
            max_to_keep=max_to_keep,
            keep_checkpoint_every_n_hours=keep_checkpoint_every_n_hours,
            version=write_version,
        )
        if saver_def is not None:
            self.saver_def = SaverDef.FromString(saver_def.SerializeToString())
        self._built, self._empty = saver_def is not None, False
        self._last: dict[str, float] = {}
        self._next_kept = time.time() + self.saver_def.keep_checkpoint_every_n_hours * 3600
        if not defer_build:
            self.build()

    def build(self) -> None:
        """Adds the operations that save and restore to the default graph."""
        if self._built:
            return
        graph, var_list = default_graph(), self._var_list
        if var_list is None:
            keys = GraphKeys.GLOBAL_VARIABLES, GraphKeys.SAVEABLE_OBJECTS
            var_list = [item for key in keys for item in graph.get_collection(key)]
        self._objects = _by_name(var_list)
        if not self._objects and not self._allow_empty:
            raise ValueError("There are no variables to save.")
        self._built, self._empty = True, not self._objects
        if self._empty or executing_eagerly():
            return
        with name_scope(self._name):
            with name_scope("filename"):
                default = convert(self._filename)
            path = OPS["PlaceholderWithDefault"](default, shape=TensorShape(()), name="Const")
            with graph.control_dependencies([self._save(path)]):
                saved = OPS["Identity"](path, name="control_dependency")
            with graph.control_dependencies(self._restore(path)):
                OPS["NoOp"](name="restore_all")
        self.saver_def.filename_tensor_name, self.saver_def.save_tensor_name = path.name, saved.name
        self.saver_def.restore_op_name = graph.operations[-1].name

    def _tensors(self) -> dict[tuple[str, str], Tensor]:
        """Each object's values, by its name and its own name for the value."""
        return {
            (name, local): value() if callable(value) else value
            for name, item in self._objects.items()
            for local, value in item._serialize_to_tensors().items()
        }

    @staticmethod
    def _keys(names: Iterable[tuple[str, str]]) -> tuple[list[str], list[str]]:
        """The checkpoint keys, and the slices, which are all whole."""
        keys = [name + local.removesuffix("VARIABLE_VALUE") for name, local in names]
        return keys, [""] * len(keys)

    def _save(self, path: Any) -> Any:
        tensors = self._tensors()
        op = OPS["SaveV2" if self.saver_def.version == SaverDef.V2 else "SaveSlices"]
        op(path, *self._keys(tensors), list(tensors.values()))
        return newest_operation()

    def _restore(self, path: Any) -> list[Any]:
        like = {key: tensor.spec for key, tensor in self._tensors().items()}
        types = tuple(spec.dtype for spec in like.values())
        restored = OPS["RestoreV2"](path, *self._keys(like), dtypes=types)
        by_object: dict[str, dict[str, Tensor]] = {name: {} for name in self._objects}
        for (name, local), tensor in zip(like, restored, strict=True):
            shape = like[name, local].shape
            if self._reshape and shape.is_fully_defined():
                tensor = OPS["Reshape"](tensor, convert(shape.as_list(), dtypes.int64))
            by_object[name][local] = tensor
        return [self._objects[name]._restore_from_tensors(got) for name, got in by_object.items()]

    def _check_built(self) -> None:
        if not self._built:
            raise RuntimeError("The Saver was made with defer_build, so call build() first.")

    def save(
        self,
        sess: Session | None,
        save_path: PathLike,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> str | None:
        """Writes a checkpoint, with the step appended to its prefix, and returns the prefix."""
        self._check_built()
        path: str = as_path(save_path)
        state_name = latest_filename or "checkpoint"
        if "/" in state_name:
            raise ValueError(f"latest_filename must be a plain name, not {state_name}.")
        directory = filesystem.parent(path)
        if global_step is not None:
            path += f"-{number_in(global_step, sess):0{8 if self._padded else 1}}"
        elif path == filesystem.join(directory, state_name):
            raise ValueError(f"A checkpoint cannot be named {path}, as the list of them is.")
        eager = not self.saver_def.save_tensor_name
        if not (eager or isinstance(sess, Session)):
            raise TypeError(f"sess must be a Session, not {sess!r:.80}.")
        if self._empty:
            return None
        if eager:
            self._save(path)
        else:
            assert sess is not None
            feed = {self.saver_def.filename_tensor_name: path}
            path = as_path(sess.run(self.saver_def.save_tensor_name, feed))
            if write_meta_graph:
                with sess.graph.as_default():
                    self.export_meta_graph(
                        f"{path}.{meta_graph_suffix}",
                        strip_default_attrs=strip_default_attrs,
                        save_debug_info=save_debug_info,
                    )
        if write_state:
            self._record(path, state_name, meta_graph_suffix)
        return path

    def _record(self, path: str, state_name: str, meta_graph_suffix: str) -> None:
        self._last.pop(path, None)
        self._last[path] = time.time()
        most = self.saver_def.max_to_keep
        old = {name: self._last.pop(name) for name in list(self._last)[:-most]} if most else {}
        checkpoint_state.write_state(
            filesystem.parent(path),
            list(self._last) if most else [path],
            relative=self._relative,
            name=state_name,
        )
        for name, moment in old.items():
            if moment > self._next_kept:
                self._next_kept += self.saver_def.keep_checkpoint_every_n_hours * 3600
            else:
                remove_checkpoint(name, self.saver_def.version, meta_graph_suffix)

    def restore(self, sess: Session | None, save_path: PathLike | None) -> None:
        """Gives the variables the checkpoint's values. They need not have been initialised."""
        self._check_built()
        if self._empty:
            return
        if save_path is None or not checkpoint_state.checkpoint_exists(save_path):
            raise ValueError(f"There is no checkpoint at {save_path!r}.")
        if not self.saver_def.restore_op_name:
            self._restore(as_path(save_path))
        elif isinstance(sess, Session):
            feed = {self.saver_def.filename_tensor_name: as_path(save_path)}
            sess.run(self.saver_def.restore_op_name, feed)
        else:
            raise TypeError(f"sess must be a Session, not {sess!r:.80}.")

    @property
    def last_checkpoints(self) -> list[str]:
        """The prefixes that will be deleted in their turn, oldest first."""
        return list(self._last)

    def set_last_checkpoints(self, last_checkpoints: Sequence[str]) -> None:
        self._last = dict.fromkeys(last_checkpoints, float("inf"))

    def set_last_checkpoints_with_time(
        self, last_checkpoints_with_time: Sequence[tuple[str, float]]
    ) -> None:
        self._last = dict(last_checkpoints_with_time)

    def recover_last_checkpoints(self, checkpoint_paths: Iterable[str]) -> None:
        """Takes charge of those of these checkpoints that exist."""
        self._last = {path: moment for path in checkpoint_paths for moment in _mtime(path)}

    def as_saver_def(self) -> Message:
        return self.saver_def

    def to_proto(self, export_scope: str | None = None) -> Message:
        """The SaverDef, with its names relative to a scope."""
        prefix = f"{export_scope}/" if export_scope else ""
        return _renamed(self.saver_def, lambda name: name.removeprefix(prefix))

    @staticmethod
    def from_proto(saver_def: Any, import_scope: str | None = None) -> Saver:
        """The Saver whose operations the default graph holds already."""
        prefix = f"{import_scope}/" if import_scope else ""
        return Saver([], saver_def=_renamed(saver_def, prefix.__add__))

    def export_meta_graph(
        self,
        filename: PathLike | None = None,
        collection_list: Iterable[str] | None = None,
        as_text: bool = False,
        export_scope: str | None = None,
        clear_devices: bool = False,
        clear_extraneous_savers: bool = False,
        strip_default_attrs: bool = False,
        save_debug_info: bool = False,
    ) -> Message:
        """The default graph, its collections and this Saver as a MetaGraphDef."""
        settings = export_scope, clear_devices, clear_extraneous_savers, strip_default_attrs
        return meta_graph.export_meta_graph(
            filename, None, None, self.saver_def, collection_list, as_text, None,
            *settings, save_debug_info,
        )  # fmt: skip


def _renamed(saver_def: Any, rename: Any) -> Message:
    result = SaverDef.FromString(saver_def.SerializeToString())
    for field in "filename_tensor_name", "save_tensor_name", "restore_op_name":
        setattr(result, field, rename(getattr(result, field)))
    return result


def import_meta_graph(
    meta_graph_or_file: Any,
    clear_devices: bool = False,
    import_scope: str | None = None,
    input_map: Mapping[str, Any] | None = None,
) -> Saver | None:
    """Adds a meta graph to the default graph, and returns a Saver if it has variables."""
    if executing_eagerly():
        raise RuntimeError("A meta graph can only be imported under a tf.Graph.")
    proto = meta_graph.as_meta_graph(meta_graph_or_file)
    scope = meta_graph.add_to_graph(proto, clear_devices, import_scope, input_map or {})
    if proto.HasField("saver_def"):
        return Saver.from_proto(proto.saver_def, scope.removesuffix("/"))
    return Saver() if default_graph().get_collection(GraphKeys.GLOBAL_VARIABLES) else None
