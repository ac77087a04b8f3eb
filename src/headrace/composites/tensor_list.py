"""The TensorList ops: lists of tensors as the immutable values of scalar variant tensors.

An `element_shape` input is a vector with -1 for each open size, or the scalar -1 for an open rank.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from headrace.composites.list_value import TensorList, Unwritten, common_contents, common_spec
from headrace.core import dtypes
from headrace.core.dtypes import ALL, INDEX, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import host_op
from headrace.core.shapes import TensorShape
from headrace.core.spec import UNKNOWN, Array, Dim, Dims, Spec, dims_of, merge_dims
from headrace.core.tensor import boxed

_ANY_SHAPE = TensorShape(None)


def shape_argument(shape: TensorShape) -> Array:
    """A static shape in the form of an `element_shape` input."""
    sizes = -1 if shape.rank is None else [-1 if size is None else size for size in shape]
    return np.array(sizes, np.int32)


def _declared_shape(element_shape: Array) -> TensorShape:
    if element_shape.ndim == 0:
        return _ANY_SHAPE
    return TensorShape.of(tuple(None if size < 0 else size for size in element_shape.tolist()))


def _declared_dims(element_shape: Spec) -> Dims | None:
    sizes = element_shape.sizes()
    if element_shape.rank is None or sizes is None:
        return None
    if element_shape.rank > 1 or any(size < -1 for size in sizes):
        raise InvalidArgumentError(f"{element_shape.value} is not the shape of a list's elements.")
    if element_shape.rank == 0:
        if sizes[0] >= 0:
            raise InvalidArgumentError(f"A scalar element shape must be -1, not {sizes[0]}.")
        return None
    return tuple(UNKNOWN if size == -1 else size for size in sizes)


def _list_of(contents: Spec | None) -> Spec:
    return Spec(dtypes.variant, (), contents=contents)


def _contents(handle: Spec, dtype: DType) -> Spec:
    """What a list holds, which must have this dtype."""
    handle.ranked(0, "A list's handle")
    if handle.contents is not None and handle.contents.dtype is not dtype:
        raise InvalidArgumentError(
            f"This list holds {handle.contents.dtype.name}, but was used with {dtype.name}."
        )
    return handle.contents or Spec(dtype, None)


def _element(handle: Spec, element_shape: Spec, dtype: DType) -> Spec:
    """What reading from a list gives."""
    held = _contents(handle, dtype)
    what = "A list's elements and those asked of it"
    return Spec(
        dtype, merge_dims(held.dims, _declared_dims(element_shape), what), None, held.contents
    )


def _after_writing(held: Spec, item: Spec) -> Spec:
    dims = item.dims
    if isinstance(held, Unwritten):
        dims = merge_dims(held.dims, dims, "A list's elements and one written to it")
    return _list_of(common_spec(held, Spec(item.dtype, dims, contents=item.contents)))


def _row(tensor: Spec) -> Spec:
    dims = tensor.ranked_at_least(1, "A tensor that is split into a list")
    return Spec(tensor.dtype, None if dims is None else dims[1:])


def _stacked_dims(length: Dim, element: Spec) -> Spec:
    return Spec(element.dtype, None if element.dims is None else (length, *element.dims))


def _unboxed(handle: Array) -> TensorList:
    if handle.ndim or not isinstance(value := handle[()], TensorList):
        raise InvalidArgumentError(f"A list of tensors is needed, but this is {handle!r:.80}.")
    return value


def _count(size: Array, what: str) -> int:
    if size.ndim or size < 0:
        raise InvalidArgumentError(f"{what} must be a scalar of 0 or more, but is {size}.")
    return int(size)


def _index(index: Array, length: float) -> int:
    if index.size != 1 or not 0 <= (position := index.item()) < length:
        raise InvalidArgumentError(f"The index {index} is outside a list of length {length}.")
    return position


def _zeros(value: TensorList, element_shape: Array) -> Array:
    """What stands for an unset element."""
    shape = value.element_shape.merge_with(_declared_shape(element_shape))
    if not shape.is_fully_defined():
        shape = shape.merge_with(value.contents.shape)
    if not shape.is_fully_defined() or value.element_dtype is dtypes.variant:
        raise InvalidArgumentError(
            f"An element that was never written reads as zeros, but their shape {shape} is not "
            "fully known. Give the list or TensorArray an element_shape."
        )
    dtype = value.element_dtype
    return np.full(tuple(shape), b"" if dtype is dtypes.string else 0, dtype.numpy)


def _read(value: TensorList, index: int, element_shape: Array) -> Array:
    item = value.item(index)
    return _zeros(value, element_shape) if item is None else item


def _stack(value: TensorList, items: Sequence[Array | None], element_shape: Array) -> Array:
    if not items:
        return _zeros(value, element_shape)[np.newaxis][:0]
    shapes = {item.shape for item in items if item is not None}
    if len(shapes) > 1:
        listed = " and ".join(map(str, sorted(shapes)[:2]))
        raise InvalidArgumentError(f"Cannot stack a list whose elements have shapes {listed}.")
    if any(item is None for item in items):
        zeros = _zeros(value, np.array(shapes.pop(), np.int64) if shapes else element_shape)
        return np.stack([zeros if item is None else item for item in items])
    return np.stack(items)  # type: ignore[arg-type]


def _scatter(value: TensorList, tensor: Array, indices: Array) -> Array:
    if (indices < 0).any():
        raise InvalidArgumentError(f"A list has no index {indices.min()}.")
    return boxed(value.with_items((i, tensor[row, ...]) for row, i in enumerate(indices.tolist())))


def _after_scattering(held: Spec, tensor: Spec, indices: Spec) -> Spec:
    row = _row(tensor)
    rows = None if tensor.dims is None else tensor.dims[:1]
    merge_dims(indices.ranked(1, "A list's indices"), rows, "The indices and the rows to scatter")
    return _after_writing(held, row)


@host_op(
    "EmptyTensorList(element_shape: shape_type, max_num_elements: int32) -> handle: variant",
    shape_type=INDEX,
)
def empty_tensor_list(
    element_shape: Array, max_num_elements: Array, *, element_dtype: DType
) -> Array:
    """A list of no elements, which may grow to the given number, or without end if that is -1."""
    value = TensorList.blank(element_dtype, _declared_shape(element_shape))
    limit = None if max_num_elements == -1 else _count(max_num_elements, "A list's greatest length")
    return boxed(replace(value, max_length=limit))


@host_op(
    "TensorListReserve(element_shape: shape_type, num_elements: int32) -> handle: variant",
    shape_type=INDEX,
)
def tensor_list_reserve(
    element_shape: Array, num_elements: Array, *, element_dtype: DType
) -> Array:
    """A list of unset elements."""
    length = _count(num_elements, "A list's length")
    return boxed(TensorList.blank(element_dtype, _declared_shape(element_shape), length))


@empty_tensor_list.without_gradient().shape
@tensor_list_reserve.without_gradient().shape
def _blank_shape(element_shape: Spec, length: Spec, *, element_dtype: DType) -> Spec:
    length.ranked(0, "A list's length")
    return _list_of(Unwritten(element_dtype, _declared_dims(element_shape)))


@host_op(
    "TensorListFromTensor(tensor: element_dtype, element_shape: shape_type)"
    " -> output_handle: variant",
    element_dtype=ALL,
    shape_type=INDEX,
)
def tensor_list_from_tensor(tensor: Array, element_shape: Array) -> Array:
    """The list of a tensor's rows."""
    return boxed(TensorList.from_stacked(tensor, _dtype_of(tensor), _declared_shape(element_shape)))


