"""The loop IR: expressions over loop ranges, stored into buffers, in blocks of steps.

Lowering gives each tensor a buffer and the stores that define it, and nothing is overwritten.
Fusion then inlines most buffers away, and `storage` lets the rest share memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from headrace.compiler.index import (
    Binding,
    Datum,
    Index,
    Range,
    atoms_in,
    is_within,
    product,
    substitute,
)
from headrace.core import dtypes
from headrace.core.dtypes import DType

_numbers = itertools.count()
_COSTS = {"div": 4, "sqrt": 4, "bitcast": 0}


@dataclass(eq=False, repr=False)
class Buffer:
    """A row-major array. If it has a `base`, it starts as a copy of that and stores amend it."""

    dtype: DType
    dims: tuple[Index, ...]
    origin: str
    base: Buffer | None = None
    number: int = field(default_factory=lambda: next(_numbers))

    @cached_property
    def size(self) -> Index:
        return product(self.dims)

    def __getitem__(self, position: Sequence[Index]) -> Load:
        return Load(self.dtype, self, tuple(position))

    def __repr__(self) -> str:
        return f"{self.origin}_{self.number}"


def _operator(name: str, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    return lambda self, other: apply(name, other, self) if reflected else apply(name, self, other)


@dataclass(frozen=True, eq=False)
class Expr:
    """One element's value. Operators build primitives; Python numbers take the other's dtype."""

    dtype: DType

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    equals, differs = _operator("eq"), _operator("ne")

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __invert__(self) -> Expr:
        return self ^ (True if self.dtype.is_bool else -1)

    def cast(self, dtype: DType) -> Expr:
        return self if dtype is self.dtype else Apply(dtype, "cast", (self,))

    def bitcast(self, dtype: DType) -> Expr:
        return Apply(dtype, "bitcast", (self,))

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()

    @property
    def indices(self) -> tuple[Index, ...]:
        return ()


@dataclass(frozen=True, eq=False)
class Const(Expr):
    value: Any


@dataclass(frozen=True, eq=False)
class Position(Expr):
    """The value of an index."""

    index: Index

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.index,)


@dataclass(frozen=True, eq=False)
class Load(Expr):
    """An element of a buffer. After fusion, positions have one coordinate: the offset."""

    buffer: Buffer
    position: tuple[Index, ...]

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.position


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    """A primitive, or a function of the C maths library. A back end defines them."""

    primitive: str
    arguments: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.arguments


@dataclass(frozen=True, eq=False)
class Reduce(Expr):
    """Combines `body` over the ranges, in any order. A store has at most one, unconditionally."""

    primitive: str
    ranges: tuple[Range, ...]
    body: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.body,)


@dataclass(frozen=True, eq=False)
class Within(Expr):
    """`inside` where 0 <= index < limit for each pair; elsewhere it is not even evaluated."""

    limits: tuple[tuple[Index, Index], ...]
    inside: Expr
    outside: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.inside, self.outside

    @property
    def indices(self) -> tuple[Index, ...]:
        return tuple(itertools.chain(*self.limits))


@dataclass(frozen=True, eq=False)
class Transform(Expr):
    """Element number `loop` of a small array, after each of its axes is multiplied by a matrix.

    The array is `body` over the `ranges`. All the elements are computed together, so it is the
    whole value of a store that has this loop.
    """

    loop: Range
    ranges: tuple[Range, ...]
    matrices: tuple[tuple[tuple[float, ...], ...], ...]
    body: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.body,)


def as_expr(value: Any, dtype: DType) -> Expr:
    return value if isinstance(value, Expr) else Const(dtype, value)


def apply(primitive: str, *arguments: Any) -> Expr:
    dtype = next(argument.dtype for argument in arguments if isinstance(argument, Expr))
    result = dtypes.bool if primitive in ("lt", "le", "eq", "ne") else dtype
    return Apply(result, primitive, tuple(as_expr(argument, dtype) for argument in arguments))


def select(condition: Expr, a: Any, b: Any) -> Expr:
    dtype = (a if isinstance(a, Expr) else b).dtype
    return Apply(dtype, "select", (condition, as_expr(a, dtype), as_expr(b, dtype)))


def rarely(condition: Expr, costly: Expr, usual: Expr) -> Expr:
    """A select whose first choice is worth a branch to avoid."""
    return Apply(usual.dtype, "rarely", (condition, costly, usual))


def position_of(index: Index, dtype: DType = dtypes.int64) -> Expr:
    return Const(dtype, index) if isinstance(index, int) else Position(dtype, index)


def within(limits: Sequence[tuple[Index, Index]], inside: Expr, outside: Any) -> Expr:
    outside = as_expr(outside, inside.dtype)
    doubtful = tuple(pair for pair in limits if not is_within(*pair))
    if any(isinstance(index, int) and isinstance(limit, int) for index, limit in doubtful):
        return outside
    return Within(inside.dtype, doubtful, inside, outside) if doubtful else inside


def identity_of(primitive: str, dtype: DType) -> Const:
    """The value that a reduction starts from."""
    if primitive in ("max", "min"):
        low, high = (-float("inf"), float("inf")) if dtype.is_floating else (dtype.min, dtype.max)
        return Const(dtype, low if primitive == "max" else high)
    return Const(dtype, int(primitive in ("mul", "and")))


def reduce(primitive: str, dims: Sequence[Index], element: Callable[..., Expr]) -> Expr:
    """Combines `element(position)` over all positions inside `dims`."""
    ranges, position = ranges_over([1 if 0 in dims else size for size in dims])
    body = element(position)
    if 0 in dims:
        return identity_of(primitive, body.dtype)
    return Reduce(body.dtype, primitive, ranges, body) if ranges else body


def ranges_over(dims: Sequence[Index]) -> tuple[tuple[Range, ...], tuple[Index, ...]]:
    """A loop for each size but those that are 1, and the position that the loops make."""
    loops = [None if size == 1 else Range(size) for size in dims]
    return tuple(filter(None, loops)), tuple(loop.index if loop else 0 for loop in loops)


def walk(root: Expr) -> list[Expr]:
    """Each node once."""
    nodes, seen = [root], {root}
    for node in nodes:
        for operand in node.operands:
            if operand not in seen:
                seen.add(operand)
                nodes.append(operand)
    return nodes


def cost(nodes: list[Expr]) -> int:
    """Their arithmetic, in additions."""
    return sum(_COSTS.get(node.primitive, 1) for node in nodes if isinstance(node, Apply))


def rewrite(
    root: Expr,
    on_index: Callable[[Index], Index],
    on_node: Callable[[Expr], Expr] = lambda node: node,
) -> Expr:
    """Rebuilds an expression from the leaves up, mapping each index and then each node."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node not in done:
            new = node
            match node:
                case Apply():
                    new = Apply(node.dtype, node.primitive, tuple(map(visit, node.arguments)))
                case Load():
                    new = node.buffer[tuple(map(on_index, node.position))]
                case Position():
                    new = position_of(on_index(node.index), node.dtype)
                case Reduce() | Transform():
                    new = replace(node, body=visit(node.body))
                case Within():
                    limits = [(on_index(index), limit) for index, limit in node.limits]
                    new = within(limits, visit(node.inside), visit(node.outside))
            done[node] = new if isinstance(node, Within) else on_node(new)
        return done[node]

    return visit(root)


