"""Emits the loop nest of one store, vectorised along the loop where that is cheapest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from headrace.compiler import ir
from headrace.compiler.fusion import factors
from headrace.compiler.index import (
    Index,
    Range,
    ceil_div,
    nominal,
    product,
    ranges_in,
    stride,
)
from headrace.compiler.ir import Reduce, Store, cost
from headrace.compiler.llvm.builder import Value, as_constant, integer, vector_of
from headrace.compiler.llvm.points import Frame, Lanes, Point
from headrace.compiler.llvm.primitives import across_lanes, compute
from headrace.compiler.llvm.transforms import emit_transform
from headrace.compiler.target import Target

# Reductions of at most this many terms are unrolled, if their body is small.
_UNROLLED = 9
# Beyond this much arithmetic, one vector's chain of dependent operations is the bottleneck.
_LIGHT = 8
# More chains gain a twentieth on heavy arithmetic, which repays compiling them from this work on.
_WORTH_MORE_CODE = 1 << 24
# At most this many turns of a loop are done at once, to share their loads.
_JAMMED = 7

Carry = Callable[..., Sequence[Value] | None]


def emit_store(
    frame: Frame, store: Store, target: Target, band: tuple[Value, Value, int] | None = None
) -> None:
    """`band` limits the outer loop to a start and a stop, both multiples of the given number."""
    frame.b.forget_loads()
    width = _width(store, target)
    along = _vector_loop(store, width)
    jammed = _jammed_loop(store, along)

    def limits(loop: Range) -> tuple[Value, Value, int]:
        if band and loop is store.ranges[0] and not store.combine:
            return band
        return integer(0), frame.scalar(loop.extent), _grain(loop)

    def jammed_turns(first: Value, count: int) -> None:
        assert along is not None and jammed is not None
        start = frame.named(first, jammed.extent)

        def body(points: Sequence[Point]) -> None:
            finish(store, [points[0].moved({jammed: start + k}) for k in range(count)])

        sweep(frame, Point(frame), along, limits(along), width, 1, body)

    def innermost() -> None:
        if jammed is not None:
            count = min(range(_JAMMED, 3, -1), key=lambda n: nominal(jammed.extent) % n)
            middle = frame.scalar(jammed.extent // count * count)
            frame.b.loop(integer(0), middle, count, lambda i: jammed_turns(i, count))
            frame.b.loop(middle, frame.scalar(jammed.extent), 1, lambda i: jammed_turns(i, 1))
        elif along is not None and along in store.ranges:
            chains = _chains(store.nodes) if store.reduction or cost(store.nodes) > _LIGHT else 1
            if store.unrolled:
                chains = 1
            elif chains > 1 and nominal(store.work) > _WORTH_MORE_CODE:
                chains = 4
            sweep(
                frame,
                Point(frame),
                along,
                limits(along),
                width,
                chains,
                lambda points: finish(store, points),
                may_repeat=store.unrolled is not None,
            )
        elif along is None or store.reduction is None:
            finish(store, [Point(frame)])
        else:
            point = Point(frame)
            point.known[store.reduction] = _reduce_along(point, store.reduction, along, width)
            finish(store, [point])

    def outer(loops: Sequence[Range]) -> None:
        if not loops:
            return innermost()

        def turn(i: Value) -> None:
            frame.variables[loops[0]] = i
            outer(loops[1:])

        frame.b.loop(*limits(loops[0])[:2], 1, turn)

    outer([loop for loop in store.ranges if loop not in (along, jammed, store.unrolled)])


def _jammed_loop(store: Store, along: Range | None) -> Range | None:
    """A loop whose neighbouring turns share loads, as the pixels of a depthwise convolution do."""
    pair = factors(store.reduction)
    if pair is None or len(store.ranges) < 3 or along is not store.ranges[-1] or store.combine:
        return None
    loop = store.ranges[-2]
    is_shared = any(loop not in ranges_in(load.position[0]) for load in pair)
    return loop if is_shared and loop not in _shaping(store) and nominal(loop.extent) > 3 else None


def _shaping(store: Store) -> frozenset[Range]:
    """The loops on which the extents of others depend."""
    return frozenset().union(*(ranges_in(loop.extent) for loop in store.all_ranges))


def _chains(nodes: list[ir.Expr]) -> int:
    """How many vectors to work on at once, to hide latency without running out of registers."""
    return 4 if cost(nodes) <= _LIGHT else 2


def _grain(loop: Range) -> int:
    return loop.extent if isinstance(loop.extent, int) else 1


def finish(store: Store, points: Sequence[Point]) -> None:
    """Computes the store's value at all points, and only then writes any of them."""
    if isinstance(store.value, ir.Transform):
        for point in points:
            emit_transform(store, store.value, point)
        return
    reduction = store.reduction
    if reduction and reduction not in points[0].known:
        accumulate(points, reduction)
    values = in_step(points, store.value)
    for point, value in zip(points, values, strict=True):
        b = point.frame.b
        if store.combine not in (None, "replace"):
            b.forget_loads()
            old = point.load(store.buffer, store.position[0])
            value = compute(b, store.combine, store.buffer.dtype, [old, value])
        point.store(store.buffer, store.position[0], value)


