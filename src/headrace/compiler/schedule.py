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
    order = _Order(homes, external)
    for step in block.steps:
        if isinstance(step, ir.Control):
            blocks = tuple(_grouped(inner, homes, external) for inner in step.blocks)
            order.steps.append(replace(step, blocks=blocks))
        elif isinstance(step, Member):
            order.add(step)
        else:
            order.steps.append(step)
    return Block([kernel for step in order.steps for kernel in _finished(step)])


class _Order:
    """The steps of a block so far. A store or kernel may move past those that it is free of."""

    def __init__(self, homes: Homes, external: set[Buffer]) -> None:
        self.homes, self.external = homes, external
        self.steps: list[Any] = []

    def add(self, member: Member) -> None:
        """Gives the member to a kernel if it can, by moving either the one up or the other down."""
        steps, mine = self.steps, [store_of(member)]
        places = range(len(steps))[-_LOOK_BACK:]
        blocked = next((n for n in reversed(places) if not self._is_free(mine, steps[n])), -1)
        for place in places:
            sinks = place < blocked
            if not isinstance(steps[place], Bands) or (sinks and is_tiny(member)):
                continue
            if sinks and (self._is_free(mine, steps[place]) or not self._sinks(place, len(steps))):
                continue
            if (both := joined(steps[place], member, self.homes)) is not None:
                steps[place] = both
                if sinks:
                    steps.append(steps.pop(place))
                if isinstance(member, Contraction):
                    self._draw_in_operand(len(steps) - 1 if sinks else place, member)
                return
        steps.append(Bands.of([member], 1 if is_tiny(member) else outer_extent(member)))

    def _draw_in_operand(self, place: int, plan: Contraction) -> None:
        """A contraction has joined the kernel of one operand. The other's may be a lone store."""
        for earlier in range(place)[-_LOOK_BACK:]:
            match self.steps[earlier]:
                case Bands(members=[Store() as store]) if store.buffer in ir.reads(plan.store):
                    both = joined(self.steps[place], store, self.homes, first=True)
                    if both is not None and self._sinks(earlier, place):
                        self.steps[place] = both
                        del self.steps[earlier]
                        return

    def _sinks(self, place: int, end: int) -> bool:
        stores = self.steps[place].stores
        return all(self._is_free(stores, step) for step in self.steps[place + 1 : end])

    def _is_free(self, stores: list[Store], step: Any) -> bool:
        mine = list(map(self.homes.touched_by, stores))
        if isinstance(step, ir.Check):
            # Until a check has passed, the caller's buffers stay as they are.
            witness = self.homes.of(step.witness)
            return not any(own[0] in self.external or own[0] is witness for own in mine)
        if isinstance(step, ir.Control):
            return False
        theirs = list(map(self.homes.touched_by, step.stores))
        return not any(a[0] in b or b[0] in a for a in mine for b in theirs)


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
