"""The logical CPUs. They share this process's memory and threads, so a copy is a change of name."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.core.device import Device, Local
from headrace.core.dtypes import DType, resource
from headrace.core.op import Call, dispatch
from headrace.core.spec import Array, Spec
from headrace.core.tensor import DeviceTensor, EagerTensor, Tensor, spec_of


class LogicalCpu(Device):
    """The tensors of the first one, which is the default device, are plain EagerTensors."""

    is_custom = False

    def __init__(self, index: int) -> None:
        self.index = index

    @property
    def name(self) -> str:  # type: ignore[override]
        return Local.cpu_name(self.index)

    def execute(self, call: Call) -> tuple[Tensor, ...]:
        return self.run(call, [*map(on_default_cpu, call.inputs)])

    def run(self, call: Call, plain: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Makes the call with these plain tensors as its inputs."""
        outputs = dispatch(Call(call.op, plain, call.attrs, call.name))
        if not self.index:
            return outputs
        if len(outputs) == 1:
            return (CpuTensor(self, outputs[0]._array, outputs[0].dtype),)
        return (*map(self.copy_in, outputs),)

    def at_hand(self, tensors: Sequence[Tensor]) -> list[Tensor] | None:
        """Them as plain tensors, unless any has to be fetched or would draw a call elsewhere."""
        plain: list[Tensor] = []
        for tensor in tensors:
            if type(tensor) is CpuTensor:
                if tensor.dtype is resource and tensor.home is not self:
                    return None
                tensor = EagerTensor(tensor._array, tensor.dtype)
            elif type(tensor) is not EagerTensor or (tensor.dtype is resource and self.index):
                return None
            plain.append(tensor)
        return plain

    def tensor_of(self, array: Array, dtype: DType) -> Tensor:
        return CpuTensor(self, array, dtype) if self.index else EagerTensor(array, dtype)

    def copy_in(self, tensor: Tensor) -> Tensor:
        return self.tensor_of(tensor._array, tensor.dtype)

    def copy_out(self, tensor: DeviceTensor) -> Tensor:
        return on_default_cpu(tensor)

    def result_from(self, maker: LogicalCpu, tensor: Tensor) -> Tensor:
        """An output of a function that was called here, whose last op asked for `maker`."""
        if maker is self:
            return self.copy_in(tensor)
        return CpuTensor(self, tensor._array, tensor.dtype, maker)


class CpuTensor(DeviceTensor):
    """A tensor of a logical CPU, whose value is at hand."""

    __slots__ = ("_backing",)

    def __init__(
        self, home: LogicalCpu, array: Array, dtype: DType, backing: LogicalCpu | None = None
    ) -> None:
        self.home, self.dtype, self._fetched = home, dtype, array
        self._backing = backing or home

    @property
    def backing_device(self) -> str:
        return self._backing.name

    @property
    def spec(self) -> Spec:  # type: ignore[override]
        return spec_of(self._array, self.dtype)

    shape = EagerTensor.shape
    _array: Array = DeviceTensor._fetched  # type: ignore[assignment, misc]


def on_default_cpu(tensor: Tensor) -> EagerTensor:
    """The tensor if it is there, and otherwise a copy."""
    return tensor if type(tensor) is EagerTensor else EagerTensor(tensor._array, tensor.dtype)
