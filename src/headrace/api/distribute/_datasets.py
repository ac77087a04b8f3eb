"""Datasets whose elements have a part for each replica."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from headrace.api.data import _batches
from headrace.api.data._dataset import Built, DatasetV2, as_dataset
from headrace.api.data._iterators import Elements, HandleSpec, Iterator, Optional
from headrace.api.data._options import AutoShardPolicy
from headrace.cluster.values import PerReplicaSpec
from headrace.composites.ragged import RaggedTensorSpec
from headrace.composites.sparse import SparseTensor, SparseTensorSpec
from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.errors import NotFoundError
from headrace.core.op import host_op
from headrace.core.registry import HOOKS, OPS
from headrace.core.spec import Array
from headrace.core.tensor import Tensor, boxed
from headrace.core.trackable import Trackable
from headrace.core.type_spec import CompositeTensor, TensorSpec
from headrace.graph.scopes import init_scope
from headrace.pipeline import dealing, structure
from headrace.pipeline.plan import INFINITE, Plan, plan_in
from headrace.pipeline.sequencing import Shard
from headrace.tracing.autograph.iteration import SOURCE_MAKERS


class DistributedDatasetSpec(HandleSpec):
    """Describes distributed datasets whose elements fit `element_spec`."""

    value_type = property(lambda self: DistributedDataset)
    _component_specs = TensorSpec((), dtypes.variant)

    def _to_components(self, value: DistributedDataset) -> Tensor:
        return value._dataset._variant_tensor

    def _from_components(self, components: Tensor) -> DistributedDataset:
        return DistributedDataset(Built(components, self._element_spec))


class DistributedDataset(CompositeTensor):
    """Gives, at each step, the batches of all the replicas of this process."""

    def __init__(self, dataset: DatasetV2) -> None:
        self._dataset = dataset

    @property
    def cardinality(self) -> Tensor:
        """The number of steps, as `Dataset.cardinality` gives it."""
        return self._dataset.cardinality()

    @property
    def element_spec(self) -> Any:
        """The specs of an element, which with several replicas are PerReplicaSpecs."""
        return self._dataset.element_spec

    @property
    def _type_spec(self) -> DistributedDatasetSpec:
        return DistributedDatasetSpec(self.element_spec)

    def __iter__(self) -> DistributedIterator:
        return DistributedIterator(iter(self._dataset))

    def reduce(self, initial_state: Any, reduce_func: Callable[..., Any]) -> Any:
        """The state that results from `reduce_func(state, element)` on each element in turn."""
        return self._dataset.reduce(initial_state, reduce_func)


class DistributedIteratorSpec(HandleSpec):
    """Describes distributed iterators whose elements fit `element_spec`."""

    value_type = property(lambda self: DistributedIterator)
    _component_specs = TensorSpec((), dtypes.resource)

    def _to_components(self, value: DistributedIterator) -> Tensor:
        return value._iterator._iterator_resource

    def _from_components(self, components: Tensor) -> DistributedIterator:
        return DistributedIterator(Iterator(components, self._element_spec))


class DistributedIterator(Trackable, CompositeTensor):
    """A pass over a distributed dataset. It can be given to a tf.function, and checkpointed."""

    def __init__(self, iterator: Iterator) -> None:
        self._iterator = self._track_trackable(iterator, "iterator")

    @property
    def element_spec(self) -> Any:
        """The specs of an element."""
        return self._iterator.element_spec

    @property
    def _type_spec(self) -> DistributedIteratorSpec:
        return DistributedIteratorSpec(self.element_spec)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._iterator)

    next = __next__

    def get_next(self, name: str | None = None) -> Any:
        """The next element. Raises OutOfRangeError at the end."""
        return self._iterator.get_next(name)

    def get_next_as_optional(self) -> Optional:
        """The next element, or at the end an empty optional."""
        return self._iterator.get_next_as_optional()


SOURCE_MAKERS.extend([(DistributedDataset, Elements), (DistributedIterator, Elements)])


@host_op("Distribute(datasets: N*variant) -> handle: variant", registered=False)
def _distribute(datasets: list[Array], *, _make: Callable[..., Plan]) -> Array:
    """The plan that `_make` builds from those of the datasets."""
    return boxed(_make(*map(plan_in, datasets)))


_distribute.without_gradient().shape(lambda *_, **__: ())


def split_dataset(dataset: Any, replicas: int, group: Any) -> DistributedDataset:
    """Splits each batch among the replicas of all workers. This one has so many of them."""
    dataset = as_dataset(dataset, "What a strategy distributes")
    workers, worker = (group.size, group.rank) if group else (1, 0)
    if (pieces := replicas * workers) == 1:
        return DistributedDataset(dataset)
    policy = dataset.options().experimental_distribute.auto_shard_policy
    if policy is AutoShardPolicy.HINT and group:
        raise NotImplementedError("AutoShardPolicy.HINT is not implemented.")

    def piece_spec(leaf: Any) -> Any:
        if getattr(getattr(leaf, "shape", None), "rank", None) == 0:
            raise ValueError(f"Only batches can be split among replicas, and not {leaf}.")
        size = leaf.shape[0] if isinstance(leaf, TensorSpec) else None
        share = None if size is None or size % pieces or group else size // pieces
        return structure.batched(structure.unbatched(leaf), share)

    def split(plan: Plan) -> Plan:
        # The encoded rows of a sparse tensor tell its rank only if there are any.
        leaves = zip(structure.flat_specs(spec), _filler(spec), strict=True)
        empties = [array if leaf.dtype is dtypes.variant else None for leaf, array in leaves]
        return dealing.Split(plan, pieces, empties)

    def make(deal: Callable[..., Plan], plan: Plan) -> Plan:
        if not group or policy is AutoShardPolicy.OFF:
            return deal([split(plan)])
        if policy is not AutoShardPolicy.DATA:
            if (own := dealing.sharded_by_file(plan, workers, worker)) is not None:
                return deal([split(own)])
            if policy is AutoShardPolicy.FILE:
                raise NotFoundError(f"The dataset lacks a file for each of {workers} workers.")
        return deal([Shard(split(plan), workers, worker)], in_step=True)

    spec = nest.map_structure(piece_spec, dataset.element_spec)
    return _dealt([_batches._by_rows(dataset)], spec, replicas, group, make)


def deal_datasets(datasets: Sequence[Any], replicas: int, group: Any) -> DistributedDataset:
    """Gives each of this worker's replicas a whole batch, from the datasets in turn."""
    datasets = [as_dataset(dataset, "The result of dataset_fn") for dataset in datasets]
    if replicas == 1 and not group:
        return DistributedDataset(datasets[0])
    spec = datasets[0].element_spec
    for dataset in datasets:
        spec = structure.common_spec(spec, dataset.element_spec, "The replicas' datasets")
    if datasets[0].cardinality().spec.constant != INFINITE and (group or not _is_static(spec)):
        spec = nest.map_structure(_with_any_rows, spec)
    return _dealt(datasets, spec, replicas, group, lambda deal, *plans: deal(list(plans)))


