"""Datasets of the records in files."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.api.data import _sources
from headrace.api.data._dataset import Built, DatasetV2, built
from headrace.api.data._functions import as_count
from headrace.core import dtypes
from headrace.core.tensor import Tensor
from headrace.core.type_spec import TensorSpec
from headrace.pipeline import files
from headrace.pipeline.plan import AUTOTUNE

_STRING = TensorSpec((), dtypes.string)


def or_else(value: Any, default: Any) -> Any:
    return default if value is None else value


class _Reader(Built):
    __repr__ = DatasetV2.__repr__

    def __init__(self, filenames: Any, read: Callable[[Tensor], DatasetV2], parallel: Any) -> None:
        if not isinstance(filenames, DatasetV2):
            filenames = _sources.as_paths(filenames)
            if parallel is not None:
                filenames = _sources.from_tensor_slices(filenames)
        elif not _STRING.is_compatible_with(filenames.element_spec):
            raise TypeError(f"The names of files must be strings, not {filenames.element_spec}.")
        if isinstance(filenames, Tensor):
            dataset = read(filenames)
        elif parallel is None:
            dataset = filenames.flat_map(read)
        else:
            cycle_length = None if parallel == AUTOTUNE else parallel
            dataset = filenames.interleave(read, cycle_length, num_parallel_calls=parallel)
        super().__init__(dataset._variant_tensor, _STRING, dataset._options)


class TFRecordDataset(_Reader):
    """The records of TFRecord files. With `num_parallel_reads`, so many files take turns."""

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        def read(paths: Tensor) -> DatasetV2:
            inputs = paths, or_else(compression_type, ""), as_count(or_else(buffer_size, 0))
            return built(files.TFRecords, _STRING, *inputs, name=name)

        super().__init__(filenames, read, num_parallel_reads)


class TextLineDataset(_Reader):
    """The lines of text files, without their line ends or a byte-order mark."""

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        def read(paths: Tensor) -> DatasetV2:
            inputs = paths, or_else(compression_type, ""), as_count(or_else(buffer_size, 0))
            return built(files.TextLines, _STRING, *inputs, name=name)

        super().__init__(filenames, read, num_parallel_reads)


class FixedLengthRecordDataset(_Reader):
    """The records of binary files, each `record_bytes` long, between a header and a footer."""

    def __init__(
        self,
        filenames: Any,
        record_bytes: Any,
        header_bytes: Any = None,
        footer_bytes: Any = None,
        buffer_size: Any = None,
        compression_type: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        def read(paths: Tensor) -> DatasetV2:
            sizes = (header_bytes, record_bytes, footer_bytes, buffer_size)
            inputs = paths, *(as_count(or_else(n, 0)) for n in sizes), or_else(compression_type, "")
            return built(files.FixedLengthRecords, _STRING, *inputs, name=name)

        super().__init__(filenames, read, num_parallel_reads)