def _dtype_of(tensor: Array) -> DType:
    if tensor.dtype == object and tensor.size and not isinstance(tensor.flat[0], bytes):
        return dtypes.variant
    return dtypes.as_dtype(tensor.dtype)


@tensor_list_from_tensor.shape
def _from_tensor_shape(tensor: Spec, element_shape: Spec) -> Spec:
    return _after_writing(Unwritten(tensor.dtype, _declared_dims(element_shape)), _row(tensor))


@host_op("TensorListLength(input_handle: variant) -> length: int32")
def tensor_list_length(handle: Array) -> int:
    return _unboxed(handle).length


tensor_list_length.without_gradient().shape(lambda handle: ())


@host_op(
    "TensorListElementShape(input_handle: variant) -> element_shape: shape_type", shape_type=INDEX
)
def tensor_list_element_shape(handle: Array, *, shape_type: DType) -> Array:
    """The declared shape of the elements."""
    return shape_argument(_unboxed(handle).element_shape)


tensor_list_element_shape.without_gradient().shape(lambda handle, *, shape_type: None)


@host_op("TensorListResize(input_handle: variant, size: int32) -> output_handle: variant")
def tensor_list_resize(handle: Array, size: Array) -> Array:
    """Drops elements from the end, or appends unset ones."""
    return boxed(_unboxed(handle).resized(_count(size, "A list's length")))


