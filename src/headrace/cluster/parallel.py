"""A device that runs each op on several others, with a tensor of its own on each."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import numpy as np

from headrace.cluster import joint
from headrace.cluster.meeting import run_together
from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.device import Device, Local
from headrace.core.device_spec import merged_device
from headrace.core.errors import InvalidArgumentError, UnimplementedError
from headrace.core.op import LARGE, Call, Kind
from headrace.core.spec import UNKNOWN, Spec
from headrace.core.tensor import DeviceTensor, EagerTensor, Tensor, executing_eagerly
from headrace.core.variable import Variable, variable_creator_scope
from headrace.devices.logical import CpuTensor, LogicalCpu, on_default_cpu
from headrace.devices.placement import DeviceScope, copy_to, forward, unobserved
from headrace.devices.table import table
from headrace.graph.calls import call_graph

_AT_HAND = (EagerTensor, CpuTensor)


class ParallelTensor(DeviceTensor):
    """Its payload is a tensor for each component. Its shape is what all of them have in common."""

    __slots__ = ()

    def __init__(self, home: Device, parts: Sequence[Tensor]) -> None:
        self.home, self.payload, self.dtype = home, parts, parts[0].dtype
        self._spec = self._fetched = None  # type: ignore[assignment]

    @property
    def spec(self) -> Spec:  # type: ignore[override]
        if self._spec is None:
            self._spec = _common([part.spec for part in self.payload])
        return self._spec

    def __repr__(self) -> str:
        parts = ", ".join(f"{part.device!r}: {part}" for part in self.payload)
        return f"<tf.Tensor: shape={self.shape}, dtype={self.dtype.name}, value={{{parts}}}>"

    __str__ = __repr__


def _common(specs: Sequence[Spec]) -> Spec:
    first, dims = specs[0], specs[0].dims
    for spec in specs[1:]:
        if dims is None or spec.dims is None or len(dims) != len(spec.dims):
            dims = None
        elif dims != spec.dims:
            dims = tuple(a if a == b else UNKNOWN for a, b in zip(dims, spec.dims, strict=True))
    # Shapes and axes that the components agree on stay known, as they would be in a graph.
    is_index = first.dtype in dtypes.INDEX and first.value is not None and first.value.ndim < 2
    if is_index and all(np.array_equal(spec.value, first.value) for spec in specs[1:]):  # type: ignore[arg-type]
        return first
    contents = [spec.contents for spec in specs if spec.contents is not None]
    return Spec(first.dtype, dims, contents=_common(contents) if contents else None)


class _Components(Device):
    def __init__(self, names: Sequence[str]) -> None:
        self.name, self.names = table.unused_name(), names
        self.devices = [table.resolve(name) for name in names]
        self._shares_memory = all(type(device) is LogicalCpu for device in self.devices)

    def execute(self, call: Call) -> Sequence[Tensor]:
        columns = [self.parts_of(tensor) for tensor in call.inputs]
        rows = zip(*columns, strict=True) if columns else [()] * len(self.names)
        calls = [Call(call.op, row, call.attrs) for row in rows]
        is_at_hand = self._shares_memory and all(
            type(part) in _AT_HAND for parts in columns for part in parts
        )
        results = self._at_once(call, calls) if is_at_hand else None
        if results is None:
            works = [partial(forward, *pair) for pair in zip(calls, self.names, strict=True)]
            results = run_together(works) if _repays_threads(calls[0]) else [f() for f in works]
        return [ParallelTensor(self, parts) for parts in zip(*results, strict=True)]

    def parts_of(self, tensor: Tensor) -> Sequence[Tensor]:
        if type(tensor) is ParallelTensor and tensor.home is self:
            return tensor.payload
        return (tensor,) * len(self.names)

    def _at_once(self, whole: Call, calls: list[Call]) -> list[Sequence[Tensor]] | None:
        """The outputs of each logical CPU, unless they need threads."""
        count, function = len(calls), whole.function
        if not _repays_threads(calls[0]):
            return [device.execute(call) for device, call in zip(self.devices, calls, strict=True)]
        if joint.is_sum_of_all(whole, count):
            parts = [on_default_cpu(call.inputs[0]) for call in calls]
            outputs = [joint.sum_of_all(whole, parts)] * count
        elif function is not None and (graph := joint.joint_graph(function, count)) is not None:
            outputs = call_graph(graph, [on_default_cpu(x) for call in calls for x in call.inputs])
        else:
            return None
        width = len(outputs) // count
        return [
            list(map(device.copy_in, outputs[number * width :][:width]))
            for number, device in enumerate(self.devices)
        ]

    def copy_in(self, tensor: Tensor) -> Tensor:
        return ParallelTensor(self, [copy_to(tensor, device) for device in self.devices])

    def copy_out(self, tensor: DeviceTensor) -> Tensor:
        raise UnimplementedError(
            f"This tensor has a value on each of the {len(self.names)} components of {self.name}, "
            "so it cannot be read as one. Use the device's unpack()."
        )

    def synchronize(self) -> None:
        for device in self.devices:
            device.synchronize()


def _repays_threads(call: Call) -> bool:
    """Whether the call may wait for another component, or take longer than waking a thread."""
    if call.op.kind is Kind.HOST:
        return call.op.stateful or call.function is not None
    return any(type(x) in _AT_HAND and x._array.size >= LARGE for x in call.inputs)


class ParallelVariable(Variable):
    """A checkpoint has all its components, and the first under the key of a plain variable."""

    def _serialize_to_tensors(self) -> dict[str, Any]:
        parts = _leaves(self._unwatched_value())
        return {_key(number): part for number, part in enumerate(parts)}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> Any:
        first = restored_tensors[_key(0)]
        for number, handle in enumerate(_leaves(self._handle)):
            value = {_key(0): restored_tensors.get(_key(number), first)}
            unobserved(
                Variable.from_handle(handle, name=self._shared_name)._restore_from_tensors, value
            )


def _key(number: int) -> str:
    return f"parallel_component_{number}" if number else "VARIABLE_VALUE"


def _leaves(tensor: Tensor) -> Iterator[Tensor]:
    if isinstance(tensor, ParallelTensor):
        for part in tensor.payload:
            yield from _leaves(part)
    else:
        yield tensor


def _parallel_variable(create: Any, **arguments: Any) -> Variable:
    variable = create(**arguments)
    if type(variable) is Variable and isinstance(variable.handle, ParallelTensor):
        variable.__class__ = ParallelVariable
    return variable


class ParallelDevice:
    """In a `with` block, each op and function runs on all components, and variables are on all.

    A component is the name of a device, or another ParallelDevice.
    """

    _name: str

    def __init__(self, components: Iterable[Any]) -> None:
        # An inner device keeps its name only as long as it lives.
        self._given = list(components)
        names = [x._name if isinstance(x, ParallelDevice) else x for x in self._given]
        self.components = tuple(merged_device(Local.cpu_name(), name) for name in names)
        if not self.components:
            raise ValueError("A ParallelDevice needs at least one component.")
        self._device = _Components(self.components)
        self._name = self._device.name
        table.register(self._device)
        weakref.finalize(self, table.unregister, self._device)
        self._scopes: list[ExitStack] = []

    @property
    def device_ids(self) -> Tensor:
        """A parallel tensor whose value on each component is that one's number."""
        return self.pack([unobserved(convert, number) for number in range(len(self.components))])

    def pack(self, tensors: Sequence[Any]) -> Any:
        """One parallel tensor from a tensor for each component, or a nest from equal nests."""
        _require_eager()
        if len(tensors) != len(self.components):
            raise ValueError(
                f"pack needs a value for each of {len(self.components)} components, "
                f"but was given {len(tensors)}."
            )
        return nest.map_structure(self._packed, *tensors, expand_composites=True)

    def _packed(self, *values: Any) -> Tensor:
        parts = list(map(_as_tensor, values))
        if len(found := {part.dtype.name for part in parts}) > 1:
            raise InvalidArgumentError(f"pack needs tensors of one dtype, not of {sorted(found)}.")
        return ParallelTensor(self._device, list(map(copy_to, parts, self._device.devices)))

    def unpack(self, parallel_tensor: Any) -> list[Any]:
        """The value on each component, of a tensor, a variable or a nest of them."""
        _require_eager()
        leaves = map(_as_tensor, nest.flatten(parallel_tensor, expand_composites=True))
        columns = [self._device.parts_of(copy_to(leaf, self._device)) for leaf in leaves]
        return [
            nest.pack_sequence_as(parallel_tensor, [parts[number] for parts in columns], True)
            for number in range(len(self.components))
        ]

    def __enter__(self) -> Self:
        _require_eager()
        self._scopes.append(scope := ExitStack())
        scope.enter_context(DeviceScope(self._name))
        scope.enter_context(variable_creator_scope(_parallel_variable))
        return self

    def __exit__(self, *exception: Any) -> None:
        self._scopes.pop().close()


def _as_tensor(value: Any) -> Tensor:
    if not isinstance(value, Tensor | Variable):
        raise ValueError(f"Only tensors and variables have components, and not {value!r:.80}.")
    return unobserved(convert, value)


def _require_eager() -> None:
    if not executing_eagerly():
        raise NotImplementedError(
            "A ParallelDevice cannot be used inside a tf.function. Call the function in its scope."
        )
