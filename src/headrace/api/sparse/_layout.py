"""Making, converting and rearranging sparse tensors."""

from __future__ import annotations

from typing import Any

from headrace.composites.checks import require
from headrace.composites.indexed_slices import IndexedSlices
from headrace.composites.ragged.partition import arange, as_index
from headrace.composites.ragged.tensor import positive_axis
from headrace.composites.sparse import SparseTensor
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, gather, movement, reductions, sparse
from headrace.ops.elementwise import equal
from headrace.ops.sizes import shape_of

as_sparse = SparseTensor.from_value


def shaped(indices: Tensor, values: Tensor, like: SparseTensor) -> SparseTensor:
    """Other elements in the same shape."""
    result = SparseTensor(indices, values, like.dense_shape)
    result.set_shape(like.shape)
    return result


def from_dense(tensor: Any, name: str | None = None) -> SparseTensor:
    """The elements that are not zero, False or the empty string."""
    x = convert(tensor)
    indices = gather.where(elementwise.not_equal(x, creation.zero(x.dtype)))
    values = gather.gather_nd(x, indices, name=name)
    return SparseTensor(indices, values, shape_of(x, dtypes.int64))


def to_dense(
    sp_input: Any, default_value: Any = None, validate_indices: bool = True, name: str | None = None
) -> Tensor:
    """The whole tensor. `validate_indices` refuses indices that are repeated or out of order."""
    x = as_sparse(sp_input)
    default = creation.zero(x.dtype) if default_value is None else default_value
    dense = sparse.sparse_to_dense(
        x.indices, x.dense_shape, x.values, default, validate_indices=validate_indices, name=name
    )
    dense.set_shape(x.shape)
    return dense


def to_indicator(sp_input: Any, vocab_size: Any, name: str | None = None) -> Tensor:
    """Marks, along a last axis of `vocab_size`, the ids that each row of the input holds."""
    x = as_sparse(sp_input)
    indices = movement.concat([x.indices[:, :-1], as_index(x.values, dtypes.int64)[:, None]], 1)
    shape = movement.concat([x.dense_shape[:-1], [as_index(vocab_size, dtypes.int64)]], 0)
    return sparse.sparse_to_dense(indices, shape, True, False, validate_indices=False, name=name)


def eye(
    num_rows: Any, num_columns: Any = None, dtype: Any = dtypes.float32, name: str | None = None
) -> SparseTensor:
    """An identity matrix."""
    rows = as_index(num_rows, dtypes.int64)
    columns = rows if num_columns is None else as_index(num_columns, dtypes.int64)
    places = arange(elementwise.minimum(rows, columns))
    indices = movement.pack([places, places], axis=1, name=name)
    return SparseTensor(indices, creation.ones(shape_of(places), as_dtype(dtype)), [rows, columns])


def reorder(sp_input: Any, name: str | None = None) -> SparseTensor:
    """The same tensor, with its indices in row-major order."""
    x = as_sparse(sp_input)
    indices, values = sparse.sparse_reorder(*x._parts, name=name)
    return shaped(indices, values, x)


def reshape(sp_input: Any, shape: Any, name: str | None = None) -> SparseTensor:
    """The same elements in another shape. One size may be -1, for whatever is left."""
    x, sizes = as_sparse(sp_input), as_index(shape, dtypes.int64)
    indices, sizes = sparse.sparse_reshape(x.indices, x.dense_shape, sizes, name=name)
    return SparseTensor(indices, x.values, sizes)


def expand_dims(sp_input: Any, axis: Any = None, name: str | None = None) -> SparseTensor:
    """Inserts an axis of size 1, by default at the end."""
    x = as_sparse(sp_input)
    count = x.shape.rank and x.shape.rank + 1
    place = convert(-1 if axis is None else axis, dtypes.int32)
    if count and place.settled_spec.constant is not None:
        positive_axis(place, count)
    place %= count or movement.size(x.dense_shape) + 1
    zeros = creation.zeros([shape_of(x.indices)[0], 1], dtypes.int64)
    indices = movement.concat([x.indices[:, :place], zeros, x.indices[:, place:]], 1, name=name)
    shape = movement.concat([x.dense_shape[:place], [1], x.dense_shape[place:]], 0)
    return SparseTensor(indices, x.values, shape)


def transpose(sp_input: Any, perm: Any = None, name: str | None = None) -> SparseTensor:
    """Axis i of the result is axis `perm[i]` of the input. By default the axes are reversed."""
    x = as_sparse(sp_input)
    order = creation.range_(shape_of(x.dense_shape)[0] - 1, -1, -1) if perm is None else perm
    indices, shape = gather.gather(x.indices, order, 1), gather.gather(x.dense_shape, order, 0)
    return reorder(SparseTensor(indices, x.values, shape), name)


