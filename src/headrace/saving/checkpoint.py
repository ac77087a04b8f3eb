"""tf.train.Checkpoint and its options."""

from __future__ import annotations

import abc
import inspect
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from headrace.core import dtypes
from headrace.core.registry import HOOKS
from headrace.core.state import finish_queued
from headrace.core.tensor import EagerTensor, Tensor, executing_eagerly
from headrace.core.trackable import AutoTrackable, Trackable, as_trackable
from headrace.core.variable import Variable
from headrace.formats import bundle, filesystem
from headrace.formats.filesystem import PathLike, as_path
from headrace.formats.old_checkpoints import open_checkpoint
from headrace.graph.graph import newest_operation
from headrace.graph.scopes import init_scope, inside_function, name_scope
from headrace.saving import checkpoint_state, sharding
from headrace.saving.object_graph import GRAPH_KEY, ObjectGraph, trackable_children
from headrace.saving.restoration import Restoration
from headrace.saving.status import LoadStatus, NameStatus, ObjectStatus
from headrace.tracing.session import run_in_session

_COUNTER = "save_counter"


class CheckpointOptions:
    """Options for writing and reading a checkpoint.

    The device and asynchrony are hints: a save is always on disk by the time it returns.
    """

    def __init__(
        self,
        experimental_io_device: str | None = None,
        experimental_enable_async_checkpoint: bool = False,
        experimental_write_callbacks: list[Callable[..., Any]] | None = None,
        enable_async: bool = False,
        experimental_skip_slot_variables: bool = False,
        experimental_sharding_callback: sharding.ShardingCallback | None = None,
    ) -> None:
        for callback in experimental_write_callbacks or ():
            if not callable(callback) or len(inspect.signature(callback).parameters) > 1:
                raise AssertionError(f"A write callback takes the path or nothing: {callback!r}.")
        if not isinstance(experimental_sharding_callback, sharding.ShardingCallback | None):
            raise ValueError(f"{experimental_sharding_callback!r:.80} is not a ShardingCallback.")
        self.experimental_io_device = experimental_io_device
        self.enable_async = enable_async or experimental_enable_async_checkpoint
        self.experimental_enable_async_checkpoint = self.enable_async
        self.experimental_write_callbacks = experimental_write_callbacks
        self.experimental_skip_slot_variables = experimental_skip_slot_variables
        self.experimental_sharding_callback = experimental_sharding_callback


class PythonState(Trackable, abc.ABC):
    """A base for objects that put Python state in a checkpoint, as a string."""

    @abc.abstractmethod
    def serialize(self) -> str | bytes:
        """The state to store."""

    @abc.abstractmethod
    def deserialize(self, string_value: bytes) -> None:
        """Takes the stored state back."""

    def _serialize_to_tensors(self) -> dict[str, Any]:
        if inside_function():
            raise NotImplementedError("A tf.function cannot save a PythonState: it would be stale.")
        return {"py_state": self.serialize}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        self.deserialize(restored_tensors["py_state"].numpy())


