"""TFE_TensorHandle: a tensor on any device, which may not have been computed yet."""

from __future__ import annotations

import math

import numpy as np

from headrace.capi.eager.contexts import CContext
from headrace.capi.eager.headers import EAGER, EAGER_EXPERIMENTAL, EXPERIMENTAL
from headrace.capi.handles import Handle, Raw, decode, deleter, read_array
from headrace.capi.tensors import CTensor, adopt, allocate_tensor, bytes_needed, dtype_of
from headrace.core.device_spec import DeviceSpec
from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.spec import Array
from headrace.core.tensor import EagerTensor, Tensor
from headrace.devices import placement
from headrace.devices.logical import LogicalCpu
from headrace.devices.pending import settled
from headrace.devices.table import home_of


class CHandle(Handle, name="TFE_TensorHandle", header=EAGER):
    """A reference to a tensor on some device. The op that makes it may still be in a queue."""

    # An op that lends C one of its inputs holds it too.
    holders = 1
    _memory: Array | None = None

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def release(self) -> None:
        self.holders -= 1
        if not self.holders:
            self.live.pop(self.address, None)

    @classmethod
    def take(cls, address: int, name: str) -> Tensor:
        """The tensor of a handle that C hands over."""
        handle = cls.at(address, name)
        handle.release()
        return handle.tensor

    def dims(self) -> list[int]:
        return self.tensor.shape.as_list()

    def memory(self) -> Array:
        """The elements in row-major order, at an address that stays the same."""
        if self._memory is None:
            tensor, home = self.tensor, home_of(self.tensor)
            if tensor.dtype.kind == "O" or not isinstance(home, LogicalCpu):
                raise InvalidArgumentError(
                    f"Only numbers on a local CPU have plain memory, and this tensor is of type "
                    f"{tensor.dtype.name} on {home.name}."
                )
            self._memory = np.asarray(tensor._array, order="C")
        return self._memory


def handle_of(tensor: CTensor) -> CHandle:
    return CHandle(EagerTensor(tensor.array(), tensor.dtype))


deleter(EAGER, "void TFE_DeleteTensorHandle(TFE_TensorHandle* h)")


@EAGER_EXPERIMENTAL.function(
    "TFE_TensorHandle* TFE_NewTensorHandleFromTensor(TFE_Context* ctx, TF_Tensor* t, "
    "TF_Status* status)"
)
@EAGER.function("TFE_TensorHandle* TFE_NewTensorHandle(const TF_Tensor* t, TF_Status* status)")
def new_handle(t: CTensor) -> CHandle:
    """A handle on the CPU. It shares the memory of numbers, and may outlive the TF_Tensor."""
    return handle_of(t)


@EXPERIMENTAL.function(
    "TFE_TensorHandle* TFE_NewTensorHandleFromScalar(TF_DataType data_type, void data[len], "
    "size_t len, TF_Status* status)"
)
def from_scalar(data_type: DType, data: bytes) -> CHandle:
    """A handle on the CPU with a copy of one number."""
    if data_type.kind == "O" or len(data) != data_type.size:
        raise InvalidArgumentError(f"{len(data)} bytes are not a number of type {data_type.name}.")
    return CHandle(EagerTensor(np.frombuffer(data, data_type.numpy).reshape(()).copy(), data_type))


@EAGER_EXPERIMENTAL.function(
    "TFE_TensorHandle* TFE_NewTensorHandleFromDeviceMemory(TFE_Context* ctx, "
    "const char* device_name, TF_DataType dtype, const int64_t* dims, int num_dims, void* data, "
    "size_t len, void (*deallocator)(void* data, size_t len, void* arg), void* deallocator_arg, "
    "TF_Status* status)"
)
def from_memory(
    ctx: Raw,
    device_name: Raw,
    dtype: Raw,
    dims: Raw,
    num_dims: int,
    data: Raw,
    len: int,
    deallocator: Raw,
    deallocator_arg: Raw,
) -> CHandle:
    """A handle on a local CPU in the caller's memory. The deallocator is called once, when the
    memory is no longer needed or the call fails.
    """
    # Adopted before any argument is checked, so that a failure calls the deallocator too.
    data = adopt(data, len, deallocator, deallocator_arg)
    device = CContext.at(ctx, "ctx").device(decode(device_name, "device_name"))
    if not isinstance(device, LogicalCpu):
        raise InvalidArgumentError(f"The memory of {device.name} is not this process's.")
    memory = CTensor.over(dtype_of(dtype), read_array(dims, num_dims, "dims"), data, len)
    array = np.require(memory.array(), requirements="A")
    return CHandle(placement.copy_to(EagerTensor(array, memory.dtype), device))


@EAGER_EXPERIMENTAL.function(
    "TF_Tensor* TFE_AllocateHostTensor(TFE_Context* ctx, TF_DataType dtype, "
    "const int64_t dims[num_dims], int num_dims, TF_Status* status)"
)
def allocate_host_tensor(dtype: DType, dims: list[int]) -> CTensor:
    """A tensor for the caller to fill."""
    return allocate_tensor(dtype, dims, bytes_needed(dtype, dims))


