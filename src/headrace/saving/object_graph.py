"""Numbers the objects that a root leads to, and writes their values as a checkpoint.

An object has values if its `_serialize_to_tensors()` gives any: a dict from names to tensors, or
to functions that give tensors. It gets the same names back in `_restore_from_tensors(tensors)`.
A class with a `_saveable_name` has one attribute of that name, and its own names are suffixes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.core.trackable import Trackable, as_trackable
from headrace.formats.protos import Message, message_class

GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
TrackableObjectGraph = message_class("checkpoint", "TrackableObjectGraph")

Children = Callable[[Any], Mapping[str, Any]]


def trackable_children(node: Any, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
    found = node._trackable_children(save_type, **kwargs)
    children = {name: as_trackable(value) for name, value in found.items()}
    return {name: child for name, child in children.items() if child is not None}


def has_values(node: Any) -> bool:
    return type(node)._serialize_to_tensors is not Trackable._serialize_to_tensors


def saveable_name(node: Any) -> str:
    return getattr(type(node), "_saveable_name", "")


def _escaped(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")


class ObjectGraph:
    """The objects in breadth-first order from the root, followed by optimisers' slot variables.

    A node's number is its position in `nodes`, `paths` and `children`.
    """

    def __init__(
        self, root: Any, children_of: Children = trackable_children, with_slots: bool = True
    ) -> None:
        self.nodes: list[Any] = []
        self.paths: list[str] = []
        self.children: list[dict[str, int]] = []
        # For an optimiser's number: (the variable's number, the slot's name, the slot's number).
        self.slots: dict[int, list[tuple[int, str, int]]] = defaultdict(list)
        self._numbers: dict[int, int] = {}
        self._add(root, "")
        for number, node in enumerate(self.nodes):
            stem = f"{self.paths[number]}/" if number else ""
            for name, child in children_of(node).items():
                self.children[number][name] = self._add(child, stem + _escaped(name))
        reached = list(enumerate(self.nodes)) if with_slots else []
        for number, node in reached:
            if hasattr(type(node), "get_slot_names"):
                self._add_slots(number, [pair for pair in reached if has_values(pair[1])])

    def number_of(self, node: Any) -> int | None:
        return self._numbers.get(id(node))

    def _add(self, node: Any, path: str) -> int:
        if id(node) not in self._numbers:
            self._numbers[id(node)] = len(self.nodes)
            self.nodes.append(node)
            self.paths.append(path)
            self.children.append({})
        return self._numbers[id(node)]

    def _add_slots(self, owner: int, candidates: Iterable[tuple[int, Any]]) -> None:
        optimizer = self.nodes[owner]
        for name in optimizer.get_slot_names():
            suffix = f"/.OPTIMIZER_SLOT/{self.paths[owner]}/{_escaped(name)}"
            for number, variable in candidates:
                if (slot := slot_of(optimizer, variable, name)) is not None:
                    added = self._add(slot, self.paths[number] + suffix)
                    self.slots[owner].append((number, name, added))

    def key(self, number: int, name: str) -> str:
        """The checkpoint key of one of a node's values."""
        attribute = saveable_name(self.nodes[number]) + name
        return f"{self.paths[number]}/.ATTRIBUTES/{_escaped(attribute)}"

    def values(self, number: int) -> dict[str, Tensor]:
        """A node's values, by its own names for them."""
        values = self.nodes[number]._serialize_to_tensors()
        return {name: convert(v() if callable(v) else v) for name, v in values.items()}

    def serialize(self) -> dict[str, Tensor]:
        """All that a checkpoint holds, by key: the values, and the graph that describes them."""
        proto = TrackableObjectGraph()
        tensors: dict[str, Tensor] = {}
        for number, node in enumerate(self.nodes):
            values = self.values(number)
            tensors |= {self.key(number, name): value for name, value in values.items()}
            saved = self.add_edges(number, proto.nodes.add())
            full_name = (
                getattr(node, "_shared_name", "") if values and not saveable_name(node) else ""
            )
            for name in [""] if values and saveable_name(node) else values:
                saved.attributes.add(
                    name=saveable_name(node) + name,
                    full_name=full_name,
                    checkpoint_key=self.key(number, name),
                )
        _mark_holders(proto)
        return {**tensors, GRAPH_KEY: convert(proto.SerializeToString())}

    def add_edges(self, number: int, proto: Message) -> Message:
        """Fills the `children` and `slot_variables` of a TrackableObject or a SavedObject."""
        for name, child in self.children[number].items():
            proto.children.add(node_id=child, local_name=name)
        for variable, name, slot in self.slots.get(number, ()):
            proto.slot_variables.add(
                original_variable_node_id=variable, slot_name=name, slot_variable_node_id=slot
            )
        return proto

    def write(self, prefix: Any) -> None:
        """Writes the checkpoint now or, while tracing, adds the op that will."""
        tensors = self.serialize()
        OPS["SaveV2"](prefix, list(tensors), [""] * len(tensors), list(tensors.values()))


def slot_of(optimizer: Any, variable: Any, name: str) -> Any:
    try:
        return optimizer.get_slot(variable, name)
    except (AttributeError, KeyError):
        return None


def _mark_holders(graph: Message) -> None:
    """Marks each node that has values or leads to any. Only those must match when restoring."""
    parents = defaultdict(list)
    for number, node in enumerate(graph.nodes):
        node.has_checkpoint_values.SetInParent()
        for child in node.children:
            parents[child.node_id].append(number)
    pending = [n for n, node in enumerate(graph.nodes) if node.attributes or node.slot_variables]
    while pending:
        mark = graph.nodes[number := pending.pop()].has_checkpoint_values
        if not mark.value:
            mark.value = True
            pending += parents[number]
