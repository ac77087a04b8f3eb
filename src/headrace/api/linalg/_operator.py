"""LinearOperator: a batch of matrices that is known by what it does to others."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Mapping
from typing import Any

from headrace.api.linalg import _factors, _structure, _systems
from headrace.api.top.creation import eye
from headrace.api.top.module import Module
from headrace.core.conversion import convert
from headrace.core.dtypes import DType, as_dtype
from headrace.core.registry import OPS
from headrace.core.shapes import Dimension, TensorShape
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import elementwise, matrices, movement, sizes
from headrace.ops.reductions import reduce_all, reduce_max, reduce_min, reduce_sum

Hint = bool | None


class LinearOperator(Module):
    """A batch of matrices whose structure makes products, solves and determinants cheap.

    A subclass defines `_shape`, `_shape_tensor` and `_matmul`. Every other underscored method works
    on the dense matrix until it is overridden. The `is_` hints are promises, and are not checked.
    """

    __array_ufunc__ = None
    _parameters: dict[str, Any]

    def __init__(
        self,
        dtype: Any,
        graph_parents: Any = None,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if is_positive_definite:
            if is_non_singular is False:
                raise ValueError("A positive definite operator cannot be singular.")
            is_non_singular = True
        if is_non_singular or is_self_adjoint:
            if is_square is False:
                raise ValueError("A non-singular or self-adjoint operator must be square.")
            is_square = True
        self._name = name or type(self).__name__
        self._dtype, self._graph_parents = dtype and as_dtype(dtype), graph_parents or ()
        self._is_non_singular, self._is_self_adjoint = is_non_singular, is_self_adjoint
        self._is_positive_definite, self._is_square = is_positive_definite, is_square
        # Tracking would wrap the dictionary, and save what it holds a second time.
        vars(self)["_parameters"] = dict(parameters or {})

    parameters = property(lambda self: dict(self._parameters), doc="The constructor's arguments.")
    graph_parents = property(lambda self: list(self._graph_parents), doc="As they were given.")
    is_non_singular = property(lambda self: self._is_non_singular, doc="True, False or None.")
    is_self_adjoint = property(lambda self: self._is_self_adjoint, doc="True, False or None.")
    is_positive_definite = property(lambda self: self._is_positive_definite, doc="Likewise.")

    @property
    def is_square(self) -> Hint:
        """What the static shape says or, failing that, the hint."""
        rows, columns = self.shape[-2], self.shape[-1]
        if rows is None or columns is None:
            return self._is_square
        if self._is_square is False and rows == columns:
            raise ValueError(f"{self.name} was said not to be square, but has shape {self.shape}.")
        return rows == columns

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def shape(self) -> TensorShape:
        """The batch axes, then the rows and columns."""
        return self._shape()

    batch_shape = property(lambda self: self.shape[:-2], doc="The shape without the last two axes.")
    tensor_rank = property(lambda self: self.shape.rank, doc="The rank of the dense tensor.")
    range_dimension = property(lambda self: Dimension(self.shape[-2]), doc="The number of rows.")
    domain_dimension = property(lambda self: Dimension(self.shape[-1]), doc="That of columns.")

    def shape_tensor(self, name: str = "shape_tensor") -> Tensor:
        """The shape at run time."""
        with self._scope(name):
            return convert(self.shape) if self.shape.is_fully_defined() else self._shape_tensor()

    def batch_shape_tensor(self, name: str = "batch_shape_tensor") -> Tensor:
        """The batch shape at run time."""
        return self.shape_tensor(name)[:-2]

    def tensor_rank_tensor(self, name: str = "tensor_rank_tensor") -> Tensor:
        """The rank of the dense tensor at run time."""
        return movement.size(self.shape_tensor(name))

    def range_dimension_tensor(self, name: str = "range_dimension_tensor") -> Tensor:
        """The number of rows at run time."""
        return self.shape_tensor(name)[-2] if self.shape[-2] is None else convert(self.shape[-2])

    def domain_dimension_tensor(self, name: str = "domain_dimension_tensor") -> Tensor:
        """The number of columns at run time."""
        return self.shape_tensor(name)[-1] if self.shape[-1] is None else convert(self.shape[-1])

    def matmul(
        self, x: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul"
    ) -> Any:
        """This operator, or its adjoint, times x or its adjoint. An operator x gives another."""
        with self._scope(name):
            x = self._operand(x, -2 if adjoint else -1, adjoint_arg)
            if isinstance(x, LinearOperator):
                left, right = self.H if adjoint else self, x.H if adjoint_arg else x
                return _family().product(left, right)
            return self._matmul(x, adjoint=adjoint, adjoint_arg=adjoint_arg)

    def __matmul__(self, other: Any) -> Any:
        return self.matmul(other)

    def matvec(self, x: Any, adjoint: bool = False, name: str = "matvec") -> Any:
        """This operator, or its adjoint, times the vectors in the last axis of x."""
        return self.matmul(convert(x, hint=self.dtype)[..., None], adjoint, name=name)[..., 0]

    def solve(
        self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "solve"
    ) -> Any:
        """The x that `matmul` would turn into rhs, or its adjoint. An operator gives another."""
        if self.is_non_singular is False:
            raise NotImplementedError(f"{self.name} is singular, so it cannot solve.")
        self._require_square("solve")
        with self._scope(name):
            rhs = self._operand(rhs, -1 if adjoint else -2, adjoint_arg)
            if isinstance(rhs, LinearOperator):
                return self.inverse().matmul(rhs, adjoint, adjoint_arg)
            return self._solve(rhs, adjoint=adjoint, adjoint_arg=adjoint_arg)

    def solvevec(self, rhs: Any, adjoint: bool = False, name: str = "solve") -> Any:
        """The vectors that `matvec` would turn into rhs."""
        return self.solve(convert(rhs, hint=self.dtype)[..., None], adjoint, name=name)[..., 0]

    def determinant(self, name: str = "det") -> Tensor:
        """The determinant of each matrix."""
        self._require_square("have a determinant")
        with self._scope(name):
            return self._determinant()

    def log_abs_determinant(self, name: str = "log_abs_det") -> Tensor:
        """The logarithm of each determinant's magnitude."""
        self._require_square("have a determinant")
        with self._scope(name):
            return self._log_abs_determinant()

    def adjoint(self, name: str = "adjoint") -> LinearOperator:
        """The conjugate transpose, as an operator."""
        with self._scope(name):
            return self if self.is_self_adjoint else self._linop_adjoint()

    H = property(adjoint)

    def inverse(self, name: str = "inverse") -> LinearOperator:
        """The inverse, as an operator."""
        if self.is_square is False or self.is_non_singular is False:
            raise ValueError(f"{self.name} has no inverse, since it is singular or not square.")
        with self._scope(name):
            return self._linop_inverse()

    def cholesky(self, name: str = "cholesky") -> LinearOperator:
        """The lower triangular factor, as an operator."""
        if not self._can_use_cholesky():
            raise ValueError("cholesky needs the hints is_self_adjoint and is_positive_definite.")
        with self._scope(name):
            return self._linop_cholesky()

    def to_dense(self, name: str = "to_dense") -> Tensor:
        """The matrices as a tensor."""
        with self._scope(name):
            return self._to_dense()

    def diag_part(self, name: str = "diag_part") -> Tensor:
        """The main diagonal of each matrix."""
        with self._scope(name):
            return self._diag_part()

    def trace(self, name: str = "trace") -> Tensor:
        """The sum of each main diagonal."""
        with self._scope(name):
            return self._trace()

    def add_to_tensor(self, x: Any, name: str = "add_to_tensor") -> Tensor:
        """The matrices plus x."""
        with self._scope(name):
            return self._add_to_tensor(self._checked(x))

    def eigvals(self, name: str = "eigvals") -> Tensor:
        """The eigenvalues of a self-adjoint operator, in no particular order."""
        if not self.is_self_adjoint:
            raise NotImplementedError("eigvals needs the hint is_self_adjoint.")
        with self._scope(name):
            return self._eigvals()

    def cond(self, name: str = "cond") -> Tensor:
        """The condition number: the largest singular value over the smallest."""
        with self._scope(name):
            return self._cond()

    def assert_non_singular(self, name: str = "assert_non_singular") -> Any:
        """Raises InvalidArgumentError if the operator is singular at its dtype's precision."""
        with self._scope(name):
            return self._assert_non_singular()

    def assert_positive_definite(self, name: str = "assert_positive_definite") -> Any:
        """Raises InvalidArgumentError unless x^H A x has a positive real part for all x but 0."""
        with self._scope(name):
            return self._assert_positive_definite()

    def assert_self_adjoint(self, name: str = "assert_self_adjoint") -> Any:
        """Raises InvalidArgumentError unless the operator is exactly its own adjoint."""
        with self._scope(name):
            return self._assert_self_adjoint()

    # What subclasses override

    def _shape(self) -> TensorShape:
        raise NotImplementedError(f"{type(self).__name__} must define _shape.")

    def _shape_tensor(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _shape_tensor.")

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _matmul.")

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        if self._can_use_cholesky():
            factor = _factors.cholesky(self.to_dense())
            return _systems.cholesky_solve(factor, oriented(rhs, adjoint_arg))
        dense, rhs = with_common_batch([self.to_dense(), oriented(rhs, adjoint_arg)])
        return _systems.solve(dense, rhs, adjoint)

    def _determinant(self) -> Tensor:
        return _factors.det(self.to_dense())

    def _log_abs_determinant(self) -> Tensor:
        return _factors.slogdet(self.to_dense()).log_abs_determinant

    def _to_dense(self) -> Tensor:
        return self.matmul(eye(self.domain_dimension_tensor(), dtype=self.dtype))

    def _diag_part(self) -> Tensor:
        return _structure.diag_part(self.to_dense())

    def _trace(self) -> Tensor:
        return reduce_sum(self.diag_part(), -1)

    def _add_to_tensor(self, x: Tensor) -> Tensor:
        return self.to_dense() + x

    def _eigvals(self) -> Tensor:
        return _factors.eigvalsh(self.to_dense())

    def _cond(self) -> Tensor:
        if self.is_self_adjoint:
            singular = elementwise.magnitude(self._eigvals())
        else:
            singular = _factors.svd(self.to_dense(), compute_uv=False)
        return reduce_max(singular, -1) / reduce_min(singular, -1)

    def _linop_adjoint(self) -> LinearOperator:
        return _family().LinearOperatorAdjoint(self)

    def _linop_inverse(self) -> LinearOperator:
        return _family().LinearOperatorInversion(self)

    def _linop_cholesky(self) -> LinearOperator:
        factor = _factors.cholesky(self.to_dense())
        return _family().LinearOperatorLowerTriangular(factor, True, False)

    def _assert_non_singular(self) -> Any:
        full_rank = elementwise.equal(
            _factors.significant_count(self.to_dense()), self.domain_dimension_tensor()
        )
        return self._assert(full_rank, "non-singular")

    def _assert_positive_definite(self) -> Any:
        dense = self.to_dense()
        values = elementwise.real_part(_factors.eigvalsh(dense + matrices.adjoint(dense)))
        return self._assert(values > 0, "positive definite")

    def _assert_self_adjoint(self) -> Any:
        dense = self.to_dense()
        return self._assert(elementwise.equal(dense, matrices.adjoint(dense)), "self-adjoint")

    # Helpers

    def _scope(self, name: str) -> Any:
        return name_scope(f"{self.name}/{name}")

    def _assert(self, holds: Tensor, quality: str) -> Any:
        return OPS["Assert"](reduce_all(holds), [f"{self.name} is not {quality}."])

    def _can_use_cholesky(self) -> bool:
        return bool(self.is_self_adjoint and self.is_positive_definite)

    def _require_square(self, purpose: str) -> None:
        if self.is_square is False:
            raise NotImplementedError(f"{self.name} is not square, so it cannot {purpose}.")

    def _checked(self, x: Any) -> Any:
        x = x if isinstance(x, LinearOperator) else convert(x, hint=self.dtype)
        if x.dtype is not self.dtype:
            raise TypeError(
                f"{self.name} has dtype {self.dtype.name}, but was given {x.dtype.name}."
            )
        return x

    def _operand(self, x: Any, own_axis: int, adjoint_arg: bool) -> Any:
        """x, if its dtype is right and its rows, or its adjoint's, fit an axis of this one."""
        x = self._checked(x)
        needed, found = (
            self.shape[own_axis],
            x.shape.with_rank_at_least(2)[-1 if adjoint_arg else -2],
        )
        if None not in (needed, found) and needed != found:
            raise ValueError(f"{self.name} of shape {self.shape} cannot take shape {x.shape}.")
        return x


def _family() -> Any:
    """The module of the operators that methods return, which are themselves subclasses."""
    return importlib.import_module("headrace.api.linalg._combinations")


def oriented(x: Tensor, adjoint: bool) -> Tensor:
    return matrices.adjoint(x) if adjoint else x


def with_common_batch(batches: list[Tensor], trailing: int = 2) -> list[Tensor]:
    """The tensors with all but their last `trailing` axes broadcast together."""
    shapes = [sizes.shape_of(x) for x in batches]
    batch = functools.reduce(OPS["BroadcastArgs"], [shape[:-trailing] for shape in shapes])
    return [
        movement.broadcast_to(x, movement.concat([batch, shape[-trailing:]], 0))
        for x, shape in zip(batches, shapes, strict=True)
    ]
