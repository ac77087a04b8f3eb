"""TF_DataType, and TF_Tensor: memory that C reads and writes, and that ops see as an array."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence

import numpy as np

from headrace.capi import strings
from headrace.capi.calling import CONVERSIONS, Conversion
from headrace.capi.handles import Handle, Raw, c, deleter, read_array
from headrace.capi.headers import DATATYPE, TENSOR
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError, ResourceExhaustedError, UnimplementedError
from headrace.core.spec import Array
from headrace.formats.protos import Message
from headrace.formats.tensors import decode_dtype, decode_tensor, encode_tensor

ALIGNMENT = 64

# In the order of their numbers, from 1.
_TYPE_NAMES = """
    FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 BFLOAT16
    QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 FLOAT8_E4M3FN
    FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2 FLOAT4_E2M1FN
""".split()  # noqa: SIM905
_DTYPES = {dtype.as_datatype_enum: dtype for dtype in vars(dtypes).values() if type(dtype) is DType}

DATATYPE.declare(
    "typedef enum TF_DataType {\n"
    + "".join(f"  TF_{name} = {number},\n" for number, name in enumerate(_TYPE_NAMES, 1))
    + "  TF_COMPLEX = 8\n} TF_DataType;",
    "The type of a tensor's elements. Those after TF_FLOAT8_E4M3FN are not implemented.",
)


def dtype_of(number: int, name: str = "The type") -> DType:
    if number in _DTYPES:
        return _DTYPES[number]
    if 0 < number <= len(_TYPE_NAMES):
        raise UnimplementedError(f"The type TF_{_TYPE_NAMES[number - 1]} is not implemented.")
    raise InvalidArgumentError(f"{name} must be a TF_DataType, but is {number}.")


CONVERSIONS["TF_DataType"] = Conversion(dtype_of, lambda dtype: dtype.as_datatype_enum)


@DATATYPE.function("size_t TF_DataTypeSize(TF_DataType dt)")
def type_size(dt: Raw) -> int:
    """The bytes in an element, or 0 for strings, resources and variants."""
    # Each of the types that are not implemented takes a byte.
    return dtype_size(_DTYPES[dt]) if dt in _DTYPES else int(0 < dt <= len(_TYPE_NAMES))


def dtype_size(dtype: DType) -> int:
    return 0 if dtype.kind == "O" else dtype.size


def bytes_needed(dtype: DType, shape: Sequence[int]) -> int:
    if shape and min(shape) < 0:
        raise InvalidArgumentError(f"A tensor cannot have the shape {list(shape)}.")
    return math.prod(shape) * (strings.SIZE if dtype is dtypes.string else dtype_size(dtype))


def allocate(size: int) -> Raw:
    """Aligned memory, which is freed with the last reference to the pointer."""
    lib = c.lib
    if size > sys.maxsize or not (data := lib.aligned_alloc(ALIGNMENT, (size | ALIGNMENT - 1) + 1)):
        raise ResourceExhaustedError(f"Cannot allocate {size:,} bytes for a tensor.")
    return c.ffi.gc(data, lib.free)


def zeroed(size: int) -> Raw:
    data = allocate(size)
    c.lib.memset(data, 0, size)
    return data


def adopt(data: Raw, size: int, deallocator: Raw, argument: Raw) -> Raw:
    """The caller's memory, as a pointer whose last reference calls the deallocator."""
    return c.ffi.gc(data, lambda _: deallocator(data, size, argument)) if deallocator else data


def is_aligned(data: Raw) -> bool:
    return int(c.ffi.cast("uintptr_t", data)) % ALIGNMENT == 0


