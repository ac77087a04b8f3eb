"""Event files, which TensorBoard reads: TFRecord files of Events."""

from __future__ import annotations

import itertools
import os
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any

from headrace.formats import filesystem
from headrace.formats.protos import Message, message_class
from headrace.formats.records import RecordReader, RecordWriter

Event = message_class("event", "Event")
Summary = message_class("event", "Summary")
SummaryMetadata = message_class("event", "SummaryMetadata")

_serial_numbers = itertools.count()


class EventWriter:
    """Writes a new event file in `logdir`, from any thread.

    Adding an event flushes the file if more than `max_queue` are waiting, or `flush_secs` have
    passed since the last flush.
    """

    def __init__(
        self, logdir: filesystem.PathLike, max_queue: int, flush_secs: float, suffix: str
    ) -> None:
        filesystem.make_directories(logdir)
        origin = f"{socket.gethostname()}.{os.getpid()}.{next(_serial_numbers)}"
        name = f"events.out.tfevents.{int(time.time()):010}.{origin}{suffix}"
        self._records = RecordWriter(filesystem.join(logdir, name))
        self._max_queue, self._flush_secs = max_queue, flush_secs
        self._lock = threading.RLock()
        self._waiting, self._flushed_at = 0, time.monotonic()
        self.add(file_version="brain.Event:2")
        self.flush()

    def add(self, **fields: Any) -> None:
        """Adds an event that has these fields and the present time."""
        self.add_event(Event(wall_time=time.time(), **fields))

    def add_event(self, event: Message) -> None:
        with self._lock:
            self._records.write(event.SerializeToString())
            self._waiting += 1
            is_due = time.monotonic() - self._flushed_at > self._flush_secs
            if is_due or self._waiting > self._max_queue:
                self.flush()

    def flush(self) -> None:
        with self._lock:
            self._records.flush()
            self._waiting, self._flushed_at = 0, time.monotonic()

    def close(self) -> None:
        with self._lock:
            self._records.close()


def read_events(path: filesystem.PathLike) -> Iterator[Message]:
    """The events of a file. After the last, it can go on to any that are added."""
    return map(Event.FromString, RecordReader(path))


def plugin_metadata(plugin: str, description: str | None = None, content: bytes = b"") -> Message:
    """Says which of TensorBoard's plugins shows a summary."""
    plugin_data = {"plugin_name": plugin, "content": content}
    return SummaryMetadata(plugin_data=plugin_data, summary_description=description)
