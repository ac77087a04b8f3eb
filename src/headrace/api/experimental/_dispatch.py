"""Overloading TensorFlow's functions for a program's own types."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Mapping
from types import UnionType
from typing import Any

from headrace.core import overloading
from headrace.core.overloading import Function

_UNIONS = typing.Union, UnionType

# The handlers that stand for each of the user's functions.
_handlers: dict[Callable[..., Any], list[Callable[..., Any]]] = {}


def _classes(annotation: Any) -> tuple[type, ...]:
    """The classes that an annotation names, at any depth."""
    if typing.get_origin(annotation) in (*_UNIONS, list):
        return tuple(kind for item in typing.get_args(annotation) for kind in _classes(item))
    if not isinstance(annotation, type):
        raise ValueError(
            f"Dispatch goes by classes, and Lists and Unions of them, not {annotation}."
        )
    return (annotation,)


def _matches(value: Any, annotation: Any) -> bool:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in _UNIONS:
        return any(_matches(value, option) for option in arguments)
    if origin is list:
        return isinstance(value, list | tuple) and all(_matches(x, arguments[0]) for x in value)
    return isinstance(value, annotation)


def _telling(*annotations: Any) -> tuple[type, ...]:
    """The classes whose values show that a call is not an ordinary one."""
    kinds = [kind for annotation in annotations for kind in _classes(annotation)]
    ordinary = ("builtins", "numpy", "headrace.core")
    return tuple(kind for kind in kinds if not kind.__module__.startswith(ordinary)) or tuple(kinds)


def dispatch_for_api(
    api: Callable[..., Any], *signatures: Mapping[Any, Any]
) -> Callable[[Function], Function]:
    """Decorates a function with the parameters of `api`, which calls it for certain types.

    Each signature maps parameters to their types. Without any, the annotations are used. The
    function may leave out `name`, and may decline by returning NotImplemented.
    """
    own = inspect.signature(api)
    names = list(own.parameters)

    def register(target: Function) -> Function:
        taken = list(inspect.signature(target).parameters.values())
        omitted = {"name"} - {parameter.name for parameter in taken}
        is_open = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in taken)
        if not is_open and [p.name for p in taken] != [n for n in names if n not in omitted]:
            raise ValueError(f"{target.__name__} must have the parameters of {api.__name__}{own}.")
        hints = {} if signatures else typing.get_type_hints(target)
        options = [
            {names[key] if isinstance(key, int) else key: kind for key, kind in option.items()}
            for option in signatures or [{key: hints[key] for key in hints.keys() - {"return"}}]
        ]
        if not all(option and option.keys() <= {*names} for option in options):
            raise ValueError(f"Each signature must give the types of some of {names}: {options}.")

        def handler(*args: Any, **kwargs: Any) -> Any:
            given = own.bind(*args, **kwargs)
            for option in options:
                if all(
                    _matches(given.arguments[k], option[k]) for k in option.keys() & given.arguments
                ):
                    if not is_open:
                        return target(
                            **{k: v for k, v in given.arguments.items() if k not in omitted}
                        )
                    return target(*args, **kwargs)
            return NotImplemented

        overloading.overload(api, _telling(*(t for o in options for t in o.values())))(handler)
        _handlers.setdefault(target, []).append(handler)
        return target

    return register


def _for_elementwise(*annotations: Any) -> Callable[[Function], Function]:
    def register(target: Function) -> Function:
        if len(inspect.signature(target).parameters) != len(annotations) + 1:
            raise ValueError(
                f"{target.__name__} must take the function and {len(annotations)} operands."
            )

        def handler(function: Callable[..., Any], *operands: Any) -> Any:
            fits = len(operands) == len(annotations) and all(map(_matches, operands, annotations))
            return target(function, *operands) if fits else NotImplemented

        overloading.overload_elementwise(_telling(*annotations), handler)
        _handlers.setdefault(target, []).append(handler)
        return target

    return register


def dispatch_for_unary_elementwise_apis(x_type: Any) -> Callable[[Function], Function]:
    """Decorates `handler(api_func, x)`, for every elementwise function of one such operand."""
    return _for_elementwise(x_type)


def dispatch_for_binary_elementwise_apis(
    x_type: Any, y_type: Any
) -> Callable[[Function], Function]:
    """Decorates `handler(api_func, x, y)`, for every elementwise function of two such operands."""
    return _for_elementwise(x_type, y_type)


def unregister_dispatch_for(dispatch_target: Callable[..., Any]) -> None:
    """Undoes every `dispatch_for_...` that decorated this function."""
    if (handlers := _handlers.pop(dispatch_target, None)) is None:
        raise ValueError(f"{dispatch_target!r} was not registered for dispatch.")
    for overloads in (overloading.ELEMENTWISE, *overloading.OVERLOADS.values()):
        overloads[:] = [entry for entry in overloads if entry.handler not in handlers]
