"""TensorArray: a Python list when eager, and a TensorList in a graph."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from headrace.composites import tensor_list as lists
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import InvalidArgumentError, OutOfRangeError, UnimplementedError
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.spec import Spec
from headrace.core.tensor import EagerTensor, Tensor, executing_eagerly
from headrace.core.type_spec import CompositeTensor, TensorSpec, TypeSpec


class TensorArray(CompositeTensor):
    """An array of tensors of one dtype, for collecting values in a loop.

    Methods that write return the array that has the change: `array = array.write(i, x)`. One that
    was made eagerly also changes in place.
    """

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: Any = None,
        flow: Any = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        if handle is not None:
            raise UnimplementedError("A TensorArray from a TensorFlow 1 handle is not implemented.")
        if (size is None) == (flow is None):
            raise ValueError("A TensorArray needs either a size or a flow.")
        self._dtype, self._dynamic_size = as_dtype(dtype), dynamic_size
        self._clear_after_read = clear_after_read is None or clear_after_read
        self._shape = TensorShape(element_shape)
        self._infer_shape = infer_shape or element_shape is not None
        self._size: int | None = None
        # Exactly one of these holds the elements.
        self._items: list[Tensor | None] | None = None
        self._flow: Any = flow
        self._cleared: set[int] = set()
        if flow is not None:
            if not isinstance(flow, Tensor) or flow.dtype is not dtypes.variant:
                raise TypeError(f"The flow of a TensorArray is a variant tensor, not {flow!r}.")
        elif executing_eagerly():
            self._items = [None] * operator.index(size)
        else:
            size = _as_index(size)
            if not dynamic_size and size.spec.constant is not None and size.shape.rank == 0:
                self._size = int(size.settled_spec.constant)
            self._flow = self._reserve(size, name or tensor_array_name or "TensorArrayV2")

    @property
    def dtype(self) -> DType:
        """The dtype of the elements."""
        return self._dtype

    @property
    def dynamic_size(self) -> bool | None:
        """Whether writing past the end lengthens the array."""
        return self._dynamic_size

    @property
    def handle(self) -> None:
        """None: only TensorFlow 1's arrays were resources."""
        return None

    @property
    def element_shape(self) -> TensorShape:
        """What is known of the shape of every element."""
        held = None if self._flow is None or not self._infer_shape else self._flow.spec.contents
        return self._shape if held is None else self._shape.merge_with(held.shape)

    @property
    def flow(self) -> Tensor:
        """The variant tensor that holds the elements."""
        if self._items is None:
            return self._flow
        flow = self._reserve(len(self._items))
        for index, item in enumerate(self._items):
            flow = flow if item is None else lists.tensor_list_set_item(flow, index, item)
        return flow

    def _reserve(self, size: Any, name: str | None = None) -> Tensor:
        shape = lists.shape_argument(self._shape)
        return lists.tensor_list_reserve(shape, size, element_dtype=self._dtype, name=name)

    @property
    def _eager_items(self) -> list[Tensor | None] | None:
        return self._items if executing_eagerly() else None

    def _shape_with(self, written: TensorShape) -> TensorShape:
        """The element shape once an element of this shape has been written."""
        shape = self.element_shape
        if not shape.is_compatible_with(written):
            raise ValueError(
                f"The elements of this TensorArray have shape {shape}, so it cannot take one of "
                f"shape {written}. Pass infer_shape=False to let shapes differ."
            )
        return shape.merge_with(written) if self._infer_shape else shape

    def _with_flow(self, flow: Tensor, shape: TensorShape) -> TensorArray:
        if not self._infer_shape and not isinstance(flow, EagerTensor):
            # A loop's later passes may write other shapes than the pass that is traced.
            flow.spec = replace(flow.spec, contents=Spec.of(self._dtype, shape))
        array = copy.copy(self)
        array._items, array._flow, array._shape = None, flow, shape
        return array

    def _as_value(self, value: Any) -> Tensor:
        tensor = convert(value, hint=self._dtype)
        if tensor.dtype is self._dtype:
            return tensor
        raise InvalidArgumentError(
            f"A TensorArray of {self._dtype.name} cannot take {tensor.dtype.name}."
        )

    def _read_arguments(self, name: str | None) -> dict[str, Any]:
        return {"element_dtype": self._dtype, "name": name}

    def size(self, name: str | None = None) -> Tensor:
        """The number of elements."""
        size = self._size if self._items is None else len(self._items)
        return lists.tensor_list_length(self._flow, name=name) if size is None else convert(size)

    def read(self, index: Any, name: str | None = None) -> Tensor:
        """The element at an index: zeros if it has not been written."""
        if (items := self._eager_items) is None:
            shape = lists.shape_argument(self.element_shape)
            options = self._read_arguments(name)
            return lists.tensor_list_get_item(self.flow, _as_index(index), shape, **options)
        index = _checked_index(index, len(items))
        if index in self._cleared:
            raise InvalidArgumentError(
                f"Element {index} of this TensorArray was cleared when it was first read. "
                "Pass clear_after_read=False to read it again."
            )
        item = self._item_or_zeros(items[index])
        if self._clear_after_read:
            items[index] = None
            self._cleared.add(index)
        return item

    def _item_or_zeros(self, item: Tensor | None) -> Tensor:
        if item is not None:
            return item
        zero = b"" if self._dtype is dtypes.string else 0
        return EagerTensor(np.full(self._shape.as_list(), zero, self._dtype.numpy), self._dtype)

    def write(self, index: Any, value: Any, name: str | None = None) -> TensorArray:
        """The array with one element set."""
        value = self._as_value(value)
        shape = self._shape_with(value.shape)
        if (items := self._eager_items) is None:
            flow = lists.tensor_list_set_item(
                self.flow,
                _as_index(index),
                value,
                resize_if_index_out_of_bounds=bool(self._dynamic_size),
                name=name,
            )
            return self._with_flow(flow, shape)
        index = _checked_index(index, np.inf if self._dynamic_size else len(items))
        items += [None] * (index + 1 - len(items))
        items[index], self._shape = value, shape
        self._cleared.discard(index)
        return self

    def stack(self, name: str | None = None) -> Tensor:
        """The elements along a new first axis."""
        if (items := self._eager_items) is not None:
            return self._pack(items, name)
        shape, options = lists.shape_argument(self.element_shape), self._read_arguments(name)
        count = -1 if self._size is None else self._size
        return lists.tensor_list_stack(self.flow, shape, num_elements=count, **options)

    def _pack(self, items: Iterable[Tensor | None], name: str | None) -> Tensor:
        if tensors := list(map(self._item_or_zeros, items)):
            return OPS["Pack"](tensors, name=name)
        sizes = self._shape if self._shape.is_fully_defined() else ()
        return EagerTensor(np.empty((0, *sizes), self._dtype.numpy), self._dtype)

    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        """The elements at these indices, stacked."""
        indices = _as_index(indices)
        if (items := self._eager_items) is not None:
            return self._pack([items[_checked_index(i, len(items))] for i in indices.numpy()], name)
        shape = lists.shape_argument(self.element_shape)
        return lists.tensor_list_gather(self.flow, indices, shape, **self._read_arguments(name))

    def concat(self, name: str | None = None) -> Tensor:
        """The elements joined along their first axis."""
        if items := self._eager_items:
            tensors = list(map(self._item_or_zeros, items))
            return OPS["ConcatV2"](tensors, 0, name=name) if len(tensors) > 1 else tensors[0]
        shape, leading = lists.shape_argument(self.element_shape), np.empty(0, np.int64)
        return lists.tensor_list_concat(self.flow, shape, leading, **self._read_arguments(name))[0]

    def unstack(self, value: Any, name: str | None = None) -> TensorArray:
        """The array whose elements are the rows of a tensor."""
        value = self._as_value(value)
        shape = self._shape_with(value.shape.with_rank_at_least(1)[1:])
        if (items := self._eager_items) is None:
            flow = lists.tensor_list_from_tensor(value, lists.shape_argument(shape), name=name)
            array = self._with_flow(flow, shape)
            array._size = None if self._dynamic_size else value.shape[0] or self._size
            return array
        if len(value) > len(items) and not self._dynamic_size:
            raise ValueError(f"A TensorArray of size {len(items)} cannot take {len(value)} rows.")
        return self._refilled(_rows(value, name), shape)

    def _refilled(self, items: Iterable[Tensor], shape: TensorShape) -> TensorArray:
        self._items, self._shape, self._cleared = list(items), shape, set()
        return self

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> TensorArray:
        """The array with row i of the value at indices[i]."""
        indices, value = _as_index(indices), self._as_value(value)
        shape = self._shape_with(value.shape.with_rank_at_least(1)[1:])
        if self._eager_items is None:
            flow = lists.tensor_list_scatter_into_existing_list(
                self.flow, value, indices, name=name
            )
            return self._with_flow(flow, shape)
        for index, row in zip(indices.numpy(), _rows(value, name), strict=True):
            self.write(index, row)
        return self

    def split(self, value: Any, lengths: Any, name: str | None = None) -> TensorArray:
        """The array whose element i is the next lengths[i] rows of the value."""
        value, lengths = self._as_value(value), _as_index(lengths, dtypes.int64)
        if lengths.shape.rank not in (1, None):
            error = InvalidArgumentError if executing_eagerly() else ValueError
            raise error(f"The lengths must be a vector, but have shape {lengths.shape}.")
        distinct = set(lengths.spec.ints() or ())
        rows = distinct.pop() if len(distinct) == 1 else None
        shape = self._shape_with(TensorShape([rows]) + value.shape[1:])
        if (items := self._eager_items) is None:
            flow = lists.tensor_list_split(value, lists.shape_argument(shape), lengths, name=name)
            array = self._with_flow(flow, shape)
            array._size = None if self._dynamic_size else lengths.shape[0]
            return array
        if len(lengths) != len(items) and not self._dynamic_size:
            raise InvalidArgumentError(
                f"A TensorArray of size {len(items)} cannot take {len(lengths)} pieces."
            )
        return self._refilled(OPS["SplitV"](value, lengths, 0, num_split=len(lengths)), shape)

    def identity(self) -> TensorArray:
        """An array with the same elements."""
        if self._items is not None:
            return self
        return self._with_flow(OPS["Identity"](self._flow), self._shape)

    def close(self, name: str | None = None) -> None:
        """Lets go of the elements of an eager array. A graph frees its lists by itself."""
        if self._eager_items is not None:
            self._refilled([], self._shape)

    def grad(self, source: str, flow: Any = None, name: str | None = None) -> TensorArray:
        """Not available, as in TensorFlow 2: gradients pass through the array's own methods."""
        raise NotImplementedError("TensorArray.grad belongs to TensorFlow 1. Use a GradientTape.")

    @property
    def _type_spec(self) -> TensorArraySpec:
        options = bool(self._dynamic_size), self._infer_shape
        return TensorArraySpec(self.element_shape, self._dtype, *options)

    def sized_spec(self) -> TensorArraySpec:
        """The spec, with the static size too, which branches and loops keep and calls do not."""
        spec = self._type_spec
        spec._size = self._size
        return spec


