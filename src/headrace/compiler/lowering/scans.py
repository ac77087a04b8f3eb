"""Running totals of integers, from which programs make masks and positions."""

from __future__ import annotations

from functools import partial

from headrace.compiler import ir
from headrace.compiler.index import Index
from headrace.compiler.lowering.context import Element, Output, Position, lowers
from headrace.compiler.lowering.movement import static_ints
from headrace.compiler.values import UnsupportedError, Value

_LONGEST = 4096


@lowers("Cumsum")
def _cumsum(out: Output, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Element:
    """Each pass doubles the number of terms in each total (Hillis and Steele, 1986)."""
    if not x.dtype.is_integer:
        raise UnsupportedError("a running total of floats has to be added up in order")
    along = static_ints(axis)[0] % len(x.dims)
    if x.sizes[along] > _LONGEST:
        raise UnsupportedError("one pass on the host is quicker for so long an axis")

    def earlier(source: Element, distance: int, position: Position) -> ir.Expr:
        moved: list[Index] = list(position)
        moved[along] += distance if reverse else -distance
        return ir.within([(moved[along], x.dims[along])], source(tuple(moved)), 0)

    def doubled(source: Element, distance: int, position: Position) -> ir.Expr:
        return source(position) + earlier(source, distance, position)

    totals: Element = partial(earlier, x.at, 1) if exclusive else x.at
    length, terms = x.sizes[along], 1
    while terms < length:
        totals = out.define(out.dtype, out.dims, partial(doubled, totals, terms)).__getitem__
        terms *= 2
    return totals
