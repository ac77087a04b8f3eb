"""IndexedSlices: a tensor that is zero but for some rows, such as the gradient of a gather."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.dtypes import DType, as_dtype
from headrace.core.registry import HOOKS, OPS
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.core.type_spec import CompositeTensor, TensorSpec, TypeSpec


class IndexedSlices(CompositeTensor):
    """Stands for zeros of `dense_shape`, with `values[i]` added to row `indices[i]` for each i."""

    is_tensor_like = True

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        self._values, self._indices, self._dense_shape = values, indices, dense_shape

    @property
    def values(self) -> Any:
        """The rows."""
        return self._values

    @property
    def indices(self) -> Any:
        """Where each row belongs. An index may occur more than once."""
        return self._indices

    @property
    def dense_shape(self) -> Any:
        """The shape of the whole as a tensor, or None."""
        return self._dense_shape

    @property
    def shape(self) -> TensorShape:
        """The shape of the whole, as far as it is known."""
        sizes = None if self._dense_shape is None else convert(self._dense_shape).spec.sizes()
        if sizes is None:
            return TensorShape(None)
        return TensorShape([size if type(size) is int else None for size in sizes])

    dtype = property(lambda self: self._values.dtype, doc="The type of the elements.")
    name = property(lambda self: self._values.name, doc="The name of the values.")
    device = property(lambda self: self._values.device, doc="Where the values are.")
    op = property(lambda self: self._values.op, doc="The operation that gives the values.")
    graph = property(lambda self: self._values.graph, doc="The graph that holds the values.")

    def consumers(self) -> list[Any]:
        """The operations that use any of the parts."""
        parts = (part for part in self._parts() if part is not None)
        return list(dict.fromkeys(user for part in parts for user in part.consumers()))

    def _parts(self) -> tuple[Any, Any, Any]:
        return self._values, self._indices, self._dense_shape

    @property
    def _type_spec(self) -> IndexedSlicesSpec:
        values, indices = convert(self._values), convert(self._indices)
        indices_shape = indices.shape.merge_with(values.shape[:1])
        shape = (TensorShape([None]) + values.shape[1:]).merge_with(self.shape)
        shape_dtype = None if self._dense_shape is None else convert(self._dense_shape).dtype
        return IndexedSlicesSpec(shape, values.dtype, indices.dtype, shape_dtype, indices_shape)

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        if self._dense_shape is None:
            raise ValueError("IndexedSlices without a dense_shape cannot become a tensor.")
        indices, shape = convert(self._indices), convert(self._dense_shape)
        if shape.dtype is not indices.dtype:
            shape = OPS["Cast"](shape, DstT=indices.dtype)
        rows = OPS["ExpandDims"](indices, -1)
        return OPS["ScatterNd"](rows, convert(self._values, dtype), shape, name=name)

    def __neg__(self) -> IndexedSlices:
        return IndexedSlices(-self._values, self._indices, self._dense_shape)

    def __repr__(self) -> str:
        shape = "" if self._dense_shape is None else f", dense_shape={self._dense_shape!s}"
        return f"IndexedSlices(indices={self._indices!s}, values={self._values!s}{shape})"


class IndexedSlicesSpec(TypeSpec):
    """Describes IndexedSlices. `dense_shape_dtype` is None for those without a dense shape."""

    __slots__ = ("_dense_shape_dtype", "_dtype", "_indices_dtype", "_indices_shape", "_shape")

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = dtypes.float32,
        indices_dtype: Any = dtypes.int64,
        dense_shape_dtype: Any = None,
        indices_shape: Any = None,
    ) -> None:
        self._shape, self._dtype = TensorShape(shape), as_dtype(dtype)
        self._indices_dtype = as_dtype(indices_dtype)
        self._dense_shape_dtype = dense_shape_dtype and as_dtype(dense_shape_dtype)
        self._indices_shape = TensorShape(indices_shape).with_rank(1)

    @property
    def value_type(self) -> type:
        return IndexedSlices

    def _serialize(self) -> tuple[Any, ...]:
        types = self._dtype, self._indices_dtype, self._dense_shape_dtype
        return self._shape, *types, self._indices_shape

    @property
    def _component_specs(self) -> tuple[TensorSpec, ...]:
        values = TensorSpec(self._indices_shape + self._shape[1:], self._dtype)
        indices = TensorSpec(self._indices_shape, self._indices_dtype)
        if self._dense_shape_dtype is None:
            return values, indices
        return values, indices, TensorSpec([self._shape.rank], self._dense_shape_dtype)

    def _to_components(self, value: IndexedSlices) -> tuple[Any, ...]:
        parts = (part for part in value._parts() if part is not None)
        return tuple(part if is_tensor_like(part) else convert(part) for part in parts)

    def _from_components(self, components: Any) -> IndexedSlices:
        return IndexedSlices(*components)


HOOKS["indexed_slices"] = IndexedSlices
