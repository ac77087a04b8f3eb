"""Datasets of the rows of CSV files."""

from __future__ import annotations

import csv
import operator
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from headrace.api.data import _sources
from headrace.api.data._dataset import Built, DatasetV2, built
from headrace.api.data._functions import as_count
from headrace.api.data._readers import or_else
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import DType
from headrace.core.tensor import Tensor
from headrace.core.type_spec import TensorSpec
from headrace.formats import filesystem
from headrace.pipeline import files
from headrace.pipeline.plan import AUTOTUNE

# A column has the first of these that holds all its values.
_TYPES = (dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64, dtypes.string)


class CsvDataset(Built):
    """A tuple of scalars for each row. A column's default is a value, or if it has none a dtype."""

    __repr__ = DatasetV2.__repr__

    def __init__(
        self,
        filenames: Any,
        record_defaults: Sequence[Any],
        compression_type: Any = None,
        buffer_size: Any = None,
        header: Any = False,
        field_delim: Any = ",",
        use_quote_delim: Any = True,
        na_value: Any = "",
        select_cols: Any = None,
        exclude_cols: Any = None,
    ) -> None:
        defaults = [convert([], x) if isinstance(x, DType) else convert(x) for x in record_defaults]
        spec = tuple(TensorSpec((), default.dtype) for default in defaults)
        source = _sources.as_paths(filenames), or_else(compression_type, "")
        dialect = as_count(or_else(buffer_size, 0)), header, field_delim, use_quote_delim, na_value
        columns = as_count(or_else(select_cols, [])), defaults, as_count(or_else(exclude_cols, []))
        dataset = built(files.CsvRows, spec, *source, *dialect, *columns)
        super().__init__(dataset._variant_tensor, spec)


def matching_files(file_pattern: Any, shuffle: bool, seed: Any) -> tuple[list[str], DatasetV2]:
    patterns = file_pattern if isinstance(file_pattern, list | tuple) else [file_pattern]
    if not (paths := [path for pattern in patterns for path in filesystem.glob(pattern)]):
        raise ValueError(f"No files match {file_pattern}.")
    dataset = _sources.from_tensor_slices(paths)
    return paths, dataset.shuffle(len(paths), seed) if shuffle else dataset


def _type_of(text: str) -> DType:
    if not text.isascii() or "_" in text:
        return dtypes.string
    try:
        number = float(text)
    except ValueError:
        return dtypes.string
    if text.strip().lstrip("+-").isdigit():
        for dtype in (dtypes.int32, dtypes.int64):
            if dtype.min <= int(text) <= dtype.max:
                return dtype
    return dtypes.float64 if dtypes.float32.max < abs(number) < np.inf else dtypes.float32


def _inferred_default(texts: Sequence[str], na_value: str) -> Tensor:
    types = (_type_of(text) for text in texts if text not in ("", na_value))
    dtype = max(types, key=_TYPES.index, default=dtypes.string)
    return convert([""] if dtype is dtypes.string else [0], dtype)


def _column_numbers(wanted: Sequence[Any], names: Sequence[str]) -> list[int]:
    for column in wanted:
        if column not in (names if isinstance(column, str) else range(len(names))):
            raise ValueError(f"There is no column {column!r} among {names}.")
    numbers = sorted(names.index(c) if isinstance(c, str) else operator.index(c) for c in wanted)
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"select_columns names a column twice: {wanted}.")
    return numbers


def make_csv_dataset(
    file_pattern: Any,
    batch_size: int,
    column_names: Sequence[str] | None = None,
    column_defaults: Sequence[Any] | None = None,
    label_name: str | None = None,
    select_columns: Sequence[Any] | None = None,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    header: bool = True,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: Any = None,
    prefetch_buffer_size: int | None = None,
    num_parallel_reads: int | None = None,
    sloppy: bool = False,
    num_rows_for_inference: int | None = 100,
    compression_type: str | None = None,
    ignore_errors: bool = False,
    encoding: str = "utf-8",
) -> DatasetV2:
    """Batches of rows as dicts by column name, paired with the labels if there is a `label_name`.

    Names that are not given come from the header, and types from the first rows.
    """
    paths, filenames = matching_files(file_pattern, shuffle, shuffle_seed)

    def rows(path: str) -> Iterator[list[str]]:
        dialect = field_delim.encode(), use_quote_delim
        records = files.csv_records(path.encode(), compression_type or "", *dialect)
        texts = (record.decode(encoding, "replace") for record in records if record)
        quoting: Any = csv.QUOTE_MINIMAL if use_quote_delim else csv.QUOTE_NONE
        return csv.reader(texts, delimiter=field_delim, quoting=quoting)

    if column_names is None:
        if not header:
            raise ValueError("Files without a header need column_names.")
        headers = [next(rows(path), None) for path in paths]
        for path, found in zip(paths, headers, strict=True):
            if found is None:
                raise ValueError(f"{path} is empty, so it has no header.")
            if found != headers[0]:
                raise ValueError(f"{path} has the header {found}, and {paths[0]} {headers[0]}.")
        column_names = headers[0]
    names = list(column_names or ())
    if len(set(names)) < len(names):
        raise ValueError(f"The names of the columns must differ, unlike {names}.")
    numbers = _column_numbers(or_else(select_columns, names), names)
    if column_defaults is None:
        every = ((path, row) for path in paths for row in islice(rows(path), int(header), None))
        sample = list(islice(every, num_rows_for_inference))
        for path, row in sample:
            if len(row) != len(names):
                raise ValueError(
                    f"{path} should have the columns {names}, separated by {field_delim!r}, "
                    f"but has the row {row}."
                )
        column_defaults = [_inferred_default([r[n] for _, r in sample], na_value) for n in numbers]
    names = [names[number] for number in numbers]
    if len(column_defaults) != len(names):
        raise ValueError(f"There are {len(names)} columns, but {len(column_defaults)} defaults.")
    if label_name is not None and label_name not in names:
        raise ValueError(f"The label {label_name!r} is not among the columns {names}.")

    def read(path: Tensor) -> DatasetV2:
        dialect = header, field_delim, use_quote_delim, na_value
        chosen = None if select_columns is None else numbers
        table = CsvDataset(path, column_defaults, compression_type, None, *dialect, chosen)
        return table.ignore_errors() if ignore_errors else table

    def named(*columns: Tensor) -> Any:
        features = OrderedDict(zip(names, columns, strict=True))
        return features if label_name is None else (features, features.pop(label_name))

    dataset = interleaved(filenames, read, num_parallel_reads)
    dataset = dataset.shuffle(shuffle_buffer_size, shuffle_seed) if shuffle else dataset
    dataset = dataset.repeat(num_epochs).batch(batch_size, drop_remainder=num_epochs is None)
    return dataset.map(named).prefetch(prefetch_buffer_size)


def interleaved(filenames: DatasetV2, read: Any, count: int | None) -> DatasetV2:
    if count is None or count == 1:
        return filenames.flat_map(read)
    return filenames.interleave(
        read, None if count == AUTOTUNE else count, num_parallel_calls=count
    )
