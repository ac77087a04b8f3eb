"""tf.experimental.numpy: a part of NumPy's API on tensors, which traces and differentiates."""

import numpy as _np
from numpy import (
    bool_,
    complex64,
    complex128,
    e,
    float16,
    float32,
    float64,
    iinfo,
    inexact,
    inf,
    int8,
    int16,
    int32,
    int64,
    int_,
    newaxis,
    object_,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)

from headrace.api.experimental.numpy import (
    _behavior,
    _creation,
    _pointwise,
    _reducing,
    _shaping,
    _types,
    random,
)
from headrace.api.experimental.numpy._behavior import *  # noqa: F403
from headrace.api.experimental.numpy._creation import *  # noqa: F403
from headrace.api.experimental.numpy._pointwise import *  # noqa: F403
from headrace.api.experimental.numpy._reducing import *  # noqa: F403
from headrace.api.experimental.numpy._shaping import *  # noqa: F403
from headrace.api.experimental.numpy._types import *  # noqa: F403
from headrace.core.tensor import Tensor

ndarray = Tensor
complex_, float_, string_, unicode_ = complex128, float64, _np.bytes_, _np.str_

__all__ = [
    "bool_",
    "complex64",
    "complex128",
    "complex_",
    "e",
    "float16",
    "float32",
    "float64",
    "float_",
    "iinfo",
    "inexact",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "int_",
    "ndarray",
    "newaxis",
    "object_",
    "pi",
    "random",
    "string_",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unicode_",
]
__all__ += _behavior.__all__
__all__ += _creation.__all__
__all__ += _pointwise.__all__
__all__ += _reducing.__all__
__all__ += _shaping.__all__
__all__ += _types.__all__