def concat(
    axis: int, sp_inputs: Any, expand_nonconcat_dims: bool = False, name: str | None = None
) -> SparseTensor:
    """Joins along an axis. The other sizes must agree, unless they may grow to the largest."""
    if not isinstance(sp_inputs, list | tuple) or not sp_inputs:
        raise TypeError(f"tf.sparse.concat needs a list of SparseTensors, not {sp_inputs!r:.80}.")
    parts = [as_sparse(part) for part in sp_inputs]
    if len(parts) == 1:
        return parts[0]
    indices, values, shapes = zip(*(part._parts for part in parts), strict=True)
    rank = shape_of(shapes[0])[0]
    require((-rank <= axis) & (axis < rank), f"There is no axis {axis} in shape", shapes[0])
    for shape in () if expand_nonconcat_dims else shapes[1:]:
        agree = equal(shape, shapes[0]) | equal(arange(rank), axis % rank)
        require(agree, f"Shapes may differ only along axis {axis}, unlike", shapes[0], shape)
    return SparseTensor(*sparse.sparse_concat(indices, values, shapes, concat_dim=axis, name=name))


def slice(sp_input: Any, start: Any, size: Any, name: str | None = None) -> SparseTensor:
    """The block of the given size that starts at `start`, or as much of it as there is."""
    x, start, size = (
        as_sparse(sp_input),
        as_index(start, dtypes.int64),
        as_index(size, dtypes.int64),
    )
    for vector in (start, size):
        fits = vector.shape.is_compatible_with(x.dense_shape.shape)
        require(fits, f"A slice of shape {x.shape} needs one entry for each axis, not", vector)
    return SparseTensor(*sparse.sparse_slice(*x._parts, start, size, name=name))


def split(
    sp_input: Any = None, num_split: Any = None, axis: Any = None, name: str | None = None
) -> list[SparseTensor]:
    """Cuts an axis into parts, of which the first ones are longer by 1 if they cannot be equal."""
    if sp_input is None or num_split is None or axis is None:
        raise ValueError("tf.sparse.split needs sp_input, num_split and axis.")
    x, axis = as_sparse(sp_input), as_index(axis, dtypes.int32)
    size, rank = x.dense_shape[axis], shape_of(x.dense_shape)[0]
    require((num_split >= 1) & (size >= num_split), f"Cannot cut {num_split} parts from", size)
    is_cut = equal(arange(rank), axis % rank)
    ends = [
        n * (size // num_split) + elementwise.minimum(size % num_split, n)
        for n in range(num_split + 1)
    ]
    starts = [elementwise.select(is_cut, end, 0) for end in ends]
    return [
        slice(x, starts[n], elementwise.select(is_cut, ends[n + 1] - ends[n], x.dense_shape), name)
        for n in range(num_split)
    ]


def retain(sp_input: Any, to_retain: Any) -> SparseTensor:
    """The values for which a vector of booleans is true."""
    x, kept = as_sparse(sp_input), convert(to_retain)
    kept.shape.assert_has_rank(1)
    return shaped(gather.boolean_mask(x.indices, kept), gather.boolean_mask(x.values, kept), x)


def reset_shape(sp_input: Any, new_shape: Any = None) -> SparseTensor:
    """The same elements in a larger shape or, by default, in the smallest that holds them."""
    x = as_sparse(sp_input)
    if new_shape is None:
        shape = elementwise.maximum(reductions.reduce_max(x.indices, 0), -1) + 1
        return SparseTensor(x.indices, x.values, shape)
    result = SparseTensor(x.indices, x.values, as_index(new_shape, dtypes.int64))
    sizes = zip(result.shape or TensorShape([]), x.shape or TensorShape([]), strict=False)
    if any(None not in pair and pair[0] < pair[1] for pair in sizes):
        raise ValueError(f"The shape {x.shape} cannot shrink to {result.shape}.")
    grows = result.dense_shape >= x.dense_shape
    require(grows, "A shape cannot shrink, as from and to", x.dense_shape, result.dense_shape)
    return result


def fill_empty_rows(
    sp_input: Any, default_value: Any, name: str | None = None
) -> tuple[SparseTensor, Tensor]:
    """The tensor with the default at the start of each empty row, and which rows those are."""
    x = as_sparse(sp_input)
    indices, values, empty, _ = sparse.sparse_fill_empty_rows(*x._parts, default_value, name=name)
    return shaped(indices, values, x), empty


def mask(a: IndexedSlices, mask_indices: Any, name: str | None = None) -> IndexedSlices:
    """The slices whose index is not one of `mask_indices`."""
    indices = convert(a.indices)
    hit = reductions.reduce_any(equal(indices[:, None], as_index(mask_indices, indices.dtype)), 1)
    values = gather.boolean_mask(convert(a.values), ~hit, name=name)
    return IndexedSlices(values, gather.boolean_mask(indices, ~hit), a.dense_shape)
