"""Arranges statements so that whatever a break, continue or return would skip is in a branch.

A jump under a tensor's control cannot be taken while tracing. It is only recorded, and the
statements after it must then run on the condition that it did not happen.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

# The values of a frame's record of the jump that is under way.
RUNNING, CONTINUE, BREAK, RETURN = range(4)
KINDS: dict[type[ast.AST], int] = {ast.Continue: CONTINUE, ast.Break: BREAK, ast.Return: RETURN}

Loop = ast.For | ast.While
Try = ast.Try | ast.TryStar


class Guard(ast.If):
    """Runs its body unless a jump is under way."""


class LoopElse(Guard):
    """The else clause of a loop that has jumps. A break ends here, having skipped it."""


def blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    """The lists of statements directly within a statement, in the same scope."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return []
    parts = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    fields = "body", "orelse", "finalbody"
    return [getattr(part, field) for part in parts for field in fields if hasattr(part, field)]


def jumps_from(statements: Iterable[ast.stmt]) -> frozenset[int]:
    """The kinds of jump that can leave these statements."""
    found: set[int] = set()
    for statement in statements:
        if type(statement) in KINDS:
            found.add(KINDS[type(statement)])
        elif isinstance(statement, Loop):
            found |= (jumps_from(statement.body) & {RETURN}) | jumps_from(statement.orelse)
        else:
            found.update(*map(jumps_from, blocks(statement)))
    return frozenset(found)


def always_jumps(statements: Sequence[ast.stmt], through_with: bool = False) -> bool:
    """Whether control cannot reach the end; `through_with`, if no `with` swallows an error."""

    def jumps(*parts: Sequence[ast.stmt]) -> bool:
        return all(any(map(leaves, part)) for part in parts)

    def leaves(statement: ast.stmt) -> bool:
        match statement:
            case ast.Return() | ast.Break() | ast.Continue() | ast.Raise():
                return True
            case Guard():
                return jumps(statement.body)
            case ast.With():
                return through_with and jumps(statement.body)
            case ast.If():
                return jumps(statement.body, statement.orelse)
            case ast.Try() | ast.TryStar():
                handlers = (handler.body for handler in statement.handlers)
                return jumps(statement.finalbody) or jumps(
                    statement.body + statement.orelse, *handlers
                )
            case ast.While() | ast.For() if BREAK not in jumps_from(statement.body):
                test = getattr(statement, "test", None)
                return (isinstance(test, ast.Constant) and bool(test.value)) or jumps(
                    statement.orelse
                )
            case ast.Match(cases=[*_, ast.match_case(ast.MatchAs(pattern=None), guard=None)]):
                return jumps(*(case.body for case in statement.cases))
        return False

    return jumps(statements)


def structured(statements: Sequence[ast.stmt]) -> list[ast.stmt]:
    """The same block, in which nothing but a Guard follows a statement that may jump.

    Statements that can never run are left out, since tracing would run them.
    """
    for index, statement in enumerate(statements):
        rest, jumps = list(statements[index + 1 :]), jumps_from([statement])
        if always_jumps([statement]):
            rest = []
        elif rest and type(statement) is ast.If:
            # One If op then does the work of two.
            if jumps and always_jumps(statement.body):
                statement.orelse, rest = statement.orelse + rest, []
            elif jumps and always_jumps(statement.orelse):
                statement.body, rest = statement.body + rest, []
        _structure_within(statement)
        if jumps or not rest:
            return [*statements[: index + 1], *_guarded(Guard, structured(rest))]
    return []


def _structure_within(statement: ast.stmt) -> None:
    for block in blocks(statement):
        block[:] = structured(block)
    if isinstance(statement, Loop) and jumps_from(statement.body) - {CONTINUE}:
        statement.orelse = _guarded(LoopElse, statement.orelse)
    elif isinstance(statement, Try) and jumps_from(statement.body):
        statement.orelse = _guarded(Guard, statement.orelse)


def _guarded(kind: type[Guard], body: list[ast.stmt]) -> list[ast.stmt]:
    guard = kind(test=ast.Constant(True), body=body, orelse=[])
    return [ast.copy_location(guard, body[0])] if body else []
