"""The storage behind a lookup table's handle."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import FailedPreconditionError, InvalidArgumentError
from headrace.core.spec import Array
from headrace.ops import hashing
from headrace.ops.text import items, packed

Shape = tuple[int, ...]

# From this many integer keys, indexing an array is faster than asking a dict.
_MANY_KEYS = 128


class Table:
    """A dict between Python values, read and written an array at a time."""

    key_shape: Shape = ()

    def __init__(self, key_dtype: DType, value_dtype: DType, value_shape: Shape = ()) -> None:
        self.key_dtype, self.value_dtype, self.value_shape = key_dtype, value_dtype, value_shape
        self.entries: dict[Any, Any] = {}

    def find(self, keys: Array, default: Array) -> Array:
        """`default` is one value for all keys, or one for each."""
        _check_dtype(keys, self.key_dtype, "keys")
        _check_dtype(default, self.value_dtype, "values")
        if default.shape not in (shape := self._shape_for(keys), self.value_shape):
            raise InvalidArgumentError(
                f"The default of a lookup must have shape {self.value_shape} or {shape}, "
                f"but has shape {default.shape}."
            )
        return self._found(keys, default).reshape(shape)

    def _found(self, keys: Array, default: Array) -> Array:
        defaults = self._values(default)
        each = defaults if len(defaults) != 1 else repeat(*defaults)
        return self._value_array(map(self.entries.get, self._keys(keys), each))

    def insert(self, keys: Array, values: Array) -> None:
        self.entries.update(self._pairs(keys, values))

    def remove(self, keys: Array) -> None:
        for key in self._keys(keys):
            self.entries.pop(key, None)

    def load(self, keys: Array, values: Array) -> None:
        """Replaces all entries by what `export` gave."""
        self.entries = dict(self._pairs(keys, values))

    def export(self) -> tuple[Array, Array]:
        entries = self.entries.copy()
        values = self._value_array(entries.values()).reshape(len(entries), *self.value_shape)
        return packed(entries, dtype=self.key_dtype.numpy), values

    def _keys(self, keys: Array) -> list[Any]:
        _check_dtype(keys, self.key_dtype, "keys")
        return items(keys)

    def _values(self, values: Array) -> list[Any]:
        _check_dtype(values, self.value_dtype, "values")
        return values.reshape(-1, *self.value_shape).tolist()

    def _value_array(self, values: Iterable[Any]) -> Array:
        dtype = self.value_dtype.numpy
        return np.array(list(values), dtype) if self.value_shape else packed(values, dtype=dtype)

    def _shape_for(self, keys: Array) -> Shape:
        """The shape of the values of these keys."""
        return keys.shape[: keys.ndim - len(self.key_shape)] + self.value_shape

    def _pairs(self, keys: Array, values: Array) -> Iterator[tuple[Any, Any]]:
        if values.shape != (shape := self._shape_for(keys)):
            raise InvalidArgumentError(
                f"Keys of shape {keys.shape} need values of shape {shape} in this table, "
                f"but the values have shape {values.shape}."
            )
        return zip(self._keys(keys), self._values(values), strict=True)


def _check_dtype(array: Array, dtype: DType, what: str) -> None:
    if array.dtype != dtype.numpy:
        raise InvalidArgumentError(
            f"The table has {dtype.name} {what}, but was given {as_dtype(array.dtype).name}."
        )


class StaticTable(Table):
    """One that is loaded once. Loading the same entries again does nothing."""

    loaded = False

    def find(self, keys: Array, default: Array) -> Array:
        if not self.loaded:
            raise FailedPreconditionError("The table has not been initialised.")
        return super().find(keys, default)

    def _found(self, keys: Array, default: Array) -> Array:
        if keys.size < _MANY_KEYS or self._indexed is None:
            return super()._found(keys, default)
        least, values, present = self._indexed
        # A key below the least wraps around to a large place.
        places = np.minimum(
            np.subtract(keys, least, dtype=np.int64).view(np.uint64), len(values) - 1
        )
        return np.where(present.take(places := places.view(np.int64)), values.take(places), default)

    @cached_property
    def _indexed(self) -> tuple[int, Array, Array] | None:
        """For integer keys that lie close together: the least, and from there to one beyond the
        greatest, each one's value and whether it has one."""
        if not (self.key_dtype.is_integer and self.entries):
            return None
        keys, values = self.export()
        if (span := int(keys.max()) - (least := int(keys.min())) + 2) > 8 * len(keys):
            return None
        by_key, present = values[:1].repeat(span), np.zeros(span, bool)
        by_key[keys - least], present[keys - least] = values, True
        return least, by_key, present

    def insert(self, keys: Array, values: Array) -> None:
        raise InvalidArgumentError("A static table cannot be added to.")

    def remove(self, keys: Array) -> None:
        raise InvalidArgumentError("A static table cannot be removed from.")

    def load(self, keys: Array, values: Array) -> None:
        given = dict(self._pairs(keys, values))
        entries = self.entries if self.loaded else given
        if self.loaded and entries.keys() != given.keys():
            raise FailedPreconditionError("The table was already initialised with other keys.")
        for key, value in (
            self._pairs(keys, values) if self.loaded or len(entries) < keys.size else ()
        ):
            # NaN differs from itself, but not in print.
            if entries[key] != value and repr(entries[key]) != repr(value):
                raise FailedPreconditionError(
                    f"The key {key!r} is given two values, {value!r} and {entries[key]!r}."
                )
        self.entries, self.loaded = entries, True