def in_step(points: Sequence[Point], node: ir.Expr) -> list[Value]:
    """Evaluates at all points an operation at a time, so that their latencies overlap."""
    if isinstance(node, ir.Apply) and node not in points[0].known:
        for argument in node.arguments[:: 2 if node.primitive == "rarely" else 1]:
            in_step(points, argument)
    return [point.value(node) for point in points]


def accumulate(points: Sequence[Point], reduction: Reduce) -> None:
    """Runs one reduction loop for all the points, whose shared loads then happen once."""

    def step(binding: dict[Range, Index], totals: Sequence[Value]) -> list[Value]:
        pairs = zip(points, totals, strict=True)
        return [_combined(point.moved(binding), reduction, total) for point, total in pairs]

    start = ir.identity_of(reduction.primitive, reduction.dtype)
    initial = [point.vector(start) for point in points]
    budget = _UNROLLED if len(ir.walk(reduction.body)) * len(points) <= 48 else 1
    totals = over(points[0].frame, reduction.ranges, initial, step, budget)
    for point, total in zip(points, totals, strict=True):
        point.known[reduction] = total


def over(
    frame: Frame,
    loops: Sequence[Range],
    carried: Sequence[Value],
    step: Callable[[dict[Range, Index], Sequence[Value]], Sequence[Value]],
    unrolled: int = 1,
    binding: dict[Range, Index] | None = None,
) -> Sequence[Value]:
    """Threads values through scalar loops, unrolling innermost ones of up to so many turns."""
    binding = binding or {}
    if not loops:
        return step(binding, carried)
    first, *rest = loops
    turns = product(loop.extent for loop in loops)
    if isinstance(turns, int) and isinstance(first.extent, int) and turns <= unrolled:
        for i in range(first.extent):
            carried = over(frame, rest, carried, step, unrolled, binding | {first: i})
        return carried

    def turn(i: Value, *values: Value) -> Sequence[Value]:
        frame.variables[first] = i
        return over(frame, rest, values, step, unrolled, binding)

    return frame.b.loop(integer(0), frame.scalar(first.extent), 1, turn, carried)


def _combined(point: Point, reduction: Reduce, total: Value) -> Value:
    b, dtype = point.frame.b, reduction.dtype
    match reduction.primitive, reduction.body:
        case "add", ir.Apply(primitive="mul", arguments=(x, y)) if dtype.is_floating:
            return compute(b, "muladd", dtype, [point.value(x), point.value(y), total])
    return compute(b, reduction.primitive, dtype, [total, point.value(reduction.body)])


