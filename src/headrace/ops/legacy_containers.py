"""The mutable stacks and tensor arrays of TensorFlow 1's loops, for imported graphs.

A tensor array's `flow` is a number that means nothing. Passing it along puts the ops in order.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import host_op
from headrace.core.shapes import TensorShape
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, dims_of
from headrace.core.tensor import boxed

Held = TypeVar("Held")


def _held(handle: Array, kind: type[Held]) -> Held:
    if handle.ndim or not isinstance(held := handle.item(), kind):
        raise InvalidArgumentError(f"An op on stacks or TensorArrays got the handle of {handle}.")
    return held


@host_op("StackV2(max_size: int32) -> handle: resource", stateful=True)
def stack(max_size: Array, *, elem_type: DType, stack_name: str = "") -> Array:
    """A new, empty stack. A negative max_size sets no limit."""
    return boxed((int(max_size), []))


@host_op("StackPushV2(handle: resource, elem: T) -> output: T", stateful=True)
def stack_push(handle: Array, elem: Array, *, swap_memory: bool = False) -> Array:
    limit, items = _held(handle, tuple)
    if len(items) == limit:
        raise InvalidArgumentError(f"StackPushV2 found the stack full, at {limit} elements.")
    items.append(elem)
    return elem


@host_op("StackPopV2(handle: resource) -> elem: elem_type", stateful=True)
def stack_pop(handle: Array, *, elem_type: DType) -> Array:
    if not (items := _held(handle, tuple)[1]):
        raise InvalidArgumentError("StackPopV2 found the stack empty.")
    return items.pop()


stack.shape(lambda max_size, **_: ())
stack_push.shape(lambda handle, elem, **_: elem.dims)


@dataclass
class _TensorArray:
    dtype: DType
    size: int
    element_shape: TensorShape
    grows: bool
    # The array of which this one sums the gradients.
    primal: _TensorArray | None = None
    items: dict[int, Array] = field(default_factory=dict)
    gradients: dict[str, _TensorArray] = field(default_factory=dict)

    def _check(self, index: int, may_grow: bool = False) -> None:
        if index < 0 or (index >= self.size and not may_grow):
            raise InvalidArgumentError(f"A TensorArray of size {self.size} has no index {index}.")

    def write(self, indices: Iterable[int], values: Iterable[Array]) -> None:
        for index, value in zip(indices, values, strict=True):
            self._check(index, self.grows)
            if not self.element_shape.is_compatible_with(value.shape):
                raise InvalidArgumentError(
                    f"A TensorArray of {self.element_shape} cannot hold the shape {value.shape}."
                )
            if index in self.items and self.primal is None:
                raise InvalidArgumentError(f"Index {index} of a TensorArray is written twice.")
            self.items[index] = self.items[index] + value if index in self.items else value
            self.size = max(self.size, index + 1)

    def read(self, index: int) -> Array:
        self._check(index)
        if index in self.items:
            return self.items[index]
        if self.primal is not None:
            return np.zeros_like(self.primal.read(index))
        return np.zeros(self.known_shape(), self.dtype.numpy)

    def known_shape(self, hint: TensorShape = TensorShape(None)) -> tuple[int, ...]:
        shape = self.element_shape.merge_with(hint)
        if not shape.is_fully_defined() and not self.items:
            raise InvalidArgumentError(
                f"A TensorArray was read before any write, and its element shape is {shape}."
            )
        return tuple(shape) if shape.is_fully_defined() else next(iter(self.items.values())).shape


@host_op("TensorArrayV3(size: int32) -> handle: resource, flow: float32", stateful=True)
def tensor_array(
    size: Array,
    *,
    dtype: DType,
    element_shape: TensorShape = TensorShape(None),
    dynamic_size: bool = False,
    clear_after_read: bool = True,
    identical_element_shapes: bool = False,
    tensor_array_name: str = "",
) -> tuple[Array, float]:
    """A new array of tensors, each of which may be written once."""
    return boxed(_TensorArray(dtype, int(size), element_shape, dynamic_size)), 0.0


@host_op(
    "TensorArrayGradV3(handle: resource, flow_in: float32)"
    " -> grad_handle: resource, flow_out: float32",
    stateful=True,
)
def tensor_array_grad(handle: Array, flow: Array, *, source: str) -> tuple[Array, Array]:
    """The array in which one differentiation, named `source`, sums this one's gradients."""
    primal = _held(handle, _TensorArray)
    fresh = _TensorArray(primal.dtype, primal.size, primal.element_shape, False, primal)
    return boxed(primal.gradients.setdefault(source, fresh)), flow


