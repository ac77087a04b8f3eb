"""Names through which lower rooms reach what higher ones define."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from headrace.core.op import Op

Entry = TypeVar("Entry")


class Registry(dict[str, Entry]):
    """A table that imports its `providers`, in order, until one has defined the name asked for."""

    def __init__(self) -> None:
        self.providers: list[str] = []

    def __missing__(self, name: str) -> Entry:
        for module in self.providers:
            import_module(module)
            if name in self:
                return self[name]
        raise KeyError(name)

    def complete(self) -> dict[str, Entry]:
        """The table with every provider's entries."""
        for module in self.providers:
            import_module(module)
        return self


OPS: Registry[Op] = Registry()

# Everything else, such as "cpu", the default device, and "getitem", which indexes a tensor.
HOOKS: Registry[Any] = Registry()
