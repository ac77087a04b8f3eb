"""Python's operators on tensors and variables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.core.registry import HOOKS


def _forward(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: HOOKS[name](self, other)


def _reflected(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: HOOKS[name](other, self)


def _unary(name: str) -> Callable[[Any], Any]:
    return lambda self: HOOKS[name](self)


class Operators:
    """A mixin whose operators call the hooks of the same names, which `ops.operators` defines."""

    __slots__ = ()

    # Makes NumPy leave `array + tensor` to the tensor.
    __array_priority__ = 100

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _forward("truediv"), _reflected("truediv")
    __floordiv__, __rfloordiv__ = _forward("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _forward("mod"), _reflected("mod")
    __pow__, __rpow__ = _forward("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _forward("matmul"), _reflected("matmul")
    __and__, __rand__ = _forward("and"), _reflected("and")
    __or__, __ror__ = _forward("or"), _reflected("or")
    __xor__, __rxor__ = _forward("xor"), _reflected("xor")
    __lt__, __le__, __gt__, __ge__ = _forward("lt"), _forward("le"), _forward("gt"), _forward("ge")
    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("invert")

    def __pos__(self) -> Any:
        return self

    def __eq__(self, other: object) -> Any:
        return other is not None and HOOKS["eq"](self, other)

    def __ne__(self, other: object) -> Any:
        return other is None or HOOKS["ne"](self, other)

    def __hash__(self) -> int:
        raise TypeError(
            f"A {type(self).__name__} is unhashable, because == compares its elements. "
            "Use its ref() as the key."
        )

    def __getitem__(self, key: Any) -> Any:
        return HOOKS["getitem"](self, key)

    def ref(self) -> Reference:
        """A hashable stand-in that compares by identity."""
        return Reference(self)

    experimental_ref = ref


class Reference:
    """Lets a tensor or variable be a key."""

    __slots__ = ("_wrapped",)

    def __init__(self, wrapped: Any) -> None:
        self._wrapped = wrapped

    def deref(self) -> Any:
        return self._wrapped

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and other._wrapped is self._wrapped

    def __hash__(self) -> int:
        return id(self._wrapped)

    def __repr__(self) -> str:
        return f"<Reference wrapping {self._wrapped!r}>"
