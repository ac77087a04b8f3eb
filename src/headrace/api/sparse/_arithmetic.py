"""Arithmetic on sparse tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.api.math._wrapping import described
from headrace.api.sparse._layout import as_sparse, shaped
from headrace.composites.checks import require
from headrace.composites.ragged.partition import arange, count_of
from headrace.composites.sparse import SparseTensor, SparseTensorValue
from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.core.op import Op
from headrace.core.tensor import Tensor
from headrace.ops import elementwise, gather, movement, reductions
from headrace.ops import sparse_math as ops
from headrace.ops.broadcasting import conjugate
from headrace.ops.elementwise import equal
from headrace.ops.sizes import shape_of, static_rank

_SPARSE = SparseTensor, SparseTensorValue


def require_same(a: Tensor, b: Tensor, what: str) -> None:
    message = f"These tensors must have the same {what}, but have"
    require(equal(shape_of(a), shape_of(b)), message, a, b)
    require(equal(a, b), message, a, b)


def add(a: Any, b: Any, threshold: Any = 0) -> Any:
    """The sum, which is sparse if both are. It then omits sums smaller than the threshold."""
    if not isinstance(a, _SPARSE):
        a, b = b, a
    x = as_sparse(a)
    if not isinstance(b, _SPARSE):
        dense = convert(b, hint=x.dtype)
        require_same(x.dense_shape, shape_of(dense, dtypes.int64), "shape")
        return ops.sparse_tensor_dense_add(*x._parts, dense)
    y = as_sparse(b)
    require_same(x.dense_shape, y.dense_shape, "shape")
    x.shape.assert_is_compatible_with(y.shape)
    indices, values, _ = ops.sparse_add(
        *x._parts, *y._parts, convert(threshold, x.dtype.real_dtype)
    )
    return shaped(indices, values, x)


def _pairwise(op: Op, a: Any, b: Any, name: str | None) -> SparseTensor:
    x, y = as_sparse(a), as_sparse(b)
    require_same(x.dense_shape, y.dense_shape, "shape")
    indices, values = op(*x._parts, *y._parts, name=name)
    return shaped(indices, values, x)


def maximum(sp_a: Any, sp_b: Any, name: str | None = None) -> SparseTensor:
    """The larger element, wherever either has one. An absent one counts as zero."""
    return _pairwise(ops.sparse_sparse_maximum, sp_a, sp_b, name)


def minimum(sp_a: Any, sp_b: Any, name: str | None = None) -> SparseTensor:
    """The smaller element, wherever either has one. An absent one counts as zero."""
    return _pairwise(ops.sparse_sparse_minimum, sp_a, sp_b, name)


def map_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> SparseTensor:
    """Calls `op` with the values of each sparse argument, and puts its result in their place."""
    found = [leaf for leaf in nest.flatten((args, kwargs)) if isinstance(leaf, SparseTensor)]
    if not found:
        raise ValueError("map_values needs at least one SparseTensor among its arguments.")
    for other in found[1:]:
        require_same(found[0].dense_shape, other.dense_shape, "shape")
        require_same(found[0].indices, other.indices, "indices")
    args, kwargs = nest.map_structure(
        lambda leaf: leaf.values if isinstance(leaf, SparseTensor) else leaf, (args, kwargs)
    )
    return found[0].with_values(op(*args, **kwargs))


def _reduction(public_name: str, to_dense: Op, to_sparse: Op, what: str) -> Callable[..., Any]:
    def function(
        sp_input: Any,
        axis: Any = None,
        keepdims: Any = None,
        output_is_sparse: bool = False,
        name: str | None = None,
    ) -> Any:
        x = as_sparse(sp_input)
        axes = arange(count_of(x.dense_shape, dtypes.int32)) if axis is None else axis
        op = to_sparse if output_is_sparse else to_dense
        result = op(*x._parts, axes, keep_dims=bool(keepdims), name=name)
        return SparseTensor(*result) if output_is_sparse else result

    doc = f"The {what} of the values that are present, over the given axes or by default all."
    return described(function, f"sparse.{public_name}", doc)


reduce_sum = _reduction("reduce_sum", ops.sparse_reduce_sum, ops.sparse_reduce_sum_sparse, "sum")
reduce_max = _reduction(
    "reduce_max", ops.sparse_reduce_max, ops.sparse_reduce_max_sparse, "largest"
)


def softmax(sp_input: Any, name: str | None = None) -> SparseTensor:
    """The softmax along the last axis, in which absent elements take no part."""
    x = as_sparse(sp_input)
    return x.with_values(ops.sparse_softmax(*x._parts, name=name))


def sparse_dense_matmul(
    sp_a: Any, b: Any, adjoint_a: bool = False, adjoint_b: bool = False, name: str | None = None
) -> Tensor:
    """The product of two matrices, of which either one is sparse."""
    if isinstance(b, _SPARSE) and not isinstance(sp_a, _SPARSE):
        flipped = sparse_dense_matmul(b, sp_a, not adjoint_b, not adjoint_a, name)
        return conjugate(movement.transpose(flipped, [1, 0]))
    x = as_sparse(sp_a)
    dense = convert(b, hint=x.dtype)
    message = f"Cannot multiply shapes {x.shape} and {dense.shape} as matrices."
    require(x.shape.rank in (2, None) and dense.shape.rank in (2, None), message)
    sizes = x.shape[0 if adjoint_a else 1], dense.shape[1 if adjoint_b else 0]
    require(None in sizes or sizes[0] == sizes[1], message)
    return ops.sparse_tensor_dense_mat_mul(
        *x._parts, dense, adjoint_a=adjoint_a, adjoint_b=adjoint_b, name=name
    )


def sampled_addmm(
    indices: Any,
    values: Any,
    dense_shape: Any,
    mat1: Any,
    mat2: Any,
    beta: Any = 1.0,
    alpha: Any = 1.0,
    output_type: Any = dtypes.float32,
) -> tuple[Tensor, Tensor, Tensor]:
    """The parts of `beta * sparse + alpha * mat1 @ mat2`, computed only at the given indices."""
    indices, shape = convert(indices), convert(dense_shape, hint=dtypes.int32)
    values, a, b = (
        elementwise.cast_to(convert(x), as_dtype(output_type)) for x in (values, mat1, mat2)
    )
    fits = equal(elementwise.cast_to(shape, dtypes.int32), [shape_of(a)[-2], shape_of(b)[-1]])
    require(fits, f"Shapes {a.shape} and {b.shape} do not multiply to the shape", shape)
    batch = static_rank(a) - 2
    columns = movement.transpose(b, [*range(batch), batch + 1, batch])
    left = gather.gather(a, indices[..., 0], batch, batch_dims=batch)
    right = gather.gather(columns, indices[..., 1], batch, batch_dims=batch)
    return indices, alpha * reductions.reduce_sum(left * right, -1) + beta * values, shape


def _segment(public_name: str, family: tuple[Op, ...], what: str) -> Callable[..., Tensor]:
    def function(
        data: Any,
        indices: Any,
        segment_ids: Any,
        num_segments: Any = None,
        name: str | None = None,
        sparse_gradient: bool = False,
    ) -> Tensor:
        op, count = (family[0], []) if num_segments is None else (family[1], [num_segments])
        return op(data, indices, segment_ids, *count, sparse_gradient=sparse_gradient, name=name)

    doc = f"Row i is the {what} of the rows `data[indices[j]]` for which `segment_ids[j]` is i."
    return described(function, f"sparse.{public_name}", doc)


segment_sum = _segment("segment_sum", ops.sparse_segment_sum, "sum")
segment_mean = _segment("segment_mean", ops.sparse_segment_mean, "mean")
segment_sqrt_n = _segment(
    "segment_sqrt_n", ops.sparse_segment_sqrt_n, "sum, over the root of the count,"
)
