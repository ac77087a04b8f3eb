"""Lookup tables whose entries come from a dataset."""

from __future__ import annotations

from typing import Any

from headrace.api import lookup
from headrace.api.data._dataset import DatasetV2
from headrace.api.data._functions import as_count
from headrace.api.lookup._initializers import TableInitializerBase
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.type_spec import TensorSpec
from headrace.ops.lookup import lookup_table_import
from headrace.pipeline.sequencing import AssertCardinality

_FAST_HASH = ("fasthash", None)


class DatasetInitializer(TableInitializerBase):
    """Fills a table from a dataset of pairs of a scalar key and a scalar value."""

    def __init__(self, dataset: DatasetV2) -> None:
        spec = dataset.element_spec
        is_pair = isinstance(spec, tuple) and len(spec) == 2
        if not is_pair or not all(isinstance(s, TensorSpec) and s.shape.rank == 0 for s in spec):
            raise ValueError(f"A table needs a dataset of pairs of scalars, not of {spec}.")
        super().__init__(spec[0].dtype, spec[1].dtype)
        self.dataset = dataset

    def _fill(self, handle: Any) -> None:
        nothing = DatasetV2.from_tensors(tuple(_empty(spec) for spec in self.dataset.element_spec))
        whole = self.dataset.batch(dtypes.int32.max).concatenate(nothing).take(1)
        lookup_table_import(handle, *whole.get_single_element())


def _empty(spec: TensorSpec) -> Any:
    return convert([], spec.dtype)


def table_from_dataset(
    dataset: Any = None,
    num_oov_buckets: int = 0,
    vocab_size: int | None = None,
    default_value: Any = None,
    hasher_spec: Any = _FAST_HASH,
    key_dtype: Any = dtypes.string,
    name: str | None = None,
) -> Any:
    """A table of the dataset's pairs of a key and a value, or of its first `vocab_size`."""
    if num_oov_buckets < 0 or (vocab_size is not None and vocab_size < 1):
        raise ValueError(f"Cannot have {num_oov_buckets} buckets and {vocab_size} known keys.")
    if tuple(hasher_spec) != _FAST_HASH:
        raise NotImplementedError("Only the default hasher_spec is implemented.")
    if vocab_size is not None:
        dataset = dataset.take(vocab_size)._then(AssertCardinality, as_count(vocab_size))
    initializer = DatasetInitializer(dataset)
    if num_oov_buckets:
        return lookup.StaticVocabularyTable(initializer, num_oov_buckets, key_dtype, name)
    if default_value is None:
        default_value = "" if initializer.value_dtype is dtypes.string else -1
    return lookup.StaticHashTable(initializer, default_value, name)


def index_table_from_dataset(
    dataset: Any = None,
    num_oov_buckets: int = 0,
    vocab_size: int | None = None,
    default_value: Any = -1,
    hasher_spec: Any = _FAST_HASH,
    key_dtype: Any = dtypes.string,
    name: str | None = None,
) -> Any:
    """A table from each of the dataset's elements to its position."""
    pairs = DatasetV2.zip(dataset, DatasetV2.counter())
    options = default_value, hasher_spec, key_dtype, name
    return table_from_dataset(pairs, num_oov_buckets, vocab_size, *options)
