"""A whole graph: compiled segments, and between them the operations that run on the host."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from headrace.compiler import debug
from headrace.compiler.ordering import in_few_runs, may_be_native
from headrace.compiler.segment import Segment, StuckError
from headrace.core.device import Runner
from headrace.core.spec import Array
from headrace.core.state import using_stack
from headrace.core.tensor import EagerTensor
from headrace.graph.func_graph import FuncGraph
from headrace.graph.interpreter import Walk, take_steps
from headrace.graph.operation import Operation

# Ops that compute nothing, or return a view. Alone they gain nothing from being compiled.
_FREE = {
    "Identity",
    "StopGradient",
    "NoOp",
    "Shape",
    "ReadVariableOp",
    "AssignVariableOp",
    "Reshape",
}


class _Piece(NamedTuple):
    """Operations `start` to `end`. Without a segment, they are interpreted."""

    start: int
    end: int
    segment: Segment | None = None
    # The slots of the segment's inputs and outputs, and those that it frees.
    inputs: Sequence[int] = ()
    outputs: Sequence[int] = ()
    spent: Sequence[int] = ()


class Program:
    """Callable on the arrays of the graph's inputs. It compiles at the first call."""

    def __init__(self, graph: FuncGraph, all_sizes_vary: bool = False) -> None:
        self._patience, self._dtypes = int(not all_sizes_vary), [x.dtype for x in graph.inputs]
        needed = graph.needed_operations()
        self._operations = in_few_runs([op for op in needed if op.type != "Const"])
        constants = [op.outputs[0] for op in needed if op.type == "Const"]
        self._constants = [EagerTensor(x.op.attrs["value"], x.dtype) for x in constants]
        self._walk = Walk([*graph.inputs, *constants], self._operations, graph.outputs)
        self._splitting = threading.Lock()
        self._pieces: dict[int, _Piece] = {}
        start = 0
        for native, run in groupby(self._operations, may_be_native):
            start = self._add_piece(start, start + len(list(run)), native)
        for name in sorted({op.type for op in self._operations if not may_be_native(op)}):
            debug.show("graph", f"{name} ends a region: it runs on the host".__str__)
        # One segment can take the graph's inputs as they come, and return its outputs.
        self._whole: Segment | None = None
        if len(self._pieces) == 1 and self._pieces[0].segment:
            self._whole = Segment(self._operations, graph.inputs, graph.outputs, self._patience)

    @property
    def is_one_region(self) -> bool:
        """Whether calls so far have run as a single native call."""
        return self._whole is not None

    def narrowed(self, arrays: Sequence[Array]) -> Runner:
        """The quickest way to run inputs that have the shapes of these."""
        launch = self._whole and self._whole.simple_launch(arrays)
        return launch.run if launch else self.__call__

    def _add_piece(self, start: int, end: int, native: bool) -> int:
        operations, walk, piece = self._operations[start:end], self._walk, _Piece(start, end)
        if native and any(operation.type not in _FREE for operation in operations):
            made = {id(x): x for operation in operations for x in operation.outputs}
            used = {id(x): x for operation in operations for x in operation.inputs}
            inputs = [x for key, x in used.items() if key not in made and x.op.type != "Const"]
            outputs = [x for x in made.values() if walk.last_use[walk.slots_of([x])[0]] >= end]
            spent = [slot for slot in walk.slots_of(inputs) if walk.last_use[slot] < end]
            segment = Segment(operations, inputs, outputs, self._patience)
            piece = _Piece(
                start, end, segment, walk.slots_of(inputs), walk.slots_of(outputs), spent
            )
        self._pieces[start] = piece
        return end

    def _split(self, piece: _Piece, count: int) -> None:
        """The operation that got stuck may start a region, once its inputs have values."""
        with self._splitting:
            if self._pieces[piece.start] is piece:
                stuck = piece.start + count
                rest = stuck + (count == 0 or _slices_at_an_offset(self._operations[stuck]))
                if rest < piece.end:
                    self._add_piece(rest, piece.end, native=True)
                if stuck < rest:
                    self._add_piece(stuck, rest, native=False)
                if count:
                    self._add_piece(piece.start, stuck, native=True)

    def __call__(self, arrays: Sequence[Array]) -> Sequence[Array]:
        if (whole := self._whole) is not None:
            try:
                if (results := whole.run(arrays)) is not None:
                    return results
            except StuckError as error:
                self._split(self._pieces[0], error.count)
                self._whole = whole = None
        inputs = [EagerTensor(*pair) for pair in zip(arrays, self._dtypes, strict=True)]
        values, start = self._walk.begin(inputs + self._constants), 0
        with using_stack():
            while start < len(self._operations):
                piece = self._pieces[start]
                try:
                    if whole is not None or not _run_natively(piece, values):
                        take_steps(self._walk.steps[piece.start : piece.end], values)
                    start = piece.end
                except StuckError as error:
                    self._split(piece, error.count)
        return [values[slot]._array for slot in self._walk.outputs]


def _run_natively(piece: _Piece, values: list[Any]) -> bool:
    if (segment := piece.segment) is None:
        return False
    if (results := segment.run([values[slot]._array for slot in piece.inputs])) is None:
        return False
    for slot, result, tensor in zip(piece.outputs, results, segment.outputs, strict=True):
        values[slot] = EagerTensor(result, tensor.dtype)
    for slot in piece.spent:
        values[slot] = None
    return True


def _slices_at_an_offset(operation: Operation) -> bool:
    """On the host this is a view. A region that began with it would have variants by offset."""
    return operation.type == "StridedSlice" and operation.inputs[1].spec.constant is None
