"""Emits a Transform as straight-line arithmetic."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from headrace.compiler.ir import Store, Transform
from headrace.compiler.llvm.builder import Builder, Value
from headrace.compiler.llvm.points import Point
from headrace.compiler.llvm.primitives import compute, constant
from headrace.core.dtypes import DType


def emit_transform(store: Store, transform: Transform, point: Point) -> None:
    b, matrices = point.frame.b, transform.matrices

    def element(done: tuple[int, ...], rest: tuple[int, ...]) -> Value:
        """Of the array whose first axes, at `done`, have been multiplied already."""
        if (done, rest) not in known:
            if not done:
                value = point.moved(dict(zip(transform.ranges, rest, strict=True))).value(
                    transform.body
                )
            else:
                row = matrices[len(done) - 1][done[-1]]
                terms = [(f, element(done[:-1], (k, *rest))) for k, f in enumerate(row) if f]
                value = _dot(b, transform.dtype, terms)
            known[done, rest] = value
        return known[done, rest]

    known: dict[tuple[tuple[int, ...], tuple[int, ...]], Value] = {}
    for number, place in enumerate(itertools.product(*(range(len(rows)) for rows in matrices))):
        point.moved({transform.loop: number}).store(
            store.buffer, store.position[0], element(place, ())
        )


def _dot(b: Builder, dtype: DType, terms: Sequence[tuple[float, Value]]) -> Value:
    (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    if factor != 1:
        total = compute(b, "mul", dtype, [total, constant(dtype, factor)])
    for factor, value in rest:
        if abs(factor) == 1:
            total = compute(b, "add" if factor > 0 else "sub", dtype, [total, value])
        else:
            total = compute(b, "muladd", dtype, [value, constant(dtype, factor), total])
    return total
