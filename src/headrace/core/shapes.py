"""TensorShape: a shape whose rank or sizes may be unknown."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any


def _as_size(value: Any) -> int | None:
    if isinstance(value, Dimension):
        return value.value
    if value is None:
        return None
    try:
        size = operator.index(value)
    except TypeError:
        raise TypeError(f"A dimension is an integer or None, not {value!r}.") from None
    if size < 0:
        raise ValueError(f"A dimension cannot be negative, but {size} was given.")
    return size


class Dimension:
    """One size of a shape, as TensorFlow 1 wraps it."""

    def __init__(self, value: Any) -> None:
        self.value = _as_size(value)

    def is_compatible_with(self, other: Any) -> bool:
        return TensorShape([self]).is_compatible_with([other])

    def assert_is_compatible_with(self, other: Any) -> None:
        self.merge_with(other)

    def merge_with(self, other: Any) -> Dimension:
        return Dimension(TensorShape([self]).merge_with([other])[0])

    def __eq__(self, other: object) -> bool:
        return self.value is not None and self.value == getattr(other, "value", other)

    def __hash__(self) -> int:
        return hash(self.value)

    def __index__(self) -> int:
        if self.value is None:
            raise TypeError("An unknown dimension has no integer value.")
        return self.value

    def __repr__(self) -> str:
        return f"Dimension({self.value})"

    def __str__(self) -> str:
        return "?" if self.value is None else str(self.value)


class TensorShape:
    """The sizes of a tensor. None stands for an unknown size or, as a whole, an unknown rank."""

    __slots__ = ("_dims",)
    _dims: tuple[int | None, ...] | None

    def __init__(self, dims: Any) -> None:
        if dims is None:
            self._dims = None
        elif isinstance(dims, TensorShape):
            self._dims = dims._dims
        elif hasattr(dims, "unknown_rank"):
            sizes = (None if dim.size == -1 else dim.size for dim in dims.dim)
            self._dims = None if dims.unknown_rank else tuple(map(_as_size, sizes))
        elif isinstance(dims, Iterable) and getattr(dims, "ndim", 1) != 0:
            self._dims = tuple(map(_as_size, dims))
        else:
            self._dims = (_as_size(dims),)

    @staticmethod
    def of(dims: tuple[int | None, ...] | None) -> TensorShape:
        """Wraps sizes that are known to be valid."""
        shape = object.__new__(TensorShape)
        shape._dims = dims
        return shape

    @property
    def rank(self) -> int | None:
        return None if self._dims is None else len(self._dims)

    ndims = rank

    @property
    def dims(self) -> list[Dimension] | None:
        return None if self._dims is None else [Dimension(size) for size in self._dims]

    def _sizes(self) -> tuple[int | None, ...]:
        if self._dims is None:
            raise ValueError("The rank of this shape is unknown, so it has no list of sizes.")
        return self._dims

    def as_list(self) -> list[Any]:
        return list(self._sizes())

    def is_fully_defined(self) -> bool:
        return self._dims is not None and None not in self._dims

    def num_elements(self) -> int | None:
        return math.prod(self) if self.is_fully_defined() else None

    def is_compatible_with(self, other: Any) -> bool:
        """Whether some tensor could have both shapes."""
        mine, theirs = self._dims, TensorShape(other)._dims
        if mine is None or theirs is None:
            return True
        return len(mine) == len(theirs) and all(
            a is None or b is None or a == b for a, b in zip(mine, theirs, strict=True)
        )

    def is_subtype_of(self, other: Any) -> bool:
        """Whether every tensor of this shape has the other too."""
        return (
            isinstance(other, TensorShape) and self.most_specific_compatible_shape(other) == other
        )

    def merge_with(self, other: Any) -> TensorShape:
        """What the two shapes together say about one tensor."""
        other = TensorShape(other)
        if not self.is_compatible_with(other):
            raise ValueError(f"Shapes {self} and {other} are incompatible.")
        if self._dims is None or other._dims is None:
            return other if self._dims is None else self
        return TensorShape(b if a is None else a for a, b in zip(self, other, strict=True))

    def most_specific_compatible_shape(self, other: Any) -> TensorShape:
        """What the two shapes agree on."""
        other = TensorShape(other)
        if self.rank is None or self.rank != other.rank:
            return TensorShape(None)
        return TensorShape(a if a == b else None for a, b in zip(self, other, strict=True))

    def most_specific_common_supertype(self, others: Iterable[Any]) -> TensorShape | None:
        common = self
        for other in others:
            if not isinstance(other, TensorShape):
                return None
            common = common.most_specific_compatible_shape(other)
        return common

    def concatenate(self, other: Any) -> TensorShape:
        theirs = TensorShape(other)._dims
        return TensorShape.of(None if self._dims is None or theirs is None else self._dims + theirs)

    def with_rank(self, rank: int) -> TensorShape:
        self.assert_has_rank(rank)
        return self.merge_with([None] * rank)

    def with_rank_at_least(self, rank: int) -> TensorShape:
        if self.rank is not None and self.rank < rank:
            raise ValueError(f"Shape {self} must have rank at least {rank}.")
        return self

    def with_rank_at_most(self, rank: int) -> TensorShape:
        if self.rank is not None and self.rank > rank:
            raise ValueError(f"Shape {self} must have rank at most {rank}.")
        return self

    def assert_has_rank(self, rank: int) -> None:
        if self.rank not in (None, rank):
            raise ValueError(f"Shape {self} must have rank {rank}.")

    def assert_same_rank(self, other: Any) -> None:
        if (rank := TensorShape(other).rank) is not None:
            self.assert_has_rank(rank)

    def assert_is_compatible_with(self, other: Any) -> None:
        self.merge_with(other)

    def assert_is_fully_defined(self) -> None:
        if not self.is_fully_defined():
            raise ValueError(f"Shape {self} is not fully defined.")

    def __len__(self) -> int:
        return len(self._sizes())

    def __bool__(self) -> bool:
        return self._dims is not None

    def __iter__(self) -> Iterator[Any]:
        return iter(self._sizes())

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, slice):
            return None if self._dims is None else self._dims[key]
        if self._dims is not None:
            return TensorShape.of(self._dims[key])
        if key.step is not None:
            raise ValueError("A shape of unknown rank cannot be sliced with a step.")
        start = key.start or 0
        if key.stop is None or start < 0 or key.stop < 0:
            return self
        return TensorShape([None] * (key.stop - start))

    def __add__(self, other: Any) -> TensorShape:
        return self.concatenate(other)

    def __radd__(self, other: Any) -> TensorShape:
        return TensorShape(other).concatenate(self)

    def __eq__(self, other: object) -> bool:
        try:
            return self._dims == TensorShape(other)._dims
        except (TypeError, ValueError):
            return False

    def __hash__(self) -> int:
        return hash(self._dims)

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorShape, (self._dims,)

    def __repr__(self) -> str:
        return f"TensorShape({None if self._dims is None else list(self._dims)})"

    def __str__(self) -> str:
        return "<unknown>" if self._dims is None else str(self._dims)
