"""Liveness analysis, which tells each branch and loop what it has to carry if it becomes an op."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from headrace.tracing.autograph.jumps import (
    BREAK,
    CONTINUE,
    KINDS,
    RETURN,
    RUNNING,
    Guard,
    Loop,
    LoopElse,
    jumps_from,
)
from headrace.tracing.autograph.source import mangled, parameters
from headrace.tracing.autograph.usage import Usage

Names: TypeAlias = frozenset[str]


class Step(NamedTuple):
    """`.key`, `[key]`, `[the variable named key]`, or a subscript that may pick any item."""

    kind: Literal["attribute", "item", "named", "any"]
    key: Any = None


class Target(NamedTuple):
    """Something like `self.state[0]`, which means the same throughout a branch or loop."""

    root: str
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Plan:
    """What an `if` or a loop may change, and how much of that is read later.

    needs: the variables that are read later, by the kind of jump with which control leaves an arm
        or a pass. For a loop, CONTINUE stands for the next pass and RUNNING for the loop's end.
    is_guard: it tests whether a jump is under way.
    has_else: it is a loop with a LoopElse.
    """

    assigned: tuple[str, ...]
    targets: tuple[Target, ...]
    jumps: frozenset[int]
    needs: dict[int, Names]
    is_guard: bool
    has_else: bool

    def needed(self, kinds: Iterable[int]) -> Names:
        return frozenset().union(*(self.needs[kind] for kind in kinds))

    @property
    def variables(self) -> set[str]:
        """Every variable that the frame has to reach."""
        keys = {s.key for target in self.targets for s in target.steps if s.kind == "named"}
        return {*self.assigned, *(target.root for target in self.targets), *keys}


@dataclass(frozen=True)
class _Exits:
    """The variables that are live where each kind of jump leads, and where an exception does."""

    jumps: dict[int, Names] = field(default_factory=dict)
    raised: Names = frozenset()

    def of(self, kinds: Iterable[int]) -> Names:
        return self.raised.union(*(self.jumps[kind] for kind in kinds))


def make_plans(function: ast.FunctionDef, class_name: str | None) -> dict[ast.stmt, Plan]:
    """The Plan of each `if` and loop in a function whose jumps have been structured."""
    whole = Usage(*function.body)
    own = (whole.writes | set(parameters(function))) - whole.declared
    outer = frozenset(whole.writes.union(*(usage.writes for _, usage in whole.closures)) - own)
    liveness = _Liveness(whole.closures, class_name)
    liveness.block(function.body, outer, _Exits({RETURN: outer}))
    return liveness.plans


class _Liveness:
    """Walks backwards, from the variables that are live after some code to those live before."""

    def __init__(self, closures: list[tuple[str, Usage]], class_name: str | None) -> None:
        self.closures, self.class_name = closures, class_name
        self.plans: dict[ast.stmt, Plan] = {}

    def through(self, after: Names, *nodes: ast.AST | None) -> Names:
        usage = Usage(*nodes)
        return after.difference(usage.writes).union(usage.with_calls(self.closures).reads)

    def block(self, statements: Sequence[ast.stmt], after: Names, exits: _Exits) -> Names:
        for statement in reversed(statements):
            after = self.statement(statement, after | exits.raised, exits)
        return after

    def statement(self, node: ast.stmt, after: Names, exits: _Exits) -> Names:
        match node:
            case ast.Return() | ast.Break() | ast.Continue():
                return self.through(exits.of([KINDS[type(node)]]), node)
            case ast.Raise():
                return self.through(exits.raised, node)
            case ast.If():
                return self.branch(node, after, exits)
            case ast.For() | ast.While():
                return self.loop(node, after, exits)
            case ast.With():
                return self.through(self.block(node.body, after, exits), *node.items)
            case ast.Try() | ast.TryStar():
                return self.attempt(node, after, exits)
            case ast.Match():
                cases = (
                    self.through(self.block(case.body, after, exits), case.pattern, case.guard)
                    for case in node.cases
                )
                return self.through(after.union(*cases), node.subject)
        return self.through(after, node)

    def branch(self, node: ast.If, after: Names, exits: _Exits) -> Names:
        self.plan(node, [*node.body, *node.orelse], after, exits)
        live = self.block(node.body, after, exits)
        if isinstance(node, Guard):
            # What the other path needs was counted where it jumped.
            return live
        return self.through(live | self.block(node.orelse, after, exits), node.test)

    def loop(self, node: Loop, after: Names, exits: _Exits) -> Names:
        header = node.test if isinstance(node, ast.While) else node.target
        carried = finished = self.block(node.orelse, after, exits)
        # The first round finds what a pass reads, and the second plans the body knowing that.
        for _ in range(2):
            head = self.through(carried, header) if isinstance(node, ast.While) else carried
            inner = replace(exits, jumps=exits.jumps | {CONTINUE: head, BREAK: after})
            start = self.block(node.body, head, inner)
            carried = finished | (
                self.through(start, header) if isinstance(node, ast.For) else start
            )
        inner = replace(inner, jumps=inner.jumps | {CONTINUE: carried})
        self.plan(node, node.body, finished, inner, header)
        return self.through(carried, node.iter if isinstance(node, ast.For) else header)

    def attempt(self, node: ast.Try | ast.TryStar, after: Names, exits: _Exits) -> Names:
        cleanup = self.through(frozenset(), *node.finalbody) if node.finalbody else frozenset()
        leaving = exits.of(exits.jumps.keys() & jumps_from([node]))
        after = self.block(node.finalbody, after | leaving, exits) if node.finalbody else after
        exits = replace(exits, raised=exits.raised | cleanup)
        handlers = (
            self.through(self.block(handler.body, after, exits) - {handler.name}, handler.type)
            for handler in node.handlers
        )
        covered = replace(exits, raised=exits.raised.union(*handlers))
        return (
            self.block(node.body, self.block(node.orelse, after, exits), covered) | covered.raised
        )

    def plan(
        self,
        node: ast.stmt,
        body: Sequence[ast.stmt],
        after: Names,
        exits: _Exits,
        header: ast.expr | None = None,
    ) -> None:
        usage, jumps = Usage(header, *body).with_calls(self.closures), jumps_from(body)
        assigned, needs = self.mangled(usage.writes), exits.jumps | {RUNNING: after}
        self.plans[node] = Plan(
            tuple(sorted(assigned)),
            tuple(self.stable(usage.targets, assigned)),
            jumps,
            {kind: self.mangled(names | exits.raised) for kind, names in needs.items()},
            isinstance(node, Guard),
            isinstance(node, Loop) and any(isinstance(s, LoopElse) for s in node.orelse),
        )

    def mangled(self, names: Iterable[str]) -> Names:
        return frozenset(mangled(name, self.class_name) for name in names)

    def stable(self, nodes: Iterable[ast.expr], assigned: Names) -> Iterator[Target]:
        """The targets that do not lie within something that is itself assigned."""
        targets = dict.fromkeys(filter(None, (self.target(node, assigned) for node in nodes)))
        for root, steps in targets:
            outer = (Target(root, steps[:length]) for length in range(len(steps)))
            if root not in assigned and not any(target in targets for target in outer):
                yield Target(root, steps)

    def target(self, node: ast.expr, assigned: Names) -> Target | None:
        if isinstance(node, ast.Name):
            return Target(mangled(node.id, self.class_name), ())
        if not isinstance(node, ast.Attribute | ast.Subscript):
            return None
        holder = self.target(node.value, assigned)
        return holder and Target(holder.root, (*holder.steps, self.step(node, assigned)))

    def step(self, node: ast.Attribute | ast.Subscript, assigned: Names) -> Step:
        match node:
            case ast.Attribute():
                return Step("attribute", mangled(node.attr, self.class_name))
            case ast.Subscript(slice=ast.Constant(value=key)):
                return Step("item", key)
            case ast.Subscript(slice=ast.UnaryOp(ast.USub(), ast.Constant(value=int(key)))):
                return Step("item", -key)
            case ast.Subscript(slice=ast.Name(id=name)):
                name = mangled(name, self.class_name)
                return Step("any") if name in assigned else Step("named", name)
        return Step("any")
