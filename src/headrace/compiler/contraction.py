"""Plans a sum of products, be it a matmul, a convolution or a gradient of one, as register tiles.

The store's last loop runs along the columns, through one operand only. The loops that run through
the other operand alone are the rows, and all others are batches. A task copies one panel of columns
into contiguous scratch memory, and sweeps a band of rows over it, a tile at a time.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from headrace.compiler.fusion import factors
from headrace.compiler.index import (
    Index,
    Range,
    ceil_div,
    coefficient,
    flatten,
    least,
    nominal,
    product,
    ranges_in,
    stride,
    substitute,
    unflatten,
)
from headrace.compiler.ir import Buffer, Load, Reduce, Store, within
from headrace.compiler.target import Target

# Two FMA pipes with a latency of four need this many independent sums.
_BUSY = 8
# A band of rows should stay in cache from one panel to the next, and repay a panel's packing.
_BAND_BYTES, _FEWEST_BAND_ROWS = 1 << 20, 96
_LINE, _FIRST_LEVEL_BYTES, _SECOND_LEVEL_BYTES = 64, 32 << 10, 500 << 10
_ENOUGH_TASKS = 8


def _extent(loops: tuple[Range, ...]) -> Index:
    return product(loop.extent for loop in loops)


@dataclass(eq=False)
class Contraction:
    store: Store
    by_row: Load
    by_column: Load
    batches: tuple[Range, ...]
    rows: tuple[Range, ...]
    column: Range
    depth: tuple[Range, ...]
    target: Target

    @property
    def stores(self) -> list[Store]:
        return [self.store]

    @property
    def lanes(self) -> int:
        return self.target.vector_bytes // self.by_row.dtype.size

    @property
    def height(self) -> Index:
        return _extent(self.rows)

    @cached_property
    def depth_limits(self) -> list[Index]:
        """The greatest extents of the summed loops. The last block of a long sum is shorter."""
        return [loop.most for loop in self.depth]

    @cached_property
    def tile(self) -> tuple[int, int]:
        """Rows and vectors: of the tiles that fit the registers, the one that wastes least."""
        height, vectors = nominal(self.height), ceil_div(nominal(self.column.extent), self.lanes)

        threads = self.target.threads

        def step(rows: int, across: int) -> float:
            return across and max(rows * across, _BUSY, rows + across) + (rows + across) / 4

        def cycles(tile: tuple[int, int]) -> float:
            rows, across = tile
            panels = vectors // across * step(rows, across) + step(rows, vectors % across)
            # Too few rows to share out leave whole panels as tasks, and some threads one fewer.
            tasks = ceil_div(vectors, across) * nominal(_extent(self.batches))
            shared = tasks < _ENOUGH_TASKS or height >= threads * _FEWEST_BAND_ROWS
            waiting = 1 if shared else ceil_div(tasks, threads) * threads / tasks
            return ceil_div(height, rows) * panels * waiting

        tiles = [(rows, across) for across in (2, 3, 4, 1) for rows in range(2, 9)]
        fitting = [(r, a) for r, a in tiles if r * a + a + 1 <= self.target.registers]
        return min(fitting, key=cycles)

    @property
    def width(self) -> int:
        """Of a panel, in elements."""
        return self.tile[1] * self.lanes

    @property
    def panels(self) -> Index:
        return ceil_div(self.column.extent, self.width)

    @cached_property
    def packed(self) -> Buffer | None:
        """The panel's copy, unless the operand is as good as it lies."""
        offset, dtype = self.by_column.position[0], self.by_column.dtype
        span = stride(offset, self.depth[-1])
        if stride(offset, self.column) == 1 and self.column.extent % self.width == 0 and span:
            reach = nominal(span * _extent(self.depth)) * dtype.size
            if reach <= _FIRST_LEVEL_BYTES or nominal(self.height) <= 2 * self.tile[0]:
                return None
        return Buffer(dtype, (*self.depth_limits, self.width), "Panel")

    @cached_property
    def band(self) -> int:
        """The rows of one task."""
        height, rows = nominal(self.height), self.tile[0]
        batches = nominal(_extent(self.batches))
        row_bytes = self.by_row.dtype.size * min(
            nominal(_extent(self.depth)), ceil_div(nominal(self.by_row.buffer.size), height)
        )
        bands = ceil_div(height, max(_BAND_BYTES // row_bytes, _FEWEST_BAND_ROWS))
        wanted = ceil_div(_ENOUGH_TASKS, batches * nominal(self.panels))
        bands = max(bands, min(wanted, height // (4 * rows)))
        if height >= (threads := self.target.threads) * _FEWEST_BAND_ROWS and batches == 1:
            # Each thread then has its own rows, as it has in the kernels before and after.
            bands = ceil_div(bands, threads) * threads
        return rows * ceil_div(height, rows * bands)

    @property
    def bands(self) -> Index:
        return ceil_div(self.height, self.band)

    @property
    def tasks(self) -> Index:
        return _extent(self.batches) * self.bands * self.panels

    @property
    def work(self) -> Index:
        return _extent(self.store.ranges) * product(self.depth_limits) // 2

    @property
    def scratch(self) -> dict[Buffer, Index]:
        return {self.packed: self.packed.size} if self.packed else {}

    def __str__(self) -> str:
        packing = "packed" if self.packed else "in place"
        return f"contraction: {self.tile[0]}x{self.width} tiles, bands of {self.band}, {packing}"


def as_contraction(store: Store, target: Target) -> Contraction | None:
    pair = factors(store.reduction)
    if pair is None or store.reduction is None or not store.ranges or store.combine:
        return None
    depth, column = store.reduction.ranges, store.ranges[-1]
    by_row, by_column = sorted(pair, key=lambda load: column in ranges_in(load.position[0]))
    own, others = ranges_in(by_row.position[0]), ranges_in(by_column.position[0])
    shaping = frozenset().union(*(ranges_in(loop.extent) for loop in depth))
    rows = tuple(loop for loop in store.ranges if loop in own - others - shaping)
    if not rows or column not in others - own:
        return None
    batches = tuple(loop for loop in store.ranges[:-1] if loop not in rows)
    return Contraction(store, by_row, by_column, batches, rows, column, depth, target)


def row_packing(plan: Contraction) -> tuple[Store, Contraction] | None:
    """A store that copies the row operand tile by tile, and the plan that reads that copy.

    It pays for a transposed operand, as in a weight's gradient: each step of the sum would read a
    few numbers from another cache line, and again for every panel.
    """
    load, rows = plan.by_row, plan.tile[0]
    number, extents = Range(plan.height), [loop.extent for loop in plan.rows]
    offset = substitute(
        load.position[0], dict(zip(plan.rows, unflatten(number.index, extents), strict=True))
    )
    step = nominal(coefficient(offset, plan.depth[-1])) * load.dtype.size
    if stride(offset, number) != 1 or nominal(plan.panels) < 4:
        return None
    if (
        step < 4 * _LINE
        or step * nominal(_extent(plan.depth)) <= _SECOND_LEVEL_BYTES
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
    packed = Buffer(load.dtype, dims, "Rows")

    def place(tile: Index, row: Index) -> tuple[Index]:
        before, after = ([loop.index for loop in loops] for loops in (batches, plan.depth))
        return (flatten([*before, tile, *after, row], dims),)

    wanted = tile.index * rows + row.index
    value = within([(wanted, plan.height)], load.buffer[(substitute(offset, {number: wanted}),)], 0)
    packing = Store(packed, place(tile.index, row.index), (), value).rebound(
        {last: 16 * stretch.index + turn.index},
        lambda _: (*batches, *outer, stretch, tile, turn, row),
    )
    flat = flatten([loop.index for loop in plan.rows], extents)
    copy = packed[place(flat // rows, flat % rows)]
    store = plan.store.with_reduction(Reduce(load.dtype, "add", plan.depth, copy * plan.by_column))
    return packing, replace(plan, store=store, by_row=copy)
