"""Lays out a region's temporary buffers in one arena, as a function of the run-time sizes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

from headrace.compiler import ir
from headrace.compiler.index import Index, ceil_div, greatest
from headrace.compiler.ir import Block, Buffer
from headrace.compiler.schedule import Kernel, used_by
from headrace.compiler.storage import Homes

LINE = 64


def padded(buffer: Buffer, elements: Index) -> Index:
    """Bytes, in whole cache lines."""
    return ceil_div(elements * buffer.dtype.size, LINE) * LINE


def _largest(sizes: Iterable[Index]) -> Index:
    return reduce(greatest, dict.fromkeys([0, *sizes]))


@dataclass
class Layout:
    """The arena: a line for a failed check's witness, the buffers, and each thread's scratch."""

    offsets: dict[Buffer, Index]
    scratch_start: Index
    scratch_bytes: Index

    def total(self, threads: int) -> Index:
        return self.scratch_start + self.scratch_bytes * threads


def lay_out(block: Block, homes: Homes, external: set[Buffer]) -> Layout:
    kernels = [step for step in ir.all_steps(block) if isinstance(step, Kernel)]
    elsewhere = external.union(*(kernel.scratch for kernel in kernels))
    births, deaths = defaultdict(list), defaultdict(list)
    for buffer, (first, last) in _lifetimes(block, homes).items():
        if buffer not in elsewhere:
            births[first].append(buffer)
            deaths[last].append(buffer)

    # Buffers take turns in slots. The most recently freed one that fits is still in cache.
    slots: list[list[Index]] = []
    slot_of: dict[Buffer, int] = {}
    free: list[int] = []
    for time in sorted({*births, *deaths}):
        for buffer in births[time]:
            size = padded(buffer, buffer.size)
            fits = (slot for slot in reversed(free) if _suits(size, slots[slot][0]))
            slot_of[buffer] = slot = next(fits, len(slots))
            if slot == len(slots):
                slots.append([])
            else:
                free.remove(slot)
            slots[slot].append(size)
        free += [slot_of[buffer] for buffer in deaths[time]]

    starts: list[Index] = [LINE]
    for sizes in slots:
        starts.append(starts[-1] + _largest(sizes))
    scratch = (sum(padded(*item) for item in kernel.scratch.items()) for kernel in kernels)
    return Layout({b: starts[slot] for b, slot in slot_of.items()}, starts[-1], _largest(scratch))


def _suits(size: Index, slot: Index) -> bool:
    if isinstance(size, int) and isinstance(slot, int):
        return size <= slot <= 4 * size
    return size == slot


def _lifetimes(block: Block, homes: Homes) -> dict[Buffer, tuple[int, int]]:
    """First and last use. What enters a loop lives until the loop ends."""
    spans: dict[Buffer, tuple[int, int]] = {}
    clock = 0

    def use(buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            spans[buffer] = spans.get(buffer, (clock,))[0], clock

    def visit(block: Block) -> set[Buffer]:
        nonlocal clock
        used: set[Buffer] = set()
        for step in block.steps:
            clock += 1
            began, own = clock, used_by(step, homes)
            if isinstance(step, ir.Loop):
                use(map(homes.of, step.results))
                inside = visit(step.blocks[0])
                use(own)
                inside |= visit(step.blocks[1])
                use(buffer for buffer in inside.union(own) if spans[buffer][0] <= began)
                used |= inside
            else:
                use(own)
                if isinstance(step, ir.Branch):
                    used = used.union(*map(visit, step.blocks))
            used.update(own)
        return used

    visit(block)
    return spans
