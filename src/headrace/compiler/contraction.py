"""Plans a sum of products, be it a matmul, a convolution or a gradient of one, as register tiles.

The store's last loop runs along the columns, through one operand only. The loops that run through
the other operand alone are the rows, and all others are batches. A task copies one panel of columns
into contiguous scratch memory, and sweeps a band of rows over it, a tile at a time.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from headrace.compiler.fusion import factors
from headrace.compiler.index import Index, Range, ceil_div, nominal, product, ranges_in, stride
from headrace.compiler.ir import Buffer, Load, Store
from headrace.compiler.target import Target

# Two FMA pipes with a latency of four need this many independent sums.
_BUSY = 8
# A band of rows should stay in the second-level cache, and repay the packing of its panel.
_BAND_BYTES, _FEWEST_BAND_ROWS = 256 << 10, 96
_FIRST_LEVEL_BYTES = 32 << 10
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

        def cycles(tile: tuple[int, int]) -> float:
            rows, across = tile
            step = max(rows * across, _BUSY, rows + across) + (rows + across) / 4
            return ceil_div(height, rows) * ceil_div(vectors, across) * step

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
