"""Answers the imports of everything under `tensorflow`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from typing import Any

from headrace.api._loading import NamespaceImporter


class AliasImporter(NamespaceImporter):
    """Adds the private paths to the public ones, and renames classes once Keras is in use."""

    def install(self) -> None:
        super().install()
        if "keras" in sys.modules:
            _private().take_tensorflows_names()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "keras":
            _private().take_tensorflows_names()
        return super().find_spec(name, path, target)

    def resolve(self, parts: Sequence[str]) -> Any:
        if parts[0] in ("python", "compiler", "core"):
            return _private().module(".".join(parts))
        return super().resolve(parts)


def _private() -> Any:
    from headrace.alias._for_keras import private

    return private
