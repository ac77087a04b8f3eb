"""What the whole process shares: the logger, and locks."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from typing import Any

from headrace.composites.checks import scoped
from headrace.core import nest
from headrace.core.conversion import convert
from headrace.core.tensor import executing_eagerly
from headrace.core.variable import Variable

__all__ = ["CriticalSection", "get_logger"]

_shared_locks: dict[str, tuple[threading.RLock, threading.Lock]] = {}


def get_logger() -> logging.Logger:
    """The standard library's logger named "tensorflow"."""
    return logging.getLogger("tensorflow")


class CriticalSection:
    """Runs one function at a time, whichever thread asks. Those with one `shared_name` are one."""

    def __init__(
        self,
        name: str | None = None,
        shared_name: str | None = None,
        critical_section_def: Any = None,
        import_scope: str | None = None,
    ) -> None:
        if critical_section_def is not None or import_scope is not None:
            raise NotImplementedError("Importing a CriticalSection is not implemented.")
        self.name = name or "CriticalSection"
        own = threading.RLock(), threading.Lock()
        self._turn, self._busy = _shared_locks.setdefault(shared_name, own) if shared_name else own

    @scoped
    def execute(
        self, fn: Callable[[], Any], exclusive_resource_access: bool = True, name: str | None = None
    ) -> Any:
        """Calls `fn` once no other is running here. Variables that it returns are read in time.

        `exclusive_resource_access` concerns graphs, in which this is not implemented.
        """
        if not executing_eagerly():
            raise NotImplementedError("A CriticalSection inside a graph is not implemented.")
        with self._turn:
            if self._busy.locked():
                raise ValueError(f"{self.name} cannot be entered from within itself.")
            with self._busy:
                return nest.map_structure(
                    lambda leaf: convert(leaf) if isinstance(leaf, Variable) else leaf, fn()
                )
