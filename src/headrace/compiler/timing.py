"""Tells a profiler what each kernel of a call did, and how long it took."""

from __future__ import annotations

import ctypes
import itertools
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from headrace.compiler import ir
from headrace.compiler.contraction import Contraction
from headrace.compiler.index import Binding, Index, least, nominal
from headrace.compiler.llvm import jit
from headrace.compiler.packing import Packing
from headrace.compiler.schedule import Kernel
from headrace.compiler.sizes import evaluated
from headrace.core.profiling import Activity, Profile, Total
from headrace.core.source import Place, user_place

_HEADER, _MOST_EVENTS_A_CALL = 5, 4096


class Source(NamedTuple):
    """An op of the user's graph."""

    type: str
    place: Place | None


class Site(NamedTuple):
    """One launch of a kernel: the numbers of its Sources, and expressions for its work."""

    sources: list[int]
    flops: str
    bytes: str


def site_of(kernel: Kernel) -> Site:
    """The costliest store's sources come first. Bytes count each buffer once, and no local one."""
    members: Sequence[Any] = getattr(kernel, "members", [kernel])
    flops: Index = 0
    for member in members:
        if isinstance(member, Contraction):
            flops += 2 * member.store.turns
        elif not isinstance(member, Packing):
            arithmetic = [
                n for n in member.nodes if isinstance(n, ir.Apply) and n.dtype.is_floating
            ]
            flops += member.turns * sum(1 + (n.primitive in ("muladd", "fma")) for n in arithmetic)
    touched = {
        buffer: least(buffer.size, store.turns)
        for store in kernel.stores
        for buffer in (store.buffer, *ir.reads(store))
        if buffer not in kernel.scratch
    }
    stores = sorted(kernel.stores, key=lambda store: -nominal(store.work))
    sources = dict.fromkeys(source for store in stores for source in store.sources)
    moved = sum(elements * buffer.dtype.size for buffer, elements in touched.items())
    return Site(list(sources), repr(flops), repr(moved))


@cache
def _clock() -> Any:
    library = jit.load(Path(jit.__file__).with_name("clock.ll").read_text(), ["mark", "clock"])
    ctypes.c_int32.from_address(library["clock"]).value = time.CLOCK_MONOTONIC
    return library


class Timer:
    """Times the calls of one region at one set of sizes."""

    def __init__(self, sites: Sequence[Site], sources: Sequence[Source], sizes: Binding) -> None:
        self._kernels = []
        for numbers, flops, moved in sites:
            ops = [sources[number] for number in numbers]
            name = ", ".join(dict.fromkeys(op.type for op in ops)) or "copy"
            activity = Activity("kernel", name, ops[0].place if ops else None)
            self._kernels.append((activity, evaluated(flops, sizes), evaluated(moved, sizes)))

    def call(self, profile: Profile, run: Callable[[Any], int]) -> int:
        """`run` passes its argument to the entry as the log that clock.ll describes."""
        log = np.zeros(_HEADER + 2 * (len(self._kernels) + 1), np.int64)
        events = np.empty((_MOST_EVENTS_A_CALL, 2), np.int64)
        log[:_HEADER] = _clock()["mark"], 0, 0, len(events), events.ctypes.data
        status = run(log)
        # An op that is compiled alone serves every line that calls it.
        caller = user_place()
        activities = [a if a.place else a._replace(place=caller) for a, _, _ in self._kernels]
        totals = log[_HEADER + 2 :].reshape(-1, 2).tolist()
        for activity, (_, flops, moved), (calls, spent) in zip(
            activities, self._kernels, totals, strict=True
        ):
            if calls:
                profile.count(activity, Total(calls, spent, calls * flops, calls * moved))
        for (number, start), (_, end) in itertools.pairwise(
            events[: len(events) - log[3]].tolist()
        ):
            if number:
                profile.mark(activities[number - 1], start, end)
        return status
