"""A run of operations that can be one region, with its variants for different shapes."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from headrace.compiler import debug
from headrace.compiler.index import LEAST_SIZE
from headrace.compiler.ir import Buffer
from headrace.compiler.lowering import dense_lists
from headrace.compiler.lowering.lists import OutgrownError, from_rows
from headrace.compiler.region import Launch, Region
from headrace.compiler.sizes import Guards, as_indices
from headrace.compiler.specialise import Specialiser
from headrace.compiler.values import Handle, NeedsInputError, UnsupportedError, Value
from headrace.core import dtypes
from headrace.core.cell import UPDATE_LOCK, Cell
from headrace.core.errors import OpError
from headrace.core.spec import Array, Spec
from headrace.core.tensor import Tensor
from headrace.graph.operation import Operation, SymbolicTensor

Shapes = tuple[Any, ...]

# Beyond these, shapes that fit no variant are interpreted, and launches are worked out afresh.
_MOST_VARIANTS, _MOST_LAUNCHES = 64, 4096
# LLVM's bindings are not thread-safe, and tracing is bound by the GIL anyway.
_COMPILING = threading.RLock()


@contextmanager
def _deeper_stack() -> Iterator[None]:
    """Passes recurse over expressions, whose depth fusion bounds, however deep the caller is."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 4000)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


class StuckError(Exception):
    """Only the first `count` operations can be in one region."""

    def __init__(self, count: int) -> None:
        self.count = count


