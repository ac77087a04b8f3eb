"""The kernel in which several stores share an outer loop, and the rules for joining one."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass, field

from headrace.compiler.contraction import Contraction, extent
from headrace.compiler.index import (
    Index,
    Range,
    ceil_div,
    greatest,
    is_within,
    least,
    nominal,
    substitute,
)
from headrace.compiler.ir import Buffer, Store
from headrace.compiler.loops import runs_along
from headrace.compiler.packing import column_batches
from headrace.compiler.storage import Homes

Member = Store | Contraction

# Work is counted in operations on single elements. Below this, waking a thread does not pay.
THREADED_WORK = 1 << 18
# A task's elements of one buffer: a few such bands fit the first-level cache together.
_BAND = 2048
_MOST_STORES = 20
_FEWEST_ROWS = 16
# Every band reads all panels of a contraction, so the larger they are, the more rows it needs.
_ROWS_BY_PANEL_BYTES = {256 << 10: 24, 1 << 20: 48, 16 << 20: 96}
# Packing panels for all bands, on each call, is repaid by this many rows.
_ROWS_TO_PACK_FOR = 512
_MOST_ROW_BYTES = 512 << 10


def store_of(member: Member) -> Store:
    return member.store if isinstance(member, Contraction) else member


def is_tiny(member: Member) -> bool:
    work = member.work
    return isinstance(member, Store) and isinstance(work, int) and work < THREADED_WORK // 4


def outer_extent(member: Member) -> Index:
    """How many independent parts it has."""
    store = store_of(member)
    if isinstance(member, Contraction) and len(store.ranges) == 1:
        return 1
    independent = store.ranges and not store.combine and store.ranges[0] is not store.unrolled
    return store.ranges[0].extent if independent else 1


@dataclass(eq=False)
class Bands:
    """Members that run together, band by band, so that what one writes is in cache for the next.

    The outer loop of each is divided into `rows` equal parts, and a task takes a band of
    consecutive rows through all of them. `local` buffers then need memory for one band only.
    """

    members: list[Member]
    rows: Index
    band: Index
    local: list[Buffer] = field(default_factory=list)

    @staticmethod
    def of(members: list[Member], rows: Index) -> Bands:
        return Bands(members, rows, 1 if rows == 1 else _band(members, rows))

    @property
    def stores(self) -> list[Store]:
        return list(map(store_of, self.members))

    @property
    def work(self) -> Index:
        return sum(member.work for member in self.members)

    @property
    def tasks(self) -> Index:
        return ceil_div(self.rows, self.band)

    @property
    def scratch(self) -> dict[Buffer, Index]:
        """The elements of each buffer that every thread needs for itself."""
        scratch = {buffer: buffer.size // self.rows * self.band for buffer in self.local}
        for member in self.members:
            scratch |= member.scratch if isinstance(member, Contraction) else {}
        return scratch

    def __str__(self) -> str:
        tiles = "".join(f"; {m}" for m in self.members if isinstance(m, Contraction))
        return f"kernel: {self.rows} rows in bands of {self.band}, local {self.local}{tiles}"


def shares_panels(member: Member) -> bool:
    """Whether it is a contraction whose outer loop is one of rows, and not of batches."""
    return isinstance(member, Contraction) and member.store.ranges[0] in member.rows


def _rows_to_sweep(plan: Contraction) -> int | None:
    """How many of its rows a band should have, or None if it is better as a kernel of its own."""
    elements = extent((*column_batches(plan), *plan.depth, plan.column))
    size, height = nominal(elements) * plan.by_column.dtype.size, nominal(plan.height)
    rows = next((rows for most, rows in _ROWS_BY_PANEL_BYTES.items() if size <= most), None)
    if rows is None or (plan.packed and height < _ROWS_TO_PACK_FOR):
        return None
    fewest = 8 if size <= 512 << 10 else 2 * rows
    return rows if height >= plan.target.threads * fewest else None


def _band(members: list[Member], rows: Index) -> Index:
    if plans := [m for m in members if isinstance(m, Contraction) and shares_panels(m)]:
        count, threads = nominal(rows), plans[0].target.threads
        band = max(ceil_div((_rows_to_sweep(p) or 1) * count, nominal(p.height)) for p in plans)
        if isinstance(rows, int):
            # All threads get equally many bands, of whole tiles where that leaves them even.
            band = ceil_div(rows, ceil_div(rows, band * threads) * threads)
            band = next(b for n in (12, 4, 1) if (b := ceil_div(band, n) * n) - band <= rows // 64)
        return band
    sizes = (store_of(member).turns for member in members)
    row = max((size // rows for size in sizes), key=nominal)
    if not isinstance(row, int):
        return greatest(1, _BAND // row)
    band = 1 << max(0, (_BAND // row).bit_length() - 1)
    # A reduction across memory is vectorised along its rows, so it needs whole vectors of them.
    for store in map(store_of, members):
        if len(store.ranges) == 1 and store.reduction and not runs_along(store.reduction):
            band = max(band, 32)
    return least(band, rows) if isinstance(rows, int) else band


def joined(kernel: Bands, member: Member, homes: Homes, first: bool = False) -> Bands | None:
    """The kernel with one more member, last or `first`; None if that is better or must be apart."""
    members = [*kernel.members, member]
    if len(members) > _MOST_STORES:
        return None
    if not first and all(map(is_tiny, members)):
        return Bands.of(members, 1)
    stores = list(map(store_of, members))
    touched = list(map(homes.touched_by, stores))
    if set(touched[-1]).isdisjoint(itertools.chain(*touched[:-1])):
        return None
    extents = list(map(outer_extent, members))
    rows = min(extents, key=nominal)
    if any(each % rows != 0 for each in extents):
        return None
    if nominal(rows) < min(_FEWEST_ROWS, max(map(nominal, extents))):
        return None
    users = Counter(itertools.chain(*touched))
    contested = {buffers[0] for buffers in touched if users[buffers[0]] > 1}
    plans = [each for each in members if isinstance(each, Contraction)]
    # A contraction gives up its own tasks only to keep an operand or its result in cache.
    if plans and contested.isdisjoint(touched[-1]):
        return None
    if not all(_suits(plan, rows) for plan in plans):
        return None
    doubtful = contested.intersection(touched[-1]) if rows == kernel.rows != 1 else contested
    if not all(stays_in_row(stores, buffer, rows, homes) for buffer in doubtful):
        return None
    return Bands.of([member, *kernel.members] if first else members, rows)


def _suits(plan: Contraction, rows: Index) -> bool:
    count, threads = nominal(rows), plan.target.threads
    if not plan.rows or count < threads or (count % threads and count < 8 * threads):
        return False
    if not shares_panels(plan):
        return True
    row_bytes = nominal(plan.store.buffer.size) * plan.by_row.dtype.size // count
    is_finest = rows == plan.rows[0].extent
    return _rows_to_sweep(plan) is not None and (is_finest or row_bytes <= _MOST_ROW_BYTES)


def stays_in_row(stores: list[Store], buffer: Buffer, rows: Index, homes: Homes) -> bool:
    """Whether row r of each store touches only the r-th of `rows` equal parts of the buffer."""
    if buffer.size % rows != 0:
        return False
    part, row = buffer.size // rows, Range(rows)
    for store in (store for store in stores if buffer in homes.touched_by(store)):
        accesses = [store.buffer[store.position], *store.loads]
        offsets = {a.position[0] for a in accesses if homes.of(a.buffer) is buffer}
        turns = outer_extent(store) // rows
        binding = {loop: row.index * turns + Range(turns).index for loop in store.ranges[:1]}
        if not all(is_within(substitute(o, binding) - row.index * part, part) for o in offsets):
            return False
    return True
