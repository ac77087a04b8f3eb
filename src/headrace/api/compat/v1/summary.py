"""tf.compat.v1.summary: ops that give serialised Summaries, and a writer for their results."""

from __future__ import annotations

import re
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Self

import headrace as tf
from headrace.api.summary._writers import INITIALIZERS, SUMMARY_OPS, recorded
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.formats.events import Event, EventWriter, Summary, SummaryMetadata, plugin_metadata
from headrace.formats.protos import message_class
from headrace.graph import scopes
from headrace.graph.defaults import default_graph
from headrace.graph.graph import GraphKeys
from headrace.ops import summaries
from headrace.tracing.session import default_session

__all__ = [
    "Event",
    "FileWriter",
    "SessionLog",
    "Summary",
    "TaggedRunMetadata",
    "all_v2_summary_ops",
    "audio",
    "histogram",
    "image",
    "initialize",
    "merge",
    "merge_all",
    "scalar",
    "tensor_summary",
    "text",
]

SessionLog = message_class("event", "SessionLog")
TaggedRunMetadata = message_class("event", "TaggedRunMetadata")

Keys = Iterable[str] | None


def _collected(summary: Tensor, collections: Keys) -> Tensor:
    if not executing_eagerly():
        for key in [GraphKeys.SUMMARIES] if collections is None else collections:
            default_graph().add_to_collection(key, summary)
    return summary


def _summary(
    op: Callable[..., Tensor],
    name: str,
    family: str | None,
    collections: Keys,
    *inputs: Any,
    **attrs: Any,
) -> Tensor:
    """The tag is the op's name, after any family, which TensorBoard groups by."""
    prefix = "" if family is None else f"{family}/"
    with scopes.name_scope(
        re.sub(r"[^\w./-]", "_", prefix + name, flags=re.A).lstrip("/")
    ) as scope:
        summary = op(prefix + scope.rstrip("/"), *inputs, name=scope, **attrs)
    return _collected(summary, collections)


def scalar(name: str, tensor: Any, collections: Keys = None, family: str | None = None) -> Tensor:
    """A Summary of one number."""
    return _summary(summaries.scalar_summary, name, family, collections, tensor)


def histogram(
    name: str, values: Any, collections: Keys = None, family: str | None = None
) -> Tensor:
    """A Summary of how the values are distributed."""
    return _summary(summaries.histogram_summary, name, family, collections, values)


def image(
    name: str,
    tensor: Any,
    max_outputs: int = 3,
    collections: Keys = None,
    family: str | None = None,
) -> Tensor:
    """A Summary of the first images of a batch. Floats are stretched to fill the range."""
    op = summaries.image_summary
    return _summary(op, name, family, collections, tensor, max_images=max_outputs)


def audio(
    name: str,
    tensor: Any,
    sample_rate: Any,
    max_outputs: int = 3,
    collections: Keys = None,
    family: str | None = None,
) -> Tensor:
    """A Summary of the first sounds of a batch."""
    op, rate = summaries.audio_summary, tf.cast(sample_rate, tf.float32)
    return _summary(op, name, family, collections, tensor, rate, max_outputs=max_outputs)


def tensor_summary(
    name: str,
    tensor: Any,
    summary_description: str | None = None,
    collections: Keys = None,
    summary_metadata: Any = None,
    family: str | None = None,
    display_name: str | None = None,
) -> Tensor:
    """A Summary of any tensor."""
    given = SummaryMetadata(summary_description=summary_description, display_name=display_name)
    # Of two serialised messages end to end, the second overrides the first.
    metadata = b"".join(m.SerializeToString() for m in (summary_metadata, given) if m is not None)
    return _summary(summaries.tensor_summary, name, family, collections, tensor, metadata)


def text(name: str, tensor: Any, collections: Keys = None) -> Tensor:
    """A Summary of strings of Markdown."""
    if tensor.dtype is not tf.string:
        raise ValueError(f"The summary {name!r} needs strings, not {tensor.dtype.name}.")
    return tensor_summary(name, tensor, None, collections, plugin_metadata("text"))


def _require_graph(what: str) -> None:
    if executing_eagerly():
        raise RuntimeError(f"{what} needs a graph. Eagerly, use tf.summary.create_file_writer.")


