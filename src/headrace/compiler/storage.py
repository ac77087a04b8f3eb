"""Lets updates happen in place where nothing still needs the old contents, and copies elsewhere."""

from __future__ import annotations

from dataclasses import replace

from headrace.compiler import ir
from headrace.compiler.ir import Block, Buffer, Store


class Homes(dict[Buffer, Buffer]):
    """Maps a buffer to the one whose memory it uses."""

    def __init__(self) -> None:
        self._touched: dict[Store, list[Buffer]] = {}

    def of(self, buffer: Buffer) -> Buffer:
        home = buffer
        while home in self:
            home = self[home]
        while buffer is not home:
            self[buffer], buffer = home, self[buffer]
        return home

    def touched_by(self, store: Store) -> list[Buffer]:
        """The home that the store writes, and then the others that it reads. Homes are final."""
        if store not in self._touched:
            buffers = store.buffer, *ir.reads(store)
            self._touched[store] = list(dict.fromkeys(map(self.of, buffers)))
        return self._touched[store]


def share(block: Block, homes: Homes, durable: frozenset[Buffer] = frozenset()) -> Block:
    """Turns bases and updates into shared homes or copies.

    The `durable` buffers must stay as they are until no check can restart the region.
    """
    steps = block.steps
    written: dict[Buffer, int] = {}
    last_read: dict[Buffer, int] = {}
    last_restart = -1
    for time, step in enumerate(steps):
        for buffer in ir.writes(step):
            written.setdefault(buffer, time)
        last_read |= dict.fromkeys(ir.reads(step), time)
        inside = ir.all_steps(Block([step]))
        if any(isinstance(inner, ir.Check) and inner.restarts for inner in inside):
            last_restart = time
    # Copying a base happens just before the first write. The latest heir may take its memory.
    heirs = {buffer.base: buffer for buffer in written if buffer.base}
    finals = set(block.updates.values())

    def dead_by(old: Buffer, new: Buffer) -> bool:
        """Whether `new` may be written over `old`."""
        time, heir = written[new], heirs.get(old)
        if heir and heir is not new and written[heir] >= time:
            return False
        if old in durable and time <= last_restart:
            return False
        read = last_read.get(old, -1)
        return read < time or (read == time and _reads_only_own_element(steps[time], old))

    inherits = {
        new: old
        for old, new in heirs.items()
        if old in written and old not in finals and dead_by(old, new)
    }
    homes.update({old: new for new, old in inherits.items()})
    copied_back = []
    for state, final in block.updates.items():
        first = final
        while first in inherits:
            first = inherits[first]
        if dead_by(state, first):
            homes[final] = state
        else:
            copied_back.append(ir.copy(state, final))

    shared = []
    for time, step in enumerate(steps):
        for buffer in ir.writes(step):
            base = buffer.base
            if base and written[buffer] == time and homes.of(base) is not homes.of(buffer):
                shared.append(ir.copy(buffer, base))
        if isinstance(step, ir.Control):
            step = replace(step, blocks=tuple(share(inner, homes) for inner in step.blocks))
        shared.append(step)
    return Block(shared + copied_back)


def _reads_only_own_element(step: object, old: Buffer) -> bool:
    """Whether the step writes its whole buffer, and reads `old` only where it is about to write."""
    if not isinstance(step, Store) or step.buffer.base or step.buffer.size != old.size:
        return False
    if step.unrolled:
        return False
    if step.reduction and any(
        isinstance(node, ir.Load) and node.buffer is old for node in ir.walk(step.reduction)
    ):
        return False
    return all(load.position == step.position for load in step.loads if load.buffer is old)
