"""RowPartition: how a sequence of values is cut into rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.composites.checks import require, static_int
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import DType, as_dtype
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.core.type_spec import CompositeTensor, TensorSpec, TypeSpec
from headrace.ops import creation, cumulative, elementwise, gather, movement, scatter, sorting
from headrace.ops.elementwise import equal
from headrace.ops.sizes import size_along


def count_of(x: Tensor, dtype: DType = dtypes.int64, axis: int = 0) -> Tensor:
    """The size of an axis as a scalar, which is a constant if the size is static."""
    return as_index(size_along(x, axis), dtype)


def as_index(value: Any, dtype: DType) -> Tensor:
    return elementwise.cast_to(convert(value, hint=dtype), dtype)


def arange(count: Tensor) -> Tensor:
    return creation.range_(0, count, 1)


def pick(x: Tensor, indices: Any) -> Tensor:
    return gather.gather(x, indices, 0)


def _indices(value: Any, what: str, rank: int, dtype: Any, hint: Any = None) -> Tensor:
    if dtype is None and isinstance(value, np.ndarray) and value.dtype == np.int32:
        hint = dtypes.int32
    tensor = convert(value, dtype and as_dtype(dtype), as_dtype(hint or dtypes.int64))
    if tensor.dtype not in dtypes.INDEX:
        raise ValueError(f"{what} must be int32 or int64, not {tensor.dtype.name}.")
    if tensor.shape.rank not in (rank, None):
        raise ValueError(f"{what} must have rank {rank}, but has shape {tensor.shape}.")
    if tensor.shape.rank is None:
        return movement.ensure_shape(tensor, shape=TensorShape([None] * rank))
    return tensor


def _require_sorted(vector: Tensor, what: str) -> None:
    require(vector[1:] >= vector[:-1], f"{what} must be sorted, but is", vector)
    require(vector[:1] >= 0, f"{what} cannot be negative, but is", vector)


class RowPartition(CompositeTensor):
    """Cuts a sequence into consecutive rows. Make one with a `from_...` method.

    Other forms than the splits are kept only if they were given: one that was computed later
    might belong to a graph that the partition outlives.
    """

    def __init__(
        self,
        row_splits: Tensor,
        row_lengths: Tensor | None = None,
        value_rowids: Tensor | None = None,
        nrows: Tensor | None = None,
        uniform_row_length: Tensor | None = None,
        nvals: Tensor | None = None,
        internal: bool = False,
    ) -> None:
        if not internal:
            raise ValueError("Make a RowPartition with a method such as from_row_splits.")
        self._row_splits, self._row_lengths = row_splits, row_lengths
        self._value_rowids, self._nrows = value_rowids, nrows
        self._uniform_row_length, self._nvals = uniform_row_length, nvals

    @classmethod
    def from_row_splits(
        cls, row_splits: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        """Row i reaches from `row_splits[i]` up to `row_splits[i + 1]`."""
        splits = _indices(row_splits, "row_splits", 1, dtype, dtype_hint)
        if splits.shape[0] == 0:
            raise ValueError("row_splits cannot be empty: for no rows, it is [0].")
        if validate:
            require(equal(splits[0], 0), "row_splits must start with 0, but is", splits)
            _require_sorted(splits, "row_splits")
        return cls(splits, internal=True)

    @classmethod
    def from_row_lengths(
        cls, row_lengths: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        """Row i has `row_lengths[i]` values."""
        lengths = _indices(row_lengths, "row_lengths", 1, dtype, dtype_hint)
        if validate:
            require(lengths >= 0, "row_lengths cannot be negative, but is", lengths)
        return cls(movement.concat([[0], cumulative.cumsum(lengths, 0)], 0), lengths, internal=True)

    @classmethod
    def from_row_limits(
        cls, row_limits: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        """Row i ends before `row_limits[i]`."""
        limits = _indices(row_limits, "row_limits", 1, dtype, dtype_hint)
        return cls.from_row_splits(movement.concat([[0], limits], 0), validate)

    @classmethod
    def from_row_starts(
        cls,
        row_starts: Any,
        nvals: Any,
        validate: bool = True,
        dtype: Any = None,
        dtype_hint: Any = None,
    ) -> RowPartition:
        """Row i starts at `row_starts[i]`, and the last row ends at `nvals`."""
        starts = _indices(row_starts, "row_starts", 1, dtype, dtype_hint)
        end = as_index(nvals, starts.dtype)[None]
        return cls.from_row_splits(movement.concat([starts, end], 0), validate)

    @classmethod
    def from_value_rowids(
        cls,
        value_rowids: Any,
        nrows: Any = None,
        validate: bool = True,
        dtype: Any = None,
        dtype_hint: Any = None,
    ) -> RowPartition:
        """Value j is in row `value_rowids[j]`. `nrows` allows for empty rows at the end."""
        ids = _indices(value_rowids, "value_rowids", 1, dtype, dtype_hint)
        needed = movement.concat([[-1], ids], 0)[-1] + 1
        count = needed if nrows is None else _indices(nrows, "nrows", 0, ids.dtype)
        given = None if nrows is None else static_int(count)
        if given is not None and given < max(static_int(needed) or 0, 0):
            raise ValueError(f"nrows is {given}, which is too few rows for these value_rowids.")
        if validate:
            _require_sorted(ids, "value_rowids")
            require(needed <= count, "nrows is too few rows for these value_rowids:", count, ids)
        lengths = scatter.unsorted_segment_sum(creation.ones_like(ids), ids, count)
        splits = cls.from_row_lengths(lengths, validate=False).row_splits()
        return cls(splits, lengths, ids, count, internal=True)

    @classmethod
    def from_uniform_row_length(
        cls,
        uniform_row_length: Any,
        nvals: Any = None,
        nrows: Any = None,
        validate: bool = True,
        dtype: Any = None,
        dtype_hint: Any = None,
    ) -> RowPartition:
        """Every row has the same length. At least one of `nvals` and `nrows` is needed."""
        if nvals is None and nrows is None:
            raise ValueError("A uniform partition needs nvals or nrows.")
        length = _indices(uniform_row_length, "uniform_row_length", 0, dtype, dtype_hint)
        if validate and (static := static_int(length)) is not None and static < 0:
            raise ValueError(f"uniform_row_length cannot be negative, but is {static}.")
        if nrows is None:
            nrows = as_index(nvals, length.dtype) // elementwise.maximum(length, 1)
        count = as_index(nrows, length.dtype)
        total = count * length
        if validate:
            require(length >= 0, "uniform_row_length cannot be negative, but is", length)
        if validate and nvals is not None:
            fits = equal(total, as_index(nvals, length.dtype))
            if static_int(fits) == 0:
                raise ValueError(f"{static_int(nvals)} values do not make rows of length {static}.")
            require(fits, "The values do not make whole rows of length", length)
        splits = arange(count + 1) * length
        return cls(splits, nrows=count, uniform_row_length=length, nvals=total, internal=True)

    @property
    def dtype(self) -> DType:
        """int32 or int64."""
        return self._row_splits.dtype

    def row_splits(self) -> Tensor:
        """Where each row starts, and then where the last one ends."""
        return self._row_splits

    def row_starts(self) -> Tensor:
        """Where each row starts."""
        return self._row_splits[:-1]

    def row_limits(self) -> Tensor:
        """Where each row ends."""
        return self._row_splits[1:]

    def row_lengths(self) -> Tensor:
        """How many values each row has."""
        if self._row_lengths is None:
            return self.row_limits() - self.row_starts()
        return self._row_lengths

    def value_rowids(self) -> Tensor:
        """The row of each value."""
        if self._value_rowids is not None:
            return self._value_rowids
        places = arange(self.nvals())
        if self._uniform_row_length is not None:
            return places // elementwise.maximum(self._uniform_row_length, 1)
        return sorting.upper_bound(self.row_limits()[None], places[None], out_type=self.dtype)[0]

    def offsets_in_rows(self) -> Tensor:
        """The position of each value within its row."""
        return arange(self.nvals()) - self.spread(self.row_starts())

    def spread(self, per_row: Tensor) -> Tensor:
        """For each value, the entry of its row."""
        return pick(per_row, self.value_rowids())

    def ranges(self, starts: Tensor) -> Tensor:
        """Consecutive integers in each row, from that row's entry of `starts`."""
        return arange(self.nvals()) + self.spread(starts - self.row_starts())

    def nrows(self) -> Tensor:
        """The number of rows."""
        return count_of(self._row_splits, self.dtype) - 1 if self._nrows is None else self._nrows

    def nvals(self) -> Tensor:
        """The number of values."""
        return self._row_splits[-1] if self._nvals is None else self._nvals

    def uniform_row_length(self) -> Tensor | None:
        """The length that all rows were declared to have, or None."""
        return self._uniform_row_length

    def is_uniform(self) -> bool:
        """Whether all rows were declared to have one length."""
        return self._uniform_row_length is not None

    @property
    def static_nrows(self) -> int | None:
        """The number of rows, if it is known."""
        splits = self._row_splits.shape[0]
        return static_int(self._nrows) if splits is None else splits - 1

    @property
    def static_nvals(self) -> int | None:
        """The number of values, if a form that shows it was given."""
        if self._value_rowids is not None:
            return self._value_rowids.shape[0]
        return static_int(self._nvals)

    @property
    def static_uniform_row_length(self) -> int | None:
        """The uniform length, if there is one and it is known."""
        return static_int(self._uniform_row_length)

    def with_dtype(self, dtype: Any) -> RowPartition:
        """The same partition in int32 or int64."""
        if (dtype := as_dtype(dtype)) not in dtypes.INDEX:
            raise ValueError(f"A partition is int32 or int64, not {dtype.name}.")
        if dtype is self.dtype:
            return self
        rows = self._row_splits, self._row_lengths, self._value_rowids, self._nrows
        forms: Any = (*rows, self._uniform_row_length, self._nvals)
        cast: Any = [None if form is None else elementwise.cast_to(form, dtype) for form in forms]
        return RowPartition(*cast, internal=True)  # type: ignore[misc]

    def of_length(self, length: Any) -> RowPartition:
        """The same partition, declared uniform unless the length is None."""
        if length is None:
            return self
        uniform = as_index(length, self.dtype)
        return RowPartition(self._row_splits, uniform_row_length=uniform, internal=True)

    def as_ragged(self) -> RowPartition:
        """The same partition, no longer declared uniform."""
        return RowPartition(self._row_splits, internal=True) if self.is_uniform() else self

    def require_same(self, other: RowPartition) -> None:
        """Checks that two partitions have the same rows."""
        mine, theirs = self._row_splits, other._row_splits
        if mine is not theirs:
            message = "Ragged tensors must have the same rows here, but their splits are"
            require(equal(count_of(mine), count_of(theirs)), message, mine, theirs)
            require(equal(mine, elementwise.cast_to(theirs, mine.dtype)), message, mine, theirs)

    @property
    def _type_spec(self) -> RowPartitionSpec:
        return RowPartitionSpec(self.static_nrows, self.static_uniform_row_length, self.dtype)

    def __repr__(self) -> str:
        if self._uniform_row_length is None:
            return f"tf.RowPartition(row_splits={_shown(self._row_splits)})"
        length = _shown(self._uniform_row_length)
        return f"tf.RowPartition(nrows={_shown(self.nrows())}, uniform_row_length={length})"


