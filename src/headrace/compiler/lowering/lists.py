"""Tensor lists as dense buffers, updated in place.

A list that grows has a capacity which is a run-time size. If that turns out too small, the region
starts again with at least twice as much, so time and memory stay linear in the final length.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce, wraps
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.compiler import ir
from headrace.compiler.index import Datum, Index
from headrace.compiler.ir import Buffer
from headrace.compiler.lowering.context import HANDLERS, Position, Writer, handles
from headrace.compiler.lowering.dense_lists import (
    DenseList,
    Form,
    assemble,
    common_form,
    conformed,
    form_of,
    leaves,
    parts_of,
)
from headrace.compiler.sizes import as_index, as_indices, settled
from headrace.compiler.values import (
    NATIVE_DTYPES,
    NeedsInputError,
    UnsupportedError,
    Value,
    is_settled,
)
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.spec import UNKNOWN, Dim, Spec, merge_dims
from headrace.core.tensor import Tensor

if TYPE_CHECKING:
    from headrace.compiler.specialise import Specialiser


_WRITTEN = ir.Const(dtypes.int32, 1)


class OutgrownError(Exception):
    """A list needed room for more elements than its capacity."""

    def __init__(self, capacity: Index, needed: int) -> None:
        self.capacity, self.needed = capacity, needed


def _on_lists(*op_names: str) -> Callable[[Callable[..., Any]], None]:
    """Registers a handler that applies if the first input is a dense list, or a list of them."""

    def register(handler: Callable[..., Any]) -> None:
        @wraps(handler)
        def guarded(region: Specialiser, first: Any, *inputs: Any, **attrs: Any) -> Any:
            if not isinstance(first[0] if isinstance(first, list) else first, DenseList):
                return NotImplemented
            return handler(region, first, *inputs, **attrs)

        HANDLERS.update(dict.fromkeys(op_names, guarded))

    return register


def _size(value: Value) -> Dim:
    if not is_settled(value.spec):
        raise NeedsInputError(value.origins)
    if value.dims:
        raise UnsupportedError("a length is not a scalar")
    return (value.spec.sizes() or ())[0]


def _declared(shape: Value) -> tuple[Dim, ...] | None:
    """An element shape, with None for open sizes."""
    if not is_settled(shape.spec):
        raise NeedsInputError(shape.origins)
    return (
        tuple(None if n < 0 else settled(n) for n in shape.spec.sizes() or ())
        if shape.dims
        else None
    )


def _static(sizes: tuple[Dim, ...] | None) -> TensorShape:
    return TensorShape(
        None if sizes is None else [n if isinstance(n, int) else None for n in sizes]
    )


def _blank(region: Specialiser, dtype: DType, shape: Value, length: Dim) -> DenseList:
    if length < 0 or dtype not in NATIVE_DTYPES | {dtypes.variant}:
        raise UnsupportedError(f"it is a list of {length} {dtype.name} tensors")
    form = Form(dtype, _static(_declared(shape)), settled(length))
    return _shaped(
        region, DenseList(form, region.known(Spec.holding(dtypes.int32, length)), ()), shape
    )


def _shaped(region: Specialiser, held: DenseList, shape: Value) -> DenseList:
    """Gives an unwritten list elements of zeros, if their shape is known in full."""
    if held.form.element is not None or held.form.dtype is dtypes.variant:
        return held
    sizes = _declared(shape)
    if sizes is None or any(size is None for size in sizes):
        return held
    return _in_form(region, held, element=Spec(held.form.dtype, sizes))


def _in_form(region: Specialiser, held: DenseList, **changes: Any) -> DenseList:
    result = conformed(region.writer("List"), held, replace(held.form, **changes))
    assert isinstance(result, DenseList)
    return result


@handles("EmptyTensorList")
def _empty(region: Specialiser, shape: Value, most: Value, *, element_dtype: DType) -> DenseList:
    held, limit = _blank(region, element_dtype, shape, 0), _size(most)
    return _in_form(region, held, limit=None if limit < 0 else int(limit))


@handles("TensorListReserve")
def _reserve(
    region: Specialiser, shape: Value, length: Value, *, element_dtype: DType
) -> DenseList:
    return _blank(region, element_dtype, shape, _size(length))


def from_rows(region: Specialiser, rows: Value, declared: TensorShape) -> DenseList:
    if not rows.dims or rows.dtype not in NATIVE_DTYPES:
        raise UnsupportedError(f"it is a list of the rows of {rows}")
    form = Form(rows.dtype, declared, rows.sizes[0], Spec(rows.dtype, rows.sizes[1:]))
    if not declared.is_compatible_with(rows.shape[1:]):
        raise UnsupportedError("its rows do not fit")
    length = region.known(Spec.holding(dtypes.int32, rows.sizes[0]))
    marks = region.writer("List").define(dtypes.int32, rows.dims[:1], lambda _: _WRITTEN)
    return DenseList(
        form, length, [rows, Value.held_in(marks, rows.sizes[:1])][: len(form.stacked())]
    )


@handles("TensorListFromTensor")
def _from_tensor(region: Specialiser, tensor: Value, shape: Value) -> DenseList:
    return from_rows(region, tensor, _static(_declared(shape)))


@_on_lists("TensorListLength")
def _length(region: Specialiser, held: DenseList) -> Value:
    return held.length


@_on_lists("TensorListElementShape")
def _element_shape(region: Specialiser, held: DenseList, *, shape_type: DType) -> Value:
    shape = held.form.declared
    sizes = np.array([-1 if n is None else n for n in shape] if shape else -1, shape_type.numpy)
    return region.known(Spec.holding(shape_type, sizes))


def _slots(out: Writer, held: DenseList, indices: Value, length: Value) -> Callable[..., Index]:
    """Checks indices against a length, and returns how to use the one at a position."""

    def test(position: Position) -> tuple[ir.Expr, ir.Expr]:
        i = indices.at(position)
        return (i >= 0) & (i < length.at(())), i

    if not indices.empty:
        out.check(indices.dims, test, "was given the index {0}, which is outside the list.")
    capacity = as_index(held.form.capacity)
    return lambda *i: 0 if capacity in (0, 1) else Datum.of(capacity, *i, source=indices.buffer)


def _slot(out: Writer, held: DenseList, index: Value, length: Value) -> Index:
    if index.dims:
        raise UnsupportedError("its index is not a scalar")
    return _slots(out, held, index, length)()


def _check_asked(element: Spec, shape: Value) -> None:
    if is_settled(shape.spec) and (asked := _declared(shape)) is not None:
        merge_dims(element.dims, tuple(UNKNOWN if n is None else n for n in asked), "Elements")


def _read(
    region: Specialiser, name: str, held: DenseList, index: Value, shape: Value, dtype: DType
) -> Tensor:
    held, out = _shaped(region, held, shape), region.writer(name)
    if held.form.element is None or dtype is not held.form.dtype:
        raise UnsupportedError("it reads a list whose elements are unknown")
    if isinstance(element := held.form.element, Spec):
        _check_asked(element, shape)
    slot, parts = _slot(out, held, index, held.length), []
    for items, spec in zip(held.items, parts_of(held.form.element), strict=False):
        row = out.define(spec.dtype, items.dims[1:], lambda i, items=items: items.at((slot, *i)))  # type: ignore[misc]
        parts.append(Value.held_in(row, spec.dims or ()))
    return assemble(held.form.element, parts)


def _write(
    region: Specialiser, name: str, held: DenseList, index: Value, item: Tensor, length: Value
) -> DenseList:
    form, out = held.form, region.writer(name)
    if item.dtype is not form.dtype or not form.declared.is_compatible_with(item.shape):
        raise UnsupportedError("the element does not fit the list")
    element = common_form(form.element, form_of(item))
    held = _in_form(region, held, element=element)
    slot, items = _slot(out, held, index, length), []
    parts = leaves(conformed(out, item, element))
    parts += [region.known(Spec.holding(dtypes.int32, 1))] * held.form.marks_writes
    for old, part in zip(held.items, parts, strict=True):
        if not old.empty:
            new = Buffer(old.dtype, old.dims, name, old.buffer)
            old = Value.held_in(out.write(new, part.dims, part.at, lambda i: (slot, *i)), old.sizes)
        items.append(old)
    return DenseList(held.form, length, items)


def _with_room(region: Specialiser, held: DenseList, needed: Value, zeroed: bool) -> DenseList:
    if not held.form.grows:
        capacity = held.form.capacity + region.capacity()
        held = _in_form(region, held, capacity=capacity, grows=True, zeroed=zeroed)
    room, count = as_index(held.form.capacity), needed.at(()).cast(dtypes.int64)
    region.writer("List").require(
        (),
        lambda _: (count <= ir.position_of(room), count),
        lambda witness, _: OutgrownError(room, witness),
        restarts=True,
    )
    return held


@_on_lists("TensorListGetItem")
def _get(
    region: Specialiser, held: DenseList, index: Value, shape: Value, *, element_dtype: DType
) -> Tensor:
    return _read(region, "TensorListGetItem", held, index, shape, element_dtype)


@_on_lists("TensorListSetItem")
def _set(
    region: Specialiser,
    held: DenseList,
    index: Value,
    item: Tensor,
    *,
    resize_if_index_out_of_bounds: bool,
) -> DenseList:
    length = held.length
    if resize_if_index_out_of_bounds:
        if not held.form.zeroed:
            raise UnsupportedError("it lengthens a stack")
        length = OPS["Maximum"](length, index + 1)
        held = _with_room(region, held, length, zeroed=True)
    return _write(region, "TensorListSetItem", held, index, item, length)


@_on_lists("TensorListPushBack")
def _push(region: Specialiser, held: DenseList, item: Tensor) -> DenseList:
    if (limit := held.form.limit) is not None:
        count = held.length.at(())
        message = "cannot add to a list that is full with {0} elements."
        region.writer("TensorListPushBack").check((), lambda _: (count < limit, count), message)
    length = held.length + 1
    roomy = _with_room(region, held, length, zeroed=False)
    return _write(region, "TensorListPushBack", roomy, held.length, item, length)


@_on_lists("TensorListPopBack")
def _pop(region: Specialiser, held: DenseList, shape: Value, *, element_dtype: DType) -> Any:
    length = held.length - 1
    last = _read(region, "TensorListPopBack", held, length, shape, element_dtype)
    return DenseList(replace(held.form, zeroed=False), length, held.items), last


@_on_lists("TensorListStack")
def _stack(
    region: Specialiser, held: DenseList, shape: Value, *, element_dtype: DType, num_elements: int
) -> Tensor:
    held, length = _shaped(region, held, shape), _size(held.length)
    element = held.form.element
    if (
        not isinstance(element, Spec)
        or element.dtype is not element_dtype
        or num_elements not in (-1, length)
    ):
        raise UnsupportedError("it stacks a list of other elements")
    sizes = (settled(length), *(element.dims or ()))
    rows = region.writer("TensorListStack").define(
        element_dtype, as_indices(sizes), held.items[0].at
    )
    return Value.held_in(rows, sizes)


@_on_lists("TensorListGather")
def _gather(
    region: Specialiser, held: DenseList, indices: Value, shape: Value, *, element_dtype: DType
) -> Tensor:
    held, out = _shaped(region, held, shape), region.writer("TensorListGather")
    element = held.form.element
    if not isinstance(element, Spec) or element.dtype is not element_dtype:
        raise UnsupportedError("it gathers from a list of other elements")
    if len(indices.dims) != 1:
        raise UnsupportedError("its indices are not a vector")
    _check_asked(element, shape)
    slot, items = _slots(out, held, indices, held.length), held.items[0]
    sizes = (*indices.sizes, *items.sizes[1:])
    rows = out.define(element_dtype, as_indices(sizes), lambda i: items.at((slot(i[0]), *i[1:])))
    return Value.held_in(rows, sizes)


@_on_lists("TensorListResize")
def _resize(region: Specialiser, held: DenseList, length: Value) -> DenseList:
    if not (is_settled(length.spec) and is_settled(held.length.spec)) or (
        _size(length) != _size(held.length)
    ):
        raise UnsupportedError("it changes the length")
    return held


def _combined(
    form: Form, combine: Callable[..., Value], *operands: tuple[Value, ...]
) -> list[Value]:
    """Combines the numbers in lists of one form, and keeps the lengths of the lists within."""
    if isinstance(form.element, Form):
        return [operands[0][0], *_combined(form.element, combine, *(each[1:] for each in operands))]
    return [combine(*parts) for parts in zip(*operands, strict=True)]


@_on_lists("ZerosLike")
def _zeros_like(region: Specialiser, held: DenseList) -> DenseList:
    return DenseList(held.form, held.length, _combined(held.form, OPS["ZerosLike"], held.items))


@_on_lists("AddV2")
def _add(region: Specialiser, a: DenseList, b: Tensor) -> DenseList:
    form, out = common_form(a.form, form_of(b)), region.writer("AddN")
    mine, theirs = (leaves(conformed(out, operand, form)) for operand in (a, b))
    count = theirs[0].at(())
    message = "needs lists of one length, and one has {0} elements."
    out.check((), lambda _: (count.equals(mine[0].at(())), count), message)
    return DenseList(form, a.length, _combined(form, OPS["AddV2"], (*mine[1:],), (*theirs[1:],)))


@_on_lists("AddN")
def _add_all(region: Specialiser, lists: list[DenseList]) -> Tensor:
    return reduce(OPS["AddV2"], lists)
