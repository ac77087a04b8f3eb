"""Dtypes, shapes and arrays, to and from their protobuf forms."""

from __future__ import annotations

import math
from itertools import accumulate, pairwise

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType, as_dtype
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array
from headrace.formats.protos import Message, message_class
from headrace.formats.schemas.graph import REF_OFFSET
from headrace.formats.table import read_varints

TensorProto = message_class("graph", "TensorProto")
TensorShapeProto = message_class("graph", "TensorShapeProto")

# The field that lists a dtype's elements. Halves are listed as bits, complex numbers as pairs.
_FIELDS = {
    **dict.fromkeys(dtypes.INTEGERS, "int_val"),
    **dict.fromkeys(dtypes.HALVES, "half_val"),
    dtypes.float32: "float_val",
    dtypes.float64: "double_val",
    dtypes.int64: "int64_val",
    dtypes.uint32: "uint32_val",
    dtypes.uint64: "uint64_val",
    dtypes.complex64: "scomplex_val",
    dtypes.complex128: "dcomplex_val",
    dtypes.bool: "bool_val",
    dtypes.string: "string_val",
}


def decode_dtype(number: int) -> DType:
    """The dtype of a DataType number. A reference type gives the type that it refers to."""
    return as_dtype(number - REF_OFFSET if number > REF_OFFSET else number)


def encode_shape(shape: TensorShape) -> Message:
    if shape.rank is None:
        return TensorShapeProto(unknown_rank=True)
    return TensorShapeProto(dim=[{"size": -1 if size is None else size} for size in shape])


def encode_tensor(array: Array, dtype: DType, shape: TensorShape | None = None) -> Message:
    """A TensorProto. If `shape` has more elements than the array, the last one fills the rest."""
    shape = TensorShape(array.shape) if shape is None else shape
    proto = TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=encode_shape(shape))
    if dtype.is_numeric and 1 < array.size == shape.num_elements():
        proto.tensor_content = array.tobytes()
    else:
        list_elements(proto, array, dtype)
    return proto


def list_elements(proto: Message, array: Array, dtype: DType) -> None:
    """Puts the elements in the field of a TensorProto that lists those of their dtype."""
    getattr(proto, _field(dtype)).extend(array.ravel().view(_listed_as(dtype)).tolist())


def pack_tensor(array: Array) -> Message:
    """A TensorProto in which numbers are raw bytes however few they are, as ops write them."""
    dtype = as_dtype(array.dtype)
    if dtype is dtypes.string:
        return encode_tensor(array, dtype)
    proto = TensorProto(dtype=dtype.as_datatype_enum, tensor_content=array.tobytes())
    proto.tensor_shape.SetInParent()
    for size in array.shape:
        proto.tensor_shape.dim.add(size=size)
    return proto


def decode_tensor(proto: Message) -> Array:
    """The array of a TensorProto. Raises ValueError if its contents do not fit its shape."""
    elements, shape = stored_elements(proto)
    count = math.prod(shape)
    if len(elements) == count:
        return elements.reshape(shape)
    array = np.full(count, elements[-1], elements.dtype)
    array[: len(elements)] = elements
    return array.reshape(shape)


def stored_elements(proto: Message) -> tuple[Array, list[int]]:
    """The first elements of a TensorProto, of which the last fills the rest, and its shape."""
    dtype = decode_dtype(proto.dtype)
    field, shape = _field(dtype), [dim.size for dim in proto.tensor_shape.dim]
    if proto.tensor_shape.unknown_rank or min(shape, default=0) < 0:
        raise ValueError(f"A tensor's shape must be fully known, but this one is {shape}.")
    count = math.prod(shape)
    if content := proto.tensor_content:
        if dtype is dtypes.string:
            return _packed_strings(content, count), shape
        if len(content) != count * dtype.size:
            raise ValueError(
                f"{len(content)} bytes are not a {dtype.name} tensor of shape {shape}."
            )
        if dtype.is_bool:
            return np.frombuffer(content, np.uint8) != 0, shape
        return np.frombuffer(content, dtype.numpy).copy(), shape
    listed = list(getattr(proto, field))
    wide = np.array(listed, np.int64 if field in ("int_val", "half_val") else _listed_as(dtype))
    elements = wide.astype(_listed_as(dtype)).view(dtype.numpy)
    if len(elements) > count:
        raise ValueError(f"{len(elements)} values are too many for a tensor of shape {shape}.")
    if count and not listed:
        elements = np.array([b"" if dtype is dtypes.string else 0], dtype.numpy)
    return elements, shape


def _packed_strings(content: bytes, count: int) -> Array:
    """All the lengths come first, and then all the strings."""
    lengths, start = read_varints(content, 0, count)
    if start + sum(lengths) != len(content):
        raise ValueError(f"{len(content)} bytes are not {count} strings.")
    bounds = pairwise(accumulate(lengths, initial=start))
    return np.array([content[begin:end] for begin, end in bounds], object)


def _field(dtype: DType) -> str:
    if dtype not in _FIELDS:
        raise TypeError(f"A tensor of dtype {dtype.name} has no serialised form.")
    return _FIELDS[dtype]


def _listed_as(dtype: DType) -> np.dtype[np.generic]:
    return np.dtype(np.uint16) if dtype in dtypes.HALVES else dtype.real_dtype.numpy
