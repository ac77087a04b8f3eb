"""The nodes of a GraphDef or FunctionDef as plain data, checked and put in order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace.formats.protos import Message


class Ref(NamedTuple):
    """An output of a node. Its index is CONTROL where only the order of running matters."""

    node: str
    port: int = 0

    def __str__(self) -> str:
        return f"^{self.node}" if self.port == CONTROL else f"{self.node}:{self.port}"


CONTROL = -1
# The op of a node that only gives its input another name. It is no op's real name.
ALIAS = "(alias)"


@dataclass(eq=False, slots=True)
class Node:
    name: str
    op: str
    inputs: list[Ref]
    attr: Mapping[str, Message] = field(default_factory=dict)
    device: str = ""
    # What later nodes call its results, where that is not by its own name.
    defines: list[Ref] = field(default_factory=list)
    # In a function, the names by which the outputs of an unknown op are asked for.
    ports: list[str] = field(default_factory=list)

    @property
    def data(self) -> list[Ref]:
        return [ref for ref in self.inputs if ref.port != CONTROL]

    @property
    def controls(self) -> list[Ref]:
        return [ref for ref in self.inputs if ref.port == CONTROL]

    @property
    def kind(self) -> str:
        """The op, with no distinction between a control-flow op and its form for references."""
        return self.op[3:] if self.op in _ON_REFERENCES else self.op

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op})"


_ON_REFERENCES = {"RefSwitch", "RefMerge", "RefEnter", "RefExit", "RefNextIteration"}


def parse_ref(text: str) -> Ref:
    """Reads "node", "node:1" or "^node"."""
    if text.startswith("^"):
        return Ref(text[1:], CONTROL)
    name, colon, port = text.rpartition(":")
    return Ref(name, int(port)) if colon and port.isdecimal() else Ref(text)


def by_name(nodes: Iterable[Node]) -> dict[str, Node]:
    table: dict[str, Node] = {}
    for node in nodes:
        if not node.name or not node.op:
            raise ValueError(f"Every node needs a name and an op, unlike {node}.")
        if table.setdefault(node.name, node) is not node:
            raise ValueError(f"Two nodes are named {node.name!r}.")
    return table


def read_nodes(graph_def: Message) -> dict[str, Node]:
    return by_name(
        Node(node.name, node.op, list(map(parse_ref, node.input)), node.attr, node.device)
        for node in graph_def.node
    )


def check_inputs(nodes: Mapping[str, Node], arguments: Iterable[str] = ()) -> None:
    names = {*nodes, *arguments}
    for node in nodes.values():
        for ref in node.inputs:
            if ref.node not in names:
                raise ValueError(f"The {node} has the input '{ref}', but there is no such node.")


def in_order(nodes: Mapping[str, Node], roots: Iterable[str] | None = None) -> list[Node]:
    """The roots and all that they depend on, each after its inputs and otherwise as they came.

    Names that are not among the nodes are passed over. The edge from a NextIteration to a Merge
    closes a loop, and is followed last. Any other cycle raises ValueError.
    """
    order: list[Node] = []
    done: dict[str, bool] = {}
    starts = list(nodes if roots is None else roots)
    for start in starts:
        if start in done or start not in nodes:
            continue
        done[start] = False
        path: list[tuple[Node, Iterator[Ref]]] = [(nodes[start], iter(nodes[start].inputs))]
        while path:
            node, remaining = path[-1]
            ref = next(remaining, None)
            if ref is None:
                done[node.name] = True
                order.append(path.pop()[0])
            elif (source := nodes.get(ref.node)) is None or done.get(ref.node):
                continue
            elif node.kind == "Merge" and source.kind == "NextIteration":
                starts.append(source.name)
            elif ref.node in done:
                raise ValueError(_cycle([item.name for item, _ in path], ref.node))
            else:
                done[ref.node] = False
                path.append((source, iter(source.inputs)))
    return order


def _cycle(path: list[str], start: str) -> str:
    names = path[path.index(start) :]
    shown = " <- ".join([*names[:8], *(["..."] if len(names) > 8 else []), start])
    return f"The graph has a cycle of {len(names)} nodes that is not a while loop: {shown}."
