"""Finds public names on first use, so that a program imports only the families it touches."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Sequence
from functools import cache, partial, reduce
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_API = "headrace.api"
_FOLDER = os.path.dirname(__file__)
# The parts of Keras that are also directly under `tf`.
_OF_KERAS = ("initializers", "losses", "metrics", "optimizers")


@cache
def _modules_in(folder: str) -> list[str]:
    names = (entry.removesuffix(".py") for entry in sorted(os.listdir(folder)))
    return [name for name in names if name.isidentifier() and not _is_private(name)]


def _is_private(name: str) -> bool:
    return name.startswith("_") and name != "__internal__"


def namespaces() -> list[str]:
    return [name for name in _modules_in(_FOLDER) if name != "top"]


@cache
def top_names() -> dict[str, str]:
    """The module of each name directly under `tf`, read from the text of the `__all__` lists."""
    folder = os.path.join(_FOLDER, "top")
    homes: dict[str, str] = {}
    for family in _modules_in(folder):
        with open(os.path.join(folder, f"{family}.py"), encoding="utf-8") as source:
            listed = source.read().partition("\n__all__ = [")[2].partition("]")[0]
        homes |= dict.fromkeys(re.findall(r'"(\w+)"', listed), f"{_API}.top.{family}")
    return homes


def load(name: str) -> Any:
    """The value of `tf.<name>`."""
    if name in namespaces():
        return _equipped(import_module(f"{_API}.{name}"))
    if name in top_names():
        return getattr(import_module(top_names()[name]), name)
    if name == "keras":
        return import_module("headrace.alias._for_keras").load()
    if name in _OF_KERAS:
        return getattr(load("keras"), name)
    raise not_implemented(f"tf.{name}")


def not_implemented(path: str) -> AttributeError:
    return AttributeError(f"{path} is not implemented in Headrace, or is not a TensorFlow name.")


def _equipped(namespace: ModuleType) -> ModuleType:
    """Makes a namespace and those within it load their subpackages, and explain missing names."""
    if "__getattr__" not in vars(namespace):
        vars(namespace)["__getattr__"] = partial(_member, namespace)
    for member in list(vars(namespace).values()):
        if isinstance(member, ModuleType) and member.__name__.startswith(f"{namespace.__name__}."):
            _equipped(member)
    return namespace


def _member(namespace: ModuleType, name: str) -> ModuleType:
    path = f"{namespace.__name__}.{name}"
    folders: Iterable[str] = vars(namespace).get("__path__", ())
    if any(name in _modules_in(folder) for folder in folders):
        return _equipped(import_module(path))
    raise not_implemented(path.replace(_API, "tf"))


class NamespaceImporter:
    """Makes `import <root>.a.b` give the module that `tf.a.b` is, and not a second copy of it."""

    def __init__(self, root: str) -> None:
        self.root = root

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        root, *parts = name.split(".")
        if root != self.root or not parts:
            return None
        if root == "headrace" and parts[0] not in (*namespaces(), "keras"):
            return None
        try:
            module = self.resolve(parts)
        except AttributeError as error:
            raise ModuleNotFoundError(str(error), name=name) from None
        if not isinstance(module, ModuleType):
            raise ModuleNotFoundError(f"{name} is not a module.", name=name)
        return ModuleSpec(name, self, loader_state=module)  # type: ignore[arg-type]

    def resolve(self, parts: Sequence[str]) -> Any:
        return reduce(getattr, parts[1:], load(parts[0]))

    def create_module(self, spec: ModuleSpec) -> None:
        """Lets Python make a blank module, since it would overwrite the real one's `__spec__`."""

    def exec_module(self, blank: ModuleType) -> None:
        assert blank.__spec__ is not None
        sys.modules[blank.__name__] = blank.__spec__.loader_state
