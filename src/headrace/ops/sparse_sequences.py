"""Ops that treat the last axis of a sparse tensor as a set or a sequence, and feature crosses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import ALL, INTEGERS, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Kind, Op, host_op
from headrace.core.spec import UNKNOWN, Array, Dim, Dims, Spec, differ, larger
from headrace.ops import sparse
from headrace.ops.coordinates import as_numpy_key, valid_coordinates

Parts = tuple[Array, Array, Array]

_MEMBERS = INTEGERS | {dtypes.string}
# Which members each operation keeps, by whether they are in a (1), in b (2) or in both (3).
_KEPT = {"a-b": [1], "b-a": [2], "intersection": [3], "union": [1, 2, 3]}
_MIXER = np.uint64(0xC6A4A7935BD1E995)


def _every_element(dense: Array) -> Parts:
    return np.argwhere(np.ones(dense.shape, bool)), dense.ravel(), np.array(dense.shape)


def _checked(parts: Sequence[Array], validate: bool, op_name: str) -> Parts:
    indices, values, shape = parts
    valid_coordinates(indices, tuple(shape.tolist()), "", op_name)
    if validate:
        sparse.check_order(indices, op_name)
    return indices, values, shape


def _offsets(groups: Array) -> Array:
    """For sorted rows of coordinates, how many equal ones come before each."""
    places = np.arange(len(groups))
    is_new = np.diff(groups, axis=0, prepend=-1).any(1)
    return places - np.maximum.accumulate(np.where(is_new, places, 0))


def _combine_sets(a: Parts, b: Parts, operation: str, op_name: str) -> Parts:
    if not np.array_equal(a[2][:-1], b[2][:-1]):
        raise InvalidArgumentError(
            f"{op_name} needs shapes that differ only in their last size, not {a[2]} and {b[2]}."
        )
    members, codes = np.unique(np.concatenate([a[1], b[1]]), return_inverse=True)
    pairs = np.column_stack([np.concatenate([a[0], b[0]])[:, :-1], codes])
    pairs, which = np.unique(pairs, axis=0, return_inverse=True)
    sides = np.zeros(len(pairs), np.uint8)
    sides[which.ravel()[: len(a[1])]] = 1
    sides[which.ravel()[len(a[1]) :]] |= 2
    pairs = pairs[np.isin(sides, _KEPT[operation])]
    offsets = _offsets(pairs[:, :-1])
    shape = np.append(a[2][:-1], offsets.max(initial=-1) + 1)
    return np.column_stack([pairs[:, :-1], offsets]), members[pairs[:, -1]], shape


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

    def kernel(*arrays: Array, set_operation: str, validate_indices: bool = True) -> Parts:
        a, b = (
            _checked(parts, validate_indices, name) if len(parts) == 3 else _every_element(parts[0])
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
    sets = _checked(parts, validate_indices, "SetSize")
    sizes = np.zeros(sets[2][:-1], np.int32)
    np.add.at(sizes, as_numpy_key(_combine_sets(sets, sets, "union", "SetSize")[0][:, :-1]), 1)
    return sizes


@set_size.without_gradient().shape
def _set_size_shape(*specs: Spec, validate_indices: bool) -> Dims | None:
    _rank_of_sets(specs, "SetSize")
    return None if (sizes := specs[2].sizes()) is None else sizes[:-1]


def _sequences(indices: Array, values: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
    starts = np.flatnonzero(_offsets(indices[:, :-1]) == 0)
    return zip(map(tuple, indices[starts, :-1]), np.split(values, starts[1:]), strict=False)


def _levenshtein(a: Array, b: Array) -> int:
    """A running minimum settles the insertions along each row of the table at once."""
    a, b = sorted((a, b), key=len)
    row = steps = np.arange(len(b) + 1)
    for item in a:
        costs = np.append(row[0] + 1, np.minimum(row[1:] + 1, row[:-1] + (b != item)))
        row = np.minimum.accumulate(costs - steps) + steps
    return row[-1]


@host_op(
    "EditDistance(hypothesis_indices: int64, hypothesis_values: T, hypothesis_shape: int64, "
    "truth_indices: int64, truth_values: T, truth_shape: int64) -> output: float32",
    T=ALL,
)
def edit_distance(*arrays: Array, normalize: bool = True) -> Array:
    """The fewest edits from each hypothesis to its truth, or these per element of the truth."""
    a, b = (_checked(parts, False, "EditDistance") for parts in (arrays[:3], arrays[3:]))
    hypotheses, truths, empty = dict(_sequences(*a[:2])), dict(_sequences(*b[:2])), a[1][:0]
    distances = np.zeros(np.maximum(a[2], b[2])[:-1], np.float32)
    for place in hypotheses.keys() | truths.keys():
        truth = truths.get(place, empty)
        edits = np.float32(_levenshtein(hypotheses.get(place, empty), truth))
        distances[place] = edits / np.float32(len(truth)) if normalize else edits
    return distances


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
    features = [*zip(indices, values, shapes, strict=True), *map(_every_element, dense)]
    if len(batches := {int(shape[0]) for *_, shape in features}) != 1:
        raise InvalidArgumentError(f"Crossed features need one number of rows, not {batches}.")
    (batch,) = batches
    features = [_checked(parts, False, "SparseCross") for parts in features]
    counts = np.array([np.bincount(parts[0][:, 0], minlength=batch) for parts in features])
    totals = counts.prod(0)
    rows = np.arange(batch).repeat(totals)
    offsets = rest = _offsets(rows[:, None])
    picks: list[Array] = []
    for own in counts[::-1]:
        rest, digit = np.divmod(rest, own[rows])
        picks.insert(0, (own.cumsum() - own)[rows] + digit)
    shape = [batch, totals.max(initial=0)]
    return np.column_stack([rows, offsets]), [parts[1] for parts in features], picks, shape


def _joined(features: list[Array], picks: list[Array], separator: bytes) -> Array:
    texts = [x if x.dtype == object else x.astype(bytes).astype(object) for x in features]
    result = texts[0][picks[0]]
    for text, pick in zip(texts[1:], picks[1:], strict=True):
        result = result + np.array(separator, object) + text[pick]
    return result


def _fingerprints(feature: Array) -> Array:
    if feature.dtype != object:
        return feature.astype(np.uint64)
    import farmhash

    return np.fromiter(map(farmhash.fingerprint64, feature), np.uint64, len(feature))


def _hashed(features: list[Array], picks: list[Array], key: int, buckets: int) -> Array:
    """Folds the features' fingerprints into the key, as TensorFlow's FingerprintCat64 does."""

    def mixed(x: Array) -> Array:
        return x ^ (x >> np.uint64(47))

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
