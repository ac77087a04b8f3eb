"""tf.data.Dataset: its protocol, and the methods that are not those of a family."""

from __future__ import annotations

import abc
import os
from collections.abc import Callable
from functools import reduce
from typing import Any

from headrace.api.data import _batches, _groups, _sampling, _sources, _storage
from headrace.api.data._functions import (
    Traced,
    as_count,
    seeds,
    traced,
    traced_reducer,
    traced_scalar,
    traced_with_state,
)
from headrace.api.data._iterators import Elements, HandleSpec, Iterator, NumpyIterator
from headrace.api.data._options import Options
from headrace.core import dtypes
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.core.trackable import Trackable
from headrace.core.type_spec import CompositeTensor, TensorSpec
from headrace.ops.movement import identity
from headrace.pipeline import caching, iterators, mapping, sequencing, shuffling, structure, threads
from headrace.pipeline.plan import INFINITE, Plan
from headrace.tracing.autograph.iteration import SOURCE_MAKERS


class DatasetV2(Trackable, CompositeTensor, metaclass=abc.ABCMeta):
    """A sequence of elements, each a tensor or a nest of them, computed as they are asked for.

    A dataset never changes: its methods give new ones.
    """

    _options = Options()

    def __init__(self, variant_tensor: Tensor) -> None:
        self._variant_tensor = variant_tensor

    @property
    @abc.abstractmethod
    def element_spec(self) -> Any:
        """The TypeSpecs of an element, in its structure."""

    @property
    def _type_spec(self) -> DatasetSpec:
        return DatasetSpec(self.element_spec)

    def __iter__(self) -> Iterator:
        return Iterator._over(self)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if not executing_eagerly():
            raise TypeError("In a graph, a dataset has no length yet. Use cardinality().")
        if (length := self.cardinality()._array.item()) < 0:
            reason = "is infinite" if length == INFINITE else "is not known without reading it"
            raise TypeError(f"The length of this dataset {reason}.")
        return length

    def __repr__(self) -> str:
        return f"<{type(self).__name__} element_spec={self.element_spec}>"

    def _then(self, kind: type[Plan], *inputs: Any, spec: Any = None, **attrs: Any) -> DatasetV2:
        """Adds a stage, whose elements are like this dataset's unless `spec` is given."""
        spec = self.element_spec if spec is None else spec
        return built(kind, spec, self._variant_tensor, *inputs, after=[self], **attrs)

    def _mapped(self, function: Traced, name: str | None = None) -> DatasetV2:
        attrs = {"f": function.graph, "preserve_cardinality": True, "name": name}
        return self._then(mapping.Map, function.captures, spec=function.spec, **attrs)

    from_tensors = staticmethod(_sources.from_tensors)
    from_tensor_slices = staticmethod(_sources.from_tensor_slices)
    from_generator = staticmethod(_sources.from_generator)
    range = staticmethod(_sources.range_)
    counter = staticmethod(_sources.counter)
    random = staticmethod(_sources.random)
    list_files = staticmethod(_sources.list_files)
    zip = staticmethod(_sources.zip_)
    choose_from_datasets = staticmethod(_sampling.choose_from_datasets)
    sample_from_datasets = staticmethod(_sampling.sample_from_datasets)
    rejection_resample = _sampling.rejection_resample
    batch = _batches.batch
    padded_batch = _batches.padded_batch
    ragged_batch = _batches.ragged_batch
    sparse_batch = _batches.sparse_batch
    rebatch = _batches.rebatch
    unbatch = _batches.unbatch
    flat_map = _groups.flat_map
    interleave = _groups.interleave
    window = _groups.window
    group_by_window = _groups.group_by_window
    bucket_by_sequence_length = _groups.bucket_by_sequence_length
    save = _storage.save
    load = staticmethod(_storage.load)
    snapshot = _storage.snapshot
    fingerprint = _storage.fingerprint

    # TensorFlow 1 has these on a subclass, which every method then returns.
    output_types = property(lambda self: structure.legacy_view(self.element_spec, "dtype"))
    output_shapes = property(lambda self: structure.legacy_view(self.element_spec, "shape"))
    output_classes = property(lambda self: structure.legacy_view(self.element_spec, "value_type"))

    def make_one_shot_iterator(self) -> Iterator:
        """What the function of this name in tf.compat.v1.data gives."""
        from headrace.api.compat.v1.data import make_one_shot_iterator

        return make_one_shot_iterator(self)

    def make_initializable_iterator(self, shared_name: str | None = None) -> Iterator:
        """What the function of this name in tf.compat.v1.data gives."""
        from headrace.api.compat.v1.data import make_initializable_iterator

        return make_initializable_iterator(self, shared_name)

    def apply(self, transformation_func: Callable[[DatasetV2], DatasetV2]) -> DatasetV2:
        """The dataset that a function makes of this one."""
        return as_dataset(transformation_func(self), "The result of apply's function")

    def as_numpy_iterator(self) -> NumpyIterator:
        """An iterator over the elements as NumPy values."""
        return NumpyIterator(self)

    def cardinality(self) -> Tensor:
        """The number of elements, INFINITE_CARDINALITY or UNKNOWN_CARDINALITY."""
        return iterators.dataset_cardinality(self._variant_tensor)

    def options(self) -> Options:
        """The options of this dataset and those before it. They cannot be changed."""
        return Options()._merged(self._options, frozen=True)

    def with_options(self, options: Options, name: str | None = None) -> DatasetV2:
        """The same elements, with these options over the present ones."""
        variant = identity(self._variant_tensor, name=name) if name else self._variant_tensor
        return Built(variant, self.element_spec, self._options.merge(options))

    def cache(self, filename: Any = "", name: str | None = None) -> DatasetV2:
        """Keeps the elements of the first complete pass, in memory or in a file, for later ones."""
        path = os.fspath(filename) if isinstance(filename, os.PathLike) else filename
        return self._then(caching.Cache, path, name=name)

    def concatenate(self, dataset: DatasetV2, name: str | None = None) -> DatasetV2:
        """These elements, and then those of another dataset."""
        both = [self, as_dataset(dataset, "The argument of concatenate")]
        spec = structure.common_spec(self.element_spec, dataset.element_spec, "Datasets to join")
        variants = [each._variant_tensor for each in both]
        return built(sequencing.Concatenate, spec, *variants, after=both, name=name)

    def enumerate(self, start: Any = 0, name: str | None = None) -> DatasetV2:
        """Pairs of a number and an element."""
        return self.zip(self.counter(start), self, name=name)

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> DatasetV2:
        """The elements for which the predicate holds."""
        test = traced_scalar("filter", predicate, self.element_spec, dtypes.bool)
        return self._then(mapping.Filter, test.captures, predicate=test.graph, name=name)

    def take_while(self, predicate: Callable[..., Any], name: str | None = None) -> DatasetV2:
        """The elements before the first for which the predicate fails."""
        test = traced_scalar("take_while", predicate, self.element_spec, dtypes.bool)
        return self._then(mapping.TakeWhile, test.captures, predicate=test.graph, name=name)

    def get_single_element(self, name: str | None = None) -> Any:
        """The element of a dataset that has exactly one."""
        attrs = structure.described(self.element_spec)
        flat = iterators.single_element(self._variant_tensor, name=name, **attrs)
        return structure.decode(self.element_spec, iter(flat))

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> DatasetV2:
        """Leaves out the elements that raise an error."""
        return self._then(sequencing.IgnoreErrors, log_warning=log_warning, name=name)

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
    ) -> DatasetV2:
        """The function's result for each element, in order. The function is traced, once."""
        if synchronous and num_parallel_calls is not None:
            raise ValueError("A map cannot be synchronous and have num_parallel_calls.")
        function = traced("map", map_func, self.element_spec)
        if num_parallel_calls is None:
            return self._mapped(function, name)
        attrs = {"f": function.graph, "preserve_cardinality": True, "name": name}
        calls = as_count(num_parallel_calls)
        return self._then(
            mapping.ParallelMap, function.captures, calls, spec=function.spec, **attrs
        )

    def prefetch(self, buffer_size: Any, name: str | None = None) -> DatasetV2:
        """Computes up to so many elements, in another thread, before they are asked for."""
        size = threads.AUTOTUNE if buffer_size is None else buffer_size
        return self._then(threads.Prefetch, as_count(size), name=name)

    def reduce(
        self, initial_state: Any, reduce_func: Callable[..., Any], name: str | None = None
    ) -> Any:
        """The state that results from `reduce_func(state, element)` on each element in turn."""
        initial = structure.normalized(initial_state)
        step = traced_reducer("reduce", reduce_func, structure.spec_of(initial), self.element_spec)
        attrs = {"f": step.graph, "name": name, **structure.described(step.spec)}
        carried = structure.encode(step.spec, initial)
        flat = iterators.reduce_dataset(self._variant_tensor, carried, step.captures, **attrs)
        return structure.decode(step.spec, iter(flat))

    def scan(
        self, initial_state: Any, scan_func: Callable[..., Any], name: str | None = None
    ) -> DatasetV2:
        """The outputs of `scan_func(state, element)`, which returns a new state and an output."""
        initial = structure.normalized(initial_state)
        specs = structure.spec_of(initial), self.element_spec
        step, state_spec = traced_with_state("scan", scan_func, *specs)
        attrs = {"f": step.graph, "preserve_cardinality": True, "name": name}
        carried = structure.encode(state_spec, initial)
        return self._then(mapping.Scan, carried, step.captures, spec=step.spec, **attrs)

    def repeat(self, count: Any = None, name: str | None = None) -> DatasetV2:
        """The elements so many times over or, by default, for ever."""
        return self._then(sequencing.Repeat, as_count(-1 if count is None else count), name=name)

    def shard(self, num_shards: Any, index: Any, name: str | None = None) -> DatasetV2:
        """The elements whose positions leave `index` when divided by `num_shards`."""
        return self._then(sequencing.Shard, as_count(num_shards), as_count(index), name=name)

    def shuffle(
        self,
        buffer_size: Any,
        seed: Any = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> DatasetV2:
        """Draws each element at random from the next `buffer_size` that have not been given."""
        inputs = as_count(buffer_size), *seeds(seed), shuffling.dummy_seed_generator()
        afresh = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        return self._then(shuffling.Shuffle, *inputs, reshuffle_each_iteration=afresh, name=name)

    def skip(self, count: Any, name: str | None = None) -> DatasetV2:
        """All but the first `count` elements; none if that is -1."""
        return self._then(sequencing.Skip, as_count(count), name=name)

    def take(self, count: Any, name: str | None = None) -> DatasetV2:
        """At most the first `count` elements; all if that is -1."""
        return self._then(sequencing.Take, as_count(count), name=name)

    def unique(self, name: str | None = None) -> DatasetV2:
        """The integers or strings that have not come before."""
        spec = self.element_spec
        if getattr(spec, "dtype", None) not in (dtypes.int32, dtypes.int64, dtypes.string):
            raise TypeError(f"unique needs elements of int32, int64 or string, not {spec}.")
        return self._then(sequencing.Unique, name=name)


class Built(DatasetV2):
    """A dataset that is nothing but its variant, its specs and its options."""

    def __init__(self, variant: Tensor, element_spec: Any, options: Options | None = None) -> None:
        self._variant_tensor, self._element_spec = variant, element_spec
        self._options = options or self._options

    @property
    def element_spec(self) -> Any:
        return self._element_spec

    def __repr__(self) -> str:
        return f"<Dataset element_spec={self._element_spec}>"


def built(kind: type[Plan], spec: Any, *inputs: Any, after: Any = (), **attrs: Any) -> DatasetV2:
    """The dataset that a plan's op makes. It has the options of the datasets in `after`."""
    declared = kind.op.signature.declared
    attrs = {k: v for k, v in structure.described(spec).items() if k in declared} | attrs
    chosen = [each._options for each in after if each._options is not DatasetV2._options]
    return Built(kind.op(*inputs, **attrs), spec, reduce(Options.merge, chosen) if chosen else None)


def as_dataset(value: Any, what: str) -> DatasetV2:
    if not isinstance(value, DatasetV2):
        raise TypeError(f"{what} must be a dataset, but is {value!r:.80}.")
    return value


class DatasetSpec(HandleSpec):
    """Describes datasets whose elements fit `element_spec`."""

    value_type = property(lambda self: DatasetV2)

    def __init__(self, element_spec: Any, dataset_shape: Any = ()) -> None:
        super().__init__(element_spec)
        self._dataset_shape = TensorShape(dataset_shape)

    @property
    def element_spec(self) -> Any:
        """The specs of an element."""
        return self._element_spec

    def _serialize(self) -> tuple[Any, ...]:
        return self._element_spec, self._dataset_shape

    @property
    def _component_specs(self) -> TensorSpec:
        return TensorSpec(self._dataset_shape, dtypes.variant)

    def _to_components(self, value: DatasetV2) -> Tensor:
        return value._variant_tensor

    def _from_components(self, components: Tensor) -> DatasetV2:
        return Built(components, self._element_spec)

    def _batch(self, batch_size: int | None) -> DatasetSpec:
        return DatasetSpec(self._element_spec, TensorShape([batch_size]) + self._dataset_shape)

    def _unbatch(self) -> DatasetSpec:
        return DatasetSpec(self._element_spec, self._dataset_shape.with_rank_at_least(1)[1:])


SOURCE_MAKERS.append((DatasetV2, Elements))
