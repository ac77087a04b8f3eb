"""Convolutions of stride 1 by Winograd's method, which needs up to four times fewer products.

A tile of the image and the filter are both evaluated as polynomials at a few points. There they
multiply point by point, which over all tiles and channels is one matrix product for each point,
and the tile of results is interpolated from the products.

That would spread one infinity over a whole tile as NaN. So a region that meets a value which is not
finite starts again in the interpreter, which convolves directly.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace.compiler import ir
from headrace.compiler.index import (
    Index,
    Range,
    ceil_div,
    flatten,
    least,
    nominal,
    product,
    unflatten,
)
from headrace.compiler.ir import Buffer, Expr
from headrace.compiler.lowering.context import Element, Position, Writer
from headrace.compiler.values import InterpretError
from headrace.core import dtypes

Pixels: TypeAlias = Callable[[Index, Sequence[Index], Index], Expr]

# By their number, counting infinity. The usual 1 and 2 would give three times the error.
_POINTS = {4: (0, 1, -1), 6: (0, 0.625, -0.625, 1.5, -1.5)}
_MOST_POINTS = 36
# In the time of one product: transforming an element of the image, and one of the filter.
_IMAGE_COST, _FILTER_COST = 14, 20
_LEAST_PRODUCTS, _LEAST_GAIN = 1 << 22, 1.2


class Rule(NamedTuple):
    """On one axis, results = results @ ((filter @ taps) * (image @ pixels))."""

    image: Any
    filter: Any
    results: Any


@cache
def _rule(taps: int, points: int) -> Rule:
    if points == 1:
        return Rule(*[np.ones((1, 1))] * 3)
    finite, polynomial = np.array(_POINTS[points], float), np.polynomial.polynomial
    others = [polynomial.polyfromroots(np.delete(finite, j)) for j in range(points - 1)]
    scales = np.array([*map(polynomial.polyval, finite, others), 1])

    def powers(count: int) -> Any:
        return np.vstack([np.vander(finite, count, increasing=True), np.eye(count)[-1]])

    image = np.vstack([np.pad(others, ((0, 0), (0, 1))), polynomial.polyfromroots(finite)])
    return Rule(image, powers(taps) / scales[:, None], powers(points - taps + 1).T)


class Winograd:
    """Covers `batch` results of these `spatial` sizes with tiles, by a rule for each axis."""

    def __init__(
        self, rules: Sequence[Rule], batch: Index, spatial: Sequence[Index], channels: Sequence[int]
    ) -> None:
        self.rules, (self.inputs, self.outputs) = rules, channels
        self.steps = [len(rule.results) for rule in rules]
        self.grid = (batch, *map(ceil_div, spatial, self.steps))
        self.tiles: Index = product(self.grid)
        self.points = math.prod(len(rule.image) for rule in rules)
        # How much of the results the tiles cover, and how much of the padded image they read.
        self.covered = [count * step for count, step in zip(self.grid[1:], self.steps, strict=True)]
        self.reach = [n + r.filter.shape[1] - 1 for n, r in zip(self.covered, rules, strict=True)]

    @property
    def cost(self) -> int:
        products = self.inputs * self.outputs
        each = products + _IMAGE_COST * (self.inputs + self.outputs)
        return self.points * (nominal(self.tiles) * each + _FILTER_COST * products)

    @staticmethod
    def suiting(
        taps: Sequence[Index], batch: Index, spatial: Sequence[Index], *channels: Index
    ) -> Winograd | None:
        """The cheapest tiling, unless direct convolution is about as cheap."""
        if not all(isinstance(size, int) for size in (*taps, *channels)):
            return None
        direct = nominal(product([batch, *spatial, *taps, *channels]))
        if direct < _LEAST_PRODUCTS:
            return None
        choices = [[1] if n == 1 else [p for p in _POINTS if p > nominal(n)] for n in taps]
        tilings = (
            Winograd(list(map(_rule, taps, points)), batch, spatial, list(map(nominal, channels)))
            for points in itertools.product(*choices)
            if 1 < math.prod(points) <= _MOST_POINTS
        )
        best = min(tilings, key=lambda tiling: tiling.cost, default=None)
        return best if best and best.cost * _LEAST_GAIN < direct else None

    def convolve(self, out: Writer, image: Pixels, weight: Callable[..., Expr]) -> Pixels:
        """`image` is padded to `reach`, and `weight(taps, input, output)` reads the filter."""
        tiles, points, inputs, outputs = self.tiles, self.points, self.inputs, self.outputs
        weights = _buffer(out, points, inputs | 1, outputs)
        _transform(
            out,
            weights,
            (inputs, outputs),
            [rule.filter for rule in self.rules],
            lambda at, taps: weight(taps, *at),
            lambda at, point: (point, *at),
        )
        pixels = _buffer(out, tiles, points, inputs)
        _transform(
            out,
            pixels,
            (tiles, inputs),
            [rule.image for rule in self.rules],
            lambda at, offsets: image(*self._place(at[0], offsets), at[1]),
            lambda at, point: (at[0], point, at[1]),
        )

        def total(at: Position) -> Expr:
            tile, point, o = at
            return ir.reduce(
                "add", [inputs], lambda i: pixels[tile, point, *i] * weights[point, *i, o]
            )

        sums = out.write(_buffer(out, tiles, points, outputs), (tiles, points, outputs), total)
        results = Buffer(dtypes.float32, (self.grid[0], *self.covered, outputs), out.name)

        def where(at: Position, number: Index) -> Position:
            n, position = self._place(at[0], unflatten(number, self.steps))
            return n, *position, at[1]

        shape = [len(rule.image) for rule in self.rules]
        _transform(
            out,
            results,
            (tiles, outputs),
            [rule.results for rule in self.rules],
            lambda at, point: sums[at[0], flatten(point, shape), at[1]],
            where,
        )
        # A bad pixel spoils every channel of its tile, and a bad weight every tile of its channel.
        _require_finite(out, results.dims[:-1], lambda at: results[*at, 0])
        _require_finite(out, (*self.steps, outputs), lambda at: results[0, *at])
        return lambda n, position, channel: results[n, *position, channel]

    def filter_gradient(self, out: Writer, image: Pixels, gradient: Pixels) -> Element:
        """`gradient` is padded to `covered`. Each block of tiles gives a partial sum."""
        points, inputs, outputs = self.points, self.inputs, self.outputs
        length = max(64, inputs * outputs // 128)
        if isinstance(self.tiles, int):
            length = ceil_div(self.tiles, ceil_div(self.tiles, length))
        blocks, is_even = ceil_div(self.tiles, length), self.tiles % length == 0

        def transformed(source: Pixels, channels: int, matrices: list[Any]) -> Buffer:
            def element(at: Position, offsets: Position) -> Expr:
                tile = at[0] * length + at[1]
                value = source(*self._place(least(tile, self.tiles - 1), offsets), at[2])
                exists = ir.position_of(tile) < ir.position_of(self.tiles)
                return value if is_even or source is image else ir.select(exists, value, 0)

            buffer = _buffer(out, blocks, points, length | 1, channels)
            dims = blocks, length, channels
            _transform(out, buffer, dims, matrices, element, lambda at, p: (at[0], p, *at[1:]))
            return buffer

        pixels = transformed(image, inputs, [rule.image for rule in self.rules])
        errors = transformed(gradient, outputs, [rule.results.T for rule in self.rules])

        def total(at: Position) -> Expr:
            *batch, i, o = at
            return ir.reduce(
                "add", [length], lambda t: pixels[*batch, *t, i] * errors[*batch, *t, o]
            )

        dims = blocks, points, inputs, outputs
        sums = out.write(_buffer(out, blocks, points, inputs | 1, outputs), dims, total)
        taps, shape = zip(*(rule.filter.shape[::-1] for rule in self.rules), strict=True)
        parts = Buffer(dtypes.float32, (blocks, *taps, inputs, outputs), out.name)
        _transform(
            out,
            parts,
            (blocks, inputs, outputs),
            [rule.filter.T for rule in self.rules],
            lambda at, point: sums[at[0], flatten(point, shape), *at[1:]],
            lambda at, tap: (at[0], *unflatten(tap, taps), *at[1:]),
        )
        result = out.define(
            dtypes.float32,
            parts.dims[1:],
            lambda at: ir.reduce("add", [blocks], lambda block: parts[*block, *at]),
        )
        _require_finite(out, result.dims, result.__getitem__)
        return result.__getitem__

    def _place(self, tile: Index, offsets: Sequence[Index]) -> tuple[Index, list[Index]]:
        """The image that a tile is in, and a position relative to the tile's first."""
        n, *counts = unflatten(tile, self.grid)
        return n, [i * step + k for i, step, k in zip(counts, self.steps, offsets, strict=True)]