class Checkpoint(AutoTrackable):
    """Saves and restores the objects that it is given by name, and all that they lead to.

    With `root`, that object's own children come first, and the names are added to them.
    """

    def __init__(self, root: Any = None, **kwargs: Any) -> None:
        self._self_root = root if isinstance(root, weakref.ref) else as_trackable(root)
        if root is not None:
            kwargs["root"] = root
        for name, value in sorted(kwargs.items()):
            given = value() if isinstance(value, weakref.ref) else value
            if as_trackable(given) is None and not isinstance(given, tuple):
                raise ValueError(
                    f"A Checkpoint holds trackable objects, such as variables and modules, "
                    f"but {name} is {given!r:.80}."
                )
            setattr(self, name, value if name == "root" else given)
        inherited = {} if root is None else trackable_children(self._root())
        for name, child in trackable_children(self).items():
            if inherited.get(name, child) is not child:
                raise ValueError(f"The root has a child named {name}, which is another object.")
        self._self_counter = inherited.get(_COUNTER)

    def _root(self) -> Any:
        root = self._self_root
        return self if root is None else root() if isinstance(root, weakref.ref) else root

    def _attached(self) -> dict[str, Any]:
        """The children that the root has in this checkpoint alone."""
        root = self._root()
        return {} if root is self else trackable_children(self) | {"root": root}

    def _objects(self, with_slots: bool = True) -> ObjectGraph:
        root, attached = self._root(), self._attached()
        return ObjectGraph(
            root,
            lambda node: trackable_children(node) | (attached if node is root else {}),
            with_slots,
        )

    @property
    def save_counter(self) -> Variable:
        """The number of calls of `save`."""
        if self._self_counter is None:
            with init_scope(), name_scope(None), HOOKS["device_scope"](None):
                counter = Variable(0, trainable=False, name=_COUNTER, dtype=dtypes.int64)
            self._self_counter = self._track_trackable(counter, _COUNTER, overwrite=True)
            self._root()._handle_deferred_dependencies(_COUNTER, counter)
        return self._self_counter

    def _track_trackable(self, trackable: Any, name: str, overwrite: bool = False) -> Any:
        super()._track_trackable(trackable, name, overwrite)
        self._root()._handle_deferred_dependencies(name, trackable)
        return trackable

    def write(self, file_prefix: Any, options: CheckpointOptions | None = None) -> Any:
        """Writes a checkpoint at exactly this prefix, which it returns. It is atomic and durable.

        It neither counts the save nor records it for `latest_checkpoint`.
        """
        prefix = self._write(file_prefix, options, None)
        call_back(options, prefix)
        return prefix

    def _write(self, prefix: Any, options: CheckpointOptions | None, session: Any) -> Any:
        options = options or CheckpointOptions()
        if isinstance(prefix, Variable):
            prefix = prefix.read_value()
        if not isinstance(prefix, Tensor) or isinstance(prefix, EagerTensor):
            prefix = as_path(prefix.numpy() if isinstance(prefix, EagerTensor) else prefix)
        graph = self._objects(not options.experimental_skip_slot_variables)
        if options.experimental_sharding_callback is None:
            graph.write(prefix)
        else:
            sharding.write(graph, prefix, options.experimental_sharding_callback)
        if not executing_eagerly() and not inside_function():
            run_in_session(newest_operation(), None, session)
        finish_queued()
        return prefix

    def save(self, file_prefix: PathLike, options: CheckpointOptions | None = None) -> str:
        """Writes the checkpoint `file_prefix`-N, and records it as its directory's latest."""
        return self._save(as_path(file_prefix), options, None)

    def _save(self, stem: str, options: CheckpointOptions | None, session: Any) -> str:
        path = self._write(f"{stem}-{self._count_save(session)}", options, session)
        checkpoint_state.write_state(filesystem.parent(path), [path], relative=True)
        call_back(options, path)
        return path

    def _count_save(self, session: Any = None) -> int:
        if inside_function():
            raise NotImplementedError("A tf.function cannot number checkpoints. Use write().")
        counter = self.save_counter
        if executing_eagerly():
            with HOOKS["device_scope"](None):
                return int(counter.assign_add(1))
        if not run_in_session(counter.is_initialized(), None, session):
            run_in_session(counter.initializer, None, session)
        return int(run_in_session(counter.assign_add(1), None, session))

    def read(self, save_path: Any, options: CheckpointOptions | None = None) -> LoadStatus:
        """Restores what `write` wrote. Objects that do not exist yet are restored when added."""
        with_slots = options is None or not options.experimental_skip_slot_variables
        objects = partial(self._objects, with_slots)
        if save_path is None:
            return LoadStatus(objects)
        path = as_path(save_path.numpy() if isinstance(save_path, EagerTensor) else save_path)
        reader = open_checkpoint(path)
        if GRAPH_KEY not in reader.tensors:
            return NameStatus(objects, reader)
        restoration = Restoration(reader, with_slots)
        restoration.bind(0, self._root(), self._attached())
        return ObjectStatus(objects, restoration)

    def restore(self, save_path: Any, options: CheckpointOptions | None = None) -> LoadStatus:
        """Restores what `save` wrote, counter included, or the variables of a SavedModel."""
        if save_path is not None and not isinstance(save_path, Tensor):
            in_model = filesystem.join(save_path, "variables", "variables")
            save_path = in_model if bundle.exists(in_model) else save_path
        status = self.read(save_path, options)
        _ = self.save_counter
        return status

    def sync(self) -> None:
        """Waits for unfinished saves, of which there are never any."""


def call_back(options: CheckpointOptions | None, path: Any) -> None:
    callbacks: Iterable[Any] = (options and options.experimental_write_callbacks) or ()
    for callback in callbacks:
        callback(*[path][: len(inspect.signature(callback).parameters)])
