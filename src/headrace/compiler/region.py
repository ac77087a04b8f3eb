"""A run of operations, compiled for one pattern of shapes into one native call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from headrace.compiler.allocation import POOLED_FROM, allocate
from headrace.compiler.index import LEAST_SIZE, Atom, Index, Symbol, atoms_in, substitute
from headrace.compiler.ir import Buffer, Check, all_steps
from headrace.compiler.lowering import dense_lists
from headrace.compiler.lowering.lists import OutgrownError
from headrace.compiler.native import compiled
from headrace.compiler.sizes import as_index, as_indices
from headrace.compiler.specialise import FIRST_CAPACITY, Specialiser
from headrace.compiler.values import Handle, Value
from headrace.core.cell import Cell
from headrace.core.spec import Array, Spec
from headrace.core.tensor import Tensor, boxed

# Arenas that no call is using. All regions share them, so their memory is warm.
_arenas: list[Array] = []
_MOST_IDLE_ARENA_BYTES = 1 << 30


class Launch(NamedTuple):
    """A region's run-time sizes for one call's shapes, and what follows from them."""

    region: Region
    values: dict[Atom, Index]
    sizes: Array
    arena_bytes: int
    allocators: list[Callable[[], Array]]


class _Prepared(NamedTuple):
    """What a region's prologue has made of these versions of its variables."""

    versions: list[int] | None
    memory: Array