def _dealt(
    datasets: Sequence[DatasetV2], spec: Any, replicas: int, group: Any, make: Callable[..., Plan]
) -> DistributedDataset:
    """`make(deal, *plans)` gives the whole plan. `spec` describes what one replica gets."""
    widths = [len(structure.flat_specs(leaf)) for leaf in nest.flatten(spec)]
    parts = [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]

    def deal(plans: list[Plan], in_step: bool = False) -> Plan:
        """in_step: all workers run out of data together, and need not ask each other."""
        is_endless = all(plan.cardinality() == INFINITE for plan in plans)
        may_fill = not in_step and not is_endless and bool(group or not _is_static(spec))
        vote = group.any if group and may_fill else None
        return dealing.Deal(plans, replicas, parts, _filler(spec) if may_fill else None, vote)

    def of_replicas(leaf: Any) -> Any:
        is_none = isinstance(leaf, structure.NoneTensorSpec)
        return leaf if is_none else PerReplicaSpec(*[leaf] * replicas)

    variants = [dataset._variant_tensor for dataset in datasets]
    variant = _distribute(variants, _make=partial(make, deal))
    return DistributedDataset(Built(variant, nest.map_structure(of_replicas, spec)))


def _is_static(spec: Any) -> bool:
    return all(leaf.shape.is_fully_defined() for leaf in structure.flat_specs(spec))


def _with_any_rows(leaf: Any) -> Any:
    has_rows = getattr(getattr(leaf, "shape", None), "rank", None)
    return structure.batched(structure.unbatched(leaf), None) if has_rows else leaf


def _filler(spec: Any) -> list[Array]:
    """The arrays of a batch without rows."""
    with init_scope():
        return [x._array for x in structure.encode(spec, nest.map_structure(_empty, spec))]


def _empty(spec: Any) -> Any:
    if isinstance(spec, TensorSpec | SparseTensorSpec):
        sizes = [0] if spec.shape.rank is None else [size or 0 for size in spec.shape]
        if isinstance(spec, TensorSpec):
            return OPS["Fill"](convert(sizes, dtypes.int32), structure.zero_of(spec.dtype))
        values = _empty(TensorSpec([0], spec.dtype))
        return SparseTensor(np.zeros((0, len(sizes)), np.int64), values, sizes)
    if isinstance(spec, RaggedTensorSpec):
        values, *splits = spec._component_specs
        return spec._from_components([_empty(values), *(convert([0], x.dtype) for x in splits)])
    return spec._from_components(nest.map_structure(_empty, spec._component_specs))


HOOKS.update(split_dataset=split_dataset, deal_datasets=deal_datasets)