@dataclass(frozen=True, eq=False)
class Store:
    """For all values of the ranges, `buffer[position] = value`.

    With `combine`, positions may repeat, and each value is merged into the element in loop order
    by that primitive, or by "replace". `sources` number the ops that it works for, the chief first.
    """

    buffer: Buffer
    position: tuple[Index, ...]
    ranges: tuple[Range, ...]
    value: Expr
    combine: str | None = None
    sources: tuple[int, ...] = ()

    @cached_property
    def nodes(self) -> list[Expr]:
        return walk(self.value)

    @cached_property
    def reduction(self) -> Reduce | None:
        return next((node for node in self.nodes if isinstance(node, Reduce)), None)

    @property
    def unrolled(self) -> Range | None:
        return self.value.loop if isinstance(self.value, Transform) else None

    @cached_property
    def indices(self) -> list[Index]:
        return [*self.position, *(index for node in self.nodes for index in node.indices)]

    @cached_property
    def loads(self) -> list[Load]:
        """Every read, those of indices from data included."""
        atoms = dict.fromkeys(atom for index in self.indices for atom in atoms_in(index))
        data = [atom.source[atom.parts[1:]] for atom in atoms if isinstance(atom, Datum)]
        return [node for node in self.nodes if isinstance(node, Load)] + data

    @property
    def all_ranges(self) -> tuple[Range, ...]:
        return self.ranges + (self.reduction.ranges if self.reduction else ())

    @property
    def turns(self) -> Index:
        return product(loop.most for loop in self.all_ranges)

    @cached_property
    def work(self) -> Index:
        """Roughly, its operations on single elements."""
        return self.turns * (1 + len(self.loads) + cost(self.nodes) + 6 * bool(self.unrolled))

    def with_reduction(self, reduction: Expr) -> Store:
        def on_node(node: Expr) -> Expr:
            return reduction if isinstance(node, Reduce) else node

        return replace(self, value=rewrite(self.value, lambda index: index, on_node))

    def rebound(self, binding: Binding, loops: Callable[[Sequence[Range]], Any]) -> Store:
        """The same store on other loops. `loops` maps a sequence of old ranges to new ones."""

        def on_node(node: Expr) -> Expr:
            if not isinstance(node, Reduce):
                return node
            return replace(node, ranges=tuple(loops(node.ranges)))

        position = tuple(substitute(index, binding) for index in self.position)
        value = rewrite(self.value, lambda index: substitute(index, binding), on_node)
        return replace(self, position=position, ranges=tuple(loops(self.ranges)), value=value)


