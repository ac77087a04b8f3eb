"""The gradients of the TensorList ops.

The gradient of a list is a list of the same length. Its unset elements are zeros, so every read of
one says what shape it expects.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.composites import tensor_list as lists
from headrace.core.op import Call
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.derivatives import sums
from headrace.derivatives.tape import RULES, Backward, Grads
from headrace.ops.sizes import shape_of


def _row_shape(stacked: Tensor) -> Tensor:
    return shape_of(stacked)[1:]


def _fit(grad: Tensor, handle: Tensor) -> Tensor:
    """Cuts or pads the gradient of a list to the length of another version of that list."""
    return lists.tensor_list_resize(grad, lists.tensor_list_length(handle))


def _gathered(grad: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
    return lists.tensor_list_gather(grad, indices, _row_shape(rows), element_dtype=rows.dtype)


@lists.tensor_list_from_tensor.gradient("tensor")
def _from_tensor_gradient(grad: Tensor, handle: Tensor, rows: Tensor, shape: Tensor) -> Tensor:
    length = -1 if rows.shape[0] is None else rows.shape[0]
    return lists.tensor_list_stack(
        grad, _row_shape(rows), element_dtype=rows.dtype, num_elements=length
    )


@lists.tensor_list_stack.gradient("input_handle")
def _stack_gradient(grad: Tensor, rows: Tensor, handle: Tensor, *_: Tensor, **attrs: Any) -> Tensor:
    return lists.tensor_list_from_tensor(grad, _element_shape(handle))


def _element_shape(handle: Tensor) -> Any:
    """The gradient flows on to earlier versions of the list, so it must admit what they held."""
    held = handle.spec.contents
    return -1 if held is None else lists.shape_argument(held.shape)


@lists.tensor_list_resize.gradient("input_handle")
def _resize_gradient(grad: Tensor, resized: Tensor, handle: Tensor, size: Tensor) -> Tensor:
    return _fit(grad, handle)


@lists.tensor_list_set_item.gradient("input_handle")
def _set_item_list_gradient(
    grad: Tensor, result: Tensor, handle: Tensor, index: Tensor, item: Tensor, **attrs: bool
) -> Tensor:
    grad = lists.tensor_list_set_item(grad, index, sums.zeros(item))
    return _fit(grad, handle) if attrs["resize_if_index_out_of_bounds"] else grad


@lists.tensor_list_set_item.gradient("item")
def _set_item_gradient(
    grad: Tensor, result: Tensor, handle: Tensor, index: Tensor, item: Tensor, **attrs: bool
) -> Tensor:
    return lists.tensor_list_get_item(grad, index, shape_of(item), element_dtype=item.dtype)


@lists.tensor_list_push_back.gradients
def _push_back_gradients(call: Call, outputs: Any, grads: Grads, wanted: Any) -> Sequence[Tensor]:
    item = call.inputs[1]
    return lists.tensor_list_pop_back(grads[0], shape_of(item), element_dtype=item.dtype)


@lists.tensor_list_pop_back.gradient("input_handle")
def _pop_back_gradient(grads: Grads, *_: Any, **attrs: Any) -> Tensor:
    return lists.tensor_list_push_back(*grads)


@lists.tensor_list_gather.gradient("input_handle")
def _gather_gradient(
    grad: Tensor, rows: Tensor, handle: Tensor, indices: Tensor, *_: Tensor, **attrs: Any
) -> Tensor:
    # Scattering into a list overwrites, so the rows of a repeated index are summed first.
    distinct, groups = OPS["Unique"](indices)
    summed = OPS["UnsortedSegmentSum"](grad, groups, OPS["Size"](distinct))
    return lists.tensor_list_scatter_into_existing_list(sums.zeros(handle), summed, distinct)


@lists.tensor_list_scatter.gradient("tensor")
@lists.tensor_list_scatter_v1.gradient("tensor")
def _scatter_gradient(grad: Tensor, _: Tensor, rows: Tensor, indices: Tensor, *rest: Any) -> Tensor:
    return _gathered(grad, indices, rows)


@lists.tensor_list_scatter_into_existing_list.gradient("tensor")
def _scatter_rows_gradient(
    grad: Tensor, result: Tensor, handle: Tensor, rows: Tensor, indices: Tensor
) -> Tensor:
    return _gathered(grad, indices, rows)


@lists.tensor_list_scatter_into_existing_list.gradient("input_handle")
def _scatter_list_gradient(
    grad: Tensor, result: Tensor, handle: Tensor, rows: Tensor, indices: Tensor
) -> Tensor:
    cleared = lists.tensor_list_scatter_into_existing_list(grad, sums.zeros(rows), indices)
    return _fit(cleared, handle)


@lists.tensor_list_split.gradient("tensor")
def _split_gradient(
    grad: Tensor, handle: Tensor, rows: Tensor, shape: Tensor, lengths: Tensor
) -> Tensor:
    piece = OPS["ConcatV2"]([[-1], _row_shape(rows)], 0)
    return lists.tensor_list_concat(grad, piece, lengths, element_dtype=rows.dtype)[0]


@lists.tensor_list_concat.gradient("input_handle")
@lists.tensor_list_concat_v1.gradient("input_handle")
def _concat_gradient(
    grads: Grads, outputs: Sequence[Tensor], handle: Tensor, *_: Tensor, **attrs: Any
) -> Tensor:
    return lists.tensor_list_split(grads[0], _element_shape(handle), outputs[1])


def _get_item_rule(backward: Backward, call: Call, outputs: Sequence[Tensor], grads: Grads) -> None:
    """Adds to one element of the total, where a sum of whole lists would visit them all."""
    handle, index = backward.underlying(call.inputs[0]), call.inputs[1]
    (item,), (grad,) = outputs, grads
    if (total := backward.take(handle)) is None:
        total = sums.zeros(handle)
    else:
        earlier = lists.tensor_list_get_item(total, index, shape_of(item), element_dtype=item.dtype)
        grad = sums.dense(sums.add(earlier, grad))
    backward.add(handle, lists.tensor_list_set_item(total, index, grad))


RULES["TensorListGetItem"] = _get_item_rule


@lists.tensor_list_concat_lists.gradients
def _concat_lists_gradients(call: Call, outputs: Any, grads: Any, wanted: Any) -> list[Tensor]:
    (first, second), (grad,) = call.inputs, grads
    start, end = lists.tensor_list_length(first), lists.tensor_list_length(grad)
    shape = _element_shape(second)
    rows = lists.tensor_list_gather(grad, OPS["Range"](start, end, 1), shape, **call.attrs)
    return [_fit(grad, first), lists.tensor_list_from_tensor(rows, shape)]
