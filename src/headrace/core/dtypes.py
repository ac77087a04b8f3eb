"""Element types, and the sets of them that ops accept."""

from __future__ import annotations

import builtins
from functools import cached_property
from typing import Any

import numpy as np

_BY_KEY: dict[Any, DType] = {}


class DType:
    """The type of a tensor's elements. There is one instance of each, so `is` compares them."""

    name: str
    as_datatype_enum: int
    size: int
    kind: str

    def __new__(cls, type_enum: int) -> DType:
        return as_dtype(type_enum)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The dtype of the arrays that hold such elements."""
        if self in _NOT_NUMPYS:
            import ml_dtypes

            return np.dtype(getattr(ml_dtypes, self.name))
        if self.is_quantized:
            raise NotImplementedError(f"Tensors of {self.name} are not implemented.")
        return np.dtype(object if self.kind == "O" else self.name)

    @property
    def as_numpy_dtype(self) -> Any:
        return object if self.kind == "O" else self.numpy.type

    @property
    def base_dtype(self) -> DType:
        return self

    @property
    def real_dtype(self) -> DType:
        return {complex64: float32, complex128: float64}.get(self, self)

    @property
    def is_bool(self) -> builtins.bool:
        return self.kind == "b"

    @property
    def is_integer(self) -> builtins.bool:
        return self.kind in "iu"

    @property
    def is_unsigned(self) -> builtins.bool:
        return self.kind == "u"

    @property
    def is_floating(self) -> builtins.bool:
        return self.kind == "f"

    @property
    def is_complex(self) -> builtins.bool:
        return self.kind == "c"

    @property
    def is_numeric(self) -> builtins.bool:
        return self.kind in "iufc"

    @property
    def is_quantized(self) -> builtins.bool:
        return self.kind == "q"

    @property
    def is_numpy_compatible(self) -> builtins.bool:
        return self not in (resource, variant)

    @property
    def min(self) -> Any:
        return self._range().min

    @property
    def max(self) -> Any:
        return self._range().max

    @property
    def limits(self) -> tuple[Any, Any]:
        """The range of image intensities in this type."""
        return 0, self.max if self.is_integer else 1

    def _range(self) -> Any:
        if self in _NOT_NUMPYS:
            import ml_dtypes

            return ml_dtypes.finfo(self.numpy)
        if self.kind not in "iuf":
            raise TypeError(f"{self.name} has no smallest or largest value.")
        return np.finfo(self.numpy) if self.is_floating else np.iinfo(self.numpy)

    def is_compatible_with(self, other: Any) -> builtins.bool:
        return self is as_dtype(other)

    def __eq__(self, other: object) -> builtins.bool:
        if type(other) is DType:
            return self is other
        try:
            return self is as_dtype(other)
        except TypeError:
            return False

    # Dispatch looks dtypes up on every op, and this hash does not enter the interpreter.
    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"


def as_dtype(type_value: Any) -> DType:
    """The DType for a DType, a name, a DataType number, or a NumPy or Python type."""
    if type(type_value) is DType:
        return type_value
    try:
        return _BY_KEY[type_value]
    except (KeyError, TypeError):
        pass
    described = getattr(type_value, "dtype", None)
    if isinstance(described, np.dtype | DType):
        return as_dtype(described)
    if isinstance(type_value, np.dtype | type):
        held = np.dtype(type_value)
        if held.kind in "SUT" or type_value is np.object_ or type_value is np.dtype(object):
            return string
        if held.name in _BY_KEY:
            return _BY_KEY.setdefault(type_value, _BY_KEY[held.name])
    raise TypeError(f"{type_value!r} does not name a TensorFlow dtype.")


def _define(name: str, number: int, kind: str, size: int, *aliases: Any) -> DType:
    dtype = object.__new__(DType)
    dtype.name, dtype.as_datatype_enum, dtype.kind, dtype.size = name, number, kind, size
    _BY_KEY.update(dict.fromkeys((name, number, *aliases), dtype))
    return dtype


float32 = _define("float32", 1, "f", 4, "float", float)
float64 = _define("float64", 2, "f", 8, "double")
int32 = _define("int32", 3, "i", 4)
uint8 = _define("uint8", 4, "u", 1)
int16 = _define("int16", 5, "i", 2)
int8 = _define("int8", 6, "i", 1)
string = _define("string", 7, "O", 0, object)
complex64 = _define("complex64", 8, "c", 8)
int64 = _define("int64", 9, "i", 8)
bool = _define("bool", 10, "b", 1)
bfloat16 = _define("bfloat16", 14, "f", 2)
uint16 = _define("uint16", 17, "u", 2)
complex128 = _define("complex128", 18, "c", 16)
float16 = _define("float16", 19, "f", 2, "half")
resource = _define("resource", 20, "O", 1)
variant = _define("variant", 21, "O", 1)
uint32 = _define("uint32", 22, "u", 4)
uint64 = _define("uint64", 23, "u", 8)
float8_e5m2 = _define("float8_e5m2", 24, "f", 1)
float8_e4m3fn = _define("float8_e4m3fn", 25, "f", 1)
# Programs compare dtypes with these, but no op takes them.
qint8 = _define("qint8", 11, "q", 1)
quint8 = _define("quint8", 12, "q", 1)
qint32 = _define("qint32", 13, "q", 4)
qint16 = _define("qint16", 15, "q", 2)
quint16 = _define("quint16", 16, "q", 2)

BOOL = frozenset({bool})
STRING = frozenset({string})
INDEX = frozenset({int32, int64})
SIGNED = INDEX | {int8, int16}
UNSIGNED = frozenset({uint8, uint16, uint32, uint64})
INTEGERS = SIGNED | UNSIGNED
HALVES = frozenset({float16, bfloat16})
FLOATS = HALVES | {float32, float64}
COMPLEX = frozenset({complex64, complex128})
INEXACT = FLOATS | COMPLEX
REALS = INTEGERS | FLOATS
NUMBERS = REALS | COMPLEX
# These can be stored, moved and cast, but there is no arithmetic on them.
FLOAT8 = frozenset({float8_e5m2, float8_e4m3fn})
ALL = NUMBERS | FLOAT8 | BOOL | STRING | {resource, variant}

_NOT_NUMPYS = FLOAT8 | {bfloat16}