class Region:
    """Its native function takes inputs, constants, variables read, variables updated, results."""

    def __init__(
        self,
        region: Specialiser,
        pattern: Sequence[Sequence[Any] | None],
        outputs: Sequence[Tensor],
    ) -> None:
        self.guards = region.guards
        self.pattern = [None if sizes is None else as_indices(sizes) for sizes in pattern]
        self.capacities = {
            symbol: FIRST_CAPACITY
            for size in region.capacities.values()
            for symbol in atoms_in(as_index(size))
        }
        self.results: list[Buffer] = []
        self._final: list[tuple[Buffer, Value]] = []
        self._places: dict[int, int] = {}

        # A variable is updated in place if it keeps its shape, and else gets a result's array.
        self.replaced: list[tuple[Any, int]] = []
        updated = []
        for variable in region.variables.values():
            old, new = variable.initial, region.value_of(variable)
            if new is None or new is old:
                continue
            if old is not None and new.dims == old.dims:
                updated.append(variable)
                self._final.append((old.buffer, new))
            else:
                self.replaced.append((variable.source, self._result(new)))
        self.outputs = [self._output(tensor) for tensor in outputs]
        self.plain = self.outputs == list(range(len(self.results)))
        region.update(self._final)
        del self._final, self._places

        used = {v: v.initial.made for v in region.variables.values() if v.initial is not None}
        read = [variable for variable, buffer in used.items() if buffer and variable not in updated]
        self.read, self.updated = [v.source for v in read], [v.source for v in updated]
        self.inputs, self.constants = list(region.inputs), list(region.constants.values())
        held = list(filter(None, map(used.get, read + updated)))
        block = region.scope.block
        external = [*region.inputs.values(), *region.constants, *held, *self.results]
        self.native = compiled(block, external, [*held[: len(read)], *region.constants])
        sources = self.native.prepared_from
        self.prepared_from = [self.read[place] for place in sources if place < len(read)]
        self._prepared = _Prepared(None, _NO_ARENA)
        self.assigns = bool(self.updated or self.replaced)
        self.checks = [step for step in all_steps(block) if isinstance(step, Check)]
        restarts = any(check.restarts for check in self.checks)
        self.is_simple = not (self.assigns or self.read or restarts or self.native.prepared_bytes)

    def _result(self, value: Value) -> int:
        if id(value) not in self._places:
            self._places[id(value)] = len(self.results)
            self.results.append(Buffer(value.dtype, value.dims, "Result"))
            self._final.append((self.results[-1], value))
        return self._places[id(value)]

    def _output(self, tensor: Tensor) -> int | Callable[[Sequence[Array], list[Array]], Array]:
        """The number of a result, or how to get the output from the inputs and the results."""
        if isinstance(tensor, dense_lists.DenseList):
            parts = [self._output(leaf) for leaf in dense_lists.leaves(tensor)]
            return partial(_list_output, tensor.form, parts)
        assert isinstance(tensor, Value | Handle)
        if isinstance(tensor, Handle):
            return partial(_handle, tensor.variable.source)
        if tensor.source is not None:
            return partial(_passed_through, tensor.source)
        if tensor.spec.constant is not None:
            return partial(_constant, tensor.spec.constant)
        return self._result(tensor)

    def launch(self, shapes: Sequence[tuple[int, ...] | None]) -> Launch | None:
        """None unless the shapes fit the pattern and all that was assumed of it."""
        values: dict[Atom, Index] = dict(self.capacities)
        for expected, given in zip(self.pattern, shapes, strict=True):
            if expected is None or given is None or len(expected) != len(given):
                if expected is not given:
                    return None
                continue
            for index, size in zip(expected, given, strict=True):
                if not isinstance(index, int) and size >= LEAST_SIZE:
                    index = values.setdefault(next(atoms_in(index)), size)
                if index != size:
                    return None
        return self._sized(values) if self.guards.hold(values) else None

    def _sized(self, values: dict[Atom, Index]) -> Launch:
        sizes = np.array([values.get(symbol, 0) for symbol in self.guards.example], np.int64)
        allocators: list[Callable[[], Array]] = []
        for buffer in self.results:
            shape = tuple(substitute(size, values) for size in buffer.dims)
            small = substitute(buffer.size, values) * buffer.dtype.size < POOLED_FROM
            allocators.append(partial(np.empty if small else allocate, shape, buffer.dtype.numpy))
        return Launch(self, values, sizes, self.native.arena_bytes(values), allocators)

    def gather(self, values: Sequence[Any]) -> list[Array]:
        """What the native function takes before the results. Variables need UPDATE_LOCK held."""
        given = [values[place] for place in self.inputs]
        for place, array in enumerate(given):
            if not array.flags.c_contiguous:
                given[place] = allocate(array.shape, array.dtype)
                np.copyto(given[place], array)
        given = [self._prepared, *given, *self.constants]
        if not self.is_simple:
            versions = [(values[s] if type(s) is int else s).version for s in self.prepared_from]
            if self.native.prepared_bytes and versions != given[0].versions:
                self._prepared = _Prepared(None, _NO_ARENA)
                given[0] = _Prepared(
                    versions, allocate((self.native.prepared_bytes,), _NO_ARENA.dtype)
                )
                given[0].memory[:4] = 0
            given += [(values[s] if type(s) is int else s).array for s in self.read]
            given += [(values[s] if type(s) is int else s).exclusive() for s in self.updated]
        return given

    def run(self, launch: Launch, values: Sequence[Any], given: list[Array]) -> Sequence[Array]:
        results = [allocator() for allocator in launch.allocators]
        try:
            arena = _arenas.pop()
        except IndexError:
            arena = _NO_ARENA
        if len(arena) < launch.arena_bytes:
            arena = allocate((max(launch.arena_bytes, POOLED_FROM),), _NO_ARENA.dtype)
        prepared, *given = given
        status = self.native.call((arena, launch.sizes, prepared.memory, *given, *results))
        if prepared is not self._prepared:
            prepared.memory[:4] = 1
            self._prepared = prepared
        witness = int(arena[:8].view(np.int64)[0]) if status else 0
        if len(arena) <= _MOST_IDLE_ARENA_BYTES or len(arena) <= 2 * launch.arena_bytes:
            _arenas.append(arena)
        if status:
            raise self.checks[status - 1].failure(witness, launch.values)
        for source, result in self.replaced:
            (values[source] if type(source) is int else source).write(results[result])
        return results if self.plain else list(_fetched(self.outputs, values, results))

    def grown(self, launch: Launch, error: OutgrownError) -> Launch:
        for symbol in atoms_in(error.capacity):
            if isinstance(symbol, Symbol) and symbol in self.capacities:
                had = substitute(symbol.index, launch.values)
                self.capacities[symbol] = max(self.capacities[symbol], 2 * had, error.needed)
        return self._sized(launch.values | self.capacities)


_NO_ARENA = np.empty(0, np.uint8)


def _fetched(
    outputs: Sequence[Any], arrays: Sequence[Array], results: list[Array]
) -> Iterator[Array]:
    return (results[each] if type(each) is int else each(arrays, results) for each in outputs)


def _passed_through(source: int, arrays: Sequence[Array], results: list[Array]) -> Array:
    return arrays[source]


def _handle(source: int | Cell, values: Sequence[Any], results: list[Array]) -> Array:
    return boxed(values[source] if isinstance(source, int) else source)


def _constant(value: Array, arrays: Sequence[Array], results: list[Array]) -> Array:
    return value


def _list_output(
    form: Spec | dense_lists.Form,
    parts: Sequence[Any],
    arrays: Sequence[Array],
    results: list[Array],
) -> Array:
    return dense_lists.to_host(form, _fetched(parts, arrays, results))
