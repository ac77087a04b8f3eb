"""Runs a function whose ops or variables are on several devices.

The graph is cut into pieces, each of which one device gets as a whole function. The logical CPUs
share their memory and threads, so they count as one, and a function on them alone stays in one
piece. A branch, loop or call that itself spans devices is driven from here.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from headrace.core import dtypes
from headrace.core.device import Device
from headrace.core.device_spec import merged_device
from headrace.core.op import Call
from headrace.core.state import using_stack
from headrace.core.tensor import EagerTensor, Tensor
from headrace.devices.logical import LogicalCpu
from headrace.devices.ordering import Event, order_of
from headrace.devices.packed import PACKED
from headrace.devices.table import DEFAULT_CPU, home_of, table
from headrace.graph.calls import function_call
from headrace.graph.control_ops import CONTROL_OPS, drive
from headrace.graph.func_graph import FuncGraph
from headrace.graph.operation import Operation, SymbolicTensor
from headrace.ops import movement

# Hands a call to a device.
Execute: TypeAlias = Callable[[Device, Call], Sequence[Tensor]]


def call_function(
    execute: Execute, device: Device, call: Call, may_alias: bool = False
) -> Sequence[Tensor]:
    """Runs a function that was called on a device that is not custom.

    may_alias: different tensors among the inputs may be handles of one variable.
    """
    graph: FuncGraph = call.function
    homes = [
        (slot, home_of(tensor))
        for slot, tensor in enumerate(call.inputs)
        if tensor.dtype is dtypes.resource or home_of(tensor) is PACKED
    ]
    asked = [_resolved(device, name) for name in graph.requested_devices]
    may_alias = may_alias or len({id(call.inputs[slot]) for slot, _ in homes}) < len(homes)
    key = _Plan, device, tuple(homes), tuple(asked), may_alias
    if (plan := graph.derived.get(key)) is None:
        plan = graph.derived[key] = _Plan(graph, device, dict(homes), may_alias)
    return plan.run(execute, call)


@dataclass(eq=False)
class _Piece:
    """Operations that run together. A driven piece is one branch, loop or call."""

    device: Device
    is_driven: bool = False
    operations: list[Operation] = field(default_factory=list)
    inputs: Sequence[SymbolicTensor] = ()
    outputs: Sequence[SymbolicTensor] = ()
    graph: FuncGraph | None = None


class _Plan:
    def __init__(
        self, graph: FuncGraph, device: Device, homes: Mapping[int, Device], may_alias: bool
    ) -> None:
        self._graph, self._device, self._may_alias = graph, device, may_alias
        # Each component of a packed input belongs to one logical CPU, which keeps them apart.
        self._joins_cpus = PACKED not in homes.values()
        # By id, the device of each resource.
        self._homes = {
            id(graph.inputs[slot]): home for slot, home in homes.items() if home is not PACKED
        }
        # Other devices' variables are read first, so that the reads do not cut up the work here.
        stores = dict.fromkeys(map(self._site, self._homes.values()))
        self._pieces = [_Piece(site) for site in stores if site is not self._site(device)]
        # By operation, the number of its piece, and the device that it would run on by itself.
        self._numbers: dict[Operation, int] = {}
        self._devices: dict[Operation, Device] = {}
        # By the id of its handle, a number for each variable among the inputs.
        self._variables = {
            id(graph.inputs[slot]): slot
            for slot in (homes if self._joins_cpus and not may_alias else ())
            if graph.inputs[slot].spec.contents is not None
        }
        # The last piece that has each kind of event.
        self._last: Counter[Event] = Counter()
        for operation in graph.needed_operations():
            self._add(operation)
        self._pieces = [piece for piece in self._pieces if piece.operations]
        self._makers = [self._devices.get(tensor.op, device) for tensor in graph.outputs]
        sites = {self._site(each) for each in (device, *self._devices.values(), *homes.values())}
        self._is_whole = len(sites) == 1 and not any(piece.is_driven for piece in self._pieces)
        if not self._is_whole:
            self._build_pieces()

    def _site(self, device: Device) -> Device:
        return DEFAULT_CPU if self._joins_cpus and type(device) is LogicalCpu else device

    def _add(self, operation: Operation) -> None:
        homes = [self._homes[id(x)] for x in operation.inputs if id(x) in self._homes]
        device, is_driven = _resolved(self._device, operation.device), False
        if operation.definition in CONTROL_OPS:
            names = (name for graph in operation.called for name in graph.requested_devices)
            used = [device, *homes, *(_resolved(device, name) for name in names)]
            is_driven = len(set(map(self._site, used))) > 1 or not self._joins_cpus
        elif homes:
            device = homes[0]
        elif operation.type == "Identity" and not operation.device:
            # Tracing ends each output with one, which must not fetch the value.
            device = self._devices.get(operation.inputs[0].op, device)
        self._devices[operation] = device
        self._note_resources(operation, device)
        if operation.type == "Const":
            return
        # It joins the earliest piece of its device that follows its inputs and earlier effects.
        sources = [x.op for x in operation.inputs] + list(operation.control_inputs)
        after = [self._numbers[source] for source in sources if source in self._numbers]
        site, pieces = self._site(device), self._pieces
        order = order_of(operation, site, is_driven or type(site) is LogicalCpu, self._variables)
        start = max([*after, *(self._last[event] for event in order.follows)], default=0)
        fitting = (n for n in range(start, len(pieces)) if pieces[n].device is site)
        number = next((n for n in fitting if not (is_driven or pieces[n].is_driven)), len(pieces))
        if number == len(pieces):
            pieces.append(_Piece(site, is_driven))
        pieces[number].operations.append(operation)
        self._numbers[operation] = number
        for event in order.counts_as:
            self._last[event] = max(self._last[event], number)

    def _note_resources(self, operation: Operation, device: Device) -> None:
        """A loop or an identity hands resources on, and any other op makes them where it runs."""
        hands_on = operation.type in ("While", "StatelessWhile", "Identity", "IdentityN")
        for position, tensor in enumerate(operation.outputs):
            if tensor.dtype is dtypes.resource:
                home = self._homes.get(id(operation.inputs[position])) if hands_on else device
                if home is not None:
                    self._homes[id(tensor)] = home

    def _build_pieces(self) -> None:
        needed = {id(tensor) for tensor in self._graph.outputs}
        for piece in reversed(self._pieces):
            made = {id(x): x for operation in piece.operations for x in operation.outputs}
            used = {id(x): x for operation in piece.operations for x in operation.inputs}
            piece.outputs = [x for key, x in made.items() if key in needed or piece.is_driven]
            piece.inputs = [x for key, x in used.items() if key not in made]
            needed.update(used)
            if not piece.is_driven:
                piece.inputs = [x for x in piece.inputs if x.op.type != "Const"]
                piece.graph = _extracted(f"part_of_{self._graph.name}", piece)

    def run(self, execute: Execute, call: Call) -> Sequence[Tensor]:
        if self._is_whole:
            outputs = execute(self._device, call)
        else:
            outputs = self._run_pieces(execute, call.inputs)
        device = self._device
        if type(device) is not LogicalCpu:
            return outputs
        return [
            device.result_from(maker, tensor)
            if type(maker) is LogicalCpu is type(home_of(tensor))
            and tensor.dtype is not dtypes.resource
            else tensor
            for tensor, maker in zip(outputs, self._makers, strict=True)
        ]

    def _run_pieces(self, execute: Execute, inputs: Sequence[Tensor]) -> list[Tensor]:
        values = dict(zip(map(id, self._graph.inputs), inputs, strict=True))

        def value_of(x: SymbolicTensor) -> Tensor:
            return values[id(x)] if id(x) in values else _constant(x)

        for piece in self._pieces:
            if piece.graph is not None:
                call = function_call(piece.graph, [values[id(x)] for x in piece.inputs])
                results = execute(piece.device, call)
            else:
                (operation,) = piece.operations
                call = Call(
                    operation.definition, [*map(value_of, operation.inputs)], operation.attrs
                )
                results = drive(call, partial(self._call_graph, execute, self._devices[operation]))
            values.update(zip(map(id, piece.outputs), results, strict=True))
        # A tape tells tensors apart by identity, and a graph may return an input, or a value twice.
        outputs, seen = [], set(map(id, inputs))
        for tensor in map(value_of, self._graph.outputs):
            if id(tensor) in seen and (home := home_of(tensor)) is not PACKED:
                (tensor,) = execute(home, Call(movement.identity, (tensor,), {}))
            seen.add(id(tensor))
            outputs.append(tensor)
        return outputs

    def _call_graph(
        self, execute: Execute, device: Device, graph: FuncGraph, inputs: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        return call_function(execute, device, function_call(graph, inputs), self._may_alias)


def _resolved(device: Device, request: str) -> Device:
    return table.resolve(merged_device(device.name, request)) if request else device


def _constant(tensor: SymbolicTensor) -> Tensor:
    return EagerTensor(tensor.op.attrs["value"], tensor.dtype)


def _extracted(name: str, piece: _Piece) -> FuncGraph:
    """The piece as a function, with its own copy of the constants that it uses."""
    with using_stack():
        graph = FuncGraph(name)
    copies = {id(tensor): graph.add_argument(tensor.spec) for tensor in piece.inputs}

    def add(operation: Operation) -> None:
        for tensor in operation.inputs:
            if id(tensor) not in copies:
                add(tensor.op)
        call = Call(
            operation.definition, [copies[id(x)] for x in operation.inputs], operation.attrs
        )
        copy = graph.add(call, [tensor.spec for tensor in operation.outputs])
        copy.place = operation.place
        copies.update(zip(map(id, operation.outputs), copy.outputs, strict=True))

    for operation in piece.operations:
        add(operation)
    graph.set_outputs([copies[id(tensor)] for tensor in piece.outputs])
    return graph
