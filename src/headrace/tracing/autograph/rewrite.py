"""Rewrites a function's tree so that it consults a Frame. Every node keeps its place in the file.

if test:                    if frame__.if_(0, test):
    a                           a
else:                       if frame__.else_(0):
    b                           b
                            frame__.end_if(0)

while test:                 frame__.start_loop(1)
    break                   while frame__.while_(1, frame__.may_test(1) and test):
                                if frame__.break_(1):
                                    break
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any, TypeVar

from headrace.tracing.autograph.jumps import Guard, Loop, LoopElse, always_jumps, structured
from headrace.tracing.autograph.plans import Plan, make_plans
from headrace.tracing.autograph.source import Definition, FunctionNode
from headrace.tracing.autograph.usage import contains

RUNTIME, FRAME = "autograph__", "frame__"

Node = TypeVar("Node", bound=ast.AST)

_CONSTRUCTS = ast.If, ast.For, ast.While


def rewrite(definition: Definition) -> list[Plan]:
    """Changes the tree in place. The numbers in it are positions in the list of plans."""
    plans: list[Plan] = []
    _Rewriter(definition.node, definition.class_name, plans).function_body()
    return plans


def _at(origin: Any, node: Node) -> Node:
    """Puts new nodes on the first line of the code that they stand for."""
    end = origin.end_col_offset if origin.end_lineno == origin.lineno else origin.col_offset
    pending: list[Any] = [node]
    while pending:
        if not hasattr(new := pending.pop(), "lineno"):
            new.lineno = new.end_lineno = origin.lineno
            new.col_offset, new.end_col_offset = origin.col_offset, end
            pending += ast.iter_child_nodes(new)
    return node


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _call(owner: str, method: str, *args: ast.expr | int) -> ast.Call:
    arguments = [ast.Constant(arg) if isinstance(arg, int) else arg for arg in args]
    return ast.Call(ast.Attribute(_name(owner), method, ast.Load()), [*arguments], [])


def _lambda(body: ast.expr, *names: str) -> ast.Lambda:
    return ast.Lambda(
        ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, []), body
    )


def _last_name(node: ast.expr) -> str | None:
    """What a name, attribute or call of one is called."""
    node = node.func if isinstance(node, ast.Call) else node
    return getattr(node, "attr", None) or getattr(node, "id", None)


def _may_defer(nodes: Sequence[ast.expr]) -> bool:
    """Whether these expressions would mean the same inside a lambda."""
    inner = [node for outer in nodes for node in ast.walk(outer)]
    calls = {
        node.func.id
        for node in inner
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    }
    return not contains(nodes, ast.NamedExpr) and calls.isdisjoint({"locals", "eval", "exec"})


class _Rewriter(ast.NodeTransformer):
    """Rewrites one function. Those within it get rewriters of their own."""

    def __init__(self, function: FunctionNode, class_name: str | None, plans: list[Plan]) -> None:
        self.function, self.class_name, self.plans = function, class_name, plans
        self.planned: dict[ast.stmt, Plan] = {}
        # The numbers of the loops around the statement in hand.
        self.loops: list[int] = []

    def function_body(self) -> None:
        node = self.function
        if isinstance(node, ast.Lambda):
            node.body = self.visit(node.body)
            return
        docstring = node.body[:1] if ast.get_docstring(node) is not None else []
        body = node.body[len(docstring) :]
        if not contains(body, *_CONSTRUCTS):
            node.body = docstring + self.block(body)
            return
        if contains(body, ast.Return) and not always_jumps(body, through_with=True):
            body.append(_at(body[-1], ast.Return(None)))
        node.body = structured(body)
        self.planned = make_plans(node, self.class_name)
        names = sorted(set().union(*(plan.variables for plan in self.planned.values())))
        frame = _call(RUNTIME, "frame", _lambda(ast.Tuple([*map(_name, names)], ast.Load())))
        item = ast.withitem(frame, ast.Name(FRAME, ast.Store()))
        result = _at(body[-1], ast.Return(_call(FRAME, "result")))
        node.body = [*docstring, _at(node, ast.With([item], self.block(node.body))), result]

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        module = ast.Module(statements, [])
        self.generic_visit(module)
        return module.body

    def number(self, node: ast.stmt) -> int:
        """Numbers rise from outer constructs to inner ones."""
        self.plans.append(self.planned[node])
        return len(self.plans) - 1

    def visit_FunctionDef(self, node: FunctionNode) -> ast.AST:
        body = [node.body] if isinstance(node, ast.Lambda) else node.body
        decorators = map(_last_name, getattr(node, "decorator_list", ()))
        if not contains(body, ast.Yield, ast.YieldFrom) and "do_not_convert" not in decorators:
            _Rewriter(node, self.class_name, self.plans).function_body()
        return node

    visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_ClassDef

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        test = _call(FRAME, "running") if isinstance(node, Guard) else self.visit(node.test)
        number = self.number(node)
        result: list[ast.stmt] = [
            ast.If(_call(FRAME, "if_", number, test), self.block(node.body), [])
        ]
        orelse = self.block(node.orelse)
        if isinstance(node, LoopElse):
            orelse = [ast.Expr(_call(FRAME, "end_break"))]
        if orelse:
            result.append(ast.If(_call(FRAME, "else_", number), orelse, []))
        result.append(ast.Expr(_call(FRAME, "end_if", number)))
        return [_at(node, statement) for statement in result]

    visit_Guard = visit_LoopElse = visit_If

    def visit_While(self, node: Loop) -> list[ast.stmt]:
        number = self.number(node)
        start = _at(node, ast.Expr(_call(FRAME, "start_loop", number, *self.take_options(node))))
        if isinstance(node, ast.For):
            node.iter = _at(node, _call(FRAME, "for_", number, self.visit(node.iter)))
        else:
            test = ast.BoolOp(ast.And(), [_call(FRAME, "may_test", number), self.visit(node.test)])
            node.test = _at(node, _call(FRAME, "while_", number, test))
        self.loops.append(number)
        node.body = self.block(node.body)
        self.loops.pop()
        node.orelse = self.block(node.orelse)
        return [start, node]

    visit_For = visit_While

    def take_options(self, node: Loop) -> list[ast.expr]:
        """Moves a leading call of set_loop_options to where it can be made before the loop."""
        match node.body[0]:
            case ast.Expr(ast.Call() as call) if _last_name(call) == "set_loop_options":
                node.body[0] = _at(call, ast.Pass())
                self.generic_visit(call)
                call.func = _at(call, ast.Attribute(_name(RUNTIME), "LoopOptions", ast.Load()))
                return [_lambda(call)]
        return []

    def visit_Break(self, node: ast.Break | ast.Continue) -> ast.stmt:
        method = "break_" if isinstance(node, ast.Break) else "continue_"
        return _at(node, ast.If(_call(FRAME, method, self.loops[-1]), [node], []))

    visit_Continue = visit_Break

    def visit_Return(self, node: ast.Return) -> ast.AST:
        self.generic_visit(node)
        if not self.planned:
            return node
        test = _call(FRAME, "return_", node.value or ast.Constant(None))
        return _at(node, ast.If(test, [ast.Return(_call(FRAME, "result"))], []))

    def visit_With(self, node: ast.With | ast.Try | ast.TryStar) -> ast.AST:
        """An exception must close the graphs that are open before the user's code handles it."""
        opens_graphs = contains([node], *_CONSTRUCTS)
        cleanup = getattr(node, "finalbody", [])
        cleanup_jumps = contains(cleanup, ast.Break, ast.Continue, ast.Return)
        self.generic_visit(node)
        if cleanup_jumps and self.planned:
            cleanup[:] = [_at(node, ast.With([ast.withitem(_call(FRAME, "cleanup"))], cleanup[:]))]
        if opens_graphs:
            node.body = [_at(node, ast.With([ast.withitem(_name(FRAME))], node.body))]
        return node

    visit_Try = visit_TryStar = visit_With

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        deferrable = _may_defer([node.msg] if node.msg else [])
        self.generic_visit(node)
        message = [_lambda(node.msg)] if node.msg and deferrable else []
        node.test = _at(node, _call(RUNTIME, "assert_", node.test, *message))
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.func, ast.Name) or node.func.id != "super":
            node.func = _at(node.func, _call(RUNTIME, "converted", node.func))
        elif not node.args and self.class_name:
            # The short form reads the caller's frame, which may now be a lambda's.
            first = [*self.function.args.posonlyargs, *self.function.args.args][:1]
            node.args = [_at(node, _name(n)) for arg in first for n in ("__class__", arg.arg)]
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        deferrable = _may_defer(node.values[1:])
        self.generic_visit(node)
        method, (first, *rest) = "and_" if isinstance(node.op, ast.And) else "or_", node.values
        return _at(node, _call(RUNTIME, method, first, *map(_lambda, rest))) if deferrable else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        is_not = isinstance(node.op, ast.Not)
        return _at(node, _call(RUNTIME, "not_", node.operand)) if is_not else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        deferrable = _may_defer([node.body, node.orelse])
        self.generic_visit(node)
        arms = _lambda(node.body), _lambda(node.orelse)
        return _at(node, _call(RUNTIME, "choose", node.test, *arms)) if deferrable else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        is_chain = len(node.ops) > 1 and _may_defer(node.comparators)
        self.generic_visit(node)
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            method = "equal" if isinstance(node.ops[0], ast.Eq) else "not_equal"
            return _at(node, _call(RUNTIME, method, node.left, *node.comparators))
        if not is_chain:
            return node
        links: list[ast.expr] = []
        for op, operand in zip(node.ops, node.comparators, strict=True):
            links += (
                _lambda(ast.Compare(_name("a"), [op], [_name("b")]), "a", "b"),
                _lambda(operand),
            )
        return _at(node, _call(RUNTIME, "chain", node.left, *links))
