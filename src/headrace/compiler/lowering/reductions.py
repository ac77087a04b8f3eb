"""Reductions and matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from headrace.compiler import ir
from headrace.compiler.index import Index
from headrace.compiler.ir import Expr
from headrace.compiler.lowering.context import Element, Output, Position, lowers
from headrace.compiler.lowering.movement import static_ints
from headrace.compiler.values import Value
from headrace.core import dtypes

_PRIMITIVES = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min", "All": "and", "Any": "or"}


def _over_axes(
    primitive: str, x: Value, axes: Sequence[int], kept: Position, element: Callable[..., Expr]
) -> Expr:
    """Reduces `element(position in x)` over the axes, at a position on the other axes."""

    def term(reduced: Position) -> Expr:
        inner, outer = iter(reduced), iter(kept)
        return element([next(inner if axis in axes else outer) for axis in range(len(x.dims))])

    return ir.reduce(primitive, [x.dims[axis] for axis in sorted(axes)], term)


@lowers(*_PRIMITIVES)
def _reduce(out: Output, x: Value, axis: Value, *, keep_dims: bool) -> Element:
    axes = list({each % len(x.dims) for each in static_ints(axis)})

    def element(position: Position) -> Expr:
        kept = tuple(i for at, i in enumerate(position) if not (keep_dims and at in axes))
        return _over_axes(_PRIMITIVES[out.name], x, axes, kept, x.at)

    return element


@lowers("ArgMax", "ArgMin")
def _first_extreme(out: Output, x: Value, dimension: Value, **_: Any) -> Element:
    axis = static_ints(dimension)[0] % len(x.dims)
    length = x.dims[axis]
    counter = dtypes.int32 if isinstance(length, int) and length < 1 << 31 else dtypes.int64
    compared = dtypes.uint8 if x.dtype.is_bool else x.dtype
    kind = out.name[3:].lower()

    def item(j: Sequence[Index]) -> Expr:
        value = x.at(j).cast(compared)
        if not compared.is_floating:
            return value
        # NaN is passed over.
        return ir.select(value.differs(value), -math.inf if kind == "max" else math.inf, value)

    extreme = out.define(compared, out.dims, lambda i: _over_axes(kind, x, [axis], i, item))

    def element(position: Position) -> Expr:
        def candidate(j: Sequence[Index]) -> Expr:
            wins = item(j).equals(extreme[position])
            return ir.select(wins, ir.position_of(j[axis], counter), counter.max)

        return _over_axes("min", x, [axis], position, candidate).cast(out.dtype)

    return element


@lowers("MatMul", "BatchMatMulV2")
def _matmul(out: Output, a: Value, b: Value, **flags: bool) -> Element:
    flip_a = flags.get("transpose_a") or flags.get("adj_x")
    flip_b = flags.get("transpose_b") or flags.get("adj_y")

    def element(position: Position) -> Expr:
        *batch, i, j = position

        def term(k: Position) -> Expr:
            left = a.broadcast((*batch, *k, i) if flip_a else (*batch, i, *k))
            return left * b.broadcast((*batch, j, *k) if flip_b else (*batch, *k, j))

        return ir.reduce("add", [a.dims[-2 if flip_a else -1]], term)

    return element