class Segment:
    """Calling it gives the outputs, or None if these inputs have to be interpreted.

    The first `patience` sets of shapes are compiled as they are. After that, a size that has been
    seen to vary is a run-time size. With no patience, all sizes are. If the first call finds an
    operation that cannot be compiled, a `divisible` segment raises StuckError.
    """

    def __init__(
        self,
        operations: Sequence[Operation],
        inputs: Sequence[SymbolicTensor],
        outputs: Sequence[SymbolicTensor],
        patience: int,
        divisible: bool = True,
    ) -> None:
        self.operations, self.inputs, self.outputs = operations, inputs, outputs
        self._patience, self._divisible = patience, divisible
        self._handles = [n for n, tensor in enumerate(inputs) if tensor.dtype is dtypes.resource]
        # Inputs that decide shapes by their values, and lists that loops need as dense arrays.
        self._opened: list[int] = []
        self._variants: list[tuple[Any, Region]] = []
        self._seen: list[Shapes] = []
        self._launches: dict[Any, Launch | None] = {}
        self._plain = not self._handles

    def __call__(self, arrays: Sequence[Array]) -> Sequence[Array] | None:
        if self._plain:
            launch = self._launches.get(tuple([array.shape for array in arrays]))
            if launch is not None:
                return launch.region.run(launch, arrays, launch.region.gather(arrays))
        return self._call_with_care(arrays)

    def _call_with_care(self, arrays: Sequence[Array]) -> Sequence[Array] | None:
        while True:
            with UPDATE_LOCK:
                key, values = self._describe(arrays)
                if (launch := self._launches.get(key, key)) is None:
                    return None
                if isinstance(launch, Launch):
                    given = launch.region.gather(values)
                    if launch.region.updated or launch.region.replaced:
                        return self._run(key, launch, values, given)
                    break
            with _COMPILING, _deeper_stack():
                self._prepare(key, values)
        return self._run(key, launch, values, given)

    def _run(
        self, key: Any, launch: Launch, arrays: Sequence[Array], given: list[Array]
    ) -> Sequence[Array]:
        while True:
            try:
                return launch.region.run(launch, arrays, given)
            except OutgrownError as error:
                launch = self._launches[key] = launch.region.grown(launch, error)

    def _describe(self, arrays: Sequence[Array]) -> tuple[Shapes, Sequence[Array]]:
        """The key of a call, and its arrays with those of opened lists added.

        The key has a shape for each input, a variable standing for its handle, and sizes for each
        opened input. Last comes, unless it is None, whatever else the code depends on.
        """
        shapes: list[Any] = [array.shape for array in arrays]
        rest: list[Any] = []
        if self._handles:
            cells = [arrays[place][()] for place in self._handles]
            for place, cell in zip(self._handles, cells, strict=True):
                held = getattr(cell, "array", None)
                shapes[place] = None if held is None else held.shape
                rest.append(getattr(getattr(cell, "contents", None), "dtype", None))
            if len(set(map(id, cells))) < len(cells):
                rest += [
                    next(n for n, other in enumerate(cells) if other is cell) for cell in cells
                ]
        for place in self._opened:
            if self.inputs[place].dtype is not dtypes.variant:
                shapes.append(tuple(arrays[place].ravel().tolist()))
                continue
            held = arrays[place].item()
            stacked = dense_lists.from_host(held)
            arrays = [*arrays, stacked]  # type: ignore[list-item]
            shapes.append(None if stacked is None else stacked.shape)
            rest.append(stacked is not None and (held.element_dtype, held.element_shape))
        return (*shapes, tuple(rest)) if rest or self._opened else tuple(shapes), arrays

    def _split(self, key: Shapes) -> tuple[Shapes, Any]:
        count = len(self.inputs) + len(self._opened)
        return key[:count], key[count:]

    def _prepare(self, key: Shapes, arrays: Sequence[Array]) -> None:
        """Records a launch for the key, or opens one more input, after which the key differs."""
        if key in self._launches or key != self._describe(arrays[: len(self.inputs)])[0]:
            return
        if len(self._launches) >= _MOST_LAUNCHES:
            self._launches.clear()
        shapes, rest = self._split(key)
        for theirs, region in self._variants:
            if theirs == rest and (launch := region.launch(shapes)):
                self._launches[key] = launch
                return
        try:
            if len(self._variants) >= _MOST_VARIANTS:
                raise StuckError(0)
            region = self._compile(shapes, arrays)
        except NeedsInputError as error:
            self._opened.append(error.inputs[0])
            self._plain = False
        except OpError:
            # The interpreter will raise it again, in its proper turn and with the real sizes.
            self._launches[key] = None
        except StuckError:
            if self._divisible and not self._variants:
                raise
            self._launches[key] = None
        else:
            self._variants.append((rest, region))
            self._seen.append(shapes)
            self._plain &= not (
                region.read or region.updated or region.replaced or region.capacities
            )
            self._launches[key] = region.launch(shapes)

    def _pattern(self, shapes: Shapes, guards: Guards) -> list[tuple[Any, ...] | None]:
        """The shapes, with one run-time size for all that have varied in the same way."""
        symbols: dict[tuple[int, ...], Any] = {}
        pattern: list[tuple[Any, ...] | None] = []
        for place, shape in enumerate(shapes):
            earlier = [
                seen[place]
                for seen in self._seen
                if seen[place] and len(seen[place]) == len(shape or ())
            ]
            sizes = []
            for history in zip(shape or (), *earlier, strict=True):
                varies = len(set(history)) > 1 and len(self._seen) >= self._patience
                if history[0] >= LEAST_SIZE and (varies or not self._patience):
                    if history not in symbols:
                        symbols[history] = guards.new_size(history[0])
                    sizes.append(symbols[history])
                else:
                    sizes.append(history[0])
            pattern.append(None if shape is None else tuple(sizes))
        return pattern

    def _compile(self, shapes: Shapes, arrays: Sequence[Array]) -> Region:
        region = Specialiser(Guards())
        pattern = self._pattern(shapes, region.guards)
        buffers: dict[int, Buffer] = {}
        values = {
            id(tensor): self._input(region, place, pattern, arrays, buffers)
            for place, tensor in enumerate(self.inputs)
        }

        def value_of(tensor: SymbolicTensor) -> Tensor:
            if id(tensor) not in values:
                values[id(tensor)] = region.run(tensor.op, ())[0]
            return values[id(tensor)]

        for count, operation in enumerate(self.operations):
            try:
                results = region.run(operation, list(map(value_of, operation.inputs)))
            except (NeedsInputError, UnsupportedError) as error:
                closed = [n for n in getattr(error, "inputs", ()) if n not in self._opened]
                if closed and not self._variants:
                    raise NeedsInputError(closed) from None
                debug.show("graph", f"{operation.type} ends a region: {error}".__str__)
                raise StuckError(count) from None
            values.update(zip(map(id, operation.outputs), results, strict=True))
        return Region(region, pattern, buffers, list(map(value_of, self.outputs)))

    def _input(
        self,
        region: Specialiser,
        place: int,
        pattern: Sequence[Any],
        arrays: Sequence[Array],
        buffers: dict[int, Buffer],
    ) -> Tensor:
        def given(spec: Spec, source: int) -> Value:
            def make() -> Buffer:
                buffers[source] = Buffer(spec.dtype, as_indices(spec.dims or ()), "Input")
                return buffers[source]

            return Value(spec, make, (source,) if spec.could_hold_sizes else (), source)

        dtype, array, sizes = self.inputs[place].dtype, arrays[place], pattern[place]
        if dtype is dtypes.resource:
            if not array.ndim and isinstance(cell := array[()], Cell):
                return Handle(region.variable(cell, place, sizes), place)
            return given(Spec(dtype, array.shape), place)
        if place not in self._opened:
            return given(Spec(dtype, sizes), place)
        contents = pattern[len(self.inputs) + self._opened.index(place)]
        if dtype is not dtypes.variant:
            return region.known(
                Spec.holding(dtype, np.array(contents, object).reshape(array.shape))
            )
        if contents is None:
            return given(Spec(dtype, sizes), place)
        lists = [other for other in self._opened if self.inputs[other].dtype is dtypes.variant]
        rows = given(
            Spec(array.item().element_dtype, contents), len(self.inputs) + lists.index(place)
        )
        return from_rows(region, rows, array.item().element_shape)
