"""Emits the register tiles of a contraction, and the packing of its panels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from headrace.compiler import ir
from headrace.compiler.contraction import Contraction, extent
from headrace.compiler.index import Index, Range, flatten, least, product, stride, unflatten
from headrace.compiler.llvm.builder import Value, integer
from headrace.compiler.llvm.nests import accumulate, finish, masked, over
from headrace.compiler.llvm.points import Frame, Lanes, Point
from headrace.compiler.llvm.primitives import transposed
from headrace.compiler.packing import Packing, column_batches, panel_element


def emit_task(frame: Frame, plan: Contraction, task: Value) -> None:
    """One band of rows over one panel."""
    band, panel = _position(frame, task, plan.batches, [plan.bands, plan.panels])
    first = band * plan.band
    rows = _Rows(first, least(first + plan.band, plan.height), plan.band)
    _Panel(frame, plan, panel).multiply(rows)


def emit_packing(frame: Frame, packing: Packing, task: Value) -> None:
    plan = packing.plan
    (number,) = _position(frame, task, column_batches(plan), [plan.panels])
    panel = _Panel(frame, plan, number)
    copy = panel_element(plan, packing.store.buffer, number, panel.within)
    panel.by_width(lambda vectors: panel.pack(copy, vectors))


def emit_band(frame: Frame, plan: Contraction, first: Index, last: Index, grain: int) -> None:
    """All panels, for the part of the outer loop between two multiples of `grain`."""
    outer, batches = plan.store.ranges[0], plan.batches

    def panels(rows: _Rows) -> None:
        def sweep(number: Value) -> None:
            _Panel(frame, plan, frame.named(number, plan.panels)).multiply(rows)

        def batch(*_: object) -> list[Value]:
            frame.b.loop(integer(0), frame.scalar(plan.panels), 1, sweep)
            return []

        over(frame, [loop for loop in batches if loop is not outer], [], batch)

    def whole(i: Value) -> None:
        frame.variables[outer] = i
        panels(_Rows(0, plan.height, plan.tile.rows))

    if outer in batches:
        frame.b.loop(frame.scalar(first), frame.scalar(last), 1, whole)
    else:
        inner = extent(plan.rows[1:])
        panels(_Rows(first * inner, last * inner, grain * inner if isinstance(inner, int) else 1))


def _position(
    frame: Frame, task: Value, batches: Sequence[Range], rest: Sequence[Index]
) -> list[Index]:
    """Sets the batch loops from a task's number, and returns its other coordinates."""
    dims = [*(loop.extent for loop in batches), *rest]
    values = [frame.scalar(i) for i in unflatten(frame.named(task, product(dims)), dims)]
    frame.variables.update(zip(batches, values, strict=False))
    return list(map(frame.named, values[len(batches) :], rest))


class _Rows(NamedTuple):
    """The rows from `first`, a multiple of `grain`, to `last`, which is one too or the height."""

    first: Index
    last: Index
    grain: int


