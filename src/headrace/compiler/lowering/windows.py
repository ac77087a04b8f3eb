"""Convolution and pooling, with their gradients, for images of any rank.

Positions are written here as (batch, spatial positions, channel), whatever the data format.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from headrace.compiler import ir
from headrace.compiler.index import (
    Datum,
    Index,
    ceil_div,
    flatten,
    greatest,
    least,
    product,
    unflatten,
)
from headrace.compiler.ir import Buffer, Expr
from headrace.compiler.lowering.context import Element, Output, Position, Writer, handles, lowers
from headrace.compiler.lowering.winograd import Pixels, Winograd
from headrace.compiler.sizes import as_indices
from headrace.compiler.values import UnsupportedError, Value
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.inference import infer
from headrace.core.registry import OPS
from headrace.core.spec import Dims
from headrace.ops.window import Window, conv_window, pool_window

if TYPE_CHECKING:
    from headrace.compiler.specialise import Specialiser


class Axis(NamedTuple):
    """One spatial axis of a window."""

    input: Index
    size: Index
    stride: int
    dilation: int
    before: Index
    output: Index

    def source(self, position: Index, tap: Index) -> Index:
        return position * self.stride + tap * self.dilation - self.before

    @property
    def reach(self) -> Index:
        """How far the windows extend from the start of the padding."""
        return self.source(self.output - 1, self.size - 1) + self.before + 1


class Geometry:
    def __init__(self, window: Window) -> None:
        self.window = window
        fields = window.input, window.size, window.strides, window.dilations, window.before
        self.axes = [Axis(*as_indices(row)) for row in zip(*fields, window.output, strict=True)]  # type: ignore[arg-type]
        self.sizes = [axis.size for axis in self.axes]

    def split(self, items: Sequence[Index]) -> tuple[Index, Position, Index]:
        batch, channel = self.window.batch_and_channels(tuple(items))
        return batch, tuple(items[2:] if self.window.channels_first else items[1:-1]), channel

    def pixels(self, image: Value | Buffer) -> Pixels:
        at = image.at if isinstance(image, Value) else image.__getitem__
        return lambda n, where, c: at(self.window.image_dims(n, tuple(where), c))

    def element(self, pixels: Pixels) -> Element:
        return lambda position: pixels(*self.split(position))

    def sources(self, where: Position, taps: Position) -> list[Index]:
        return list(map(Axis.source, self.axes, where, taps))

    def inside(self, where: Sequence[Index]) -> list[tuple[Index, Index]]:
        return [(i, axis.input) for i, axis in zip(where, self.axes, strict=True)]

    def padded(
        self, out: Output, image: Value, before: Sequence[Index], spatial: Sequence[Index]
    ) -> Pixels:
        """The image in a frame of zeros, so that a contraction can read it without tests."""
        batch, own, channels = self.split(image.dims)

        pixels = self.pixels(image)
        if image.empty:
            return lambda *_: ir.Const(image.dtype, 0)
        after = [greatest(n - b - size, 0) for n, b, size in zip(spatial, before, own, strict=True)]
        if all(margin == 0 for margin in (*before, *after)):
            return pixels

        def moved(where: Sequence[Index], sign: int = 1) -> list[Index]:
            return [i + sign * shift for i, shift in zip(where, before, strict=True)]

        def tested(at: Position) -> Expr:
            where = moved(at[1:-1], -1)
            return ir.within(list(zip(where, own, strict=True)), pixels(at[0], where, at[-1]), 0)

        if all(isinstance(margin, int) for margin in (*before, *after)):
            # Whatever computes the image can then write it straight into the frame.
            whole = [sum(parts) for parts in zip(before, own, after, strict=True)]
            frame = out.write(
                Buffer(image.dtype, (batch, *whole, channels), out.name),
                (batch, *own, channels),
                lambda at: pixels(at[0], at[1:-1], at[-1]),
                lambda at: (at[0], *moved(at[1:-1]), at[-1]),
            )
            for axis, (first, last) in enumerate(zip(before, after, strict=True), 1):
                _clear(out, frame, axis, 0, first)
                _clear(out, frame, axis, frame.dims[axis] - last, last)
        else:
            frame = out.define(image.dtype, (batch, *spatial, channels), tested)
        return lambda n, where, c: frame[n, *moved(where), c]

    def padded_input(self, out: Output, image: Value) -> Pixels:
        return self.padded(out, image, [a.before for a in self.axes], [a.reach for a in self.axes])


def _clear(out: Output, frame: Buffer, axis: int, start: Index, count: Index) -> None:
    out.write(
        frame,
        (*frame.dims[:axis], count, *frame.dims[axis + 1 :]),
        lambda _: ir.Const(frame.dtype, 0),
        lambda at: (*at[:axis], at[axis] + start, *at[axis + 1 :]),
    )


class _Convolution(Geometry):
    """Channels come in groups, each with `inputs` channels in and `outputs` channels out."""

    def __init__(self, name: str, image: Dims, filters: Dims, attrs: dict[str, Any]) -> None:
        super().__init__(conv_window(name, image, filters, attrs))
        self.depthwise = name.startswith("Depthwise")
        inputs, outputs = filters[-2:]
        if self.depthwise:
            self.groups, self.inputs, self.outputs = as_indices((inputs, 1, outputs))
        else:
            channels = self.window.batch_and_channels(image)[1]
            groups = 1 if channels == inputs else int(channels) // int(inputs)
            self.groups, self.inputs, self.outputs = as_indices((groups, inputs, outputs // groups))

    def winograd(self, out: Output, batch: Index, spatial: Sequence[Index]) -> Winograd | None:
        """The tiling for results, or for a gradient, of these sizes, if one is of use."""
        is_dense = all(axis.stride == axis.dilation == 1 for axis in self.axes)
        if not is_dense or self.groups != 1 or out.dtype is not dtypes.float32:
            return None
        channels = (self.inputs, self.outputs)[:: -1 if "Input" in out.name else 1]
        return Winograd.suiting(self.sizes, batch, spatial, *channels)

    def framed(self, out: Output, image: Value, before: Sequence[Index], spatial: Any) -> Pixels:
        """The padded image, counted from the corner of the frame."""
        pixels = self.padded(out, image, before, spatial)
        return lambda n, where, c: pixels(n, list(map(operator.sub, where, before)), c)

    def group(self, channel: Index, per_group: Index) -> tuple[Index, Index]:
        """The group of a channel, and its number within that."""
        if self.groups == 1:
            return 0, channel
        return channel // per_group, channel % per_group

    def weight(
        self, filters: Value, taps: Sequence[Index], group: Index, i: Index, o: Index
    ) -> Expr:
        return filters.at(
            (*taps, group, o) if self.depthwise else (*taps, i, group * self.outputs + o)
        )


@lowers("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def _convolve(out: Output, x: Value, filters: Value, **attrs: Any) -> Element:
    conv = _Convolution(out.name, x.sizes, filters.sizes, attrs)
    if tiling := conv.winograd(out, *conv.split(out.dims)[:2]):
        image = conv.framed(out, x, [axis.before for axis in conv.axes], tiling.reach)
        return conv.element(tiling.convolve(out, image, lambda k, i, o: filters.at((*k, i, o))))
    image = conv.padded_input(out, x)

    def pixel(n: Index, where: Any, channel: Index) -> Expr:
        group, o = conv.group(channel, conv.outputs)

        def term(k: Position) -> Expr:
            taps, i = k[:-1], k[-1]
            source = image(n, conv.sources(where, taps), group * conv.inputs + i)
            return source * conv.weight(filters, taps, group, i, o)

        return ir.reduce("add", [*conv.sizes, conv.inputs], term)

    return conv.element(pixel)


@lowers("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
def _filter_gradient(out: Output, x: Value, shape: Value, dy: Value, **attrs: Any) -> Element:
    conv = _Convolution(out.name, x.sizes, shape.spec.sizes() or (), attrs)
    if dy.empty:
        return lambda _: ir.Const(out.dtype, 0)
    batch, spatial, _ = conv.split(dy.dims)
    if tiling := conv.winograd(out, batch, spatial):
        image = conv.framed(out, x, [axis.before for axis in conv.axes], tiling.reach)
        gradient = conv.framed(out, dy, [0] * len(spatial), tiling.covered)
        return tiling.filter_gradient(out, image, gradient)
    image = conv.padded_input(out, x)

    def element(position: Position) -> Expr:
        taps, (i, o) = position[:-2], position[-2:]
        group, i, o = (
            (i, 0, o)
            if conv.depthwise
            else (conv.group(o, conv.outputs)[0], i, conv.group(o, conv.outputs)[1])
        )

        def term(k: Position) -> Expr:
            source = image(k[0], conv.sources(k[1:], taps), group * conv.inputs + i)
            return source * conv.pixels(dy)(k[0], k[1:], group * conv.outputs + o)

        return ir.reduce("add", [batch, *spatial], term)

    return element


@lowers("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def _input_gradient(
    out: Output, shape: Value, filters: Value, dy: Value, **attrs: Any
) -> Element | Buffer:
    """Positions that are a stride apart see the same taps, so each phase is a plain convolution."""
    dims = shape.spec.sizes() or ()
    if len(dims) != len(out.dims):
        raise UnsupportedError("it is given only the spatial sizes")
    conv = _Convolution(out.name, dims, filters.sizes, attrs)
    window = conv.window
    if dy.empty:
        return lambda _: ir.Const(out.dtype, 0)
    margins = [
        ceil_div(max((int(size) - 1) * axis.dilation - int(before), 0), axis.stride)
        for axis, size, before in zip(conv.axes, window.size, window.before, strict=True)
    ]
    is_overpadded = any(b >= size for b, size in zip(window.before, window.size, strict=True))
    if not is_overpadded and (tiling := conv.winograd(out, *conv.split(out.dims)[:2])):

        def flipped(taps: Position, o: Index, i: Index) -> Expr:
            return filters.at((*(n - 1 - k for n, k in zip(conv.sizes, taps, strict=True)), i, o))

        image = conv.framed(out, dy, margins, tiling.reach)
        return conv.element(tiling.convolve(out, image, flipped))
    extents = [
        m + (a.input - 1 + a.before) // a.stride + 1
        for m, a in zip(margins, conv.axes, strict=True)
    ]
    gradient, (batch, _, channels) = conv.padded(out, dy, margins, extents), conv.split(out.dims)

    def phase_element(phase: tuple[int, ...]) -> Element:
        each = [
            _phase_taps(*row)
            for row in zip(conv.axes, phase, window.size, window.before, strict=True)
        ]

        def pixel(n: Index, where: Any, channel: Index) -> Expr:
            group, i = conv.group(channel, conv.inputs)

            def term(k: Position) -> Expr:
                taps = [t.start + j * t.step for (t, _), j in zip(each, k, strict=False)]
                source = [
                    p + s.start + j * s.step for (_, s), p, j in zip(each, where, k, strict=False)
                ]
                weight = conv.weight(filters, taps, group, i, k[-1])
                return gradient(n, source, group * conv.outputs + k[-1]) * weight

            return ir.reduce("add", [*(len(taps) for taps, _ in each), conv.outputs], term)

        return conv.element(pixel)

    if all(stride == 1 for stride in window.strides):
        return phase_element((0,) * len(conv.axes))
    result = out.new()
    for phase in itertools.product(*map(range, window.strides)):
        if any(p >= size for p, size in zip(phase, window.input, strict=True)):
            continue
        counts = tuple(
            ceil_div(a.input - p, a.stride) for a, p in zip(conv.axes, phase, strict=True)
        )

        def where(position: Position, phase: tuple[int, ...] = phase) -> Position:
            n, coarse, c = conv.split(position)
            fine = (i * a.stride + p for i, a, p in zip(coarse, conv.axes, phase, strict=True))
            return window.image_dims(n, tuple(fine), c)

        out.write(result, window.image_dims(batch, counts, channels), phase_element(phase), where)
    return result


def _phase_taps(axis: Axis, phase: int, size: Any, before: Any) -> tuple[range, range]:
    """The taps that reach input positions of this phase, and from which outputs, relatively."""
    shift, common = phase + int(before), math.gcd(axis.stride, axis.dilation)
    reaching = [tap for tap in range(int(size)) if (shift - tap * axis.dilation) % axis.stride == 0]
    if not reaching:
        return range(0), range(0)
    first = (shift - reaching[0] * axis.dilation) // axis.stride
    return range(reaching[0], int(size), axis.stride // common), range(
        first, first, -axis.dilation // common
    )


def _pooled(pool: Geometry, primitive: str, term: Callable[..., Expr]) -> Pixels:
    """Reduces `term(n, output position, c, input position, taps)` over each window."""

    def pixel(n: Index, where: Any, c: Index) -> Expr:
        def tap(taps: Position) -> Expr:
            source = pool.sources(where, taps)
            value = term(n, where, c, source, taps)
            return ir.within(pool.inside(source), value, ir.identity_of(primitive, value.dtype))

        return ir.reduce(primitive, pool.sizes, tap)

    return pixel


def _over_windows(pool: Geometry, primitive: str, x: Value) -> Pixels:
    return _pooled(pool, primitive, lambda n, _, c, source, __: pool.pixels(x)(n, source, c))


def _spread(pool: Geometry, share: Callable[..., Expr]) -> Element:
    """Sums `share(n, output position, c, taps)` over the windows that cover an input position."""

    def pixel(n: Index, where: Any, c: Index) -> Expr:
        def term(back: Position) -> Expr:
            outputs, taps, limits = [], [], []
            for axis, i, steps in zip(pool.axes, where, back, strict=True):
                outputs.append((i + axis.before) // axis.stride - steps)
                taps.append(i - axis.source(outputs[-1], 0))
                limits += [(outputs[-1], axis.output), (taps[-1], axis.size)]
            return ir.within(limits, share(n, outputs, c, taps), 0)

        return ir.reduce("add", [ceil_div(axis.size, axis.stride) for axis in pool.axes], term)

    return pool.element(pixel)


def _count(pool: Geometry, where: Sequence[Index]) -> Expr:
    """How many elements of the image, as against padding, a window covers."""
    starts = pool.sources(tuple(where), (0,) * len(where))
    pairs = zip(pool.axes, starts, strict=True)
    return ir.position_of(product(least(s + a.size, a.input) - greatest(s, 0) for a, s in pairs))


@lowers("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def _pool(out: Output, x: Value, **attrs: Any) -> Element:
    pool, largest = Geometry(pool_window(out.name, x.sizes, attrs)), out.name.startswith("Max")
    pooled = _over_windows(pool, "max" if largest else "add", x)
    if largest:
        return pool.element(pooled)
    return pool.element(lambda n, where, c: pooled(n, where, c) / _count(pool, where).cast(x.dtype))


def _first_maxima(
    out: Writer, pool: Geometry, x: Value, dims: Position, number: Callable[..., Expr]
) -> Buffer:
    """For each window, the least `number(input position, taps)` at which it has its maximum."""
    largest = pool.pixels(out.define(x.dtype, dims, pool.element(_over_windows(pool, "max", x))))

    def candidate(n: Index, where: Position, c: Index, source: Position, taps: Position) -> Expr:
        item = pool.pixels(x)(n, source, c)
        wins = item.equals(largest(n, where, c)) | item.differs(item)
        return ir.select(wins, number(source, taps), dtypes.int32.max)

    return out.define(dtypes.int32, dims, pool.element(_pooled(pool, "min", candidate)))


def _winning_pixels(out: Writer, pool: Geometry, x: Value, dims: Position) -> Buffer:
    """The place of each window's first maximum in the flattened image."""
    spatial = [axis.input for axis in pool.axes]
    return _first_maxima(
        out, pool, x, dims, lambda source, _: ir.position_of(flatten(source, spatial), dtypes.int32)
    )