class DenseTable(Table):
    """One that is exported as the buckets of TensorFlow's open addressing, which that reads as is.

    Its keys may be vectors, which are held as tuples. Two keys are reserved to mark free buckets.
    """

    def __init__(
        self, empty: Array, deleted: Array, values: tuple[DType, Shape], buckets: int, load: float
    ) -> None:
        super().__init__(as_dtype(empty.dtype), *values)
        self.key_shape, self.buckets, self.most_load = empty.shape, buckets, load
        self.reserved = self._any_keys(empty) + self._any_keys(deleted)
        if self.reserved[0] == self.reserved[1]:
            raise InvalidArgumentError(f"The empty and deleted keys are both {empty}.")

    def insert(self, keys: Array, values: Array) -> None:
        pairs = list(self._pairs(keys, values))
        while len(self.entries) + len(pairs) > self.buckets * self.most_load:
            self.buckets *= 2
        self.entries.update(pairs)

    def load(self, keys: Array, values: Array) -> None:
        pairs = list(zip(self._any_keys(keys), self._values(values), strict=False))
        if values.size != len(pairs) * math.prod(self.value_shape) or len(keys) != len(pairs):
            raise InvalidArgumentError(f"Keys {keys.shape} do not match values {values.shape}.")
        self.entries = {key: value for key, value in pairs if key not in self.reserved}
        self.buckets = 1 << max(3, len(pairs) - 1, len(self.entries)).bit_length()

    def export(self) -> tuple[Array, Array]:
        entries, count = self.entries.copy(), self.buckets
        taken: dict[int, Any] = {}
        for key in entries:
            place, probes = _bucket_hash(key) % count, 0
            while taken.setdefault(place, key) != key:
                probes += 1
                place = (place + probes) % count
        key_size, value_size = math.prod(self.key_shape), math.prod(self.value_shape)
        keys = np.tile(np.array(self.reserved[0], self.key_dtype.numpy), (count, 1))
        blank = b"" if self.value_dtype.kind == "O" else 0
        values = np.tile(np.array(blank, self.value_dtype.numpy), (count, value_size))
        keys[list(taken)] = np.array(list(entries), keys.dtype).reshape(-1, key_size)
        values[list(taken)] = self._value_array(entries.values()).reshape(-1, value_size)
        return keys, values

    def _any_keys(self, keys: Array) -> list[Any]:
        flat = super()._keys(keys)
        if not self.key_shape:
            return flat
        if keys.shape[-1:] != self.key_shape:
            raise InvalidArgumentError(
                f"The table's keys have shape {self.key_shape}, so {keys.shape} cannot hold them."
            )
        return list(map(tuple, keys.reshape(-1, *self.key_shape).tolist()))

    def _keys(self, keys: Array) -> list[Any]:
        listed = self._any_keys(keys)
        for key in self.reserved:
            if key in listed:
                raise InvalidArgumentError(f"The key {key!r} is the table's empty or deleted key.")
        return listed


def _bucket_hash(key: Any) -> int:
    if not isinstance(key, tuple):
        return hashing.murmur(key) if isinstance(key, bytes) else key % (1 << 64)
    if len(key) == 1:
        return _bucket_hash(key[0])
    state = 0
    for part in key:
        state ^= (_bucket_hash(part) + 0x9E3779B97F4A7800 + (state << 10) + (state >> 4)) % (
            1 << 64
        )
    return state
