"""Gradients as values: their zeros, and sums of dense and sparse ones."""

from __future__ import annotations

from typing import Any, TypeAlias

from headrace.composites.indexed_slices import IndexedSlices
from headrace.composites.tensor_list import shape_argument
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.spec import Spec
from headrace.core.tensor import EagerTensor, Tensor

# The gradient of a variable's handle is that of its value, and a list's is a list of gradients.
DIFFERENTIABLE = dtypes.INEXACT | {dtypes.resource, dtypes.variant}

Gradient: TypeAlias = Tensor | IndexedSlices

# A running sum. Slices are joined only when it is used, so that adding n of them takes linear time.
Total: TypeAlias = Tensor | list[IndexedSlices]


def differentiable(tensor: Tensor) -> bool:
    """Whether the tensor can have a gradient, judging also by what a handle or list holds."""
    if tensor.dtype.kind != "O" or tensor.dtype is dtypes.string:
        return tensor.dtype in DIFFERENTIABLE
    if type(tensor) is EagerTensor and not tensor._array.ndim:
        contents = getattr(tensor._array.item(), "contents", None)
    else:
        contents = tensor.spec.contents
    return tensor.dtype is dtypes.variant if contents is None else contents.dtype in DIFFERENTIABLE


def gradient_spec(tensor: Tensor) -> Spec:
    spec = tensor.spec
    if spec.dtype is dtypes.resource and spec.contents is not None:
        spec = spec.contents
    return Spec(spec.dtype, spec.dims, contents=spec.contents)


def filled(tensor: Tensor, value: int) -> Tensor:
    """A gradient for the tensor that is 0 or 1 everywhere."""
    spec = gradient_spec(tensor)
    if spec.dtype is dtypes.variant:
        return _zero_list(tensor)
    element = convert(value, spec.dtype)
    if spec.dims == ():
        return element
    if spec.shape.is_fully_defined():
        return OPS["Fill"](spec.shape.as_list(), element)
    measure = OPS["VariableShape" if tensor.dtype is dtypes.resource else "Shape"]
    return OPS["Fill"](measure(tensor), element)


def _zero_list(like: Tensor) -> Tensor:
    """Where the elements all have one known shape, this needs only the length of the list."""
    held = like.spec.contents
    if held is None or held.dtype is dtypes.variant or not held.shape.is_fully_defined():
        return OPS["ZerosLike"](like)
    shape, length = shape_argument(held.shape), OPS["TensorListLength"](like)
    return OPS["TensorListReserve"](shape, length, element_dtype=held.dtype)


def zeros(tensor: Tensor) -> Tensor:
    return filled(tensor, 0)


def or_zeros(grad: Gradient | None, tensor: Tensor) -> Tensor:
    """The tensor's gradient in dense form, with zeros for none."""
    return zeros(tensor) if grad is None else dense(grad)


def add(total: Total | None, part: Any) -> Total:
    """Adds a gradient or another total. Either may be changed in place if it is a list."""
    if isinstance(part, IndexedSlices):
        part = [part]
    if total is None:
        return part
    if isinstance(total, list):
        if isinstance(part, list):
            total += part
            return total
        total, part = part, total
    if isinstance(part, list):
        slices = _joined(part)
        return OPS["TensorScatterAdd"](total, OPS["ExpandDims"](slices.indices, -1), slices.values)
    if part.dtype is dtypes.variant:
        return OPS["AddN"]([total, part])
    return OPS["AddV2"](total, part)


def settled(total: Total | None) -> Gradient | None:
    return _joined(total) if isinstance(total, list) else total


def dense(value: Total | Gradient) -> Tensor:
    return convert(_joined(value) if isinstance(value, list) else value)


def _joined(parts: list[IndexedSlices]) -> IndexedSlices:
    if len(parts) == 1:
        return parts[0]
    indices = [convert(part.indices) for part in parts]
    if len({rows.dtype for rows in indices}) > 1:
        indices = [OPS["Cast"](rows, DstT=dtypes.int64) for rows in indices]
    values = OPS["ConcatV2"]([part.values for part in parts], 0)
    return IndexedSlices(values, OPS["ConcatV2"](indices, 0), parts[0].dense_shape)
