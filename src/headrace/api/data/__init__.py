"""tf.data: input pipelines."""

from headrace.api.data._dataset import DatasetSpec
from headrace.api.data._dataset import DatasetV2 as Dataset
from headrace.api.data._iterators import Iterator, IteratorSpec, NumpyIterator
from headrace.api.data._options import Options, ThreadingOptions
from headrace.api.data._readers import FixedLengthRecordDataset, TextLineDataset, TFRecordDataset
from headrace.pipeline.plan import AUTOTUNE
from headrace.pipeline.plan import INFINITE as INFINITE_CARDINALITY
from headrace.pipeline.plan import UNKNOWN as UNKNOWN_CARDINALITY

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "Dataset",
    "DatasetSpec",
    "FixedLengthRecordDataset",
    "Iterator",
    "IteratorSpec",
    "NumpyIterator",
    "Options",
    "TFRecordDataset",
    "TextLineDataset",
    "ThreadingOptions",
]
