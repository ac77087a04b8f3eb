"""Emits a kernel: `void kernel(arguments, first task, end task, this thread's scratch)`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from headrace.compiler import ir
from headrace.compiler.contraction import Contraction
from headrace.compiler.index import Atom, Index, Range, flatten, least, unflatten
from headrace.compiler.ir import Buffer
from headrace.compiler.llvm.builder import Value, integer
from headrace.compiler.llvm.nests import accumulate, emit_store, finish, masked, over
from headrace.compiler.llvm.points import Frame, Lanes, Point
from headrace.compiler.llvm.primitives import stored_as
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
        sizes = band * turns, rows * turns
        grain = math.gcd(*sizes) if isinstance(sizes[0], int) and isinstance(sizes[1], int) else 1
        emit_store(
            frame, store, target, (frame.scalar(first * turns), frame.scalar(last * turns), grain)
        )


class _Tiles:
    """One task of a contraction."""

    def __init__(self, frame: Frame, plan: Contraction, task: Value) -> None:
        self.frame, self.plan = frame, plan
        dims = [*(loop.extent for loop in plan.batches), plan.bands, plan.panels]
        *batch, band, panel = unflatten(frame.named(task, plan.tasks), dims)
        for loop, index in zip(plan.batches, batch, strict=True):
            frame.variables[loop] = frame.scalar(index)
        self.first_row = frame.named(frame.scalar(band), plan.bands) * plan.band
        self.first_column = frame.named(frame.scalar(panel), plan.panels) * plan.width

    def emit(self) -> None:
        frame, plan = self.frame, self.plan
        reduction = plan.store.reduction
        assert reduction is not None
        if plan.packed:
            frame.b.forget_loads()
            self._at_each_width(self._pack)
            within = plan.column.index - self.first_column
            copy = plan.packed[(self._depth_offset() + within,)]
            reduction = replace(reduction, body=plan.by_row * copy)
        frame.b.forget_loads()
        last_row = frame.scalar(least(self.first_row + plan.band, plan.height))
        frame.b.loop(
            frame.scalar(self.first_row), last_row, plan.tile[0], lambda i: self._tile(i, reduction)
        )

    def _depth_offset(self) -> Index:
        depth = self.plan.depth
        return flatten([loop.index for loop in depth], self.plan.depth_limits) * self.plan.width

    def _whole(self) -> list[Lanes | None]:
        return [Lanes(self.plan.column, self.plan.lanes)] * self.plan.tile[1]

    def _at_each_width(self, emit: Callable[[list[Lanes | None]], None]) -> None:
        """Calls `emit` with the lanes of each vector: for a whole panel, and for the last."""
        frame, plan, extent = self.frame, self.plan, self.plan.column.extent
        starts = range(0, plan.width, plan.lanes)

        def last() -> list[Lanes | None]:
            whole = Lanes(plan.column, plan.lanes)
            if not isinstance(extent, int):
                stop = frame.scalar(extent)
                return [
                    masked(frame, whole, frame.scalar(self.first_column + s), stop) for s in starts
                ]
            counts = [extent % plan.width - start for start in starts]
            return [
                whole if n >= plan.lanes else replace(whole, count=n) if n > 0 else None
                for n in counts
            ]

        if extent % plan.width == 0:
            emit(self._whole())
        elif plan.panels == 1:
            emit(last())
        else:
            end = frame.scalar(self.first_column + plan.width)
            fits = frame.b.binary("icmp sle", end, frame.scalar(extent))
            frame.b.branch(fits, lambda: emit(self._whole()), lambda: emit(last()))

    def _column(self, vector: int) -> dict[Range, Index]:
        return {self.plan.column: self.first_column + vector * self.plan.lanes}

    def _pack(self, lanes: list[Lanes | None]) -> None:
        frame, plan = self.frame, self.plan
        assert plan.packed is not None
        offset = self._depth_offset() + plan.column.index - self.first_column

        def step(binding: dict[Range, Index], _: object) -> list[Value]:
            for vector, (some, whole) in enumerate(zip(lanes, self._whole(), strict=True)):
                place = binding | self._column(vector)
                source = plan.by_column if some else ir.Const(plan.by_column.dtype, 0)
                value = Point(frame, place, some).value(source)
                Point(frame, place, whole).store(plan.packed, offset, value)
            return []

        over(frame, plan.depth, [], step)

    def _tile(self, first_row: Value, reduction: ir.Reduce) -> None:
        frame, plan, b = self.frame, self.plan, self.frame.b
        height, rows = plan.height, []
        for row in range(plan.tile[0]):
            number = frame.named(first_row, height) + row if len(plan.rows) == 1 else None
            if number is None or height % plan.tile[0] != 0:
                # Rows past the end repeat the last one, and write the same values again.
                clamped = b.intrinsic(
                    "smin", b.binary("add", first_row, integer(row)), frame.scalar(height - 1)
                )
                number = frame.named(clamped, height)
            position = unflatten(number, [loop.extent for loop in plan.rows])
            rows.append(dict(zip(plan.rows, position, strict=True)))
        points = [
            Point(frame, row | self._column(vector), lanes)
            for row in rows
            for vector, lanes in enumerate(self._whole())
        ]
        accumulate(points, reduction)

        def write(lanes: list[Lanes | None]) -> None:
            own = plan.store.reduction
            assert own is not None
            finish(
                plan.store,
                [
                    Point(frame, point.binding, some, {own: point.known[reduction]})
                    for point, some in zip(points, lanes * len(rows), strict=True)
                    if some
                ],
            )

        self._at_each_width(write)
