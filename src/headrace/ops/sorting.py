"""Ops that order, search or compare the elements of a tensor."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import BOOL, INDEX, NUMBERS, REALS, STRING, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Kind, Op, host_op
from headrace.core.registry import OPS
from headrace.core.rows import lengths_of, run_splits
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, as_shape, differ
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, movement, scatter
from headrace.ops.arguments import axis_of, scalar_of, spliced
from headrace.ops.sizes import shape_of, size_along
from headrace.ops.text import row_bytes

_COUNTS = INDEX | {dtypes.int16}
_COMPARABLE = NUMBERS | BOOL | STRING
# From this many elements for each one wanted, it pays to select before sorting.
_SELECTIVE = 8
# Up to this many elements, a dict finds the equal ones sooner than NumPy does.
_FEW_TO_SORT = 200


@host_op(
    "TopKV2(input: T, k: Tk) -> values: T, indices: index_type",
    T=REALS,
    Tk=_COUNTS,
    index_type=_COUNTS,
)
def top_k(
    x: Array, k: Array, *, sorted: bool = True, index_type: DType = dtypes.int32
) -> tuple[Array, Array]:
    """The k largest along the last axis, largest first. NaN is largest, and the first tie wins.

    They are in order whether or not `sorted` asks for it.
    """
    count, size = k.item(), x.shape[-1]
    if size - 1 > index_type.max:
        raise InvalidArgumentError(f"TopKV2 cannot index {size} elements in {index_type.name}.")
    keys = _natively_ordered(x)
    if count == 1:
        indices = keys.argmax(-1, keepdims=True)
    elif x.size and 0 < count * _SELECTIVE <= size and not np.isnan(keys).any():
        chosen = _largest(keys, count)
        indices = _picked(chosen, _descending(_picked(keys, chosen)))
    else:
        indices = _descending(keys)[..., :count]
    return _picked(x, indices), indices


def _picked(x: Array, indices: Array) -> Array:
    """What np.take_along_axis gives for the last axis, in a third of the time."""
    rows = x.shape[:-1]
    return x.take(indices + np.arange(math.prod(rows)).reshape(*rows, 1) * x.shape[-1])


def _natively_ordered(x: Array) -> Array:
    """NumPy's sorts do not know where bfloat16's NaN belongs."""
    return x.astype(np.float32) if x.dtype.kind == "V" else x


def _descending(keys: Array) -> Array:
    return keys.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1]


def _largest(keys: Array, count: int) -> Array:
    """The positions, in increasing order, of the `count` largest in each row."""
    least = np.partition(keys, -count)[..., -count, None]
    kept = keys >= least
    if np.count_nonzero(kept) > least.size * count:
        tied = keys == least
        excess = kept.sum(-1, keepdims=True) - count
        kept &= ~tied | (np.cumsum(tied[..., ::-1], -1)[..., ::-1] > excess)
    return np.flatnonzero(kept).reshape(*keys.shape[:-1], count) % keys.shape[-1]


@top_k.shape
def _top_k_shape(x: Spec, k: Spec, **_: Any) -> list[Dims] | None:
    (count,) = as_shape([scalar_of(k, "TopKV2's k")], "TopKV2")
    if (dims := x.ranked_at_least(1, "TopKV2's input")) is None:
        return None
    if count > dims[-1]:
        raise InvalidArgumentError(f"TopKV2 cannot take {count} from the last axis of {dims}.")
    return [(*dims[:-1], count)] * 2


@top_k.gradient("input")
def _top_k_gradient(grads: Any, results: Any, x: Tensor, k: Tensor, **_: Any) -> Tensor:
    shape, size = shape_of(x), size_along(x, -1)
    rows = OPS["Prod"](shape[:-1], 0)
    columns = movement.reshape(
        elementwise.cast_to(results[1], dtypes.int32), [rows, size_along(results[1], -1)]
    )
    places = movement.reshape(creation.range_(0, rows, 1)[:, None] * size + columns, [-1, 1])
    flat = scatter.scatter_nd(places, movement.reshape(grads[0], [-1]), [rows * size])
    return movement.reshape(flat, shape)


def _bound_op(name: str, side: Literal["left", "right"]) -> Op:
    """Defines the op that finds where each value belongs in the sorted row of the same index."""

    def kernel(rows: Array, values: Array, *, out_type: DType = dtypes.int32) -> Array:
        rows, values = _natively_ordered(rows), _natively_ordered(values)
        found = [row.searchsorted(own, side) for row, own in zip(rows, values, strict=True)]
        return np.array(found, out_type.numpy).reshape(values.shape)

    def rule(rows: Spec, values: Spec, *, out_type: DType) -> Dims:
        searched = rows.ranked(2, f"{name}'s sorted_inputs")
        wanted = values.ranked(2, f"{name}'s values")
        if differ(searched[0], wanted[0]):
            raise InvalidArgumentError(
                f"{name} needs a sorted row per row of values, but has {searched} and {wanted}."
            )
        return wanted

    signature = f"{name}(sorted_inputs: T, values: T) -> output: out_type"
    op = Op(Kind.HOST, signature, kernel, compiled_from=1024, T=REALS, out_type=INDEX)
    op.without_gradient().shape(rule)
    return op


lower_bound = _bound_op("LowerBound", "left")
upper_bound = _bound_op("UpperBound", "right")


def _firsts_by_hashing(keys: Iterable[Any], length: int) -> Array:
    """Each NaN of a list is an object of its own, and so a key of its own."""
    seen: dict[Any, int] = {}
    return np.fromiter(map(seen.setdefault, keys, range(length)), np.intp, length)


def _firsts(x: Array) -> Array:
    """For each element of a vector, the position of the first that equals it."""
    if x.dtype == object or len(x) <= _FEW_TO_SORT:
        return _firsts_by_hashing(x.tolist(), len(x))
    if x.dtype.kind in "iu" and (span := int(x.max()) - int(least := x.min()) + 1) <= 8 * len(x):
        table = np.full(span, len(x))
        codes = np.subtract(x, least, dtype=np.intp, casting="unsafe")
        np.minimum.at(table, codes, np.arange(len(x)))
        return table[codes]
    order, firsts = _natively_ordered(x).argsort(), np.empty(len(x), np.intp)
    splits = run_splits(x[order])
    firsts[order] = np.minimum.reduceat(order, splits[:-1]).repeat(lengths_of(splits))
    return firsts


def _first_slices(x: Array, axis: int) -> Array:
    """`_firsts` for the slices along an axis."""
    rows = x.swapaxes(0, axis).reshape(x.shape[axis], math.prod(spliced(x.shape, axis)))
    if x.dtype == object or not x.size or np.count_nonzero(x != x):
        return _firsts_by_hashing(map(tuple, rows.tolist()), len(rows))
    # Adding zero gives -0.0 the bytes of 0.0.
    return _firsts_by_hashing(row_bytes(np.add(rows, 0, order="C")), len(rows))


def _distinct_shapes(name: str, x: Spec, axis: Spec | None) -> list[Dims | None]:
    count = 0 if axis is None else axis.ranked(1, f"{name}'s axis")[0]
    if axis is None or count == 0:
        return [(UNKNOWN,), x.ranked(1, f"{name}'s x"), (UNKNOWN,)]
    if x.dims is None or (along := axis_of(axis, len(x.dims), name)) is None:
        return [None, (UNKNOWN,), (UNKNOWN,)]
    return [spliced(x.dims, along, UNKNOWN), (x.dims[along],), (UNKNOWN,)]


def _unique_op(name: str, *, with_axis: bool, with_counts: bool) -> Op:
    inputs = "x: T, axis: Taxis" if with_axis else "x: T"
    outputs = ["y: T", "idx: out_idx", "count: out_idx"][: 2 + with_counts]

    def kernel(x: Array, axis: Array | None = None, *, out_idx: DType = dtypes.int32) -> Any:
        along = 0 if axis is None or not axis.size else axis.item() % x.ndim
        firsts = _firsts(x) if x.ndim == 1 else _first_slices(x, along)
        (kept,) = (firsts == np.arange(len(firsts))).nonzero()
        numbers = np.empty(len(firsts), out_idx.numpy)
        numbers[kept] = np.arange(len(kept))
        y, ids = x.take(kept, along), numbers[firsts]
        return (y, ids, np.bincount(ids)) if with_counts else (y, ids)

    signature = f"{name}({inputs}) -> {', '.join(outputs)}"
    op = Op(Kind.HOST, signature, kernel, T=_COMPARABLE, Taxis=INDEX, out_idx=INDEX)
    op.shape(lambda x, axis=None, **_: _distinct_shapes(name, x, axis)[: len(outputs)])
    return op


unique = _unique_op("Unique", with_axis=False, with_counts=False)
unique_v2 = _unique_op("UniqueV2", with_axis=True, with_counts=False)
unique_with_counts = _unique_op("UniqueWithCounts", with_axis=False, with_counts=True)
unique_with_counts_v2 = _unique_op("UniqueWithCountsV2", with_axis=True, with_counts=True)