@tensor_list_resize.shape
def _resize_shape(handle: Spec, size: Spec) -> Spec:
    size.ranked(0, "A list's length")
    return _list_of(handle.contents)


@host_op(
    "TensorListGetItem(input_handle: variant, index: int32, element_shape: Tshape)"
    " -> item: element_dtype",
    Tshape=INDEX,
)
def tensor_list_get_item(
    handle: Array, index: Array, element_shape: Array, *, element_dtype: DType
) -> Array:
    value = _unboxed(handle)
    return _read(value, _index(index, value.length), element_shape)


@tensor_list_get_item.shape
def _get_item_shape(
    handle: Spec, index: Spec, element_shape: Spec, *, element_dtype: DType
) -> Spec:
    return _element(handle, element_shape, element_dtype)


@host_op(
    "TensorListSetItem(input_handle: variant, index: int32, item: element_dtype)"
    " -> output_handle: variant",
    element_dtype=ALL,
)
def tensor_list_set_item(
    handle: Array, index: Array, item: Array, *, resize_if_index_out_of_bounds: bool = False
) -> Array:
    value = _unboxed(handle)
    grows = resize_if_index_out_of_bounds and index.size == 1 and index.item() >= 0
    return boxed(value.with_items([(index.item() if grows else _index(index, value.length), item)]))


@tensor_list_set_item.shape
def _set_item_shape(handle: Spec, index: Spec, item: Spec, **_: Any) -> Spec:
    return _after_writing(_contents(handle, item.dtype), item)


@host_op(
    "TensorListPushBack(input_handle: variant, tensor: element_dtype) -> output_handle: variant",
    element_dtype=ALL,
)
def tensor_list_push_back(handle: Array, tensor: Array) -> Array:
    value = _unboxed(handle)
    if value.length == value.max_length:
        raise InvalidArgumentError(f"This list is full: it may hold {value.length} elements.")
    return boxed(value.with_items([(value.length, tensor)]))


@tensor_list_push_back.shape
def _push_back_shape(handle: Spec, tensor: Spec) -> Spec:
    return _after_writing(_contents(handle, tensor.dtype), tensor)


@host_op(
    "TensorListPopBack(input_handle: variant, element_shape: int32)"
    " -> output_handle: variant, tensor: element_dtype"
)
def tensor_list_pop_back(
    handle: Array, element_shape: Array, *, element_dtype: DType
) -> tuple[Array, Array]:
    value = _unboxed(handle)
    if not value.length:
        raise InvalidArgumentError("Cannot pop from an empty list.")
    last = _read(value, value.length - 1, element_shape)
    return boxed(value.resized(value.length - 1)), last


@tensor_list_pop_back.shape
def _pop_back_shape(
    handle: Spec, element_shape: Spec, *, element_dtype: DType
) -> tuple[Spec, Spec]:
    return _list_of(handle.contents), _element(handle, element_shape, element_dtype)


