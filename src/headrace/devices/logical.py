"""The logical CPUs. They share this process's memory and threads, so a copy is a change of name."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.core.device import Device, Local
from headrace.core.op import Call, dispatch
from headrace.core.spec import Spec
from headrace.core.tensor import DeviceTensor, EagerTensor, Tensor, spec_of


class LogicalCpu(Device):
    """The tensors of the first one, which is the default device, are plain EagerTensors."""

    is_custom = False

    def __init__(self, index: int) -> None:
        self.index = index

    @property
    def name(self) -> str:  # type: ignore[override]
        return Local.cpu_name(self.index)

    def execute(self, call: Call) -> Sequence[Tensor]:
        inputs = [on_default_cpu(tensor) for tensor in call.inputs]
        outputs = dispatch(Call(call.op, inputs, call.attrs, call.name))
        return [CpuTensor(self, tensor) for tensor in outputs] if self.index else outputs

    def copy_in(self, tensor: Tensor) -> Tensor:
        return CpuTensor(self, tensor) if self.index else EagerTensor(tensor._array, tensor.dtype)

    def copy_out(self, tensor: DeviceTensor) -> Tensor:
        return on_default_cpu(tensor)

    def result_from(self, maker: LogicalCpu, tensor: Tensor) -> Tensor:
        """An output of a function that was called here, whose last op asked for `maker`."""
        return self.copy_in(tensor) if maker is self else CpuTensor(self, tensor, maker)


class CpuTensor(DeviceTensor):
    """A tensor of a logical CPU, whose value is at hand."""

    __slots__ = ("_backing",)

    def __init__(self, home: LogicalCpu, value: Tensor, backing: LogicalCpu | None = None) -> None:
        self.home, self.dtype, self._fetched = home, value.dtype, value._array
        self._backing = backing or home

    @property
    def backing_device(self) -> str:
        return self._backing.name

    @property
    def spec(self) -> Spec:  # type: ignore[override]
        return spec_of(self._array, self.dtype)

    shape = EagerTensor.shape


def on_default_cpu(tensor: Tensor) -> EagerTensor:
    """The tensor if it is there, and otherwise a copy."""
    return tensor if type(tensor) is EagerTensor else EagerTensor(tensor._array, tensor.dtype)
