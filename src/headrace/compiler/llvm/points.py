"""Evaluates expressions at one point of the loops: a scalar, or a vector along one of them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from headrace.compiler import ir
from headrace.compiler.index import (
    Atom,
    Datum,
    Index,
    Range,
    stride,
    substitute,
)
from headrace.compiler.ir import Buffer, Expr
from headrace.compiler.llvm import primitives
from headrace.compiler.llvm.builder import Builder, Value, integer, mangled, type_name, vector_of
from headrace.compiler.llvm.primitives import cast, compute, element_of, stored_as, zeros
from headrace.core import dtypes

_ALIGN = integer(1, "i32")


class Frame:
    """The function being written, with the values of its loop variables, sizes and buffers."""

    def __init__(self) -> None:
        self.b = Builder()
        self.variables: dict[Atom, Value] = {}
        self.pointers: dict[Buffer, Value] = {}
        # The buffers and sizes that the caller has to pass, in order.
        self.arguments: list[Buffer | Atom] = []

    def argument(self, wanted: Buffer | Atom) -> Value:
        if wanted not in self.arguments:
            self.arguments.append(wanted)
        slot = self.b.offset(Value("%arguments", "ptr"), integer(8 * self.arguments.index(wanted)))
        element = "ptr" if isinstance(wanted, Buffer) else "i64"
        return self.b.pure(f"load {element}, {slot}", element, 0)

    def pointer(self, buffer: Buffer) -> Value:
        return self.pointers.get(buffer) or self.argument(buffer)

    def scalar(self, index: Index) -> Value:
        return Point(self).index(index)

    def named(self, value: Value, extent: Index) -> Index:
        """An index that stands for a computed value in [0, extent)."""
        loop = Range(extent)
        self.variables[loop] = value
        return loop.index


@dataclass(frozen=True)
class Lanes:
    """Lane k has `loop` greater by k. Only the first `count` lanes, or those in `mask`, exist."""

    loop: Range
    width: int
    count: int | None = None
    mask: Value | None = None

    @property
    def active(self) -> Value | None:
        if self.count is None:
            return self.mask
        return vector_of([int(lane < self.count) for lane in range(self.width)], "i1")


@dataclass
class Point:
    """The frame's current loop values, with some of them displaced by `binding`."""

    frame: Frame
    binding: dict[Any, Index] = field(default_factory=dict)
    lanes: Lanes | None = None
    known: dict[Expr, Value] = field(default_factory=dict)

    def moved(self, binding: dict[Any, Index]) -> Point:
        return Point(self.frame, self.binding | binding, self.lanes)

    def value(self, node: Expr) -> Value:
        if node not in self.known:
            self.known[node] = self._evaluate(node)
        return self.known[node]

    def vector(self, node: Expr) -> Value:
        return self.frame.b.splat(self.value(node), self.lanes.width if self.lanes else 0)

    def _evaluate(self, node: Expr) -> Value:
        b = self.frame.b
        match node:
            case ir.Const():
                return primitives.constant(node.dtype, node.value)
            case ir.Position():
                return self._position(node)
            case ir.Load():
                return self.load(node.buffer, node.position[0])
            case ir.Within():
                return self._within(node)
            case ir.Apply(primitive="cast", arguments=(x,)):
                return cast(b, self.value(x), x.dtype, node.dtype)
            case ir.Apply(primitive="bitcast", arguments=(x,)):
                return b.convert("bitcast", self.value(x), element_of(node.dtype))
            case ir.Apply(primitive="rarely", arguments=(test, costly, usual)):
                return self._rarely(self.value(test), costly, self.value(usual))
        assert isinstance(node, ir.Apply)
        arguments = [self.value(argument) for argument in node.arguments]
        return compute(b, node.primitive, node.arguments[-1].dtype, arguments)

    def _rarely(self, test: Value, costly: Expr, usual: Value) -> Value:
        b = self.frame.b
        test, usual = b.alike(test, usual)
        inner = replace(self, known=dict(self.known))
        return b.branch(
            b.any(test), lambda: [b.select(test, inner.value(costly), usual)], lambda: [usual]
        )[0]

    def _within(self, node: ir.Within) -> Value:
        b = self.frame.b
        tests = [b.binary("icmp ult", self.index(i), self.index(n)) for i, n in node.limits]
        inside = reduce(lambda x, y: b.binary("and", x, y), sorted(tests, key=lambda t: t.lanes))
        lanes, outside = self.lanes, self.vector(node.outside)
        if inside.lanes and lanes:
            inside = b.binary("and", inside, lanes.active) if lanes.active else inside
            lanes = Lanes(lanes.loop, lanes.width, mask=inside)
        inner = Point(self.frame, self.binding, lanes, dict(self.known))
        # The branch protects the loads that all lanes share, and the mask the others.
        return b.branch(
            b.any(inside),
            lambda: [b.select(inside, inner.vector(node.inside), outside)],
            lambda: [outside],
        )[0]

    def _position(self, node: ir.Position) -> Value:
        b, step = self.frame.b, self._stride(node.index)
        if self.lanes and isinstance(step, int) and step:
            first = cast(b, self._first_lane(node.index), dtypes.int64, node.dtype)
            steps = vector_of([step * lane for lane in range(self.lanes.width)], "i64")
            return b.binary("add", first, cast(b, steps, dtypes.int64, node.dtype))
        return cast(b, self.index(node.index), dtypes.int64, node.dtype)

    def _stride(self, index: Index) -> Index | None:
        return stride(index, self.lanes.loop) if self.lanes else 0

    def _first_lane(self, index: Index) -> Value:
        return Point(self.frame, self.binding).index(index)

    def index(self, index: Index) -> Value:
        """A scalar if all lanes agree, and else a vector."""
        return primitives.index_value(self.frame.b, index, self._atom)

    def _atom(self, atom: Atom) -> Value:
        b = self.frame.b
        if isinstance(atom, Datum):
            limit, offset = atom.parts
            datum = cast(b, self.load(atom.source, offset), atom.source.dtype, dtypes.int64)
            return b.intrinsic("umin", datum, self.index(limit - 1))
        if atom in self.binding:
            value = self.frame.scalar(self.binding[atom])
        else:
            value = self.frame.variables.get(atom) or self.frame.argument(atom)
        if self.lanes and atom is self.lanes.loop:
            return b.binary("add", value, vector_of(range(self.lanes.width), "i64"))
        return value

    def load(self, buffer: Buffer, offset: Index) -> Value:
        b, element = self.frame.b, stored_as(buffer.dtype)
        step, align = self._stride(offset), buffer.dtype.size
        pointer = self.address(buffer, offset)
        if step == 0 or self.lanes is None:
            value = b.read(f"load {element}, {pointer}, align {align}", element, 0, pointer)
        elif step == 1 and self.lanes.mask is None:
            width, count = self.lanes.width, self.lanes.count or self.lanes.width
            text = f"load {type_name(element, count)}, {pointer}, align {align}"
            value = b.read(text, element, count, pointer)
            if count < width:
                value = b.shuffle(
                    value, zeros(element, count), [min(k, count) for k in range(width)]
                )
        else:
            blank, mask = zeros(element, self.lanes.width), self._mask()
            name = f"llvm.masked.{'load' if step == 1 else 'gather'}.{mangled(blank)}"
            text = b.call(f"{name}.{mangled(pointer)}", blank.type, pointer, _ALIGN, mask, blank)
            value = b.read(text, element, blank.lanes, pointer, mask)
        return b.binary("icmp ne", value, integer(0, "i8")) if buffer.dtype.is_bool else value

    def store(self, buffer: Buffer, offset: Index, value: Value) -> None:
        b, pointer = self.frame.b, self.address(buffer, offset)
        value = b.convert("zext", value, "i8") if buffer.dtype.is_bool else value
        if self.lanes:
            value, step = b.splat(value, self.lanes.width), self._stride(offset)
            if step != 1 or self.lanes.mask is not None:
                name = f"llvm.masked.{'store' if step == 1 else 'scatter'}.{mangled(value)}"
                b.do(
                    b.call(
                        f"{name}.{mangled(pointer)}", "void", value, pointer, _ALIGN, self._mask()
                    )
                )
                return
            if self.lanes.count:
                value = b.shuffle(value, value, range(self.lanes.count))
        b.do(f"store {value}, {pointer}, align {buffer.dtype.size}")

    def _mask(self) -> Value:
        assert self.lanes is not None
        return self.lanes.active or vector_of([1] * self.lanes.width, "i1")

    def address(self, buffer: Buffer, offset: Index) -> Value:
        """One pointer if the lanes are at one place or side by side, and else one for each."""
        b, element, step = self.frame.b, stored_as(buffer.dtype), self._stride(offset)
        pointer = self.frame.pointer(buffer)
        if step is None:
            return b.offset(pointer, self.index(offset), element)
        first = Point(self.frame)
        for term in primitives.terms(b, substitute(offset, self.binding), first._atom):
            pointer = b.offset(pointer, term, element)
        if self.lanes is None or step in (0, 1):
            return pointer
        steps = b.binary("mul", vector_of(range(self.lanes.width), "i64"), first.index(step))
        return b.offset(pointer, steps, element)