def copy(target: Buffer, source: Buffer) -> Store:
    """A flat copy, for use after fusion."""
    ranges, position = ranges_over([target.size])
    return Store(target, position, ranges, source[position])


# What the witness of a Check holds when all is well.
PASSED = -(1 << 63)


@dataclass(frozen=True, eq=False)
class Check:
    """Leaves the region unless the int64 scalar `witness` is PASSED.

    `failure(witness, sizes)` makes the exception. If `restarts`, the region will be run again.
    """

    witness: Buffer
    failure: Callable[[int, Binding], Exception]
    restarts: bool = False


@dataclass(frozen=True, eq=False)
class Block:
    """Steps in order, after which each key of `updates` takes the contents of its value."""

    steps: list[Any] = field(default_factory=list)
    updates: dict[Buffer, Buffer] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs the first block and, while the bool `selector` that it computes holds, the second."""

    selector: Buffer
    blocks: tuple[Block, ...]
    results: tuple[Buffer, ...]


@dataclass(frozen=True, eq=False)
class Branch:
    """Runs the block that the int32 `selector` numbers or, if there is none, the last."""

    selector: Buffer
    blocks: tuple[Block, ...]
    results: tuple[Buffer, ...]


Control: TypeAlias = Loop | Branch


def all_steps(block: Block) -> Iterator[Any]:
    """Steps in program order, each loop or branch before those inside it."""
    for step in block.steps:
        yield step
        if isinstance(step, Control):
            for inner in step.blocks:
                yield from all_steps(inner)


def reads(step: Any) -> list[Buffer]:
    """What a step reads, apart from the bases of what it writes."""
    if isinstance(step, Store):
        return [load.buffer for load in step.loads]
    if isinstance(step, Check):
        return [step.witness]
    found = [step.selector]
    for block in step.blocks:
        found += block.updates.values()
        for inner in block.steps:
            found += reads(inner)
            found += [buffer.base for buffer in writes(inner) if buffer.base]
    return found


def writes(step: Any) -> tuple[Buffer, ...]:
    if isinstance(step, Store):
        return (step.buffer,)
    return step.results if isinstance(step, Control) else ()
