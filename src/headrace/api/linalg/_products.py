"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from typing import Any

from headrace.core.dtypes import as_dtype
from headrace.core.tensor import Tensor
from headrace.ops import elementwise, movement, operators
from headrace.ops import matmul as products


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Tensor:
    """The product of the matrices in the last two axes. The other axes broadcast.

    With `output_type`, the operands are cast to that dtype first. The `_is_sparse` and `grad_`
    arguments are hints about speed.
    """
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("matmul takes the transpose or the adjoint of an operand, but not both.")
    a, b = operators.operands(a, b)
    if output_type is not None:
        a, b = (elementwise.cast_to(x, as_dtype(output_type)) for x in (a, b))
    return products.matmul(a, b, transpose_a, transpose_b, adjoint_a, adjoint_b, name)


def matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """The matrices in a's last two axes times the vectors in b's last. Other axes broadcast."""
    a, b = operators.operands(a, b)
    column = matmul(a, movement.expand_dims(b, -1), transpose_a=transpose_a, adjoint_a=adjoint_a)
    return movement.squeeze(column, squeeze_dims=(-1,), name=name)
