"""Diagonals, bands and transposes of the matrices in a tensor's last two axes."""

from __future__ import annotations

from typing import Any

from headrace.api.linalg._dispatch import is_operator
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.ops import creation, diagonals, matrices
from headrace.ops.reductions import reduce_sum


def _padding(value: Any, x: Tensor) -> Tensor:
    return creation.zero(x.dtype) if type(value) is int and value == 0 else convert(value, x.dtype)


def diag(
    diagonal: Any,
    name: str | None = "diag",
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Matrices that have this as diagonal k, or as the band k = (low, high), and else padding."""
    band = convert(diagonal)
    padding = _padding(padding_value, band)
    return diagonals.matrix_diag(band, k, num_rows, num_cols, padding, align=align, name=name)


def diag_part(
    input: Any,
    name: str | None = "diag_part",
    k: Any = 0,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Diagonal k of each matrix, or for k = (low, high) those diagonals, the highest first."""
    if is_operator(input):
        return (
            input.diag_part()
            if k == 0
            else diag_part(input.to_dense(), name, k, padding_value, align)
        )
    x = convert(input)
    return diagonals.matrix_diag_part(x, k, _padding(padding_value, x), align=align, name=name)


def set_diag(
    input: Any, diagonal: Any, name: str | None = "set_diag", k: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    """The matrices with diagonal k, or the band k = (low, high), replaced."""
    return diagonals.matrix_set_diag(input, diagonal, k, align=align, name=name)


def band_part(input: Any, num_lower: Any, num_upper: Any, name: str | None = None) -> Tensor:
    """Zeroes all but so many diagonals below and above the main one. A negative count keeps all."""
    return diagonals.matrix_band_part(input, num_lower, num_upper, name=name)


def tensor_diag(diagonal: Any, name: str | None = None) -> Tensor:
    """A tensor of twice the rank, whose element [i..., i...] is diagonal[i...]; the rest are 0."""
    return diagonals.diag(diagonal, name=name)


def tensor_diag_part(input: Any, name: str | None = None) -> Tensor:
    """The elements [i..., i...] of a tensor whose shape is some shape twice over."""
    return diagonals.diag_part(input, name=name)


def trace(x: Any, name: str | None = None) -> Tensor:
    """The sum of each matrix's main diagonal."""
    return reduce_sum(diag_part(x), -1, name=name)


def matrix_transpose(
    a: Any, name: str | None = "matrix_transpose", conjugate: bool = False
) -> Tensor:
    """Swaps the last two axes, and conjugates if asked to."""
    x = convert(a)
    x.shape.with_rank_at_least(2)
    return (matrices.adjoint if conjugate else matrices.transposed)(x, name)


def adjoint(matrix: Any, name: str | None = None) -> Tensor:
    """The conjugate transpose of each matrix."""
    if is_operator(matrix):
        return matrix.adjoint()
    return matrix_transpose(matrix, name, conjugate=True)
