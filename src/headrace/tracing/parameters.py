"""Matches a call's arguments to a Python function's parameters, however they were passed."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from headrace.tracing.trace_type import Aliases, Node, type_of

_ANYTHING = inspect.signature(lambda *args, **kwargs: None)


class Arguments(NamedTuple):
    """Values by name, of which the first `positional` are passed by position."""

    names: tuple[str, ...]
    values: tuple[Any, ...]
    positional: int

    def trace_type(self) -> Node:
        aliases: Aliases = {}
        children = tuple([type_of(value, aliases) for value in self.values])
        return Node(Arguments, self.names, children, self.positional)

    def split(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The values as `(args, kwargs)`."""
        count = self.positional
        return self.values[:count], dict(zip(self.names[count:], self.values[count:], strict=True))


class Parameters:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        try:
            self.signature = inspect.signature(function)
        except ValueError:
            self.signature = _ANYTHING
        self._name = name
        named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        parameters = self.signature.parameters.values()
        self._places = {p.name: place for place, p in enumerate(parameters) if p.kind in named}

    def in_order(self, keywords: Mapping[str, Any]) -> list[str]:
        """The keywords in the order in which `bind` lists them."""
        last = len(self.signature.parameters)
        return sorted(keywords, key=lambda name: (self._places.get(name, last), name))

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        """All arguments, defaults included. Those in `*args` are named args_0, args_1 and so on."""
        bound = self._bound(self.signature.bind, args, kwargs)
        bound.apply_defaults()
        named = self._by_name(bound)
        return Arguments(tuple(named), tuple(named.values()), len(bound.args))

    def bind_given(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Only the arguments that were passed."""
        return self._by_name(self._bound(self.signature.bind_partial, args, kwargs))

    def _bound(
        self, bind: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> inspect.BoundArguments:
        try:
            return bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._name}{self.signature}: {error}.") from None

    def _by_name(self, bound: inspect.BoundArguments) -> dict[str, Any]:
        named: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            kind = self.signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                items = [(f"{name}_{index}", item) for index, item in enumerate(value)]
            elif kind is inspect.Parameter.VAR_KEYWORD:
                items = [(key, value[key]) for key in sorted(value)]
            else:
                items = [(name, value)]
            for key, item in items:
                if key in named:
                    raise TypeError(f"{self._name} has two arguments that go by the name {key}.")
                named[key] = item
        return named