class CTensor(Handle, name="TF_Tensor", header=TENSOR):
    """An array in row-major order. The elements of a string tensor are of type TF_TString."""

    # What `array` gives: a view of `data`, or the objects of a resource or variant.
    _array: Array | None = None
    is_borrowed = False

    def __init__(self, dtype: DType, shape: Sequence[int], data: Raw, size: int) -> None:
        self.dtype, self.shape, self.data, self.size = dtype, shape, data, size

    @classmethod
    def over(cls, dtype: DType, shape: Sequence[int], data: Raw, size: int) -> CTensor:
        """A tensor in the given memory, if that is large enough."""
        if (needed := bytes_needed(dtype, shape)) > (size if data else 0):
            raise InvalidArgumentError(
                f"A {dtype.name} tensor of shape {list(shape)} needs {needed} bytes, "
                f"but was given {size if data else 'NULL'}."
            )
        return cls(dtype, shape, data, size)

    @classmethod
    def of(cls, array: Array, dtype: DType) -> CTensor:
        """A tensor with a copy of the array, since C may write to it."""
        if dtype.kind != "O":
            size = array.nbytes
            data = allocate(size)
            c.ffi.memmove(data, array if array.flags.c_contiguous else array.copy(), size)
            return cls(dtype, array.shape, data, size)
        size = bytes_needed(dtype, array.shape)
        if dtype is dtypes.string:
            return cls(dtype, array.shape, strings.write(zeroed(size), array), size)
        tensor = cls(dtype, array.shape, c.ffi.NULL, size)
        tensor._array = array
        return tensor

    @classmethod
    def from_proto(cls, proto: Message) -> CTensor:
        return cls.of(decode_tensor(proto), decode_dtype(proto.dtype))

    def to_proto(self) -> Message:
        return encode_tensor(self.array(), self.dtype)

    def array(self) -> Array:
        """The value. Numbers are borrowed: the array is read-only, and C may still change it."""
        if self._array is not None:
            return self._array
        if self.dtype is dtypes.string:
            return strings.read(self.data, math.prod(self.shape)).reshape(self.shape)
        if self.dtype.kind == "O":
            raise InvalidArgumentError(f"Only an op can make a {self.dtype.name} tensor.")
        memory = memoryview(c.ffi.buffer(self.data, self.size)).toreadonly()
        self._array = array = np.ndarray(self.shape, self.dtype.numpy, memory)
        return array

    def viewed_as(self, dtype: DType, shape: Sequence[int]) -> CTensor:
        view = CTensor.over(dtype, shape, self.data, self.size)
        view.is_borrowed = self.is_borrowed
        return view

    def become(self, other: CTensor) -> None:
        self.dtype, self.shape, self.size = other.dtype, other.shape, other.size
        self.data, self._array, self.is_borrowed = other.data, other._array, other.is_borrowed


TENSOR.verbatim(
    """
    typedef struct TF_AllocatorAttributes {
      size_t struct_size;
      TF_Bool on_host;
    } TF_AllocatorAttributes;
    #define TF_ALLOCATOR_ATTRIBUTES_STRUCT_SIZE TF_OFFSET_OF_END(TF_AllocatorAttributes, on_host)
    """,
    "Where memory is to be allocated.",
)
deleter(TENSOR, "void TF_DeleteTensor(TF_Tensor* tensor)")


@TENSOR.function(
    "TF_Tensor* TF_NewTensor(TF_DataType dtype, const int64_t* dims, int num_dims, void* data, "
    "size_t len, void (*deallocator)(void* data, size_t len, void* arg), void* deallocator_arg)"
)
def new_tensor(
    dtype: Raw,
    dims: Raw,
    num_dims: int,
    data: Raw,
    len: int,
    deallocator: Raw,
    deallocator_arg: Raw,
) -> CTensor:
    """A tensor in the caller's memory, or NULL if that is too small. Numbers that are not aligned
    are copied. The deallocator is called once, when the memory is no longer needed.
    """
    # Adopted before any argument is checked, so that a failure calls the deallocator too.
    data = adopt(data, len, deallocator, deallocator_arg)
    tensor = CTensor.over(dtype_of(dtype), read_array(dims, num_dims, "dims"), data, len)
    if data and tensor.dtype.kind != "O" and not is_aligned(data):
        tensor.data = allocate(len)
        c.ffi.memmove(tensor.data, data, len)
    tensor.is_borrowed = tensor.data is data
    return tensor


