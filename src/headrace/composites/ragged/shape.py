"""DynamicRaggedShape: what `tf.shape` gives for a ragged tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.composites.checks import static_int
from headrace.composites.extension_type import ExtensionType
from headrace.composites.ragged.partition import RowPartition, as_index, uniform
from headrace.composites.ragged.tensor import as_ragged_or_dense, layers_of, positive_axis
from headrace.core import dtypes
from headrace.core.dtypes import DType, as_dtype
from headrace.core.tensor import Tensor
from headrace.ops import movement
from headrace.ops.sizes import shape_of


class DynamicRaggedShape(ExtensionType):
    """The row partitions of a tensor, outermost first, and the shape of its flat values."""

    row_partitions: tuple[RowPartition, ...]
    inner_shape: Tensor

    def __init__(
        self, row_partitions: Sequence[RowPartition], inner_shape: Any, dtype: Any = None
    ) -> None:
        dtype = as_dtype(dtype or (row_partitions[0].dtype if row_partitions else dtypes.int64))
        self.row_partitions = tuple(partition.with_dtype(dtype) for partition in row_partitions)
        self.inner_shape = as_index(inner_shape, dtype)

    @classmethod
    def from_tensor(cls, t: Any, dtype: Any = None) -> DynamicRaggedShape:
        """The shape of a ragged or dense tensor."""
        partitions, flat = layers_of(as_ragged_or_dense(t))
        return cls(partitions, shape_of(flat, dtypes.int64), dtype)

    @classmethod
    def from_row_partitions(cls, row_partitions: Any, dtype: Any = None) -> DynamicRaggedShape:
        """The shape whose axes are these partitions."""
        return cls(row_partitions, row_partitions[-1].nvals()[None], dtype)

    @classmethod
    def from_lengths(
        cls,
        lengths: Sequence[Any],
        num_row_partitions: int | None = None,
        dtype: Any = dtypes.int64,
    ) -> DynamicRaggedShape:
        """From an integer for each uniform axis, and a tuple of lengths for each ragged one."""
        ragged = [axis for axis, size in enumerate(lengths) if not isinstance(size, int)]
        depth = max(ragged, default=0) if num_row_partitions is None else num_row_partitions
        if 0 in ragged or not max(ragged, default=0) <= depth < max(len(lengths), 1):
            raise ValueError(f"The lengths {lengths} cannot have {depth} row partitions.")
        partitions, counts = [], list(lengths[:1])
        for size in lengths[1 : depth + 1]:
            if isinstance(size, int):
                partitions.append(uniform(counts[0], size, as_dtype(dtype)))
            elif len(size) == counts[0]:
                partitions.append(RowPartition.from_row_lengths(size, dtype=dtype))
            else:
                raise ValueError(f"There are {counts[0]} rows, but the lengths are {size}.")
            counts = [counts[0] * size if isinstance(size, int) else sum(size)]
        return cls(partitions, [*counts, *lengths[depth + 1 :]], dtype)

    @property
    def dtype(self) -> DType:
        """int32 or int64."""
        return self.inner_shape.dtype

    @property
    def num_row_partitions(self) -> int:
        """How many axes are held as partitions."""
        return len(self.row_partitions)

    @property
    def inner_rank(self) -> int | None:
        """The rank of the flat values, if it is known."""
        return self.inner_shape.shape[0]

    @property
    def rank(self) -> int | None:
        """The number of axes, if it is known."""
        return None if self.inner_rank is None else self.inner_rank + self.num_row_partitions

    def with_dtype(self, dtype: Any) -> DynamicRaggedShape:
        """The same shape in int32 or int64."""
        return DynamicRaggedShape(self.row_partitions, self.inner_shape, dtype)

    def is_uniform(self, axis: int) -> bool:
        """Whether an axis has one size."""
        axis = positive_axis(axis, self.rank)
        return not 0 < axis <= self.num_row_partitions or self.row_partitions[axis - 1].is_uniform()

    def static_lengths(self, ragged_lengths: bool = True) -> list[Any]:
        """For each axis its size, or its lengths as a tuple, or None where they are not known."""
        if self.rank is None:
            return [...]
        return [
            static_int(self[axis])
            if self.is_uniform(axis)
            else (
                self.row_partitions[axis - 1].row_lengths().spec.ints() if ragged_lengths else None
            )
            for axis in range(self.rank)
        ]

    def __getitem__(self, index: Any) -> Any:
        depth = self.num_row_partitions
        if isinstance(index, slice):
            return self._sliced(index)
        if self.rank is not None and not -self.rank <= index < self.rank:
            raise IndexError(f"A shape of rank {self.rank} has no axis {index}.")
        if not self.is_uniform(axis := positive_axis(index, self.rank)):
            raise ValueError(f"Axis {axis} is ragged, so it has no one size.")
        if axis > depth or not depth:
            return self.inner_shape[axis - depth]
        partition = self.row_partitions[max(axis - 1, 0)]
        return partition.uniform_row_length() if axis else partition.nrows()

    def _sliced(self, index: slice) -> DynamicRaggedShape:
        if index.step not in (None, 1) or self.rank is None:
            raise IndexError("A ragged shape is sliced without a step, and only if it has a rank.")
        axes, depth = range(self.rank)[index], self.num_row_partitions
        if axes.start or len(axes) <= 1 or not depth:
            sizes = [self[axis] for axis in axes]
            return DynamicRaggedShape([], movement.pack(sizes) if sizes else [], self.dtype)
        if axes.stop <= depth:
            return self.from_row_partitions(self.row_partitions[: axes.stop - 1])
        return DynamicRaggedShape(self.row_partitions, self.inner_shape[: axes.stop - depth])

    def __repr__(self) -> str:
        lengths, depth = self.static_lengths(), self.num_row_partitions
        return f"<DynamicRaggedShape lengths={lengths} num_row_partitions={depth}>"
