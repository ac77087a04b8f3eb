"""Emits a kernel: `void kernel(arguments, first task, end task, this thread's scratch)`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from headrace.compiler import ir
from headrace.compiler.contraction import Contraction
from headrace.compiler.index import Atom, Index, Range, flatten, least, stride, unflatten
from headrace.compiler.ir import Buffer
from headrace.compiler.llvm.builder import Value, integer
from headrace.compiler.llvm.nests import accumulate, emit_store, finish, masked, over
from headrace.compiler.llvm.points import Frame, Lanes, Point
from headrace.compiler.llvm.primitives import stored_as, transposed
from headrace.compiler.memory import padded
from headrace.compiler.schedule import Bands, Kernel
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
    if isinstance(kernel, Contraction):
        frame.b.loop(_FIRST, _END, 1, lambda task: _Tiles(frame, kernel, task).emit())
    elif kernel.tasks == 1:
        for store in kernel.stores:
            emit_store(frame, store, target)
    else:
        scratch = dict(frame.pointers)
        frame.b.loop(_FIRST, _END, 1, lambda task: _band(frame, kernel, task, scratch, target))
    header = "define void @kernel(ptr %arguments, i64 %first, i64 %end, ptr %scratch)"
    return Emitted(frame.b.module(header, "ret void"), frame.arguments)


def _band(
    frame: Frame, kernel: Bands, task: Value, scratch: dict[Buffer, Value], target: Target
) -> None:
    rows, band = kernel.rows, kernel.band
    first = frame.named(task, kernel.tasks) * band
    last = least(first + band, rows)
    for buffer, pointer in scratch.items():
        # Stores address a local buffer as if it were whole, so its band is moved under them.
        back = frame.scalar(-first * (buffer.size // rows))
        frame.pointers[buffer] = frame.b.offset(pointer, back, stored_as(buffer.dtype))
    for store in kernel.stores:
        turns = store.ranges[0].extent // rows
        sizes = [size for size in (band * turns, rows * turns) if isinstance(size, int)]
        grain = math.gcd(*sizes) if len(sizes) == 2 else 1
        emit_store(
            frame, store, target, (frame.scalar(first * turns), frame.scalar(last * turns), grain)
        )


class _Tiles:
    """One task of a contraction."""

    def __init__(self, frame: Frame, plan: Contraction, task: Value) -> None:
        self.frame, self.plan, self.whole = frame, plan, Lanes(plan.column, plan.lanes)
        dims = [*(loop.extent for loop in plan.batches), plan.bands, plan.panels]
        *batch, band, panel = unflatten(frame.named(task, plan.tasks), dims)
        for loop, index in zip(plan.batches, batch, strict=True):
            frame.variables[loop] = frame.scalar(index)
        self.first_row = frame.named(frame.scalar(band), plan.bands) * plan.band
        self.first_column = frame.named(frame.scalar(panel), plan.panels) * plan.width

    def emit(self) -> None:
        """Whole panels and the last one have code of their own."""
        frame, plan, extent = self.frame, self.plan, self.plan.column.extent
        whole = [self.whole] * plan.tile[1]
        if extent % plan.width == 0:
            self._panel(whole)
        elif plan.panels == 1:
            self._panel(self._last_lanes())
        else:
            end = frame.scalar(self.first_column + plan.width)
            fits = frame.b.binary("icmp sle", end, frame.scalar(extent))
            frame.b.branch(
                fits, lambda: self._panel(whole), lambda: self._panel(self._last_lanes())
            )

    def _last_lanes(self) -> list[Lanes]:
        frame, plan, extent = self.frame, self.plan, self.plan.column.extent
        if isinstance(extent, int):
            vectors, rest = divmod(extent % plan.width, plan.lanes)
            return [self.whole] * vectors + [replace(self.whole, count=rest)] * (rest > 0)
        starts = (frame.scalar(self._column(v)[plan.column]) for v in range(plan.tile[1]))
        return [masked(frame, self.whole, start, frame.scalar(extent)) for start in starts]

    def _column(self, vector: int) -> dict[Range, Index]:
        return {self.plan.column: self.first_column + vector * self.plan.lanes}

    def _panel(self, vectors: list[Lanes]) -> None:
        frame, plan, reduction = self.frame, self.plan, self.plan.store.reduction
        assert reduction is not None
        if plan.packed:
            frame.b.forget_loads()
            reduction = replace(reduction, body=plan.by_row * self._pack(plan.packed, vectors))
        frame.b.forget_loads()
        first, last = self.first_row, least(self.first_row + plan.band, plan.height)
        frame.b.loop(
            frame.scalar(first),
            frame.scalar(last),
            plan.tile[0],
            lambda row: self._tile(row, reduction, vectors),
        )

    def _pack(self, packed: Buffer, vectors: list[Lanes]) -> ir.Load:
        """Copies the panel, filled up to whole vectors, and returns how to read the copy."""
        frame, plan, (*outer, last) = self.frame, self.plan, self.plan.depth
        place = [*(loop.index for loop in plan.depth), plan.column.index - self.first_column]
        offset, source = flatten(place, packed.dims), plan.by_column.position[0]

        def put(vector: int, step: Index, value: Value) -> None:
            Point(frame, self._column(vector) | {last: step}, self.whole).store(
                packed, offset, value
            )

        def copy_step(i: Value) -> None:
            step = frame.named(i, last.extent)
            for vector, lanes in enumerate(vectors):
                point = Point(frame, self._column(vector) | {last: step}, lanes)
                put(vector, step, point.value(plan.by_column))

        def copy_square(i: Value) -> None:
            step, along = frame.named(i, last.extent), Lanes(last, plan.lanes)
            for vector, lanes in enumerate(vectors):
                columns = [self._column(vector)[plan.column] + k for k in range(plan.lanes)]
                if lanes is not self.whole:
                    columns = [least(column, plan.column.extent - 1) for column in columns]
                points = (Point(frame, {plan.column: c, last: step}, along) for c in columns)
                square = transposed(frame.b, [point.value(plan.by_column) for point in points])
                for k, value in enumerate(square):
                    put(vector, step + k, value)

        def copy(*_: object) -> list[Value]:
            # An operand that lies along the sum is loaded that way, and turned in registers.
            turned = stride(source, last) == 1 and stride(source, plan.column) != 1
            middle = frame.scalar(last.extent // plan.lanes * plan.lanes if turned else 0)
            frame.b.loop(integer(0), middle, plan.lanes, copy_square)
            frame.b.loop(middle, frame.scalar(last.extent), 1, copy_step)
            return []

        over(frame, outer, [], copy)
        return packed[(offset,)]

    def _rows(self, first: Value) -> Iterator[dict[Range, Index]]:
        frame, plan, b = self.frame, self.plan, self.frame.b
        for row in range(plan.tile[0]):
            if len(plan.rows) == 1 and plan.height % plan.tile[0] == 0:
                number = frame.named(first, plan.height) + row
            else:
                # Rows past the end repeat the last one, and write the same values again.
                last = frame.scalar(plan.height - 1)
                clamped = b.intrinsic("smin", b.binary("add", first, integer(row)), last)
                number = frame.named(clamped, plan.height)
            position = unflatten(number, [loop.extent for loop in plan.rows])
            yield dict(zip(plan.rows, position, strict=True))

    def _tile(self, first_row: Value, reduction: ir.Reduce, vectors: list[Lanes]) -> None:
        frame, store = self.frame, self.plan.store
        assert store.reduction is not None
        places = [
            (row | self._column(vector), lanes)
            for row in self._rows(first_row)
            for vector, lanes in enumerate(vectors)
        ]
        sums = [Point(frame, binding, self.whole) for binding, _ in places]
        accumulate(sums, reduction)
        results = [
            Point(frame, binding, lanes, {store.reduction: point.known[reduction]})
            for (binding, lanes), point in zip(places, sums, strict=True)
        ]
        finish(store, results)
