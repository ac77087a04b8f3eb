"""Ops that lay out sparse tensors, which they take as indices, values and a shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import ALL, INDEX
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import NEVER, composite_op, host_op
from headrace.core.rows import is_sorted, sort_keys
from headrace.core.spec import UNKNOWN, Array, Dim, Dims, Spec, as_axis, as_shape, known, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import creation, cumulative, elementwise, gather, movement, reductions, scatter
from headrace.ops.coordinates import valid_coordinates
from headrace.ops.sizes import shape_of, size_along

Parts = tuple[Tensor, Tensor, Tensor]


def sparse_dims(indices: Spec, values: Spec | None, shape: Spec, op_name: str) -> tuple[Dim, Dim]:
    """Checks that the parts of a sparse tensor agree, and gives its count of values and rank."""
    dims = indices.ranked(2, f"{op_name}'s indices")
    count = (UNKNOWN,) if values is None else values.ranked(1, f"{op_name}'s values")
    implied = (*count, *shape.ranked(1, f"{op_name}'s shape"))
    what = f"{op_name}'s indices, and the matrix that its values and shape call for,"
    count, rank = merge_dims(dims, implied, what) or dims
    return count, rank


def check_parts(indices: Array, values: Array, shape: Array, op_name: str) -> None:
    """`sparse_dims`, for the kernel of an op that has no shape rule."""
    if values.ndim != 1 or shape.ndim != 1 or indices.shape != (len(values), len(shape)):
        raise InvalidArgumentError(
            f"{op_name} needs a vector of values, a vector of sizes, and a row of indices for each "
            f"value, but they have shapes {values.shape}, {shape.shape} and {indices.shape}."
        )


def flat_places(indices: Array, shape: Array, ordered: bool, op_name: str) -> Array:
    """The position of each row of indices in the flattened shape, in which it must lie.

    If `ordered`, the rows must also be strictly in row-major order.
    """
    places: Any
    try:
        places = np.ravel_multi_index(indices.T, shape) if indices.size else indices.sum(1)
    except ValueError:
        valid_coordinates(indices, tuple(shape.tolist()), "", op_name)
        raise InvalidArgumentError(f"{op_name}'s shape {shape} has too many elements.") from None
    if ordered and np.count_nonzero(faults := places[1:] <= places[:-1]):
        row = int(faults.argmax()) + 1
        fault = "repeated" if places[row] == places[row - 1] else "out of order"
        raise InvalidArgumentError(
            f"{op_name}'s indices[{row}] = {indices[row].tolist()} is {fault}. They must rise in "
            "the order that tf.sparse.reorder gives."
        )
    return places


@host_op(
    "SparseToDense(sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, "
    "default_value: T) -> dense: T",
    T=ALL,
    Tindices=INDEX,
)
def sparse_to_dense(
    indices: Array, shape: Array, values: Array, default: Array, *, validate_indices: bool = True
) -> Array:
    """The default, with a value, or one scalar, at each row of coordinates."""
    indices = indices if indices.ndim == 2 else indices.reshape(-1, 1)
    places = flat_places(indices, shape, validate_indices, "SparseToDense")
    dense = np.empty(shape, values.dtype)
    dense[...] = default
    dense.reshape(-1)[places] = values
    return dense


@sparse_to_dense.shape
def _to_dense_shape(indices: Spec, shape: Spec, values: Spec, default: Spec, **_: Any) -> Any:
    default.ranked(0, "SparseToDense's default_value")
    if indices.dims is not None:
        matrix = Spec(indices.dtype, (*indices.dims, 1, 1)[: max(2, len(indices.dims))])
        sparse_dims(matrix, values if values.rank else None, shape, "SparseToDense")
    return None if (sizes := shape.sizes()) is None else as_shape(sizes, "SparseToDense")


def _picked(grad: Tensor, indices: Tensor) -> Tensor:
    if grad.shape.rank == 0:
        return creation.fill(shape_of(indices)[:1], grad)
    is_matrix = indices.shape.rank in (2, None)
    return gather.gather_nd(grad, indices if is_matrix else movement.reshape(indices, [-1, 1]))


@sparse_to_dense.gradient("sparse_values")
def _to_dense_values_gradient(
    grad: Tensor, y: Tensor, indices: Tensor, shape: Tensor, values: Tensor, *_: Any, **__: Any
) -> Tensor:
    picked = _picked(grad, indices)
    return reductions.reduce_sum(picked) if values.shape.rank == 0 else picked


@sparse_to_dense.gradient("default_value")
def _to_dense_default_gradient(grad: Tensor, y: Tensor, indices: Tensor, *_: Any, **__: Any) -> Any:
    return reductions.reduce_sum(grad) - reductions.reduce_sum(_picked(grad, indices))


@host_op(
    "SparseReorder(input_indices: int64, input_values: T, input_shape: int64) "
    "-> output_indices: int64, output_values: T",
    T=ALL,
)
def sparse_reorder(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
    """The same elements in row-major order."""
    return _reordered(indices, values, shape)


def _reordered(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
    if is_sorted(keys := sort_keys(indices.T, shape)):
        return indices, values
    order = keys.argsort(kind="stable")
    return indices.take(order, 0), values[order]


@sparse_reorder.shape
def _reorder_shape(indices: Spec, values: Spec, shape: Spec) -> tuple[Dims, Dims]:
    count, rank = sparse_dims(indices, values, shape, "SparseReorder")
    return (count, rank), (count,)


def _sorted_order(indices: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
    return sparse_reorder(indices, creation.range_(0, size_along(indices, 0), 1), shape)


@sparse_reorder.gradient("input_values")
def _reorder_gradient(grads: Any, ys: Any, indices: Tensor, values: Tensor, shape: Tensor) -> Any:
    return gather.gather(grads[1], movement.invert_permutation(_sorted_order(indices, shape)[1]), 0)


def distinct(indices: Tensor, shape: Tensor) -> tuple[Tensor, Tensor, Any]:
    """The different rows of coordinates in order, which of them each row is, and their count."""
    ordered, order = _sorted_order(indices, shape)
    changes = reductions.reduce_any(elementwise.not_equal(ordered[1:], ordered[:-1]), 1)
    is_new = movement.concat([creation.ones_like(order[:1]) > 0, changes], 0)
    numbers = cumulative.cumsum(elementwise.cast_to(is_new, dtypes.int32), 0) - 1
    found = gather.boolean_mask(ordered, is_new)
    return (
        found,
        gather.gather(numbers, movement.invert_permutation(order), 0),
        size_along(found, 0),
    )


def _resolved(old: Dims, new: Dims) -> Dims:
    """The new shape, with its -1 worked out."""
    given = [size for size in new if size != -1]
    if len(new) - len(given) > 1 or any(size < 0 for size in given):
        raise InvalidArgumentError(f"SparseReshape takes sizes and at most one -1, not {new}.")
    if not known(*old, *new):
        return tuple(UNKNOWN if size == -1 else size for size in new)
    total, part = math.prod(old), math.prod(given)
    sizes = tuple(total // (part or 1) if size == -1 else size for size in new)
    if math.prod(sizes) != total or (not part and -1 in new):
        raise InvalidArgumentError(f"SparseReshape cannot give shape {old} the shape {new}.")
    return sizes


@host_op(
    "SparseReshape(input_indices: int64, input_shape: int64, new_shape: int64) "
    "-> output_indices: int64, output_shape: int64"
)
def sparse_reshape(indices: Array, shape: Array, new_shape: Array) -> tuple[Array, Any]:
    """The coordinates of the same elements in another shape."""
    old = tuple(shape.tolist())
    if (sizes := _resolved(old, tuple(new_shape.tolist()))) == old:
        return indices, shape
    places, moved = np.zeros(len(indices), np.int64), np.empty((len(indices), len(sizes)), np.int64)
    for axis, size in enumerate(old):
        places = places * size + indices[:, axis]
    # NumPy divides far faster by one number than by a short row of them.
    for axis in reversed(range(len(sizes))):
        outer = places // (size := sizes[axis] or 1)
        moved[:, axis], places = places - outer * size, outer
    return moved, sizes


@sparse_reshape.without_gradient().shape
def _reshape_shape(indices: Spec, shape: Spec, new_shape: Spec) -> tuple[Dims, Any]:
    count, _ = sparse_dims(indices, None, shape, "SparseReshape")
    rank = new_shape.ranked(1, "SparseReshape's new_shape")
    if (new := new_shape.sizes()) is None:
        return (count, *rank), rank
    old = shape.sizes()
    return (count, *rank), Spec.holding(
        dtypes.int64, _resolved((UNKNOWN,) if old is None else old, new)
    )


@host_op(
    "SparseFillEmptyRows(indices: int64, values: T, dense_shape: int64, default_value: T) "
    "-> output_indices: int64, output_values: T, empty_row_indicator: bool, "
    "reverse_index_map: int64",
    T=ALL,
)
def sparse_fill_empty_rows(
    indices: Array, values: Array, shape: Array, default: Array
) -> tuple[Array, ...]:
    """Starts each empty row with the default. Also says which, and where each value went."""
    rows = flat_places(indices[:, :1], shape[:1], False, "SparseFillEmptyRows")
    counts = np.bincount(rows, minlength=shape[0])
    empty, places = counts == 0, np.arange(len(rows))
    if not is_sorted(rows):
        places[rows.argsort(kind="stable")] = places.copy()
    elif not np.count_nonzero(empty):
        return indices, values, empty, places
    places += empty.cumsum()[rows]
    new_rows = np.arange(len(counts)).repeat(counts + empty)
    new_indices = np.zeros((len(new_rows), len(shape)), np.int64)
    new_indices[:, 0] = new_rows
    for axis in range(1, len(shape)):
        new_indices[:, axis][places] = indices[:, axis]
    new_values = default.repeat(len(new_rows))
    new_values[places] = values
    return new_indices, new_values, empty, places


@sparse_fill_empty_rows.shape
def _fill_shape(indices: Spec, values: Spec, shape: Spec, default: Spec) -> tuple[Dims, ...]:
    count, rank = sparse_dims(indices, values, shape, "SparseFillEmptyRows")
    default.ranked(0, "SparseFillEmptyRows's default_value")
    if rank == 0:
        raise InvalidArgumentError("SparseFillEmptyRows needs a tensor that has rows.")
    rows = as_shape((shape.sizes() or (UNKNOWN,))[:1], "SparseFillEmptyRows")
    return (UNKNOWN, rank), (UNKNOWN,), rows, (count,)


@composite_op(
    "SparseFillEmptyRowsGrad(reverse_index_map: int64, grad_values: T) "
    "-> d_values: T, d_default_value: T",
    T=dtypes.NUMBERS,
)
def sparse_fill_empty_rows_grad(places: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    own = gather.gather(grad, places, 0)
    rest = scatter.tensor_scatter_update(grad, places[:, None], creation.zeros_like(own))
    return own, reductions.reduce_sum(rest)


@sparse_fill_empty_rows.gradients
def _fill_gradients(call: Any, outputs: Any, grads: Any, wanted: Any) -> list[Tensor | None]:
    values, default = sparse_fill_empty_rows_grad(outputs[3], grads[1])
    return [None, values, None, default]


@composite_op(
    "SparseSlice(indices: int64, values: T, shape: int64, start: int64, size: int64) "
    "-> output_indices: int64, output_values: T, output_shape: int64",
    T=ALL,
    compiled_from=NEVER,
)
def sparse_slice(
    indices: Tensor, values: Tensor, shape: Tensor, start: Tensor, size: Tensor
) -> Parts:
    """The block of the given size, or as much of it as there is."""
    moved = indices - start
    inside = reductions.reduce_all((moved >= 0) & (moved < size), 1)
    sizes = elementwise.maximum(elementwise.minimum(size, shape - start), 0)
    return gather.boolean_mask(moved, inside), gather.boolean_mask(values, inside), sizes


@sparse_slice.kernel
def _slice_kernel(
    indices: Array, values: Array, shape: Array, start: Array, size: Array
) -> tuple[Array, ...]:
    check_parts(indices, values, shape, "SparseSlice")
    if not start.shape == size.shape == shape.shape:
        raise InvalidArgumentError(
            f"SparseSlice needs a start and a size for each axis of {shape}, not {start}, {size}."
        )
    moved, inside = np.subtract(indices.T, start[:, None], order="C"), np.ones(len(values), bool)
    for axis, limit in zip(moved, size.tolist(), strict=True):
        inside &= (axis >= 0) & (axis < limit)
    (kept,) = inside.nonzero()
    return moved.T.take(kept, 0), values[kept], np.maximum(np.minimum(size, shape - start), 0)


@composite_op(
    "SparseConcat(indices: N*int64, values: N*T, shapes: N*int64) "
    "-> output_indices: int64, output_values: T, output_shape: int64",
    T=ALL,
    compiled_from=NEVER,
)
def sparse_concat(
    indices: list[Tensor], values: list[Tensor], shapes: list[Tensor], *, concat_dim: int
) -> Parts:
    """Along the other axes, the result is as large as the largest input."""
    rank = shape_of(shapes[0])[0]
    is_joined = elementwise.equal(creation.range_(0, rank, 1), concat_dim % rank)
    table = movement.pack(shapes)
    starts = elementwise.select(is_joined, cumulative.cumsum(table, 0, exclusive=True), 0)
    shape = elementwise.select(is_joined, reductions.sum(table, 0), reductions.max(table, 0))
    moved = movement.concat([part + starts[place] for place, part in enumerate(indices)], 0)
    ordered, joined = sparse_reorder(moved, movement.concat(values, 0), shape)
    return ordered, joined, shape


@sparse_concat.kernel
def _concat_kernel(
    indices: list[Array], values: list[Array], shapes: list[Array], *, concat_dim: int
) -> tuple[Any, ...]:
    for parts in zip(indices, values, shapes, strict=True):
        check_parts(*parts, "SparseConcat")
    moved, table = np.concatenate(indices), np.array(shapes)
    axis, shape = as_axis(concat_dim, table.shape[1], "SparseConcat"), table.max(0)
    ends = table[:, axis].cumsum()
    moved[:, axis] += (ends - table[:, axis]).repeat(list(map(len, values)))
    shape[axis] = ends[-1]
    return *_reordered(moved, np.concatenate(values), shape), shape
