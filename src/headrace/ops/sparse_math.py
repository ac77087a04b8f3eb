"""Arithmetic on sparse tensors, and reductions of chosen rows, as gathers and segment sums.

Most bodies sort on the host, so little of them compiles. They give shapes and gradients, and
kernels give the values.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, INDEX, NUMBERS, REALS
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import NEVER, Kind, Op, composite_op
from headrace.core.rows import grouped, is_sorted, lengths_of, run_splits, sort_keys
from headrace.core.spec import Array, as_axis
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, gather, movement, scatter, segments, sparse
from headrace.ops.broadcasting import conjugate
from headrace.ops.coordinates import check_indices
from headrace.ops.numerics import widened
from headrace.ops.sizes import shape_of, size_along

_A = "a_indices: int64, a_values: T, a_shape: int64"
_B = "b_indices: int64, b_values: T, b_shape: int64"
_INPUT = "input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32"
# From this many terms, SciPy's sparse product repays its slow import and its checks.
_MANY_TERMS = 1 << 17


def _aligned(*parts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The coordinates at which either of two tensors has a value, and what each has there."""
    a_indices, a_values, shape, b_indices, b_values, _ = parts
    indices, ids, count = sparse.distinct(movement.concat([a_indices, b_indices], 0), shape)
    first = size_along(a_values, 0)
    a = scatter.unsorted_segment_sum(a_values, ids[:first], count)
    return indices, a, scatter.unsorted_segment_sum(b_values, ids[first:], count)