@TENSOR.function(
    "TF_Tensor* TF_AllocateTensor(TF_DataType dtype, const int64_t dims[num_dims], int num_dims, "
    "size_t len)"
)
def allocate_tensor(dtype: DType, dims: list[int], len: int) -> CTensor:
    """A tensor in `len` new bytes for the caller to fill, or NULL if they are too few."""
    return CTensor.over(dtype, dims, zeroed(len) if dtype is dtypes.string else allocate(len), len)


@TENSOR.function("size_t TF_TensorDefaultAlignment(void)")
def default_alignment() -> int:
    """The alignment at which TF_NewTensor does not copy."""
    return ALIGNMENT


@TENSOR.function("TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor)")
def maybe_move(tensor: CTensor) -> CTensor | None:
    """The tensor itself if its memory is the library's and nothing shares it, and else NULL."""
    if tensor.is_borrowed or tensor.dtype.kind == "O":
        return None
    tensor._array = None
    # One reference is the tensor's, and the other is this argument.
    return tensor if sys.getrefcount(tensor.data) == 2 else None


@TENSOR.function("TF_DataType TF_TensorType(const TF_Tensor* tensor)")
def tensor_type(tensor: CTensor) -> DType:
    """The type of the elements."""
    return tensor.dtype


@TENSOR.function("void TF_SetShape(TF_Tensor* tensor, const int64_t dims[num_dims], int num_dims)")
def set_shape(tensor: CTensor, dims: list[int]) -> None:
    """Changes the shape to one that fits in the tensor's memory."""
    tensor.become(tensor.viewed_as(tensor.dtype, dims))


@TENSOR.function("int TF_NumDims(const TF_Tensor* tensor)", failed=-1)
def num_dims(tensor: CTensor) -> int:
    """The rank."""
    return len(tensor.shape)


@TENSOR.function("int64_t TF_Dim(const TF_Tensor* tensor, int dim_index)", failed=-1)
def dim(tensor: CTensor, dim_index: int) -> int:
    """The size of an axis, or -1 if there is no such axis."""
    return tensor.shape[dim_index] if 0 <= dim_index < len(tensor.shape) else -1


@TENSOR.function("size_t TF_TensorByteSize(const TF_Tensor* tensor)")
def byte_size(tensor: CTensor) -> int:
    """The size of the memory."""
    return tensor.size


@TENSOR.function("void* TF_TensorData(const TF_Tensor* tensor)")
def tensor_data(tensor: CTensor) -> Raw:
    """The memory, which the caller may read and write."""
    return tensor.data


@TENSOR.function("int64_t TF_TensorElementCount(const TF_Tensor* tensor)")
def element_count(tensor: CTensor) -> int:
    """The product of the sizes."""
    return math.prod(tensor.shape)


@TENSOR.function("bool TF_TensorIsAligned(const TF_Tensor* tensor)")
def tensor_is_aligned(tensor: CTensor) -> bool:
    """Whether the memory has the default alignment."""
    return is_aligned(tensor.data)


@TENSOR.function(
    "void TF_TensorBitcastFrom(const TF_Tensor* source, TF_DataType type, TF_Tensor* to, "
    "const int64_t new_dims[num_new_dims], int num_new_dims, TF_Status* status)"
)
def bitcast_from(source: CTensor, type: DType, to: CTensor, new_dims: list[int]) -> None:
    """Makes `to` share the memory of `source`, with another type and shape of as many bytes."""
    had, wanted = bytes_needed(source.dtype, source.shape), bytes_needed(type, new_dims)
    if had != wanted or "O" in (type.kind, source.dtype.kind):
        raise InvalidArgumentError(
            f"Cannot bitcast {source.dtype.name} of shape {list(source.shape)} to {type.name} of "
            f"shape {new_dims}: both must be numbers, and have the same size in bytes."
        )
    to.become(source.viewed_as(type, new_dims))
