"""Arithmetic on sparse tensors, and reductions of chosen rows, as gathers and segment sums."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, INDEX, NUMBERS, REALS
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Kind, Op, composite_op
from headrace.core.spec import Array
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, gather, movement, scatter, segments, sparse
from headrace.ops.broadcasting import conjugate
from headrace.ops.coordinates import check_indices
from headrace.ops.sizes import shape_of, size_along

_A = "a_indices: int64, a_values: T, a_shape: int64"
_B = "b_indices: int64, b_values: T, b_shape: int64"
_INPUT = "input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32"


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


def _pairwise(name: str, combine: Callable[[Tensor, Tensor], Tensor]) -> Op:
    def body(*parts: Tensor) -> tuple[Tensor, Tensor]:
        indices, a, b = _aligned(*parts)
        return indices, combine(a, b)

    signature = f"{name}({_A}, {_B}) -> output_indices: int64, output_values: T"
    return Op(Kind.COMPOSITE, signature, body, T=REALS)


sparse_sparse_maximum = _pairwise("SparseSparseMaximum", lambda a, b: elementwise.maximum(a, b))
sparse_sparse_minimum = _pairwise("SparseSparseMinimum", lambda a, b: elementwise.minimum(a, b))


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
    "SparseSoftmax(sp_indices: int64, sp_values: T, sp_shape: int64) -> output: T", T=FLOATS
)
def sparse_softmax(indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    """Over the values that are present along the last axis."""
    _, ids, count = sparse.distinct(indices[:, :-1], shape[:-1])
    largest = segments.unsorted_segment_max(movement.stop_gradient(values), ids, count)
    powers = elementwise.exp(values - gather.gather(largest, ids, 0))
    return powers / gather.gather(scatter.unsorted_segment_sum(powers, ids, count), ids, 0)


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


def _reductions(name: str, by_segment: Callable[..., Tensor], **allowed: Any) -> tuple[Op, Op]:
    """Defines the reduction of the values that are present, with a dense and a sparse result."""

    def to_sparse(*inputs: Tensor, keep_dims: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        return _reduced(by_segment, keep_dims, *inputs)

    def to_dense(*inputs: Tensor, keep_dims: bool = False) -> Tensor:
        indices, values, shape = _reduced(by_segment, keep_dims, *inputs)
        zero = creation.zero(values.dtype)
        return sparse.sparse_to_dense(indices, shape, values, zero, validate_indices=False)

    outputs = "output_indices: int64, output_values: T, output_shape: int64"
    return (
        Op(Kind.COMPOSITE, f"{name}({_INPUT}) -> output: T", to_dense, **allowed),
        Op(Kind.COMPOSITE, f"{name}Sparse({_INPUT}) -> {outputs}", to_sparse, **allowed),
    )


sparse_reduce_sum, sparse_reduce_sum_sparse = _reductions(
    "SparseReduceSum", lambda *args: scatter.unsorted_segment_sum(*args), T=NUMBERS
)
sparse_reduce_max, sparse_reduce_max_sparse = _reductions(
    "SparseReduceMax", lambda *args: segments.unsorted_segment_max(*args), T=REALS
)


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
        if not count and ids.size and (ids[0] < 0 or (ids[1:] < ids[:-1]).any()):
            raise InvalidArgumentError(f"{name} needs sorted ids of 0 or more, but has {ids}.")
        length = count[0] if count else ids.max(initial=-1) + 1
        return shares(scatter.combined(np.add, 0, data[indices], ids, length), ids)

    def gradient_kernel(grad: Array, indices: Array, ids: Array, count: Array) -> Array:
        check(indices, ids)
        check_indices(ids, len(grad), name)
        return scatter.combined(np.add, 0, shares(grad, ids)[ids], indices, count)

    def shares(rows: Array, ids: Array) -> Array:
        if not power:
            return rows
        counts = np.maximum(np.bincount(ids[ids >= 0], minlength=len(rows)), 1)
        return (rows.T / counts**power).T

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
