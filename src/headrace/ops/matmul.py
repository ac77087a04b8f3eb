"""Products of matrices."""

from __future__ import annotations

import math

import numpy as np

from headrace.core.dtypes import NUMBERS, REALS
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import composite_op, core_op
from headrace.core.spec import Array, Dims, Spec, broadcast_dims, differ, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import movement, numerics, sizes, slicing
from headrace.ops.broadcasting import conjugate

# A product does many operations for each element, so it repays a native call at a smaller size.
_COMPILED_FROM = 4096


def _product_dims(op_name: str, a: Dims, b: Dims, flip_a: bool, flip_b: bool) -> Dims:
    """The rows and columns of a product, from the whole shapes of its factors."""
    rows, inner_a = a[:-3:-1] if flip_a else a[-2:]
    inner_b, columns = b[:-3:-1] if flip_b else b[-2:]
    if differ(inner_a, inner_b):
        hint = "" if flip_b or differ(inner_a, columns) else " Did you mean transpose_b=True?"
        raise InvalidArgumentError(
            f"{op_name} needs as many columns in a as rows in b, but a has shape {a} "
            f"({inner_a} columns) and b has shape {b} ({inner_b} rows).{hint}"
        )
    return rows, columns


@core_op("MatMul(a: T, b: T) -> product: T", T=NUMBERS, compiled_from=_COMPILED_FROM)
def mat_mul(
    a: Array,
    b: Array,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    grad_a: bool = False,
    grad_b: bool = False,
) -> Array:
    """`grad_a` and `grad_b` are hints that an operand is a gradient."""
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError("the operands must be matrices")
    if a.itemsize == 2:
        a, b = numerics.widened(a), numerics.widened(b)
    return (a.T if transpose_a else a).dot(b.T if transpose_b else b)


@mat_mul.shape
def _mat_mul_shape(a: Spec, b: Spec, *, transpose_a: bool, transpose_b: bool, **_: bool) -> Dims:
    left, right = a.ranked(2, "MatMul's a"), b.ranked(2, "MatMul's b")
    return _product_dims("MatMul", left, right, transpose_a, transpose_b)


@mat_mul.gradient("a")
def _mat_mul_by_a(
    grad: Tensor,
    y: Tensor,
    a: Tensor,
    b: Tensor,
    *,
    transpose_a: bool,
    transpose_b: bool,
    **_: bool,
) -> Tensor:
    if transpose_a:
        return mat_mul(conjugate(b), grad, transpose_a=transpose_b, transpose_b=True)
    return mat_mul(grad, conjugate(b), transpose_b=not transpose_b)


@mat_mul.gradient("b")
def _mat_mul_by_b(
    grad: Tensor,
    y: Tensor,
    a: Tensor,
    b: Tensor,
    *,
    transpose_a: bool,
    transpose_b: bool,
    **_: bool,
) -> Tensor:
    if transpose_b:
        return mat_mul(grad, conjugate(a), transpose_a=True, transpose_b=transpose_a)
    return mat_mul(conjugate(a), grad, transpose_a=not transpose_a)


@core_op("BatchMatMulV2(x: T, y: T) -> output: T", T=NUMBERS, compiled_from=_COMPILED_FROM)
def batch_mat_mul(
    x: Array,
    y: Array,
    *,
    adj_x: bool = False,
    adj_y: bool = False,
    grad_x: bool = False,
    grad_y: bool = False,
) -> Array:
    """Multiplies the matrices in the last two axes, and broadcasts the other axes."""
    if x.ndim < 2 or y.ndim < 2:
        raise ValueError("the operands must be batches of matrices")
    x, y = numerics.widened(x), numerics.widened(y)
    return np.matmul(x.mT.conj() if adj_x else x, y.mT.conj() if adj_y else y)


@batch_mat_mul.shape
def _batch_mat_mul_shape(x: Spec, y: Spec, *, adj_x: bool, adj_y: bool, **_: bool) -> Dims | None:
    left, right = x.ranked_at_least(2, "BatchMatMul's x"), y.ranked_at_least(2, "BatchMatMul's y")
    if left is None or right is None:
        return None
    batch = broadcast_dims("BatchMatMul", left[:-2], right[:-2]) or ()
    return batch + _product_dims("BatchMatMul", left, right, adj_x, adj_y)