def merge(inputs: Any, collections: Keys = None, name: str | None = None) -> Tensor:
    """One Summary of the values of several."""
    _require_graph("merge")
    return _collected(summaries.merge_summary(inputs, name=name), collections or ())


def merge_all(
    key: str = GraphKeys.SUMMARIES, scope: str | None = None, name: str | None = None
) -> Tensor | None:
    """One Summary of all in a collection, or None if it has none."""
    _require_graph("merge_all")
    collected = default_graph().get_collection(key, scope)
    return merge(collected, name=name) if collected else None


def all_v2_summary_ops() -> list[Tensor] | None:
    """What a Session must run for tf.summary's functions to write. Eagerly, None."""
    return None if executing_eagerly() else default_graph().get_collection(SUMMARY_OPS)


def initialize(graph: Any = None, session: Any = None) -> None:
    """Opens the files of the graph's tf.summary writers, and writes `graph` if it is given."""
    if executing_eagerly():
        return
    if (session := session or default_session()) is None:
        raise ValueError("initialize needs a session, and there is no default one.")
    session.run(default_graph().get_collection(INITIALIZERS))
    if graph is not None:
        data = _serialized(graph)
        session.run(recorded(0, lambda *at: summaries.write_graph_summary(*at, data)))


def _serialized(graph: Any) -> bytes:
    if hasattr(graph, "as_graph_def"):
        graph = graph.as_graph_def(add_shapes=True)
    return graph.SerializeToString()


class FileWriter:
    """Writes Summaries that a Session has computed, and other events, to a file in `logdir`."""

    def __init__(
        self,
        logdir: Any,
        graph: Any = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: Any = None,
        filename_suffix: str | None = None,
        session: Any = None,
    ) -> None:
        _require_graph("FileWriter")
        if session is not None:
            raise NotImplementedError("Sharing a file with a session's writers is not implemented.")
        self._options = logdir, max_queue, flush_secs, filename_suffix or ""
        self._events: EventWriter | None = EventWriter(*self._options)
        if graph is not None or graph_def is not None:
            self.add_graph(graph, graph_def=graph_def)

    def get_logdir(self) -> Any:
        """The directory of the file."""
        return self._options[0]

    def add_event(self, event: Any) -> None:
        """Writes an Event. After `close`, it warns instead."""
        if self._events is None:
            warnings.warn("The FileWriter is closed. Call reopen() to write more.", stacklevel=2)
        else:
            self._events.add_event(event)

    def _add(self, step: Any, **fields: Any) -> None:
        self.add_event(Event(wall_time=time.time(), step=int(step or 0), **fields))

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        """Writes a Summary, or its bytes."""
        is_serialized = isinstance(summary, bytes)
        self._add(global_step, summary=Summary.FromString(summary) if is_serialized else summary)

    def add_graph(self, graph: Any, global_step: Any = None, graph_def: Any = None) -> None:
        """Writes a Graph or a GraphDef."""
        if graph is not None and graph_def is not None:
            raise ValueError("Give graph or graph_def, not both.")
        self._add(global_step, graph_def=_serialized(graph_def if graph is None else graph))

    def add_meta_graph(self, meta_graph_def: Any, global_step: Any = None) -> None:
        """Writes a MetaGraphDef."""
        self._add(global_step, meta_graph_def=meta_graph_def.SerializeToString())

    def add_run_metadata(self, run_metadata: Any, tag: str, global_step: Any = None) -> None:
        """Writes the RunMetadata of one `Session.run`."""
        tagged = {"tag": tag, "run_metadata": run_metadata.SerializeToString()}
        self._add(global_step, tagged_run_metadata=tagged)

    def add_session_log(self, session_log: Any, global_step: Any = None) -> None:
        """Writes a SessionLog."""
        self._add(global_step, session_log=session_log)

    def flush(self) -> None:
        """Makes the events so far visible to TensorBoard."""
        if self._events is not None:
            self._events.flush()

    def close(self) -> None:
        """Finishes the file."""
        events, self._events = self._events, None
        if events is not None:
            events.close()

    def reopen(self) -> None:
        """After `close`, starts another file in the same directory."""
        self._events = self._events or EventWriter(*self._options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
