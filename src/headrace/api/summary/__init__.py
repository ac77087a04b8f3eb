"""tf.summary: event files for TensorBoard."""

from headrace.api.summary import experimental
from headrace.api.summary._graphs import graph, trace_export, trace_off, trace_on
from headrace.api.summary._kinds import audio, histogram, image, scalar, text
from headrace.api.summary._writers import (
    SummaryWriter,
    create_file_writer,
    create_noop_writer,
    flush,
    record_if,
    should_record_summaries,
    write,
)

__all__ = [
    "SummaryWriter",
    "audio",
    "create_file_writer",
    "create_noop_writer",
    "experimental",
    "flush",
    "graph",
    "histogram",
    "image",
    "record_if",
    "scalar",
    "should_record_summaries",
    "text",
    "trace_export",
    "trace_off",
    "trace_on",
    "write",
]