@EAGER.function("TF_DataType TFE_TensorHandleDataType(TFE_TensorHandle* h)")
def data_type(h: CHandle) -> DType:
    """The type of the elements."""
    return h.tensor.dtype


@EAGER.function("int TFE_TensorHandleNumDims(TFE_TensorHandle* h, TF_Status* status)", failed=-1)
def num_dims(h: CHandle) -> int:
    """The rank. Like all that needs the shape or the value, this waits for a queued op."""
    return len(h.dims())


@EAGER.function(
    "int64_t TFE_TensorHandleNumElements(TFE_TensorHandle* h, TF_Status* status)", failed=-1
)
def num_elements(h: CHandle) -> int:
    """The product of the sizes."""
    return math.prod(h.dims())


def _size_at(dims: list[int], index: int) -> int:
    if not 0 <= index < len(dims):
        raise InvalidArgumentError(f"A tensor of shape {dims} has no axis {index}.")
    return dims[index]


@EAGER.function(
    "int64_t TFE_TensorHandleDim(TFE_TensorHandle* h, int dim_index, TF_Status* status)", failed=-1
)
def dim(h: CHandle, dim_index: int) -> int:
    """The size of an axis."""
    return _size_at(h.dims(), dim_index)


@EAGER.function("const char* TFE_TensorHandleDeviceName(TFE_TensorHandle* h, TF_Status* status)")
def device_name(h: CHandle) -> str:
    """The device of the op that made the tensor."""
    return h.tensor.device


@EAGER.function(
    "const char* TFE_TensorHandleBackingDeviceName(TFE_TensorHandle* h, TF_Status* status)"
)
def backing_device_name(h: CHandle) -> str:
    """The device that holds the value."""
    return getattr(h.tensor, "backing_device", "")


@EAGER_EXPERIMENTAL.function(
    "const char* TFE_TensorHandleDeviceType(TFE_TensorHandle* h, TF_Status* status)"
)
def device_type(h: CHandle) -> str | None:
    """The type of the tensor's device, such as "CPU"."""
    return DeviceSpec.from_string(h.tensor.device).device_type


@EAGER_EXPERIMENTAL.function(
    "int TFE_TensorHandleDeviceID(TFE_TensorHandle* h, TF_Status* status)", failed=-1
)
def device_id(h: CHandle) -> int:
    """The index of the tensor's device."""
    return DeviceSpec.from_string(h.tensor.device).device_index or 0


@EAGER_EXPERIMENTAL.function(
    "void TFE_TensorHandleGetStatus(TFE_TensorHandle* h, TF_Status* status)"
)
def get_status(h: CHandle) -> None:
    """Waits for the op that makes the tensor, and reports its failure."""
    settled(h.tensor)


@EAGER.function(
    "TFE_TensorHandle* TFE_TensorHandleCopySharingTensor(TFE_TensorHandle* h, TF_Status* status)"
)
def share(h: CHandle) -> CHandle:
    """Another handle to the same tensor."""
    return CHandle(h.tensor)


@EAGER.function("TF_Tensor* TFE_TensorHandleResolve(TFE_TensorHandle* h, TF_Status* status)")
def resolve(h: CHandle) -> CTensor:
    """A copy of the value, for the caller to delete."""
    return CTensor.of(h.tensor._array, h.tensor.dtype)


@EAGER_EXPERIMENTAL.function(
    "size_t TFE_TensorHandleDeviceMemorySize(TFE_TensorHandle* h, TF_Status* status)"
)
def memory_size(h: CHandle) -> int:
    """The bytes at TFE_TensorHandleDevicePointer, for numbers on a local CPU."""
    return h.memory().nbytes


class CDebugInfo(Handle, name="TFE_TensorDebugInfo", header=EAGER):
    """The shape of a tensor as its device stores it, which is the tensor's own."""

    def __init__(self, dims: list[int]) -> None:
        self.dims = dims


deleter(EAGER, "void TFE_DeleteTensorDebugInfo(TFE_TensorDebugInfo* debug_info)")


@EAGER.function(
    "TFE_TensorDebugInfo* TFE_TensorHandleTensorDebugInfo(TFE_TensorHandle* h, TF_Status* status)"
)
def debug_info(h: CHandle) -> CDebugInfo:
    """The shape on the device, for the caller to delete."""
    return CDebugInfo(h.dims())


@EAGER.function("int TFE_TensorDebugInfoOnDeviceNumDims(TFE_TensorDebugInfo* info)", failed=-1)
def debug_num_dims(info: CDebugInfo) -> int:
    """The rank on the device."""
    return len(info.dims)


@EAGER.function(
    "int64_t TFE_TensorDebugInfoOnDeviceDim(TFE_TensorDebugInfo* info, int dim_index)", failed=-1
)
def debug_dim(info: CDebugInfo, dim_index: int) -> int:
    """The size of an axis on the device."""
    return _size_at(info.dims, dim_index)
