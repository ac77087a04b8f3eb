"""Ops that make, describe or rearrange tensors without computing on their elements."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import ALL, INDEX, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import NEVER, core_op, host_op
from headrace.core.shapes import TensorShape
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, dims_of
from headrace.core.tensor import Tensor, spec_of


@core_op("Const() -> output: dtype")
def const(*, value: Array, dtype: DType) -> Array:
    """A value that is part of the graph."""
    return value


@const.shape
def _const_shape(*, value: Array, dtype: DType) -> Spec:
    return spec_of(value, dtype)


@host_op("Placeholder() -> output: dtype")
def placeholder(*, dtype: DType, shape: TensorShape = TensorShape(None)) -> Array:
    """An input of a graph."""
    raise InvalidArgumentError(f"A placeholder of dtype {dtype.name} and shape {shape} is unfed.")


@placeholder.shape
def _placeholder_shape(*, dtype: DType, shape: TensorShape) -> Dims | None:
    return dims_of(shape)


@core_op("Identity(input: T) -> output: T", T=ALL, compiled_from=NEVER)
def identity(x: Array) -> Array:
    return x


@core_op("StopGradient(input: T) -> output: T", T=ALL, compiled_from=NEVER)
def stop_gradient(x: Array) -> Array:
    return x


identity.shape(replace)
stop_gradient.without_gradient().shape(replace)


@identity.gradient("input")
def _identity_gradient(grad: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return grad


@core_op("Shape(input: T) -> output: out_type", T=ALL, out_type=INDEX, compiled_from=NEVER)
def shape(x: Array, *, out_type: DType = dtypes.int32) -> Array:
    return np.array(x.shape, out_type.numpy)


@shape.without_gradient().shape
def _shape_shape(x: Spec, *, out_type: DType) -> Spec | Dims:
    return (UNKNOWN,) if x.dims is None else Spec.holding(out_type, x.dims)
