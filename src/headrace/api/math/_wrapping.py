"""Public functions for the ops that need nothing but a signature and a docstring."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from headrace.core.op import Op
from headrace.core.registry import HOOKS
from headrace.core.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


class Unary(Protocol):
    def __call__(self, x: Any, name: str | None = None) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x: Any, y: Any, name: str | None = None) -> Tensor: ...


def described(function: Function, public_name: str, doc: str) -> Function:
    """The function, named and documented as if it had been written out in its namespace."""
    namespace, _, function.__name__ = public_name.rpartition(".")
    function.__qualname__, function.__doc__ = function.__name__, doc
    function.__module__ = f"headrace.api.{namespace}"
    return function


def unary(public_name: str, op: Op, doc: str) -> Unary:
    def function(x: Any, name: str | None = None) -> Tensor:
        return op(x, name=name)

    return described(function, public_name, doc)


def binary(public_name: str, op: Op, doc: str) -> Binary:
    def function(x: Any, y: Any, name: str | None = None) -> Tensor:
        return op(x, y, name=name)

    return described(function, public_name, doc)


def operator(public_name: str, op: Callable[..., Tensor], hook: str, doc: str) -> Binary:
    """A function that does what an operator does, and so can share its short cut."""
    unnamed = HOOKS[hook]

    def function(x: Any, y: Any, name: str | None = None) -> Tensor:
        return unnamed(x, y) if name is None else op(x, y, name=name)

    return described(function, public_name, doc)
