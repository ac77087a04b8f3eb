"""tf.data.experimental. Most of it gives functions for `Dataset.apply` that call a method."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from operator import methodcaller
from typing import Any, NamedTuple

from headrace.api import io
from headrace.api.data._csv import CsvDataset, interleaved, make_csv_dataset
from headrace.api.data._dataset import Built, DatasetV2, as_dataset
from headrace.api.data._functions import as_count, traced, traced_reducer, traced_scalar
from headrace.api.data._groups import KEY
from headrace.api.data._iterators import Iterator, Optional
from headrace.api.data._options import (
    AutoShardPolicy,
    AutotuneAlgorithm,
    AutotuneOptions,
    DistributeOptions,
    ExternalStatePolicy,
    OptimizationOptions,
    ServiceOptions,
    ThreadingOptions,
)
from headrace.api.data._readers import TFRecordDataset
from headrace.api.data._sources import from_list
from headrace.api.data._tables import (
    DatasetInitializer,
    index_table_from_dataset,
    table_from_dataset,
)
from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.core.type_spec import TensorSpec
from headrace.graph.graph import newest_operation
from headrace.pipeline import iterators, nesting, sequencing, storage, structure
from headrace.pipeline.plan import AUTOTUNE, Debugging
from headrace.pipeline.plan import INFINITE as INFINITE_CARDINALITY
from headrace.pipeline.plan import UNKNOWN as UNKNOWN_CARDINALITY

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "SHARD_HINT",
    "UNKNOWN_CARDINALITY",
    "AutoShardPolicy",
    "AutotuneAlgorithm",
    "AutotuneOptions",
    "Counter",
    "CsvDataset",
    "DatasetInitializer",
    "DistributeOptions",
    "ExternalStatePolicy",
    "OptimizationOptions",
    "Optional",
    "RandomDataset",
    "Reducer",
    "ServiceOptions",
    "TFRecordWriter",
    "ThreadingOptions",
    "assert_cardinality",
    "at",
    "bucket_by_sequence_length",
    "cardinality",
    "choose_from_datasets",
    "copy_to_device",
    "dense_to_ragged_batch",
    "dense_to_sparse_batch",
    "enable_debug_mode",
    "enumerate_dataset",
    "from_list",
    "from_variant",
    "get_next_as_optional",
    "get_single_element",
    "get_structure",
    "group_by_reducer",
    "group_by_window",
    "ignore_errors",
    "index_table_from_dataset",
    "load",
    "make_batched_features_dataset",
    "make_csv_dataset",
    "map_and_batch",
    "pad_to_cardinality",
    "parallel_interleave",
    "parse_example_dataset",
    "prefetch_to_device",
    "rejection_resample",
    "sample_from_datasets",
    "save",
    "scan",
    "shuffle_and_repeat",
    "snapshot",
    "table_from_dataset",
    "take_while",
    "to_variant",
    "unbatch",
    "unique",
]

Transformation = Callable[[DatasetV2], DatasetV2]

SHARD_HINT = -1


def _applying(method: Callable[..., DatasetV2]) -> Callable[..., Transformation]:
    """Takes the method's arguments now, and its dataset later."""
    parameters = list(inspect.signature(method).parameters.values())
    signature = inspect.Signature(parameters[1:-1])

    def transformation(*args: Any, **kwargs: Any) -> Transformation:
        signature.bind(*args, **kwargs)
        return methodcaller(method.__name__, *args, **kwargs)

    transformation.__doc__ = f"For `apply`: what `Dataset.{method.__name__}` does."
    transformation.__signature__ = signature  # type: ignore[attr-defined]
    return transformation


bucket_by_sequence_length = _applying(DatasetV2.bucket_by_sequence_length)
dense_to_ragged_batch = _applying(DatasetV2.ragged_batch)
dense_to_sparse_batch = _applying(DatasetV2.sparse_batch)
enumerate_dataset = _applying(DatasetV2.enumerate)
group_by_window = _applying(DatasetV2.group_by_window)
ignore_errors = _applying(DatasetV2.ignore_errors)
rejection_resample = _applying(DatasetV2.rejection_resample)
scan = _applying(DatasetV2.scan)
snapshot = _applying(DatasetV2.snapshot)
take_while = _applying(DatasetV2.take_while)
unbatch = _applying(DatasetV2.unbatch)
unique = _applying(DatasetV2.unique)

RandomDataset = DatasetV2.random


def Counter(start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64) -> DatasetV2:
    """The older name of `Dataset.counter`."""
    return DatasetV2.counter(start, step, dtype)


