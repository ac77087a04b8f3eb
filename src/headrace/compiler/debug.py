"""Shows the compiler's work on stderr. HEADRACE_DEBUG lists the stages, or is "all"."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from headrace.compiler import ir

STAGES = ("graph", "fusion", "loops", "llvm", "asm")
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "=="}


def wanted() -> set[str]:
    stages = set(os.environ.get("HEADRACE_DEBUG", "").split(",")) - {"", "0"}
    if unknown := stages - {*STAGES, "all", "1"}:
        raise ValueError(f"HEADRACE_DEBUG takes {', '.join(STAGES)} or all, not {unknown.pop()}.")
    return set(STAGES) if stages & {"all", "1"} else stages


def show(stage: str, text: Callable[[], str]) -> None:
    if stage in wanted():
        print(f"[{stage}] {text()}", file=sys.stderr)


def describe(block: ir.Block) -> str:
    return "\n".join(_block_lines(block, "  "))


def _block_lines(block: ir.Block, indent: str) -> Iterator[str]:
    for step in block.steps:
        if isinstance(step, ir.Check):
            yield f"{indent}check {step.witness}"
        elif isinstance(step, ir.Control):
            yield f"{indent}{type(step).__name__.lower()} on {step.selector}"
            for number, inner in enumerate(step.blocks):
                yield f"{indent}  block {number}:"
                yield from _block_lines(inner, indent + "    ")
        else:
            yield f"{indent}{step}"
            for store in step.stores:
                yield from (f"{indent}  {line}" for line in _store_lines(store))


def _loops(ranges: Any) -> str:
    return ", ".join(f"{loop} < {loop.extent}" for loop in ranges)


def _store_lines(store: ir.Store) -> list[str]:
    uses = Counter(operand for node in store.nodes for operand in node.operands)
    names: dict[ir.Expr, str] = {}
    lines = [f"for {_loops(store.ranges)}:" if store.ranges else "once:"]

    def text(node: ir.Expr) -> str:
        if node in names:
            return names[node]
        result = _spelled(node, [text(operand) for operand in node.operands])
        if uses[node] > 1 and node.operands:
            names[node] = f"t{len(names)}"
            lines.append(f"  {names[node]} = {result}")
        return names.get(node, result)

    value = text(store.value)
    return [*lines, f"  {store.buffer}{list(store.position)} {store.combine or ''}= {value}"]


def _spelled(node: ir.Expr, parts: list[str]) -> str:
    match node:
        case ir.Const(value=value) | ir.Position(index=value):
            return str(value)
        case ir.Load():
            return f"{node.buffer}{list(node.position)}"
        case ir.Reduce():
            return f"reduce_{node.primitive}({parts[0]} for {_loops(node.ranges)})"
        case ir.Transform():
            return f"transform({parts[0]} for {_loops(node.ranges)})[{node.loop}]"
        case ir.Within():
            tests = " and ".join(f"0 <= {index} < {limit}" for index, limit in node.limits)
            return f"({parts[0]} if {tests} else {parts[1]})"
    assert isinstance(node, ir.Apply)
    if node.primitive in _SIGNS:
        return f"({parts[0]} {_SIGNS[node.primitive]} {parts[1]})"
    return f"{node.dtype.name if node.primitive == 'cast' else node.primitive}({', '.join(parts)})"
