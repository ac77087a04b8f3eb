"""A loaded model's graph and functions, imported on demand and within its sandbox."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NoReturn

from headrace.core.errors import NotFoundError
from headrace.core.op import Op
from headrace.core.spec import Array
from headrace.core.state import using_stack
from headrace.formats.protos import Message
from headrace.graph.importing import Library, MalformedGraphError
from headrace.graph.nodes import Node
from headrace.saving.models import layout
from headrace.saving.models.sandbox import Sandbox, replaced_kernel


class ModelLibrary(Library):
    def __init__(self, path: str, meta: Message, sandbox: Sandbox) -> None:
        super().__init__(meta.graph_def)
        self.path, self.meta, self.sandbox = path, meta, sandbox
        self._lock = threading.RLock()
        self._tables: dict[tuple[str, str], Array] = {}
        self._met_unknown_op = False

    def admit(self, op: Op, node: Node, known: bool) -> Op:
        if known and "use_node_name_sharing" in op.signature.declared:
            return replaced_kernel(op, partial(self._shared_table, op))
        if known:
            return self.sandbox.admit(op, node.attr)
        self._met_unknown_op = True

        def refuse(*inputs: Any, **attrs: Any) -> NoReturn:
            raise self._lacking(node.op)

        return replaced_kernel(op, refuse)

    def _shared_table(self, op: Op, *inputs: Array, **attrs: Any) -> Array:
        """A table that has a name is made once, however often a function asks for it."""
        assert op.numpy_kernel is not None
        if (key := (attrs["container"], attrs["shared_name"])) in self._tables:
            return self._tables[key]
        handle = op.numpy_kernel(*inputs, **attrs)
        return self._tables.setdefault(key, handle) if attrs["shared_name"] else handle

    def asset_files(self) -> list[tuple[str, str]]:
        """For each asset: the name of the tensor that takes its path, and the path."""
        with self.sandbox.loading(), layout.blaming(self.path):
            files = layout.asset_files(self.sandbox.folder, self.meta)
            for _, path in files:
                self.sandbox.check_asset(path)
        return files

    @contextmanager
    def importing(self) -> Iterator[None]:
        """The setting in which to build graphs from the file: alone, and outside all others."""
        with self._lock, using_stack(), layout.blaming(self.path):
            try:
                yield
            except MalformedGraphError:
                # The dtypes of an unknown op's results are guesses, which its consumers may reject.
                if self._met_unknown_op and self._missing:
                    raise self._lacking() from None
                raise

    @cached_property
    def _missing(self) -> list[str]:
        from headrace.saving.models import coverage

        return coverage.missing_from_model(self.meta)

    def _lacking(self, *met: str) -> NotFoundError:
        return NotFoundError(
            f"The model in {self.sandbox.folder} needs ops that Headrace does not implement, or "
            f"not for the dtypes used: {', '.join(sorted({*self._missing, *met}))}."
        )
