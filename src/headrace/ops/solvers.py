"""Inverses, determinants and linear systems, on LAPACK. Leading axes are batches."""

from __future__ import annotations

import math
import warnings
from functools import partial
from typing import Any

import numpy as np

from headrace.core.conversion import convert
from headrace.core.dtypes import COMPLEX, HALVES, INEXACT
from headrace.core.errors import InvalidArgumentError, UnimplementedError
from headrace.core.op import composite_op, host_op
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, broadcast_dims, differ, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import (
    creation,
    diagonals,
    elementwise,
    gather,
    matmul,
    matrices,
    movement,
    reductions,
    sizes,
    slicing,
)
from headrace.ops.broadcasting import conjugate
from headrace.ops.matrices import batched, each_matrix, square_dims
from headrace.ops.numerics import widened

_SYSTEM = "(matrix: T, rhs: T) -> output: T"


def _oriented(a: Array, adjoint: bool) -> Array:
    return widened(a).mT.conj() if adjoint else widened(a)


def _solution_dims(op_name: str, a: Dims | None, rhs: Spec, broadcasts: bool) -> Dims | None:
    b = rhs.ranked_at_least(2, f"{op_name}'s rhs")
    if a is None or b is None:
        return None
    if differ(a[-2], b[-2]):
        raise InvalidArgumentError(
            f"{op_name} needs as many rows in rhs as in the matrix, but has shapes {b} and {a}."
        )
    if broadcasts:
        batch = broadcast_dims(op_name, a[:-2], b[:-2])
    else:
        batch = merge_dims(a[:-2], b[:-2], f"The batches of {op_name}'s matrix and rhs")
    return (*(batch or ()), a[-1], b[-1])


def _square_solution_dims(op_name: str, a: Spec, rhs: Spec, broadcasts: bool) -> Dims | None:
    dims = _solution_dims(op_name, square_dims(a, op_name), rhs, broadcasts)
    if dims and rhs.dims and dims[-2] is UNKNOWN:
        return (*dims[:-2], *rhs.dims[-2:])
    return dims


def _by_matrix(by_rhs: Tensor, x: Tensor, adjoint: bool) -> Tensor:
    """The gradient of a system's matrix, from that of its right-hand side and the solution."""
    left, right = (x, by_rhs) if adjoint else (by_rhs, x)
    return matmul.matmul(-left, right, adjoint_b=True)


@host_op("MatrixInverse(input: T) -> output: T", T=INEXACT)
def matrix_inverse(a: Array, *, adjoint: bool = False) -> Array:
    return batched(np.linalg.inv, _oriented(a, adjoint))


matrix_inverse.shape(lambda a, adjoint: square_dims(a, "MatrixInverse"))


@matrix_inverse.gradient("input")
def _matrix_inverse_gradient(grad: Tensor, y: Tensor, a: Tensor, *, adjoint: bool) -> Tensor:
    return _by_matrix(matmul.matmul(y, grad, adjoint_a=True), y, adjoint)


@host_op("MatrixSolve" + _SYSTEM, T=INEXACT)
def matrix_solve(a: Array, rhs: Array, *, adjoint: bool = False) -> Array:
    return batched(np.linalg.solve, _oriented(a, adjoint), rhs)


matrix_solve.shape(lambda a, rhs, adjoint: _square_solution_dims("MatrixSolve", a, rhs, False))


@matrix_solve.gradients
def _matrix_solve_gradients(call: Any, outputs: Any, grads: Any, wanted: Any) -> list[Any]:
    adjoint = call.attrs["adjoint"]
    by_rhs = matrix_solve(call.inputs[0], grads[0], adjoint=not adjoint)
    return [_by_matrix(by_rhs, outputs[0], adjoint) if wanted[0] else None, by_rhs]


@host_op("MatrixTriangularSolve" + _SYSTEM, T=INEXACT)
def matrix_triangular_solve(
    a: Array, rhs: Array, *, lower: bool = True, adjoint: bool = False
) -> Array:
    """Reads only one triangle of the matrix."""
    a, rhs, lower = _oriented(a, adjoint), widened(rhs), lower != adjoint
    batch, count = broadcast_dims("", a.shape[:-2], rhs.shape[:-2]) or (), a.shape[-1]
    x = np.empty(batch + rhs.shape[-2:], a.dtype)
    if math.prod(batch) <= 2 * count:
        from scipy.linalg import get_blas_funcs

        solve = get_blas_funcs("trsm", (a,))
        return each_matrix(lambda a, b: solve(1, a, b, lower=lower), x, a, rhs)
    # With many small systems, it takes fewer steps to substitute in all of them at once.
    for row in range(count) if lower else reversed(range(count)):
        this, solved = slice(row, row + 1), slice(row) if lower else slice(row + 1, count)
        remainder = rhs[..., this, :] - a[..., this, solved] @ x[..., solved, :]
        x[..., this, :] = remainder / a[..., this, this]
    return x


