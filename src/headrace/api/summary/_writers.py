"""Summary writers, and each thread's choice of writer, step and condition."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from headrace.cluster.strategy import get_replica_context
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.state import INHERITED
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.graph import branches, scopes
from headrace.graph.graph import current_graph, newest_operation
from headrace.ops import summaries

SUMMARY_OPS, INITIALIZERS = "_SUMMARY_V2", "_SUMMARY_WRITER_V2"


class _Defaults(threading.local):
    writer: _FileWriter | None = None
    step: Any = None
    condition: Any = True


defaults = _Defaults()
INHERITED.append(defaults)


@contextmanager
def _setting(**values: Any) -> Iterator[None]:
    saved = {name: getattr(defaults, name) for name in values}
    vars(defaults).update(values)
    try:
        yield
    finally:
        vars(defaults).update(saved)


class SummaryWriter:
    """Where summaries go. This base class does nothing."""

    def set_as_default(self, step: Any = None) -> None:
        """Sends this thread's summaries here from now on, by default at `step`."""

    def as_default(self, step: Any = None) -> AbstractContextManager[Any]:
        """A block whose summaries go here, by default at `step`. Leaving it flushes them."""
        return nullcontext()

    def init(self) -> Any:
        """In a graph, the op that opens the file."""

    def flush(self) -> Any:
        """Makes the summaries so far visible to TensorBoard."""

    def close(self) -> Any:
        """Finishes the file."""


class _FileWriter(SummaryWriter):
    def __init__(self, name: str | None, *options: Any) -> None:
        self._is_closed = False
        with scopes.init_scope(), scopes.name_scope(name or "create_file_writer") as scope:
            graph = current_graph()
            shared_name = "" if graph is None else f"{scope}{os.urandom(8).hex()}"
            self.handle = summaries.summary_writer(shared_name=shared_name)
            summaries.create_summary_file_writer(self.handle, *options)
            self._init = newest_operation()
            if graph is not None:
                graph.add_to_collection(INITIALIZERS, self._init)

    def set_as_default(self, step: Any = None) -> None:
        vars(defaults).update(self._as_defaults(step))

    @contextmanager
    def as_default(self, step: Any = None) -> Iterator[SummaryWriter]:
        with _setting(**self._as_defaults(step)):
            try:
                yield self
            finally:
                self.flush()

    def _as_defaults(self, step: Any) -> dict[str, Any]:
        if self._is_closed:
            raise RuntimeError("This summary writer has been closed.")
        return {"writer": self} if step is None else {"writer": self, "step": step}

    def init(self) -> Any:
        return self._init

    def flush(self) -> Any:
        summaries.flush_summary_writer(self.handle)
        return newest_operation()

    def close(self) -> Any:
        self._is_closed = self._is_closed or executing_eagerly()
        summaries.close_summary_writer(self.handle)
        return newest_operation()


def create_file_writer(
    logdir: Any,
    max_queue: Any = None,
    flush_millis: Any = None,
    filename_suffix: Any = None,
    name: str | None = None,
    experimental_trackable: bool = False,
    experimental_mesh: Any = None,
) -> SummaryWriter:
    """A writer of a new event file in `logdir`.

    A summary flushes the file if more than `max_queue` (10) are waiting, or `flush_millis` (two
    minutes) have passed since the last flush.
    """
    if experimental_trackable or experimental_mesh is not None:
        raise NotImplementedError("Trackable and DTensor summary writers are not implemented.")
    if logdir is None:
        raise ValueError("A summary writer needs a logdir.")
    return _FileWriter(
        name,
        os.fspath(logdir) if isinstance(logdir, os.PathLike) else logdir,
        10 if max_queue is None else max_queue,
        120_000 if flush_millis is None else flush_millis,
        ".v2" if filename_suffix is None else filename_suffix,
    )


def create_noop_writer() -> SummaryWriter:
    """A writer that does nothing, for code that must have one."""
    return SummaryWriter()


def flush(writer: SummaryWriter | None = None, name: str | None = None) -> Any:
    """Flushes a writer, by default this thread's."""
    if (writer := defaults.writer if writer is None else writer) is None:
        return None
    if not isinstance(writer, SummaryWriter):
        raise ValueError(f"A SummaryWriter is needed, not {writer!r:.80}.")
    with scopes.name_scope(name or "flush"):
        return writer.flush()


def record_if(condition: Any) -> AbstractContextManager[None]:
    """A block whose summaries are written only if a bool, a tensor or a function's result holds."""
    return _setting(condition=condition)


def _condition() -> Any:
    replica = get_replica_context()
    if defaults.writer is None or (replica is not None and replica._replica_id):
        return False
    return defaults.condition() if callable(defaults.condition) else defaults.condition


def should_record_summaries() -> Tensor:
    """Whether a summary made here would be written."""
    return convert(_condition(), dtypes.bool)


def get_step() -> Any:
    """The step of summaries that give none."""
    return defaults.step


def set_step(step: Any) -> None:
    """Sets this thread's default step. Traced functions follow only an int64 variable."""
    defaults.step = step


@contextmanager
def summary_scope(
    name: str | None, default_name: str = "summary", values: Any = None
) -> Iterator[tuple[str, str]]:
    """A name scope for a summary's ops. Gives the summary's tag, and the scope."""
    name = name or default_name
    tag = scopes.current_scope() + name
    with scopes.name_scope(
        re.sub(r"[^\w./-]|^[\W_]+", "", name, flags=re.A) or default_name
    ) as scope:
        yield tag, scope


def recorded(step: Any, write_at: Callable[[Tensor, Tensor], None]) -> Tensor:
    """Calls `write_at(handle, step)` if summaries are being recorded, and says whether they are."""
    condition, writer = _condition(), defaults.writer

    def record() -> Tensor:
        assert writer is not None
        if (when := defaults.step if step is None else step) is None:
            raise ValueError(
                "A summary needs a step. Pass one, or call tf.summary.experimental.set_step."
            )
        write_at(writer.handle, convert(when, dtypes.int64))
        if (operation := newest_operation()) is None:
            return convert(True)
        with operation.graph.control_dependencies([operation]):
            return OPS["Identity"](True)

    if isinstance(condition, bool):
        result = record() if condition else convert(False)
    else:
        result = branches.cond(condition, record, lambda: convert(False), "summary_cond")
    if writer is not None and (graph := current_graph()) is not None:
        graph.add_to_collection(SUMMARY_OPS, result)
    return result


def write(
    tag: Any, tensor: Any, step: Any = None, metadata: Any = None, name: str | None = None
) -> Tensor:
    """Writes any tensor, and says whether it did. `tensor` may be a function, called only then.

    `metadata`, a SummaryMetadata or its bytes, tells TensorBoard how to show it.
    """
    if hasattr(metadata, "SerializeToString"):
        metadata = metadata.SerializeToString()

    def write_at(handle: Tensor, step: Tensor) -> None:
        value = tensor() if callable(tensor) else tensor
        described = b"" if metadata is None else metadata
        summaries.write_summary(handle, step, value, tag, described, name=name)

    return recorded(step, write_at)


def write_raw_pb(tensor: Any, step: Any = None, name: str | None = None) -> Tensor:
    """Writes serialised Summary messages, and says whether it did."""
    return recorded(step, lambda *at: summaries.write_raw_proto_summary(*at, tensor, name=name))
