"""Tensor lists inside a region: a length, and buffers with room for `capacity` elements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace.compiler.index import at_least_zero
from headrace.compiler.ir import Buffer
from headrace.compiler.lowering.context import Writer
from headrace.compiler.sizes import as_index, as_indices
from headrace.compiler.values import NATIVE_DTYPES, UnsupportedError, Value
from headrace.composites.list_value import TensorList
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array, Dim, Spec
from headrace.core.tensor import Tensor, boxed


@dataclass(frozen=True, eq=False)
class Form:
    """All that is static about a list. Its elements are alike, and may be lists themselves."""

    dtype: DType
    declared: TensorShape
    capacity: Dim
    element: Spec | Form | None = None  # None until the first write.
    grows: bool = False
    zeroed: bool = True  # Whether the room past the length holds zeros.
    limit: int | None = None

    @property
    def marks_writes(self) -> bool:
        """Unless the shape is declared in full, an unset element may yet be read in another."""
        return isinstance(self.element, Spec) and not self.declared.is_fully_defined()

    def stacked(self) -> list[Spec]:
        """The buffers that hold the elements and, if it marks writes, one that is 0 where unset."""
        parts = [] if self.element is None else parts_of(self.element)
        parts += [Spec(dtypes.int32, ())] * self.marks_writes
        return [Spec(part.dtype, (self.capacity, *(part.dims or ()))) for part in parts]


def parts_of(form: Spec | Form) -> list[Spec]:
    return [form] if isinstance(form, Spec) else [Spec(dtypes.int32, ()), *form.stacked()]


class DenseList(Tensor):
    def __init__(self, form: Form, length: Value, items: Sequence[Value]) -> None:
        self.form, self.length, self.items = form, length, tuple(items)
        self.dtype, self.spec = dtypes.variant, Spec(dtypes.variant, ())


def form_of(tensor: Tensor) -> Spec | Form:
    if isinstance(tensor, DenseList):
        return tensor.form
    if not isinstance(tensor, Value) or tensor.dtype.kind == "O":
        raise UnsupportedError(f"it carries a {tensor.dtype.name}")
    return Spec(tensor.dtype, tensor.sizes)


def leaves(tensor: Any) -> list[Value]:
    return [tensor.length, *tensor.items] if isinstance(tensor, DenseList) else [tensor]


def assemble(form: Spec | Form, parts: Sequence[Value]) -> Tensor:
    return parts[0] if isinstance(form, Spec) else DenseList(form, parts[0], parts[1:])


def common_form(a: Any, b: Any) -> Any:
    """The least form that both fit in. It is `a` itself if `b` fits in that."""
    if a is None or b is None:
        return a or b
    if isinstance(a, Spec) or isinstance(b, Spec):
        if type(a) is not type(b) or a.dims != b.dims or a.dtype is not b.dtype:
            raise UnsupportedError("a shape changes as it runs")
        return a
    room = as_index(a.capacity) - as_index(b.capacity)
    common = replace(
        a,
        capacity=a.capacity
        if at_least_zero(room)
        else b.capacity
        if at_least_zero(-room)
        else a.capacity + b.capacity,
        element=common_form(a.element, b.element),
        grows=a.grows or b.grows,
        zeroed=a.zeroed and b.zeroed,
    )
    same = common.capacity is a.capacity and common.element is a.element
    return a if same and (common.grows, common.zeroed) == (a.grows, a.zeroed) else common


def conformed(out: Writer, tensor: Tensor, form: Spec | Form) -> Tensor:
    """The tensor in a form that it fits in."""
    if not isinstance(tensor, DenseList) or isinstance(form, Spec) or tensor.form is form:
        return tensor
    items = []
    for number, spec in enumerate(form.stacked()):
        old = tensor.items[number] if number < len(tensor.items) else None
        dims = as_indices(spec.dims or ())
        if old is not None and old.dims == dims:
            items.append(old)
            continue
        # Writing one element makes a buffer exist, at no cost for the rest.
        lazy = not form.zeroed and isinstance(form.element, Spec) and number == 0
        cleared = [int(size != 0) for size in dims] if lazy else dims
        buffer = out.fill(Buffer(spec.dtype, dims, out.name), cleared, 0)
        if old is not None and not old.empty:
            buffer = out.write(Buffer(spec.dtype, dims, out.name, buffer), old.dims, old.at)
        items.append(Value.held_in(buffer, spec.dims or ()))
    return DenseList(form, tensor.length, items)


def to_host(form: Spec | Form, arrays: Iterator[Array]) -> Array:
    """The value of a tensor, from those of its leaves."""
    if isinstance(form, Spec):
        return next(arrays)
    length, stacked = int(next(arrays)), [next(arrays) for _ in form.stacked()]
    value = TensorList.blank(form.dtype, form.declared, length)
    if isinstance(form.element, Spec):
        value = TensorList.from_stacked(stacked[0][:length], form.dtype, form.declared)
        if form.marks_writes and not stacked[1][:length].all():
            written = np.flatnonzero(stacked[1][:length]).tolist()
            value = value.resized(0).resized(length)
            value = value.with_items((index, stacked[0][index, ...]) for index in written)
    elif form.element is not None:
        rows = (to_host(form.element, (part[i, ...] for part in stacked)) for i in range(length))
        value = value.with_items(enumerate(rows))
    return boxed(replace(value, max_length=form.limit))


def from_host(value: Any) -> Array | None:
    """The elements of a list as one array, unless their shapes are open or dtype not native."""
    if not isinstance(value, TensorList) or value.element_dtype not in NATIVE_DTYPES:
        return None
    if not (shape := value.contents.shape).is_fully_defined():
        return None
    stacked = np.zeros((value.length, *shape), value.element_dtype.numpy)
    for index, item in enumerate(value.items()):
        if item is not None:
            stacked[index] = item
    return stacked