@lowers("MaxPoolGrad", "MaxPool3DGrad")
def _max_pool_gradient(out: Output, x: Value, y: Value, dy: Value, **attrs: Any) -> Element:
    pool = Geometry(pool_window(out.name, x.sizes, attrs))
    if dy.empty:
        return lambda _: ir.Const(out.dtype, 0)

    def number(taps: Sequence[Index]) -> Expr:
        return ir.position_of(flatten(taps, pool.sizes), dtypes.int32)

    # As in TensorFlow, the values of y play no part.
    first = pool.pixels(_first_maxima(out, pool, x, dy.dims, lambda _, taps: number(taps)))
    return _spread(
        pool,
        lambda n, o, c, taps: ir.select(
            first(n, o, c).equals(number(taps)), pool.pixels(dy)(n, o, c), 0
        ),
    )


@lowers("MaxPoolGradGrad", "MaxPool3DGradGrad")
def _at_maxima(out: Output, x: Value, y: Value, given: Value, **attrs: Any) -> Element:
    pool = Geometry(pool_window(out.name, x.sizes, attrs))
    spatial, winners = pool.split(x.dims)[1], _winning_pixels(out, pool, x, out.dims)

    def element(position: Position) -> Expr:
        n, _, c = pool.split(position)
        pixel = Datum.of(product(spatial), *position, source=winners)
        return pool.pixels(given)(n, unflatten(pixel, spatial), c)

    return element


