"""What `Checkpoint.restore` returns: an account of what has matched so far."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Self

from headrace.core.tensor import executing_eagerly
from headrace.core.variable import Variable
from headrace.formats.checkpoints import Reader
from headrace.graph.scopes import init_scope
from headrace.saving.object_graph import ObjectGraph, has_values, trackable_children
from headrace.saving.restoration import Restoration, restore_object
from headrace.tracing.session import run_in_session

_MOST_LISTED = 20


def _refuse_any(problem: str, names: list[str]) -> None:
    if names:
        more = [f"and {len(names) - _MOST_LISTED} more"] if len(names) > _MOST_LISTED else []
        raise AssertionError("\n  ".join([f"{problem}:", *names[:_MOST_LISTED], *more]))


class LoadStatus:
    """The status of restoring from no checkpoint at all. Assertions return the status."""

    def __init__(self, objects: Callable[[], ObjectGraph]) -> None:
        self._objects = objects

    def _was_restored(self, node: Any) -> bool:
        return False

    def _unrestored(self) -> Iterator[tuple[str, Any]]:
        graph = self._objects()
        for path, node in zip(graph.paths, graph.nodes, strict=True):
            if has_values(node) and not self._was_restored(node):
                yield path, node

    def _operations(self) -> list[Any]:
        raise AssertionError("Nothing was restored, because the path was None.")

    def assert_consumed(self) -> Self:
        """Raises unless the checkpoint's values and the program's match one to one."""
        return self.assert_existing_objects_matched()

    def assert_existing_objects_matched(self) -> Self:
        """Raises if an object that exists now has not been given a value."""
        self._operations()
        paths = [path for path, _ in self._unrestored()]
        _refuse_any("The checkpoint has no values for these objects", paths)
        return self

    def assert_nontrivial_match(self) -> Self:
        """Raises if nothing but the root has matched."""
        self._operations()
        if not any(map(self._was_restored, self._objects().nodes[1:])):
            raise AssertionError("Nothing in the checkpoint matches an object of the program.")
        return self

    def expect_partial(self) -> Self:
        """Declares that not everything will match. Headrace gives no warning either way."""
        return self

    def run_restore_ops(self, session: Any = None) -> None:
        """Under a tf.Graph, restores the objects that have matched."""
        if operations := self._operations():
            run_in_session(operations, None, session)

    def initialize_or_restore(self, session: Any = None) -> None:
        """Under a tf.Graph, restores the objects that have matched and initialises the others."""
        if executing_eagerly():
            return
        initializers = (getattr(node, "initializer", None) for _, node in self._unrestored())
        if type(self) is not LoadStatus:
            self.run_restore_ops(session)
        run_in_session([op for op in initializers if op is not None], None, session)


class ObjectStatus(LoadStatus):
    """The status of restoring from an object-based checkpoint."""

    def __init__(self, objects: Callable[[], ObjectGraph], restoration: Restoration) -> None:
        super().__init__(objects)
        self._restoration = restoration

    def _was_restored(self, node: Any) -> bool:
        return self._restoration.has_bound(node)

    def _operations(self) -> list[Any]:
        return self._restoration.operations

    def assert_consumed(self) -> Self:
        super().assert_consumed()
        _refuse_any("Nothing has taken these values", self._restoration.unconsumed())
        return self


class NameStatus(LoadStatus):
    """Restores variables, now and as they are added, by their names, as a Saver stored them."""

    def __init__(self, objects: Callable[[], ObjectGraph], reader: Reader) -> None:
        super().__init__(objects)
        self._reader = reader
        self._seen: dict[int, Any] = {}
        self._restore_operations: list[Any] = []
        for node in objects().nodes:
            self._restore(node)

    def _restore(self, node: Any) -> None:
        if id(node) in self._seen:
            return
        self._seen[id(node)] = node
        node._await_dependency(None, self._restore)
        if self._was_restored(node):
            with init_scope():
                keys = {"VARIABLE_VALUE": node._shared_name}
                self._restore_operations += restore_object(self._reader, node, keys)
        for child in trackable_children(node).values():
            self._restore(child)

    def _was_restored(self, node: Any) -> bool:
        return has_values(node) and getattr(node, "_shared_name", None) in self._reader.tensors

    def _unrestored(self) -> Iterator[tuple[str, Any]]:
        # A Saver knows nothing of the counter, so its absence is no mismatch.
        for path, node in super()._unrestored():
            if not (path == "save_counter" and isinstance(node, Variable)):
                yield path, node

    def _operations(self) -> list[Any]:
        return self._restore_operations
