"""A run of operations, compiled for one pattern of shapes into one native call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from headrace.compiler.allocation import allocate
from headrace.compiler.index import LEAST_SIZE, Atom, Index, Symbol, atoms_in, substitute
from headrace.compiler.ir import Buffer, Check, all_steps
from headrace.compiler.launch import NO_MEMORY, UNPREPARED, Launch, Prepared
from headrace.compiler.lowering import dense_lists
from headrace.compiler.lowering.lists import OutgrownError
from headrace.compiler.native import compiled
from headrace.compiler.sizes import as_index, as_indices
from headrace.compiler.specialise import FIRST_CAPACITY, Specialiser
from headrace.compiler.values import Handle, Value
from headrace.core.cell import arrays_of, exclusive_arrays_of, versions_of
from headrace.core.picking import picker
from headrace.core.spec import Array, Spec
from headrace.core.tensor import Tensor, boxed


class Region:
    """Its native function takes inputs, constants, variables read, variables updated, results."""

    def __init__(
        self,
        region: Specialiser,
        pattern: Sequence[Sequence[Any] | None],
        outputs: Sequence[Tensor],
    ) -> None:
        self.guards, self.sources = region.guards, list(region.sources)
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
        self.replaced: list[tuple[int, int]] = []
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
        region.update(self._final)
        del self._final, self._places

        used = {v: v.initial.made for v in region.variables.values() if v.initial is not None}
        read = [variable for variable, buffer in used.items() if buffer and variable not in updated]
        held = list(filter(None, map(used.get, read + updated)))
        block, external = region.scope.block, [*region.constants, *held, *self.results]
        steady = [*held[: len(read)], *region.constants]
        self.native = compiled(block, list(region.inputs.values()), external, steady)
        self.checks = [step for step in all_steps(block) if isinstance(step, Check)]

        self.inputs_among, self.constants = picker([*region.inputs]), [*region.constants.values()]
        self._own_cells = region.own_cells[::-1]
        self._read, self._updated = (picker([v.source for v in vs]) for vs in (read, updated))
        sources = [read[place].source for place in self.native.prepared_from if place < len(read)]
        self._prepared_from, self.prepared = picker(sources), UNPREPARED
        self.assigns = bool(updated or self.replaced)
        restarts = any(check.restarts for check in self.checks)
        self.is_simple = not (self.assigns or read or restarts or self.native.prepared_bytes)
        self.is_plain = self.outputs == list(range(len(self.results))) and not self.replaced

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
        return Launch(self, values) if self.guards.hold(values) else None

    def gather(self, values: Sequence[Any]) -> tuple[list[Array], Prepared]:
        """The variables' arrays, and the memory for the prologue. It needs UPDATE_LOCK held."""
        if self._own_cells:
            values = [*values, *self._own_cells]
        held, prepared = arrays_of(self._read(values)), self.prepared
        if self.assigns:
            held += exclusive_arrays_of(self._updated(values))
        if size := self.native.prepared_bytes:
            versions = versions_of(self._prepared_from(values))
            if versions != prepared.versions:
                # The stale memory is let go first, so that the new one can take its place.
                prepared = self.prepared = UNPREPARED
                prepared = Prepared(versions, allocate((size,), NO_MEMORY.dtype))
                prepared.memory[:4] = 0
        return held, prepared

    def finish(self, values: Sequence[Any], results: list[Array]) -> list[Array]:
        """Gives the variables that change shape their new arrays, and returns the outputs."""
        values = [*values, *self._own_cells]
        for source, result in self.replaced:
            values[source].write(results[result])
        return list(_fetched(self.outputs, values, results))

    def grow(self, launch: Launch, error: OutgrownError) -> None:
        """Gives later launches the room that this one lacked."""
        for symbol in atoms_in(error.capacity):
            if isinstance(symbol, Symbol) and symbol in self.capacities:
                had = substitute(symbol.index, launch.values)
                self.capacities[symbol] = max(self.capacities[symbol], 2 * had, error.needed)


def _fetched(
    outputs: Sequence[Any], arrays: Sequence[Array], results: list[Array]
) -> Iterator[Array]:
    return (results[each] if type(each) is int else each(arrays, results) for each in outputs)


def _passed_through(source: int, arrays: Sequence[Array], results: list[Array]) -> Array:
    return arrays[source]


def _handle(source: int, values: Sequence[Any], results: list[Array]) -> Array:
    return boxed(values[source])


def _constant(value: Array, arrays: Sequence[Array], results: list[Array]) -> Array:
    return value


def _list_output(
    form: Spec | dense_lists.Form,
    parts: Sequence[Any],
    arrays: Sequence[Array],
    results: list[Array],
) -> Array:
    return dense_lists.to_host(form, _fetched(parts, arrays, results))
