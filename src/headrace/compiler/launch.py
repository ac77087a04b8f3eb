"""Calls a region at one set of run-time sizes. Every compiled call comes through here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from operator import call
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from headrace.compiler.allocation import POOLED_FROM, allocate
from headrace.compiler.index import Atom, Index, substitute
from headrace.compiler.llvm.entry import STRIDED
from headrace.compiler.sizes import evaluated
from headrace.compiler.timing import Timer
from headrace.core.profiling import Profile
from headrace.core.spec import Array

if TYPE_CHECKING:
    from headrace.compiler.region import Region

# Arenas that no call is using. All regions share them, so their memory is warm.
_arenas: list[Array] = []
_MOST_IDLE_ARENA_BYTES = 1 << 30
NO_MEMORY = np.empty(0, np.uint8)


class Prepared(NamedTuple):
    """What a region's prologue has made, or is about to make, of these versions of variables."""

    versions: list[int] | None
    memory: Array


UNPREPARED = Prepared(None, NO_MEMORY)


class Launch:
    def __init__(self, region: Region, values: dict[Atom, Index]) -> None:
        self.region, self.values = region, values
        self._sizes = np.array(
            [values.get(symbol, 0) for symbol in region.guards.example], np.int64
        )
        self._arena_bytes = evaluated(region.native.arena_bytes, values)
        self._most_idle_bytes = max(_MOST_IDLE_ARENA_BYTES, 2 * self._arena_bytes)
        self._entry = region.native.call
        self._allocators: list[Callable[[], Array]] = []
        for buffer in region.results:
            shape = tuple(substitute(size, values) for size in buffer.dims)
            small = substitute(buffer.size, values) * buffer.dtype.size < POOLED_FROM
            make = np.empty if small else allocate
            self._allocators.append(partial(make, shape, buffer.dtype.numpy))

    def run(
        self, values: Sequence[Any], held: Sequence[Array] = (), prepared: Prepared = UNPREPARED
    ) -> Sequence[Array]:
        """`held` and `prepared` are what the region's `gather` gives, if it is not simple."""
        region, results = self.region, [*map(call, self._allocators)]
        arena = _take_arena(self._arena_bytes) if self._arena_bytes else NO_MEMORY
        inputs = region.inputs_among(values)
        arrays = (arena, self._sizes, prepared.memory, *inputs, *region.constants, *held, *results)
        status = self._timed(arrays) if Profile.running else self._entry(arrays, NO_MEMORY)
        if status == STRIDED:
            dense = [array if array.flags.c_contiguous else _dense(array) for array in inputs]
            status = self._timed((*arrays[:3], *dense, *arrays[3 + len(dense) :]))
        if prepared is not region.prepared:
            prepared.memory[:4] = 1
            region.prepared = prepared
        witness = int(arena[:8].view(np.int64)[0]) if status else 0
        if arena is not NO_MEMORY and len(arena) <= self._most_idle_bytes:
            _arenas.append(arena)
        if status:
            raise region.checks[status - 1].failure(witness, self.values)
        return results if region.is_plain else region.finish(values, results)

    def _timed(self, arrays: tuple[Array, ...]) -> int:
        if (profile := Profile.running) is None:
            return self._entry(arrays, NO_MEMORY)
        return self._timer.call(profile, partial(self._entry, arrays))

    @cached_property
    def _timer(self) -> Timer:
        return Timer(self.region.native.sites, self.region.sources, self.values)


def _take_arena(size: int) -> Array:
    try:
        arena = _arenas.pop()
    except IndexError:
        arena = NO_MEMORY
    return arena if len(arena) >= size else allocate((max(size, POOLED_FROM),), NO_MEMORY.dtype)


def _dense(array: Array) -> Array:
    copy = allocate(array.shape, array.dtype)
    np.copyto(copy, array)
    return copy
