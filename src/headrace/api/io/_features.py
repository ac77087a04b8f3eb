"""Descriptions of the features to take from Examples."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from headrace.core import dtypes
from headrace.core.dtypes import as_dtype
from headrace.formats.examples import KINDS

__all__ = [
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "RaggedFeature",
    "SparseFeature",
    "VarLenFeature",
]


class FixedLenFeature(NamedTuple):
    """A dense feature, which is required unless it has a default."""

    shape: Any
    dtype: Any
    default_value: Any = None


class FixedLenSequenceFeature(NamedTuple):
    """A dense feature of any number of items of `shape`, padded to the longest in the batch."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """A feature of any length, which is parsed as a SparseTensor."""

    dtype: Any


class SparseFeature(NamedTuple):
    """A SparseTensor of `size`, stored as a feature of indices for each axis and one of values."""

    index_key: Any
    value_key: str
    dtype: Any
    size: Any
    already_sorted: bool = False


class RaggedFeature(
    namedtuple("RaggedFeature", "dtype value_key partitions row_splits_dtype validate")
):
    """A feature that is parsed as a RaggedTensor.

    Its values are under `value_key`, by default its own name. `partitions` divide them into rows,
    outermost first.
    """

    class RowSplits(NamedTuple):
        """The feature `key` has the offset of each row, and then the end of the last."""

        key: str

    class RowLengths(NamedTuple):
        """The feature `key` has the length of each row."""

        key: str

    class RowStarts(NamedTuple):
        """The feature `key` has the offset of each row."""

        key: str

    class RowLimits(NamedTuple):
        """The feature `key` has the end of each row."""

        key: str

    class ValueRowIds(NamedTuple):
        """The feature `key` has the row of each value."""

        key: str

    class UniformRowLength(NamedTuple):
        """All rows have this length."""

        length: int

    def __new__(
        cls,
        dtype: Any,
        value_key: str | None = None,
        partitions: Iterable[Any] = (),
        row_splits_dtype: Any = dtypes.int32,
        validate: bool = False,
    ) -> Self:
        dtype, row_splits_dtype = as_dtype(dtype), as_dtype(row_splits_dtype)
        if value_key is not None and not (isinstance(value_key, str) and value_key):
            raise ValueError(f"value_key must be a name, not {value_key!r}.")
        if dtype not in KINDS:
            raise ValueError(f"A feature is float32, int64 or string, not {dtype.name}.")
        if row_splits_dtype not in dtypes.INDEX:
            raise ValueError(f"Row splits are int32 or int64, not {row_splits_dtype.name}.")
        kinds = cls.RowSplits, cls.RowLengths, cls.RowStarts, cls.RowLimits, cls.ValueRowIds
        if not isinstance(partitions, list | tuple) or not all(
            isinstance(partition, (*kinds, cls.UniformRowLength)) for partition in partitions
        ):
            raise TypeError(
                f"partitions must be a list of RaggedFeature.RowSplits and kin, not {partitions!r}."
            )
        if not isinstance(validate, bool):
            raise TypeError(f"validate must be True or False, not {validate!r}.")
        return super().__new__(cls, dtype, value_key, partitions, row_splits_dtype, validate)
