"""Lays out a region's temporary buffers in one arena, as a function of the run-time sizes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import Any

from headrace.compiler import ir
from headrace.compiler.index import Index, ceil_div, greatest, nominal
from headrace.compiler.ir import Block, Buffer
from headrace.compiler.schedule import Kernel, used_by
from headrace.compiler.storage import Homes
from headrace.core import dtypes

LINE = 64
# The first word of the prepared memory. While it is 0, a call begins with the prologue.
IS_PREPARED = Buffer(dtypes.int32, (), "IsPrepared")


def padded(buffer: Buffer, elements: Index) -> Index:
    """Bytes, in whole cache lines."""
    return ceil_div(elements * buffer.dtype.size, LINE) * LINE


def _largest(sizes: Iterable[Index]) -> Index:
    return reduce(greatest, dict.fromkeys([0, *sizes]))


@dataclass
class Layout:
    """The arena: a line for a failed check's witness, the buffers, and each thread's scratch.

    What the prologue leaves for later calls lies apart, in the prepared memory.
    """

    offsets: dict[Buffer, Index]
    scratch_start: Index
    scratch_bytes: Index
    prepared: dict[Buffer, int]
    prepared_bytes: int
    prepared_from: set[Buffer]

    def total(self, threads: int) -> Index:
        return self.scratch_start + self.scratch_bytes * threads


def lay_out(block: Block, homes: Homes, external: set[Buffer]) -> Layout:
    kernels = [step for step in ir.all_steps(block) if isinstance(step, Kernel)]
    used_early, kept = _prologue_buffers(block, homes, external)
    ends = [0, *accumulate(nominal(padded(buffer, buffer.size)) for buffer in kept)]
    elsewhere = external.union(kept, *(kernel.scratch for kernel in kernels))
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

    is_checked = any(isinstance(step, ir.Check) for step in ir.all_steps(block))
    starts: list[Index] = [LINE * is_checked]
    for sizes in slots:
        starts.append(starts[-1] + _largest(sizes))
    scratch = (sum(padded(*item) for item in kernel.scratch.items()) for kernel in kernels)
    offsets = {buffer: starts[slot] for buffer, slot in slot_of.items()}
    prepared = dict(zip(kept, ends, strict=False))
    return Layout(offsets, starts[-1], _largest(scratch), prepared, ends[-1], used_early)


def _prologue_buffers(
    block: Block, homes: Homes, external: set[Buffer]
) -> tuple[set[Buffer], list[Buffer]]:
    """All that the prologue uses, and those of its buffers that have to outlive it."""

    def used(steps: list[Any]) -> dict[Buffer, None]:
        return {b: None for step in ir.all_steps(Block(steps)) for b in used_by(step, homes)}

    if not block.steps or getattr(block.steps[0], "selector", None) is not IS_PREPARED:
        return set(), []
    early, late = used(block.steps[:1]), used(block.steps[1:]) | {IS_PREPARED: None}
    return set(early), [buffer for buffer in early if buffer in late and buffer not in external]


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