@composite_op(
    f"SparseAdd({_A}, {_B}, thresh: Treal) -> sum_indices: int64, sum_values: T, sum_shape: int64",
    T=NUMBERS,
    Treal=REALS,
    compiled_from=NEVER,
)
def sparse_add(*inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where both have a value, a sum of smaller magnitude than the threshold is left out."""
    a_indices, a_values, shape, b_indices, b_values, _, threshold = inputs
    indices, ids, count = sparse.distinct(movement.concat([a_indices, b_indices], 0), shape)
    total = scatter.unsorted_segment_sum(movement.concat([a_values, b_values], 0), ids, count)
    terms = scatter.unsorted_segment_sum(creation.ones_like(ids), ids, count)
    size = total if total.dtype.is_unsigned else elementwise.magnitude(total)
    kept = (terms < 2) | ~(size < elementwise.cast_to(threshold, size.dtype))
    return gather.boolean_mask(indices, kept), gather.boolean_mask(total, kept), shape


def _merged(combine: np.ufunc, name: str, *parts: Array) -> tuple[Array, Array, Array]:
    """The coordinates of two tensors, their combined values, and which have only one value."""
    a_indices, a_values, shape, b_indices, b_values, b_shape = parts
    sparse.check_parts(a_indices, a_values, shape, name)
    sparse.check_parts(b_indices, b_values, b_shape, name)
    if shape.tolist() != b_shape.tolist():
        raise InvalidArgumentError(f"{name} needs tensors of one shape, not {shape} and {b_shape}.")
    indices, values = np.concatenate([a_indices, b_indices]), np.concatenate([a_values, b_values])
    order, splits = grouped(sort_keys(indices.T, shape))
    firsts, lasts = order[splits[:-1]], order[splits[1:] - 1]
    is_alone = firsts == lasts
    if len(firsts) * 2 - np.count_nonzero(is_alone) == len(order):
        # No point has three values. `reduceat` would spend far longer on each pair.
        others = values[lasts]
        others[is_alone.nonzero()] = 0
        return indices.take(firsts, 0), combine(values[firsts], others), is_alone
    combined = combine.reduceat(values[order], splits[:-1], dtype=values.dtype)
    return indices.take(firsts, 0), combine(combined, 0, combined, where=is_alone), is_alone


@sparse_add.kernel
def _add_kernel(*inputs: Array) -> tuple[Array, Array, Array]:
    indices, total, is_alone = _merged(np.add, "SparseAdd", *inputs[:6])
    if np.count_nonzero(dropped := (abs(total) < inputs[6].item()) & ~is_alone):
        indices, total = indices[~dropped], total[~dropped]
    return indices, total, inputs[2]


def _pairwise(name: str, combine: Callable[[Tensor, Tensor], Tensor], ufunc: np.ufunc) -> Op:
    def body(*parts: Tensor) -> tuple[Tensor, Tensor]:
        indices, a, b = _aligned(*parts)
        return indices, combine(a, b)

    signature = f"{name}({_A}, {_B}) -> output_indices: int64, output_values: T"
    op = Op(Kind.COMPOSITE, signature, body, T=REALS, compiled_from=NEVER)
    op.kernel(lambda *parts: _merged(ufunc, name, *parts)[:2])
    return op


sparse_sparse_maximum = _pairwise(
    "SparseSparseMaximum", lambda a, b: elementwise.maximum(a, b), np.maximum
)
sparse_sparse_minimum = _pairwise(
    "SparseSparseMinimum", lambda a, b: elementwise.minimum(a, b), np.minimum
)


@composite_op(
    "SparseTensorDenseAdd(a_indices: Tindices, a_values: T, a_shape: Tindices, b: T) -> output: T",
    T=NUMBERS,
    Tindices=INDEX,
)
def sparse_tensor_dense_add(indices: Tensor, values: Tensor, shape: Tensor, b: Tensor) -> Tensor:
    return scatter.tensor_scatter_add(b, indices, values)


@composite_op(
    "SparseTensorDenseMatMul(a_indices: Tindices, a_values: T, a_shape: int64, b: T) -> product: T",
    T=NUMBERS,
    Tindices=INDEX,
)
def sparse_tensor_dense_mat_mul(
    indices: Tensor,
    values: Tensor,
    shape: Tensor,
    b: Tensor,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Tensor:
    """Each value adds a multiple of one row of b to one row of the product."""
    outer, inner = (1, 0) if adjoint_a else (0, 1)
    values = conjugate(values) if adjoint_a else values
    b = conjugate(movement.transpose(b, [1, 0])) if adjoint_b else b
    # This refuses a matrix that has other than as many rows as the sparse one has columns.
    b = movement.reshape(b, [shape[inner], shape_of(b, dtypes.int64)[1]])
    terms = elementwise.widened(values)[:, None] * elementwise.widened(
        gather.gather(b, indices[:, inner], 0)
    )
    zeros = creation.zeros([shape[outer], shape_of(b, dtypes.int64)[1]], terms.dtype)
    product = scatter.tensor_scatter_add(zeros, indices[:, outer, None], terms)
    return elementwise.cast_to(product, b.dtype)


@composite_op(
    "SparseSoftmax(sp_indices: int64, sp_values: T, sp_shape: int64) -> output: T",
    T=FLOATS,
    compiled_from=NEVER,
)
def sparse_softmax(indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    """Over the values that are present along the last axis."""
    _, ids, count = sparse.distinct(indices[:, :-1], shape[:-1])
    largest = segments.unsorted_segment_max(movement.stop_gradient(values), ids, count)
    powers = elementwise.exp(values - gather.gather(largest, ids, 0))
    return powers / gather.gather(scatter.unsorted_segment_sum(powers, ids, count), ids, 0)


@sparse_softmax.kernel
def _softmax_kernel(indices: Array, values: Array, shape: Array) -> Array:
    sparse.check_parts(indices, values, shape, "SparseSoftmax")
    order, splits = grouped(sort_keys(indices.T[:-1], shape[:-1]))
    logits, starts, lengths = widened(values)[order], splits[:-1], lengths_of(splits)
    powers = np.exp(logits - np.maximum.reduceat(logits, starts).repeat(lengths))
    result = np.empty_like(powers)
    result[order] = powers / np.add.reduceat(powers, starts).repeat(lengths)
    return result


def _reduced(
    by_segment: Callable[..., Tensor], keep_dims: bool, *inputs: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    indices, values, shape, axes = inputs
    rank = size_along(shape, 0)
    axes = movement.reshape(axes, [-1, 1])
    axes = elementwise.select(axes < 0, axes + rank, axes)
    kept = elementwise.equal(scatter.scatter_nd(axes, creation.ones_like(axes[:, 0]), [rank]), 0)
    if keep_dims:
        indices, shape = elementwise.select(kept, indices, 0), elementwise.select(kept, shape, 1)
    else:
        static = kept.spec.constant
        columns = gather.where(kept)[:, 0] if static is None else static.nonzero()[0]
        indices, shape = gather.gather(indices, columns, 1), gather.gather(shape, columns, 0)
    indices, ids, count = sparse.distinct(indices, shape)
    return indices, by_segment(values, ids, count), shape


def _reductions(
    name: str, by_segment: Callable[..., Tensor], combine: np.ufunc, allowed: Any
) -> tuple[Op, Op]:
    """Defines the reduction of the values that are present, with a dense and a sparse result."""

    def to_sparse(*inputs: Tensor, keep_dims: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        return _reduced(by_segment, keep_dims, *inputs)

    def to_dense(*inputs: Tensor, keep_dims: bool = False) -> Tensor:
        indices, values, shape = _reduced(by_segment, keep_dims, *inputs)
        zero = creation.zero(values.dtype)
        return sparse.sparse_to_dense(indices, shape, values, zero, validate_indices=False)

    def sparse_kernel(*inputs: Array, keep_dims: bool) -> tuple[Array, Array, Array]:
        indices, values, shape, axes = inputs
        sparse.check_parts(indices, values, shape, name)
        reduced = [as_axis(axis, len(shape), name) for axis in axes.ravel().tolist()]
        if keep_dims:
            indices, shape = indices.copy(), shape.copy()
            indices[:, reduced], shape[reduced] = 0, 1
        else:
            kept = [axis for axis in range(len(shape)) if axis not in reduced]
            indices, shape = indices.T.take(kept, 0).T, shape.take(kept)
        order, splits = grouped(sort_keys(indices.T, shape))
        starts = splits[:-1]
        return (
            indices.take(order[starts], 0),
            combine.reduceat(widened(values)[order], starts),
            shape,
        )

    def dense_kernel(*inputs: Array, keep_dims: bool) -> Array:
        indices, values, shape = sparse_kernel(*inputs, keep_dims=keep_dims)
        dense = np.zeros(shape, values.dtype)
        dense.reshape(-1)[sparse.flat_places(indices, shape, False, name)] = values
        return dense

    define = partial(Op, Kind.COMPOSITE, T=allowed, compiled_from=NEVER)
    outputs = "output_indices: int64, output_values: T, output_shape: int64"
    dense_op = define(f"{name}({_INPUT}) -> output: T", to_dense)
    sparse_op = define(f"{name}Sparse({_INPUT}) -> {outputs}", to_sparse)
    dense_op.kernel(dense_kernel)
    sparse_op.kernel(sparse_kernel)
    return dense_op, sparse_op


sparse_reduce_sum, sparse_reduce_sum_sparse = _reductions(
    "SparseReduceSum", lambda *args: scatter.unsorted_segment_sum(*args), np.add, NUMBERS
)
sparse_reduce_max, sparse_reduce_max_sparse = _reductions(
    "SparseReduceMax", lambda *args: segments.unsorted_segment_max(*args), np.maximum, REALS
)


def _summed(data: Array, picks: Array, ids: Array, count: int) -> Array:
    """Row i is the sum of the picked rows of the data whose id is i. All are in range."""
    width, shape = math.prod(data.shape[1:]), (count, *data.shape[1:])
    if len(picks) * width >= _MANY_TERMS:
        from scipy.sparse import coo_array

        rows = widened(data).reshape(len(data), width)
        ones = coo_array((np.ones(len(picks), rows.dtype), (ids, picks)), (count, len(rows)))
        return (ones @ rows).reshape(shape)
    if not is_sorted(ids):
        order = ids.argsort(kind="stable")
        picks, ids = picks[order], ids[order]
    starts = run_splits(ids)[:-1]
    sums = np.add.reduceat(widened(data.take(picks, 0)), starts)
    if len(sums) == count:
        return sums
    result = np.zeros(shape, sums.dtype)
    result[ids[starts]] = sums
    return result


def _shares(power: float, rows: Tensor, ids: Tensor) -> Tensor:
    """Divides the row of each segment by a power of that segment's size."""
    if not power:
        return rows
    wide = elementwise.widened(rows)
    ones = creation.ones(shape_of(ids), wide.dtype)
    counts = elementwise.maximum(scatter.unsorted_segment_sum(ones, ids, size_along(rows, 0)), 1)
    column = movement.concat([[-1], creation.ones_like(shape_of(rows)[1:])], 0)
    divisors = counts if power == 1 else elementwise.sqrt(counts)
    return elementwise.cast_to(wide / movement.reshape(divisors, column), rows.dtype)


def _segment_ops(name: str, power: float, allowed: Any) -> tuple[Op, Op, Op]:
    """Defines a reduction of chosen rows by sorted ids: alone, with a count, and its gradient."""

    def body(
        data: Tensor, indices: Tensor, ids: Tensor, *count: Tensor, sparse_gradient: bool = False
    ) -> Tensor:
        rows = gather.gather(data, indices, 0)
        total = scatter.unsorted_segment_sum if count else segments.segment_sum
        return _shares(power, total(rows, ids, *count), ids)

    def check(indices: Array, ids: Array) -> None:
        if ids.ndim != 1 or ids.shape != indices.shape:
            raise InvalidArgumentError(
                f"{name} needs an id per index, not shapes {ids.shape} and {indices.shape}."
            )

    def kernel(data: Array, indices: Array, ids: Array, *count: Array, **_: bool) -> Array:
        check(indices, ids)
        check_indices(indices, len(data), name)
        if count:
            length, indices, ids = int(count[0]), indices[ids >= 0], ids[ids >= 0]
            check_indices(ids, length, name)
        elif ids.size and (ids[0] < 0 or not is_sorted(ids)):
            raise InvalidArgumentError(f"{name} needs sorted ids of 0 or more, but has {ids}.")
        else:
            length = int(ids[-1]) + 1 if ids.size else 0
        return shares(_summed(data, indices, ids, length), ids)

    def gradient_kernel(grad: Array, indices: Array, ids: Array, count: Array) -> Array:
        check(indices, ids)
        check_indices(ids, len(grad), name)
        check_indices(indices, int(count), name)
        return _summed(shares(grad, ids), ids, indices, int(count))

    def shares(rows: Array, ids: Array) -> Array:
        if not power:
            return rows
        rows, counts = widened(rows), np.maximum(np.bincount(ids, minlength=len(rows)), 1)
        return (rows.T / (counts**power).astype(rows.dtype)).T

    def gradient_body(grad: Tensor, indices: Tensor, ids: Tensor, count: Tensor) -> Tensor:
        return scatter.unsorted_segment_sum(spread(grad, ids), indices, count)

    def spread(grad: Tensor, ids: Tensor) -> Tensor:
        return gather.gather(_shares(power, grad, ids), ids, 0)

    def gradient(
        grad: Tensor, y: Tensor, data: Tensor, *picks: Tensor, sparse_gradient: bool
    ) -> Any:
        indices, ids = picks[:2]
        if sparse_gradient:
            return gather.sliced_gradient(spread(grad, ids), indices, shape_of(data))
        return backward(grad, indices, ids, size_along(data, 0))

    define = partial(Op, Kind.COMPOSITE, T=allowed, Tidx=INDEX, Tsegmentids=INDEX)
    picks = "indices: Tidx, segment_ids: Tsegmentids"
    plain = define(f"{name}(data: T, {picks}) -> output: T", body)
    counted = define(
        f"{name}WithNumSegments(data: T, {picks}, num_segments: Tnumsegments) -> output: T",
        body,
        Tnumsegments=INDEX,
    )
    backward = define(
        f"{name}Grad(grad: T, {picks}, output_dim0: int32) -> output: T", gradient_body
    )
    for op in (plain, counted):
        op.gradient("data")(gradient)
        op.kernel(kernel)
    backward.kernel(gradient_kernel)
    return plain, counted, backward


sparse_segment_sum = _segment_ops("SparseSegmentSum", 0, REALS)
sparse_segment_mean = _segment_ops("SparseSegmentMean", 1, FLOATS)
sparse_segment_sqrt_n = _segment_ops("SparseSegmentSqrtN", 0.5, FLOATS)
