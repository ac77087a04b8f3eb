"""tf.compat.v1.io."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from headrace.api.compat.v1 import _tables
from headrace.api.compat.v1._inheriting import inherit, moved
from headrace.api.io._files import TFRecordCompressionType, TFRecordOptions
from headrace.formats.records import RecordReader

__all__ = ["TFRecordCompressionType", "TFRecordOptions", "tf_record_iterator"]


def tf_record_iterator(path: Any, options: Any = None) -> Iterator[bytes]:
    """The records of a TFRecord file. After the last, it can go on to any that are added."""
    return RecordReader(path, TFRecordOptions.get_compression_type_string(options))


_SERIALISING = {
    name: f"io.{name} sp_input name out_type"
    for name in ("serialize_many_sparse", "serialize_sparse")
}
_QUEUES = "PaddingFIFOQueue PriorityQueue QueueBase RandomShuffleQueue"
__getattr__ = inherit(__name__, _tables.PARSING | _SERIALISING | moved("queue", _QUEUES))
