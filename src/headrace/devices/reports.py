"""Turns a profile into a table, and into the trace files of Perfetto and of TensorBoard."""

from __future__ import annotations

import gzip
import io
import json
import os
import timeit
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from headrace.core import dtypes
from headrace.core.profiling import MOST_EVENTS, Activity, Event, Profile, Total
from headrace.core.registry import OPS
from headrace.core.state import using_stack
from headrace.core.tensor import EagerTensor
from headrace.formats.protos import message_class

_KINDS = {
    "kernel": "kernels",
    "host op": "host ops",
    "eager op": "eager ops and calls",
    "tracing": "tracing",
    "compiling": "compiling",
}


class Peak(NamedTuple):
    """Operations and bytes in a nanosecond, which is GFLOP/s and GB/s."""

    flops: float
    bytes: float


@cache
def peak() -> Peak:
    """The best that all threads reach on a float32 product in cache, and on a sum out of it."""

    def nanoseconds(run: Callable[[], object]) -> float:
        return min(timeit.repeat(run, number=1, repeat=6)) * 1e9

    tall, square, long = (
        EagerTensor(np.ones(shape, np.float32), dtypes.float32)
        for shape in ((12288, 192), (192, 192), (1 << 24,))
    )
    with using_stack():
        product = nanoseconds(lambda: OPS["MatMul"](tall, square))
        total = nanoseconds(lambda: OPS["Neg"](long))
    return Peak(2 * tall._array.size * 192 / product, 2 * long._array.nbytes / total)


def show(profile: Profile, console: Console, rows: int) -> None:
    """Prints the time of each kind of activity, and then the costliest activities."""
    totals = {a: total for a, total in profile.totals.items() if a.kind in _KINDS}
    wall = max(profile.end - profile.start, 1)
    by_kind: Counter[str] = Counter()
    for activity, total in totals.items():
        by_kind[_KINDS[activity.kind]] += total.nanoseconds
    by_kind["the program's own Python, and waiting"] = max(wall - by_kind.total(), 0)
    kinds = Table("Time in", *_numbers("ms", "Share"), box=box.SIMPLE_HEAD)
    for kind, spent in by_kind.most_common():
        kinds.add_row(kind, f"{spent / 1e6:,.1f}", f"{spent / wall:.0%}")
    console.print(kinds)

    names = [Column(name, overflow="fold") for name in ("Kind", "Ops", "Line")]
    figures = _numbers("Calls", "ms", "GFLOP/s", "GB/s")
    table = Table(*names, *figures, box=box.SIMPLE_HEAD, collapse_padding=True)
    for activity, total in sorted(totals.items(), key=lambda item: -item[1].nanoseconds)[:rows]:
        texts = activity.kind, activity.name, _line(activity, short=True), *_figures(total)
        table.add_row(*(Text("".join(filter(str.isprintable, text))) for text in texts))
    console.print(table)
    if "kernels" in by_kind:
        console.print(
            f"Percentages are of this machine's measured peak: {peak().flops:.0f} GFLOP/s in "
            f"float32, and {peak().bytes:.0f} GB/s from main memory. Caches are faster.",
            highlight=False,
        )
    if len(profile.events) >= MOST_EVENTS:
        console.print(f"The trace ends after {MOST_EVENTS:,} events. The totals are complete.")


def summary(profile: Profile) -> str:
    show(profile, Console(file=(text := io.StringIO()), width=160), rows=200)
    return text.getvalue()


def _numbers(*headers: str) -> list[Column]:
    return [Column(header, justify="right", no_wrap=True) for header in headers]


def _figures(total: Total) -> list[str]:
    def rate(work: int, field: str) -> str:
        if not work:
            return ""
        speed = work / max(total.nanoseconds, 1)
        return f"{speed:.0f} {speed / getattr(peak(), field):4.0%}"

    spent = f"{total.nanoseconds / 1e6:,.2f}"
    return [f"{total.calls:,}", spent, rate(total.flops, "flops"), rate(total.bytes, "bytes")]


def _line(activity: Activity, short: bool = False) -> str:
    if activity.place is None:
        return ""
    file, line, _ = activity.place
    return f"{os.path.basename(file) if short else file}:{line}"


def _name(event: Event) -> str:
    return event.activity.name or event.activity.kind


def _details(event: Event) -> dict[str, Any]:
    return {"line": _line(event.activity), **(event.details or {})}


def trace(profile: Profile) -> bytes:
    events = [
        {
            "name": _name(event),
            "cat": event.activity.kind,
            "ph": "X",
            "pid": os.getpid(),
            "tid": event.thread,
            "ts": (event.start - profile.start) / 1000,
            "dur": (event.end - event.start) / 1000,
            "args": _details(event),
        }
        for event in profile.events
    ]
    return gzip.compress(json.dumps({"traceEvents": events}, default=str).encode(), 1)


def xplane(profile: Profile, host: str) -> bytes:
    space = message_class("profile", "XSpace")(hostnames=[host])
    plane = space.planes.add(name="/host:CPU")
    lines = {thread: plane.lines.add(id=thread) for thread in {e.thread for e in profile.events}}

    @cache
    def number_of(name: str, table: str) -> int:
        entries = getattr(plane, table)
        number = len(entries) + 1
        entries[number].id, entries[number].name = number, name
        return number

    for event in profile.events:
        stats = (
            lines[event.thread]
            .events.add(
                metadata_id=number_of(_name(event), "event_metadata"),
                offset_ps=1000 * max(event.start - profile.start, 0),
                duration_ps=1000 * (event.end - max(event.start, profile.start)),
            )
            .stats
        )
        for key, value in _details(event).items():
            stats.add(metadata_id=number_of(key, "stat_metadata"), str_value=str(value))
    return space.SerializeToString()