def _buffer(out: Writer, *dims: Index) -> Buffer:
    """Its rows are aligned, and those that a transform touches are in different cache sets."""
    pitch = ceil_div(dims[-1], 8) * 8
    pitch += 16 * (pitch % 128 == 0)
    return Buffer(dtypes.float32, (*dims[:-1], pitch), out.name)


def _transform(
    out: Writer,
    buffer: Buffer,
    dims: Sequence[Index],
    matrices: Sequence[Any],
    element: Callable[[Position, Any], Expr],
    where: Callable[[Position, Index], Sequence[Index]],
) -> None:
    """At each position in `dims`, multiplies each axis of a small array by its matrix.

    `element(position, offsets)` gives the array, and `where(position, number)` places the results.
    """
    ranges, position = ir.ranges_over(dims)
    offsets = tuple(Range(matrix.shape[1]) for matrix in matrices)
    body = element(position, [loop.index if loop.extent != 1 else 0 for loop in offsets])
    number = Range(math.prod(map(len, matrices)))
    rows = tuple(tuple(map(tuple, matrix.tolist())) for matrix in matrices)
    value = ir.Transform(buffer.dtype, number, offsets, rows, body)
    place = tuple(where(position, number.index))
    out.block.steps.append(ir.Store(buffer, place, (*ranges, number), value, None, out.sources))


def _require_finite(out: Writer, dims: Sequence[Index], element: Element) -> None:
    total = out.define(dtypes.float32, (), lambda _: ir.reduce("add", dims, element))
    out.require(
        (),
        lambda _: (abs(total[()]) < math.inf, ir.Const(dtypes.int64, 0)),
        lambda *_: InterpretError(),
        restarts=True,
    )
