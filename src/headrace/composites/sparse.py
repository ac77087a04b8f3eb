"""SparseTensor and its spec."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from headrace.composites.checks import require
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.core.overloading import load_built_in
from headrace.core.registry import HOOKS
from headrace.core.shapes import TensorShape
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.type_spec import CompositeTensor, TensorSpec, TypeSpec
from headrace.ops import gather, movement
from headrace.ops.elementwise import equal
from headrace.ops.sizes import shape_of


class SparseTensorValue(NamedTuple):
    """A sparse tensor made of NumPy arrays, as a Session gives and takes it."""

    indices: Any
    values: Any
    dense_shape: Any


class SparseTensor(CompositeTensor):
    """Stands for zeros of `dense_shape`, with `values[i]` at the coordinates `indices[i]`.

    Most functions expect the indices in row-major order, which `tf.sparse.reorder` gives.
    """

    is_tensor_like = True

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        load_built_in()
        self._indices, self._values = convert(indices, dtypes.int64), convert(values)
        self._dense_shape = convert(dense_shape, dtypes.int64)
        count, rank = self._indices.shape.with_rank(2)
        self._values.shape.with_rank(1).assert_is_compatible_with([count])
        self._dense_shape.shape.with_rank(1).assert_is_compatible_with([rank])
        sizes = self._dense_shape.spec.sizes()
        self._shape = TensorShape(
            sizes and [n if type(n) is int and n >= 0 else None for n in sizes]
        )

    @classmethod
    def from_value(cls, sparse_tensor_value: Any) -> SparseTensor:
        """From a SparseTensor or a SparseTensorValue."""
        value = sparse_tensor_value
        if not isinstance(value, SparseTensor | SparseTensorValue):
            raise TypeError(f"A SparseTensor is needed, not {value!r:.80}.")
        return value if isinstance(value, SparseTensor) else cls(*value)

    indices = property(operator.attrgetter("_indices"), doc="A row of coordinates for each value.")
    values = property(operator.attrgetter("_values"), doc="The elements that are present.")
    dense_shape = property(operator.attrgetter("_dense_shape"), doc="The shape, as a tensor.")
    shape = property(operator.attrgetter("_shape"), doc="The shape, as far as it is known.")
    dtype = property(operator.attrgetter("_values.dtype"), doc="The type of the elements.")
    op = property(operator.attrgetter("_values.op"), doc="The operation that gives the values.")
    graph = property(operator.attrgetter("_indices.graph"), doc="The graph that holds the parts.")

    @property
    def _parts(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._indices, self._values, self._dense_shape

    def get_shape(self) -> TensorShape:
        """The same as `shape`."""
        return self._shape

    def set_shape(self, shape: Any) -> None:
        """Checks the shape against what is known, and adds to that knowledge."""
        self._shape = self._shape.merge_with(shape)

    def with_values(self, new_values: Any) -> SparseTensor:
        """Other values at the same coordinates."""
        result = SparseTensor(self._indices, new_values, self._dense_shape)
        result.set_shape(self._shape)
        return result

    def consumers(self) -> list[Any]:
        """The operations that use any of the parts."""
        parts: Any = self._parts
        return list(dict.fromkeys(user for part in parts for user in part.consumers()))

    def eval(self, feed_dict: Any = None, session: Any = None) -> SparseTensorValue:
        """The value, as a session computes it."""
        return HOOKS["run_in_session"](self, feed_dict, session)

    @property
    def _type_spec(self) -> SparseTensorSpec:
        return SparseTensorSpec(self._shape, self.dtype)

    def _shape_invariant_to_type_spec(self, shape: TensorShape) -> SparseTensorSpec:
        """As in TensorFlow, the invariant is the shape of `dense_shape`: it gives the rank."""
        (rank,) = shape.with_rank(1)
        return SparseTensorSpec(None if rank is None else [None] * rank, self.dtype)

    def _with_dense(self, function: Callable[[Tensor, Tensor], Tensor], other: Any) -> SparseTensor:
        """Combines each value with the element of a dense tensor that is broadcast to its place."""
        dense = convert(other, self.dtype)
        if rank := dense.shape.rank:
            own, sizes = self._dense_shape[-rank:], shape_of(dense, dtypes.int64)
            message = "A dense operand must broadcast to the sparse one, but their shapes are"
            require(rank <= (self._shape.rank or rank), message, sizes, self._dense_shape)
            require(equal(sizes, own) | equal(sizes, 1), message, sizes, self._dense_shape)
            dense = gather.gather_nd(dense, self._indices[:, -rank:] % sizes)
        return self.with_values(function(self._values, dense))

    def __mul__(self, other: Any) -> SparseTensor:
        return self._with_dense(operator.mul, other)

    def __truediv__(self, other: Any) -> SparseTensor:
        return self._with_dense(operator.truediv, other)

    def __repr__(self) -> str:
        indices, values, shape = map(str, self._parts)
        return f"SparseTensor(indices={indices}, values={values}, dense_shape={shape})"


class SparseTensorSpec(TypeSpec):
    """Describes sparse tensors of one dtype and a shape that may be partly unknown."""

    def __init__(self, shape: Any = None, dtype: Any = dtypes.float32) -> None:
        self._shape, self._dtype = TensorShape(shape), as_dtype(dtype)

    shape = property(operator.attrgetter("_shape"), doc="The sizes, as far as they are fixed.")
    dtype = property(operator.attrgetter("_dtype"), doc="The type of the elements.")

    @classmethod
    def from_value(cls, value: Any) -> SparseTensorSpec:
        """The spec of a sparse tensor."""
        return SparseTensor.from_value(value)._type_spec

    @property
    def value_type(self) -> type:
        return SparseTensor

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self._dtype

    @property
    def _component_specs(self) -> list[TensorSpec]:
        rank = self._shape.rank
        return [
            TensorSpec([None, rank], dtypes.int64),
            TensorSpec([None], self._dtype),
            TensorSpec([rank], dtypes.int64),
        ]

    def _to_components(self, value: Any) -> list[Tensor]:
        return list(SparseTensor.from_value(value)._parts)

    def _from_components(self, components: Sequence[Any]) -> Any:
        indices, values, shape = components
        if not all(isinstance(part, Tensor) for part in components):
            return SparseTensorValue(indices, values, shape)
        if type(shape) is not EagerTensor and any(self._shape or ()):
            # The sizes become constants, so that whatever is computed from them is static too.
            sizes = [shape[axis] if size is None else size for axis, size in enumerate(self._shape)]
            shape = movement.pack([convert(size, dtypes.int64) for size in sizes])
        return SparseTensor(indices, values, shape)

    def _batch(self, batch_size: int | None) -> SparseTensorSpec:
        return SparseTensorSpec(TensorShape([batch_size]) + self._shape, self._dtype)

    def _unbatch(self) -> SparseTensorSpec:
        return SparseTensorSpec(self._shape.with_rank_at_least(1)[1:], self._dtype)
