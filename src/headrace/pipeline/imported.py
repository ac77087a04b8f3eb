"""Dataset ops that appear only in graphs that TensorFlow built."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY
from functools import cached_property

from headrace.core.op import host_op
from headrace.core.spec import Array
from headrace.core.tensor import boxed
from headrace.pipeline.caching import Cache
from headrace.pipeline.plan import Cursor, Plan, dataset_op
from headrace.pipeline.shuffling import Shuffle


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


@host_op("DummyMemoryCache() -> handle: resource", stateful=True)
def dummy_memory_cache() -> Array:
    """A handle that stands for no cache, so that a dataset makes its own."""
    return boxed(None)


dummy_memory_cache.shape(lambda: ())
