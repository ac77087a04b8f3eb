"""Dataset ops that appear only in graphs that TensorFlow built."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY
from functools import cached_property

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.op import host_op
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array, Spec
from headrace.core.state import using_stack
from headrace.core.tensor import Tensor, boxed
from headrace.graph.func_graph import trace
from headrace.ops import examples, movement
from headrace.ops.text import packed, raw
from headrace.pipeline.caching import Cache
from headrace.pipeline.mapping import ParallelMap
from headrace.pipeline.plan import Cursor, Plan, dataset_op, require
from headrace.pipeline.shuffling import Shuffle
from headrace.pipeline.variants import ragged_to_variant, serialize_sparse


class _Equivalent(Plan):
    """Stands for another plan, which by default is its input."""

    input: Plan

    @cached_property
    def plan(self) -> Plan:
        return self.input

    def open(self) -> Cursor:
        return self.plan.open()

    def cardinality(self) -> int:
        return self.plan.cardinality()

    @property
    def gives_runs(self) -> bool:
        return self.plan.gives_runs

    def upstream(self) -> Iterator[Plan]:
        return self.plan.upstream()


@dataset_op("OptionsDataset(input_dataset: variant)")
class WithOptions(_Equivalent):
    """The input, with hints."""

    input: Plan
    _: KW_ONLY
    serialized_options: str


@dataset_op("ShuffleDataset(input_dataset: variant, buffer_size: int64, seed: int64, seed2: int64)")
class ShuffleV1(_Equivalent):
    """A shuffle that takes no seed generator."""

    input: Plan
    buffer_size: int
    seed: int
    seed2: int
    _: KW_ONLY
    reshuffle_each_iteration: bool = True

    @cached_property
    def plan(self) -> Plan:
        inputs = self.input, self.buffer_size, self.seed, self.seed2, boxed(None)
        return Shuffle(*inputs, reshuffle_each_iteration=self.reshuffle_each_iteration)


@dataset_op("CacheDatasetV2(input_dataset: variant, filename: string, cache: resource)", True)
class CacheV2(_Equivalent):
    """A cache that takes a handle, and has no need of it."""

    input: Plan
    filename: str
    cache: Array

    @cached_property
    def plan(self) -> Plan:
        return Cache(self.input, self.filename)


@dataset_op(
    "ParseExampleDatasetV2(input_dataset: variant, num_parallel_calls: int64, "
    "dense_defaults: *Tdense)",
    lacks=["metadata"],
)
class ParseExamples(_Equivalent):
    """The features of each batch of Examples, in the order of their keys."""

    input: Plan
    num_parallel_calls: int
    defaults: list[Array]
    _: KW_ONLY
    sparse_keys: tuple[str, ...]
    dense_keys: tuple[str, ...]
    sparse_types: tuple[DType, ...]
    dense_shapes: tuple[TensorShape, ...]
    deterministic: str = "default"
    ragged_keys: tuple[str, ...] = ()
    ragged_value_types: tuple[DType, ...] = ()
    ragged_split_types: tuple[DType, ...] = ()

    def __post_init__(self) -> None:
        keys = *self.sparse_keys, *self.dense_keys, *self.ragged_keys
        require(len(set(keys)) == len(keys), f"Each feature is parsed once, unlike in {keys}.")

    @cached_property
    def plan(self) -> Plan:
        with using_stack():
            parse = trace("parse_examples", self._parse, [Spec(dtypes.string, None)])
        return ParallelMap(
            self.input, [], self.num_parallel_calls, f=parse, preserve_cardinality=True
        )

    def _parse(self, records: Tensor) -> list[Tensor]:
        groups = (), self.sparse_keys, self.dense_keys, self.ragged_keys
        *sparse, dense, values, splits = examples.parse_example(
            movement.reshape(records, [-1]),
            *(packed(map(raw, keys)) for keys in groups),
            self.defaults,
            num_sparse=len(self.sparse_keys),
            sparse_types=self.sparse_types,
            ragged_value_types=self.ragged_value_types,
            ragged_split_types=self.ragged_split_types,
            dense_shapes=self.dense_shapes,
        )
        found = dict(zip(self.dense_keys, dense, strict=True))
        for key, *parts in zip(self.sparse_keys, *sparse, strict=True):
            found[key] = serialize_sparse(*parts, out_type=dtypes.variant)
        for key, flat, level in zip(self.ragged_keys, values, splits, strict=True):
            found[key] = ragged_to_variant([level], flat, Tsplits=level.dtype, batched_input=False)
        return [found[key] for key in sorted(found, key=raw)]


@host_op("DummyMemoryCache() -> handle: resource", stateful=True)
def dummy_memory_cache() -> Array:
    """A handle that stands for no cache, so that a dataset makes its own."""
    return boxed(None)


dummy_memory_cache.shape(lambda: ())
