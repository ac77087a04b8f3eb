"""Taking the rows of composite tensors, and stacking them again from pieces that a loop collects.

The pieces of successive rows are tensors that can be concatenated along their first axis.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from headrace.composites.extension_type import BatchableExtensionType, BatchableExtensionTypeSpec
from headrace.composites.ragged.partition import of_lengths
from headrace.composites.ragged.tensor import (
    RaggedTensor,
    RaggedTensorSpec,
    as_ragged_or_dense,
    assemble,
    layers_of,
)
from headrace.composites.sparse import SparseTensor, SparseTensorSpec
from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.core.type_spec import TensorSpec, TypeSpec
from headrace.ops import elementwise, gather, movement
from headrace.ops.reductions import reduce_max
from headrace.ops.sizes import size_along


def outer_shape(x: Any) -> TensorShape:
    """A static shape whose first size is the number of rows."""
    return outer_shape(_components(x)[0]) if isinstance(x, BatchableExtensionType) else x.shape


def row_count(x: Any) -> Any:
    """An int where it is static, and otherwise an int32 scalar."""
    if isinstance(x, Tensor):
        return size_along(x, 0)
    if isinstance(x, BatchableExtensionType):
        return row_count(_components(x)[0])
    count = x.nrows() if isinstance(x, RaggedTensor) else x.dense_shape[0]
    return elementwise.cast_to(count, dtypes.int32)


def _components(x: Any) -> tuple[Any, ...]:
    return x._type_spec._to_components(x)


def has_rows(x: Any) -> bool:
    """Whether this is a composite tensor that can be taken apart along a first axis."""
    return isinstance(x, RaggedTensor | SparseTensor | BatchableExtensionType)


def row(x: Any, index: Any) -> Any:
    if isinstance(x, BatchableExtensionType):
        return x._type_spec._unbatch()._from_components(row(part, index) for part in _components(x))
    if not isinstance(x, SparseTensor):
        return x[index]
    kept = elementwise.equal(x.indices[:, 0], elementwise.cast_to(convert(index), dtypes.int64))
    indices, values = (gather.boolean_mask(part, kept) for part in (x.indices[:, 1:], x.values))
    return SparseTensor(indices, values, x.dense_shape[1:])


def row_spec(x: Any) -> TypeSpec:
    """What a function of each row is taken to return, unless it says otherwise."""
    spec = x._type_spec._unbatch()
    if isinstance(spec, RaggedTensorSpec):
        return RaggedTensorSpec(None, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
    return SparseTensorSpec(None, spec.dtype) if isinstance(spec, SparseTensorSpec) else spec


def piece_specs(spec: Any) -> list[TensorSpec]:
    if isinstance(spec, BatchableExtensionTypeSpec):
        return [piece for part in spec._component_specs for piece in piece_specs(part)]
    if isinstance(spec, RaggedTensorSpec):
        lengths = TensorSpec([None], spec.row_splits_dtype)
        return [*[lengths] * (spec.ragged_rank + 1), nest.flatten(spec, True)[0]]
    if isinstance(spec, SparseTensorSpec):
        indices, values, _ = spec._component_specs
        return [TensorSpec([None], dtypes.int64), indices, values, indices]
    if isinstance(spec, TensorSpec):
        return [spec._batch(None)]
    raise TypeError(f"Values of the type {spec} cannot be stacked.")


def pieces(spec: Any, value: Any) -> list[Tensor]:
    if isinstance(spec, TensorSpec):
        return [convert(value, spec.dtype)[None]]
    if isinstance(spec, RaggedTensorSpec):
        partitions, flat = layers = layers_of(as_ragged_or_dense(value, hint=spec.dtype))
        if len(partitions) != spec.ragged_rank or flat.dtype is not spec.dtype:
            raise ValueError(f"A result must fit {spec}, but is {value!r:.200}.")
        dtype = spec.row_splits_dtype
        lengths = (partition.with_dtype(dtype).row_lengths() for partition in partitions)
        return [layers.nrows(dtype)[None], *lengths, flat]
    if not isinstance(value, spec.value_type):
        raise ValueError(f"A result must fit {spec}, but is {value!r:.200}.")
    if isinstance(spec, SparseTensorSpec):
        count = movement.shape(value.values, out_type=dtypes.int64)
        return [count, value.indices, value.values, value.dense_shape[None]]
    parts = zip(spec._component_specs, _components(value), strict=True)
    return [piece for part in parts for piece in pieces(*part)]


def stacked(spec: Any, joined: Iterator[Tensor]) -> Any:
    """The batch of all rows, given their concatenated pieces, of which it takes what it needs."""
    if isinstance(spec, TensorSpec):
        return next(joined)
    if isinstance(spec, RaggedTensorSpec):
        return assemble(
            [of_lengths(next(joined)) for _ in range(spec.ragged_rank + 1)], next(joined)
        )
    if isinstance(spec, SparseTensorSpec):
        rows, indices, values, shapes = of_lengths(next(joined)), *[next(joined) for _ in range(3)]
        indices = movement.concat([rows.value_rowids()[:, None], indices], 1)
        shape = movement.concat([[rows.nrows()], elementwise.maximum(reduce_max(shapes, 0), 0)], 0)
        return SparseTensor(indices, values, shape)
    parts = [stacked(part, joined) for part in spec._component_specs]
    return spec._batch(outer_shape(parts[0])[0])._from_components(parts)
