"""Linear systems, inverses and functions of the matrices in a tensor's last two axes."""

from __future__ import annotations

import math
from typing import Any

from headrace.api.linalg._dispatch import is_operator
from headrace.api.linalg._structure import band_part, diag, diag_part, set_diag
from headrace.api.top.control_flow import while_loop
from headrace.core import dtypes
from headrace.core.conversion import convert, convert_together
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, matmul, matrices, movement, sizes, slicing, solvers
from headrace.ops.broadcasting import conjugate
from headrace.ops.reductions import reduce_max, reduce_sum

# The [13/13] Padé approximant of exp is exact in double precision for 1-norms up to this bound
# (Higham, "The scaling and squaring method for the matrix exponential revisited", 2005).
_PADE_BOUND = 5.37
_PADE = [math.comb(13, power) / math.perm(26, power) for power in range(14)]


def inv(input: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The inverse of each matrix, or of its adjoint."""
    if is_operator(input):
        return (input.H if adjoint else input).inverse()
    return solvers.matrix_inverse(input, adjoint=bool(adjoint), name=name)


def solve(matrix: Any, rhs: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    """The x with matrix @ x = rhs, or the same for the matrix's adjoint."""
    if is_operator(matrix):
        return matrix.solve(rhs, adjoint)
    return solvers.matrix_solve(matrix, rhs, adjoint=bool(adjoint), name=name)


def triangular_solve(
    matrix: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """`solve` for the lower or the upper triangle of the matrix. Batch axes broadcast."""
    return solvers.matrix_triangular_solve(
        matrix, rhs, lower=bool(lower), adjoint=bool(adjoint), name=name
    )


def banded_triangular_solve(
    bands: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    """`triangular_solve` for a matrix given as its diagonals, packed with alignment LEFT_RIGHT."""
    return solvers.banded_triangular_solve(
        bands, rhs, lower=bool(lower), adjoint=bool(adjoint), name=name
    )


def cholesky_solve(chol: Any, rhs: Any, name: str | None = None) -> Tensor:
    """`solve` for the matrix whose Cholesky factor is given."""
    return triangular_solve(chol, triangular_solve(chol, rhs), adjoint=True, name=name)


def lstsq(
    matrix: Any, rhs: Any, l2_regularizer: Any = 0.0, fast: bool = True, name: str | None = None
) -> Tensor:
    """The x of least norm among those that bring matrix @ x nearest to rhs.

    `fast` needs a matrix of full rank, or else an `l2_regularizer`, which applies only with it.
    """
    penalty = elementwise.cast_to(convert(l2_regularizer, hint=dtypes.float64), dtypes.float64)
    return solvers.matrix_solve_ls(matrix, rhs, penalty, fast=bool(fast), name=name)


def _lu_parts(lower_upper: Any, perm: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Matrices with the two factors as their lower and upper triangles, and the permutation's."""
    upper, order = convert(lower_upper), convert(perm)
    upper = upper if upper.dtype in dtypes.INEXACT else convert(lower_upper, dtypes.float32)
    if upper.ndim is not None and order.ndim is not None and upper.ndim != order.ndim + 1:
        raise ValueError(
            f"Factors of shape {upper.shape} do not go with an order of {order.shape}."
        )
    upper.shape.with_rank_at_least(2)[-1:].assert_is_compatible_with(upper.shape[-2:-1])
    lower = set_diag(upper, creation.ones_like(upper[..., 0]))
    one, zero = creation.one(upper.dtype), creation.zero(upper.dtype)
    return lower, upper, creation.one_hot(order, sizes.size_along(upper, -1), one, zero)


def lu_solve(
    lower_upper: Any, perm: Any, rhs: Any, validate_args: bool = False, name: str | None = None
) -> Tensor:
    """`solve` for the matrix whose `lu` is given. The arguments are always validated."""
    lower, upper, permutation = _lu_parts(lower_upper, perm)
    return triangular_solve(upper, triangular_solve(lower, permutation @ rhs), False, name=name)


def lu_matrix_inverse(
    lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None
) -> Tensor:
    """The inverse of the matrix whose `lu` is given. The arguments are always validated."""
    lower, upper, permutation = _lu_parts(lower_upper, perm)
    return triangular_solve(upper, triangular_solve(lower, permutation), False, name=name)


def lu_reconstruct(
    lower_upper: Any, perm: Any, validate_args: bool = False, name: str | None = None
) -> Tensor:
    """The matrix whose `lu` is given. The arguments are always validated."""
    lower, upper, permutation = _lu_parts(lower_upper, perm)
    product = band_part(lower, -1, 0) @ band_part(upper, 0, -1)
    return matmul.matmul(permutation, product, transpose_a=True, name=name)


def compact_diagonals(diagonals: Any, layout: str) -> Tensor:
    """Tridiagonal matrices as rows of their upper, main and lower diagonals."""
    if layout == "compact":
        compact = convert(diagonals)
        compact.shape.with_rank_at_least(2)[-2:-1].assert_is_compatible_with([3])
        return compact
    if layout == "matrix":
        matrix = convert(diagonals)
        matrix.shape[-1:].assert_is_compatible_with(matrix.shape[-2:-1])
        if matrix.shape[-1] != 1:
            return diag_part(matrix, k=(-1, 1), align="LEFT_RIGHT")
        diagonals = [matrix[..., 0]] * 3
    elif layout != "sequence":
        raise ValueError(f"diagonals_format is compact, sequence or matrix, not {layout!r}.")
    if not isinstance(diagonals, list | tuple) or len(diagonals) != 3:
        raise ValueError("In the sequence format, the diagonals are a list of three tensors.")
    upper, main, lower = convert_together(diagonals)
    if (side := main.shape[-1]) is not None:
        zero = creation.zeros_like(main[..., :1])
        upper = movement.concat([upper, zero], -1) if upper.shape[-1] == side - 1 else upper
        lower = movement.concat([zero, lower], -1) if lower.shape[-1] == side - 1 else lower
    main.shape.merge_with(upper.shape).merge_with(lower.shape)
    return movement.pack([upper, main, lower], axis=-2)


def tridiagonal_matmul(
    diagonals: Any, rhs: Any, diagonals_format: str = "compact", name: str | None = None
) -> Tensor:
    """The product of tridiagonal matrices and rhs."""
    bands = slicing.split(-2, compact_diagonals(diagonals, diagonals_format), num_split=3)
    return solvers.tridiagonal_mat_mul(*bands, rhs, name=name)


def tridiagonal_solve(
    diagonals: Any,
    rhs: Any,
    diagonals_format: str = "compact",
    transpose_rhs: bool = False,
    conjugate_rhs: bool = False,
    name: str | None = None,
    partial_pivoting: bool = True,
    perturb_singular: bool = False,
) -> Tensor:
    """`solve` for tridiagonal matrices, in linear time. rhs may be a batch of vectors."""
    if perturb_singular and not partial_pivoting:
        raise ValueError("perturb_singular needs partial_pivoting.")
    bands = compact_diagonals(diagonals, diagonals_format)
    rhs = convert(rhs, hint=bands.dtype)
    rhs = conjugate(rhs) if conjugate_rhs else rhs
    is_vector = bands.ndim is not None and rhs.ndim == bands.ndim - 1
    rhs = rhs[..., None] if is_vector else matrices.transposed(rhs) if transpose_rhs else rhs
    rhs.shape[:-1].assert_is_compatible_with(bands.shape[:-2] + bands.shape[-1:])
    x = solvers.tridiagonal_solve(
        bands, rhs, partial_pivoting=partial_pivoting, perturb_singular=perturb_singular, name=name
    )
    return x[..., 0] if is_vector else x


def sqrtm(input: Any, name: str | None = None) -> Tensor:
    """The principal square root of each matrix."""
    return solvers.matrix_square_root(input, name=name)


def logm(input: Any, name: str | None = None) -> Tensor:
    """The principal logarithm of each complex matrix."""
    return solvers.matrix_logarithm(input, name=name)


def expm(input: Any, name: str | None = None) -> Tensor:
    """The exponential of each matrix: that of a small fraction of it, squared repeatedly."""
    given = convert(input)
    a, cast = elementwise.widened(given), elementwise.cast_to
    norm = reduce_max(reduce_sum(elementwise.magnitude(a), -2, keepdims=True), -1, keepdims=True)
    finite = elementwise.is_finite(norm)
    excess = elementwise.select(finite & (norm > _PADE_BOUND), norm / _PADE_BOUND, 1)
    halvings = elementwise.ceil(elementwise.log(excess) / math.log(2))
    small = _pade(elementwise.select(finite, a, 0) * cast(0.5**halvings, a.dtype))
    most = reduce_max(halvings)
    _, power = while_loop(
        lambda done, _: done < most,
        lambda done, x: (done + 1, elementwise.select(done < halvings, x @ x, x)),
        (creation.zero(halvings.dtype), small),
        shape_invariants=(most.shape, a.shape),
    )
    return cast(elementwise.select(finite, power, math.nan, name=name), given.dtype)


def _pade(a: Tensor) -> Tensor:
    identity, square = diag(creation.ones([sizes.size_along(a, -1)], a.dtype)), a @ a
    powers = [identity, square, square @ square]
    powers.append(square @ powers[-1])

    def polynomial(weights: list[float]) -> Tensor:
        """The sum of weights[i] times the i-th power of the square."""
        low = sum(weight * power for weight, power in zip(weights[:4], powers, strict=True))
        high = sum(weight * power for weight, power in zip(weights[4:], powers[1:], strict=True))
        return low + powers[-1] @ high

    even, odd = polynomial(_PADE[::2]), a @ polynomial(_PADE[1::2])
    return solve(even - odd, even + odd)


matrix_square_root = sqrtm
