"""The one rule by which every elementwise op and function takes ragged operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.composites.checks import require, static_int
from headrace.composites.ragged.layers import Layers, common_dtype
from headrace.composites.ragged.partition import RowPartition, arange, of_lengths, pick, uniform
from headrace.composites.ragged.tensor import RaggedTensor, as_ragged_or_dense, assemble, layers_of
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.tensor import Tensor
from headrace.ops import elementwise
from headrace.ops.elementwise import equal
from headrace.ops.sizes import static_rank

_MISMATCH = "These ragged shapes cannot be broadcast together: an axis has the lengths"


def apply_elementwise(function: Callable[..., Any], *operands: Any) -> Any:
    """Applies the function to flat values that line up, and cuts the result into rows."""
    ragged = [x for x in operands if isinstance(x, RaggedTensor)]
    if not ragged:
        return NotImplemented
    hint = next((x.dtype for x in ragged if x.dtype is not dtypes.bool), None)
    # Python's scalars go through as they are, so that the function converts them in its own way.
    tensors = {
        place: as_ragged_or_dense(x, hint=hint)
        for place, x in enumerate(operands)
        if not isinstance(x, int | float | complex | str | bytes)
    }
    partitions, flats = broadcast([layers_of(x) for x in tensors.values()])
    replaced = dict(zip(tensors, flats, strict=True))
    return assemble(partitions, function(*(replaced.get(*item) for item in enumerate(operands))))


def broadcast(operands: Sequence[Layers]) -> tuple[Sequence[RowPartition], list[Tensor]]:
    """The result's partitions, and flat values for each operand that broadcast as dense ones."""
    dtype = common_dtype(operands)
    first, *others = (x for x in operands if x.partitions or x.flat.shape.rank != 0)
    if not others or any(x.flat.shape.rank is None for x in operands):
        # Without ranks, nothing can be stretched.
        for other in others:
            if len(other.partitions) != len(first.partitions):
                raise ValueError(
                    "Tensors can be broadcast with ragged ones only if they have ranks."
                )
            for mine, theirs in zip(first.partitions, other.partitions, strict=True):
                mine.require_same(theirs)
        return first.partitions, [x.flat for x in operands]
    ranks = [len(x.partitions) + static_rank(x.flat) for x in operands]
    rank = max(ranks)
    depth = max(len(x.partitions) + rank - r for x, r in zip(operands, ranks, strict=True) if x[0])
    # An operand that reaches no further out than the dense axes needs nothing done.
    spanning = {
        place: _with_leading_axes(x, rank - ranks[place], dtype).deepened(depth, dtype)
        for place, x in enumerate(operands)
        if ranks[place] >= rank - depth
    }
    partitions, sources = _align(list(spanning.values()), dtype)
    flats = [x.flat for x in operands]
    for (place, x), source in zip(spanning.items(), sources, strict=True):
        flats[place] = x.flat if source is None else pick(x.flat, source)
    return partitions, flats


def _with_leading_axes(x: Layers, count: int, dtype: DType) -> Layers:
    if not x.partitions:
        return Layers((), x.flat[(None,) * count] if count else x.flat)
    for _ in range(count):
        x = Layers((uniform(1, x.nrows(dtype), dtype), *x.partitions), x.flat)
    return x


def _common_size(sizes: list[Tensor]) -> Tensor:
    """The size that all of these broadcast to."""
    candidates = [size for size in sizes if static_int(size) != 1] or sizes[:1]
    common = next((size for size in candidates if static_int(size) is not None), None)
    if common is None:
        common = candidates[0]
        for size in candidates[1:]:
            common = elementwise.select(equal(common, 1), size, common)
    for size in candidates:
        if size is not common:
            require(equal(size, common) | equal(size, 1), _MISMATCH, size, common)
    return common


def _align(operands: list[Layers], dtype: DType) -> tuple[list[RowPartition], list[Tensor | None]]:
    """Walks inward, following which of its own items each operand gives to each of the result's.

    A source of None stands for all of them in order.
    """
    if all(x.partitions == operands[0].partitions for x in operands):
        return list(operands[0].partitions), [None] * len(operands)
    counts = [x.nrows(dtype) for x in operands]
    count = _common_size(counts)
    sources = [
        None if own is count or static_int(own) not in (1, None) else arange(count) % own
        for own in counts
    ]
    partitions = []
    for level in zip(*(x.partitions for x in operands), strict=True):
        partition = _common_partition(level, sources, count)
        sources = [_descend(*pair, partition) for pair in zip(level, sources, strict=True)]
        partitions.append(partition)
        count = partition.nvals()
    return partitions, sources


def _common_partition(
    level: Sequence[RowPartition], sources: list[Tensor | None], count: Tensor
) -> RowPartition:
    lengths = [length for own in level if (length := own.uniform_row_length()) is not None]
    ragged = [
        own if source is None else of_lengths(pick(own.row_lengths(), source))
        for own, source in zip(level, sources, strict=True)
        if not own.is_uniform()
    ]
    if not ragged:
        return uniform(count, _common_size(lengths), count.dtype)
    for other in ragged[1:]:
        ragged[0].require_same(other)
    for length in lengths:
        if static_int(length) != 1:
            rows = ragged[0].row_lengths()
            require(equal(rows, length) | equal(length, 1), _MISMATCH, rows, length)
    return ragged[0]


def _descend(own: RowPartition, source: Tensor | None, result: RowPartition) -> Tensor | None:
    length = own.uniform_row_length()
    may_stretch = length is not None and static_int(length) in (1, None)
    if source is None and not may_stretch:
        return None
    starts = own.row_starts() if source is None else pick(own.row_starts(), source)
    if length is None or not may_stretch:
        return result.ranges(starts)
    if static_int(length) == 1:
        return result.spread(starts)
    return result.spread(starts) + result.offsets_in_rows() % length
