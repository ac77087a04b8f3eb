"""Linear operators that are made of other ones."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from headrace.api.linalg import _factors, _structure, _systems
from headrace.api.linalg._leaves import (
    Diagonal,
    LinearOperatorDiag,
    LinearOperatorIdentity,
    LinearOperatorLowerTriangular,
)
from headrace.api.linalg._operator import Hint, LinearOperator, oriented, with_common_batch
from headrace.api.linalg._parameterized import HINTS, Parameterized, held, matrix_shape
from headrace.core.conversion import convert
from headrace.core.dtypes import DType
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.ops import elementwise, matmul, matrices, movement, sizes
from headrace.ops.broadcasting import conjugate
from headrace.ops.reductions import reduce_sum


def common_dtype(operators: Sequence[Any]) -> DType:
    if not operators:
        raise ValueError("At least one operator is needed.")
    if len(found := {operator.dtype.name for operator in operators}) > 1:
        raise TypeError(f"The parts of an operator need one dtype, but have {sorted(found)}.")
    return operators[0].dtype


def shared_hints(operators: Sequence[LinearOperator], *keys: str) -> dict[str, Any]:
    """Those of these hints that hold for every operator."""
    return {key: True for key in keys if all(getattr(each, key) for each in operators)}


def product(left: LinearOperator, right: LinearOperator) -> LinearOperator:
    """The operator for left times right, with as much of their structure as it keeps."""
    for identity, other in (left, right), (right, left):
        if isinstance(identity, LinearOperatorIdentity) and identity.batch_shape.rank == 0:
            return other
    pair = [left, right]
    hints = shared_hints(pair, "is_non_singular")
    if isinstance(left, Diagonal) and isinstance(right, Diagonal):
        hints |= shared_hints(pair, "is_self_adjoint")
        if hints.get("is_self_adjoint"):
            hints |= shared_hints(pair, "is_positive_definite")
        return LinearOperatorDiag(left.diag_part() * right.diag_part(), **hints)
    if isinstance(left, Diagonal) and isinstance(right, LinearOperatorLowerTriangular):
        return LinearOperatorLowerTriangular(
            left.diag_part()[..., None] * right.to_dense(), **hints
        )
    if isinstance(left, LinearOperatorLowerTriangular) and isinstance(right, Diagonal):
        return LinearOperatorLowerTriangular(
            left.to_dense() * right.diag_part()[..., None, :], **hints
        )
    return LinearOperatorComposition(pair)


class LinearOperatorAdjoint(Parameterized):
    """The conjugate transpose of an operator."""

    def __init__(
        self,
        operator: LinearOperator,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        self._operator, name = operator, name or f"{operator.name}_adjoint"
        super().__init__(operator.dtype, locals(), **{key: getattr(operator, key) for key in HINTS})

    operator = property(lambda self: self._operator)

    def _shape(self) -> TensorShape:
        shape = self._operator.shape
        return shape[:-2].concatenate([shape[-1], shape[-2]])

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._operator.matmul(x, not adjoint, adjoint_arg)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._operator.solve(rhs, not adjoint, adjoint_arg)

    def _to_dense(self) -> Tensor:
        return matrices.adjoint(self._operator.to_dense())

    def _diag_part(self) -> Tensor:
        return conjugate(self._operator.diag_part())

    def _determinant(self) -> Tensor:
        return conjugate(self._operator.determinant())

    def _log_abs_determinant(self) -> Tensor:
        return self._operator.log_abs_determinant()

    def _linop_adjoint(self) -> LinearOperator:
        return self._operator


class LinearOperatorInversion(Parameterized):
    """The inverse of an operator."""

    def __init__(
        self,
        operator: LinearOperator,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        if operator.is_non_singular is False or operator.is_square is False:
            raise ValueError(f"{operator.name} has no inverse, since it is singular or not square.")
        self._operator, name = operator, name or f"{operator.name}_inv"
        super().__init__(
            operator.dtype,
            locals(),
            is_non_singular=operator.is_non_singular,
            is_self_adjoint=operator.is_self_adjoint,
            is_positive_definite=operator.is_positive_definite,
            is_square=True,
        )

    operator = property(lambda self: self._operator)

    def _shape(self) -> TensorShape:
        return self._operator.shape

    def _shape_tensor(self) -> Tensor:
        return self._operator.shape_tensor()

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._operator.solve(x, adjoint, adjoint_arg)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._operator.matmul(rhs, adjoint, adjoint_arg)

    def _determinant(self) -> Tensor:
        return 1 / self._operator.determinant()

    def _log_abs_determinant(self) -> Tensor:
        return -self._operator.log_abs_determinant()

    def _linop_inverse(self) -> LinearOperator:
        return self._operator


class LinearOperatorComposition(Parameterized):
    """The product of operators, of which the last is applied first."""

    def __init__(
        self,
        operators: Iterable[LinearOperator],
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        self._operators = operators = list(operators)
        name = name or "_o_".join(operator.name for operator in operators)
        for left, right in itertools.pairwise(operators):
            left.shape[-1:].assert_is_compatible_with([right.shape[-2]])
        hints = shared_hints(operators, "is_non_singular")
        if len(operators) == 2 and _are_adjoints(*operators):
            hints |= {"is_self_adjoint": True, "is_positive_definite": hints.get("is_non_singular")}
        super().__init__(common_dtype(operators), locals(), **hints)

    operators = property(lambda self: self._operators)

    def _shape(self) -> TensorShape:
        batches = [operator.batch_shape for operator in self._operators]
        return matrix_shape(batches, self._operators[0].shape[-2], self._operators[-1].shape[-1])

    def _to_dense(self) -> Tensor:
        *others, last = self._operators
        return functools.reduce(lambda x, each: each.matmul(x), others[::-1], last.to_dense())

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        x = oriented(x, adjoint_arg)
        for operator in self._operators[:: 1 if adjoint else -1]:
            x = operator.matmul(x, adjoint)
        return x

    def _all_square(self) -> bool:
        return all(operator.is_square for operator in self._operators)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        if not self._all_square():
            return super()._solve(rhs, adjoint, adjoint_arg)
        rhs = oriented(rhs, adjoint_arg)
        for operator in self._operators[:: -1 if adjoint else 1]:
            rhs = operator.solve(rhs, adjoint)
        return rhs

    def _determinant(self) -> Tensor:
        if not self._all_square():
            return super()._determinant()
        return multiplied(operator.determinant() for operator in self._operators)

    def _log_abs_determinant(self) -> Tensor:
        if not self._all_square():
            return super()._log_abs_determinant()
        return added(operator.log_abs_determinant() for operator in self._operators)


def _are_adjoints(a: LinearOperator, b: LinearOperator) -> bool:
    pairs = (a, b), (b, a)
    return any(isinstance(x, LinearOperatorAdjoint) and x.operator is y for x, y in pairs)


class LinearOperatorKronecker(Parameterized):
    """The Kronecker product of operators."""

    def __init__(
        self,
        operators: Iterable[LinearOperator],
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        self._operators = operators = list(operators)
        name = name or "_x_".join(operator.name for operator in operators)
        hints = shared_hints(operators, *HINTS)
        super().__init__(common_dtype(operators), locals(), **hints)

    operators = property(lambda self: self._operators)

    def _shape(self) -> TensorShape:
        sides = ([operator.shape[axis] for operator in self._operators] for axis in (-2, -1))
        batches = [operator.batch_shape for operator in self._operators]
        return matrix_shape(batches, *(None if None in each else math.prod(each) for each in sides))

    def _to_dense(self) -> Tensor:
        return functools.reduce(_kronecker, [operator.to_dense() for operator in self._operators])

    def _of_vectors(self, vectors: Iterable[Tensor]) -> Tensor:
        return functools.reduce(_kronecker, [vector[..., None] for vector in vectors])[..., 0]

    def _factorwise(self, method: str, x: Tensor, adjoint: bool) -> Tensor:
        """Applies each factor to its own index of x's rows, and then moves that index last."""
        columns = sizes.size_along(x, -1)
        for operator in self._operators:
            side = (
                operator.range_dimension_tensor() if adjoint else operator.domain_dimension_tensor()
            )
            rest = sizes.size_along(x, -2) * sizes.size_along(x, -1) // side
            x = matrices.transposed(getattr(operator, method)(_resized(x, side, rest), adjoint))
        rows = sizes.size_along(x, -2) * sizes.size_along(x, -1) // columns
        return matrices.transposed(_resized(x, columns, rows))

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._factorwise("matmul", oriented(x, adjoint_arg), adjoint)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._factorwise("solve", oriented(rhs, adjoint_arg), adjoint)

    def _repeats(self, operator: LinearOperator) -> Tensor:
        """How many times a factor's determinant enters the product's."""
        count = self.domain_dimension_tensor() // operator.domain_dimension_tensor()
        return elementwise.cast_to(count, self.dtype)

    def _determinant(self) -> Tensor:
        return multiplied(each.determinant() ** self._repeats(each) for each in self._operators)

    def _log_abs_determinant(self) -> Tensor:
        return added(each.log_abs_determinant() * self._repeats(each) for each in self._operators)

    def _diag_part(self) -> Tensor:
        if not all(operator.is_square for operator in self._operators):
            return super()._diag_part()
        return self._of_vectors(operator.diag_part() for operator in self._operators)

    def _eigvals(self) -> Tensor:
        return self._of_vectors(operator.eigvals() for operator in self._operators)

    def _linop_adjoint(self) -> LinearOperator:
        return LinearOperatorKronecker([each.H for each in self._operators], **self._hints())

    def _linop_inverse(self) -> LinearOperator:
        return LinearOperatorKronecker(
            [each.inverse() for each in self._operators], **self._hints()
        )

    def _linop_cholesky(self) -> LinearOperator:
        return LinearOperatorKronecker([each.cholesky() for each in self._operators], True)


