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
from headrace.compiler.ir import Block, Buffer, Store
from headrace.compiler.loops import with_more_rows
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
    """Adds the member to a kernel, by moving either the one up or the other down."""

    def may_pass(stores: list[Store], step: Any) -> bool:
        mine = list(map(homes.touched_by, stores))
        if isinstance(step, ir.Check):
            # Until a check has passed, the caller's buffers stay as they are.
            return not any(own[0] in external or own[0] is homes.of(step.witness) for own in mine)
        if isinstance(step, ir.Control):
            return False
        theirs = list(map(homes.touched_by, step.stores))
        return not any(a[0] in b or b[0] in a for a in mine for b in theirs)

    places = range(len(steps))[-_LOOK_BACK:]
    blocked = next((n for n in reversed(places) if not may_pass([store_of(member)], steps[n])), -1)
    for place in places:
        if not isinstance(kernel := steps[place], Bands):
            continue
        sinks = place < blocked
        if sinks and (is_tiny(member) or may_pass([store_of(member)], kernel)):
            continue
        if sinks and not all(may_pass(kernel.stores, step) for step in steps[place + 1 :]):
            continue
        if (both := joined(kernel, member, homes)) is not None:
            steps[place] = both
            if sinks:
                steps.append(steps.pop(place))
            return True
    return False


def _finished(step: Any) -> Iterator[Any]:
    """A contraction alone has better tasks than bands. In bands, all share its packed panels."""
    if not isinstance(step, Bands):
        yield step
    elif len(step.members) == 1 and isinstance(step.members[0], Contraction):
        yield step.members[0]
    elif len(step.members) == 1 and step.rows != 1 and (finer := with_more_rows(step.stores[0])):
        yield Bands.of([finer], outer_extent(finer))
    else:
        for place, member in enumerate(step.members):
            if isinstance(member, Contraction) and shares_panels(member):
                swept = nominal(member.height) * nominal(step.band) // nominal(step.rows)
                step.members[place] = member = member.tiled(max(swept, 1), threads=1)
                if member.packed:
                    packing, step.members[place] = column_packing(member)
                    yield packing
        yield step