def _as_index(value: Any, dtype: DType = dtypes.int32) -> Any:
    tensor = convert(value, hint=dtype)
    if not tensor.dtype.is_integer:
        raise TypeError(f"A TensorArray's sizes and indices are integers, not {tensor.dtype.name}.")
    return tensor if tensor.dtype is dtype else OPS["Cast"](tensor, DstT=dtype)


def _checked_index(index: Any, size: float) -> int:
    if not 0 <= (index := int(index)) < size:
        raise OutOfRangeError(f"The index {index} is outside a TensorArray of size {size}.")
    return index


def _rows(value: Tensor, name: str | None) -> list[Tensor]:
    return OPS["Unpack"](value, num=len(value), name=name)


class TensorArraySpec(TypeSpec):
    """Describes TensorArrays."""

    def __init__(
        self,
        element_shape: Any = None,
        dtype: Any = dtypes.float32,
        dynamic_size: bool = False,
        infer_shape: bool = True,
    ) -> None:
        self._element_shape, self._dtype = TensorShape(element_shape), as_dtype(dtype)
        self._dynamic_size, self._infer_shape = dynamic_size, infer_shape
        self._size: int | None = None

    @staticmethod
    def from_value(value: TensorArray) -> TensorArraySpec:
        """The spec of an array."""
        if not isinstance(value, TensorArray):
            raise TypeError(f"from_value needs a TensorArray, but was given {value!r:.80}.")
        return value._type_spec

    @property
    def value_type(self) -> type:
        return TensorArray

    @property
    def _component_specs(self) -> list[TensorSpec]:
        return [TensorSpec([], dtypes.variant)]

    def _to_components(self, value: TensorArray) -> list[Tensor]:
        return [value.flow]

    def _from_components(self, components: list[Tensor]) -> TensorArray:
        # A nest may be packed with things other than tensors, so the flow goes in unchecked.
        array = TensorArray.__new__(TensorArray)
        array._dtype, array._shape, array._size = self._dtype, self._element_shape, self._size
        array._dynamic_size, array._infer_shape = self._dynamic_size, self._infer_shape
        array._items, array._flow = None, components[0]
        return array

    def _serialize(self) -> tuple[TensorShape, DType, bool, bool]:
        return self._element_shape, self._dtype, self._dynamic_size, self._infer_shape

    def most_specific_common_supertype(self, others: Iterable[Any]) -> TensorArraySpec | None:
        specs = [self, *others]
        if any(type(s) is not TensorArraySpec or s._dtype is not self._dtype for s in specs):
            return None
        common = TensorArraySpec(
            self._element_shape.most_specific_common_supertype(s._element_shape for s in specs),
            self._dtype,
            any(spec._dynamic_size for spec in specs),
            all(spec._infer_shape for spec in specs),
        )
        common._size = self._size if all(spec._size == self._size for spec in specs) else None
        return common
