"""Slices, gathers and scatters. An index that comes from data is checked, and then also clamped."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.compiler import ir
from headrace.compiler.index import Datum, Index
from headrace.compiler.ir import Buffer
from headrace.compiler.lowering.context import Element, Output, Position, Writer, is_index, lowers
from headrace.compiler.lowering.movement import static_ints
from headrace.compiler.sizes import as_index
from headrace.compiler.values import UnsupportedError, Value
from headrace.core import dtypes
from headrace.core.errors import NotStaticError
from headrace.core.spec import UNKNOWN, Dims, known
from headrace.ops.coordinates import ignores_bad_indices
from headrace.ops.cuts import Cut, resolve_slice

_OUT_OF_RANGE = "needs indices in [0, {1}), but was given {0}."


def checked(
    out: Writer, indices: Value, limit: Index, column: tuple[int, ...] = ()
) -> Callable[[Sequence[Index]], Index]:
    """Checks the indices, or one column of them, and returns how to use the one at a position."""
    given: Any = indices.spec.constant
    given = None if given is None else given[(..., *column)]
    if given is None or not isinstance(limit, int) or ((given < 0) | (given >= limit)).any():
        dims = indices.dims[: len(indices.dims) - len(column)]
        out.check(dims, lambda i: is_index(indices.at((*i, *column)), limit), _OUT_OF_RANGE, limit)
    elif given.size == 1:
        return lambda _: given.item()
    if indices.empty or limit in (0, 1):
        return lambda _: 0
    held = indices.buffer
    return lambda i: Datum.of(limit, *i, *column, source=held)


def _start(out: Writer, begin: Value, entry: int, limit: Index, wraps: bool) -> Index:
    """One element of `begin` that is not known before the region runs."""
    given = begin.at([entry]).cast(dtypes.int64)
    start = ir.select(given < 0, given + ir.position_of(limit), given) if wraps else given
    message = f"needs an index in [{'-{1}' if wraps else 0}, {{1}}), but was given {{0}}."
    out.check((), lambda _: (is_index(start, limit)[0], given), message, limit)
    return Datum.of(limit, source=out.define(dtypes.int64, (), lambda _: start))


def _cuts(dims: Dims, bounds: Sequence[Value], masks: dict[str, int]) -> list[Cut]:
    begin, end, strides = (bound.spec.sizes() or () for bound in bounds)
    return resolve_slice(dims, begin, end, strides, **masks)


def _source(
    out: Output, dims: Dims, begin: Value, cuts: list[Cut]
) -> Callable[[Position], list[Index]]:
    """Maps a position in a slice to the one in the whole."""
    starts = []
    for cut in cuts:
        if not known(cut.step, cut.length) or (cut.start is UNKNOWN and cut.kept):
            raise NotStaticError("The slice depends on data.")
        if cut.start is UNKNOWN and cut.axis is not None and cut.position is not None:
            starts.append(_start(out, begin, cut.position, as_index(dims[cut.axis]), wraps=True))
        else:
            starts.append(as_index(cut.start))

    def source(position: Position) -> list[Index]:
        kept = iter(position)
        moves = [next(kept) * as_index(cut.step) if cut.kept else 0 for cut in cuts]
        return [
            s + m for cut, s, m in zip(cuts, starts, moves, strict=True) if cut.axis is not None
        ]

    return source


@lowers("StridedSlice")
def _strided_slice(out: Output, x: Value, *bounds: Value, **masks: int) -> Element:
    source = _source(out, x.sizes, bounds[0], _cuts(x.sizes, bounds, masks))
    return lambda i: x.at(source(i))


@lowers("StridedSliceGrad")
def _strided_slice_grad(out: Output, shape: Value, *inputs: Value, **masks: int) -> Buffer:
    *bounds, dy = inputs
    dims = shape.spec.sizes() or ()
    cuts = _cuts(dims, bounds, masks)
    zeros = out.fill(out.new(), out.dims, 0)
    if dy.empty:
        return zeros
    return out.write(out.new(zeros), dy.dims, dy.at, _source(out, dims, bounds[0], cuts))


@lowers("Slice")
def _slice(out: Output, x: Value, begin: Value, size: Value) -> Element:
    starts = [
        _start(out, begin, axis, x.dims[axis] - out.dims[axis] + 1, wraps=False)
        if start is UNKNOWN
        else as_index(start)
        for axis, start in enumerate(begin.spec.sizes() or ())
    ]
    if any(length > size for length, size in zip(size.spec.sizes() or (), x.sizes, strict=True)):
        raise UnsupportedError("the block is larger than the tensor")
    return lambda i: x.at([start + step for start, step in zip(starts, i, strict=True)])


@lowers("GatherV2")
def _gather(out: Output, params: Value, indices: Value, axis: Value, *, batch_dims: int) -> Element:
    along = static_ints(axis)[0] % len(params.dims)
    batch = batch_dims + len(indices.dims) if batch_dims < 0 else batch_dims
    end = along + len(indices.dims) - batch
    pick = checked(out, indices, params.dims[along])
    return lambda i: params.at((*i[:along], pick((*i[:batch], *i[along:end])), *i[end:]))


def _addressing(
    out: Output, dims: Position, indices: Value, policy: str
) -> Callable[[Position], Position]:
    """Maps a position among the addressed slices to the one in the whole."""
    if ignores_bad_indices(policy, out.name):
        raise UnsupportedError("it ignores bad indices")
    rows = len(indices.dims) - 1
    picks = [checked(out, indices, dims[k], (k,)) for k in range(int(indices.sizes[-1]))]
    return lambda i: (*(pick(i[:rows]) for pick in picks), *i[rows:])


@lowers("GatherNd")
def _gather_nd(out: Output, params: Value, indices: Value, *, bad_indices_policy: str) -> Element:
    source = _addressing(out, params.dims, indices, bad_indices_policy)
    return lambda i: params.at(source(i))


_COMBINERS = {"Update": "replace", "Add": "add", "Min": "min", "Max": "max"}


@lowers(*(f"TensorScatter{kind}" for kind in _COMBINERS))
def _scatter(
    out: Output, tensor: Value, indices: Value, updates: Value, *, bad_indices_policy: str
) -> Element | Buffer:
    combine = _COMBINERS[out.name.removeprefix("TensorScatter")]
    if out.dtype.is_bool and combine == "add":
        combine = "or"
    rows, depth = indices.dims[:-1], int(indices.sizes[-1])
    dims = (*rows, *out.dims[depth:])
    if len(updates.dims) != len(dims):
        raise UnsupportedError("its indices are a vector")
    if updates.empty:
        return tensor.at
    target = _addressing(out, out.dims, indices, bad_indices_policy)
    return out.write(out.new(tensor.buffer), dims, updates.at, target, combine)
