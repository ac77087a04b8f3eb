"""Factorisations of matrices, on LAPACK. Leading axes are batches."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import COMPLEX, HALVES, INDEX, INEXACT, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import host_op
from headrace.core.spec import Array, Dims, Spec, smaller
from headrace.core.tensor import Tensor
from headrace.ops import diagonals, elementwise, matmul, movement, sizes, solvers
from headrace.ops.broadcasting import conjugate
from headrace.ops.matrices import adjoint, batched, each_matrix, lower_triangle, square_dims
from headrace.ops.numerics import widened

# What an op returns in place of a factor that it was told not to compute.
_ABSENT = np.empty(0)
# Up to this many rows, a call of LAPACK takes longer than the arithmetic on one matrix.
_SHORT = 16


def _fold(x: Tensor) -> Tensor:
    """The lower triangle with half of the diagonal, whose sum with its adjoint is Hermitian."""
    return diagonals.with_main_diagonal(lower_triangle(x), 0.5 * diagonals.main_diagonal(x))


def _inverse_gaps(values: Tensor) -> Tensor:
    """1 / (values[j] - values[i]) at [i, j], and 0 where the two are equal."""
    return elementwise.div_no_nan(1, values[..., None, :] - values[..., None])


def _real(x: Tensor) -> Tensor:
    return elementwise.cast_to(elementwise.real_part(x), x.dtype)


def _sandwich(u: Tensor, middle: Tensor, v: Tensor) -> Tensor:
    return matmul.matmul(u, matmul.matmul(middle, v, adjoint_b=True))


def _check_spare_columns(op_name: str, a: Tensor, determined: Callable[[int, int], bool]) -> None:
    """Refuses to differentiate full factors that have arbitrary columns."""
    sides = a.shape[-2:]
    if sides.is_fully_defined() and not determined(*sides):
        raise NotImplementedError(
            f"{op_name} with full_matrices has no gradient for matrices of shape {sides}."
        )


@host_op("Cholesky(input: T) -> output: T", T=INEXACT)
def cholesky(a: Array) -> Array:
    """Reads the lower triangle. A matrix that is not positive definite gives NaN."""

    def factor(matrices: Array) -> Array:
        try:
            return np.linalg.cholesky(matrices)
        except np.linalg.LinAlgError:
            if matrices.ndim == 2:
                return np.tril(np.full_like(matrices, np.nan))
            return each_matrix(factor, np.empty_like(matrices), matrices)

    return batched(factor, a)


cholesky.shape(lambda a: square_dims(a, "Cholesky"))


@cholesky.gradient("input")
def _cholesky_gradient(grad: Tensor, factor: Tensor, a: Tensor) -> Tensor:
    middle = _fold(matmul.matmul(factor, grad, adjoint_a=True))
    half = solvers.matrix_triangular_solve(factor, middle + adjoint(middle), adjoint=True)
    return 0.5 * solvers.matrix_triangular_solve(factor, adjoint(half), adjoint=True)


@host_op("Qr(input: T) -> q: T, r: T", T=INEXACT)
def qr(a: Array, *, full_matrices: bool = False) -> Any:
    return batched(partial(np.linalg.qr, mode="complete" if full_matrices else "reduced"), a)


@qr.shape
def _qr_shape(a: Spec, *, full_matrices: bool) -> tuple[Dims, Dims] | None:
    if (dims := a.ranked_at_least(2, "Qr's input")) is None:
        return None
    *batch, rows, columns = dims
    inner = rows if full_matrices else smaller(rows, columns)
    return (*batch, rows, inner), (*batch, inner, columns)


@qr.gradient("input")
def _qr_gradient(grads: Any, factors: Any, a: Tensor, *, full_matrices: bool) -> Tensor:
    """The leading columns alone decide q. Any further ones are just multiplied by its adjoint."""
    (q, r), (by_q, by_r), product = factors, grads, matmul.matmul
    count = sizes.size_along(q, -1)
    if full_matrices:
        _check_spare_columns("Qr", a, lambda rows, columns: rows <= columns)
    by_q += product(a[..., count:], by_r[..., count:], adjoint_b=True)
    square = r[..., :count]
    m = _fold(product(square, by_r[..., :count], adjoint_b=True) - product(by_q, q, adjoint_a=True))
    numerator = adjoint(by_q + product(q, m + adjoint(m)))
    leading = adjoint(solvers.matrix_triangular_solve(square, numerator, lower=False))
    return movement.concat([leading, product(q, by_r[..., count:])], -1)


def _eliminated(a: Array) -> tuple[Array, Array]:
    """LU by a step for each column of all matrices at once, which lie along the last axis."""
    count, side, _ = a.shape
    # The last column holds the number of the row.
    x, each = np.empty((side, side + 1, count), a.dtype), np.arange(count)
    x[:, :side], x[:, side] = a.transpose(1, 2, 0), np.arange(side)[:, None]
    for k in range(side - 1):
        places = (
            (k + abs(x[k:, k]).argmax(0)) * x[0].size + each + count * np.arange(side + 1)[:, None]
        )
        pivots = x.take(places)
        x.put(places, x[k])
        x[k] = pivots
        x[k + 1 :, k] /= x[k, k]
        x[k + 1 :, k + 1 : side] -= x[k + 1 :, k, None] * x[k, k + 1 : side]
    return x[:, :side].transpose(2, 0, 1), x[:, side].real.T


def _lapack_lu(a: Array) -> tuple[Array, list[int]]:
    from scipy.linalg import get_lapack_funcs

    packed, swaps, _ = get_lapack_funcs("getrf", (a,))(a)
    order = list(range(len(a)))
    for row, other in enumerate(swaps.tolist()):
        order[row], order[other] = order[other], order[row]
    return packed, order


@host_op("Lu(input: T) -> lu: T, p: output_idx_type", T=INEXACT, output_idx_type=INDEX)
def lu(a: Array, *, output_idx_type: DType = dtypes.int32) -> tuple[Array, Array]:
    """Both triangles in one matrix, and the order p of rows for which a[p] is their product."""
    if not a.size:
        return a, np.empty(a.shape[:-1], int)
    flat = widened(a).reshape(-1, *a.shape[-2:])
    if a.shape[-1] <= min(len(flat) // 8, _SHORT):
        packed, order = batched(_eliminated, flat)
    else:
        packed, order = map(np.array, zip(*map(_lapack_lu, flat), strict=True))
    if not packed.diagonal(0, 1, 2).all():
        raise InvalidArgumentError("Lu was given a singular matrix.")
    return packed.reshape(a.shape), order.reshape(a.shape[:-1])


@lu.shape
def _lu_shape(a: Spec, *, output_idx_type: DType) -> tuple[Dims, Dims] | None:
    dims = square_dims(a, "Lu")
    return None if dims is None else (dims, dims[:-1])


def _finite(a: Array, op_name: str) -> Array:
    if not np.isfinite(a).all():
        raise InvalidArgumentError(
            f"{op_name} cannot decompose a matrix that holds NaN or infinity."
        )
    return widened(a)


@host_op("SelfAdjointEigV2(input: T) -> e: T, v: T", T=INEXACT)
def self_adjoint_eig(a: Array, *, compute_v: bool = True) -> Any:
    """Rising eigenvalues, and eigenvectors as columns. Reads the lower triangle."""
    if not np.isfinite(a).all():
        a = _finite(np.tril(a), "SelfAdjointEig")
    return batched(np.linalg.eigh, a) if compute_v else (batched(np.linalg.eigvalsh, a), _ABSENT)


@host_op("Eig(input: T) -> e: Tout, v: Tout", T=INEXACT - HALVES, Tout=COMPLEX)
def eig(a: Array, *, Tout: DType, compute_v: bool = True) -> tuple[Array, Array]:
    """Eigenvalues in order of rising magnitude, and unit eigenvectors as columns."""
    values, vectors = batched(np.linalg.eig, _finite(a, "Eig"))
    order = np.argsort(abs(values), kind="stable")
    vectors = np.take_along_axis(vectors, order[..., None, :], -1) if compute_v else _ABSENT
    return np.take_along_axis(values, order, -1), vectors


@self_adjoint_eig.shape
@eig.shape
def _eig_shape(a: Spec, *, compute_v: bool, **_: DType) -> tuple[Dims | None, Dims | None]:
    dims = square_dims(a, "An eigendecomposition")
    return dims and dims[:-1], dims if compute_v else (0,)


@self_adjoint_eig.gradient("input")
def _self_adjoint_eig_gradient(grads: Any, results: Any, a: Tensor, *, compute_v: bool) -> Tensor:
    (by_values, by_vectors), (values, vectors) = grads, results
    middle = diagonals.diagonal_matrix(by_values)
    if compute_v:
        middle += _inverse_gaps(values) * matmul.matmul(vectors, by_vectors, adjoint_a=True)
    else:
        _, vectors = self_adjoint_eig(a)
    whole = _sandwich(vectors, middle, vectors)
    return _fold(whole + adjoint(whole))


@eig.gradient("input")
def _eig_gradient(grads: Any, results: Any, a: Tensor, *, Tout: DType, compute_v: bool) -> Tensor:
    """Valid for functions of the eigenvectors that do not depend on their phases."""
    (by_values, by_vectors), (values, vectors) = grads, results
    middle = diagonals.diagonal_matrix(by_values)
    if compute_v:
        overlap = matmul.matmul(vectors, by_vectors, adjoint_a=True)
        # Lengthening an eigenvector has no effect, since it is normalised again.
        stretch = _real(diagonals.main_diagonal(overlap))[..., None, :]
        gram = matmul.matmul(vectors, vectors, adjoint_a=True)
        middle += _inverse_gaps(conjugate(values)) * (overlap - gram * stretch)
    else:
        _, vectors = eig(a, Tout=Tout)
    right = matmul.matmul(middle, vectors, adjoint_b=True)
    return elementwise.cast_to(solvers.matrix_solve(vectors, right, adjoint=True), a.dtype)


@host_op("Svd(input: T) -> s: T, u: T, v: T", T=INEXACT)
def svd(a: Array, *, compute_uv: bool = True, full_matrices: bool = False) -> tuple[Array, ...]:
    """Falling singular values s, with a = u diag(s) adjoint(v). NaN or infinity gives all NaN."""
    if not np.isfinite(a).all():
        finite = np.isfinite(a).all((-2, -1), keepdims=True)
        blank = np.where(finite, 0, np.float32("nan"))
        s, u, v = _svd(np.where(finite, widened(a), 0), compute_uv, full_matrices)
        return s + blank[..., 0], *((u + blank, v + blank) if compute_uv else (u, v))
    return _svd(a, compute_uv, full_matrices)


def _svd(a: Array, compute_uv: bool, full_matrices: bool) -> tuple[Array, ...]:
    if not compute_uv:
        return batched(np.linalg.svdvals, a), _ABSENT, _ABSENT
    u, s, vh = batched(partial(np.linalg.svd, full_matrices=full_matrices), a)
    return s, u, vh.mT.conj()


@svd.shape
def _svd_shape(a: Spec, *, compute_uv: bool, full_matrices: bool) -> tuple[Dims | None, ...]:
    if (dims := a.ranked_at_least(2, "Svd's input")) is None:
        return (None,) * 3 if compute_uv else (None, (0,), (0,))
    *batch, rows, columns = dims
    count = smaller(rows, columns)
    bases = [(*batch, side, side if full_matrices else count) for side in (rows, columns)]
    return ((*batch, count), *(bases if compute_uv else [(0,), (0,)]))


def _reduced(basis: Tensor, grad: Tensor, count: Any) -> tuple[Tensor, Tensor]:
    """The leading columns of a full basis, and their gradient: the rest stay orthogonal to them."""
    leading, rest = basis[..., :count], basis[..., count:]
    turn = matmul.matmul(grad[..., count:], leading, adjoint_a=True)
    return leading, grad[..., :count] - matmul.matmul(rest, turn)


@svd.gradient("input")
def _svd_gradient(
    grads: Any, results: Any, a: Tensor, *, compute_uv: bool, full_matrices: bool
) -> Tensor:
    """Valid for functions of u and v that do not depend on the phase they share."""
    (by_s, by_u, by_v), (s, u, v), product = grads, results, matmul.matmul
    middle = diagonals.diagonal_matrix(_real(by_s))
    if not compute_uv:
        _, u, v = svd(a)
        return _sandwich(u, middle, v)
    if full_matrices:
        _check_spare_columns("Svd", a, lambda rows, columns: abs(rows - columns) <= 1)
        count = sizes.size_along(s, -1)
        (u, by_u), (v, by_v) = _reduced(u, by_u, count), _reduced(v, by_v, count)
    turn_u, turn_v = product(u, by_u, adjoint_a=True), product(v, by_v, adjoint_a=True)
    skew_u, skew_v = turn_u - adjoint(turn_u), turn_v - adjoint(turn_v)
    middle += _inverse_gaps(s * s) * (skew_u * s[..., None, :] + s[..., None] * skew_v)
    inverse = elementwise.div_no_nan(1, s)
    if a.dtype.is_complex:
        middle += diagonals.diagonal_matrix(diagonals.main_diagonal(skew_u - skew_v) * inverse / 4)
    # The parts that leave the span of u, or of v; each is zero if that factor is square.
    beyond_u = (by_u - product(u, turn_u)) * inverse[..., None, :]
    beyond_v = (by_v - product(v, turn_v)) * inverse[..., None, :]
    by_a = product(product(u, middle) + beyond_u, v, adjoint_b=True)
    return by_a + product(u, beyond_v, adjoint_b=True)