@matrix_triangular_solve.shape
def _matrix_triangular_solve_shape(a: Spec, rhs: Spec, **_: bool) -> Dims | None:
    return _square_solution_dims("MatrixTriangularSolve", a, rhs, broadcasts=True)


@matrix_triangular_solve.gradients
def _triangular_solve_gradients(call: Any, outputs: Any, grads: Any, wanted: Any) -> list[Any]:
    (a, rhs), lower, adjoint = call.inputs, call.attrs["lower"], call.attrs["adjoint"]
    by_rhs, by_a = matrix_triangular_solve(a, grads[0], lower=lower, adjoint=not adjoint), None
    if wanted[0]:
        whole = sizes.unbroadcast(_by_matrix(by_rhs, outputs[0], adjoint), a)
        by_a = diagonals.matrix_band_part(whole, *((-1, 0) if lower else (0, -1)))
    return [by_a, sizes.unbroadcast(by_rhs, rhs) if wanted[1] else None]


@composite_op("BandedTriangularSolve" + _SYSTEM, T=INEXACT)
def banded_triangular_solve(
    bands: Tensor, rhs: Tensor, *, lower: bool = True, adjoint: bool = False
) -> Tensor:
    """The triangular matrix is given as its packed diagonals, with alignment LEFT_RIGHT."""
    count, side = sizes.size_along(bands, -2), sizes.size_along(bands, -1)
    place = creation.range_(0, side, 1)
    column_less_row = place - place[:, None]
    band = -column_less_row if lower else count - 1 - column_less_row
    inside = (band >= 0) & (band < count)
    flat = movement.reshape(bands, [*sizes.sizes(bands)[:-2], count * side])
    picked = gather.gather(flat, elementwise.select(inside, band * side + place[:, None], 0), -1)
    a = elementwise.select(inside, picked, 0)
    return matrix_triangular_solve(a, rhs, lower=lower, adjoint=adjoint)


@host_op("MatrixSolveLs(matrix: T, rhs: T, l2_regularizer: float64) -> output: T", T=INEXACT)
def matrix_solve_ls(a: Array, rhs: Array, penalty: Array, *, fast: bool = True) -> Array:
    """Least squares. `fast` solves the normal equations; otherwise the penalty does not apply."""
    if penalty < 0:
        raise InvalidArgumentError(f"MatrixSolveLs's l2_regularizer is negative: {penalty}.")
    rows, columns = a.shape[-2:]

    def solve(a: Array, rhs: Array) -> Array:
        if not fast:
            return np.linalg.pinv(a, max(rows, columns) * np.finfo(a.dtype).eps) @ rhs
        ridge, back = penalty * np.eye(min(rows, columns)), a.mT.conj()
        if rows >= columns:
            return np.linalg.solve(back @ a + ridge, back @ rhs)
        return back @ np.linalg.solve(a @ back + ridge, rhs)

    return batched(solve, a, rhs)


@matrix_solve_ls.shape
def _matrix_solve_ls_shape(a: Spec, rhs: Spec, penalty: Spec, *, fast: bool) -> Dims | None:
    penalty.ranked(0, "MatrixSolveLs's l2_regularizer")
    dims = a.ranked_at_least(2, "MatrixSolveLs's matrix")
    return _solution_dims("MatrixSolveLs", dims, rhs, broadcasts=False)


@matrix_solve_ls.gradients
def _matrix_solve_ls_gradients(call: Any, outputs: Any, grads: Any, wanted: Any) -> list[Any]:
    """With P the regularised pseudo-inverse, x = P rhs; the terms are those of the change in P."""
    (a, rhs, penalty), (x,), (grad,) = call.inputs, outputs, grads
    if not call.attrs["fast"]:
        raise ValueError("Least squares has a gradient only with fast=True.")
    product, rows, columns = matmul.matmul, sizes.size_along(a, -2), sizes.size_along(a, -1)
    by_rhs = matrix_solve_ls(matrices.adjoint(a), grad, penalty)
    # Only the smaller Gram matrix is sure to be invertible, so the other's solve is given the
    # identity and zeros instead. That spares a branch on sizes, which may be open.
    is_tall, ridge = convert(rows >= columns), elementwise.cast_to(penalty, a.dtype)

    def gram_solve(gram: Tensor, b: Tensor, applies: Tensor) -> Tensor:
        diagonal = diagonals.main_diagonal(gram) + elementwise.select(applies, ridge, 1)
        solved = matrix_solve(diagonals.with_main_diagonal(gram, diagonal), b)
        return elementwise.select(applies, solved, 0)

    tall = gram_solve(product(a, a, adjoint_a=True), grad, is_tall)
    wide = gram_solve(product(a, a, adjoint_b=True), rhs, ~is_tall)
    by_a = (
        _by_matrix(by_rhs, x, adjoint=False)
        + product(rhs - product(a, x), tall, adjoint_b=True)
        + product(wide, grad - product(a, by_rhs, adjoint_a=True), adjoint_b=True)
    )
    return [by_a, by_rhs, None]