def load(
    path: Any, element_spec: Any = None, compression: str | None = None, reader_func: Any = None
) -> DatasetV2:
    """The older name of `Dataset.load`."""
    return DatasetV2.load(path, element_spec, compression, reader_func)


def sample_from_datasets(
    datasets: Any, weights: Any = None, seed: Any = None, stop_on_empty_dataset: bool = False
) -> DatasetV2:
    """The older name of `Dataset.sample_from_datasets`."""
    return DatasetV2.sample_from_datasets(datasets, weights, seed, stop_on_empty_dataset)


def save(
    dataset: DatasetV2,
    path: Any,
    compression: str | None = None,
    shard_func: Any = None,
    checkpoint_args: Any = None,
) -> None:
    """Writes a dataset's elements to a folder."""
    dataset.save(path, compression, shard_func, checkpoint_args)


def choose_from_datasets(
    datasets: Any, choice_dataset: DatasetV2, stop_on_empty_dataset: bool = False
) -> DatasetV2:
    """As the method of Dataset, except that by default it passes over datasets that have ended."""
    return DatasetV2.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)


def cardinality(dataset: DatasetV2) -> Tensor:
    """The number of elements, INFINITE_CARDINALITY or UNKNOWN_CARDINALITY."""
    return dataset.cardinality()


def get_single_element(dataset: DatasetV2) -> Any:
    """The element of a dataset that has exactly one."""
    return as_dataset(dataset, "The argument").get_single_element()


def get_next_as_optional(iterator: Iterator) -> Optional:
    """The next element, or at the end an empty optional."""
    return iterator.get_next_as_optional()


def get_structure(dataset_or_iterator: Any) -> Any:
    """The specs of an element."""
    if not hasattr(dataset_or_iterator, "element_spec"):
        raise TypeError(f"A dataset or an iterator is needed, not {dataset_or_iterator!r:.80}.")
    return dataset_or_iterator.element_spec


def to_variant(dataset: DatasetV2) -> Tensor:
    """The scalar tensor that holds a dataset."""
    return dataset._variant_tensor


def from_variant(variant: Tensor, structure: Any) -> DatasetV2:
    """The dataset in a variant tensor, given the specs of its elements."""
    return Built(variant, structure)


def at(dataset: DatasetV2, index: Any) -> Any:
    """The element at a position, in a dataset whose length is known."""
    attrs = structure.described(dataset.element_spec)
    flat = iterators.element_at(dataset._variant_tensor, as_count(index), **attrs)
    return structure.decode(dataset.element_spec, iter(flat))


def enable_debug_mode() -> None:
    """Makes later datasets call their Python functions eagerly, on one element after another."""
    Debugging.on = True


def assert_cardinality(expected_cardinality: Any) -> Transformation:
    """For `apply`: declares the number of elements, and checks it as they are read."""
    return lambda data: data._then(sequencing.AssertCardinality, as_count(expected_cardinality))


def pad_to_cardinality(cardinality: int, mask_key: str = "valid") -> Transformation:
    """For `apply`: adds dicts of zeros up to this length. A new key tells real ones from those."""

    def zeros(spec: Any) -> Tensor:
        if not spec.shape.is_fully_defined():
            raise ValueError(f"Padding needs shapes that are fully known, unlike {spec.shape}.")
        return OPS["Fill"](as_count(spec.shape.as_list()), structure.zero_of(spec.dtype))

    def padded(dataset: DatasetV2) -> DatasetV2:
        if not isinstance(spec := dataset.element_spec, Mapping):
            raise ValueError(f"pad_to_cardinality needs elements that are dicts, not {spec}.")
        if not 0 <= (length := dataset.cardinality()._array.item()) <= cardinality:
            raise ValueError(
                f"A dataset of cardinality {length} cannot be padded to {cardinality}."
            )
        filler = DatasetV2.from_tensors({**nest.map_structure(zeros, spec), mask_key: False})
        marked = dataset.map(lambda element: {**element, mask_key: True})
        return marked.concatenate(filler.repeat(cardinality - length))

    return padded


def shuffle_and_repeat(buffer_size: Any, count: Any = None, seed: Any = None) -> Transformation:
    """For `apply`: `shuffle` and then `repeat`."""
    return lambda dataset: dataset.shuffle(buffer_size, seed).repeat(count)


def map_and_batch(
    map_func: Callable[..., Any],
    batch_size: Any,
    num_parallel_batches: Any = None,
    drop_remainder: Any = False,
    num_parallel_calls: Any = None,
) -> Transformation:
    """For `apply`: `map` and then `batch`."""
    if num_parallel_batches is not None and num_parallel_calls is not None:
        raise ValueError("Give num_parallel_batches or num_parallel_calls, not both.")
    calls = AUTOTUNE if num_parallel_calls is None else num_parallel_calls
    return lambda dataset: dataset.map(map_func, calls).batch(batch_size, drop_remainder)


