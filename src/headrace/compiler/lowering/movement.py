"""Ops that only rearrange elements. They become index arithmetic, which costs nothing."""

from __future__ import annotations

from typing import Any

from headrace.compiler import ir
from headrace.compiler.index import Index, flatten, product, unflatten
from headrace.compiler.ir import Buffer, Expr
from headrace.compiler.lowering.context import Element, Output, Position, handles, lowers
from headrace.compiler.sizes import as_indices
from headrace.compiler.values import Value, is_settled
from headrace.core import dtypes
from headrace.core.errors import NotStaticError
from headrace.core.spec import UNKNOWN
from headrace.core.tensor import Tensor


def static(value: Value) -> tuple[Index, ...]:
    """The elements of an input that says how to arrange the others."""
    if not is_settled(value.spec):
        raise NotStaticError("It depends on data.")
    return as_indices(value.spec.sizes() or ())


def static_ints(value: Value) -> tuple[int, ...]:
    static(value)
    return value.spec.ints() or ()


@handles("Identity", "StopGradient")
def _identity(_: Any, x: Tensor) -> Tensor:
    return x


def _check_deduced_sizes(out: Output, shape: Value, *, takes_rest: bool) -> None:
    """Where the shape rule worked out a size that comes from data, the data has to agree."""
    for axis, size in enumerate(shape.spec.sizes() or ()):
        if size is UNKNOWN:
            given = shape.at([axis] * len(shape.dims)).cast(dtypes.int64)
            agrees = given.equals(ir.position_of(out.dims[axis]))
            verdict = (agrees | given.equals(-1) if takes_rest else agrees), given
            message = f"needs size {{1}} on axis {axis}, but was given {{0}}."
            out.check((), lambda _, verdict=verdict: verdict, message, out.dims[axis])  # type: ignore[misc]


@lowers("Reshape")
def _reshape(out: Output, x: Value, shape: Value) -> Element:
    _check_deduced_sizes(out, shape, takes_rest=True)

    def element(position: Position) -> Expr:
        # Axes are converted in the smallest groups of equal size, so that most stay untouched.
        source: list[Index] = []
        start = 0
        for end in range(1, len(out.dims) + 1):
            size, rest = product(out.dims[start:end]), x.dims[len(source) :]
            for count in range(len(rest) + 1):
                if product(rest[:count]) == size:
                    source += unflatten(
                        flatten(position[start:end], out.dims[start:end]), rest[:count]
                    )
                    start = end
                    break
        source += unflatten(flatten(position[start:], out.dims[start:]), x.dims[len(source) :])
        return x.at(source)

    return element


@lowers("Transpose")
def _transpose(out: Output, x: Value, perm: Value) -> Element:
    axes = [axis % len(x.dims) for axis in static_ints(perm)]
    return lambda i: x.at([i[axes.index(axis)] for axis in range(len(axes))])


@lowers("BroadcastTo")
def _broadcast_to(out: Output, x: Value, shape: Value) -> Element:
    _check_deduced_sizes(out, shape, takes_rest=False)
    return x.broadcast


@lowers("Range")
def _range(out: Output, start: Value, limit: Value, delta: Value) -> Element:
    def element(i: Position) -> Expr:
        if out.dtype.is_integer:
            return ir.position_of(static(start)[0] + i[0] * static(delta)[0], out.dtype)
        return start.at(()) + ir.position_of(i[0]).cast(out.dtype) * delta.at(())

    return element


@lowers("ConcatV2")
def _concat(out: Output, values: list[Value], axis: Value) -> Element | Buffer:
    along = static_ints(axis)[0] % len(out.dims)
    parts = [value for value in values if not value.empty]
    if len(parts) == 1:
        return parts[0].at
    result = out.new()
    start: Index = 0
    for part in parts:
        out.write(
            result,
            part.dims,
            part.at,
            lambda i, start=start: (*i[:along], i[along] + start, *i[along + 1 :]),  # type: ignore[misc]
        )
        start += part.dims[along]
    return result


@lowers("Pack")
def _pack(out: Output, values: list[Value], *, axis: int) -> Element | Buffer:
    axis %= len(out.dims)
    if len(values) == 1:
        return lambda i: values[0].at(i[:axis] + i[axis + 1 :])
    result = out.new()
    for number, value in enumerate(values):
        out.write(result, value.dims, value.at, lambda i, n=number: (*i[:axis], n, *i[axis:]))  # type: ignore[misc]
    return result


def shifted(x: Value, position: Position, before: tuple[Index, ...], fill: Any) -> Expr:
    """The element of x that lands at this position when x is moved by `before`, or else `fill`."""
    source = [i - shift for i, shift in zip(position, before, strict=True)]
    return ir.within(list(zip(source, x.dims, strict=True)), x.at(source), fill)


@lowers("PadV2")
def _pad(out: Output, x: Value, paddings: Value, constant_values: Value) -> Element:
    before = static(paddings)[::2]
    return lambda i: shifted(x, i, before, constant_values.at(()))