@host_op(
    "TensorArrayWriteV3(handle: resource, index: int32, value: T, flow_in: float32)"
    " -> flow_out: float32",
    stateful=True,
)
def tensor_array_write(handle: Array, index: Array, value: Array, flow: Array) -> Array:
    _held(handle, _TensorArray).write([int(index)], [value])
    return flow


@host_op(
    "TensorArrayScatterV3(handle: resource, indices: int32, value: T, flow_in: float32)"
    " -> flow_out: float32",
    stateful=True,
)
def tensor_array_scatter(handle: Array, indices: Array, value: Array, flow: Array) -> Array:
    if indices.shape != value.shape[:1]:
        raise InvalidArgumentError(
            f"TensorArrayScatterV3 needs a row per index, not {value.shape} for {indices.shape}."
        )
    _held(handle, _TensorArray).write(
        indices.tolist(), (value[row, ...] for row in range(len(value)))
    )
    return flow


@host_op(
    "TensorArraySplitV3(handle: resource, value: T, lengths: int64, flow_in: float32)"
    " -> flow_out: float32",
    stateful=True,
)
def tensor_array_split(handle: Array, value: Array, lengths: Array, flow: Array) -> Array:
    if (lengths.sum(),) != value.shape[:1]:
        raise InvalidArgumentError(
            f"TensorArraySplitV3 cannot split the shape {value.shape} into lengths {lengths}."
        )
    _held(handle, _TensorArray).write(range(len(lengths)), np.split(value, np.cumsum(lengths))[:-1])
    return flow


@host_op(
    "TensorArrayReadV3(handle: resource, index: int32, flow_in: float32) -> value: dtype",
    stateful=True,
)
def tensor_array_read(handle: Array, index: Array, flow: Array, *, dtype: DType) -> Array:
    return _held(handle, _TensorArray).read(int(index))


@host_op(
    "TensorArrayGatherV3(handle: resource, indices: int32, flow_in: float32) -> value: dtype",
    stateful=True,
)
def tensor_array_gather(
    handle: Array,
    indices: Array,
    flow: Array,
    *,
    dtype: DType,
    element_shape: TensorShape = TensorShape(None),
) -> Array:
    if not indices.size:
        return np.empty((0, *_held(handle, _TensorArray).known_shape(element_shape)), dtype.numpy)
    return np.stack(list(map(_held(handle, _TensorArray).read, indices.tolist())))


@tensor_array_gather.shape
def _gather_shape(
    handle: Spec, indices: Spec, flow: Spec, *, dtype: DType, element_shape: TensorShape
) -> Dims | None:
    count, element = indices.ranked(1, "TensorArrayGatherV3's indices"), dims_of(element_shape)
    return None if element is None else (*count, *element)


@host_op(
    "TensorArrayConcatV3(handle: resource, flow_in: float32) -> value: dtype, lengths: int64",
    stateful=True,
)
def tensor_array_concat(
    handle: Array,
    flow: Array,
    *,
    dtype: DType,
    element_shape_except0: TensorShape = TensorShape(None),
) -> tuple[Array, list[int]]:
    parts = list(map(_held(handle, _TensorArray).read, range(_held(handle, _TensorArray).size)))
    joined = np.concatenate(parts) if parts else np.empty((0, *element_shape_except0), dtype.numpy)
    return joined, list(map(len, parts))


@host_op("TensorArraySizeV3(handle: resource, flow_in: float32) -> size: int32", stateful=True)
def tensor_array_size(handle: Array, flow: Array) -> int:
    return _held(handle, _TensorArray).size


@host_op("TensorArrayCloseV3(handle: resource)", stateful=True)
def tensor_array_close(handle: Array) -> None:
    _held(handle, _TensorArray).items.clear()


for _op in (tensor_array, tensor_array_grad):
    _op.shape(lambda *inputs, **attrs: ((), ()))
for _op in (tensor_array_write, tensor_array_scatter, tensor_array_split, tensor_array_size):
    _op.shape(lambda *inputs: ())
tensor_array_concat.shape(lambda *inputs, **attrs: (None, (UNKNOWN,)))
