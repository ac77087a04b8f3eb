"""RaggedTensor and its spec."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace.composites.checks import require, scoped, static_int
from headrace.composites.ragged import lists, ops
from headrace.composites.ragged.layers import Layers, common_dtype, from_dense, to_dense
from headrace.composites.ragged.partition import RowPartition
from headrace.composites.sparse import SparseTensor
from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import InvalidArgumentError, OperatorNotAllowedInGraphError
from headrace.core.operators import Operators
from headrace.core.overloading import load_built_in
from headrace.core.shapes import TensorShape
from headrace.core.spec import Array
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.type_spec import CompositeTensor, TensorSpec, TypeSpec
from headrace.ops import gather, movement
from headrace.ops.elementwise import equal
from headrace.ops.sizes import static_rank


class RaggedTensor(Operators, CompositeTensor):
    """A tensor whose rows differ in length: values, and a partition that cuts them into rows.

    The values may be ragged in turn. Make one with `tf.ragged.constant` or a `from_...` method.
    """

    is_tensor_like = True

    def __init__(self, values: Any, row_partition: RowPartition, internal: bool = False) -> None:
        if not internal:
            raise ValueError("Make a RaggedTensor with a method such as from_row_lengths.")
        load_built_in()
        self._values, self._row_partition = values, row_partition

    @classmethod
    def _from_row_partition(
        cls, values: Any, row_partition: RowPartition, validate: bool = True
    ) -> RaggedTensor:
        values = as_ragged_or_dense(values)
        values.shape.with_rank_at_least(1)
        inner, dtype = layers_of(values), row_partition.dtype
        common_dtype([inner, Layers((row_partition,), inner.flat)])
        if validate:
            if not values.shape[:1].is_compatible_with([row_partition.static_nvals]):
                raise ValueError(
                    f"The rows hold {row_partition.static_nvals} values, not {values.shape[0]}."
                )
            needed, given = row_partition.nvals(), inner.nrows(dtype)
            message = "The rows hold one number of values, and another was given:"
            require(equal(needed, given), message, needed, given)
        return cls(values, row_partition, internal=True)

    @classmethod
    def _from(cls, factory: Any, values: Any, *rows: Any, validate: bool) -> RaggedTensor:
        if not isinstance(validate, bool):
            raise TypeError(f"validate must be True or False, not {validate!r}.")
        hint = values._row_partition.dtype if isinstance(values, RaggedTensor) else None
        partition = factory(*rows, validate=validate, dtype_hint=hint)
        return cls._from_row_partition(values, partition, validate)

    @classmethod
    @scoped
    def from_row_splits(
        cls, values: Any, row_splits: Any, name: str | None = None, validate: bool = True
    ) -> RaggedTensor:
        """Row i is `values[row_splits[i]:row_splits[i + 1]]`."""
        return cls._from(RowPartition.from_row_splits, values, row_splits, validate=validate)

    @classmethod
    @scoped
    def from_row_lengths(
        cls, values: Any, row_lengths: Any, name: str | None = None, validate: bool = True
    ) -> RaggedTensor:
        """Row i has the next `row_lengths[i]` values."""
        return cls._from(RowPartition.from_row_lengths, values, row_lengths, validate=validate)

    @classmethod
    @scoped
    def from_row_limits(
        cls, values: Any, row_limits: Any, name: str | None = None, validate: bool = True
    ) -> RaggedTensor:
        """Row i ends before `values[row_limits[i]]`."""
        return cls._from(RowPartition.from_row_limits, values, row_limits, validate=validate)

    @classmethod
    @scoped
    def from_row_starts(
        cls, values: Any, row_starts: Any, name: str | None = None, validate: bool = True
    ) -> RaggedTensor:
        """Row i starts with `values[row_starts[i]]`."""
        values = as_ragged_or_dense(values)
        count = layers_of(values).nrows(dtypes.int64)
        return cls._from(RowPartition.from_row_starts, values, row_starts, count, validate=validate)

    @classmethod
    @scoped
    def from_value_rowids(
        cls,
        values: Any,
        value_rowids: Any,
        nrows: Any = None,
        name: str | None = None,
        validate: bool = True,
    ) -> RaggedTensor:
        """Value j is in row `value_rowids[j]`. `nrows` allows for empty rows at the end."""
        factory = RowPartition.from_value_rowids
        return cls._from(factory, values, value_rowids, nrows, validate=validate)

    @classmethod
    @scoped
    def from_uniform_row_length(
        cls,
        values: Any,
        uniform_row_length: Any,
        nrows: Any = None,
        validate: bool = True,
        name: str | None = None,
    ) -> RaggedTensor:
        """Every row has the same length, so the new axis has a size although others may not."""
        values, factory = as_ragged_or_dense(values), RowPartition.from_uniform_row_length
        count = layers_of(values).nrows(dtypes.int64)
        return cls._from(factory, values, uniform_row_length, count, nrows, validate=validate)

    @classmethod
    @scoped
    def from_nested_row_splits(
        cls,
        flat_values: Any,
        nested_row_splits: Any,
        name: str | None = None,
        validate: bool = True,
    ) -> Any:
        """`from_row_splits` for several axes, of which the outermost is listed first."""
        for splits in _innermost_first(nested_row_splits, "nested_row_splits"):
            flat_values = cls.from_row_splits(flat_values, splits, validate=validate)
        return flat_values

    @classmethod
    @scoped
    def from_nested_row_lengths(
        cls,
        flat_values: Any,
        nested_row_lengths: Any,
        name: str | None = None,
        validate: bool = True,
    ) -> Any:
        """`from_row_lengths` for several axes, of which the outermost is listed first."""
        for lengths in _innermost_first(nested_row_lengths, "nested_row_lengths"):
            flat_values = cls.from_row_lengths(flat_values, lengths, validate=validate)
        return flat_values

    @classmethod
    @scoped
    def from_nested_value_rowids(
        cls,
        flat_values: Any,
        nested_value_rowids: Any,
        nested_nrows: Any = None,
        name: str | None = None,
        validate: bool = True,
    ) -> Any:
        """`from_value_rowids` for several axes, of which the outermost is listed first."""
        levels = _innermost_first(nested_value_rowids, "nested_value_rowids")
        counts = [None] * len(levels) if nested_nrows is None else nested_nrows
        for ids, count in zip(levels, _innermost_first(counts, "nested_nrows"), strict=True):
            flat_values = cls.from_value_rowids(flat_values, ids, count, validate=validate)
        return flat_values

    @classmethod
    @scoped
    def from_tensor(
        cls,
        tensor: Any,
        lengths: Any = None,
        padding: Any = None,
        ragged_rank: int = 1,
        name: str | None = None,
        row_splits_dtype: Any = dtypes.int64,
    ) -> RaggedTensor:
        """The rows of a dense tensor: whole, cut to `lengths`, or without trailing `padding`."""
        dtype = as_dtype(row_splits_dtype)
        return assemble(*from_dense(convert(tensor), lengths, padding, ragged_rank, dtype))

    @classmethod
    @scoped
    def from_sparse(
        cls, st_input: Any, name: str | None = None, row_splits_dtype: Any = dtypes.int64
    ) -> RaggedTensor:
        """From a sparse matrix in which the values of each row are flush with its start."""
        sparse, dtype = SparseTensor.from_value(st_input), as_dtype(row_splits_dtype)
        if sparse.shape.rank not in (2, None):
            raise ValueError(f"from_sparse needs a matrix, not shape {sparse.shape}.")
        ids, count = sparse.indices[:, 0], sparse.dense_shape[0]
        partition = RowPartition.from_value_rowids(ids, count)
        flush = equal(sparse.indices[:, 1], partition.offsets_in_rows())
        require(flush, "from_sparse needs rows without gaps, but has indices", sparse.indices)
        return assemble([partition.with_dtype(dtype)], sparse.values)

    values = property(operator.attrgetter("_values"), doc="All rows, joined end to end.")
    dtype = property(operator.attrgetter("_values.dtype"), doc="The type of the elements.")

    @property
    def flat_values(self) -> Tensor:
        """The values with every ragged axis joined."""
        return self._layers.flat

    @property
    def _layers(self) -> Layers:
        partitions, flat = layers_of(self._values)
        return Layers((self._row_partition, *partitions), flat)

    @property
    def _nested_row_partitions(self) -> tuple[RowPartition, ...]:
        return self._layers.partitions

    @property
    def shape(self) -> TensorShape:
        """The static shape, with None for each ragged axis."""
        partition = self._row_partition
        outer = partition.static_nrows, partition.static_uniform_row_length
        return TensorShape.of(outer) + self._values.shape[1:]

    def get_shape(self) -> TensorShape:
        """The same as `shape`."""
        return self.shape

    @property
    def ragged_rank(self) -> int:
        """How many axes are held as partitions."""
        return len(self._nested_row_partitions)

    @property
    def row_splits(self) -> Tensor:
        """Where each row starts in `values`, and then where the last one ends."""
        return self._row_partition.row_splits()

    @property
    def nested_row_splits(self) -> tuple[Tensor, ...]:
        """The `row_splits` of each ragged axis, outermost first."""
        return tuple(partition.row_splits() for partition in self._nested_row_partitions)

    @property
    def uniform_row_length(self) -> Tensor | None:
        """The length that all rows were declared to have, or None."""
        return self._row_partition.uniform_row_length()

    @scoped
    def value_rowids(self, name: str | None = None) -> Tensor:
        """The row of each of the `values`."""
        return self._row_partition.value_rowids()

    @scoped
    def nested_value_rowids(self, name: str | None = None) -> tuple[Tensor, ...]:
        """The `value_rowids` of each ragged axis, outermost first."""
        return tuple(partition.value_rowids() for partition in self._nested_row_partitions)

    @scoped
    def nrows(self, out_type: Any = None, name: str | None = None) -> Tensor:
        """The number of rows."""
        return self._layers.nrows(as_dtype(out_type or self._row_partition.dtype))

    @scoped
    def row_starts(self, name: str | None = None) -> Tensor:
        """Where each row starts in `values`."""
        return self._row_partition.row_starts()

    @scoped
    def row_limits(self, name: str | None = None) -> Tensor:
        """Where each row ends in `values`."""
        return self._row_partition.row_limits()

    @scoped
    def row_lengths(self, axis: int = 1, name: str | None = None) -> Any:
        """The length of each row along an axis, in the shape of the axes before it."""
        if (axis := positive_axis(axis, self.shape.rank)) == 0:
            return self.nrows()
        partitions = self._layers.deepened(axis, self._row_partition.dtype).partitions
        if axis > self.ragged_rank + 1:
            outer, flat = self._layers
            dims = movement.shape(flat, out_type=outer[0].dtype)
            inner = axis - len(outer)
            return assemble(outer, movement.broadcast_to(dims[inner], dims[:inner]))
        return assemble(partitions[: axis - 1], partitions[axis - 1].row_lengths())

    @scoped
    def nested_row_lengths(self, name: str | None = None) -> tuple[Tensor, ...]:
        """The lengths of the rows of each ragged axis, outermost first."""
        return tuple(partition.row_lengths() for partition in self._nested_row_partitions)

    def bounding_shape(
        self, axis: Any = None, name: str | None = None, out_type: Any = None
    ) -> Any:
        """The shape of the smallest dense tensor that holds this one, or some of its sizes."""
        bounds = self._layers.bounds(as_dtype(out_type or self._row_partition.dtype))
        if isinstance(axis, int):
            return bounds[axis]
        shape = movement.pack(bounds, name=name)
        return shape if axis is None else gather.gather(shape, axis, 0)

    def with_values(self, new_values: Any) -> RaggedTensor:
        """The same rows, cut from other values."""
        new_values = as_ragged_or_dense(new_values)
        self._values.shape[:1].assert_is_compatible_with(new_values.shape[:1])
        return self._from_row_partition(new_values, self._row_partition, validate=False)

    def with_flat_values(self, new_values: Any) -> RaggedTensor:
        """The same ragged axes around other flat values."""
        if isinstance(self._values, RaggedTensor):
            new_values = self._values.with_flat_values(new_values)
        return self.with_values(new_values)

    def with_row_splits_dtype(self, dtype: Any) -> RaggedTensor:
        """The same tensor, with its partitions in int32 or int64."""
        return assemble(*self._layers.deepened(0, as_dtype(dtype)))

    def merge_dims(self, outer_axis: int, inner_axis: int) -> Any:
        """Joins the axes from `outer_axis` to `inner_axis` into one."""
        outer, inner = (positive_axis(axis, self.shape.rank) for axis in (outer_axis, inner_axis))
        if outer > inner:
            raise ValueError(f"outer_axis {outer_axis} comes after inner_axis {inner_axis}.")
        return assemble(*self._layers.merged(outer, inner))

    @scoped
    def to_tensor(
        self, default_value: Any = None, name: str | None = None, shape: Any = None
    ) -> Tensor:
        """Pads the rows with `default_value`. Sizes in `shape` that are not None pad or cut."""
        return to_dense(self._layers, default_value, shape)

    @scoped
    def to_sparse(self, name: str | None = None) -> SparseTensor:
        """The same elements as a SparseTensor of the bounding shape."""
        return SparseTensor(*ops.ragged_tensor_to_sparse(self.nested_row_splits, self.flat_values))

    def _arrays(self) -> tuple[list[Array], Array]:
        parts: list[Any] = [*self.nested_row_splits, self.flat_values]
        if not all(isinstance(part, EagerTensor) for part in parts):
            raise ValueError("A RaggedTensor of a graph has no value until the graph runs.")
        *splits, flat = (part.numpy() for part in parts)
        return splits, flat

    def to_list(self) -> list[Any]:
        """The value as nested Python lists."""
        return lists.to_lists(*self._arrays())

    def numpy(self) -> Array:
        """The value as an array, which holds arrays along each axis whose rows are uneven."""
        return lists.to_array(*self._arrays())

    def consumers(self) -> list[Any]:
        """The operations that use any of the parts."""
        parts = nest.flatten(self, expand_composites=True)
        return list(dict.fromkeys(user for part in parts for user in part.consumers()))

    @property
    def _type_spec(self) -> RaggedTensorSpec:
        return RaggedTensorSpec.from_value(self)

    def _shape_invariant_to_type_spec(self, shape: TensorShape) -> RaggedTensorSpec:
        return RaggedTensorSpec(shape, self.dtype, self.ragged_rank, self.row_splits.dtype)

    def __getitem__(self, key: Any) -> Any:
        from headrace.composites.ragged.indexing import getitem

        return getitem(self, list(key) if isinstance(key, tuple | list) else [key])

    def __iter__(self) -> Iterator[Any]:
        if (count := self._row_partition.static_nrows) is None:
            raise OperatorNotAllowedInGraphError(
                "Python cannot iterate over a RaggedTensor whose number of rows is not known yet."
            )
        return (self[row] for row in range(count))

    def __eq__(self, other: object) -> Any:
        return self._compare(super().__eq__, other, if_unlike=False)

    def __ne__(self, other: object) -> Any:
        return self._compare(super().__ne__, other, if_unlike=True)

    def _compare(self, operation: Callable[[Any], Any], other: object, if_unlike: bool) -> Any:
        if self._is_feed_key:
            return (self is other) != if_unlike
        try:
            return operation(other)
        except InvalidArgumentError:
            return if_unlike

    @property
    def _is_feed_key(self) -> bool:
        """Outside functions, the tensors of a graph compare by identity."""
        graph = getattr(self.row_splits, "graph", None)
        return graph is not None and not graph.compares_elements

    def __hash__(self) -> int:
        if self._is_feed_key:
            return id(self)
        raise TypeError("A RaggedTensor is unhashable, because == compares its elements.")

    def __bool__(self) -> bool:
        raise TypeError("A RaggedTensor is not true or false. Use tf.reduce_all or tf.reduce_any.")

    def __repr__(self) -> str:
        if isinstance(self.flat_values, EagerTensor) and isinstance(self.row_splits, EagerTensor):
            return f"<tf.RaggedTensor {lists.summary(self.numpy())}>"
        return f"tf.RaggedTensor(values={self._values}, row_splits={self.row_splits})"


def _innermost_first(levels: Any, what: str) -> list[Any]:
    if not isinstance(levels, list | tuple):
        raise TypeError(f"{what} must be a list, with an item for each ragged axis.")
    return list(reversed(levels))


def positive_axis(axis: Any, rank: int | None) -> int:
    """An axis, which must be static, counted from the front."""
    if (found := static_int(axis) if isinstance(axis, Tensor) else operator.index(axis)) is None:
        raise ValueError("An axis of a ragged or sparse tensor must be known while tracing.")
    if rank is None and found >= 0:
        return found
    if rank is None or not -rank <= found < rank:
        raise ValueError(f"A tensor of rank {rank} has no axis {found}.")
    return found % rank


def layers_of(x: Any) -> Layers:
    """Of a ragged or dense tensor."""
    return x._layers if isinstance(x, RaggedTensor) else Layers((), x)


def rank_of(x: Any) -> int:
    """Of a ragged or dense tensor. It must be static."""
    partitions, flat = layers_of(x)
    return len(partitions) + static_rank(flat)


def rows_of(x: Any, dtype: DType) -> tuple[RowPartition, Any]:
    """The outermost partition of a ragged or dense tensor, and the values that it cuts."""
    x.shape.with_rank_at_least(2)
    (outer, *inner), flat = layers_of(x).deepened(1, dtype)
    return outer, assemble(inner, flat)


def assemble(partitions: Sequence[RowPartition], values: Any) -> Any:
    """Cuts values, unchecked, by partitions that are listed outermost first."""
    for partition in reversed(partitions):
        values = RaggedTensor(values, partition, internal=True)
    return values


def as_ragged_or_dense(value: Any, dtype: DType | None = None, hint: DType | None = None) -> Any:
    """Like `convert`, but a ragged tensor stays as it is."""
    if not isinstance(value, RaggedTensor):
        return convert(value, dtype, hint)
    convert(value.flat_values, dtype)
    return value


class RaggedTensorSpec(TypeSpec):
    """Describes ragged tensors. With `ragged_rank` 0, it describes the dense rows of one."""

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = dtypes.float32,
        ragged_rank: int | None = None,
        row_splits_dtype: Any = dtypes.int64,
        flat_values_spec: Any = None,
    ) -> None:
        if flat_values_spec is not None:
            raise NotImplementedError("RaggedTensorSpec(flat_values_spec=) is not implemented.")
        self._shape, self._dtype = TensorShape(shape), as_dtype(dtype)
        rank = self._shape.rank
        if ragged_rank is None:
            if rank is None:
                raise ValueError("A RaggedTensorSpec needs a ragged_rank, or a shape with a rank.")
            ragged_rank = rank - 1
        if not isinstance(ragged_rank, int):
            raise TypeError(f"ragged_rank must be an integer, not {ragged_rank!r}.")
        if rank is not None and ragged_rank >= rank:
            raise ValueError(f"The shape {self._shape} cannot have ragged_rank {ragged_rank}.")
        self._ragged_rank, self._row_splits_dtype = ragged_rank, as_dtype(row_splits_dtype)

    shape = property(operator.attrgetter("_shape"), doc="The sizes, as far as they are fixed.")
    dtype = property(operator.attrgetter("_dtype"), doc="The type of the elements.")
    ragged_rank = property(operator.attrgetter("_ragged_rank"), doc="The number of partitions.")
    row_splits_dtype = property(operator.attrgetter("_row_splits_dtype"), doc="int32 or int64.")
    flat_values_spec = None

    @classmethod
    def from_value(cls, value: RaggedTensor) -> RaggedTensorSpec:
        """The spec of a ragged tensor."""
        return cls(value.shape, value.dtype, value.ragged_rank, value.row_splits.dtype)

    @property
    def value_type(self) -> type:
        return RaggedTensor if self._ragged_rank > 0 else Tensor

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        """Whether some value could fit both this spec and the other, or the given value's."""
        if self._ragged_rank == 0 and isinstance(spec_or_value, Tensor | TensorSpec):
            return TensorSpec(self._shape, self._dtype).is_compatible_with(spec_or_value)
        return super().is_compatible_with(spec_or_value)

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self._dtype, self._ragged_rank, self._row_splits_dtype

    @property
    def _component_specs(self) -> list[TensorSpec]:
        if self._ragged_rank <= 0:
            return [TensorSpec(self._shape, self._dtype)]
        flat = TensorShape([None]) + self._shape[self._ragged_rank + 1 :]
        nrows = self._shape[0]
        counts = [None if nrows is None else nrows + 1, *[None] * (self._ragged_rank - 1)]
        splits = (TensorSpec([count], self._row_splits_dtype) for count in counts)
        return [TensorSpec(flat, self._dtype), *splits]

    def _to_components(self, value: Any) -> list[Tensor]:
        partitions, flat = layers_of(value)
        return [flat, *(partition.row_splits() for partition in partitions)]

    def _from_components(self, components: Sequence[Any]) -> Any:
        flat, *splits = components
        if not all(isinstance(part, Tensor) for part in components):
            return lists.nested_value(flat, splits)
        partitions = [
            RowPartition(level, internal=True).of_length(self._shape[axis])
            for axis, level in enumerate(splits, 1)
        ]
        return assemble(partitions, flat)

    def _batch(self, batch_size: int | None) -> RaggedTensorSpec:
        shape = TensorShape([batch_size]) + self._shape
        return RaggedTensorSpec(shape, self._dtype, self._ragged_rank + 1, self._row_splits_dtype)

    def _unbatch(self) -> RaggedTensorSpec:
        shape = self._shape[1:]
        return RaggedTensorSpec(shape, self._dtype, self._ragged_rank - 1, self._row_splits_dtype)