def _shown(tensor: Tensor) -> str:
    return str(tensor if tensor.spec.constant is None else tensor.spec.constant)


def of_lengths(lengths: Tensor) -> RowPartition:
    """For lengths that are known to be valid."""
    return RowPartition.from_row_lengths(lengths, validate=False)


def uniform(nrows: Any, length: Any, dtype: DType) -> RowPartition:
    """For sizes that are known to be valid."""
    return RowPartition.from_uniform_row_length(as_index(length, dtype), None, nrows, False)


class RowPartitionSpec(TypeSpec):
    """Describes partitions. Sizes are None where they are not fixed."""

    def __init__(
        self, nrows: Any = None, uniform_row_length: Any = None, dtype: Any = dtypes.int64
    ) -> None:
        self._sizes, self._dtype = TensorShape([nrows, uniform_row_length]), as_dtype(dtype)

    @property
    def value_type(self) -> type:
        return RowPartition

    def _serialize(self) -> tuple[Any, ...]:
        return self._sizes, self._dtype

    @classmethod
    def _deserialize(cls, serialization: Any) -> RowPartitionSpec:
        (nrows, length), dtype = serialization
        return cls(nrows, length, dtype)

    @property
    def _component_specs(self) -> TensorSpec:
        nrows = self._sizes[0]
        return TensorSpec([None if nrows is None else nrows + 1], self._dtype)

    def _to_components(self, value: RowPartition) -> Tensor:
        return value.row_splits()

    def _from_components(self, components: Tensor) -> RowPartition:
        return RowPartition(components, internal=True).of_length(self._sizes[1])
