"""Which variables of its scope a piece of code reads and writes."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from headrace.tracing.autograph.source import parameters

_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all within them, apart from the insides of functions and classes."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)


def contains(nodes: Iterable[ast.AST], *kinds: type[ast.AST]) -> bool:
    return any(isinstance(node, kinds) for node in own_nodes(nodes))


class Usage(ast.NodeVisitor):
    """The variables that some nodes use.

    targets: the attributes and subscripts that they assign to.
    declared: their `global` and `nonlocal` names.
    closures: for each function that they bind to a name, what calling it does to outer variables.
    """

    def __init__(self, *nodes: ast.AST | None) -> None:
        self.reads: set[str] = set()
        self.writes: set[str] = set()
        self.declared: set[str] = set()
        self.targets: list[ast.expr] = []
        self.closures: list[tuple[str, Usage]] = []
        self._visit_all(nodes)

    def _visit_all(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in filter(None, nodes):
            self.visit(node)

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Store):
            self.reads.add(node.id)
        if not isinstance(node.ctx, ast.Load):
            self.writes.add(node.id)

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> None:
        if not isinstance(node.ctx, ast.Load):
            self.targets.append(node)
        self.generic_visit(node)

    visit_Subscript = visit_Attribute

    def visit_Assign(self, node: ast.Assign) -> None:
        if isinstance(node.value, ast.Lambda) and isinstance(node.targets[0], ast.Name):
            self.closures.append((node.targets[0].id, _of_call(node.value)))
        self.generic_visit(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            self.reads.add(node.target.id)
        self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self._visit_all([node.target, node.value])

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> None:
        self.declared.update(node.names)

    visit_Nonlocal = visit_Global

    def visit_alias(self, node: ast.alias) -> None:
        self.writes.add(node.asname or node.name.partition(".")[0])

    def visit_ExceptHandler(self, node: ast.AST) -> None:
        if bound := getattr(node, "name", None) or getattr(node, "rest", None):
            self.writes.add(bound)
        self.generic_visit(node)

    visit_MatchAs = visit_MatchStar = visit_MatchMapping = visit_ExceptHandler

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self._visit_all([*node.decorator_list, node.args])
        self.writes.add(node.name)
        self.closures.append((node.name, _of_call(node)))

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda) -> None:
        self.visit(node.args)
        self.reads |= _of_call(node).reads

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        inner = Usage(*node.decorator_list, *node.bases, *node.keywords, *node.body)
        self.reads |= inner.reads
        self.writes.add(node.name)
        self.closures += [(node.name, method) for _, method in inner.closures]

    def visit_ListComp(
        self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
    ) -> None:
        inner = Usage(*ast.iter_child_nodes(node))
        own = Usage(*(generator.target for generator in node.generators)).writes
        self.visit(node.generators[0].iter)
        self.reads |= inner.reads - own
        self.writes |= inner.writes - own

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def with_calls(self, closures: Iterable[tuple[str, Usage]]) -> Usage:
        """Counts each mention of one of these functions as a call of it."""
        pending = list(closures)
        while called := [entry for entry in pending if entry[0] in self.reads]:
            for entry in called:
                pending.remove(entry)
                self.reads |= entry[1].reads
                self.writes |= entry[1].writes
        return self


def _of_call(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Usage:
    """What a call of a function does to variables that are not its own."""
    usage = Usage(node.body) if isinstance(node, ast.Lambda) else Usage(*node.body)
    own = (usage.writes - usage.declared) | set(parameters(node))
    for _, inner in usage.closures:
        usage.reads |= inner.reads
        usage.writes |= inner.writes
    usage.reads -= own
    usage.writes -= own
    return usage
