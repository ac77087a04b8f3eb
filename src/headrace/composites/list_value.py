"""What a variant tensor holds when it is a list of tensors, and what inference knows of that."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.shapes import TensorShape
from headrace.core.spec import UNKNOWN, Array, Spec, dims_of, known
from headrace.core.tensor import boxed, spec_of


class Unwritten(Spec):
    """The `contents` of a list in which no element is set: the shape is only a declaration.

    The contents of any other list are what its elements have in common.
    """

    __slots__ = ()


def common_spec(a: Spec, b: Spec) -> Spec:
    """What is known of a tensor that is one of two, of one dtype."""
    if isinstance(a, Unwritten) != isinstance(b, Unwritten):
        return b if isinstance(a, Unwritten) else a
    dims = None
    if a.dims is not None and b.dims is not None and len(a.dims) == len(b.dims):
        pairs = zip(a.dims, b.dims, strict=True)
        dims = tuple(m if known(m, n) and m == n else UNKNOWN for m, n in pairs)
    return type(a)(a.dtype, dims, contents=common_contents(a.contents, b.contents))


def common_contents(a: Spec | None, b: Spec | None) -> Spec | None:
    return None if a is None or b is None or a.dtype is not b.dtype else common_spec(a, b)


_REWINDING = threading.Lock()


class _Version:
    """A map from index to array that never changes, and yet is updated in constant time.

    Related versions share one dict. The version last used owns it; each of the others records how
    it differs from a neighbour that is nearer the owner (Baker's shallow binding).
    """

    __slots__ = ("age", "difference", "owned")

    def __init__(self, owned: dict[int, Array], age: int = 0) -> None:
        self.owned, self.age = owned, age
        self.difference: tuple[int, Array | None, _Version] | None = None

    def get(self, index: int) -> Array | None:
        with _REWINDING:
            return self._take_over().get(index)

    def count(self) -> int:
        with _REWINDING:
            return len(self._take_over())

    def snapshot(self) -> dict[int, Array]:
        with _REWINDING:
            return self._take_over().copy()

    def updated(self, index: int, item: Array | None) -> _Version:
        with _REWINDING:
            items = self._take_over()
            if self.age > 2 * len(items) + 16:
                # Whoever holds an old version would otherwise hold every item overwritten since.
                successor = _Version(items.copy())
                _exchange(successor.owned, index, item)
            else:
                successor = _Version(items, self.age + 1)
                self.difference = index, _exchange(items, index, item), successor
            return successor

    def _take_over(self) -> dict[int, Array]:
        path, version = [], self
        while version.difference is not None:
            path.append((version, *version.difference))
            version = version.difference[2]
        for version, index, item, owner in reversed(path):
            owner.difference = index, _exchange(self.owned, index, item), version
            version.difference = None
        return self.owned


def _exchange(items: dict[int, Array], index: int, item: Array | None) -> Array | None:
    old = items.pop(index, None)
    if item is not None:
        items[index] = item
    return old


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class TensorList:
    """An immutable list of arrays of one dtype, each of which may be unset and then reads as zeros.

    `element_shape` is the declared shape, which every element must fit.
    """

    element_shape: TensorShape
    contents: Spec
    length: int
    _version: _Version
    max_length: int | None = None

    @staticmethod
    def blank(dtype: DType, element_shape: TensorShape, length: int = 0) -> TensorList:
        contents = Unwritten(dtype, dims_of(element_shape))
        return TensorList(element_shape, contents, length, _Version({}))

    @staticmethod
    def from_stacked(
        array: Array, dtype: DType, element_shape: TensorShape | None = None
    ) -> TensorList:
        """The list of an array's rows, which it shares."""
        shape = TensorShape.of(array.shape[1:]) if element_shape is None else element_shape
        rows = {index: array[index, ...] for index in range(len(array))}
        return TensorList(shape, Spec(dtype, array.shape[1:]), len(array), _Version(rows))

    @property
    def element_dtype(self) -> DType:
        return self.contents.dtype

    def item(self, index: int) -> Array | None:
        return self._version.get(index)

    def items(self) -> Sequence[Array | None]:
        """Every element, with None for those that are unset."""
        return list(map(self._version.snapshot().get, range(self.length)))

    def with_items(self, items: Iterable[tuple[int, Array]]) -> TensorList:
        """The list with these elements set, lengthened as far as they need."""
        contents, length, version = self.contents, self.length, self._version
        for index, item in items:
            if isinstance(contents, Unwritten) or item.shape != contents.dims or contents.contents:
                if not self.element_shape.is_compatible_with(item.shape):
                    raise InvalidArgumentError(
                        f"A list of elements of shape {self.element_shape} cannot hold one of "
                        f"shape {item.shape}."
                    )
                contents = common_spec(contents, replace(spec_of(item, contents.dtype), value=None))
            length, version = max(length, index + 1), version.updated(index, item)
        return TensorList(self.element_shape, contents, length, version, self.max_length)

    def resized(self, length: int) -> TensorList:
        version = self._version
        for index in range(length, self.length):
            version = version.updated(index, None)
        return TensorList(self.element_shape, self.contents, length, version, self.max_length)

    def zeros_like(self) -> TensorList:
        """The same length and shapes. Elements stay unset wherever that loses neither."""
        items: dict[int, Array] = {}
        if self.element_dtype is dtypes.variant:
            items = {i: boxed(a.item().zeros_like()) for i, a in self._version.snapshot().items()}
        elif not self.contents.shape.is_fully_defined():
            items = {i: np.zeros_like(a) for i, a in self._version.snapshot().items()}
        return replace(self, _version=_Version(items))

    def __add__(self, other: TensorList) -> TensorList:
        """The sum, element by element, in time that depends only on the sparser list."""
        if (self.element_dtype, self.length) != (other.element_dtype, other.length):
            raise InvalidArgumentError(f"Cannot add {self} and {other}.")
        sparse, dense = sorted((self, other), key=lambda operand: operand._version.count())
        dense = replace(dense, contents=common_spec(self.contents, other.contents))
        addends = sparse._version.snapshot().items()
        return dense.with_items((index, dense._plus(index, item)) for index, item in addends)

    def _plus(self, index: int, addend: Array) -> Array:
        if (item := self.item(index)) is None:
            return addend
        if item.shape != addend.shape:
            raise InvalidArgumentError(
                f"Cannot add lists whose elements at {index} have shapes {item.shape} and "
                f"{addend.shape}."
            )
        return np.asarray(item + addend, item.dtype)

    def __repr__(self) -> str:
        return f"<list of {self.length} {self.element_dtype.name} tensors>"
