"""What is known of a tensor before it is computed, and the vocabulary of shape rules.

A shape rule is written once, as if sizes were integers, and serves three callers. Eager code gives
it integers. The tracer gives it UNKNOWN where a size is open. The compiler gives it expressions in
run-time sizes, which answer comparisons from the first call's sizes and remember what was asked.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from headrace.core.dtypes import INDEX, DType
from headrace.core.errors import InvalidArgumentError, NotStaticError
from headrace.core.shapes import TensorShape

Array: TypeAlias = np.ndarray[Any, Any]
Dim: TypeAlias = Any  # An int, UNKNOWN, or one of the compiler's run-time sizes.
Dims: TypeAlias = tuple[Dim, ...]

# Values are followed only through tensors small enough to describe a shape or a padding.
MOST_SIZES = 64


class _Unknown:
    """An open size. Arithmetic on it gives UNKNOWN, and it is not known to be less or greater."""

    def _absorb(self, *_: Any) -> _Unknown:
        return self

    def _undecided(self, _: Any) -> bool:
        return False

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __abs__ = _absorb
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _absorb
    __lt__ = __le__ = __gt__ = __ge__ = _undecided

    def __index__(self) -> int:
        raise NotStaticError("This size must be known when the function is traced.")

    def __repr__(self) -> str:
        return "None"

    def __reduce__(self) -> str:
        return "UNKNOWN"


UNKNOWN: Any = _Unknown()


@dataclass(frozen=True, slots=True, eq=False)
class Spec:
    """A dtype, the sizes (None if the rank is open), and the value as far as it is known.

    The value of a small integer tensor may be known in part: it is then an object array of Dims.
    `contents` describes what a resource or variant holds: a variable's value, a list's elements.
    """

    dtype: DType
    dims: Dims | None
    value: Array | None = None
    contents: Spec | None = None

    @staticmethod
    def of(dtype: DType, shape: Any) -> Spec:
        """From a TensorShape, or anything that converts to one."""
        return Spec(dtype, dims_of(shape))

    @staticmethod
    def holding(dtype: DType, sizes: Any) -> Spec:
        """Of an integer tensor whose elements are these Dims."""
        value = np.array(sizes, object)
        if all(isinstance(size, int | np.integer) for size in value.flat):
            value = value.astype(dtype.numpy)
        return Spec(dtype, value.shape, value)

    @property
    def rank(self) -> int | None:
        return None if self.dims is None else len(self.dims)

    @property
    def size(self) -> Dim:
        return UNKNOWN if self.dims is None else 0 if 0 in self.dims else math.prod(self.dims)

    @property
    def shape(self) -> TensorShape:
        if self.dims is None:
            return TensorShape.of(None)
        return TensorShape.of(tuple(size if type(size) is int else None for size in self.dims))

    @property
    def constant(self) -> Array | None:
        """The value, if all of it is known."""
        if self.value is None or (self.value.dtype == object and self.dtype.is_integer):
            return None
        return self.value

    @property
    def could_hold_sizes(self) -> bool:
        count = self.shape.num_elements() if self.dtype in INDEX else None
        return count is not None and count <= MOST_SIZES

    def ints(self) -> tuple[int, ...] | None:
        """The elements of an axis, permutation or the like; None unless all are known."""
        if self.value is None:
            return None
        elements = self.value.ravel().tolist()
        return tuple(map(int, elements)) if known(*elements) else None

    def sizes(self) -> Dims | None:
        """The elements of a shape argument, UNKNOWN where open; None if their count is open."""
        if self.value is not None:
            return tuple(self.value.ravel().tolist())
        count = self.shape.num_elements()
        return None if count is None or count > MOST_SIZES else (UNKNOWN,) * count

    def ranked(self, rank: int, what: str) -> Dims:
        """The sizes of a tensor that must have this rank; `what` names it, as "Op's input"."""
        if self.dims is None:
            return unknown_dims(rank)
        if len(self.dims) != rank:
            raise InvalidArgumentError(f"{what} must have rank {rank}, but has shape {self.dims}.")
        return self.dims

    def ranked_at_least(self, rank: int, what: str) -> Dims | None:
        if self.dims is not None and len(self.dims) < rank:
            raise InvalidArgumentError(
                f"{what} must have rank {rank} or more, but has shape {self.dims}."
            )
        return self.dims


def dims_of(shape: Any) -> Dims | None:
    sizes = TensorShape(shape)._dims
    return None if sizes is None else tuple(UNKNOWN if size is None else size for size in sizes)


def unknown_dims(rank: int) -> Dims:
    return (UNKNOWN,) * rank


def known(*sizes: Dim) -> bool:
    return all(size is not UNKNOWN for size in sizes)


def differ(a: Dim, b: Dim) -> bool:
    """Whether two sizes are known to be unequal."""
    return a is not UNKNOWN and b is not UNKNOWN and a != b


def smaller(a: Dim, b: Dim) -> Dim:
    return min(a, b) if known(a, b) else UNKNOWN


def larger(a: Dim, b: Dim) -> Dim:
    return max(a, b) if known(a, b) else UNKNOWN


def merge_dims(a: Dims | None, b: Dims | None, what: str) -> Dims | None:
    """The sizes of two things that must have one shape; `what` names them, as "AddN's inputs"."""
    if a is None or b is None:
        return b if a is None else a
    if len(a) != len(b) or any(map(differ, a, b)):
        raise InvalidArgumentError(f"{what} must have the same shape, but have {a} and {b}.")
    return tuple(n if m is UNKNOWN else m for m, n in zip(a, b, strict=True))


def broadcast_dims(op_name: str, *shapes: Dims | None) -> Dims | None:
    """The shape that all of these broadcast to."""
    result: list[Dim] = []
    for dims in shapes:
        if dims is None:
            return None
        result[:0] = [1] * (len(dims) - len(result))
        for axis, size in enumerate(dims, len(result) - len(dims)):
            if result[axis] == 1 or (result[axis] is UNKNOWN and size != 1):
                result[axis] = size
            elif size != 1 and differ(size, result[axis]):
                listed = " and ".join(map(str, shapes))
                raise InvalidArgumentError(f"{op_name} cannot broadcast shapes {listed} together.")
    return tuple(result)


def as_axis(axis: Any, rank: int, op_name: str) -> int:
    """The non-negative form of an axis."""
    if not -rank <= (axis := int(axis)) < rank:
        raise InvalidArgumentError(
            f"{op_name} needs an axis in [{-rank}, {rank}), but was given {axis}."
        )
    return axis % rank


def as_shape(sizes: Iterable[Dim], op_name: str) -> Dims:
    """Sizes that a caller supplied, checked."""
    dims = tuple(sizes)
    if any(size < 0 for size in dims):
        raise InvalidArgumentError(f"{op_name} needs sizes of 0 or more, but was given {dims}.")
    return dims
