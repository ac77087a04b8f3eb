"""Copies a whole operand of a contraction into the order in which its tiles will read it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from headrace.compiler.contraction import Contraction, extent
from headrace.compiler.index import (
    Index,
    Range,
    ceil_div,
    coefficient,
    flatten,
    least,
    nominal,
    ranges_in,
    stride,
    substitute,
    unflatten,
)
from headrace.compiler.ir import Buffer, Load, Reduce, Store, within

_LINE, _SECOND_LEVEL_BYTES = 64, 500 << 10


def column_batches(plan: Contraction) -> tuple[Range, ...]:
    """The batch loops that lead to other panels."""
    moving = ranges_in(plan.by_column.position[0]).union(*(ranges_in(k.extent) for k in plan.depth))
    return tuple(loop for loop in plan.batches if loop in moving)


def panel_element(plan: Contraction, buffer: Buffer, panel: Index, column: Index) -> Load:
    """Where a buffer of all panels has this column of this panel."""
    before, depth = ([loop.index for loop in ks] for ks in (column_batches(plan), plan.depth))
    return buffer[(flatten([*before, panel, *depth, column], buffer.dims),)]


@dataclass(eq=False)
class Packing:
    """A kernel that packs every panel of the plan, a task for each. `store` says what it does."""

    store: Store
    plan: Contraction

    @property
    def stores(self) -> list[Store]:
        return [self.store]

    @property
    def tasks(self) -> Index:
        return extent(column_batches(self.plan)) * self.plan.panels

    @property
    def work(self) -> Index:
        return 4 * self.store.buffer.size

    @property
    def scratch(self) -> dict[Buffer, Index]:
        return {}

    def __str__(self) -> str:
        return f"packing: panels of {self.plan.width}"


def column_packing(plan: Contraction) -> tuple[Packing, Contraction]:
    """A kernel that packs the column operand, and the plan that reads its result."""
    batches, column, width = column_batches(plan), plan.column, plan.width
    dims = (*(loop.extent for loop in batches), plan.panels, *plan.depth_limits, width)
    panels = Buffer(plan.by_column.dtype, dims, plan.store.buffer.origin)
    copy = panel_element(plan, panels, column.index // width, column.index % width)
    loops = (*batches, *plan.depth, column)
    store = Store(panels, copy.position, loops, plan.by_column, sources=plan.store.sources[:1])
    return Packing(store, plan), _reading(replace(plan, by_column=copy, prepacked=True))


def _reading(plan: Contraction) -> Contraction:
    """The plan with a store that agrees with its operands."""
    total = Reduce(plan.by_row.dtype, "add", plan.depth, plan.by_row * plan.by_column)
    return replace(plan, store=plan.store.with_reduction(total))


def row_packing(plan: Contraction) -> tuple[Store, Contraction] | None:
    """A store that copies the row operand tile by tile, and the plan that reads that copy.

    It pays for a transposed operand, as in a weight's gradient: each step of the sum would read a
    few numbers from another cache line, and again for every panel.
    """
    load, rows = plan.by_row, plan.tile.rows
    number, extents = Range(plan.height), [loop.extent for loop in plan.rows]
    offset = substitute(
        load.position[0], dict(zip(plan.rows, unflatten(number.index, extents), strict=True))
    )
    step = nominal(coefficient(offset, plan.depth[-1])) * load.dtype.size
    if stride(offset, number) != 1 or nominal(plan.panels) < 4:
        return None
    if (
        step < 4 * _LINE
        or step * nominal(extent(plan.depth)) <= _SECOND_LEVEL_BYTES
        or ranges_in(plan.depth[-1].extent)
    ):
        return None

    # The copy goes 16 steps of the sum at a time, so that it reads and writes whole lines.
    *outer, last = plan.depth
    stretch, tile, row = (
        Range(ceil_div(last.extent, 16)),
        Range(ceil_div(plan.height, rows)),
        Range(rows),
    )
    turn = Range(16 if last.extent % 16 == 0 else least(16, last.extent - 16 * stretch.index))
    batches = [loop for loop in plan.batches if loop in ranges_in(offset)]
    dims = (*(loop.extent for loop in batches), tile.extent, *plan.depth_limits, rows)
    packed = Buffer(load.dtype, dims, plan.store.buffer.origin)

    def place(tile: Index, row: Index) -> tuple[Index]:
        before, after = ([loop.index for loop in loops] for loops in (batches, plan.depth))
        return (flatten([*before, tile, *after, row], dims),)

    wanted = tile.index * rows + row.index
    value = within([(wanted, plan.height)], load.buffer[(substitute(offset, {number: wanted}),)], 0)
    sources = plan.store.sources[:1]
    packing = Store(packed, place(tile.index, row.index), (), value, sources=sources).rebound(
        {last: 16 * stretch.index + turn.index},
        lambda _: (*batches, *outer, stretch, tile, turn, row),
    )
    flat = flatten([loop.index for loop in plan.rows], extents)
    copy = packed[place(flat // rows, flat % rows)]
    return packing, _reading(replace(plan, by_row=copy))