@handles("MaxPoolWithArgmax")
def _with_argmax(
    region: Specialiser, x: Value, *, Targmax: DType, include_batch_in_index: bool, **attrs: Any
) -> tuple[Value, Value]:
    y, out = OPS["MaxPool"](x, **attrs), region.writer("MaxPoolWithArgmax")
    pool = Geometry(pool_window(out.name, x.sizes, attrs | {"data_format": "NHWC"}))
    wide = OPS["Cast"](x, DstT=dtypes.float32) if x.dtype in dtypes.HALVES else x
    winners = _winning_pixels(out, pool, wide, y.dims)
    image = product(x.dims[1:]) if include_batch_in_index else 0

    def element(i: Position) -> Expr:
        pixel = winners[i].cast(Targmax) * ir.position_of(x.dims[3], Targmax)
        return pixel + ir.position_of(i[0] * image + i[3], Targmax)

    return y, Value.held_in(out.define(Targmax, y.dims, element), y.sizes)


@handles("Dilation2D")
def _dilation(region: Specialiser, x: Value, weights: Value, **attrs: Any) -> Any:
    """The op's body also finds which tap wins, which only its gradient needs."""
    if x.dtype in dtypes.HALVES:
        return NotImplemented
    (spec,) = infer(OPS["Dilation2D"], [x.spec, weights.spec], attrs)
    sizes, lowest = spec.dims or (), np.array(x.dtype.min).item()
    attrs |= {"dilations": attrs["rates"], "data_format": "NHWC"}
    pool = Geometry(conv_window("Dilation2D", x.sizes, (*weights.sizes[:2], 1, 1), attrs))

    def term(n: Index, _: Position, c: Index, source: Position, taps: Position) -> Expr:
        total = pool.pixels(x)(n, source, c) + weights.at((*taps, c))
        return ir.select(total > lowest, total, lowest)

    element = pool.element(_pooled(pool, "max", term))
    result = region.writer("Dilation2D").define(
        x.dtype, as_indices(sizes), lambda i: ir.apply("max", element(i), lowest)
    )
    return Value.held_in(result, sizes)


@lowers("AvgPoolGrad", "AvgPool3DGrad")
def _average_pool_gradient(out: Output, shape: Value, dy: Value, **attrs: Any) -> Element:
    pool = Geometry(pool_window(out.name, shape.spec.sizes() or (), attrs))
    return _spread(
        pool, lambda n, o, c, _: pool.pixels(dy)(n, o, c) / _count(pool, o).cast(dy.dtype)
    )
