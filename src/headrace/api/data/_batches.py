"""The methods of Dataset that make batches and take them apart."""

from __future__ import annotations

from typing import Any

from headrace.api.data import _dataset
from headrace.api.data._functions import Traced, as_count, flat_graph, static_size
from headrace.composites.ragged import RaggedTensor, RaggedTensorSpec
from headrace.composites.sparse import SparseTensorSpec
from headrace.core import dtypes, nest
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.core.type_spec import TensorSpec
from headrace.pipeline import batching, structure


def batch(
    self: _dataset.DatasetV2,
    batch_size: Any,
    drop_remainder: Any = False,
    num_parallel_calls: Any = None,
    deterministic: bool | None = None,
    name: str | None = None,
) -> _dataset.DatasetV2:
    """Stacks consecutive elements. The last batch may be smaller, unless it is dropped."""
    size, drops = as_count(batch_size), convert(drop_remainder, dtypes.bool)
    spec = structure.batched(self.element_spec, static_size(size, drops))
    return self._then(batching.Batch, size, drops, spec=spec, name=name)


def _shape_vector(shape: Any) -> tuple[Tensor, TensorShape]:
    """A shape in which -1 or None is an open size: for the op, and as far as it is known."""
    if not any(map(is_tensor_like, nest.flatten(shape))):
        sizes = [shape] if isinstance(shape, int) else list(shape)
        shape = [-1 if size is None else size for size in sizes]
    vector = as_count(shape)
    vector.shape.assert_has_rank(1)
    known = vector.spec.sizes()
    return vector, TensorShape(known and [n if type(n) is int and n >= 0 else None for n in known])


def _padding(value: Any, spec: TensorSpec) -> Tensor:
    if value is None:
        return structure.zero_of(spec.dtype)
    if (padding := convert(value)).shape.rank:
        raise ValueError(f"A padding value must be a scalar, but has shape {padding.shape}.")
    if not is_tensor_like(value):
        padding = convert(value, hint=spec.dtype)
    if padding.dtype is not spec.dtype:
        raise TypeError(f"{padding.dtype.name} cannot pad a component of {spec.dtype.name}.")
    return padding


def padded_batch(
    self: _dataset.DatasetV2,
    batch_size: Any,
    padded_shapes: Any = None,
    padding_values: Any = None,
    drop_remainder: Any = False,
    name: str | None = None,
) -> _dataset.DatasetV2:
    """Like `batch`, but first pads each size to that given, or if open to the batch's largest."""
    spec, leaves = self.element_spec, nest.flatten(self.element_spec)
    if not all(isinstance(leaf, TensorSpec) for leaf in leaves):
        raise TypeError(f"padded_batch needs dense tensors, but the elements are {spec}.")
    if padded_shapes is not None:
        shapes = nest.flatten_up_to(spec, padded_shapes)
    elif any(leaf.shape.rank is None for leaf in leaves):
        raise ValueError(f"Give padded_shapes, since a rank is not known in {spec}.")
    else:
        shapes = [leaf.shape for leaf in leaves]
    values = [padding_values] * len(leaves)
    if nest.is_nested(padding_values):
        values = nest.flatten_up_to(spec, padding_values)
    vectors, targets = zip(*map(_shape_vector, shapes), strict=True)
    for leaf, target in zip(leaves, targets, strict=True):
        if not _can_hold(target, leaf.shape):
            raise ValueError(f"Shape {leaf.shape} cannot be padded to {target}.")
    size, drops = as_count(batch_size), convert(drop_remainder, dtypes.bool)
    padded = [TensorSpec(target, leaf.dtype) for leaf, target in zip(leaves, targets, strict=True)]
    spec = structure.batched(nest.pack_sequence_as(spec, padded), static_size(size, drops))
    paddings = list(map(_padding, values, leaves))
    return self._then(batching.PaddedBatch, size, vectors, paddings, drops, spec=spec, name=name)