@host_op("TensorListStack(input_handle: variant, element_shape: int32) -> tensor: element_dtype")
def tensor_list_stack(
    handle: Array, element_shape: Array, *, element_dtype: DType, num_elements: int = -1
) -> Array:
    value = _unboxed(handle)
    if num_elements not in (-1, value.length):
        raise InvalidArgumentError(f"TensorListStack expects {num_elements} elements in {value}.")
    return _stack(value, value.items(), element_shape)


@tensor_list_stack.shape
def _stack_shape(
    handle: Spec, element_shape: Spec, *, element_dtype: DType, num_elements: int
) -> Spec:
    length = UNKNOWN if num_elements == -1 else num_elements
    return _stacked_dims(length, _element(handle, element_shape, element_dtype))


@host_op(
    "TensorListGather(input_handle: variant, indices: int32, element_shape: int32)"
    " -> values: element_dtype"
)
def tensor_list_gather(
    handle: Array, indices: Array, element_shape: Array, *, element_dtype: DType
) -> Array:
    value = _unboxed(handle)
    return _stack(value, [value.item(_index(i, value.length)) for i in indices], element_shape)


@tensor_list_gather.shape
def _gather_shape(
    handle: Spec, indices: Spec, element_shape: Spec, *, element_dtype: DType
) -> Spec:
    (length,) = indices.ranked(1, "TensorListGather's indices")
    return _stacked_dims(length, _element(handle, element_shape, element_dtype))


@host_op(
    "TensorListScatterIntoExistingList(input_handle: variant, tensor: element_dtype,"
    " indices: int32) -> output_handle: variant",
    element_dtype=ALL,
)
def tensor_list_scatter_into_existing_list(handle: Array, tensor: Array, indices: Array) -> Array:
    """Writes row i at indices[i], and lengthens the list if need be."""
    return _scatter(_unboxed(handle), tensor, indices)


@tensor_list_scatter_into_existing_list.shape
def _scatter_into_shape(handle: Spec, tensor: Spec, indices: Spec) -> Spec:
    return _after_scattering(_contents(handle, tensor.dtype), tensor, indices)


@host_op(
    "TensorListScatterV2(tensor: element_dtype, indices: int32, element_shape: shape_type,"
    " num_elements: int32) -> output_handle: variant",
    element_dtype=ALL,
    shape_type=INDEX,
)
def tensor_list_scatter(
    tensor: Array, indices: Array, element_shape: Array, num_elements: Array
) -> Array:
    """A new list with row i at indices[i]. A length of -1 is the least that will do."""
    length = 0
    if num_elements != -1:
        length = _count(num_elements, "A list's length")
        if indices.size:
            _index(indices.max(), length)
    blank = TensorList.blank(_dtype_of(tensor), _declared_shape(element_shape), length)
    return _scatter(blank, tensor, indices)


@host_op(
    "TensorListScatter(tensor: element_dtype, indices: int32, element_shape: shape_type)"
    " -> output_handle: variant",
    element_dtype=ALL,
    shape_type=INDEX,
)
def tensor_list_scatter_v1(tensor: Array, indices: Array, element_shape: Array) -> Array:
    blank = TensorList.blank(_dtype_of(tensor), _declared_shape(element_shape))
    return _scatter(blank, tensor, indices)


@tensor_list_scatter.shape
@tensor_list_scatter_v1.shape
def _scatter_shape(tensor: Spec, indices: Spec, element_shape: Spec, *_: Spec) -> Spec:
    return _after_scattering(
        Unwritten(tensor.dtype, _declared_dims(element_shape)), tensor, indices
    )


@host_op(
    "TensorListSplit(tensor: element_dtype, element_shape: shape_type, lengths: int64)"
    " -> output_handle: variant",
    element_dtype=ALL,
    shape_type=INDEX,
)
def tensor_list_split(tensor: Array, element_shape: Array, lengths: Array) -> Array:
    """A list whose element i is the next lengths[i] rows."""
    if (lengths < 0).any() or lengths.sum() != len(tensor):
        raise InvalidArgumentError(f"Cannot split {len(tensor)} rows into lengths {lengths}.")
    blank = TensorList.blank(_dtype_of(tensor), _declared_shape(element_shape))
    return boxed(blank.with_items(enumerate(np.split(tensor, np.cumsum(lengths))[:-1])))


