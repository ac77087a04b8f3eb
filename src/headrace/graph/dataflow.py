"""Recovers loops and branches from TensorFlow 1's dataflow primitives.

There, a loop is a frame of nodes between Enter and Exit, closed by NextIteration and Merge. A
branch is whatever depends on one output of a Switch, up to a Merge. Both become single nodes here,
which hold their bodies as nested lists.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from headrace.graph.nodes import ALIAS, CONTROL, Node, Ref, by_name, in_order
from headrace.graph.tensor_arrays import with_lists

# The predicates, outermost first, and the values that they must have for a node to run.
Guard: TypeAlias = tuple[tuple[Ref, int], ...]


@dataclass(eq=False, slots=True)
class Block:
    """Nodes in running order. They may read any value of the blocks around them."""

    nodes: list[Node]
    # A branch has None for a value that only the other branch computes.
    results: Sequence[Ref | None]


@dataclass(eq=False, slots=True, kw_only=True)
class Loop(Node):
    """Its first inputs are the initial values of the `variables`, and its outputs the last ones."""

    variables: list[Ref]
    cond: Block
    body: Block


@dataclass(eq=False, slots=True, kw_only=True)
class Cond(Node):
    """Its first input is the predicate. Of what it `defines`, its outputs come first."""

    # For false, then for true.
    branches: list[Block] = field(default_factory=list)


def structured(nodes: Sequence[Node], wanted: Iterable[Ref] | None = None) -> list[Node]:
    """Nodes in running order, with Loops and Conds in place of the primitives.

    Given all the outputs that are `wanted` elsewhere, TensorArrays become lists where they can.
    """
    if wanted is not None:
        nodes = with_lists(nodes, wanted)
    if not any(node.kind in ("Switch", "Merge", "Enter", "Exit") for node in nodes):
        return list(nodes)
    frames = _frames(nodes)
    for path in sorted(filter(None, frames), key=len, reverse=True):
        frames[path[:-1]] += _loop(path[-1], by_name(frames[path]))
    return _with_conds(in_order(by_name(frames[()]))).nodes


def _frames(nodes: Sequence[Node]) -> dict[tuple[str, ...], list[Node]]:
    """The nodes of each frame, with its Enters and Exits, by the names of the frames around."""
    frames: dict[tuple[str, ...], list[Node]] = defaultdict(list)
    output_frames: dict[str, tuple[str, ...]] = {}
    for node in nodes:
        paths = [output_frames.get(ref.node, ()) for ref in node.inputs]
        path = max(paths, key=len, default=())
        if any(other != path[: len(other)] for other in paths):
            raise ValueError(f"The {node} has inputs from different loops.")
        if node.kind == "Enter":
            if "frame_name" not in node.attr:
                raise ValueError(f"The {node} lacks the attribute frame_name.")
            path += (node.attr["frame_name"].s.decode(errors="replace"),)
        elif not path and node.kind in ("Exit", "NextIteration"):
            raise ValueError(f"The {node} is outside any loop.")
        frames[path].append(node)
        output_frames[node.name] = path[:-1] if node.kind == "Exit" else path
    return frames


def _loop(frame: str, nodes: Mapping[str, Node]) -> list[Node]:
    """A Loop and, named as the frame's Exits, an Identity of each of its outputs."""

    def source(node: Node, index: int, kind: str) -> Node | None:
        found = nodes.get(node.data[index].node) if index < len(node.data) else None
        return found if found is not None and found.kind == kind else None

    tests = [node for node in nodes.values() if node.kind == "LoopCond"]
    if len(tests) != 1:
        raise ValueError(f"The loop {frame!r} needs one LoopCond node, but has {len(tests)}.")
    variables: dict[str, int] = {}
    initial, following = [], []
    for node in nodes.values():
        for side in range(2 if node.kind == "Merge" else 0):
            if back := source(node, 1 - side, "NextIteration"):
                if not (enter := source(node, side, "Enter")) or not enter.data:
                    raise ValueError(f"The {node} closes a loop, but has no Enter as an input.")
                variables[node.name] = len(variables)
                initial.append(enter.data[0])
                following.append(Ref(back.name))
    switches = {
        node.name: node.data[0]
        for node in nodes.values()
        if node.kind == "Switch" and source(node, 1, "LoopCond")
    }
    name, exits, inside = f"{frame}(While)", [], {}
    for node in nodes.values():
        if node.kind == "Exit":
            value = switches.get(node.data[0].node) if node.data else None
            if value is None or value.node not in variables:
                raise ValueError(f"The {node} does not take a loop variable from a Switch.")
            exits.append(Node(node.name, "Identity", [Ref(name, variables[value.node])]))
        elif node.name in switches:
            ports = [Ref(node.name, port) for port in (0, 1, CONTROL)]
            inside[node.name] = Node(node.name, ALIAS, [switches[node.name]], defines=ports)
        elif node.kind in ("Enter", "LoopCond", "NextIteration"):
            if len(node.data) != 1:
                raise ValueError(f"The {node} needs 1 input, but has {len(node.data)}.")
            inputs = node.data if node.kind == "Enter" else node.inputs
            inside[node.name] = Node(node.name, ALIAS, inputs)
        elif node.name not in variables:
            inside[node.name] = node
    outer = [ref for node in nodes.values() if node.kind == "Enter" for ref in node.inputs]
    loop = Loop(
        name,
        "While",
        [*initial, *outer],
        variables=list(map(Ref, variables)),
        cond=_block(inside, [Ref(tests[0].name)]),
        body=_block(inside, following),
    )
    return [loop, *exits]