def _can_hold(target: TensorShape, shape: TensorShape) -> bool:
    if target.rank is None or shape.rank is None:
        return True
    pairs = zip(target, shape, strict=False)
    return target.rank == shape.rank and all(a is None or b is None or a >= b for a, b in pairs)


def ragged_batch(
    self: _dataset.DatasetV2,
    batch_size: Any,
    drop_remainder: Any = False,
    row_splits_dtype: Any = dtypes.int64,
    name: str | None = None,
) -> _dataset.DatasetV2:
    """Like `batch`, but components whose shapes are partly open become ragged."""

    def ragged_spec(leaf: Any) -> Any:
        if not isinstance(leaf, TensorSpec) or not leaf.shape or leaf.shape.is_fully_defined():
            return leaf
        rank = max(axis for axis, size in enumerate(leaf.shape) if size is None)
        return RaggedTensorSpec(leaf.shape, leaf.dtype, rank, row_splits_dtype)

    def as_ragged(leaf: Any, value: Any) -> Any:
        if isinstance(value, Tensor) and isinstance(leaf, RaggedTensorSpec) and leaf.ragged_rank:
            options = {"ragged_rank": leaf.ragged_rank, "row_splits_dtype": row_splits_dtype}
            return RaggedTensor.from_tensor(value, **options)
        return value

    def encoded(element: Any) -> list[Tensor]:
        return structure.encode(spec, nest.map_structure(as_ragged, spec, element))

    spec = nest.map_structure(ragged_spec, self.element_spec)
    ragged = self._mapped(Traced(flat_graph("ragged_batch", encoded, self.element_spec), spec))
    return ragged.batch(batch_size, drop_remainder, name=name)


def sparse_batch(
    self: _dataset.DatasetV2, batch_size: Any, row_shape: Any, name: str | None = None
) -> _dataset.DatasetV2:
    """Batches dense tensors of different shapes, each within `row_shape`, as a sparse one."""
    if not isinstance(self.element_spec, TensorSpec):
        raise TypeError(f"sparse_batch needs single tensors, not {self.element_spec}.")
    vector, shape = _shape_vector(row_shape)
    spec = SparseTensorSpec(TensorShape([None]) + shape, self.element_spec.dtype)
    return self._then(batching.SparseBatch, as_count(batch_size), vector, spec=spec, name=name)


def _by_rows(dataset: _dataset.DatasetV2) -> _dataset.DatasetV2:
    """The same elements, encoded so that the rows of each lie along a first axis."""
    spec = dataset.element_spec
    if all(isinstance(leaf, TensorSpec) for leaf in nest.flatten(spec)):
        return dataset
    graph = flat_graph("by_rows", lambda element: structure.encode(spec, element, True), spec)
    return dataset._mapped(Traced(graph, spec))


def unbatch(self: _dataset.DatasetV2, name: str | None = None) -> _dataset.DatasetV2:
    """The rows of each element, one after another."""
    spec = structure.unbatched(self.element_spec)
    return _by_rows(self)._then(batching.Unbatch, spec=spec, name=name)


def rebatch(
    self: _dataset.DatasetV2, batch_size: Any, drop_remainder: Any = False, name: str | None = None
) -> _dataset.DatasetV2:
    """The rows of these batches in batches of another size, or of several sizes in turn."""
    sizes, drops = as_count(batch_size), convert(drop_remainder, dtypes.bool)
    size = static_size(sizes, drops)
    if size is None and (even := static_size(sizes, convert(True))):
        given = {
            leaf.shape[0] for leaf in structure.flat_specs(self.element_spec) if leaf.shape.rank
        }
        size = even if given and all(n is not None and n % even == 0 for n in given) else None
    spec = structure.batched(structure.unbatched(self.element_spec), size)
    return _by_rows(self)._then(batching.Rebatch, sizes, drops, spec=spec, name=name)
