"""Gives a TensorFlow 1 namespace the names of TensorFlow 2, some moved and some re-signed.

A table maps each such name to the path of the TensorFlow 2 function, followed by the old
parameters if they differ. Among those, `old>new` is another name for a parameter, `~name` is a hint
about performance or placement, `!name` is not implemented, and `=literal` gives a default that is
not TensorFlow 2's (`=...` for none). An empty entry hides a function of TensorFlow 2 that has the
old name but another meaning.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import reduce, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import headrace
from headrace.api._loading import not_implemented


def inherit(module: str, table: Mapping[str, str]) -> Callable[[str], Any]:
    """The `__getattr__` of a module within tf.compat.v1."""
    prefix = module.partition(".v1")[2].lstrip(".")
    shadowing: dict[str, Any] = {}

    def look_up(name: str) -> Any:
        namespace = vars(sys.modules[module])
        if not name[:1].isalpha() and name != "__version__":
            raise AttributeError(name)
        if "__path__" in namespace and find_spec(f"{module}.{name}"):
            return import_module(f"{module}.{name}")
        path, *parameters = table.get(name, f"{prefix}.{name}".lstrip(".")).split() or [""]
        try:
            value: Any = reduce(getattr, path.split("."), headrace)
        except AttributeError:
            raise not_implemented(f"{module.replace('headrace.api', 'tf')}.{name}") from None
        value = _resigned(value, parameters) if parameters else value
        # Among the module's globals, a name such as `range` would hide Python's from its own code.
        return (shadowing if hasattr(builtins, name) else namespace).setdefault(name, value)

    return look_up


def moved(namespace: str, names: str) -> dict[str, str]:
    """Table entries for names that TensorFlow 2 keeps only in a namespace."""
    return {name: f"{namespace}.{name}" for name in names.split()}


def _resigned(function: Callable[..., Any], parameters: list[str]) -> Callable[..., Any]:
    current, empty = inspect.signature(function).parameters, inspect.Parameter.empty
    items = {item: literal for item, _, literal in (text.partition("=") for text in parameters)}
    targets = {item.lstrip("~!").partition(">")[0]: item.rpartition(">")[2] for item in items}
    listed: list[inspect.Parameter] = []
    for (name, target), literal in zip(targets.items(), items.values(), strict=True):
        default = None
        if literal:
            default = empty if literal == "..." else ast.literal_eval(literal)
        elif target in current and [*targets.values()].count(target) == 1:
            default = current[target].default
        if default is empty and listed and listed[-1].default is not empty:
            default = None
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        listed.append(inspect.Parameter(name, kind, default=default))
    signature = inspect.Signature(listed)

    @wraps(function)
    def older(*args: Any, **kwargs: Any) -> Any:
        passed: dict[str, Any] = {}
        given_as: dict[str, str] = {}
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            target = targets[name]
            if value is None or target.startswith("~"):
                continue
            if target.startswith("!"):
                raise NotImplementedError(f"{function.__name__}'s {name} is not implemented.")
            if given_as.setdefault(target, name) != name:
                raise ValueError(f"Give {given_as[target]} or {name}, not both: they are synonyms.")
            passed[target] = value
        return function(**passed)

    older.__signature__ = signature  # type: ignore[attr-defined]
    return older
