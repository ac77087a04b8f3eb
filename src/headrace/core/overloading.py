"""Lets public functions take ragged tensors and other types, at no cost to programs without them.

No function is wrapped in advance. When one gets its first overload, its code is exchanged for code
that looks at the arguments first, so that every reference to it, however old, sees the overload.
Built-in overloads are themselves defined only once a ragged or sparse tensor exists.

Elementwise ops, and functions marked `elementwise`, are a family that one rule overloads together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from types import CodeType, FunctionType, NoneType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from headrace.core.dtypes import DType
from headrace.core.registry import Registry
from headrace.core.tensor import EagerTensor

Function = TypeVar("Function", bound=Callable[..., Any])
Kinds = type | tuple[type, ...]


class Overload(NamedTuple):
    """A handler to try when an argument, or an item of a list, is of one of these classes.

    It may decline by returning NotImplemented.
    """

    kinds: Kinds
    handler: Callable[..., Any]


# The overloads of each function, newest first.
OVERLOADS: dict[Callable[..., Any], list[Overload]] = {}
# Those of the elementwise family. Their handlers take a function of the operands, and then these.
ELEMENTWISE: list[Overload] = []
# Its providers define the built-in overloads.
BUILT_IN: Registry[None] = Registry()

# Common classes that no overload asks for. A call with only these needs no further look.
_ordinary: set[type] = {EagerTensor, DType, np.ndarray, bool, int, float, str, NoneType}
_operand_counts: dict[Callable[..., Any], int] = {}


@cache
def load_built_in() -> None:
    BUILT_IN.complete()


def overload(function: Callable[..., Any], kinds: Kinds) -> Callable[[Function], Function]:
    """Decorates a handler, which takes the same arguments as the function."""

    def register(handler: Function) -> Function:
        _add(_overloads_of(function), kinds, handler)
        return handler

    return register


def elementwise(operands: int) -> Callable[[Function], Function]:
    """Marks a function whose first parameters are broadcast, and then treated place by place.

    One that passes them straight to an elementwise op needs no mark.
    """

    def mark(function: Function) -> Function:
        _operand_counts[function] = operands
        if ELEMENTWISE:
            _overloads_of(function)
        return function

    return mark


def overload_elementwise(kinds: Kinds, handler: Callable[..., Any]) -> None:
    """Gives the whole family `handler(function, *operands)`."""
    _add(ELEMENTWISE, kinds, handler)
    for function in list(_operand_counts):
        _overloads_of(function)


def _add(overloads: list[Overload], kinds: Kinds, handler: Callable[..., Any]) -> None:
    _ordinary.difference_update([kind for kind in _ordinary if issubclass(kind, kinds)])
    overloads.insert(0, Overload(kinds, handler))


def try_elementwise(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """The result of the first elementwise rule that takes these operands, or NotImplemented."""
    for kinds, handler in ELEMENTWISE:
        result = handler(function, *operands) if _involves(operands, kinds) else NotImplemented
        if result is not NotImplemented:
            return result
    return NotImplemented


def _involves(values: Iterable[Any], kinds: Kinds) -> bool:
    for value in values:
        if isinstance(value, kinds):
            return True
        if type(value) in (list, tuple) and any(isinstance(item, kinds) for item in value):
            return True
    return False


def _overloads_of(function: Any) -> list[Overload]:
    if function in OVERLOADS:
        return OVERLOADS[function]
    if not isinstance(function, FunctionType):
        raise ValueError(f"Only a function can be overloaded, and {function!r} is not one.")
    import inspect

    code = function.__code__
    plain = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    plain.__kwdefaults__ = function.__kwdefaults__
    overloads = OVERLOADS[function] = []
    vars(function)["__signature__"] = inspect.signature(function)
    route = partial(_route, function, plain, overloads)
    function.__kwdefaults__ = {**(plain.__kwdefaults__ or {}), "_route": route}
    function.__code__ = _routing_code(code.co_freevars).replace(co_name=code.co_name)
    return overloads


@cache
def _routing_code(free: tuple[str, ...]) -> CodeType:
    """Python accepts new code for a function only if it closes over as many variables."""
    source = (
        f"def outer({', '.join(free)}):\n"
        f"    return lambda *args, _route, **kwargs: _route(args, kwargs) if True else "
        f"[{', '.join(free)}]"
    )
    scope: dict[str, Any] = {}
    exec(compile(source, __file__, "exec"), scope)
    return scope["outer"](*free).__code__


def _route(
    function: Callable[..., Any],
    plain: Callable[..., Any],
    overloads: list[Overload],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    values = (*args, *kwargs.values()) if kwargs else args
    for value in values:
        if (kind := type(value)) not in _ordinary and not (
            (kind is list or kind is tuple) and _ordinary.issuperset(map(type, value))
        ):
            break
    else:
        return plain(*args, **kwargs)
    for kinds, handler in overloads:
        if _involves(values, kinds) and (result := handler(*args, **kwargs)) is not NotImplemented:
            return result
    if count := _operand_counts.get(function):
        names = plain.__code__.co_varnames[len(args) : count]
        operands = (*args[:count], *[kwargs.get(name) for name in names])

        def on(*operands: Any) -> Any:
            others = {name: value for name, value in kwargs.items() if name not in names}
            return function(*operands, *args[count:], **others)

        if (result := try_elementwise(on, operands)) is not NotImplemented:
            return result
    return plain(*args, **kwargs)
