"""Moves work out of the loops that would repeat it, and plans contractions on the way.

The calls of a region count as its outermost loop. What depends only on constants and on variables
that it does not assign moves to a prologue, whose results are kept until such a variable changes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from headrace.compiler import ir
from headrace.compiler.contraction import Contraction, as_contraction
from headrace.compiler.index import Symbol, atoms_in, nominal
from headrace.compiler.ir import Block, Buffer, Store
from headrace.compiler.packing import column_packing, row_packing
from headrace.compiler.storage import Homes
from headrace.compiler.target import Target

# What one region's prologue may write in all.
MOST_PREPARED_BYTES = 512 << 20
# With more rows than this, packing on each call costs too little to spend memory on.
_MOST_ROWS = 1024


@dataclass(eq=False)
class _Loop:
    """What changes from one turn to the next, and the steps before the first."""

    changing: set[Buffer]
    before: list[Any] = field(default_factory=list)


def hoist(
    block: Block, homes: Homes, target: Target, external: Sequence[Buffer], steady: set[Buffer]
) -> tuple[Block, Block]:
    """The prologue and the rest. `steady` are those of the external buffers that seldom change."""
    hoister = _Hoister(block, homes, target, external)
    calls = hoister.calls
    calls.changing.update(hoister.writers, hoister.external - steady)
    rest = hoister.visit(block, [calls])
    return Block(calls.before), rest


class _Hoister:
    def __init__(
        self, block: Block, homes: Homes, target: Target, external: Sequence[Buffer]
    ) -> None:
        self.homes, self.target = homes, target
        self.writers = self._written(block)
        self.external = set(external)
        self.calls, self.room = _Loop(set()), MOST_PREPARED_BYTES

    def _written(self, block: Block) -> Counter[Buffer]:
        stores = (step for step in ir.all_steps(block) if isinstance(step, Store))
        return Counter(self.homes.of(store.buffer) for store in stores)

    def visit(self, block: Block, loops: list[_Loop]) -> Block:
        """`loops` are those that a step of this block may leave, outermost first."""
        steps: list[Any] = []
        for step in block.steps:
            if isinstance(step, ir.Loop):
                inner = [*loops, _Loop(set(self._written(Block([step]))), steps)]
                step = replace(step, blocks=tuple(self.visit(b, inner) for b in step.blocks))
            elif isinstance(step, ir.Branch):
                step = replace(step, blocks=tuple(self.visit(b, []) for b in step.blocks))
            elif isinstance(step, Store):
                plan = as_contraction(step, self.target)
                step = (plan and self._planned(plan, loops, steps)) or step
                if self._moved(step, loops):
                    continue
            steps.append(step)
        return Block(steps)

    def _planned(self, plan: Contraction, loops: list[_Loop], steps: list[Any]) -> Any:
        """The plan, once the operands that are worth it have been packed; None to do without."""
        is_scattered = plan.packed or plan.panels != 1
        if is_scattered and (nominal(plan.height) <= _MOST_ROWS or plan.batches):
            packing, prepacked = column_packing(plan)
            if self._moved(packing, loops):
                plan = prepacked
        if not plan.rows:
            return plan if plan.prepacked else None
        if found := row_packing(plan):
            rows, plan = found
            if not self._moved(rows, loops):
                for loop in loops:
                    loop.changing.add(rows.buffer)
                steps.append(rows)
        return plan

    def _moved(self, step: Any, loops: list[_Loop]) -> bool:
        """Puts the step before the outermost loop that it can leave, if there is one."""
        store: Store = getattr(step, "store", step)
        home = self.homes.of(store.buffer)
        if self.writers[home] > 1 or home in self.external or store.combine:
            return False
        sources = set(map(self.homes.of, ir.reads(store)))
        left = [loop for loop in loops if loop.changing.isdisjoint(sources)]
        if left and left[0] is self.calls and not self._has_room(store):
            del left[0]
        if not left:
            return False
        left[0].before.append(step)
        for loop in loops:
            (loop.changing.discard if loop in left else loop.changing.add)(home)
        return True

    def _has_room(self, store: Store) -> bool:
        """Takes the memory for a result of the prologue, whose sizes must all be static."""
        indices = (store.buffer.size, *store.indices, *(loop.extent for loop in store.all_ranges))
        if any(isinstance(atom, Symbol) for index in indices for atom in atoms_in(index)):
            return False
        needed = _bytes(store.buffer)
        # A large result of small sources, such as a mask, is made as quickly as it is read.
        if needed > self.room or needed > 8 * sum(map(_bytes, ir.reads(store))):
            return False
        self.room -= needed
        return True


def _bytes(buffer: Buffer) -> int:
    return nominal(buffer.size) * buffer.dtype.size
