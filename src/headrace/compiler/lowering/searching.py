"""Binary search, as a pass over all the values for each bit of the answer."""

from __future__ import annotations

from functools import partial
from typing import Any

from headrace.compiler import ir
from headrace.compiler.index import Datum
from headrace.compiler.lowering.context import Element, Output, Position, lowers
from headrace.compiler.values import Value


def _less(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """NaN is the largest value."""
    return (a < b) | (a.equals(a) & b.differs(b))


@lowers("LowerBound", "UpperBound")
def _bound(out: Output, rows: Value, values: Value, **_: Any) -> Element:
    length = rows.dims[1]

    def advanced(counts: Element, step: int, probes: ir.Buffer, i: Position) -> ir.Expr:
        item, value = rows.at((i[0], Datum.of(length, *i, source=probes))), values.at(i)
        precedes = _less(item, value) if out.name == "LowerBound" else ~_less(value, item)
        exists = probes[i] < ir.position_of(length, out.dtype)
        return ir.select(exists & precedes, counts(i) + step, counts(i))

    def probe(counts: Element, step: int, i: Position) -> ir.Expr:
        return counts(i) + (step - 1)

    steps: list[int] = []
    while rows.sizes[1] >= 1 << len(steps):
        steps.append(1 << len(steps))
    counts: Element = out.fill(out.new(), out.dims, 0).__getitem__
    for step in reversed(steps):
        probes = out.define(out.dtype, out.dims, partial(probe, counts, step))
        counts = out.define(
            out.dtype, out.dims, partial(advanced, counts, step, probes)
        ).__getitem__
    return counts
