"""Dtypes, and the classes that describe tensors."""

from headrace.core.dtypes import (
    DType,
    as_dtype,
    bfloat16,
    bool,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    qint8,
    qint16,
    qint32,
    quint8,
    quint16,
    resource,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
    variant,
)
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.core.type_spec import TensorSpec, TypeSpec, type_spec_from_value

__all__ = [
    "DType",
    "Tensor",
    "TensorShape",
    "TensorSpec",
    "TypeSpec",
    "as_dtype",
    "bfloat16",
    "bool",
    "complex64",
    "complex128",
    "double",
    "float16",
    "float32",
    "float64",
    "half",
    "int8",
    "int16",
    "int32",
    "int64",
    "newaxis",
    "qint8",
    "qint16",
    "qint32",
    "quint8",
    "quint16",
    "resource",
    "string",
    "type_spec_from_value",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "variant",
]

double = float64
half = float16
newaxis = None
