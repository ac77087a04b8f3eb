"""Ops that treat the last axis of a sparse tensor as a set or a sequence, and feature crosses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from itertools import count, pairwise
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import ALL, INTEGERS, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Kind, Op, host_op
from headrace.core.rows import (
    as_indices,
    is_sorted,
    lengths_of,
    longest,
    nested_coordinates,
    padded,
    ranges,
    run_splits,
    sort_keys,
)
from headrace.core.spec import UNKNOWN, Array, Dim, Dims, Spec, differ, larger
from headrace.ops import sparse
from headrace.ops.text import mapped, packed

_MEMBERS = INTEGERS | {dtypes.string}
# Whether each operation keeps a member that is in neither set, in a, in b, or in both.
_KEPT = {
    "a-b": np.array([False, True, False, False]),
    "b-a": np.array([False, False, True, False]),
    "intersection": np.array([False, False, False, True]),
    "union": np.array([False, True, True, True]),
}
_MIXER, _SHIFT = np.uint64(0xC6A4A7935BD1E995), np.uint64(47)


class _Rows(NamedTuple):
    """The values of a tensor, and the position of each among the flattened outer axes."""

    ids: Array
    values: Array
    outer: list[int]


def _dense_rows(dense: Array) -> _Rows:
    *outer, width = dense.shape
    return _Rows(np.arange(math.prod(outer)).repeat(width), dense.ravel(), outer)


def _sparse_rows(parts: Sequence[Array], ordered: bool, op_name: str) -> _Rows:
    indices, values, shape = parts
    *outer, width = shape.tolist()
    return _Rows(
        sparse.flat_places(indices, shape, ordered, op_name) // (width or 1), values, outer
    )


def _codes(values: Array) -> tuple[Array, int]:
    """Integers from 0 that compare as the values do, and a bound on them."""
    if values.dtype == object or not values.size:
        listed = values.tolist()
        numbers = dict(zip(sorted(set(listed)), count()))
        return packed(map(numbers.__getitem__, listed), dtype=np.int64), len(numbers)
    least = values[values.argmin()]
    if (bound := int(values[values.argmax()]) - int(least) + 1) < 1 << 31:
        return np.subtract(values, least, dtype=np.int64, casting="unsafe"), bound
    return np.unique(values, return_inverse=True)[1], len(values)


def _members(rows: _Rows) -> tuple[Array, Array]:
    """The order that sorts each row's values, and where in that order each new one comes."""
    codes, bound = _codes(rows.values)
    keys = sort_keys((rows.ids, codes), (math.prod(rows.outer), bound))
    order = keys.argsort()
    return order, run_splits(keys[order])[:-1]


def _combine_sets(a: _Rows, b: _Rows, operation: str, op_name: str) -> tuple[Any, ...]:
    if a.outer != b.outer:
        raise InvalidArgumentError(
            f"{op_name} needs shapes that differ only in their last size, but they begin "
            f"{a.outer} and {b.outer}."
        )
    both = _Rows(np.concatenate([a.ids, b.ids]), np.concatenate([a.values, b.values]), a.outer)
    order, starts = _members(both)
    sides = np.bitwise_or.reduceat((order >= len(a.ids)) + 1, starts)
    kept = order[starts[_KEPT[operation][sides]]]
    ids = both.ids[kept]
    sizes = lengths_of(run_splits(ids))
    outer = np.unravel_index(ids, a.outer) if len(a.outer) > 1 else [ids]
    return as_indices([*outer, ranges(0, sizes)]), both.values[kept], [*a.outer, longest(sizes)]


def _rank_of_sets(specs: Sequence[Spec], op_name: str) -> Dim:
    if len(specs) == 3:
        rank = sparse.sparse_dims(specs[0], specs[1], specs[2], op_name)[1]
    else:
        rank = UNKNOWN if specs[0].rank is None else specs[0].rank
    if rank < 2:
        raise InvalidArgumentError(f"{op_name} needs tensors of rank 2 or more, not {rank}.")
    return rank


