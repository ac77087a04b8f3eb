"""Turns a profile into a table, and into a trace file in the JSON format that Perfetto opens."""

from __future__ import annotations

import gzip
import io
import json
import os
import timeit
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from headrace.core import dtypes
from headrace.core.profiling import MOST_EVENTS, Activity, Profile, Total
from headrace.core.registry import OPS
from headrace.core.state import using_stack
from headrace.core.tensor import EagerTensor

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


def trace(profile: Profile) -> bytes:
    events = [
        {
            "name": event.activity.name or event.activity.kind,
            "cat": event.activity.kind,
            "ph": "X",
            "pid": os.getpid(),
            "tid": event.thread,
            "ts": (event.start - profile.start) / 1000,
            "dur": (event.end - event.start) / 1000,
            "args": {"line": _line(event.activity), **(event.details or {})},
        }
        for event in profile.events
    ]
    return gzip.compress(json.dumps({"traceEvents": events}, default=str).encode(), 1)