class _Panel:
    def __init__(self, frame: Frame, plan: Contraction, number: Index) -> None:
        self.frame, self.plan, self.number = frame, plan, number
        self.whole, self.first_column = Lanes(plan.column, plan.lanes), number * plan.width
        self.within = plan.column.index - self.first_column

    def by_width(self, emit: Callable[[list[Lanes]], None]) -> None:
        """Whole panels and the last one have code of their own."""
        frame, plan, columns = self.frame, self.plan, self.plan.column.extent
        whole = [self.whole] * plan.tile.vectors
        if columns % plan.width == 0:
            emit(whole)
        elif plan.panels == 1:
            emit(self._last_lanes())
        else:
            end = frame.scalar(self.first_column + plan.width)
            fits = frame.b.binary("icmp sle", end, frame.scalar(columns))
            frame.b.branch(fits, lambda: emit(whole), lambda: emit(self._last_lanes()))

    def _last_lanes(self) -> list[Lanes]:
        frame, plan, columns = self.frame, self.plan, self.plan.column.extent
        if isinstance(columns, int):
            vectors, rest = divmod(columns % plan.width, plan.lanes)
            return [self.whole] * vectors + [replace(self.whole, count=rest)] * (rest > 0)
        starts = (frame.scalar(self._column(v)[plan.column]) for v in range(plan.tile.vectors))
        return [masked(frame, self.whole, start, frame.scalar(columns)) for start in starts]

    def _column(self, vector: int) -> dict[Range, Index]:
        return {self.plan.column: self.first_column + vector * self.plan.lanes}

    def multiply(self, rows: _Rows) -> None:
        self.by_width(lambda vectors: self._multiply(rows, vectors))

    def _multiply(self, rows: _Rows, vectors: list[Lanes]) -> None:
        frame, plan, operand = self.frame, self.plan, self.plan.by_column
        if plan.prepacked:
            operand = panel_element(plan, operand.buffer, self.number, self.within)
        elif plan.packed:
            place = [*(loop.index for loop in plan.depth), self.within]
            operand = plan.packed[(flatten(place, plan.packed.dims),)]
            self.pack(operand, vectors)
        total = ir.Reduce(operand.dtype, "add", plan.depth, plan.by_row * operand)
        frame.b.forget_loads()
        frame.b.loop(
            frame.scalar(rows.first),
            frame.scalar(rows.last),
            plan.tile.rows,
            lambda row: self._tile(list(self._rows(row, rows)), total, vectors),
        )

    def pack(self, copy: ir.Load, vectors: list[Lanes]) -> None:
        """Copies the panel, filled up to whole vectors, to where `copy` will read it."""
        frame, plan, (*outer, last) = self.frame, self.plan, self.plan.depth
        source = plan.by_column.position[0]

        def put(vector: int, step: Index, value: Value) -> None:
            point = Point(frame, self._column(vector) | {last: step}, self.whole)
            point.store(copy.buffer, copy.position[0], value)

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

        def copy_run(*_: object) -> list[Value]:
            # An operand that lies along the sum is loaded that way, and turned in registers.
            turned = stride(source, last) == 1 and stride(source, plan.column) != 1
            middle = frame.scalar(last.extent // plan.lanes * plan.lanes if turned else 0)
            frame.b.loop(integer(0), middle, plan.lanes, copy_square)
            frame.b.loop(middle, frame.scalar(last.extent), 1, copy_step)
            return []

        frame.b.forget_loads()
        over(frame, outer, [], copy_run)

    def _rows(self, first: Value, rows: _Rows) -> Iterator[dict[Range, Index]]:
        frame, plan, b, count = self.frame, self.plan, self.frame.b, self.plan.tile.rows
        extents = [loop.extent for loop in plan.rows]
        if plan.rows and extents[-1] % count == 0 and rows.grain % count == 0:
            # A tile then lies within one turn of the outer loops, and its rows share one address.
            *outer, inner = map(frame.scalar, unflatten(frame.named(first, plan.height), extents))
            start = [*map(frame.named, outer, extents), frame.named(inner, extents[-1])]
            for row in range(count):
                yield dict(zip(plan.rows, [*start[:-1], start[-1] + row], strict=True))
            return
        for row in range(count):
            # Rows past the end repeat the last one, and write the same values again.
            last = frame.scalar(rows.last - 1)
            clamped = b.intrinsic("smin", b.binary("add", first, integer(row)), last)
            position = unflatten(frame.named(clamped, plan.height), extents)
            yield dict(zip(plan.rows, position, strict=True))

    def _tile(self, rows: list[dict[Range, Index]], total: ir.Reduce, vectors: list[Lanes]) -> None:
        frame, store = self.frame, self.plan.store
        assert store.reduction is not None
        places = [
            (row | self._column(vector), lanes)
            for row in rows
            for vector, lanes in enumerate(vectors)
        ]
        sums = [Point(frame, binding, self.whole) for binding, _ in places]
        accumulate(sums, total)
        results = [
            Point(frame, binding, lanes, {store.reduction: point.known[total]})
            for (binding, lanes), point in zip(places, sums, strict=True)
        ]
        finish(store, results)
