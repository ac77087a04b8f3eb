"""Groups stores into kernels, and cuts each kernel's work into tasks for the threads."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

from headrace.compiler import ir
from headrace.compiler.contraction import Contraction, as_contraction, row_packing
from headrace.compiler.fusion import cost
from headrace.compiler.index import (
    Index,
    Range,
    ceil_div,
    greatest,
    is_within,
    least,
    nominal,
    product,
    substitute,
)
from headrace.compiler.ir import Block, Buffer, Store
from headrace.compiler.loops import runs_along
from headrace.compiler.storage import Homes
from headrace.compiler.target import Target

# Work is counted in operations on single elements. Below this, waking a thread does not pay.
THREADED_WORK = 1 << 18
# A task's elements of one buffer: a few such bands fit the first-level cache together.
_BAND = 2048
_MOST_STORES = 12
_FEWEST_ROWS = 16


def work_of(store: Store) -> Index:
    per_element = 1 + len(store.loads) + cost(store.nodes)
    return product(loop.most for loop in store.all_ranges) * per_element


def _is_tiny(store: Store) -> bool:
    work = work_of(store)
    return isinstance(work, int) and work < THREADED_WORK // 4


def _outer_extent(store: Store) -> Index:
    """How many independent parts the store has."""
    return store.ranges[0].extent if store.ranges and not store.combine else 1


@dataclass(eq=False)
class Bands:
    """Stores that run together, band by band, so that what one writes is in cache for the next.

    The outer loop of each store is divided into `rows` equal parts, and a task takes a band of
    consecutive rows through all of them. `local` buffers then need memory for one band only.
    """

    stores: list[Store]
    rows: Index
    local: list[Buffer] = field(default_factory=list)

    @cached_property
    def work(self) -> Index:
        return sum(map(work_of, self.stores))

    @cached_property
    def band(self) -> Index:
        if self.rows == 1:
            return 1
        sizes = (product(loop.most for loop in store.all_ranges) for store in self.stores)
        row = max((size // self.rows for size in sizes), key=nominal)
        if not isinstance(row, int):
            return greatest(1, _BAND // row)
        band = 1 << max(0, (_BAND // row).bit_length() - 1)
        # A reduction across memory is vectorised along its rows, so it needs whole vectors of them.
        for store in self.stores:
            if len(store.ranges) == 1 and store.reduction and not runs_along(store.reduction):
                band = max(band, 32)
        return least(band, self.rows) if isinstance(self.rows, int) else band

    @property
    def tasks(self) -> Index:
        return ceil_div(self.rows, self.band)

    @property
    def scratch(self) -> dict[Buffer, Index]:
        """The elements of each buffer that every thread needs for itself."""
        return {buffer: buffer.size // self.rows * self.band for buffer in self.local}

    def __str__(self) -> str:
        return f"kernel: {self.rows} rows in bands of {self.band}, local {self.local}"


Kernel = Bands | Contraction


def schedule(block: Block, homes: Homes, target: Target, external: set[Buffer]) -> Block:
    """Replaces the stores by kernels."""
    grouped = _grouped(block, homes, target)
    users = Counter(buffer for step in ir.all_steps(grouped) for buffer in used_by(step, homes))
    users.update([*external, *homes.values()])
    for step in ir.all_steps(grouped):
        if isinstance(step, Bands) and step.tasks != 1:
            written = dict.fromkeys(homes.of(store.buffer) for store in step.stores)
            step.local = [
                buffer
                for buffer in written
                if users[buffer] == 1 and _stays_in_row(step.stores, buffer, step.rows, homes)
            ]
    return grouped


def used_by(step: Kernel | ir.Check | ir.Control, homes: Homes) -> list[Buffer]:
    """The homes that a scheduled step itself reads or writes."""
    if isinstance(step, Kernel):
        return list(dict.fromkeys(b for store in step.stores for b in _touched(store, homes)))
    return [homes.of(step.witness if isinstance(step, ir.Check) else step.selector)]


def _grouped(block: Block, homes: Homes, target: Target) -> Block:
    steps: list[object] = []
    for step in block.steps:
        if isinstance(step, ir.Control):
            blocks = tuple(_grouped(inner, homes, target) for inner in step.blocks)
            steps.append(replace(step, blocks=blocks))
        elif not isinstance(step, Store):
            steps.append(step)
        elif contraction := as_contraction(step, target):
            if packing := row_packing(contraction):
                steps.append(Bands([packing[0]], _outer_extent(packing[0])))
            steps.append(packing[1] if packing else contraction)
        elif (
            steps
            and isinstance(last := steps[-1], Bands)
            and (rows := _joint_rows(last, step, homes))
        ):
            steps[-1] = Bands([*last.stores, step], rows)
        else:
            steps.append(Bands([step], 1 if _is_tiny(step) else _outer_extent(step)))
    return Block(steps)


def _joint_rows(kernel: Bands, store: Store, homes: Homes) -> Index | None:
    """The rows of the kernel with this store added, or None if it is better or must be apart."""
    stores = [*kernel.stores, store]
    if len(stores) > _MOST_STORES:
        return None
    if all(map(_is_tiny, stores)):
        return 1
    extents = list(map(_outer_extent, stores))
    rows = min(extents, key=nominal)
    if any(extent % rows != 0 for extent in extents):
        return None
    if nominal(rows) < min(_FEWEST_ROWS, max(map(nominal, extents))):
        return None
    touched = [_touched(member, homes) for member in stores]
    users = Counter(buffer for buffers in touched for buffer in buffers)
    if all(users[buffer] == 1 for buffer in touched[-1]):
        return None
    contested = [buffers[0] for buffers in touched if users[buffers[0]] > 1]
    return rows if all(_stays_in_row(stores, buffer, rows, homes) for buffer in contested) else None


def _touched(store: Store, homes: Homes) -> list[Buffer]:
    """The home that the store writes, and then the others that it reads."""
    return list(dict.fromkeys(map(homes.of, (store.buffer, *ir.reads(store)))))


def _stays_in_row(stores: list[Store], buffer: Buffer, rows: Index, homes: Homes) -> bool:
    """Whether row r of each store touches only the r-th of `rows` equal parts of the buffer."""
    if buffer.size % rows != 0:
        return False
    part, row = buffer.size // rows, Range(rows)
    for store in stores:
        accesses = [store.buffer[store.position], *store.loads]
        offsets = {a.position[0] for a in accesses if homes.of(a.buffer) is buffer}
        turns = _outer_extent(store) // rows
        binding = {loop: row.index * turns + Range(turns).index for loop in store.ranges[:1]}
        if not all(is_within(substitute(o, binding) - row.index * part, part) for o in offsets):
            return False
    return True
