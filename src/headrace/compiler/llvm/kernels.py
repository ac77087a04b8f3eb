"""Emits a kernel: `void kernel(arguments, first task, end task, this thread's scratch)`."""

from __future__ import annotations

import math
from typing import NamedTuple

from headrace.compiler.bands import Bands, outer_extent
from headrace.compiler.contraction import Contraction
from headrace.compiler.index import Atom, Index, least
from headrace.compiler.ir import Buffer, Store
from headrace.compiler.llvm import tiles
from headrace.compiler.llvm.builder import Value
from headrace.compiler.llvm.nests import emit_store
from headrace.compiler.llvm.points import Frame
from headrace.compiler.llvm.primitives import stored_as
from headrace.compiler.memory import padded
from headrace.compiler.packing import Packing
from headrace.compiler.schedule import Kernel
from headrace.compiler.target import Target

_FIRST, _END = Value("%first", "i64"), Value("%end", "i64")


class Emitted(NamedTuple):
    """The text depends on the kernel's structure alone, so equal kernels are compiled once."""

    text: str
    arguments: list[Buffer | Atom]


def emit_kernel(kernel: Kernel, target: Target) -> Emitted:
    frame = Frame()
    start: Index = 0
    for buffer, elements in kernel.scratch.items():
        frame.pointers[buffer] = frame.b.offset(Value("%scratch", "ptr"), frame.scalar(start))
        start += padded(buffer, elements)
    scratch = dict(frame.pointers)
    if isinstance(kernel, Contraction):
        frame.b.loop(_FIRST, _END, 1, lambda task: tiles.emit_task(frame, kernel, task))
    elif isinstance(kernel, Packing):
        frame.b.loop(_FIRST, _END, 1, lambda task: tiles.emit_packing(frame, kernel, task))
    elif kernel.tasks == 1 and all(isinstance(member, Store) for member in kernel.members):
        for store in kernel.stores:
            emit_store(frame, store, target)
    else:
        frame.b.loop(_FIRST, _END, 1, lambda task: _band(frame, kernel, task, scratch, target))
    header = "define void @kernel(ptr %arguments, i64 %first, i64 %end, ptr %scratch)"
    return Emitted(frame.b.module(header, "ret void"), frame.arguments)


def _band(
    frame: Frame, kernel: Bands, task: Value, scratch: dict[Buffer, Value], target: Target
) -> None:
    rows, band = kernel.rows, kernel.band
    first = frame.named(task, kernel.tasks) * band
    last = least(first + band, rows)
    for buffer in kernel.local:
        # Stores address a local buffer as if it were whole, so its band is moved under them.
        back = frame.scalar(-first * (buffer.size // rows))
        frame.pointers[buffer] = frame.b.offset(scratch[buffer], back, stored_as(buffer.dtype))
    for member in kernel.members:
        turns = outer_extent(member) // rows
        sizes = [size for size in (band * turns, rows * turns) if isinstance(size, int)]
        grain = math.gcd(*sizes) if len(sizes) == 2 else 1
        if isinstance(member, Contraction):
            tiles.emit_band(frame, member, first * turns, last * turns, grain)
        else:
            limits = frame.scalar(first * turns), frame.scalar(last * turns), grain
            emit_store(frame, member, target, limits)
