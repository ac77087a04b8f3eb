"""tf.Module."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from headrace.api.top import graphs
from headrace.core import nest
from headrace.core.trackable import DEPENDENCIES, AutoTrackable
from headrace.core.variable import Variable
from headrace.graph import scopes

__all__ = ["Module"]

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<!^)(?=[A-Z][a-z])")


class Module(AutoTrackable):
    """A named container that finds the variables and other modules among its attributes."""

    _TF_MODULE_IGNORED_PROPERTIES = frozenset({DEPENDENCIES})

    def __init__(self, name: str | None = None) -> None:
        if name is None:
            name = _WORD_START.sub("_", type(self).__name__).lower()
        elif not (name.isascii() and name.isidentifier()):
            raise ValueError(f"A module's name must be a Python identifier, unlike {name!r}.")
        self._name = name
        with scopes.name_scope(name) as scope:
            self._scope_name = scope

    @property
    def name(self) -> str:
        """The name that was given, or else the class's name in snake case."""
        return self._name

    @property
    def name_scope(self) -> graphs.name_scope:
        """A tf.name_scope for this module, within the scope in which it was made."""
        return graphs.name_scope(self._scope_name)

    @property
    def variables(self) -> tuple[Variable, ...]:
        """Each variable once: the module's own by attribute name, and then its submodules'."""
        found = self._flatten(predicate=lambda x: isinstance(x, Variable), expand_composites=True)
        return tuple(found)

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if variable.trainable)

    @property
    def non_trainable_variables(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if not variable.trainable)

    @property
    def submodules(self) -> tuple[Module, ...]:
        """The modules that this one holds, however deeply."""
        return tuple(self._flatten(predicate=lambda x: isinstance(x, Module)))

    def _flatten(
        self,
        recursive: bool = True,
        predicate: Callable[[Any], bool] | None = None,
        attribute_traversal_key: Callable[[str], Any] | None = None,
        with_path: bool = False,
        expand_composites: bool = False,
    ) -> Iterator[Any]:
        """The leaves of the attributes that satisfy `predicate`, for subclasses to collect.

        Each comes once. With `with_path` it comes after its path, once for every way to reach it.
        """
        seen = {id(self)}

        def walk(module: Module, prefix: nest.Path, ancestors: set[int]) -> Iterator[Any]:
            inner = []
            for path, leaf in module._leaves(attribute_traversal_key, expand_composites):
                if not with_path and id(leaf) in seen:
                    continue
                seen.add(id(leaf))
                if predicate is None or predicate(leaf):
                    yield (prefix + path, leaf) if with_path else leaf
                if recursive and isinstance(leaf, Module) and id(leaf) not in ancestors:
                    inner.append((prefix + path, leaf))
            for path, submodule in inner:
                yield from walk(submodule, path, ancestors | {id(submodule)})

        return walk(self, (), {id(self)})

    def _leaves(self, order: Any, expand_composites: bool) -> Iterator[tuple[nest.Path, Any]]:
        attributes = vars(self)
        for name in sorted(attributes.keys() - self._TF_MODULE_IGNORED_PROPERTIES, key=order):
            try:
                leaves = nest.flatten_with_paths(attributes[name])
            except TypeError as error:
                raise ValueError(f"The attribute {name!r} cannot be searched: {error}") from None
            for path, leaf in leaves:
                # A module that is also a composite tensor has more than its components.
                expand = expand_composites and not isinstance(leaf, Module)
                for rest, part in nest.flatten_with_paths(leaf, expand):
                    yield (name, *path, *rest), part

    @classmethod
    def with_name_scope(cls, method: Callable[..., Any]) -> Callable[..., Any]:
        """Decorates a method so that it runs within the module's name scope."""

        @functools.wraps(method)
        def scoped(self: Module, *args: Any, **kwargs: Any) -> Any:
            with self.name_scope:
                return method(self, *args, **kwargs)

        return scoped
