"""Plans a sum of products, be it a matmul, a convolution or a gradient of one, as register tiles.

The store's last loop runs along the columns, through one operand only. The loops that run through
the other operand alone are the rows, and all others are batches. A task copies one panel of columns
into contiguous scratch memory, and sweeps a band of rows over it, a tile at a time.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from headrace.compiler.fusion import factors
from headrace.compiler.index import Index, Range, ceil_div, nominal, product, ranges_in, stride
from headrace.compiler.ir import Buffer, Load, Store
from headrace.compiler.target import Target

# Two FMA pipes with a latency of four need this many independent sums.
_BUSY = 8
# A vector of a panel comes from the second-level cache in the time of this many rows' products.
_ROWS_A_LOAD = 4
# A band of rows should stay in cache from one panel to the next, and repay a panel's packing.
_BAND_BYTES, _FEWEST_BAND_ROWS = 1 << 20, 96
_FIRST_LEVEL_BYTES = 32 << 10
_ENOUGH_TASKS = 8


def extent(loops: tuple[Range, ...]) -> Index:
    return product(loop.extent for loop in loops)


class Tile(NamedTuple):
    rows: int
    vectors: int


@dataclass(eq=False)
class Contraction:
    """If it is `prepacked`, another kernel has laid out `by_column` panel by panel."""

    store: Store
    by_row: Load
    by_column: Load
    batches: tuple[Range, ...]
    rows: tuple[Range, ...]
    column: Range
    depth: tuple[Range, ...]
    target: Target
    tile: Tile = Tile(1, 1)  # noqa: RUF009
    prepacked: bool = False

    @property
    def stores(self) -> list[Store]:
        return [self.store]

    @property
    def lanes(self) -> int:
        return self.target.vector_bytes // self.by_row.dtype.size

    @property
    def height(self) -> Index:
        return extent(self.rows)

    @cached_property
    def depth_limits(self) -> list[Index]:
        """The greatest extents of the summed loops. The last block of a long sum is shorter."""
        return [loop.most for loop in self.depth]

    def tiled(self, height: int, threads: int) -> Contraction:
        """The plan with the tile that wastes least on this many rows, of those that fit."""
        vectors = ceil_div(nominal(self.column.extent), self.lanes)

        def step(rows: int, across: int) -> float:
            return across and max(max(rows, _ROWS_A_LOAD) * across, _BUSY) + (rows + across) / 4

        def cycles(tile: Tile) -> float:
            rows, across = tile
            panels = vectors // across * step(rows, across) + step(rows, vectors % across)
            # Too few rows to share out leave whole panels as tasks, and some threads one fewer.
            tasks = ceil_div(vectors, across) * nominal(extent(self.batches))
            shared = tasks < _ENOUGH_TASKS or height >= threads * _FEWEST_BAND_ROWS
            waiting = 1 if shared else ceil_div(tasks, threads) * threads / tasks
            return ceil_div(height, rows) * panels * waiting

        widths = [self.tile.vectors] if self.prepacked else [2, 3, 4, 1] if self.rows else [8]
        tiles = [Tile(rows, across) for across in widths for rows in range(1, 9)]
        fitting = [t for t in tiles if (t.rows + 1) * t.vectors < self.target.registers]
        return replace(self, tile=min(fitting or tiles[:1], key=cycles))

    @property
    def width(self) -> int:
        """Of a panel, in elements."""
        return self.tile.vectors * self.lanes

    @property
    def panels(self) -> Index:
        return ceil_div(self.column.extent, self.width)

    @cached_property
    def packed(self) -> Buffer | None:
        """A task's copy of its panel, unless the operand is as good as it lies."""
        offset, dtype = self.by_column.position[0], self.by_column.dtype
        span = stride(offset, self.depth[-1])
        if self.prepacked:
            return None
        grain = self.lanes if isinstance(self.column.extent, int) else self.width
        if stride(offset, self.column) == 1 and self.column.extent % grain == 0 and span:
            reach = nominal(span * extent(self.depth)) * dtype.size
            if reach <= _FIRST_LEVEL_BYTES or nominal(self.height) <= 2 * self.tile.rows:
                return None
        return Buffer(dtype, (*self.depth_limits, self.width), "Panel")

    @cached_property
    def band(self) -> int:
        """The rows of one task."""
        height, rows = nominal(self.height), self.tile.rows
        batches = nominal(extent(self.batches))
        row_bytes = self.by_row.dtype.size * min(
            nominal(extent(self.depth)), ceil_div(nominal(self.by_row.buffer.size), height)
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
        return extent(self.batches) * self.bands * self.panels

    @property
    def work(self) -> Index:
        """A single row is limited by its loads, and not by arithmetic."""
        products = extent(self.store.ranges) * product(self.depth_limits)
        return products // 2 if self.rows else products * 2

    @property
    def scratch(self) -> dict[Buffer, Index]:
        return {self.packed: self.packed.size} if self.packed else {}

    def __str__(self) -> str:
        packing = "prepacked" if self.prepacked else "packed" if self.packed else "in place"
        return f"contraction: {self.tile.rows}x{self.width} tiles, bands of {self.band}, {packing}"


def as_contraction(store: Store, target: Target) -> Contraction | None:
    """The plan has no `rows` if the store is a product of a vector and a matrix."""
    pair = factors(store.reduction)
    if pair is None or store.reduction is None or not store.ranges or store.combine:
        return None
    depth, column = store.reduction.ranges, store.ranges[-1]
    by_row, by_column = sorted(pair, key=lambda load: column in ranges_in(load.position[0]))
    own, others = ranges_in(by_row.position[0]), ranges_in(by_column.position[0])
    shaping = frozenset().union(*(ranges_in(loop.extent) for loop in depth))
    rows = tuple(loop for loop in store.ranges if loop in own - others - shaping)
    if column not in others - own:
        return None
    batches = tuple(loop for loop in store.ranges[:-1] if loop not in rows)
    plan = Contraction(store, by_row, by_column, batches, rows, column, depth, target)
    return plan.tiled(nominal(plan.height), target.threads)
