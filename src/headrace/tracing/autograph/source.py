"""From a code object to its syntax tree, and from a changed tree back to a code object."""

from __future__ import annotations
import __future__

import ast
import copy
import linecache
import warnings
from collections import defaultdict
from functools import lru_cache
from types import CodeType, FunctionType
from typing import NamedTuple, TypeAlias

FunctionNode: TypeAlias = ast.FunctionDef | ast.Lambda


class Definition(NamedTuple):
    """A function's tree, and the innermost class around it, which mangles its private names."""

    node: FunctionNode
    class_name: str | None


def find_definition(function: FunctionType) -> Definition | None:
    """A fresh copy of the function's tree; None if its source is missing or no longer matches."""
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    candidates = [
        found
        for found in _definitions(text).get(code.co_firstlineno, ())
        if _describes(found, code)
    ]
    if not candidates or (len(candidates) > 1 and not _spans(code)):
        return None
    # Lambdas may lie within each other, and then the last to be listed is the innermost.
    return copy.deepcopy(candidates[-1])


@lru_cache(maxsize=16)
def _definitions(text: str) -> dict[int, list[Definition]]:
    """The functions in a file, by first line."""
    try:
        with warnings.catch_warnings(action="ignore"):
            pending: list[tuple[ast.AST, str | None]] = [(ast.parse(text), None)]
    except (SyntaxError, ValueError):
        return {}
    found = defaultdict(list)
    while pending:
        node, class_name = pending.pop()
        if isinstance(node, FunctionNode):
            first = (getattr(node, "decorator_list", None) or [node])[0]
            found[first.lineno].append(Definition(node, class_name))
        inner = node.name if isinstance(node, ast.ClassDef) else class_name
        pending += [(child, inner) for child in ast.iter_child_nodes(node)]
    return found


def _spans(code: CodeType) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """Where each instruction that has a text begins and ends."""
    return [
        ((line, column), (last_line, end))
        for line, last_line, column, end in code.co_positions()
        if line and last_line and column is not None and end
    ]


def _describes(definition: Definition, code: CodeType) -> bool:
    node = definition.node
    names = [mangled(name, definition.class_name) for name in parameters(node)]
    if getattr(node, "name", "<lambda>") != code.co_name:
        return False
    if tuple(names) != code.co_varnames[: len(names)]:
        return False
    if isinstance(node, ast.FunctionDef):
        return True
    body = node.body
    first, last = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return all(first <= start and end <= last for start, end in _spans(code))


def parameters(node: FunctionNode | ast.AsyncFunctionDef) -> list[str]:
    """In the order of a code object's variables."""
    args = node.args
    listed = [*args.posonlyargs, *args.args, *args.kwonlyargs, args.vararg, args.kwarg]
    return [arg.arg for arg in listed if arg is not None]


def mangled(name: str, class_name: str | None) -> str:
    owner = (class_name or "").lstrip("_")
    return f"_{owner}{name}" if owner and name.startswith("__") and name[-2:] != "__" else name


def compile_like(definition: Definition, original: CodeType, extra_free: str) -> CodeType:
    """Compiles a function to have the original's file, names and free variables, and one more."""
    node, free = copy.copy(definition.node), [*original.co_freevars, extra_free]
    node.args = copy.copy(node.args)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    statement: ast.stmt
    if isinstance(node, ast.FunctionDef):
        # Under its own name it would hide the global or free variable that it may call.
        node.name, node.decorator_list, statement = "converted__", [], node
    else:
        statement = ast.Expr(node)
    lines = [f"def scope__({', '.join(free)}):"]
    if (owner := definition.class_name) is not None:
        lines += [] if owner in free else [f" global {owner}"]
        lines += [f" class {owner}:"]
    module = ast.parse("\n".join([*lines, "  pass"]))
    *_, innermost = (n for n in ast.walk(module) if isinstance(n, ast.FunctionDef | ast.ClassDef))
    innermost.body = [statement]
    flags = original.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        code = compile(ast.fix_missing_locations(module), original.co_filename, "exec", flags, True)
    while code.co_name not in ("converted__", "<lambda>"):
        *_, code = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return _requalified(code, code.co_qualname, original.co_qualname).replace(
        co_name=original.co_name
    )


def _requalified(code: CodeType, old: str, new: str) -> CodeType:
    """Changes the prefix of the qualified names of a function and of all that it defines."""

    def renamed(constant: object) -> object:
        if isinstance(constant, CodeType):
            return _requalified(constant, old, new)
        is_class_name = isinstance(constant, str) and constant == code.co_qualname
        return code.co_qualname.replace(old, new, 1) if is_class_name else constant

    qualified = code.co_qualname.replace(old, new, 1)
    return code.replace(co_qualname=qualified, co_consts=tuple(map(renamed, code.co_consts)))