def _block(nodes: Mapping[str, Node], results: list[Ref]) -> Block:
    return _with_conds(in_order(nodes, [ref.node for ref in results]), results)


def _with_conds(nodes: Sequence[Node], results: Sequence[Ref] = ()) -> Block:
    guarded = _Guarded(nodes)
    return Block(_Level(guarded, guarded.nodes, 0).structured(results), results)


class _Guarded:
    """Nodes with their guards. A Switch is replaced by an alias for each of its outputs."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes: dict[str, Node] = {}
        self.guards: dict[str, Guard] = {}
        self.positions: dict[str, int] = {}
        self._counter = itertools.count()
        for node in nodes:
            self._take(node)

    def producer(self, ref: Ref) -> str:
        """The name of the node that gives this value."""
        return port if (port := str(ref)) in self.guards else ref.node

    def guard(self, ref: Ref) -> Guard:
        return self.guards.get(self.producer(ref), ())

    def register(self, node: Node, guard: Guard) -> Node:
        self.guards[node.name], self.positions[node.name] = guard, next(self._counter)
        return node

    def _take(self, node: Node) -> None:
        guards = list(map(self.guard, node.data if node.kind == "Merge" else node.inputs))
        guard = max(guards, key=len, default=())
        if node.kind == "Merge":
            while any(other[: len(guard)] != guard for other in guards):
                guard = guard[:-1]
        elif node.op == "ControlTrigger":
            node, guard = replace(node, op="NoOp"), ()
        elif any(other != guard[: len(other)] for other in guards):
            raise ValueError(f"The {node} has inputs from branches that exclude each other.")
        if node.kind != "Switch":
            self.nodes[node.name] = self.register(node, guard)
            return
        if len(node.data) != 2:
            raise ValueError(f"The {node} needs 2 inputs, but has {len(node.data)}.")
        predicate = self._origin(node.data[1])
        for port in (0, 1, CONTROL):
            ref = Ref(node.name, port)
            alias = Node(str(ref), ALIAS, [node.data[0], *node.controls], defines=[ref])
            taken = () if port == CONTROL else ((predicate, port),)
            self.nodes[alias.name] = self.register(alias, (*guard, *taken))

    def _origin(self, ref: Ref) -> Ref:
        """Looks through Identities, since one predicate may reach its Switches by several."""
        while (node := self.nodes.get(ref.node)) and node.op in ("Identity", ALIAS):
            if len(node.inputs) != 1:
                break
            ref = node.inputs[0]
        return ref


@dataclass(eq=False)
class _Plan:
    """A Cond, and what has been gathered for each of its branches."""

    cond: Cond
    members: tuple[dict[str, Node], ...] = field(default_factory=lambda: ({}, {}))
    # For each of `cond.defines`, its value in each branch.
    outputs: dict[Ref, list[Ref | None]] = field(default_factory=dict)


class _Level:
    """Makes a Cond wherever a node reads from branches, out of the nodes that it needs there.

    A value that a later Cond needs too, as a gradient does, becomes one more output.
    """

    def __init__(self, guarded: _Guarded, nodes: Mapping[str, Node], depth: int) -> None:
        self.guarded, self.nodes, self.depth = guarded, nodes, depth
        self.result: list[Node] = []
        self.plans: list[_Plan] = []
        self.owners: dict[str, _Plan] = {}

    def structured(self, results: Iterable[Ref]) -> list[Node]:
        for name in sorted(self.nodes, key=self.guarded.positions.__getitem__):
            if len(self.guarded.guards[name]) > self.depth:
                continue
            node = self.nodes[name]
            node = self._merged(node) if node.kind == "Merge" else node
            self._bring_out(node.inputs)
            self.result.append(node)
        self._bring_out(results)
        for plan in self.plans:
            plan.cond.defines = sorted(plan.outputs, key=lambda ref: ref.port == CONTROL)
            plan.cond.branches = [self._block(plan, side) for side in (0, 1)]
        return self.result

    def _bring_out(self, refs: Iterable[Ref]) -> None:
        """Makes those of these values that lie in branches available at this level."""
        for ref in filter(self._is_member, refs):
            if (plan := self.owners.get(self.guarded.producer(ref))) is None:
                self._claim(plan := self._plan(ref.node, self._branch(ref)[0]), [ref])
            self._export(plan, ref)

    def _branch(self, ref: Ref) -> tuple[Ref, int]:
        return self.guarded.guard(ref)[self.depth]

    def _is_deeper(self, ref: Ref) -> bool:
        return len(self.guarded.guard(ref)) > self.depth

    def _is_member(self, ref: Ref) -> bool:
        return self._is_deeper(ref) and self.guarded.producer(ref) in self.nodes

    def _plan(self, name: str, predicate: Ref) -> _Plan:
        self.plans.append(_Plan(Cond(f"{name}/If", "If", [predicate])))
        self.result.append(self.plans[-1].cond)
        return self.plans[-1]

    def _merged(self, merge: Node) -> Node:
        """An Identity of whichever input of the Merge has a value."""
        if not merge.data:
            raise ValueError(f"The {merge} has no input.")
        value = next((ref for ref in merge.data if not self._is_deeper(ref)), None)
        if value is None:
            predicates = {self._branch(ref)[0] for ref in merge.data}
            if len(predicates) > 1:
                raise ValueError(f"The {merge} joins branches of different predicates.")
            plan, value = self._plan(merge.name, *predicates), Ref(f"{merge.name}(merged)")
            self._claim(plan, merge.data)
            plan.outputs[value] = []
            for side, members in enumerate(plan.members):
                refs = [ref for ref in merge.data if self._branch(ref)[1] == side]
                if not refs:
                    plan.outputs[value].append(None)
                    continue
                part = Node(f"{merge.name}({bool(side)})", "Merge", refs)
                guard = self.guarded.guard(refs[0])[: self.depth + 1]
                members[part.name] = self.guarded.register(part, guard)
                plan.outputs[value].append(Ref(part.name))
        return Node(merge.name, "Identity", [value, *merge.controls])

    def _claim(self, plan: _Plan, refs: Iterable[Ref]) -> None:
        pending = list(refs)
        while pending:
            name = self.guarded.producer(ref := pending.pop())
            pending += (predicate for predicate, _ in self.guarded.guard(ref)[self.depth + 1 :])
            if not self._is_member(ref):
                continue
            node, members = self.nodes[name], plan.members[self._branch(ref)[1]]
            if (owner := self.owners.get(name, plan)) is not plan:
                self._export(owner, ref)
            elif name not in members:
                members[name] = node
                pending += node.inputs
                # These cost nothing, so each Cond has its own, and constants stay constants.
                if node.op not in ("Const", "Identity", ALIAS):
                    self.owners[name] = plan

    def _export(self, plan: _Plan, ref: Ref) -> None:
        plan.outputs[ref] = [ref if side == self._branch(ref)[1] else None for side in (0, 1)]

    def _block(self, plan: _Plan, side: int) -> Block:
        results = [plan.outputs[ref][side] for ref in plan.cond.defines]
        level = _Level(self.guarded, plan.members[side], self.depth + 1)
        count = sum(ref.port != CONTROL for ref in plan.cond.defines)
        return Block(level.structured(filter(None, results)), results[:count])
