"""Matches a checkpoint's objects with a program's, now and as the program creates more."""

from __future__ import annotations

import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import Any

from headrace.core.cell import UPDATE_LOCK
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.state import finish_queued
from headrace.core.tensor import EagerTensor, Tensor, executing_eagerly
from headrace.core.trackable import as_trackable
from headrace.core.variable import Variable
from headrace.formats.bundle import BundleReader
from headrace.formats.checkpoints import Reader, parsing
from headrace.formats.protos import Message
from headrace.graph.scopes import init_scope
from headrace.saving.object_graph import (
    GRAPH_KEY,
    TrackableObjectGraph,
    has_values,
    saveable_name,
    slot_of,
    trackable_children,
)

# A variable of this many bytes is overwritten where it lies, so that it is never in memory twice.
_IN_PLACE_BYTES = 8 << 20
# Keras 2 stored each layer's configuration under this name. Nothing reads it.
_KERAS_CONFIG = "OBJECT_CONFIG_JSON"


def read_object_graph(reader: Reader) -> Message:
    """The checkpoint's TrackableObjectGraph, in which every number is that of a node."""
    with parsing(f"{reader.prefix}.index"):
        data = reader.read(GRAPH_KEY).item()
        if not isinstance(data, bytes):
            raise ValueError("its object graph is not a string")
        graph = TrackableObjectGraph.FromString(data)
        numbers = [0]
        for node in graph.nodes:
            numbers += [child.node_id for child in node.children]
            for slot in node.slot_variables:
                numbers += [slot.original_variable_node_id, slot.slot_variable_node_id]
        if min(numbers) < 0 or max(numbers) >= len(graph.nodes):
            raise ValueError("its object graph refers to an object that it lacks")
    return graph


class Restoration:
    """One reading of an object-based checkpoint. `bind(0, root)` starts it.

    Objects that still lack a child keep it alive, and with it the open files.
    """

    def __init__(self, reader: Reader, with_slots: bool = True) -> None:
        self.reader, self.nodes = reader, read_object_graph(reader).nodes
        self.bound: dict[int, weakref.ref[Any]] = {}
        self._numbers: dict[int, int] = {}
        # The keys that matched objects have no use for, and the nodes that are not to be matched.
        self._unused: list[str] = []
        self._skipped: set[int] = set()
        # Under a tf.Graph, what a session must run.
        self.operations: list[Any] = []
        self._queue: deque[tuple[int, Any]] = deque()
        self._slots_by_node: dict[int, list[tuple[int, Message]]] = defaultdict(list)
        for owner, node in enumerate(self.nodes):
            for slot in node.slot_variables:
                if not with_slots:
                    self._skipped.add(slot.slot_variable_node_id)
                    continue
                for number in owner, slot.original_variable_node_id:
                    self._slots_by_node[number].append((owner, slot))

    def object_of(self, number: int) -> Any:
        return self.bound[number]() if number in self.bound else None

    def has_bound(self, target: Any) -> bool:
        return self.object_of(self._numbers.get(id(target), -1)) is target

    def unconsumed(self) -> list[str]:
        """The keys of the values that no object has taken."""
        waiting = (
            attribute
            for number, node in enumerate(self.nodes)
            if number not in self.bound and number not in self._skipped
            for attribute in node.attributes
        )
        return [*self._unused, *(a.checkpoint_key for a in waiting if a.name != _KERAS_CONFIG)]

    def bind(self, number: int, target: Any, children: dict[str, Any] | None = None) -> None:
        """Restores an object from a node, and its descendants from the node's.

        `children` are used in place of the object's own children of the same names.
        """
        with init_scope():
            try:
                self._visit(number, target, children or {})
                while self._queue:
                    self._visit(*self._queue.popleft(), {})
            finally:
                self._queue.clear()

    def _visit(self, number: int, target: Any, extra: dict[str, Any]) -> None:
        if self.object_of(number) is not None:
            return
        node = self.nodes[number]
        if node.attributes:
            self._restore_values(number, target)
        self.bound[number], self._numbers[id(target)] = weakref.ref(target), number
        children = trackable_children(target) | extra if node.children else {}
        for edge in node.children:
            child = children.get(edge.local_name)
            if child is None:
                child = as_trackable(target._lookup_dependency(edge.local_name, children))
            if child is None:
                target._await_dependency(edge.local_name, partial(self.bind, edge.node_id))
            else:
                self._queue.append((edge.node_id, child))
        for owner, slot in self._slots_by_node.get(number, ()):
            self._restore_slot(self.object_of(owner), slot)

    def _restore_slot(self, optimizer: Any, slot: Message) -> None:
        variable = self.object_of(slot.original_variable_node_id)
        if variable is None or not hasattr(optimizer, "get_slot"):
            return
        existing = slot_of(optimizer, variable, slot.slot_name)
        if existing is not None:
            self._queue.append((slot.slot_variable_node_id, existing))
        else:
            restore: Callable[[Any], None] = partial(self.bind, slot.slot_variable_node_id)
            optimizer._await_dependency((variable._unique_id, slot.slot_name), restore)

    def _restore_values(self, number: int, target: Any) -> None:
        attributes = self.nodes[number].attributes
        keys = self._keys(attributes, target) if has_values(target) else {}
        used = {saveable_name(target) + name for name in keys} | {
            saveable_name(target),
            _KERAS_CONFIG,
        }
        self._unused += [saved.checkpoint_key for saved in attributes if saved.name not in used]
        if keys:
            self.operations += restore_object(self.reader, target, keys)

    def _keys(self, attributes: Any, target: Any) -> dict[str, str]:
        """The checkpoint key for each of the target's names for its values."""
        saved = {attribute.name: attribute.checkpoint_key for attribute in attributes}
        stem = saveable_name(target)
        if stem in saved:
            start = saved[stem]
            return {key[len(start) :]: key for key in self.reader.tensors if key.startswith(start)}
        names = target._serialize_to_tensors()
        return {name: saved[stem + name] for name in names if stem + name in saved}


def restore_object(reader: Reader, target: Any, keys: dict[str, str]) -> list[Any]:
    """Gives an object the tensors at these keys. Under a tf.Graph, returns the ops that will."""
    eager = executing_eagerly()
    if eager and type(target) is Variable and _overwrite(reader, target, *keys.values()):
        return []
    tensors = {name: read_tensor(reader, key) for name, key in keys.items()}
    try:
        result = target._restore_from_tensors(tensors)
    except ValueError as error:
        raise ValueError(
            f"Cannot restore {', '.join(keys.values())} from {reader.prefix}. {error}"
        ) from error
    return [] if eager or result is None else [result]


def read_tensor(reader: Reader, key: str) -> Tensor:
    if executing_eagerly():
        return EagerTensor(reader.read(key), reader.dtype(key))
    (tensor,) = OPS["RestoreV2"](convert(reader.prefix), [key], [""], dtypes=(reader.dtype(key),))
    tensor.set_shape(reader.describe(key).shape)
    return tensor


def _overwrite(reader: Reader, variable: Variable, key: str) -> bool:
    cell = variable._cell
    if cell is None or cell.array is None or cell.array.nbytes < _IN_PLACE_BYTES:
        return False
    finish_queued()
    with UPDATE_LOCK:
        return isinstance(reader, BundleReader) and reader.read_into(key, cell.exclusive())