@tensor_list_split.shape
def _split_shape(tensor: Spec, element_shape: Spec, lengths: Spec) -> Spec:
    lengths.ranked(1, "TensorListSplit's lengths")
    piece = _stacked_dims(UNKNOWN, _row(tensor))
    return _after_writing(Unwritten(tensor.dtype, _declared_dims(element_shape)), piece)


def _concat(value: TensorList, shape: TensorShape, leading: Sequence[int]) -> tuple[Array, Any]:
    """Joins the elements' rows. `leading` gives the number of rows in those that are unset."""
    shape = value.contents.shape.merge_with(shape)
    items = list(value.items())
    for index, item in enumerate(items):
        if item is None:
            rows = leading[index] if index < len(leading) else shape[0]
            items[index] = _zeros(value, shape_argument([rows] + shape[1:]))  # noqa: RUF005
    if not items:
        rowless = TensorList.blank(value.element_dtype, _ANY_SHAPE)
        return _zeros(rowless, shape_argument([0] + shape[1:])), []  # noqa: RUF005
    pieces = [item for item in items if item is not None]
    return np.concatenate(pieces), [len(piece) for piece in pieces]


def _concat_shapes(held: Spec, asked: Dims | None) -> tuple[Spec, Dims]:
    dims = merge_dims(held.dims, asked, "A list's elements and those asked of it")
    return _stacked_dims(UNKNOWN, _row(Spec(held.dtype, dims))), (UNKNOWN,)


@host_op(
    "TensorListConcatV2(input_handle: variant, element_shape: shape_type, leading_dims: int64)"
    " -> tensor: element_dtype, lengths: int64",
    shape_type=INDEX,
)
def tensor_list_concat(
    handle: Array, element_shape: Array, leading_dims: Array, *, element_dtype: DType
) -> tuple[Array, Any]:
    """The elements joined along their first axis, and the length of each."""
    return _concat(_unboxed(handle), _declared_shape(element_shape), leading_dims.tolist())


@tensor_list_concat.shape
def _concat_shape(
    handle: Spec, element_shape: Spec, leading_dims: Spec, *, element_dtype: DType
) -> tuple[Spec, Dims]:
    leading_dims.ranked(1, "TensorListConcatV2's leading_dims")
    return _concat_shapes(_contents(handle, element_dtype), _declared_dims(element_shape))


@host_op("TensorListConcat(input_handle: variant) -> tensor: element_dtype, lengths: int64")
def tensor_list_concat_v1(
    handle: Array, *, element_dtype: DType, element_shape: TensorShape = _ANY_SHAPE
) -> tuple[Array, Any]:
    return _concat(_unboxed(handle), element_shape, ())


@tensor_list_concat_v1.shape
def _concat_v1_shape(
    handle: Spec, *, element_dtype: DType, element_shape: TensorShape
) -> tuple[Spec, Dims]:
    return _concat_shapes(_contents(handle, element_dtype), dims_of(element_shape))


@host_op("TensorListConcatLists(input_a: variant, input_b: variant) -> output: variant")
def tensor_list_concat_lists(a: Array, b: Array, *, element_dtype: DType) -> Array:
    """The elements of a, then those of b."""
    first, second = _unboxed(a), _unboxed(b)
    moved = enumerate(second.items(), first.length)
    joined = first.with_items((index, item) for index, item in moved if item is not None)
    return boxed(joined.resized(first.length + second.length))


@tensor_list_concat_lists.shape
def _concat_lists_shape(a: Spec, b: Spec, *, element_dtype: DType) -> Spec:
    return _list_of(common_contents(_contents(a, element_dtype), _contents(b, element_dtype)))