@batch_mat_mul.gradient("x")
def _batch_mat_mul_by_x(
    grad: Tensor, z: Tensor, x: Tensor, y: Tensor, *, adj_x: bool, adj_y: bool, **_: bool
) -> Tensor:
    if adj_x:
        return sizes.unbroadcast(batch_mat_mul(y, grad, adj_x=adj_y, adj_y=True), x)
    return sizes.unbroadcast(batch_mat_mul(grad, y, adj_y=not adj_y), x)


@batch_mat_mul.gradient("y")
def _batch_mat_mul_by_y(
    grad: Tensor, z: Tensor, x: Tensor, y: Tensor, *, adj_x: bool, adj_y: bool, **_: bool
) -> Tensor:
    if y.ndim == 2 and x.ndim is not None and not adj_x:
        # The whole batch shares y, so one tall product does the sum over it too.
        x, grad = _stacked_rows(x), _stacked_rows(grad)
    if adj_y:
        return sizes.unbroadcast(matmul(grad, x, adjoint_a=True, adjoint_b=adj_x), y)
    return sizes.unbroadcast(matmul(x, grad, adjoint_a=not adj_x), y)


def _stacked_rows(x: Tensor) -> Tensor:
    *leading, columns = sizes.sizes(x)
    return movement.reshape(x, [math.prod(leading), columns])


@composite_op("BatchMatMul(x: T, y: T) -> output: T", T=NUMBERS)
def legacy_batch_mat_mul(
    x: Tensor,
    y: Tensor,
    *,
    adj_x: bool = False,
    adj_y: bool = False,
    grad_x: bool = False,
    grad_y: bool = False,
) -> Tensor:
    """BatchMatMulV2 without broadcasting."""
    return batch_mat_mul(x, y, adj_x=adj_x, adj_y=adj_y)


@legacy_batch_mat_mul.shape
def _legacy_batch_mat_mul_shape(x: Spec, y: Spec, **attrs: bool) -> Dims | None:
    merge_dims(x.dims and x.dims[:-2], y.dims and y.dims[:-2], "BatchMatMul's batches")
    return _batch_mat_mul_shape(x, y, **attrs)


def matmul(
    a: Tensor,
    b: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    name: str | None = None,
) -> Tensor:
    """The product of two matrices or batches of them, by whichever op suits their ranks."""
    flip_a, flip_b = transpose_a or adjoint_a, transpose_b or adjoint_b
    rank_a, rank_b = a.ndim, b.ndim
    batched = rank_a is None or rank_b is None or rank_a > 2 or rank_b > 2
    if a.dtype.kind == "c":
        # One op can only transpose its operands, and the other can only take their adjoints.
        a = conjugate(a) if (transpose_a if batched else adjoint_a) else a
        b = conjugate(b) if (transpose_b if batched else adjoint_b) else b
    if batched:
        return batch_mat_mul(a, b, adj_x=flip_a, adj_y=flip_b, name=name)
    return mat_mul(a, b, transpose_a=flip_a, transpose_b=flip_b, name=name)


@composite_op("Cross(a: T, b: T) -> product: T", T=REALS)
def cross(a: Tensor, b: Tensor) -> Tensor:
    (a1, a2, a3), (b1, b2, b3) = (slicing.unpack(x, num=3, axis=-1) for x in (a, b))
    return movement.pack([a2 * b3 - a3 * b2, a3 * b1 - a1 * b3, a1 * b2 - a2 * b1], axis=-1)


@cross.kernel
def _cross_kernel(a: Array, b: Array) -> Array:
    ahead, behind = [1, 2, 0], [2, 0, 1]
    return a.take(ahead, -1) * b.take(behind, -1) - a.take(behind, -1) * b.take(ahead, -1)


@cross.shape
def _cross_shape(a: Spec, b: Spec) -> Dims | None:
    dims = merge_dims(a.ranked_at_least(1, "Cross's a"), b.dims, "Cross's a and b")
    if dims is not None and differ(dims[-1] if dims else 0, 3):
        raise InvalidArgumentError(f"Cross needs vectors of three elements, not shape {dims}.")
    return dims


cross.gradient("a")(lambda grad, y, a, b: cross(b, grad))
cross.gradient("b")(lambda grad, y, a, b: cross(grad, a))
