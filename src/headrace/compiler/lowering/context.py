"""The tables of lowerings, and what a lowering uses to write the loop IR."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from headrace.compiler import ir
from headrace.compiler.index import Binding, Index, substitute
from headrace.compiler.ir import Block, Buffer, Expr
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.source import Place, locate

Position: TypeAlias = tuple[Index, ...]
Element: TypeAlias = Callable[[Position], Expr]
Function = TypeVar("Function", bound=Callable[..., Any])

# `lowering(out, *inputs, **attrs)` returns the result's Element, or a Buffer that it has written.
LOWERINGS: dict[str, Callable[..., Element | Buffer]] = {}
# `handler(specialiser, *inputs, **attrs)` returns the results of an op that is not arithmetic.
HANDLERS: dict[str, Callable[..., Any]] = {}


def _registrar(table: dict[str, Any]) -> Callable[..., Callable[[Function], Function]]:
    def registrar(*op_names: str) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            table.update(dict.fromkeys(op_names, function))
            return function

        return register

    return registrar


lowers, handles = _registrar(LOWERINGS), _registrar(HANDLERS)


@dataclass
class Writer:
    """Adds one op's steps to a block."""

    block: Block
    name: str
    place: Place | None
    sources: tuple[int, ...]

    def write(
        self,
        buffer: Buffer,
        dims: Sequence[Index],
        element: Element,
        where: Callable[[Position], Sequence[Index]] = lambda position: position,
        combine: str | None = None,
    ) -> Buffer:
        """For each position inside `dims`, stores `element(position)` at `where(position)`."""
        if 0 not in dims:
            ranges, position = ir.ranges_over(dims)
            place, value = tuple(where(position)), element(position)
            self.block.steps.append(ir.Store(buffer, place, ranges, value, combine, self.sources))
        return buffer

    def fill(self, buffer: Buffer, dims: Sequence[Index], value: float) -> Buffer:
        return self.write(buffer, dims, lambda _: ir.Const(buffer.dtype, value))

    def define(self, dtype: DType, dims: Sequence[Index], element: Element) -> Buffer:
        return self.write(Buffer(dtype, tuple(dims), self.name), dims, element)

    def check(
        self,
        dims: Sequence[Index],
        test: Callable[[Position], tuple[Expr, Expr]],
        message: str,
        *sizes: Index,
    ) -> None:
        """Raises unless `test` passes everywhere. It gives a verdict and an integer to report.

        That integer and then the `sizes` fill the numbered fields of the message.
        """
        name, place = self.name, self.place

        def failure(witness: int, values: Binding) -> Exception:
            text = message.format(witness, *(substitute(size, values) for size in sizes))
            return locate(InvalidArgumentError(f"{name} {text}"), place)

        self.require(dims, test, failure)

    def require(
        self,
        dims: Sequence[Index],
        test: Callable[[Position], tuple[Expr, Expr]],
        failure: Callable[[int, Binding], Exception],
        restarts: bool = False,
    ) -> None:
        def witness(position: Position) -> Expr:
            passes, culprit = test(position)
            return ir.select(
                passes, ir.PASSED, ir.apply("max", culprit.cast(dtypes.int64), ir.PASSED + 1)
            )

        worst = self.define(dtypes.int64, (), lambda _: ir.reduce("max", dims, witness))
        self.block.steps.append(ir.Check(worst, failure, restarts))


@dataclass
class Output(Writer):
    """A writer that knows the result that its op has to produce."""

    dtype: DType
    dims: tuple[Index, ...]

    def new(self, base: Buffer | None = None) -> Buffer:
        return Buffer(self.dtype, self.dims, self.name, base)


def is_index(value: Expr, limit: Index) -> tuple[Expr, Expr]:
    """The test of a check that an integer lies in [0, limit)."""
    wide = value.cast(dtypes.int64)
    return (wide >= 0) & (wide < ir.position_of(limit)), wide
