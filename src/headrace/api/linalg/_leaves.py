"""Linear operators that are given by tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.api.linalg import _structure, _systems
from headrace.api.linalg._operator import Hint, LinearOperator, oriented, with_common_batch
from headrace.api.linalg._parameterized import HINTS, Parameterized, held, inexact, matrix_shape
from headrace.api.top.sorting import argsort
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array, Spec
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, gather, matmul, movement, sizes, solvers
from headrace.ops.broadcasting import conjugate
from headrace.ops.reductions import reduce_prod, reduce_sum


def _static_shape(*parts: Any) -> TensorShape:
    """What is known of the shape whose sizes are these scalars and vectors, one after another."""
    shape = TensorShape([])
    for part in parts:
        value = convert(part, hint=dtypes.int32)
        if not value.dtype.is_integer:
            raise TypeError(f"An operator's sizes are integers, not {value.dtype.name}.")
        known = Spec(value.dtype, value.spec.sizes()).shape
        shape += TensorShape(known.as_list() if known else None)
    return shape


def _sizes(value: Any, rank: int) -> Any:
    """A size or a shape, as plain Python if it is static, so that it stays so in a graph."""
    tensor = convert(value, hint=dtypes.int32)
    tensor.shape.assert_has_rank(rank)
    shape = _static_shape(tensor)
    if not shape.is_fully_defined():
        return elementwise.cast_to(tensor, dtypes.int32)
    return tuple(shape) if rank else shape[0]


class Dense(Parameterized):
    """An operator that has no better way to multiply than by its dense matrix."""

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return matmul.matmul(self._to_dense(), x, adjoint_a=adjoint, adjoint_b=adjoint_arg)


class Triangular(Dense):
    """An operator whose determinant is that of its diagonal."""

    def _determinant(self) -> Tensor:
        return reduce_prod(self._diag_part(), -1)

    def _log_abs_determinant(self) -> Tensor:
        logarithms = elementwise.log(elementwise.magnitude(self._diag_part()))
        return elementwise.cast_to(reduce_sum(logarithms, -1), self.dtype)

    def _assert_non_singular(self) -> Any:
        return self._assert(elementwise.not_equal(self._diag_part(), 0), "non-singular")


class Diagonal(Triangular):
    """An operator that is all in its `_diag_part`."""

    def _column(self, adjoint: bool) -> Tensor:
        return (conjugate(self._diag_part()) if adjoint else self._diag_part())[..., None]

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._column(adjoint) * oriented(x, adjoint_arg)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return oriented(rhs, adjoint_arg) / self._column(adjoint)

    def _to_dense(self) -> Tensor:
        return _structure.diag(self._diag_part())

    def _eigvals(self) -> Tensor:
        return self._diag_part()

    def _mapped(self, function: Any) -> LinearOperator:
        """The operator with a function applied to each element of the diagonal."""
        return LinearOperatorDiag(function(self._diag_part()), **self._hints())

    def _linop_adjoint(self) -> LinearOperator:
        return self._mapped(conjugate)

    def _linop_inverse(self) -> LinearOperator:
        return self._mapped(elementwise.reciprocal)

    def _linop_cholesky(self) -> LinearOperator:
        return self._mapped(elementwise.sqrt)


class LinearOperatorFullMatrix(Dense):
    """Any batch of matrices."""

    def __init__(
        self,
        matrix: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorFullMatrix",
    ) -> None:
        self._matrix = matrix = inexact(matrix, 2)
        super().__init__(matrix.dtype, locals())

    matrix = property(lambda self: self._matrix)

    def _shape(self) -> TensorShape:
        return self._matrix.shape

    def _to_dense(self) -> Tensor:
        return convert(self._matrix)


class LinearOperatorLowerTriangular(Triangular):
    """The lower triangles of a batch of square matrices."""

    def __init__(
        self,
        tril: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorLowerTriangular",
    ) -> None:
        self._tril = tril = held(tril, 2)
        super().__init__(tril.dtype, locals(), is_square=True)

    tril = property(lambda self: self._tril)

    def _shape(self) -> TensorShape:
        return self._tril.shape

    def _to_dense(self) -> Tensor:
        return _structure.band_part(self._tril, -1, 0)

    def _diag_part(self) -> Tensor:
        return _structure.diag_part(self._tril)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return _systems.triangular_solve(self._tril, oriented(rhs, adjoint_arg), adjoint=adjoint)


class LinearOperatorDiag(Diagonal):
    """Diagonal matrices."""

    def __init__(
        self,
        diag: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorDiag",
    ) -> None:
        self._diag = diag = held(diag, 1)
        super().__init__(diag.dtype, locals(), is_square=True, is_self_adjoint=_if_real(diag))

    diag = property(lambda self: self._diag)

    def _shape(self) -> TensorShape:
        return self._diag.shape + self._diag.shape[-1:]

    def _diag_part(self) -> Tensor:
        return convert(self._diag)


class LinearOperatorScaledIdentity(Diagonal):
    """Multiples of the identity. Sizes are always checked, so `assert_proper_shapes` holds."""

    def __init__(
        self,
        num_rows: Any,
        multiplier: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        assert_proper_shapes: bool = False,
        name: str = "LinearOperatorScaledIdentity",
    ) -> None:
        self._num_rows = num_rows = _sizes(num_rows, 0)
        self._multiplier = multiplier = held(multiplier)
        super().__init__(
            multiplier.dtype, locals(), is_square=True, is_self_adjoint=_if_real(multiplier)
        )

    multiplier = property(lambda self: self._multiplier)

    def _shape(self) -> TensorShape:
        return self._multiplier.shape + _static_shape(self._num_rows, self._num_rows)

    def _diag_part(self) -> Tensor:
        return self._multiplier[..., None] * creation.ones([self._num_rows], self.dtype)

    def _mapped(self, function: Any) -> LinearOperator:
        multiplier = function(convert(self._multiplier))
        return LinearOperatorScaledIdentity(self._num_rows, multiplier, **self._hints())


class LinearOperatorIdentity(Diagonal):
    """Identity matrices. Sizes are always checked, so `assert_proper_shapes` holds."""

    def __init__(
        self,
        num_rows: Any,
        batch_shape: Any = None,
        dtype: Any = None,
        is_non_singular: Hint = True,
        is_self_adjoint: Hint = True,
        is_positive_definite: Hint = True,
        is_square: Hint = True,
        assert_proper_shapes: bool = False,
        name: str = "LinearOperatorIdentity",
    ) -> None:
        self._num_rows = num_rows = _sizes(num_rows, 0)
        self._batch = batch_shape = _sizes(() if batch_shape is None else batch_shape, 1)
        super().__init__(as_dtype(dtype or dtypes.float32), locals(), **dict.fromkeys(HINTS, True))

    def _shape(self) -> TensorShape:
        return _static_shape(self._batch, self._num_rows, self._num_rows)

    def _diag_part(self) -> Tensor:
        return creation.ones(_joined(self._batch, self._num_rows), self.dtype)

    def _mapped(self, function: Any) -> LinearOperator:
        return self


class LinearOperatorZeros(Triangular):
    """Matrices of zeros. Sizes are always checked, so `assert_proper_shapes` holds."""

    def __init__(
        self,
        num_rows: Any,
        num_columns: Any = None,
        batch_shape: Any = None,
        dtype: Any = None,
        is_non_singular: Hint = False,
        is_self_adjoint: Hint = True,
        is_positive_definite: Hint = False,
        is_square: Hint = True,
        assert_proper_shapes: bool = False,
        name: str = "LinearOperatorZeros",
    ) -> None:
        num_rows = _sizes(num_rows, 0)
        num_columns = num_rows if num_columns is None else _sizes(num_columns, 0)
        batch_shape = _sizes(() if batch_shape is None else batch_shape, 1)
        self._sizes = batch_shape, num_rows, num_columns
        super().__init__(
            as_dtype(dtype or dtypes.float32),
            locals(),
            is_non_singular=False,
            is_positive_definite=False,
        )
        if is_square and not self.is_square:
            raise ValueError(f"Zeros of shape {self.shape} need is_square=False.")

    def _shape(self) -> TensorShape:
        return _static_shape(*self._sizes)

    def _to_dense(self) -> Tensor:
        return creation.zeros(_joined(*self._sizes), self.dtype)


class LinearOperatorHouseholder(Parameterized):
    """Reflections in the hyperplanes that are perpendicular to the given vectors."""

    def __init__(
        self,
        reflection_axis: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorHouseholder",
    ) -> None:
        self._axis = reflection_axis = inexact(reflection_axis, 1)
        super().__init__(
            reflection_axis.dtype,
            locals(),
            is_square=True,
            is_self_adjoint=True,
            is_positive_definite=False,
        )

    reflection_axis = property(lambda self: self._axis)

    def _shape(self) -> TensorShape:
        return self._axis.shape + self._axis.shape[-1:]

    def _shape_tensor(self) -> Tensor:
        shape = movement.shape(self._axis)
        return _joined(shape, shape[-1])

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        x, v = oriented(x, adjoint_arg), self._axis[..., None]
        return x - 2 * v / matmul.matmul(v, v, adjoint_a=True) * matmul.matmul(v, x, adjoint_a=True)

    _solve = _matmul  # type: ignore[assignment]

    def _determinant(self) -> Tensor:
        return -creation.ones(self.batch_shape_tensor(), self.dtype)

    def _log_abs_determinant(self) -> Tensor:
        return creation.zeros(self.batch_shape_tensor(), self.dtype)

    def _linop_inverse(self) -> LinearOperator:
        return self


class LinearOperatorPermutation(Dense):
    """Matrices that take row perm[i] of their operand as row i."""

    def __init__(
        self,
        perm: Any,
        dtype: Any = dtypes.float32,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorPermutation",
    ) -> None:
        self._perm = perm = held(perm, 1)
        if not perm.dtype.is_integer:
            raise TypeError(f"A permutation consists of integers, not {perm.dtype.name}.")
        self._check(convert(perm).spec.constant)
        super().__init__(as_dtype(dtype), locals(), is_square=True)

    @staticmethod
    def _check(perm: Array | None) -> None:
        if perm is not None and (np.sort(perm) != np.arange(perm.shape[-1])).any():
            raise ValueError(f"A permutation has each index once, unlike {perm}.")

    perm = property(lambda self: self._perm)

    def _shape(self) -> TensorShape:
        return self._perm.shape + self._perm.shape[-1:]

    def _to_dense(self) -> Tensor:
        perm, one, zero = convert(self._perm), creation.one(self.dtype), creation.zero(self.dtype)
        return creation.one_hot(perm, sizes.size_along(perm, -1), one, zero)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        order = argsort(self._perm) if adjoint else convert(self._perm)
        order, x = with_common_batch([order[..., None], oriented(x, adjoint_arg)])
        batch = sizes.static_rank(x) - 2
        return gather.gather(x, order[..., 0], batch, batch_dims=batch)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._matmul(rhs, not adjoint, adjoint_arg)


class LinearOperatorToeplitz(Dense):
    """Square matrices with constant diagonals, from their first column and first row."""

    def __init__(
        self,
        col: Any,
        row: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorToeplitz",
    ) -> None:
        self._col = col = held(col, 1)
        self._row = row = held(row, 1, col.dtype)
        col.shape[-1:].assert_is_compatible_with(row.shape[-1:])
        super().__init__(col.dtype, locals(), is_square=True)

    col = property(lambda self: self._col)
    row = property(lambda self: self._row)

    def _shape(self) -> TensorShape:
        side = self._col.shape[-1]
        return matrix_shape([self._col.shape[:-1], self._row.shape[:-1]], side, side)

    def _to_dense(self) -> Tensor:
        col, row = convert(self._col), convert(self._row)
        place = creation.range_(0, sizes.size_along(col, -1), 1)
        depth = place[:, None] - place
        below, above = (gather.gather(x, abs(depth), -1) for x in (col, row))
        return elementwise.select(depth >= 0, below, above)


class LinearOperatorTridiag(Parameterized):
    """Tridiagonal matrices, in any of the formats that `tridiagonal_solve` takes."""

    def __init__(
        self,
        diagonals: Any,
        diagonals_format: str = "compact",
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorTridiag",
    ) -> None:
        is_sequence = diagonals_format == "sequence"
        diagonals = tuple(map(held, diagonals)) if is_sequence else held(diagonals, 2)
        self._diagonals, self._format = diagonals, diagonals_format
        bands = self._bands()
        self._known_shape = matrix_shape([bands.shape[:-2]], bands.shape[-1], bands.shape[-1])
        super().__init__(bands.dtype, locals(), is_square=True)

    diagonals = property(lambda self: self._diagonals)
    diagonals_format = property(lambda self: self._format)

    def _bands(self, adjoint: bool = False) -> Tensor:
        bands = _systems.compact_diagonals(self._diagonals, self._format)
        return solvers.adjoint_bands(bands) if adjoint else bands

    def _shape(self) -> TensorShape:
        return self._known_shape

    def _shape_tensor(self) -> Tensor:
        shape = movement.shape(self._bands())
        return _joined(shape[:-2], shape[-1], shape[-1])

    def _diag_part(self) -> Tensor:
        return self._bands()[..., 1, :]

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        bands, x = with_common_batch([self._bands(adjoint), oriented(x, adjoint_arg)])
        return _systems.tridiagonal_matmul(bands, x)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        bands, x = with_common_batch([self._bands(adjoint), oriented(rhs, adjoint_arg)])
        return _systems.tridiagonal_solve(bands, x)


def _joined(batch: Any, *sides: Any) -> Tensor:
    return movement.concat([convert(batch, dtypes.int32), list(sides)], 0)


def _if_real(x: Any) -> Hint:
    """Whether a diagonal matrix of such elements is known to be self-adjoint."""
    return None if x.dtype.is_complex else True
