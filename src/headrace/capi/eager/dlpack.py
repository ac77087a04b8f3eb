"""DLPack for C, which passes the pointer that Python would wrap in a capsule."""

from __future__ import annotations

import ctypes

from headrace.capi.declaring import Header
from headrace.capi.eager.headers import EAGER
from headrace.capi.eager.tensors import CHandle
from headrace.capi.handles import Raw, c, required
from headrace.devices import dlpack

DLPACK = Header(
    "tensorflow/c/eager/dlpack.h",
    "Tensors that share memory with other libraries. Each `dlm` is a DLManagedTensor*.",
    (EAGER.path,),
    namespace="tensorflow",
)
DLPACK.verbatim(
    'static const char* const kDlTensorCapsuleName = "dltensor";',
    "The name of a Python capsule that holds such a pointer.",
)
DLPACK.private(
    """
    struct DLDevice { int32_t type, id; };
    struct DLManagedTensor {
      void* data; struct DLDevice device; int32_t rank; uint32_t dtype;
      int64_t *shape, *strides; uint64_t offset;
      void* owner; void (*deleter)(struct DLManagedTensor*);
    };
    """
)

# A capsule points at its name and does not copy it.
_UNUSED, _USED = b"dltensor", b"used_dltensor"
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_rename = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)


@DLPACK.function(
    "void* TFE_GetDLDevice(TFE_TensorHandle* h, TF_Status* status)",
    mangled="_ZN10tensorflow15TFE_GetDLDeviceEP16TFE_TensorHandleP10TSL_Status",
)
def device(h: CHandle) -> Raw:
    """A DLDevice for the CPU, where DLPack gets every tensor. The caller frees it."""
    made = c.ffi.cast("struct DLDevice*", c.lib.calloc(1, c.ffi.sizeof("struct DLDevice")))
    made.type = dlpack.CPU
    return made


@DLPACK.function(
    "void* TFE_HandleToDLPack(TFE_TensorHandle* h, TF_Status* status)",
    mangled="_ZN10tensorflow18TFE_HandleToDLPackEP16TFE_TensorHandleP10TSL_Status",
)
def to_dlpack(h: CHandle) -> Raw:
    """Lends the tensor's memory for reading, until the result's deleter is called."""
    capsule = dlpack.to_dlpack(h.tensor)
    address = dlpack.pointer_in(capsule, _UNUSED)
    _rename(capsule, _USED)
    return c.ffi.cast("void*", address)


@DLPACK.function(
    "TFE_TensorHandle* TFE_HandleFromDLPack(void* dlm, TF_Status* status, TFE_Context* ctx)",
    mangled="_ZN10tensorflow20TFE_HandleFromDLPackEPvP10TSL_StatusP11TFE_Context",
)
def from_dlpack(dlm: Raw) -> CHandle:
    """Borrows compact, row-major memory, and calls its deleter when no tensor needs it. If this
    fails, `dlm` is still the caller's.
    """
    address = int(c.ffi.cast("uintptr_t", required(dlm, "dlm")))
    return CHandle(dlpack.from_dlpack(_new_capsule(address, _UNUSED, None)))


@DLPACK.function(
    "void TFE_CallDLManagedTensorDeleter(void* dlm)",
    mangled="_ZN10tensorflow30TFE_CallDLManagedTensorDeleterEPv",
)
def delete(dlm: Raw) -> None:
    """Calls the deleter, if there is one."""
    if (tensor := c.ffi.cast("struct DLManagedTensor*", dlm)) and tensor.deleter:
        tensor.deleter(tensor)
