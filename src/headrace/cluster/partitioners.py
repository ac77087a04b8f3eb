"""Rules for the number of shards of a variable."""

from __future__ import annotations

import math
from typing import Any

from headrace.core import dtypes
from headrace.core.shapes import TensorShape


class Partitioner:
    """The base of callables that give, for each axis of a variable, its number of parts."""

    def __call__(self, shape: Any, dtype: Any, axis: int = 0) -> list[int]:
        sizes = TensorShape(shape).as_list()
        counts = [1] * len(sizes)
        counts[axis] = max(1, min(sizes[axis], self._count(sizes, dtypes.as_dtype(dtype), axis)))
        return counts

    def _count(self, sizes: list[Any], dtype: dtypes.DType, axis: int) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")


class FixedShardsPartitioner(Partitioner):
    """So many shards, or one for each row if there are fewer rows."""

    def __init__(self, num_shards: int) -> None:
        _check_positive(num_shards=num_shards)
        self._shards = num_shards

    def _count(self, sizes: list[Any], dtype: dtypes.DType, axis: int) -> int:
        return self._shards


class MinSizePartitioner(Partitioner):
    """As many shards of about `min_shard_bytes` as the variable fills, up to `max_shards`."""

    def __init__(
        self, min_shard_bytes: int = 256 << 10, max_shards: int = 1, bytes_per_string: int = 16
    ) -> None:
        _check_positive(
            min_shard_bytes=min_shard_bytes,
            max_shards=max_shards,
            bytes_per_string=bytes_per_string,
        )
        self._least, self._most, self._string = min_shard_bytes, max_shards, bytes_per_string

    def _count(self, sizes: list[Any], dtype: dtypes.DType, axis: int) -> int:
        return min(self._most, -(-_bytes(sizes, dtype, self._string) // self._least))


class MaxSizePartitioner(Partitioner):
    """The fewest shards that keep each within `max_shard_bytes`, but at most `max_shards`."""

    def __init__(
        self, max_shard_bytes: int, max_shards: int | None = None, bytes_per_string: int = 16
    ) -> None:
        _check_positive(
            max_shard_bytes=max_shard_bytes,
            max_shards=max_shards or 1,
            bytes_per_string=bytes_per_string,
        )
        self._largest, self._most, self._string = max_shard_bytes, max_shards, bytes_per_string

    def _count(self, sizes: list[Any], dtype: dtypes.DType, axis: int) -> int:
        row = _bytes(sizes, dtype, self._string) // max(sizes[axis], 1)
        count = -(-sizes[axis] // max(self._largest // max(row, 1), 1))
        return min(count, self._most or count)


def _bytes(sizes: list[int], dtype: dtypes.DType, per_string: int) -> int:
    return math.prod(sizes) * (per_string if dtype is dtypes.string else dtype.size)


def _check_positive(**values: int) -> None:
    for name, value in values.items():
        if value < 1:
            raise ValueError(f"{name} must be at least 1, not {value}.")
