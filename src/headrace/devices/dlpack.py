"""Shares tensors with other libraries through DLPack capsules.

NumPy makes and consumes the capsules, so their deleters are C functions that are safe on any thread
and at exit. It has no bfloat16, which therefore passes through it as uint16.
"""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.borrowed import is_borrowed
from headrace.core.errors import InvalidArgumentError
from headrace.core.registry import HOOKS
from headrace.core.spec import Array
from headrace.core.tensor import EagerTensor, Tensor

# DLPack's numbers for the CPU, and for two kinds of element.
CPU, _UNSIGNED, _BFLOAT = 1, 1, 4
_SHARED = dtypes.NUMBERS | {dtypes.bool}
_CAPSULE = type(np.empty(0).__dlpack__())


class _Header(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )

    def check_layout(self) -> None:
        """This comes before NumPy takes the memory, so that a refused capsule stays its owner's."""
        if self.ndim > 0 and not self.shape:
            raise InvalidArgumentError(f"The DLPack tensor has rank {self.ndim}, but no shape.")
        if not self.strides or 0 in (shape := self.shape[: max(self.ndim, 0)]):
            return
        strides = self.strides[: len(shape)]
        if any(n > 1 and strides[i] != math.prod(shape[i + 1 :]) for i, n in enumerate(shape)):
            raise InvalidArgumentError(
                f"DLPack needs compact memory in row-major order, but this of shape {shape} has "
                f"the strides {strides}. Make a contiguous copy first."
            )


# By the name of a capsule that is not yet used, where its struct has the DLTensor.
_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _header_of(capsule: Any) -> _Header:
    if (name := _name_of(capsule)) not in _OFFSETS:
        raise InvalidArgumentError(
            f"A DLPack capsule can be used only once, and has to be named dltensor. "
            f"This one is named {name and name.decode(errors='replace')}."
        )
    return _Header.from_address(pointer_in(capsule, name) + _OFFSETS[name])


def to_dlpack(tf_tensor: Tensor) -> Any:
    """A capsule that shares the tensor's memory. Whoever takes it must not write there."""
    if not isinstance(tf_tensor, EagerTensor):
        raise InvalidArgumentError(f"DLPack needs an eager tensor, not {tf_tensor!r:.80}.")
    if (dtype := tf_tensor.dtype) not in _SHARED:
        raise InvalidArgumentError(f"DLPack has no type for {dtype.name}.")
    array = tf_tensor._array
    if not array.flags.c_contiguous:
        # Few consumers take all the strides that slices and broadcasts have here.
        array = np.array(array, order="C")
        if type(tf_tensor) is EagerTensor and not is_borrowed(tf_tensor._array):
            tf_tensor._array = array
    if dtype is not dtypes.bfloat16:
        return _unlocked(array).__dlpack__()
    capsule = _unlocked(array.view(np.uint16)).__dlpack__()
    _header_of(capsule).code = _BFLOAT
    return capsule


def _unlocked(array: Array) -> Array:
    """NumPy refuses a read-only array to the form of capsule that all libraries take."""
    if array.flags.writeable:
        return array
    memory: Any = (ctypes.c_char * array.nbytes).from_address(array.ctypes.data)
    memory.owner = array
    return np.ndarray(array.shape, array.dtype, memory)


class _Offer:
    """What NumPy takes in place of a bare capsule."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule


def from_dlpack(dlcapsule: Any) -> Tensor:
    """A tensor over the capsule's memory, which is given back when no tensor uses it any more."""
    if type(dlcapsule) is not _CAPSULE:
        raise TypeError(f"A capsule is needed, as from x.__dlpack__(), not {dlcapsule!r:.80}.")
    header = _header_of(dlcapsule)
    if header.device_type != CPU:
        raise InvalidArgumentError(
            f"The capsule's memory is on a device of DLPack type {header.device_type}, not the CPU."
        )
    header.check_layout()
    code = header.code
    is_bfloat = (code, header.bits) == (_BFLOAT, 16)
    header.code = _UNSIGNED if is_bfloat else code
    try:
        array = np.from_dlpack(_Offer(dlcapsule))
    except (BufferError, RuntimeError, ValueError) as error:
        raise InvalidArgumentError(f"The DLPack capsule cannot be used: {error}") from None
    finally:
        header.code = code
    array.flags.writeable = False
    dtype = dtypes.bfloat16 if is_bfloat else dtypes.as_dtype(array.dtype)
    return EagerTensor(array.view(dtype.numpy), dtype)


HOOKS["to_dlpack"] = to_dlpack
