"""Policies that spread a checkpoint's tensors over several data files."""

from __future__ import annotations

import abc
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import DType
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.tensor import EagerTensor, Tensor
from headrace.formats.slices import Slice
from headrace.saving.object_graph import ObjectGraph

# A data file's contents: by checkpoint key, the tensor for each slice. The empty slice is all.
Shard: TypeAlias = dict[str, dict[str, Tensor]]


@dataclass(frozen=True)
class ShardableTensor:
    """A tensor that is about to be saved."""

    tensor: Tensor
    dtype: DType
    device: str
    name: str
    shape: TensorShape
    slice_spec: str
    checkpoint_key: str
    trackable: Any


class ShardingCallback(abc.ABC):
    """The base of the policies."""

    @property
    @abc.abstractmethod
    def description(self) -> str:
        """What the policy does, in a sentence."""

    @abc.abstractmethod
    def __call__(self, shardable_tensors: Sequence[ShardableTensor]) -> Sequence[Shard]:
        """The contents of each data file."""


class ShardByTaskPolicy(ShardingCallback):
    """Gives each task one file."""

    @property
    def description(self) -> str:
        return "One data file for each task."

    def __call__(self, shardable_tensors: Sequence[ShardableTensor]) -> Sequence[Shard]:
        return [{t.checkpoint_key: {t.slice_spec: t.tensor} for t in shardable_tensors}]


class MaxShardSizePolicy(ShardingCallback):
    """Keeps files within a number of bytes, by slicing the numeric tensors that are larger."""

    def __init__(self, max_shard_size: int) -> None:
        self.max_shard_size = max_shard_size

    @property
    def description(self) -> str:
        return f"Data files of at most {self.max_shard_size} bytes."

    def __call__(self, shardable_tensors: Sequence[ShardableTensor]) -> Sequence[Shard]:
        shards: list[Shard] = []
        room = -1
        for item in shardable_tensors:
            for spec, piece in self._pieces(item.tensor):
                if (size := _byte_size(piece)) > room:
                    shards.append({})
                    room = self.max_shard_size
                shards[-1].setdefault(item.checkpoint_key, {})[spec] = piece
                room -= size
        return shards

    def _pieces(self, tensor: Tensor) -> Iterator[tuple[str, Tensor]]:
        if tensor.dtype is dtypes.string or _byte_size(tensor) <= self.max_shard_size:
            yield "", tensor
            return
        shape = tuple(tensor.shape.as_list())
        for extents in _boxes(shape, max(1, self.max_shard_size // tensor.dtype.size)):
            piece = tensor[tuple(slice(start, start + length) for start, length in extents)]
            yield str(Slice(shape, extents)), piece


def _boxes(shape: tuple[int, ...], most: int) -> Iterator[tuple[tuple[int, int], ...]]:
    """Cuts a shape into runs of rows, or of parts of a row, of at most so many elements."""
    if not shape:
        yield ()
        return
    step = max(1, most // math.prod(shape[1:]))
    for start in range(0, shape[0], step):
        for rest in _boxes(shape[1:], most):
            yield (start, min(step, shape[0] - start)), *rest


def _byte_size(tensor: Tensor) -> int:
    if tensor.dtype is dtypes.string and isinstance(tensor, EagerTensor):
        return sum(map(len, tensor._array.flat))
    return (tensor.shape.num_elements() or 0) * tensor.dtype.size


def write(graph: ObjectGraph, prefix: Any, policy: ShardingCallback) -> None:
    """Writes each shard as a bundle of its own, and merges them into the checkpoint."""
    tensors, owners = graph.serialize(), dict(zip(graph.paths, graph.nodes, strict=True))
    shards = policy([
        ShardableTensor(
            t, t.dtype, t.device, key, t.shape, "", key, owners.get(key.partition("/.ATTR")[0])
        )
        for key, t in tensors.items()
    ])  # fmt: skip
    rows = [
        [(key, str(spec or ""), t) for key, parts in shard.items() for spec, t in parts.items()]
        for shard in shards
        if shard
    ]
    _check_nothing_changed(tensors, [row for shard in rows for row in shard])
    parts = [convert(prefix) + f"_temp/part-{number:05}" for number in range(len(rows))]
    for part, shard in zip(parts, rows, strict=True):
        OPS["SaveV2"](part, *map(list, zip(*shard, strict=True)))
    OPS["MergeV2Checkpoints"](convert(parts), prefix)


def _check_nothing_changed(tensors: dict[str, Tensor], rows: list[tuple[str, str, Tensor]]) -> None:
    sizes: Counter[tuple[str, DType]] = Counter()
    for key, _, piece in rows:
        sizes[key, piece.dtype] += piece.shape.num_elements() or 0
    expected = {(key, t.dtype): t.shape.num_elements() or 0 for key, t in tensors.items()}
    if wrong := sorted({key for (key, _), _ in sizes.items() ^ expected.items()}):
        raise RuntimeError(f"The sharding callback added, dropped or altered {', '.join(wrong)}.")
