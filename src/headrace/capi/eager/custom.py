"""Devices that are written in C, and their tensors."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property

from headrace.capi.eager.contexts import CContext
from headrace.capi.eager.headers import EAGER, EAGER_EXPERIMENTAL
from headrace.capi.eager.ops import COp
from headrace.capi.eager.tensors import CHandle
from headrace.capi.handles import Raw, c, decode, encode, read_array, required
from headrace.capi.status import checked
from headrace.capi.tensors import dtype_of
from headrace.core.device import Device, Local
from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError, UnimplementedError
from headrace.core.op import Call
from headrace.core.spec import Array, Spec, as_shape
from headrace.core.tensor import DeviceTensor, Tensor
from headrace.devices import placement
from headrace.devices.packed import pack
from headrace.devices.pending import settled
from headrace.devices.table import home_of, table

EAGER_EXPERIMENTAL.declare(
    "#define TFE_CUSTOM_DEVICE_VERSION 4", "The version of the next two structs."
)
EAGER_EXPERIMENTAL.declare(
    """
    typedef struct TFE_CustomDevice {
      int version TF_DEFAULT(TFE_CUSTOM_DEVICE_VERSION);
      TFE_TensorHandle* (*copy_tensor_to_device)(TFE_Context* context, TFE_TensorHandle* tensor,
                                                 TF_Status* status, void* device_info);
      TFE_TensorHandle* (*copy_tensor_from_device)(TFE_Context* context, TFE_TensorHandle* tensor,
                                                   const char* target_device_name,
                                                   TF_Status* status, void* device_info);
      void (*execute)(const TFE_Op* op, int* num_outputs, TFE_TensorHandle** outputs,
                      TF_Status* status, void* device_info);
      void (*delete_device)(void* device_info);
      TFE_TensorHandle* (*pack)(TFE_Context* context, TFE_TensorHandle** handles, int num_handles,
                                TF_Status* status, void* device_info) TF_DEFAULT(nullptr);
      bool (*shall_pin_to_this_device)(const TFE_Op* op, TF_Status* status) TF_DEFAULT(nullptr);
    } TFE_CustomDevice;
    """,
    "A device. Its functions borrow their arguments, and give new handles. The last two may be "
    "NULL. The last decides whether an op follows its inputs here, as by default "
    "one does if it asks for no device.",
)
EAGER_EXPERIMENTAL.declare(
    """
    typedef struct TFE_CustomDeviceTensorHandleMethods {
      int version TF_DEFAULT(TFE_CUSTOM_DEVICE_VERSION);
      int (*num_dims)(void* data, TF_Status* status);
      int64_t (*dim)(void* data, int dim_index, TF_Status* status);
      void (*deallocator)(void* data);
      TF_Buffer* (*summarize)(void* data, TF_Status* status) TF_DEFAULT(nullptr);
    } TFE_CustomDeviceTensorHandleMethods;
    typedef TFE_CustomDeviceTensorHandleMethods TFE_CustomDeviceTensorHandle;
    """,
    "How to ask about a custom device's tensor, and free it. `summarize` is never called.",
)


class CDevice(Device):
    def __init__(self, context: CContext, name: str, methods: Raw, info: Raw) -> None:
        self.context, self.name, self._info = context, name, info
        for member in "copy_tensor_to_device", "copy_tensor_from_device", "execute":
            required(getattr(methods, member), f"The device's {member}")
        self._copy: Raw = c.ffi.new("TFE_CustomDevice*", methods)

    @property
    def _methods(self) -> Raw:
        if self._copy is None:
            raise InvalidArgumentError(f"The context of {self.name} has been deleted.")
        return self._copy

    def close(self) -> None:
        table.unregister(self)
        del self.context.custom_devices[self.name]
        self._copy = None

    def execute(self, call: Call) -> Sequence[Tensor]:
        op, thread = COp.of(self.context, call), self.context.thread
        op.device = thread.requested
        # The tapes have seen this call, and must not also see those that it is made of.
        tapes, thread.tapes = thread.tapes, []
        try:
            return self._run(op, call)
        finally:
            thread.tapes = tapes
            op.release()

    def attracts(self, op: COp) -> bool:
        """Whether an op that has an input here, and no resource among them, runs here."""
        if decide := self._methods.shall_pin_to_this_device:
            with suppress(UnimplementedError):
                with checked() as status:
                    answer = decide(op.pointer(), status)
                return answer
        return not op.device

    def _run(self, op: COp, call: Call) -> list[Tensor]:
        types = call.op.signature.output_dtypes(call.inputs, call.attrs)
        count, outputs = c.ffi.new("int*", len(types)), c.ffi.new("uintptr_t[]", len(types) + 1)
        with checked() as status:
            self._methods.execute(op.pointer(), count, outputs, status, self._info)
        made = outputs[0 : min(max(count[0], 0), len(types))]
        return [CHandle.take(address, f"An output of {self.name}") for address in made]

    def _on(self, method: Raw, tensors: Sequence[Tensor], arguments: Raw) -> Tensor:
        """Calls a method on borrowed handles, which `arguments` puts in their place."""
        handles = [CHandle(tensor) for tensor in tensors]
        try:
            with checked() as status:
                own = arguments([handle.pointer() for handle in handles])
                result = method(self.context.address, *own, status, self._info)
            return CHandle.take(result, f"The result of {self.name}")
        finally:
            for handle in handles:
                handle.release()

    def copy_in(self, tensor: Tensor) -> Tensor:
        return self._on(self._methods.copy_tensor_to_device, [tensor], tuple)

    def copy_out(self, tensor: Tensor, target: str = "") -> Tensor:
        name = encode(target or Local.cpu_name())
        return self._on(self._methods.copy_tensor_from_device, [tensor], lambda h: (*h, name))

    def pack(self, tensors: Sequence[Tensor]) -> Tensor:
        if not self._methods.pack:
            raise UnimplementedError(f"The device {self.name} cannot pack tensors.")
        return self._on(self._methods.pack, tensors, lambda handles: (handles, len(handles)))


class CustomTensor(DeviceTensor):
    """Its device is asked for its shape only when that is needed, since it may have to wait."""

    def __init__(self, home: CDevice, data: Raw, dtype: DType, methods: Raw) -> None:
        super().__init__(home, data, Spec(dtype, None))
        self._rank = required(methods.num_dims, "num_dims")
        self._size = required(methods.dim, "dim")

    @property
    def _array(self) -> Array:  # type: ignore[override]
        """Not kept, so that the device sees every copy."""
        return placement.unobserved(self.home.copy_out, self)._array

    @cached_property
    def spec(self) -> Spec:  # type: ignore[override]
        def ask(method: Raw, *arguments: int) -> int:
            with checked() as status:
                answer = method(self.payload, *arguments, status)
            return answer

        sizes = [ask(self._size, axis) for axis in range(ask(self._rank))]
        return Spec(self.dtype, as_shape(sizes, self.home.name))


@EAGER_EXPERIMENTAL.function(
    "void TFE_RegisterCustomDevice(TFE_Context* ctx, TFE_CustomDevice device, "
    "const char* device_name, void* device_info, TF_Status* status)"
)
def register(ctx: Raw, device: Raw, device_name: Raw, device_info: Raw) -> None:
    """Adds a device under a full name that no device in the process has. `delete_device` is called
    once: when the context is deleted, or now if this fails.
    """
    with ExitStack() as cleanup:
        if device.delete_device:
            cleanup.callback(device.delete_device, device_info)
        context = CContext.at(ctx, "ctx")
        made = CDevice(context, decode(device_name, "device_name"), device, device_info)
        table.register(made)
        context.custom_devices[made.name], context.is_plain = made, False
        cleanup.callback(made.close)
        context.cleanup.push(cleanup.pop_all())


@EAGER_EXPERIMENTAL.function("bool TFE_IsCustomDevice(TFE_Context* ctx, const char* device_name)")
def is_custom(ctx: CContext, device_name: str) -> bool:
    """Whether the context has a custom device of this name."""
    return device_name in ctx.custom_devices


@EAGER_EXPERIMENTAL.function(
    "TFE_TensorHandle* TFE_NewCustomDeviceTensorHandle(TFE_Context* ctx, const char* device_name, "
    "TF_DataType dtype, void* data, TFE_CustomDeviceTensorHandleMethods methods, TF_Status* status)"
)
def new_tensor(ctx: Raw, device_name: Raw, dtype: Raw, data: Raw, methods: Raw) -> CHandle:
    """A handle to a custom device's own data. The deallocator is called once, when the tensor is no
    longer needed or the call fails.
    """
    if methods.deallocator:
        data = c.ffi.gc(data, methods.deallocator)
    name = decode(device_name, "device_name")
    if (device := CContext.at(ctx, "ctx").custom_devices.get(name)) is None:
        raise InvalidArgumentError(f"The context has no custom device named {name}.")
    return CHandle(CustomTensor(device, data, dtype_of(dtype), methods))


@EAGER.function(
    "TFE_TensorHandle* TFE_TensorHandleCopyToDevice(TFE_TensorHandle* h, TFE_Context* ctx, "
    "const char* device_name, TF_Status* status)"
)
def copy_to_device(h: CHandle, ctx: CContext, device_name: str) -> CHandle:
    """A handle to the same value on a device."""
    tensor, device = settled(h.tensor), ctx.device(device_name)
    if isinstance(device, CDevice):
        return CHandle(device.copy_in(tensor))
    if isinstance(home := home_of(tensor), CDevice):
        return CHandle(home.copy_out(tensor, device.name))
    return CHandle(placement.copy_to(tensor, device))


@EAGER_EXPERIMENTAL.function(
    "void* TFE_TensorHandleDevicePointer(TFE_TensorHandle* h, TF_Status* status)"
)
def device_pointer(h: CHandle) -> Raw:
    """A custom device's data, or the memory of numbers on a local CPU. It lasts as long as the
    handle, and must not be written to.
    """
    if type(tensor := settled(h.tensor)) is CustomTensor:
        return tensor.payload
    return c.ffi.cast("void*", h.memory().ctypes.data)


@EAGER_EXPERIMENTAL.function(
    "TFE_TensorHandle* TFE_CreatePackedTensorHandle(TFE_Context* ctx, TFE_TensorHandle** handles, "
    "int* num_handles, TF_Status* status)"
)
def packed_handle(handles: Raw, num_handles: Raw) -> CHandle:
    """One handle for tensors on several devices, of which an op uses that on its own device. If any
    is on a custom device, that device's `pack` makes it.
    """
    addresses = read_array(handles, required(num_handles, "num_handles")[0], "handles")
    tensors = [settled(CHandle.at(address, "Each handle").tensor) for address in addresses]
    for home in map(home_of, tensors):
        if isinstance(home, CDevice):
            return CHandle(home.pack(tensors))
    return CHandle(pack(tensors))