def _set_op(name: str, dense_count: int) -> Op:
    """Defines the op whose first `dense_count` of two operands are dense."""
    inputs = [
        f"set{n}: T"
        if n <= dense_count
        else f"set{n}_indices: int64, set{n}_values: T, set{n}_shape: int64"
        for n in (1, 2)
    ]
    cut = 1 if dense_count else 3

    def kernel(*arrays: Array, set_operation: str, validate_indices: bool = True) -> Any:
        a, b = (
            _sparse_rows(parts, validate_indices, name) if len(parts) == 3 else _dense_rows(*parts)
            for parts in (arrays[:cut], arrays[cut:])
        )
        return _combine_sets(a, b, set_operation.lower(), name)

    def rule(*specs: Spec, set_operation: str, validate_indices: bool) -> tuple[Dims, ...]:
        if set_operation.lower() not in _KEPT:
            raise InvalidArgumentError(f"{name} does one of {list(_KEPT)}, not {set_operation!r}.")
        a, b = _rank_of_sets(specs[:cut], name), _rank_of_sets(specs[cut:], name)
        if differ(a, b):
            raise InvalidArgumentError(f"{name} needs tensors of one rank, not {a} and {b}.")
        rank = b if a is UNKNOWN else a
        return (UNKNOWN, rank), (UNKNOWN,), (rank,)

    outputs = "result_indices: int64, result_values: T, result_shape: int64"
    op = Op(Kind.HOST, f"{name}({', '.join(inputs)}) -> {outputs}", kernel, T=_MEMBERS)
    op.shape(rule)
    return op.without_gradient()


dense_to_dense_set_operation = _set_op("DenseToDenseSetOperation", 2)
dense_to_sparse_set_operation = _set_op("DenseToSparseSetOperation", 1)
sparse_to_sparse_set_operation = _set_op("SparseToSparseSetOperation", 0)


@host_op("SetSize(set_indices: int64, set_values: T, set_shape: int64) -> size: int32", T=_MEMBERS)
def set_size(*parts: Array, validate_indices: bool = True) -> Array:
    """How many different values there are along the last axis."""
    rows = _sparse_rows(parts, validate_indices, "SetSize")
    order, starts = _members(rows)
    return np.bincount(rows.ids[order[starts]], minlength=math.prod(rows.outer)).reshape(rows.outer)


@set_size.without_gradient().shape
def _set_size_shape(*specs: Spec, validate_indices: bool) -> Dims | None:
    _rank_of_sets(specs, "SetSize")
    return None if (sizes := specs[2].sizes()) is None else sizes[:-1]


def _ordered(rows: _Rows) -> tuple[Array, Array]:
    """The values row after row, and the length of each row."""
    ids, values, outer = rows
    values = values if is_sorted(ids) else values[ids.argsort(kind="stable")]
    return values, np.bincount(ids, minlength=math.prod(outer))


def _levenshtein(a: Array, m: Array, b: Array, n: Array) -> Array:
    """The distances between the rows of a, of lengths m, and those of b, of lengths n.

    The tables of all pairs are filled together, a line at a time. A cell holds its distance less
    its two coordinates, so that only a match or a substitution changes it, and a running minimum
    settles the insertions.
    """
    height, width = longest(m), longest(n)
    if height > width:
        return _levenshtein(b, n, a, m)
    a, b = padded(a, m, height, a[:1]).T.copy(), padded(b, n, width, b[:1]).T.copy()
    line = np.zeros((width + 1, len(m)), np.int32)
    for step, items in enumerate(a):
        diagonal = line[:-1] - (b == items) - 1
        _accumulate_minimum(diagonal)
        np.minimum(line[1:], diagonal * (step < m), out=line[1:])
    return line[n, np.arange(len(n))] + m + n


def _accumulate_minimum(x: Array) -> None:
    """Down the columns, in place. NumPy's own goes a column at a time, which is slow for many."""
    if x.shape[1] < 200:
        np.minimum.accumulate(x, out=x)
        return
    for above, row in pairwise(x):
        np.minimum(above, row, out=row)


def _distances(a: Array, m: Array, b: Array, n: Array) -> Array:
    """Takes the longest pairs apart from the others, so that padding to them costs little."""
    sizes = np.maximum(m, n)
    most = longest(sizes)
    if most * len(sizes) <= 4096 + 3 * (len(a) + len(b)):
        return _levenshtein(a, m, b, n)
    distances, is_long = np.empty(len(sizes), np.int64), 2 * sizes > most
    for part in is_long, ~is_long:
        distances[part] = _distances(a[part.repeat(m)], m[part], b[part.repeat(n)], n[part])
    return distances


@host_op(
    "EditDistance(hypothesis_indices: int64, hypothesis_values: T, hypothesis_shape: int64, "
    "truth_indices: int64, truth_values: T, truth_shape: int64) -> output: float32",
    T=ALL,
)
def edit_distance(*arrays: Array, normalize: bool = True) -> Array:
    """The fewest edits from each hypothesis to its truth, or these per element of the truth."""
    shape = np.maximum(arrays[2], arrays[5])
    (a, m), (b, n) = (
        _ordered(_sparse_rows([indices, values, shape], False, "EditDistance"))
        for indices, values in (arrays[:2], arrays[3:5])
    )
    edits = _distances(a, m, b, n).astype(np.float32)
    if normalize:
        np.divide(edits, n, out=edits, where=edits > 0)
    return edits.reshape(shape[:-1])


