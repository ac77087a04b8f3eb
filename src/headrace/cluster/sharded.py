"""A variable whose rows are divided among several."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Self

from headrace.core.conversion import convert
from headrace.core.dtypes import DType
from headrace.core.operators import Operators
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor, TensorLike
from headrace.core.trackable import Trackable
from headrace.core.type_spec import CompositeTensor, TypeSpec, type_spec_from_value
from headrace.core.variable import Variable


class ShardedVariable(Operators, TensorLike, Trackable, CompositeTensor):
    """Reads and is checkpointed as one tensor. Modules, tapes and optimisers see its `variables`.

    `tf.nn.embedding_lookup` moves only the rows that it needs.
    """

    def __init__(self, variables: Sequence[Variable], name: str = "ShardedVariable") -> None:
        self._shards, self.name = tuple(variables), name
        self._starts = list(accumulate((shard.shape[0] for shard in variables), initial=0))

    @property
    def variables(self) -> list[Variable]:
        """The shards, in the order of their rows."""
        return list(self._shards)

    @property
    def dtype(self) -> DType:
        return self._shards[0].dtype

    @property
    def shape(self) -> TensorShape:
        return TensorShape([self._starts[-1], *self._shards[0].shape[1:]])

    @property
    def _type_spec(self) -> ShardedVariableSpec:
        return ShardedVariableSpec(*map(type_spec_from_value, self._shards))

    def read_value(self) -> Tensor:
        """All the rows, as one tensor."""
        return OPS["ConcatV2"]([shard.value() for shard in self._shards], 0)

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        return self.read_value()

    def numpy(self) -> Any:
        """A copy of the value."""
        return self.read_value().numpy()  # type: ignore[attr-defined]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.read_value().__array__(dtype, copy)

    def __getitem__(self, key: Any) -> Tensor:
        return self.read_value()[key]

    def assign(
        self, value: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Self:
        """Replaces the value."""
        return self._change("assign", value)

    def assign_add(
        self, delta: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Self:
        """Adds a value of the same shape."""
        return self._change("assign_add", delta)

    def assign_sub(
        self, delta: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Self:
        """Subtracts a value of the same shape."""
        return self._change("assign_sub", delta)

    def _change(self, method: str, value: Any) -> Self:
        whole = convert(value, self.dtype)
        self.shape.assert_is_compatible_with(whole.shape)
        for shard, start, stop in zip(self._shards, self._starts, self._starts[1:], strict=False):
            getattr(shard, method)(whole[start:stop])
        return self

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {"VARIABLE_VALUE": self.read_value}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        self.assign(restored_tensors["VARIABLE_VALUE"])

    def __repr__(self) -> str:
        return f"<ShardedVariable shape={self.shape} in {len(self._shards)} shards>"


class ShardedVariableSpec(TypeSpec):
    """Describes sharded variables by the spec of each shard."""

    __slots__ = ("_shard_specs",)
    value_type = property(lambda self: ShardedVariable)

    def __init__(self, *shard_specs: Any) -> None:
        self._shard_specs = shard_specs

    @property
    def _component_specs(self) -> tuple[Any, ...]:
        return self._shard_specs

    def _serialize(self) -> tuple[Any, ...]:
        return self._shard_specs

    def _to_components(self, value: ShardedVariable) -> tuple[Variable, ...]:
        return value._shards

    def _from_components(self, components: Any) -> ShardedVariable:
        return ShardedVariable(components)
