"""Linear operators that have other ones as their blocks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from headrace.api.linalg._combinations import added, common_dtype, multiplied, shared_hints
from headrace.api.linalg._operator import Hint, LinearOperator, oriented, with_common_batch
from headrace.api.linalg._parameterized import HINTS, Parameterized, matrix_shape
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.ops import creation, movement, slicing


def _joined(parts: Iterable[Tensor], axis: int, trailing: int = 2) -> Tensor:
    return movement.concat(with_common_batch(list(parts), trailing), axis)


class Blocks(Parameterized):
    """An operator with blocks on and below its diagonal.

    An operand may be a list of tensors, one for each block. The result is then such a list too.
    """

    def _grid(self) -> dict[tuple[int, int], LinearOperator]:
        """The blocks that are not zero, by row and column."""
        raise NotImplementedError

    def _diagonal(self) -> list[LinearOperator]:
        return [block for (row, column), block in self._grid().items() if row == column]

    def _shape(self) -> TensorShape:
        sides = ([block.shape[axis] for block in self._diagonal()] for axis in (-2, -1))
        batches = [block.batch_shape for block in self._grid().values()]
        return matrix_shape(batches, *(None if None in each else sum(each) for each in sides))

    def _sides(self, rows: bool) -> list[Tensor]:
        return [
            block.range_dimension_tensor() if rows else block.domain_dimension_tensor()
            for block in self._diagonal()
        ]

    def _split(self, x: Tensor, rows: bool, axis: int = -2) -> list[Tensor]:
        sides = self._sides(rows)
        return slicing.split_v(x, sides, axis, num_split=len(sides))

    def _row(self, row: int, adjoint: bool) -> dict[int, LinearOperator]:
        """The blocks in one row of the operator or, before their own adjoints, of its adjoint."""
        places = self._grid().items()
        if adjoint:
            return {i: block for (i, j), block in places if j == row}
        return {j: block for (i, j), block in places if i == row}

    def _to_dense(self) -> Tensor:
        grid, widths = self._grid(), list(enumerate(self._sides(rows=False)))
        rows = [
            [
                grid[i, j].to_dense()
                if (i, j) in grid
                else creation.zeros([height, width], self.dtype)
                for j, width in widths
            ]
            for i, height in enumerate(self._sides(rows=True))
        ]
        return _joined((_joined(row, -1) for row in rows), -2)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        parts = self._split(oriented(x, adjoint_arg), rows=adjoint)
        rows = (self._row(row, adjoint).items() for row in range(len(parts)))
        return _joined(
            (added(block.matmul(parts[j], adjoint) for j, block in row) for row in rows), -2
        )

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        parts = self._split(oriented(rhs, adjoint_arg), rows=not adjoint)
        for row in range(len(parts))[:: -1 if adjoint else 1]:
            blocks = self._row(row, adjoint)
            pivot = blocks.pop(row)
            for column, block in blocks.items():
                parts[row] -= block.matmul(parts[column], adjoint)
            parts[row] = pivot.solve(parts[row], adjoint)
        return _joined(parts, -2)

    def _over_batch(self, x: Tensor) -> Tensor:
        """A value of the diagonal blocks, which the other blocks' batch axes may repeat."""
        return movement.broadcast_to(x, self.batch_shape_tensor())

    def _determinant(self) -> Tensor:
        return self._over_batch(multiplied(block.determinant() for block in self._diagonal()))

    def _log_abs_determinant(self) -> Tensor:
        return self._over_batch(added(block.log_abs_determinant() for block in self._diagonal()))

    def _diag_part(self) -> Tensor:
        if not all(block.is_square for block in self._diagonal()):
            return super()._diag_part()
        ones = self._over_batch(creation.one(self.dtype))[..., None]
        return movement.concat([ones * block.diag_part() for block in self._diagonal()], -1)

    def _is_blockwise(self, x: Any, axis: int) -> bool:
        """Whether x is a list of operands, as opposed to a nested list that is one operand."""
        if not isinstance(x, list | tuple) or len(x) != len(self._diagonal()):
            return False
        if all(map(is_tensor_like, x)) or all(hasattr(part, "shape") for part in x):
            return True
        shapes = [convert(part).shape for part in x]
        totals = self.shape[-2], self.shape[-1]
        return all(len(shape) >= -axis and shape[axis] not in totals for shape in shapes)

    def _blockwise(self, method: Any, x: Any, axis: int, rows: bool, *options: Any) -> Any:
        """Calls a method of the base class, on a list of parts if that is what x is."""
        if not self._is_blockwise(x, axis):
            return method(x, *options)
        is_vector = len(options) == 2
        whole = _joined((convert(part, hint=self.dtype) for part in x), axis, 1 if is_vector else 2)
        return self._split(method(whole, *options), rows, -1 if is_vector else -2)

    def matmul(
        self, x: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul"
    ) -> Any:
        axis = -1 if adjoint_arg else -2
        return self._blockwise(super().matmul, x, axis, not adjoint, adjoint, adjoint_arg, name)

    def matvec(self, x: Any, adjoint: bool = False, name: str = "matvec") -> Any:
        return self._blockwise(super().matvec, x, -1, not adjoint, adjoint, name)

    def solve(
        self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "solve"
    ) -> Any:
        axis = -1 if adjoint_arg else -2
        return self._blockwise(super().solve, rhs, axis, adjoint, adjoint, adjoint_arg, name)

    def solvevec(self, rhs: Any, adjoint: bool = False, name: str = "solve") -> Any:
        return self._blockwise(super().solvevec, rhs, -1, adjoint, adjoint, name)


