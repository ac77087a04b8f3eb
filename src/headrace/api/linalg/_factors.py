"""Decompositions of the matrices in a tensor's last two axes, and what follows from them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from headrace.api.linalg._dispatch import is_operator
from headrace.api.linalg._structure import diag, diag_part
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.core.errors import InvalidArgumentError
from headrace.core.tensor import Tensor
from headrace.ops import decompositions, elementwise, matmul, sizes, solvers
from headrace.ops.broadcasting import conjugate
from headrace.ops.reductions import reduce_max, reduce_sum


class Qr(NamedTuple):
    q: Tensor
    r: Tensor


class Lu(NamedTuple):
    lu: Tensor
    p: Tensor


class LogMatrixDeterminant(NamedTuple):
    sign: Tensor
    log_abs_determinant: Tensor


def cholesky(input: Any, name: str | None = None) -> Tensor:
    """The lower triangular L with L adjoint(L) = input; NaN if that is not positive definite."""
    if is_operator(input):
        return input.cholesky()
    return decompositions.cholesky(input, name=name)


def qr(input: Any, full_matrices: bool = False, name: str | None = None) -> Qr:
    """Orthonormal columns q and an upper triangle r whose product is the input."""
    return Qr(*decompositions.qr(input, full_matrices=bool(full_matrices), name=name))


def lu(input: Any, output_idx_type: Any = dtypes.int32, name: str | None = None) -> Lu:
    """Two triangles in one matrix, and the order of rows in which their product is the input."""
    return Lu(*decompositions.lu(input, output_idx_type=as_dtype(output_idx_type), name=name))


def svd(
    tensor: Any, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None
) -> Any:
    """Falling singular values s and, if wanted, u and v with tensor = u diag(s) adjoint(v)."""
    s, u, v = decompositions.svd(
        tensor, compute_uv=bool(compute_uv), full_matrices=bool(full_matrices), name=name
    )
    return (elementwise.real_part(s), u, v) if compute_uv else elementwise.real_part(s)


def eigh(tensor: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Rising eigenvalues, and eigenvectors as columns, from a Hermitian matrix's lower triangle."""
    return decompositions.self_adjoint_eig(tensor, name=name)


def eigvalsh(tensor: Any, name: str | None = None) -> Tensor:
    """Rising eigenvalues, from a Hermitian matrix's lower triangle."""
    return decompositions.self_adjoint_eig(tensor, compute_v=False, name=name)[0]


def _eig(tensor: Any, compute_v: bool, name: str | None) -> tuple[Tensor, Tensor]:
    a = convert(tensor)
    dtype = dtypes.complex128 if a.dtype.real_dtype is dtypes.float64 else dtypes.complex64
    return decompositions.eig(a, Tout=dtype, compute_v=compute_v, name=name)


def eig(tensor: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Complex eigenvalues in order of rising magnitude, and eigenvectors as columns."""
    return _eig(tensor, True, name)


def eigvals(tensor: Any, name: str | None = None) -> Tensor:
    """Complex eigenvalues in order of rising magnitude."""
    return _eig(tensor, False, name)[0]


def eigh_tridiagonal(
    alpha: Any,
    beta: Any,
    eigvals_only: bool = True,
    select: str = "a",
    select_range: Any = None,
    tol: Any = None,
    name: str | None = None,
) -> Any:
    """The eigenvalues of the Hermitian matrix with diagonal alpha and upper diagonal beta.

    `select` is "a" for all, "i" for a range of indices, or "v" for the values in (low, high].
    They are as accurate as the dtype allows, which meets any `tol`.
    """
    if select not in ("a", "i", "v"):
        raise ValueError(f"eigh_tridiagonal's select is 'a', 'i' or 'v', not {select!r}.")
    if select != "a" and select_range[0] > select_range[1]:
        raise InvalidArgumentError(f"eigh_tridiagonal's select_range is empty: {select_range}.")
    matrix = diag(alpha) + diag(conjugate(convert(beta)), k=-1)
    values, vectors = decompositions.self_adjoint_eig(matrix, compute_v=not eigvals_only, name=name)
    values = elementwise.real_part(values)
    chosen: Any = slice(None)
    if select == "i":
        chosen = slice(select_range[0], select_range[1] + 1)
    elif select == "v":
        chosen = slice(
            *(reduce_sum(elementwise.select(values <= end, 1, 0)) for end in select_range)
        )
    return values[chosen] if eigvals_only else (values[chosen], vectors[:, chosen])


def det(input: Any, name: str | None = None) -> Tensor:
    """The determinant."""
    if is_operator(input):
        return input.determinant()
    return solvers.matrix_determinant(input, name=name)


def slogdet(input: Any, name: str | None = None) -> LogMatrixDeterminant:
    """The determinant as its sign and the logarithm of its magnitude, which cannot overflow."""
    return LogMatrixDeterminant(*solvers.log_matrix_determinant(input, name=name))


def logdet(matrix: Any, name: str | None = None) -> Tensor:
    """The logarithm of a Hermitian positive definite matrix's determinant."""
    if is_operator(matrix):
        return matrix.log_abs_determinant()
    roots = elementwise.real_part(diag_part(cholesky(matrix)))
    return elementwise.mul(2, reduce_sum(elementwise.log(roots), -1), name=name)


def _floats(a: Any, function_name: str) -> Tensor:
    a = convert(a, hint=None if hasattr(a, "dtype") else dtypes.float32)
    if not a.dtype.is_floating:
        raise TypeError(f"{function_name} needs floats, but was given {a.dtype.name}.")
    a.shape.with_rank_at_least(2)
    return a


def _resolution(a: Tensor) -> Tensor:
    """How small a singular value can be, relative to the largest, and yet be rounding error."""
    side = elementwise.maximum(sizes.size_along(a, -2), sizes.size_along(a, -1))
    real = a.dtype.real_dtype
    return elementwise.cast_to(side, real) * float(np.spacing(real.numpy.type(1)))


def matrix_rank(
    a: Any, tol: Any = None, validate_args: bool = False, name: str | None = None
) -> Tensor:
    """How many singular values are above `tol`. The arguments are always validated."""
    return significant_count(_floats(a, "matrix_rank"), tol, name)


def significant_count(a: Tensor, tol: Any = None, name: str | None = None) -> Tensor:
    """How many singular values are above `tol`, or by default above rounding error."""
    s = svd(a, compute_uv=False)
    if tol is None:
        tol = _resolution(a) * reduce_max(s, -1, keepdims=True)
    return reduce_sum(elementwise.cast_to(s > tol, dtypes.int32), -1, name=name)


def pinv(a: Any, rcond: Any = None, validate_args: bool = False, name: str | None = None) -> Tensor:
    """The pseudo-inverse, for which singular values up to `rcond` times the largest count as 0."""
    a = _floats(a, "pinv")
    s, u, v = svd(a)
    cutoff = (10 * _resolution(a) if rcond is None else rcond) * reduce_max(s, -1)
    s = elementwise.select(s > cutoff[..., None], s, np.inf)
    return matmul.matmul(v / s[..., None, :], u, adjoint_b=True, name=name)
