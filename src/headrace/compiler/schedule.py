"""Groups stores and contractions into kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from headrace.compiler import ir
from headrace.compiler.bands import (
    Bands,
    Member,
    is_tiny,
    joined,
    outer_extent,
    shares_panels,
    stays_in_row,
    store_of,
)
from headrace.compiler.contraction import Contraction
from headrace.compiler.index import nominal
from headrace.compiler.ir import Block, Buffer
from headrace.compiler.packing import Packing, column_packing
from headrace.compiler.storage import Homes

Kernel = Bands | Contraction | Packing

# A store may join an earlier kernel, if it has nothing to do with the steps that lie between.
_LOOK_BACK = 32


def schedule(block: Block, homes: Homes, external: set[Buffer]) -> Block:
    """Replaces the stores by kernels."""
    grouped = _grouped(block, homes, external)
    users = Counter(buffer for step in ir.all_steps(grouped) for buffer in used_by(step, homes))
    users.update([*external, *homes.values()])
    for step in ir.all_steps(grouped):
        if isinstance(step, Bands) and step.tasks != 1:
            written = dict.fromkeys(homes.of(store.buffer) for store in step.stores)
            step.local = [
                buffer
                for buffer in written
                if users[buffer] == 1 and stays_in_row(step.stores, buffer, step.rows, homes)
            ]
    return grouped


def used_by(step: Kernel | ir.Check | ir.Control, homes: Homes) -> list[Buffer]:
    """The homes that a scheduled step itself reads or writes."""
    if isinstance(step, Kernel):
        return list(dict.fromkeys(b for store in step.stores for b in homes.touched_by(store)))
    return [homes.of(step.witness if isinstance(step, ir.Check) else step.selector)]


def _grouped(block: Block, homes: Homes, external: set[Buffer]) -> Block:
    steps: list[Any] = []
    for step in block.steps:
        if isinstance(step, ir.Control):
            blocks = tuple(_grouped(inner, homes, external) for inner in step.blocks)
            steps.append(replace(step, blocks=blocks))
        elif not isinstance(step, Member):
            steps.append(step)
        elif not _join(steps, step, homes, external):
            steps.append(Bands.of([step], 1 if is_tiny(step) else outer_extent(step)))
    return Block([kernel for step in steps for kernel in _finished(step)])


def _join(steps: list[Any], member: Member, homes: Homes, external: set[Buffer]) -> bool:
    """Adds the member to the earliest kernel that it can reach and that will have it."""
    touched, places = homes.touched_by(store_of(member)), []
    for place in reversed(range(len(steps))[-_LOOK_BACK:]):
        step = steps[place]
        # Until a check has passed, the caller's buffers stay as they are.
        if isinstance(step, ir.Check) and touched[0] not in external:
            if homes.of(step.witness) is touched[0]:
                break
            continue
        if not isinstance(step, Bands):
            break
        places.append(place)
        others = [homes.touched_by(store) for store in step.stores]
        if any(touched[0] in theirs or theirs[0] in touched for theirs in others):
            break
    for place in reversed(places):
        if (both := joined(steps[place], member, homes)) is not None:
            steps[place] = both
            return True
    return False


def _finished(step: Any) -> Iterator[Any]:
    """A contraction alone has better tasks than bands. In bands, all share its packed panels."""
    if not isinstance(step, Bands):
        yield step
    elif len(step.members) == 1 and isinstance(step.members[0], Contraction):
        yield step.members[0]
    else:
        for place, member in enumerate(step.members):
            if isinstance(member, Contraction) and shares_panels(member):
                swept = nominal(member.height) * nominal(step.band) // nominal(step.rows)
                step.members[place] = member = member.tiled(max(swept, 1), threads=1)
                if member.packed:
                    packing, step.members[place] = column_packing(member)
                    yield packing
        yield step