def _reduce_along(origin: Point, reduction: Reduce, along: Range, width: int) -> Value:
    frame, b, dtype = origin.frame, origin.frame.b, reduction.dtype
    limits = integer(0), frame.scalar(along.extent), _grain(along)
    chains = max(1, min(_chains(ir.walk(reduction.body)), nominal(along.extent) // (2 * width)))

    def step(points: Sequence[Point], *totals: Value) -> list[Value]:
        updated = list(totals)
        if cost(ir.walk(reduction.body)) > _LIGHT:
            in_step(points, reduction.body)
        for chain, point in enumerate(points):
            updated[chain] = _combined(point, reduction, totals[chain])
            if point.lanes and (active := point.lanes.active):
                updated[chain] = b.select(active, updated[chain], totals[chain])
        return updated

    start = b.splat(origin.value(ir.identity_of(reduction.primitive, dtype)), width)
    totals = over(
        frame,
        [loop for loop in reduction.ranges if loop is not along],
        [start] * chains,
        lambda _, totals: sweep(frame, origin, along, limits, width, chains, step, totals),
    )
    total = reduce(lambda x, y: compute(b, reduction.primitive, dtype, [x, y]), totals)
    return across_lanes(b, reduction.primitive, dtype, total)


def sweep(
    frame: Frame,
    origin: Point,
    loop: Range,
    limits: tuple[Value, Value, int],
    width: int,
    chains: int,
    body: Carry,
    carried: Sequence[Value] = (),
    may_repeat: bool = False,
) -> Sequence[Value]:
    """Runs `body(points, *carried)` over a loop, `chains` vectors at a time and then the rest.

    If it `may_repeat` elements, the last vector overlaps the one before instead of being partial.
    """
    b, (start, stop, grain) = frame.b, limits

    def at(i: Value, lanes: Sequence[Lanes], *values: Value) -> Sequence[Value]:
        frame.variables[loop] = i
        first = frame.named(i, loop.extent)
        points = [
            Point(frame, origin.binding | {loop: first + k * width}, each)
            for k, each in enumerate(lanes)
        ]
        return body(points, *values) or ()

    whole, span = Lanes(loop, width), width * chains
    if (count := as_constant(stop)) is not None and as_constant(start) == 0:
        rest = count % span
        middle = integer(count - rest)
        carried = b.loop(start, middle, span, lambda i, *v: at(i, [whole] * chains, *v), carried)
        if may_repeat and 0 < rest < width < count:
            return at(integer(count - width), [whole], *carried)
        last = [whole] * (rest // width) + [Lanes(loop, width, rest % width)] * (rest % width > 0)
        return at(middle, last, *carried) if rest else carried
    if grain % span == 0:
        return b.loop(start, stop, span, lambda i, *v: at(i, [whole] * chains, *v), carried)
    middle = b.binary("sub", stop, b.binary("urem", b.binary("sub", stop, start), integer(span)))
    carried = b.loop(start, middle, span, lambda i, *v: at(i, [whole] * chains, *v), carried)
    return b.loop(
        middle, stop, width, lambda i, *v: at(i, [masked(frame, whole, i, stop)], *v), carried
    )


def masked(frame: Frame, lanes: Lanes, first: Value, stop: Value) -> Lanes:
    """The lanes from `first` on that come before `stop`."""
    b = frame.b
    left = b.convert("trunc", b.intrinsic("smin", b.binary("sub", stop, first), integer(64)), "i32")
    mask = b.binary("icmp slt", vector_of(range(lanes.width), "i32"), left)
    return Lanes(lanes.loop, lanes.width, mask=mask)


def _width(store: Store, target: Target) -> int:
    """Lanes: as many as fit a register in the type that most of the work is done in."""
    dtypes = [node.dtype for node in store.nodes]
    stored = [node.dtype for node in store.nodes if isinstance(node, ir.Load)] + [
        store.buffer.dtype
    ]
    floats = [max(4, dtype.size) for dtype in stored if dtype.is_floating]
    return target.vector_bytes // max(floats or [min(4, max(dtype.size for dtype in dtypes))])


def _vector_loop(store: Store, width: int) -> Range | None:
    reduction = store.reduction
    inner = set(ir.walk(reduction.body)) if reduction else set(store.nodes)
    loads = [node.position[0] for node in inner if isinstance(node, ir.Load)]
    terms = nominal(product(loop.extent for loop in reduction.ranges)) if reduction else 1
    arithmetic = 1 + cost(list(inner))
    shaping = _shaping(store)

    def access(offset: Index, loop: Range) -> int:
        return 1 if stride(offset, loop) in (0, 1) else 2 * width

    def cycles(loop: Range | None) -> float:
        """For each element of the result."""
        if loop is None:
            return terms * (arithmetic + len(loads)) + 1
        turn = arithmetic + sum(access(offset, loop) for offset in loads)
        share = ceil_div(nominal(loop.extent), width) / nominal(loop.extent)
        if loop in store.ranges:
            return share * (terms * turn + access(store.position[0], loop))
        return share * terms * turn + 8

    def allowed(loop: Range) -> bool:
        if store.unrolled:
            return loop is not store.unrolled and stride(store.position[0], loop) == 1
        # The lanes of a scatter must not collide, nor change the order of those that do.
        distinct = (
            loop is store.ranges[-1] and stride(store.position[0], loop) == 1
            if store.combine
            else True
        )
        return distinct and loop not in shaping

    return min([*filter(allowed, reversed(store.all_ranges)), None], key=cycles)
