"""Reads and assignments only move values about. A region writes each variable once, at its end."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from headrace.compiler.lowering.context import handles
from headrace.compiler.values import NATIVE_DTYPES, Handle, UnsupportedError, Value, Variable
from headrace.core.dtypes import DType
from headrace.core.errors import FailedPreconditionError
from headrace.core.spec import merge_dims
from headrace.core.tensor import Tensor

if TYPE_CHECKING:
    from headrace.compiler.specialise import Specialiser


def _variable(handle: Tensor, dtype: DType) -> Variable:
    if not isinstance(handle, Handle) or handle.variable.contents.dtype is not dtype:
        raise UnsupportedError(f"it is not given a {dtype.name} variable")
    if dtype not in NATIVE_DTYPES:
        raise UnsupportedError(f"it works on {dtype.name}")
    return handle.variable


@handles("ReadVariableOp")
def _read(region: Specialiser, handle: Tensor, *, dtype: DType) -> Value:
    value = region.value_of(_variable(handle, dtype))
    if value is None:
        raise FailedPreconditionError("A variable is read before it is initialised.")
    return value


@handles("AssignVariableOp")
def _assign(region: Specialiser, handle: Tensor, value: Value, **_: Any) -> None:
    variable = _variable(handle, value.dtype)
    merge_dims(variable.contents.dims, value.sizes, "A variable and its new value")
    region.scope.assigned[variable] = value