def parallel_interleave(
    map_func: Callable[..., Any],
    cycle_length: Any,
    block_length: Any = 1,
    sloppy: bool = False,
    buffer_output_elements: Any = None,
    prefetch_input_elements: Any = None,
) -> Transformation:
    """For `apply`: `interleave`, with parallel calls."""
    return lambda dataset: dataset.interleave(map_func, cycle_length, block_length, AUTOTUNE)


def prefetch_to_device(device: Any, buffer_size: Any = None) -> Transformation:
    """For `apply`: `prefetch`. The device is a hint, since tensors move to where they are used."""
    return methodcaller("prefetch", buffer_size)


def copy_to_device(target_device: Any, source_device: Any = "/cpu:0") -> Transformation:
    """For `apply`: a hint about placement. Tensors move to where they are used."""
    return lambda dataset: dataset


class Reducer(NamedTuple):
    """Makes a state from a key, folds each element into that, and then makes a result of it."""

    init_func: Callable[..., Any]
    reduce_func: Callable[..., Any]
    finalize_func: Callable[..., Any]


def group_by_reducer(key_func: Callable[..., Any], reducer: Reducer) -> Transformation:
    """For `apply`: the reduction of the elements that have each int64 key, in order of the keys."""

    def reduced(dataset: DatasetV2) -> DatasetV2:
        key = traced_scalar("key_func", key_func, dataset.element_spec, dtypes.int64)
        init = traced("init_func", reducer.init_func, KEY)
        step = traced_reducer("reduce_func", reducer.reduce_func, init.spec, dataset.element_spec)
        last = traced("finalize_func", reducer.finalize_func, step.spec)
        functions = {"key_func": key, "init_func": init, "reduce_func": step, "finalize_func": last}
        captures = [function.captures for function in functions.values()]
        graphs = {name: function.graph for name, function in functions.items()}
        return dataset._then(nesting.GroupByReducer, *captures, spec=last.spec, **graphs)

    return reduced


def parse_example_dataset(
    features: Any, num_parallel_calls: int = 1, deterministic: bool | None = None
) -> Transformation:
    """For `apply`: parses each batch of serialised Examples."""
    if features is None:
        raise ValueError("parse_example_dataset needs features.")
    return methodcaller("map", lambda batch: io.parse_example(batch, features), num_parallel_calls)


def make_batched_features_dataset(
    file_pattern: Any,
    batch_size: int,
    features: Any,
    reader: Any = None,
    label_key: str | None = None,
    reader_args: Any = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: Any = None,
    prefetch_buffer_size: int | None = None,
    reader_num_threads: int | None = None,
    parser_num_threads: int | None = None,
    sloppy_ordering: bool = False,
    drop_final_batch: bool = False,
) -> DatasetV2:
    """Batches of parsed Examples from files, paired with the labels if there is a `label_key`."""
    if label_key and label_key not in features:
        raise ValueError(f"The label {label_key!r} is not among the features {list(features)}.")

    def read(path: Tensor) -> DatasetV2:
        return (reader or TFRecordDataset)(path, *(reader_args or ()))

    def parsed(batch: Tensor) -> Any:
        columns = io.parse_example(batch, features)
        return (columns, columns.pop(label_key)) if label_key else columns

    filenames = DatasetV2.list_files(file_pattern, shuffle, shuffle_seed)
    dataset = interleaved(filenames, read, reader_num_threads)
    dataset = dataset.shuffle(shuffle_buffer_size, shuffle_seed) if shuffle else dataset
    dataset = dataset.repeat(num_epochs).batch(batch_size, drop_final_batch or num_epochs is None)
    return dataset.map(parsed, parser_num_threads).prefetch(prefetch_buffer_size)


class TFRecordWriter:
    """Writes a dataset of strings to a TFRecord file."""

    def __init__(self, filename: Any, compression_type: Any = None) -> None:
        self._filename, self._compression_type = convert(filename), compression_type

    def write(self, dataset: DatasetV2) -> Any:
        """Writes every element."""
        spec = as_dataset(dataset, "What is written").element_spec
        if not TensorSpec((), dtypes.string).is_compatible_with(spec):
            raise TypeError(f"A TFRecord file holds scalar strings, not {spec}.")
        compression = "" if self._compression_type is None else self._compression_type
        storage.dataset_to_tfrecord(dataset._variant_tensor, self._filename, compression)
        return newest_operation()