class LinearOperatorBlockDiag(Blocks):
    """Operators along the diagonal, and zeros elsewhere."""

    def __init__(
        self,
        operators: Iterable[LinearOperator],
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        name: str | None = None,
    ) -> None:
        self._operators = operators = list(operators)
        name = name or "_ds_".join(operator.name for operator in operators)
        super().__init__(common_dtype(operators), locals(), **shared_hints(operators, *HINTS))

    operators = property(lambda self: self._operators)

    def _grid(self) -> dict[tuple[int, int], LinearOperator]:
        return {(index, index): block for index, block in enumerate(self._operators)}

    def _eigvals(self) -> Tensor:
        return _joined((block.eigvals() for block in self._operators), -1, trailing=1)

    def _linop_adjoint(self) -> LinearOperator:
        return LinearOperatorBlockDiag([block.H for block in self._operators], **self._hints())

    def _linop_inverse(self) -> LinearOperator:
        return LinearOperatorBlockDiag(
            [block.inverse() for block in self._operators], **self._hints()
        )

    def _linop_cholesky(self) -> LinearOperator:
        return LinearOperatorBlockDiag([block.cholesky() for block in self._operators], True)


class LinearOperatorBlockLowerTriangular(Blocks):
    """Rows of operators, each row ending in a square one on the diagonal."""

    def __init__(
        self,
        operators: Iterable[Sequence[LinearOperator]],
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorBlockLowerTriangular",
    ) -> None:
        self._operators = operators = [list(row) for row in operators]
        if [len(row) for row in operators] != list(range(1, len(operators) + 1)):
            raise ValueError("Row i of a block lower triangle has i + 1 blocks, counting from 0.")
        dtype, diagonal = common_dtype(list(self._grid().values())), self._diagonal()
        for (row, column), block in self._grid().items():
            sides = diagonal[row].shape[-1], diagonal[column].shape[-2]
            block.shape[-2:].assert_is_compatible_with(sides)
        super().__init__(
            dtype, locals(), is_square=True, **shared_hints(diagonal, "is_non_singular")
        )

    operators = property(lambda self: self._operators)

    def _grid(self) -> dict[tuple[int, int], LinearOperator]:
        rows = enumerate(self._operators)
        return {(i, j): block for i, row in rows for j, block in enumerate(row)}
