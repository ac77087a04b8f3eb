"""A whole graph: compiled segments, and between them the operations that run on the host."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from headrace.compiler import debug
from headrace.compiler.lowering.context import HANDLERS, LOWERINGS
from headrace.compiler.segment import Segment, StuckError
from headrace.compiler.values import NATIVE_DTYPES
from headrace.core import dtypes
from headrace.core.device import Runner
from headrace.core.op import Kind
from headrace.core.spec import Array
from headrace.core.state import using_stack
from headrace.core.tensor import EagerTensor
from headrace.graph.func_graph import FuncGraph
from headrace.graph.interpreter import run_operation
from headrace.graph.operation import Operation, SymbolicTensor

_CARRIED = NATIVE_DTYPES | {dtypes.resource, dtypes.variant}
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
    segment: Segment | None


class Program:
    """Callable on the arrays of the graph's inputs. It compiles at the first call."""

    def __init__(self, graph: FuncGraph, all_sizes_vary: bool = False) -> None:
        self._inputs, self._outputs = list(graph.inputs), list(graph.outputs)
        self._patience = 0 if all_sizes_vary else 1
        needed = graph.needed_operations()
        self._operations = [operation for operation in needed if operation.type != "Const"]
        self._constants = {id(c.outputs[0]): c.attrs["value"] for c in needed if c.type == "Const"}
        self._last_use = {id(x): n for n, user in enumerate(self._operations) for x in user.inputs}
        self._last_use |= dict.fromkeys(map(id, self._outputs), len(self._operations))
        self._splitting = threading.Lock()
        self._pieces: dict[int, _Piece] = {}
        start = 0
        for native, run in groupby(self._operations, _may_be_native):
            start = self._add_piece(start, start + len(list(run)), native)
        for name in sorted({op.type for op in self._operations if not _may_be_native(op)}):
            debug.show("graph", f"{name} ends a region: it runs on the host".__str__)
        self._whole: Segment | None = None
        if len(self._pieces) == 1 and self._pieces[0].segment:
            self._whole = Segment(self._operations, self._inputs, self._outputs, self._patience)

    @property
    def is_one_region(self) -> bool:
        """Whether calls so far have run as a single native call."""
        return self._whole is not None

    def narrowed(self, arrays: Sequence[Array]) -> Runner:
        """The quickest way to run inputs that have the shapes of these."""
        launch = self._whole and self._whole.simple_launch(arrays)
        return launch.run if launch else self.__call__

    def _add_piece(self, start: int, end: int, native: bool) -> int:
        operations, segment = self._operations[start:end], None
        if native and any(operation.type not in _FREE for operation in operations):
            made = {id(x): x for operation in operations for x in operation.outputs}
            used = {id(x): x for operation in operations for x in operation.inputs}
            inputs = [
                x for key, x in used.items() if key not in made and key not in self._constants
            ]
            outputs = [x for key, x in made.items() if self._last_use.get(key, -1) >= end]
            segment = Segment(operations, inputs, outputs, self._patience)
        self._pieces[start] = _Piece(start, end, segment)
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
        values = self._constants | dict(zip(map(id, self._inputs), arrays, strict=True))
        start = 0
        while start < len(self._operations):
            piece = self._pieces[start]
            try:
                if whole is not None or not self._run_natively(piece, values):
                    self._interpret(piece, values)
                start = piece.end
            except StuckError as error:
                self._split(piece, error.count)
        return [values[id(tensor)] for tensor in self._outputs]

    def _run_natively(self, piece: _Piece, values: dict[int, Array]) -> bool:
        segment = piece.segment
        if (
            segment is None
            or (results := segment.run([values[id(x)] for x in segment.inputs])) is None
        ):
            return False
        values.update(zip(map(id, segment.outputs), results, strict=True))
        self._release(segment.inputs, piece.end, values)
        return True

    def _interpret(self, piece: _Piece, values: dict[int, Array]) -> None:
        with using_stack():
            for number in range(piece.start, piece.end):
                operation = self._operations[number]
                inputs = [EagerTensor(values[id(x)], x.dtype) for x in operation.inputs]
                results = [tensor._array for tensor in run_operation(operation, inputs)]
                values.update(zip(map(id, operation.outputs), results, strict=True))
                del inputs, results
                self._release([*operation.inputs, *operation.outputs], number + 1, values)

    def _release(
        self, tensors: Sequence[SymbolicTensor], time: int, values: dict[int, Array]
    ) -> None:
        for tensor in tensors:
            if self._last_use.get(id(tensor), -1) < time:
                values.pop(id(tensor), None)


def _slices_at_an_offset(operation: Operation) -> bool:
    """On the host this is a view. A region that began with it would have variants by offset."""
    return operation.type == "StridedSlice" and operation.inputs[1].spec.constant is None


def _may_be_native(operation: Operation) -> bool:
    """Spares the compiler the operations that it is sure to refuse."""
    if operation.type in HANDLERS:
        return True
    has_code = operation.definition.kind is not Kind.HOST or operation.type in LOWERINGS
    return has_code and all(
        tensor.dtype in _CARRIED for tensor in (*operation.inputs, *operation.outputs)
    )
