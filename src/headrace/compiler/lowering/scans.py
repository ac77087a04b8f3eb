"""Short running totals, from which programs make masks, positions and histograms' tails."""

from __future__ import annotations

import math
from functools import partial

from headrace.compiler import ir
from headrace.compiler.index import Index
from headrace.compiler.lowering.context import Element, Output, Position, lowers
from headrace.compiler.lowering.movement import static_ints
from headrace.compiler.values import UnsupportedError, Value

_LONGEST = 4096
# So many additions take about as long as leaving a region for the host.
_MOST_TERMS = 1 << 18


@lowers("Cumsum")
def _cumsum(out: Output, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Element:
    along = static_ints(axis)[0] % len(x.dims)
    if x.dtype.is_integer:
        return _by_doubling(out, x, along, exclusive, reverse)
    return _by_masked_sums(x, along, exclusive, reverse)


def _by_masked_sums(x: Value, along: int, exclusive: bool, reverse: bool) -> Element:
    """Each total sums the whole axis, with zeros for the later terms.

    All are thus added in one order, and rounding cannot make totals of positive floats decrease.
    """
    if math.prod(x.sizes) * x.sizes[along] > _MOST_TERMS:
        raise UnsupportedError("one pass on the host is quicker for so many floats")

    def term(position: Position, reduced: Position) -> ir.Expr:
        here, there = (ir.position_of(i) for i in (position[along], reduced[0]))
        counts = (there - here if reverse else here - there) >= int(exclusive)
        return ir.select(counts, x.at((*position[:along], *reduced, *position[along + 1 :])), 0)

    return lambda position: ir.reduce("add", [x.dims[along]], partial(term, position))


def _by_doubling(out: Output, x: Value, along: int, exclusive: bool, reverse: bool) -> Element:
    """Each pass doubles the number of terms in each total (Hillis and Steele, 1986)."""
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