@host_op("TridiagonalSolve(diagonals: T, rhs: T) -> output: T", T=INEXACT - HALVES)
def tridiagonal_solve(
    bands: Array, rhs: Array, *, partial_pivoting: bool = True, perturb_singular: bool = False
) -> Array:
    """The bands are the upper, main and lower diagonals, each by row. A singular system gives NaN.

    Pivoting is always used: `partial_pivoting=False` only offers to trade accuracy for speed.
    """
    from scipy.linalg import get_lapack_funcs

    def solve(bands: Array, rhs: Array) -> Any:
        """A batch is one long system, in which nothing links the parts."""
        upper, main, lower = bands.reshape(-1, 3, bands.shape[-1]).swapaxes(0, 1).copy()
        upper[:, -1] = lower[:, 0] = 0
        # LAPACK wants one element off the diagonal even for a single equation.
        cut = int(main.size > 1)
        diagonals = lower.ravel()[cut:], main.ravel(), upper.ravel()[: main.size - cut]
        *_, x, singular = get_lapack_funcs("gtsv", (rhs,))(*diagonals, rhs.reshape(main.size, -1))
        return np.nan if singular else x.reshape(rhs.shape)

    if not rhs.size:
        return rhs
    # A part that fails spoils the others.
    if np.isfinite(x := solve(bands, rhs)).all():
        return x
    return each_matrix(solve, np.empty_like(rhs), bands, rhs)


@tridiagonal_solve.shape
def _tridiagonal_solve_shape(bands: Spec, rhs: Spec, perturb_singular: bool, **_: bool) -> Any:
    if perturb_singular:
        raise UnimplementedError("TridiagonalSolve with perturb_singular is not implemented.")
    dims = rhs.ranked_at_least(2, "TridiagonalSolve's rhs")
    needed = dims and (*dims[:-2], 3, dims[-2])
    merge_dims(bands.dims, needed, "TridiagonalSolve's diagonals and those that fit its rhs")
    return dims


@tridiagonal_solve.gradients
def _tridiagonal_solve_gradients(call: Any, outputs: Any, grads: Any, wanted: Any) -> list[Any]:
    flipped = adjoint_bands(call.inputs[0])
    by_rhs, x = tridiagonal_solve(flipped, grads[0], **call.attrs), conjugate(outputs[0])
    neighbours = movement.pack([_next_rows(x), x, _previous_rows(x)], axis=-3)
    return [-reductions.reduce_sum(by_rhs[..., None, :, :] * neighbours, -1), by_rhs]


def adjoint_bands(bands: Tensor) -> Tensor:
    """The three diagonals of a tridiagonal matrix's adjoint."""
    upper, main, lower = slicing.unpack(conjugate(bands)[..., None], num=3, axis=-3)
    return movement.pack([_next_rows(lower), main, _previous_rows(upper)], axis=-3)[..., 0]


def _next_rows(x: Tensor) -> Tensor:
    return movement.concat([x[..., 1:, :], creation.zeros_like(x[..., :1, :])], -2)


def _previous_rows(x: Tensor) -> Tensor:
    return movement.concat([creation.zeros_like(x[..., :1, :]), x[..., :-1, :]], -2)


@composite_op(
    "TridiagonalMatMul(superdiag: T, maindiag: T, subdiag: T, rhs: T) -> output: T", T=INEXACT
)
def tridiagonal_mat_mul(upper: Tensor, main: Tensor, lower: Tensor, rhs: Tensor) -> Tensor:
    """Each diagonal is a row, in which an element is at the place of its row of the matrix."""
    upper, main, lower = map(matrices.transposed, (upper, main, lower))
    return (
        main * rhs
        + _next_rows(_previous_rows(upper) * rhs)
        + _previous_rows(_next_rows(lower) * rhs)
    )


@tridiagonal_mat_mul.kernel
def _tridiagonal_mat_mul_kernel(upper: Array, main: Array, lower: Array, rhs: Array) -> Array:
    result = main.mT * rhs
    result[..., :-1, :] += upper.mT[..., :-1, :] * rhs[..., 1:, :]
    result[..., 1:, :] += lower.mT[..., 1:, :] * rhs[..., :-1, :]
    return result