@edit_distance.without_gradient().shape
def _edit_distance_shape(*specs: Spec, normalize: bool) -> Dims | None:
    if differ(*(_rank_of_sets(parts, "EditDistance") for parts in (specs[:3], specs[3:]))):
        raise InvalidArgumentError("EditDistance needs a hypothesis and a truth of one rank.")
    a, b = specs[2].sizes(), specs[5].sizes()
    return None if a is None or b is None else tuple(map(larger, a[:-1], b[:-1]))


def _crossed(
    indices: list[Array], values: list[Array], shapes: list[Array], dense: list[Array]
) -> tuple[Array, list[Array], list[Array], list[int]]:
    """The indices, each feature's values, which of them each cross takes, and the shape."""
    rows = list(map(_feature_rows, indices, values, shapes)) + list(map(_dense_rows, dense))
    if len(batches := {feature.outer[0] for feature in rows}) != 1:
        raise InvalidArgumentError(f"Crossed features need one number of rows, not {batches}.")
    features, counts = zip(*map(_ordered, rows), strict=True)
    (ids, rest), shape = nested_coordinates([reduce(mul, counts)])
    crossed, picks = as_indices([ids, rest]), []
    for own in reversed(counts):
        rest, digit = np.divmod(rest, own[ids])
        picks.append((own.cumsum() - own)[ids] + digit)
    return crossed, list(features), picks[::-1], shape


def _feature_rows(indices: Array, values: Array, shape: Array) -> _Rows:
    """A feature's columns do not matter, and a hashed one may have too many to flatten."""
    return _Rows(
        sparse.flat_places(indices[:, :1], shape[:1], False, "SparseCross"), values, [shape[0]]
    )


def _joined(features: list[Array], picks: list[Array], separator: bytes) -> Array:
    texts = [x if x.dtype == object else mapped(b"%d".__mod__, x) for x in features]
    columns = [text[pick].tolist() for text, pick in zip(texts, picks, strict=True)]
    return packed(map(separator.join, zip(*columns, strict=True)))


def _fingerprints(feature: Array) -> Array:
    if feature.dtype != object:
        return feature.view(np.uint64)
    import farmhash

    return mapped(farmhash.fingerprint64, feature, np.uint64)


def _hashed(features: list[Array], picks: list[Array], key: int, buckets: int) -> Array:
    """Folds the features' fingerprints into the key, as TensorFlow's FingerprintCat64 does."""

    def mixed(x: Array) -> Array:
        return x ^ (x >> _SHIFT)

    result = np.full(len(picks[0]), key % (1 << 64), np.uint64)
    for feature, pick in zip(features, picks, strict=True):
        prints = _fingerprints(feature)
        result = (result ^ _MIXER ^ mixed(prints[pick] * _MIXER) * _MIXER) * _MIXER
        result = mixed(mixed(result) * _MIXER)
    return result % np.uint64(buckets or dtypes.int64.max)


_FEATURES = "indices: N*int64, values: *sparse_types, shapes: N*int64, dense_inputs: *dense_types"


@host_op(
    f"SparseCross({_FEATURES}) "
    "-> output_indices: int64, output_values: out_type, output_shape: int64",
    out_type=frozenset({dtypes.int64, dtypes.string}),
)
def sparse_cross(
    *inputs: list[Array],
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_type: DType,
    internal_type: DType,
) -> tuple[Any, ...]:
    """In each row, every way to pick one value of each feature, the sparse ones first."""
    indices, features, picks, shape = _crossed(*inputs)
    if hashed_output:
        return indices, _hashed(features, picks, hash_key, num_buckets), shape
    return indices, _joined(features, picks, b"_X_"), shape


@host_op(
    f"SparseCrossV2({_FEATURES}, sep: string) "
    "-> output_indices: int64, output_values: string, output_shape: int64"
)
def sparse_cross_v2(*inputs: Any) -> tuple[Any, ...]:
    indices, features, picks, shape = _crossed(*inputs[:4])
    return indices, _joined(features, picks, inputs[4].item()), shape


@sparse_cross.without_gradient().shape
@sparse_cross_v2.without_gradient().shape
def _cross_shape(
    indices: list[Spec],
    values: list[Spec],
    shapes: list[Spec],
    dense: list[Spec],
    *_: Any,
    **__: Any,
) -> tuple[Dims, ...]:
    for parts in zip(indices, values, shapes, strict=True):
        if differ(rank := sparse.sparse_dims(*parts, "SparseCross")[1], 2):
            raise InvalidArgumentError(f"Only matrices can be crossed, not rank {rank}.")
    for feature in dense:
        feature.ranked(2, "A crossed feature")
    if any(x.dtype not in (dtypes.int64, dtypes.string) for x in (*values, *dense)):
        raise InvalidArgumentError("Crossed features are int64 or strings.")
    return (UNKNOWN, 2), (UNKNOWN,), (2,)