def _resized(x: Tensor, rows: Any, columns: Any, merged: int = 2) -> Tensor:
    """x with its last `merged` axes reshaped to a matrix."""
    return movement.reshape(x, movement.concat([sizes.shape_of(x)[:-merged], [rows, columns]], 0))


def _kronecker(a: Tensor, b: Tensor) -> Tensor:
    rows, columns = (sizes.size_along(a, axis) * sizes.size_along(b, axis) for axis in (-2, -1))
    return _resized(a[..., :, None, :, None] * b[..., None, :, None, :], rows, columns, merged=4)


class LinearOperatorLowRankUpdate(Parameterized):
    """base_operator + u diag(diag_update) adjoint(v). By default v is u and the diagonal is 1."""

    def __init__(
        self,
        base_operator: LinearOperator,
        u: Any,
        diag_update: Any = None,
        v: Any = None,
        is_diag_update_positive: Hint = None,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorLowRankUpdate",
    ) -> None:
        dtype, symmetric = base_operator.dtype, v is None
        self._base, u = base_operator, held(u, 2, dtype)
        v = None if v is None else held(v, 2, dtype)
        diag_update = None if diag_update is None else held(diag_update, 1, dtype)
        self._u, self._v, self._diag_update = u, u if v is None else v, diag_update
        self._positive = diag_update is None or is_diag_update_positive
        common_dtype([part for part in (base_operator, u, v, diag_update) if part is not None])
        base_operator.shape[-2:].assert_is_compatible_with([u.shape[-2], self._v.shape[-2]])
        u.shape[-1:].assert_is_compatible_with(self._v.shape[-1:])
        hints = {}
        if symmetric and (self._positive or not dtype.is_complex):
            hints = shared_hints([base_operator], "is_self_adjoint")
        if hints and self._positive:
            hints |= shared_hints([base_operator], "is_positive_definite")
        super().__init__(dtype, locals(), **hints)

    base_operator = property(lambda self: self._base)
    u = property(lambda self: self._u)
    v = property(lambda self: self._v)
    diag_update = property(lambda self: self._diag_update)
    is_diag_update_positive = property(lambda self: self._positive)

    @property
    def diag_operator(self) -> LinearOperator:
        """The diagonal as an operator."""
        if self._diag_update is None:
            return LinearOperatorIdentity(sizes.size_along(convert(self._u), -1), dtype=self.dtype)
        return LinearOperatorDiag(self._diag_update, is_positive_definite=self._positive)

    def _shape(self) -> TensorShape:
        batches = [self._base.batch_shape, self._u.shape[:-2], self._v.shape[:-2]]
        if self._diag_update is not None:
            batches.append(self._diag_update.shape[:-1])
        return matrix_shape(batches, self._base.shape[-2], self._base.shape[-1])

    def _factors(self, adjoint: bool = False) -> tuple[Tensor, Tensor]:
        """Matrices a and b for which the update, or its adjoint, is a adjoint(b)."""
        u, v = convert(self._u), convert(self._v)
        u = u if self._diag_update is None else u * self._diag_update[..., None, :]
        return (v, u) if adjoint else (u, v)

    def _capacitance(self, solved: Tensor, b: Tensor) -> Tensor:
        """The small matrix in Woodbury's identity."""
        inner = matmul.matmul(b, solved, adjoint_a=True)
        return _structure.set_diag(inner, _structure.diag_part(inner) + 1)

    def _to_dense(self) -> Tensor:
        return self._base.add_to_tensor(matmul.matmul(*self._factors(), adjoint_b=True))

    def _diag_part(self) -> Tensor:
        if not self.is_square:
            return super()._diag_part()
        a, b = self._factors()
        return self._base.diag_part() + reduce_sum(a * conjugate(b), -1)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        (a, b), x = self._factors(adjoint), oriented(x, adjoint_arg)
        return self._base.matmul(x, adjoint) + a @ matmul.matmul(b, x, adjoint_a=True)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        (a, b), x = self._factors(adjoint), self._base.solve(rhs, adjoint, adjoint_arg)
        solved = self._base.solve(a, adjoint)
        system = [self._capacitance(solved, b), matmul.matmul(b, x, adjoint_a=True)]
        capacitance, projected = with_common_batch(system)
        return x - solved @ _systems.solve(capacitance, projected)

    def _determinant(self) -> Tensor:
        a, b = self._factors()
        return self._base.determinant() * _factors.det(self._capacitance(self._base.solve(a), b))

    def _log_abs_determinant(self) -> Tensor:
        a, b = self._factors()
        _, logarithm = _factors.slogdet(self._capacitance(self._base.solve(a), b))
        return self._base.log_abs_determinant() + logarithm


def added(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(elementwise.add, terms)


def multiplied(factors: Iterable[Tensor]) -> Tensor:
    return functools.reduce(elementwise.mul, factors)
