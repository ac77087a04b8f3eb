"""Runs a graph abstractly on one call's shapes, and leaves the loop IR that computes it.

On the way, calls are inlined, composite ops give way to their bodies, shape arithmetic and
constants fold, and equal ops merge. Whatever then has no reader is dropped by fusion.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from headrace.compiler import debug
from headrace.compiler.ir import Block, Buffer, writes
from headrace.compiler.lowering.context import HANDLERS, LOWERINGS, Output, Writer
from headrace.compiler.sizes import Guards, Size, as_indices, settled
from headrace.compiler.timing import Source
from headrace.compiler.values import (
    NATIVE_DTYPES,
    Handle,
    NeedsInputError,
    UnsupportedError,
    Value,
    Variable,
    is_settled,
)
from headrace.core import dtypes
from headrace.core.cell import Cell
from headrace.core.errors import NotStaticError
from headrace.core.inference import fold, infer
from headrace.core.op import Call, Kind, dispatch
from headrace.core.registry import OPS
from headrace.core.spec import MOST_SIZES, Array, Spec, known
from headrace.core.state import Tracer, using_stack
from headrace.core.tensor import EagerTensor, Tensor
from headrace.graph.func_graph import FuncGraph
from headrace.graph.interpreter import replay
from headrace.graph.operation import Operation

FIRST_CAPACITY = 16
# The core ops that do no arithmetic on their elements.
MOVES_HALVES = {"Cast", "Bitcast", "SelectV2", "Reshape", "Transpose", "BroadcastTo", "ConcatV2"}
MOVES_HALVES |= {"Pack", "PadV2", "Slice", "StridedSlice", "StridedSliceGrad", "GatherV2"}
MOVES_HALVES |= {"GatherNd", "TensorScatterUpdate"}


@dataclass
class Scope:
    """The region's top level, a loop's body or a branch."""

    block: Block = field(default_factory=Block)
    assigned: ChainMap[Variable, Value] = field(default_factory=ChainMap)
    results: ChainMap[Hashable, tuple[Tensor, ...]] = field(default_factory=ChainMap)


class Specialiser(Tracer):
    def __init__(self, guards: Guards) -> None:
        self.guards, self.scope = guards, Scope()
        self._top = self.scope
        self._operation: Operation | None = None
        self.inputs: dict[int, Buffer] = {}
        self.constants: dict[Buffer, Array] = {}
        self.variables: dict[Cell, Variable] = {}
        # The cells that ops' bodies hold. Calls find them after their other values, in reverse.
        self.own_cells: list[Cell] = []
        # The ops that stores are written for, each with its number.
        self.sources: dict[Source, int] = {}
        # Run-time sizes that no input gives: how many elements a growing list has room for.
        self.capacities: dict[Operation | None, Size] = {}
        self._known: dict[Hashable, Value] = {}
        self._definitions: list[Any] = []

    def run(self, operation: Operation, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        self._operation = operation
        return self.intercept(Call(operation.definition, inputs, operation.attrs))

    def call(self, graph: FuncGraph, inputs: Sequence[Tensor]) -> list[Tensor]:
        return replay(graph, inputs, self.run)

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        op, attrs = call.op, call.attrs
        inputs = [self._own(x) if isinstance(x, EagerTensor) else x for x in call.inputs]
        if op.name == "Const":
            return (self.known(Spec(attrs["dtype"], attrs["value"].shape, attrs["value"])),)
        op.signature.output_dtypes(inputs, attrs)
        with using_stack(self):
            if (handler := HANDLERS.get(op.name)) is not None:
                grouped = op.signature.group_inputs(inputs, attrs)
                result = handler(self, *grouped, **op.signature.keywords(attrs))
                if result is not NotImplemented:
                    return tuple(op.signature.flatten_outputs(result))
            if op.stateful:
                return self._expand(Call(op, inputs, attrs))
            key = (op, *map(id, inputs), *map(_hashable, sorted(attrs.items())))
            if key not in self.scope.results:
                # The inputs are kept alive, so that their ids stay theirs.
                self._definitions.append(inputs)
                self.scope.results[key] = self._expand(Call(op, inputs, attrs))
            return self.scope.results[key]

    def _expand(self, call: Call) -> tuple[Tensor, ...]:
        op, inputs, attrs = call.op, call.inputs, call.attrs
        given = [x.spec for x in inputs]
        try:
            if op.body is None or op.shape_rule is not None:
                specs = infer(op, given, attrs)
                if specs and not op.stateful and (folded := self._folded(call, specs)):
                    return folded
            if op.body is not None:
                results = op.apply(op.body, inputs, attrs)
                return tuple(self._own(x) if isinstance(x, EagerTensor) else x for x in results)
            if op.name not in LOWERINGS:
                if op.kind is Kind.CORE and any(spec.could_hold_sizes for spec in given):
                    raise NotStaticError
                raise UnsupportedError("it runs on the host")
            if op.name not in MOVES_HALVES and any(spec.dtype in dtypes.HALVES for spec in given):
                return (_in_float32(call, specs[0]),)
            return (self._lower(call, specs[0]),)
        except NotStaticError:
            raise NeedsInputError(_origins(inputs[::-1])) from None

    def _folded(self, call: Call, specs: list[Spec]) -> tuple[Tensor, ...] | None:
        """The results, if they need no code: known already, cheap to work out now, or empty."""
        given = [x.spec for x in call.inputs]
        if not all(map(is_settled, specs)):
            counts = [spec.shape.num_elements() for spec in specs]
            room = max([MOST_SIZES, *(spec.shape.num_elements() or 0 for spec in given)])
            if all(count is not None and count <= room for count in counts):
                specs = fold(call.op, given, call.attrs) or specs
        return tuple(map(self.known, specs)) if all(map(is_settled, specs)) else None

    def _lower(self, call: Call, spec: Spec) -> Value:
        op, inputs = call.op, call.inputs
        for dtype in (spec.dtype, *(x.dtype for x in inputs)):
            if dtype not in NATIVE_DTYPES:
                raise UnsupportedError(f"it works on {dtype.name}")
        if spec.dims is None or not known(*spec.dims):
            raise NotStaticError
        spec = replace(spec, dims=tuple(map(settled, spec.dims)))
        dims = as_indices(spec.dims or ())
        out = Output(**vars(self.writer(op.name)), dtype=spec.dtype, dims=dims)
        result = out.new()
        if 0 in out.dims and any(arg.name == "indices" for arg in op.signature.inputs):
            if not inputs[1].empty:  # type: ignore[attr-defined]
                raise UnsupportedError("it has indices to check, and nothing to compute")
        elif 0 not in out.dims:
            made = op.apply(lambda *a, **k: LOWERINGS[op.name](out, *a, **k), inputs, call.attrs)[0]
            result = made if isinstance(made, Buffer) else out.write(result, out.dims, made)
        value = Value(spec, lambda: result, _origins(inputs) if spec.could_hold_sizes else ())
        debug.show(
            "graph", lambda: f"{result}: {value} = {op.name}({', '.join(map(_label, inputs))})"
        )
        return value

    def known(self, spec: Spec) -> Value:
        """A constant, or an array of sizes. Equal small ones are one value, so their uses merge."""
        array = spec.value
        assert array is not None
        key: Hashable = id(array)
        if array.size <= MOST_SIZES:
            content = array.tobytes() if array.dtype != object else tuple(map(repr, array.flat))
            key = spec.dtype, array.shape, content
        if key not in self._known:
            self._known[key] = Value(spec, lambda: self._materialised(self._known[key]))
        return self._known[key]

    def _materialised(self, value: Value) -> Buffer:
        buffer = Buffer(value.dtype, value.dims, "Const")
        if (array := value.spec.constant) is not None:
            self.constants[buffer] = np.asarray(array, order="C")
        else:
            # It goes to the very start, since later uses may lie outside the current scope.
            early = Writer(Block(), "Sizes", None, ())
            early.write(buffer, value.dims, value.at)
            self._top.block.steps[:0] = early.block.steps
        return buffer

    def _own(self, tensor: EagerTensor) -> Tensor:
        if tensor.dtype is dtypes.resource and isinstance(cell := tensor._array[()], Cell):
            if not cell.contents.shape.is_fully_defined() or cell.array is None:
                raise UnsupportedError("it uses a variable of open shape")
            if cell not in self.variables:
                self.own_cells.append(cell)
            return Handle(self.variable(cell, -len(self.own_cells), cell.array.shape))
        if tensor.spec.value is None:
            raise UnsupportedError(f"it holds a {tensor.dtype.name}")
        return self.known(tensor.spec)

    def variable(self, cell: Cell, source: int, sizes: Sequence[Any] | None) -> Variable:
        """`source` says where calls find the cell. `sizes` is None if it has no value yet."""
        if cell not in self.variables:
            initial = None
            if sizes is not None:
                initial = Value.held_in(
                    Buffer(cell.contents.dtype, as_indices(sizes), "Variable"), sizes
                )
            self.variables[cell] = Variable(source, cell.contents, initial)
        return self.variables[cell]

    def value_of(self, variable: Variable) -> Value | None:
        return self.scope.assigned.get(variable, variable.initial)

    def writer(self, name: str) -> Writer:
        if (operation := self._operation) is None:
            return Writer(self.scope.block, name, None, ())
        number = self.sources.setdefault(Source(operation.type, operation.place), len(self.sources))
        return Writer(self.scope.block, name, operation.place, (number,))

    def capacity(self) -> Size:
        """The room for the list that the current operation lengthens."""
        if self._operation not in self.capacities:
            self.capacities[self._operation] = self.guards.new_size(FIRST_CAPACITY)
        return self.capacities[self._operation]

    @contextmanager
    def nested(self, scope: Scope | None = None) -> Iterator[Scope]:
        """Enters a new scope, or one that was entered from here before."""
        outer = self.scope
        self.scope = scope or Scope(Block(), outer.assigned.new_child(), outer.results.new_child())
        try:
            yield self.scope
        finally:
            self.scope = outer

    def update(self, pairs: Iterable[tuple[Buffer, Value]]) -> None:
        """Makes the current block end with each buffer holding its value."""
        block = self.scope.block
        unclaimed = {buffer for step in block.steps for buffer in writes(step)}
        for target, value in pairs:
            final = None if value.empty or is_settled(value.spec) else value.buffer
            if final is target or value.empty:
                continue
            if final is None or final not in unclaimed:
                final = self.writer("Copy").define(value.dtype, value.dims, value.at)
            unclaimed.discard(final)
            block.updates[target] = final


def _in_float32(call: Call, result: Spec) -> Tensor:
    """Half types are only stored. An op computes and accumulates in float32, and rounds once."""
    cast = OPS["Cast"]
    wide = [cast(x, DstT=dtypes.float32) if x.dtype in dtypes.HALVES else x for x in call.inputs]
    (output,) = dispatch(Call(call.op, wide, call.attrs))
    return cast(output, DstT=result.dtype) if result.dtype in dtypes.HALVES else output


def _origins(values: Sequence[Tensor]) -> tuple[int, ...]:
    found = (value.origins for value in values if isinstance(value, Value))
    return tuple(dict.fromkeys(origin for origins in found for origin in origins))


def _hashable(item: tuple[str, Any]) -> Hashable:
    value = item[1]
    return (
        id(value)
        if isinstance(value, np.ndarray)
        else repr(value)
        if isinstance(value, float | list)
        else value
    )


def _label(value: Any) -> str:
    return str(value.spec.value.tolist())[:60] if is_settled(value.spec) else str(value.buffer)
