"""Run-time sizes that pass for integers in shape rules, and the guards that using them leaves."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from headrace.compiler.index import Binding, Index, Symbol, at_least_zero, substitute
from headrace.core.spec import Dim


class Guards:
    """The run-time sizes of one compilation, and everything that was assumed of them."""

    def __init__(self) -> None:
        self.example: dict[Any, int] = {}
        self.assumed: set[tuple[Index, Callable[[int, int], bool], bool]] = set()

    def new_size(self, example: int) -> Size:
        symbol = Symbol(len(self.example))
        self.example[symbol] = example
        return Size(symbol.index, example, self)

    def hold(self, values: Binding) -> bool:
        return all(
            test(substitute(index, values), 0) == outcome for index, test, outcome in self.assumed
        )


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: Size, other: Dim) -> Dim:
        if not isinstance(other, Size | int | np.integer):
            return NotImplemented
        a, b = (other, self) if reflected else (self, other)
        example = function(_example(a), _example(b))
        if function in (operator.floordiv, operator.mod) and b < 0:
            return -a // -b if function is operator.floordiv else -(-a % -b)
        index = function(as_index(a), as_index(b))
        return index if isinstance(index, int) else Size(index, example, self.guards)

    return method


def _comparison(test: Callable[[int, int], bool]) -> Any:
    def method(self: Size, other: Dim) -> bool:
        if not isinstance(other, Size | int | np.integer):
            return NotImplemented
        outcome = test(self.example, _example(other))
        difference = self.index - as_index(other)
        if not (isinstance(difference, int) or at_least_zero(difference - 1)):
            self.guards.assumed.add((difference, test, outcome))
        return outcome

    return method


class Size:
    """An expression in run-time sizes. It compares as it does in the call being compiled."""

    def __init__(self, index: Index, example: int, guards: Guards) -> None:
        self.index, self.example, self.guards = index, example, guards

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> Dim:
        return self * -1

    def __abs__(self) -> Dim:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """The size as an int, at the price of compiling again for any other."""
        self.guards.assumed.add((self.index - self.example, operator.eq, True))
        return self.example

    def __repr__(self) -> str:
        return str(self.index)


def _example(size: Dim) -> int:
    return size.example if isinstance(size, Size) else int(size)


def as_index(size: Dim) -> Index:
    return size.index if isinstance(size, Size) else int(size)


def evaluated(formula: str, sizes: Binding) -> int:
    """The value of an index that was stored as its repr."""
    if formula.isdigit():
        return int(formula)
    return eval(_parsed(formula), {repr(symbol): size for symbol, size in sizes.items()})


@lru_cache(maxsize=256)
def _parsed(formula: str) -> Any:
    return compile(formula, "<size>", "eval")


def as_indices(sizes: Sequence[Dim]) -> tuple[Index, ...]:
    return tuple(map(as_index, sizes))


def settled(size: Dim) -> Dim:
    """A tensor's size with 0 and 1 made static, since emptiness and broadcasting shape the code."""
    if not isinstance(size, Size):
        return int(size)
    return 0 if size == 0 else 1 if size == 1 else size
