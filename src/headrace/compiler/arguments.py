"""What compiled code depends on in a call's inputs, and the abstract values that stand for them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from headrace.compiler.index import LEAST_SIZE
from headrace.compiler.ir import Buffer
from headrace.compiler.lowering import dense_lists
from headrace.compiler.lowering.lists import from_rows
from headrace.compiler.sizes import Guards, as_indices
from headrace.compiler.specialise import Specialiser
from headrace.compiler.values import Handle, Value
from headrace.core import dtypes
from headrace.core.cell import Cell
from headrace.core.dtypes import DType
from headrace.core.picking import picker
from headrace.core.spec import Array, Spec
from headrace.core.tensor import Tensor

Sizes = tuple[Any, ...] | None

_shape, _form = attrgetter("shape"), attrgetter("form")


class Key(NamedTuple):
    """Calls with equal keys run the same code with the same run-time sizes.

    sizes: each input's shape, a variable's in place of its handle's, and then the sizes that each
        opened input holds. Any of these may become run-time sizes.
    rest: whatever else the code depends on.
    """

    sizes: tuple[Sizes, ...]
    rest: tuple[Any, ...]


class Arguments:
    """A segment's inputs. Code depends on their shapes, and on the contents of `opened` ones:
    integers that decide a shape, and lists that a loop needs as one dense array.
    """

    def __init__(self, types: Sequence[DType]) -> None:
        self.types = types
        self.handles = [place for place, dtype in enumerate(types) if dtype is dtypes.resource]
        self.opened: tuple[int, ...] = ()
        self._handles_among = picker(self.handles)
        self._others_among = picker(
            [n for n, dtype in enumerate(types) if dtype is not dtypes.resource]
        )

    def glance(self, arrays: Sequence[Array]) -> tuple[Hashable, list[Any]]:
        """Like `describe` but far quicker, with a key that suffices while no input is opened.

        That key is None unless the handles hold distinct variables.
        """
        try:
            cells = [*map(np.ndarray.item, self._handles_among(arrays))]
            key = (*map(_shape, self._others_among(arrays)), *map(_form, cells))
        except (ValueError, AttributeError):
            return None, []
        return key if len({*cells}) == len(cells) else None, [*arrays, *cells]

    def describe(self, arrays: Sequence[Array]) -> tuple[Key, list[Any]]:
        """The key, and the values: the arrays, each handle's cell, and the opened lists' rows."""
        values: list[Any] = list(arrays)
        sizes: list[Sizes] = [array.shape for array in arrays]
        rest: list[Any] = []
        cells = []
        for place in self.handles:
            if not sizes[place] and type(cell := arrays[place].item()) is Cell:
                values.append(cell)
                held = cell.array
                sizes[place] = None if held is None else held.shape
                cells.append(cell)
                rest.append(cell.contents.dtype)
            else:
                values.append(None)
                rest.append(None)
        if len(set(cells)) < len(cells):
            rest += map(cells.index, cells)
        for place in self.opened:
            if self.types[place] is not dtypes.variant:
                sizes.append(tuple(arrays[place].ravel().tolist()))
                continue
            items = arrays[place].item()
            values.append(rows := dense_lists.from_host(items))
            sizes.append(None if rows is None else rows.shape)
            rest.append(rows is not None and (items.element_dtype, items.element_shape))
        return Key(tuple(sizes), tuple(rest)), values

    def abstract(
        self, region: Specialiser, pattern: Sequence[Sizes], values: Sequence[Any]
    ) -> list[Tensor]:
        """The inputs as the specialiser sees them, given the sizes that it may rely on."""
        inputs: list[Tensor] = []
        cells = {place: n for n, place in enumerate(self.handles, len(self.types))}
        for place, (dtype, sizes) in enumerate(zip(self.types, pattern, strict=False)):
            if place in cells and (cell := values[cells[place]]) is not None:
                inputs.append(Handle(region.variable(cell, cells[place], sizes)))
            else:
                inputs.append(_given(region, Spec(dtype, sizes), place))
        source = len(self.types) + len(cells)
        for place, contents in zip(self.opened, pattern[len(self.types) :], strict=True):
            dtype, array = self.types[place], values[place]
            if dtype is not dtypes.variant:
                held = np.array(contents, object).reshape(array.shape)
                inputs[place] = region.known(Spec.holding(dtype, held))
                continue
            if contents is not None:
                rows = _given(region, Spec(array.item().element_dtype, contents), source)
                inputs[place] = from_rows(region, rows, array.item().element_shape)
            source += 1
        return inputs


def _given(region: Specialiser, spec: Spec, source: int) -> Value:
    def make() -> Buffer:
        region.inputs[source] = Buffer(spec.dtype, as_indices(spec.dims or ()), "Input")
        return region.inputs[source]

    return Value(spec, make, (source,) if spec.could_hold_sizes else (), source)


def generalised(key: Key, earlier: Sequence[Key], patience: int, guards: Guards) -> list[Sizes]:
    """The key's sizes, with one run-time size for all that have varied in the same way."""
    symbols: dict[tuple[int, ...], Any] = {}

    def size(*history: int) -> Any:
        varies = not patience or (len(earlier) >= patience and len(set(history)) > 1)
        if history[0] < LEAST_SIZE or not varies:
            return history[0]
        if history not in symbols:
            symbols[history] = guards.new_size(history[0])
        return symbols[history]

    pattern: list[Sizes] = []
    for now, *before in zip(key.sizes, *(other.sizes for other in earlier), strict=True):
        comparable = [sizes for sizes in before if sizes and len(sizes) == len(now or ())]
        pattern.append(None if now is None else tuple(map(size, now, *comparable)))
    return pattern
