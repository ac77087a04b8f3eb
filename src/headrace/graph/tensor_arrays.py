"""Imports TensorFlow 1's TensorArrays as tensor lists, since loops over those compile.

Such an array is a mutable object behind a handle, and a `flow` puts its ops in order. If every op
takes the flow of the latest write, the flow can be the list itself. Other arrays stay as they are,
among them all that the graph differentiates: a gradient finds its array by the handle.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from headrace.composites import tensor_list as lists
from headrace.core import dtypes
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.graph import resolving
from headrace.graph.defaults import default_graph
from headrace.graph.nodes import Node, Ref
from headrace.graph.operation import SymbolicTensor
from headrace.ops.reductions import reduce_all
from headrace.ops.sizes import size_along

_CREATE = "TensorArrayV3"
_WRITES = {"TensorArrayWriteV3", "TensorArrayScatterV3"}
_PASSING = {"Identity", "Enter", "Exit", "Switch", "Merge", "NextIteration"}


@dataclass(eq=False, kw_only=True)
class ListNode(Node):
    """An op of the TensorArray that the node `array` creates."""

    array: Node

    @property
    def operands(self) -> list[Ref]:
        """Its inputs without the handle."""
        return self.data[self.op != _CREATE :]

    @cached_property
    def attrs(self) -> dict[str, Any]:
        """The array's attributes, and over them the op's own."""
        attrs: dict[str, Any] = {}
        for node in self.array, self:
            signature = OPS[node.op].signature
            attrs |= resolving.decode_attrs(node, signature, signature.declared)
        return attrs

    def outputs(self, operands: Sequence[Tensor]) -> list[Tensor]:
        """Adds the ops on lists that stand for this one."""
        return _ON_LISTS[self.op](self, *operands)

    def reading(self, op: Callable[..., Any], *inputs: Any) -> Any:
        shape = lists.shape_argument(self.attrs["element_shape"])
        return op(*inputs, shape, element_dtype=self.attrs["dtype"])


def _create(node: ListNode, size: Tensor) -> list[Tensor]:
    shape = lists.shape_argument(node.attrs["element_shape"])
    return [lists.tensor_list_reserve(shape, size, element_dtype=node.attrs["dtype"])] * 2


def _write(node: ListNode, index: Tensor, value: Tensor, items: Tensor) -> list[Tensor]:
    grows = node.attrs["dynamic_size"]
    return [lists.tensor_list_set_item(items, index, value, resize_if_index_out_of_bounds=grows)]


def _scatter(node: ListNode, indices: SymbolicTensor, rows: Tensor, items: Tensor) -> list[Tensor]:
    size, grows = lists.tensor_list_length(items), node.attrs["dynamic_size"]
    if node.data[-1] != Ref(node.array.name, 1) or not _counts_from_zero(indices):
        if not grows:
            _insist(reduce_all(indices < size), node, "has indices beyond the size:", indices, size)
        return [lists.tensor_list_scatter_into_existing_list(items, rows, indices)]
    items = lists.tensor_list_from_tensor(rows, lists.shape_argument(node.attrs["element_shape"]))
    count, wanted = size_along(rows, 0), size_along(indices, 0)
    _insist(OPS["Equal"](count, wanted), node, "needs a row for each index:", count, wanted)
    if not grows:
        _insist(size >= count, node, "has more rows than the array has room for:", count, size)
    return [lists.tensor_list_resize(items, OPS["Maximum"](size, count) if grows else size)]


def _counts_from_zero(indices: SymbolicTensor) -> bool:
    if (known := indices.spec.constant) is not None:
        return np.array_equal(known, np.arange(known.size))
    return indices.op.type == "Range" and [x.spec.constant for x in indices.op.inputs[::2]] == [
        0,
        1,
    ]


def _insist(holds: Any, node: Node, complaint: str, *shown: Any) -> None:
    """Makes the node's later ops wait for a check."""
    graph = default_graph()
    OPS["Assert"](holds, [f"The {node} {complaint}", *shown])
    graph.current_controls += (graph.operations[-1],)


def _concat(node: ListNode, items: Tensor) -> list[Tensor]:
    shape = lists.shape_argument(TensorShape([None]) + node.attrs["element_shape_except0"])
    leading, dtype = np.empty(0, np.int64), node.attrs["dtype"]
    return list(lists.tensor_list_concat(items, shape, leading, element_dtype=dtype))


_ON_LISTS: dict[str, Callable[..., list[Tensor]]] = {
    _CREATE: _create,
    "TensorArrayWriteV3": _write,
    "TensorArrayScatterV3": _scatter,
    "TensorArrayReadV3": lambda n, i, items: [n.reading(lists.tensor_list_get_item, items, i)],
    "TensorArrayGatherV3": lambda n, i, items: [n.reading(lists.tensor_list_gather, items, i)],
    "TensorArrayConcatV3": _concat,
    "TensorArraySizeV3": lambda _, items: [lists.tensor_list_length(items)],
}


