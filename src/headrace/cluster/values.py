"""Values with a part for each replica, and how nests of them are taken apart and put together."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from headrace.cluster.context import current_copy
from headrace.core import nest
from headrace.core.conversion import convert
from headrace.core.dtypes import DType
from headrace.core.operators import Operators
from headrace.core.tensor import Tensor, TensorLike
from headrace.core.type_spec import CompositeTensor, TypeSpec, type_spec_from_value
from headrace.core.variable import Variable
from headrace.tracing.trace_type import BUNDLES


class ReduceOp(enum.Enum):
    """How the values of the replicas become one."""

    SUM = "SUM"
    MEAN = "MEAN"


def as_reduce_op(value: ReduceOp | str) -> ReduceOp:
    return ReduceOp(value.upper() if isinstance(value, str) else value)


class DistributedValues:
    """The base of values with a part for each replica of this process."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._values = tuple(values)

    @property
    def values(self) -> tuple[Any, ...]:
        """The parts, in the order of the replicas."""
        return self._values

    def _part(self, index: int | None) -> Any:
        """A replica's part. A sole part serves all, and the first serves between replicas."""
        return self._values[(index or 0) % len(self._values)]

    def __repr__(self) -> str:
        parts = ",\n".join(f"  {index}: {part!r}" for index, part in enumerate(self._values))
        return f"{type(self).__name__}:{{\n{parts}\n}}"


class PerReplica(DistributedValues, CompositeTensor):
    """A value that differs among the replicas. `reduce` or `gather` makes one tensor of it."""

    @cached_property
    def _type_spec(self) -> PerReplicaSpec:
        return PerReplicaSpec(*map(type_spec_from_value, self._values))


BUNDLES.add(PerReplica)


class PerReplicaSpec(TypeSpec):
    """Describes PerReplica values by the spec of each part."""

    __slots__ = ("_value_specs",)
    value_type = property(lambda self: PerReplica)

    def __init__(self, *value_specs: Any) -> None:
        self._value_specs = value_specs

    @property
    def _component_specs(self) -> tuple[Any, ...]:
        return self._value_specs

    def _serialize(self) -> tuple[Any, ...]:
        return self._value_specs

    def _to_components(self, value: PerReplica) -> tuple[Any, ...]:
        return tuple(x if isinstance(x, CompositeTensor) else convert(x) for x in value.values)

    def _from_components(self, components: Any) -> PerReplica:
        return PerReplica(components)


class Mirrored(DistributedValues, Operators, TensorLike):
    """A value that is the same in all replicas, and so can be used like any one of its parts."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"A Mirrored value has no attribute {name}.")
        return getattr(self._part(current_copy()), name)

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        return convert(self._part(current_copy()))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return convert(self).__array__(dtype, copy)


def container_of(value: Any) -> Any:
    """The distributed variable of which this is a copy, or else the value itself."""
    reference = getattr(value, "_distributed_container", None)
    container = reference() if isinstance(value, Variable) and reference else None
    return value if container is None else container


def select(index: int, structure: Any) -> Any:
    """What one replica sees of a nest. A distributed variable finds the right copy by itself."""
    leaves = nest.flatten(structure)
    if not any(isinstance(leaf, PerReplica | Mirrored) for leaf in leaves):
        return structure
    parts = [x._part(index) if isinstance(x, PerReplica | Mirrored) else x for x in leaves]
    return nest.pack_sequence_as(structure, parts)


def regroup(
    results: Sequence[Any], wrap: Callable[[Any], Any] = PerReplica, always: bool = False
) -> Any:
    """One nest from those of the replicas. An object that all share stays, unless `always`."""
    first = results[0]
    if not always and all(result is first for result in results):
        return first
    if (kind := nest.kind_of(first)) is not None:
        keys = list(nest.keys_of(first, kind))
        for other in results:
            if nest.kind_of(other) is not kind or list(nest.keys_of(other, kind)) != keys:
                raise ValueError(
                    f"The replicas gave different structures: {first!r:.200} and {other!r:.200}."
                )
        columns = zip(*map(kind.children, results), strict=True)
        return kind.rebuild(first, [regroup(column, wrap, always) for column in columns])
    container = container_of(first)
    if container is not first and all(container_of(result) is container for result in results):
        return container
    return wrap(results)