@tridiagonal_mat_mul.shape
def _tridiagonal_mat_mul_shape(upper: Spec, main: Spec, lower: Spec, rhs: Spec) -> Dims | None:
    dims = rhs.ranked_at_least(2, "TridiagonalMatMul's rhs")
    for band in (upper, main, lower):
        needed = dims and (*dims[:-2], 1, dims[-2])
        merge_dims(band.dims, needed, "TridiagonalMatMul's diagonals and those that fit its rhs")
    return dims


@host_op("MatrixDeterminant(input: T) -> output: T", T=INEXACT)
def matrix_determinant(a: Array) -> Array:
    return batched(np.linalg.det, a)


@matrix_determinant.shape
def _determinant_shape(a: Spec) -> Dims | None:
    dims = square_dims(a, "MatrixDeterminant")
    return dims and dims[:-2]


@matrix_determinant.gradient("input")
def _determinant_gradient(grad: Tensor, y: Tensor, a: Tensor) -> Tensor:
    return (grad * conjugate(y))[..., None, None] * matrix_inverse(a, adjoint=True)


@host_op("LogMatrixDeterminant(input: T) -> sign: T, log_abs_determinant: T", T=INEXACT)
def log_matrix_determinant(a: Array) -> tuple[Array, Array]:
    return batched(np.linalg.slogdet, a)


log_matrix_determinant.shape(lambda a: (_determinant_shape(a),) * 2)


@log_matrix_determinant.gradient("input")
def _log_determinant_gradient(grads: Any, results: Any, a: Tensor) -> Tensor:
    """The size and the phase are the real and imaginary parts of the determinant's logarithm."""
    by_sign, scale = grads
    if a.dtype.is_complex:
        phase = elementwise.imag(by_sign * conjugate(results[0]), Tout=a.dtype.real_dtype)
        scale = elementwise.complex(elementwise.real_part(scale), phase, Tout=a.dtype)
    return scale[..., None, None] * matrix_inverse(a, adjoint=True)


def _by_eigenvalues(function: np.ufunc, a: Array) -> tuple[Array, Any]:
    """A function whose cut is the negative axis, and for which matrices the result is precise."""
    values, vectors = np.linalg.eig(a.astype(np.promote_types(a.dtype, np.float64)))
    inverse = np.linalg.inv(vectors)
    result = (vectors * function(values)[..., None, :]) @ inverse
    # The vectors have length 1, so their inverse says how much they magnify errors.
    clear = (abs(inverse) < 100) & (values.real > -0.99 * abs(values))[..., None]
    return result if np.iscomplexobj(a) else result.real, clear.all((-2, -1))


def _matrix_function(function: np.ufunc, a: Array) -> Array:
    """By eigenvalues where they serve, and else by SciPy's routine, which is far slower."""
    try:
        result, done = batched(partial(_by_eigenvalues, function), a)
    except np.linalg.LinAlgError:
        result, done = np.empty_like(a), np.zeros(a.shape[:-2], bool)
    if done.all():
        return result
    import scipy.linalg

    def apply(matrix: Array) -> Any:
        if not np.isfinite(matrix).all():
            return np.nan
        with warnings.catch_warnings(action="ignore"):
            result = getattr(scipy.linalg, f"{function.__name__}m")(matrix)
        return result if np.iscomplexobj(a) else np.where(result.imag == 0, result.real, np.nan)

    result[~done] = each_matrix(apply, result[~done], widened(a[~done]))
    return result


@host_op("MatrixLogarithm(input: T) -> output: T", T=COMPLEX)
def matrix_logarithm(a: Array) -> Array:
    return _matrix_function(np.log, a)


@host_op("MatrixSquareRoot(input: T) -> output: T", T=INEXACT)
def matrix_square_root(a: Array) -> Array:
    """The principal root. A real matrix that has no real one gives NaN."""
    return _matrix_function(np.sqrt, a)


matrix_logarithm.shape(lambda a: square_dims(a, "MatrixLogarithm"))
matrix_square_root.shape(lambda a: square_dims(a, "MatrixSquareRoot"))


@matrix_square_root.gradient("input")
def _square_root_gradient(grad: Tensor, root: Tensor, a: Tensor) -> Tensor:
    """Solves the Sylvester equation R X + X R = grad, with R the root's adjoint, as one system."""
    *batch, _, side = sizes.sizes(a)
    identity, r = diagonals.diagonal_matrix(creation.ones([side], a.dtype)), conjugate(root)
    left = matrices.transposed(r)[..., :, None, :, None] * identity[:, None, :]
    right = identity[:, None, :, None] * r[..., None, :, None, :]
    system = movement.reshape(left + right, [*batch, side * side, side * side])
    solved = matrix_solve(system, movement.reshape(grad, [*batch, side * side, 1]))
    return movement.reshape(solved, sizes.shape_of(a))