def with_lists(nodes: Sequence[Node], wanted: Iterable[Ref] = ()) -> Sequence[Node]:
    """The nodes, which are in running order, with ListNodes for the arrays that allow them.

    The `wanted` outputs are used elsewhere too, and so keep their dtypes.
    """
    arrays = {node.name: node for node in nodes if node.op == _CREATE}
    if not arrays:
        return nodes
    users: dict[Ref, list[Node]] = defaultdict(list)
    for node in nodes:
        for ref in node.data:
            users[ref].append(node)
    places, outside = {node: place for place, node in enumerate(nodes)}, set(wanted)
    changed: dict[Node, Node] = {}
    for array in arrays.values():
        handles, flows = (_spread(Ref(array.name, port), users) for port in (0, 1))
        members = {node for ref in handles | flows for node in users[ref]}
        ordered = sorted(members, key=places.__getitem__)
        if (
            outside.isdisjoint(handles | flows)
            and _dtype_of(array) not in (None, dtypes.resource, dtypes.variant)
            and all(_belongs(node, array, handles, flows) for node in ordered)
            and _is_threaded(array, [node for node in ordered if not flows.isdisjoint(node.data)])
        ):
            changed |= {node: _on_a_list(node, array) for node in (array, *ordered)}
    return [changed.get(node, node) for node in nodes]


def _spread(start: Ref, users: dict[Ref, list[Node]]) -> set[Ref]:
    """All the outputs to which a handle or a flow is passed on."""
    found, pending = {start}, [start]
    while pending:
        for node in users[ref := pending.pop()]:
            if node.op in _PASSING or (node.op in _WRITES and ref == node.data[-1]):
                new = {Ref(node.name, port) for port in range(1 + (node.op == "Switch"))} - found
                found |= new
                pending += new
    return found


def _dtype_of(node: Node) -> dtypes.DType | None:
    name = "T" if node.op in _WRITES else "dtype"
    return resolving.known_dtype(node.attr[name].type) if name in node.attr else None


def _belongs(node: Node, array: Node, handles: set[Ref], flows: set[Ref]) -> bool:
    """Whether the node uses the array's handle and flow as they are meant, and no other array's."""
    roles = "".join("h" if ref in handles else "f" if ref in flows else "." for ref in node.data)
    if node.op in _PASSING:
        return roles in {"Switch": ("h.", "f."), "Merge": ("ff",)}.get(node.op, ("h", "f"))
    return (
        node.op in _ON_LISTS
        and roles == "h" + "." * (len(OPS[node.op].signature.inputs) - 2) + "f"
        and (node.op == "TensorArraySizeV3" or _dtype_of(node) is _dtype_of(array))
    )


class _Version(NamedTuple):
    """The contents after a node, as seen where each of some predicates has the given value."""

    after: str
    guard: frozenset[tuple[Ref, int]] = frozenset()

    def overlaps(self, other: _Version) -> bool:
        return all((predicate, 1 - side) not in other.guard for predicate, side in self.guard)


def _is_threaded(array: Node, nodes: Iterable[Node]) -> bool:
    """Whether none of these users of its flow can see an older version than the latest."""
    versions = {Ref(array.name, 1): _Version(array.name)}
    superseded: dict[str, list[_Version]] = defaultdict(list)
    # Those that every turn of some loop reads.
    shared = set()
    for node in nodes:
        given = [versions[ref] for ref in node.data if ref in versions]
        if not given:
            return False
        if node.op == "Switch":
            for side in 0, 1:
                guard = given[0].guard | {(node.data[1], side)}
                versions[Ref(node.name, side)] = given[0]._replace(guard=guard)
        elif node.op in ("Identity", "Enter", "Exit"):
            versions[Ref(node.name)] = given[0]
            if "is_constant" in node.attr and node.attr["is_constant"].b:
                shared.add(given[0].after)
        elif any(new.overlaps(old) for new in given for old in superseded[new.after]):
            return False
        elif node.op in (*_WRITES, "Merge", "NextIteration"):
            versions[Ref(node.name)] = _Version(node.name)
            for version in given:
                superseded[version.after].append(version)
    return not any(superseded[name] for name in shared)


def _on_a_list(node: Node, array: Node) -> Node:
    if node.op in _PASSING:
        return replace(node, attr={key: value for key, value in node.attr.items() if key != "T"})
    return ListNode(node.name, node.op, node.inputs, node.attr, node.device, array=array)
