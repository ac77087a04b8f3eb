"""Ops that parse Examples and SequenceExamples into dense, sparse and ragged tensors.

Each takes a vector of records, or one record, whose results then lack the batch axis.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from headrace.core.dtypes import INDEX, DType, as_dtype
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import composite_op, host_op
from headrace.core.rows import (
    as_indices,
    longest,
    nested_coordinates,
    padded,
    ranges,
    rows_of,
    splits_of,
)
from headrace.core.shapes import TensorShape
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, differ, dims_of
from headrace.core.tensor import Tensor
from headrace.formats import examples
from headrace.formats.examples import Column

Types = Sequence[DType]
Shapes = Sequence[TensorShape]


def _wanted(*groups: tuple[Array, Types]) -> list[tuple[bytes, DType]]:
    return [pair for keys, types in groups for pair in zip(keys.flat, types, strict=True)]


def _types_of(defaults: Sequence[Array]) -> list[DType]:
    return [as_dtype(default.dtype) for default in defaults]


def _transposed(rows: Iterable[Sequence[Any]], width: int) -> list[Sequence[Any]]:
    return list(zip(*rows, strict=True)) or [()] * width


def _refuse(
    key: bytes, wrong: Array, names: Array, fault: str, counts: Array | None = None
) -> None:
    """Raises for the first record that is wrong, if any is."""
    if np.count_nonzero(wrong):
        index = int(wrong.argmax())
        name = names.flat[index].decode(errors="replace") if names.size else index
        found = "" if counts is None else f", but has {counts[index]}"
        raise InvalidArgumentError(
            f"The feature {key.decode(errors='replace')!r} of record {name} {fault}{found}."
        )


def _items(column: Column, key: bytes, inner: Sequence[int], names: Array) -> tuple[Array, Array]:
    """The values as items of shape `inner`, and how many each record has."""
    values, counts, _ = column
    stride = math.prod(inner)
    wrong = counts % stride != 0 if stride else counts != 0
    _refuse(key, wrong, names, f"needs a multiple of {stride} values", counts)
    counts = counts // max(stride, 1)
    return values.reshape(counts.sum(), *inner), counts


def _dense(column: Column, key: bytes, default: Array, shape: TensorShape, names: Array) -> Array:
    values, counts, present = column
    sizes = shape.as_list()
    if sizes and sizes[0] is None:
        values, counts = _items(column, key, sizes[1:], names)
        return padded(values, counts, longest(counts), default.reshape(()))
    size = math.prod(sizes)
    if np.count_nonzero(counts != size):
        fault = f"needs {size} values for the shape {shape}"
        _refuse(key, present & (counts != size), names, fault, counts)
    if np.count_nonzero(present) == len(present):
        return values.reshape(len(counts), *sizes)
    if not default.size:
        _refuse(key, ~present, names, "is missing, and has no default_value")
    result = np.full((len(counts), *sizes), default, values.dtype)
    result[present] = values.reshape(present.sum(), *sizes)
    return result


def _sparse(values: Array, levels: Sequence[Array], batched: bool) -> tuple[Array, Array, Array]:
    """The indices, values and shape of nested rows, from their lengths, outermost first."""
    if not batched and len(levels) == 1:
        return np.arange(len(values))[:, None], values, levels[0]
    (coordinates, shape), first = nested_coordinates(levels), 0 if batched else 1
    return as_indices(coordinates[first:]), values, np.array(shape[first:])


def _features(
    columns: Sequence[Column],
    serialized: Array,
    names: Array,
    sparse_count: int,
    dense_keys: Array,
    defaults: Sequence[Array],
    shapes: Shapes,
) -> tuple[Sequence[Array], ...]:
    """The outputs of ParseExampleV2, from its sparse, dense and ragged columns in that order."""
    rest, batched = iter(columns), serialized.ndim > 0
    sparse = [_sparse(c.values, [c.counts], batched) for c in islice(rest, sparse_count)]
    dense = [
        _dense(next(rest), key, default, shape, names)[slice(None) if batched else 0, ...]
        for key, default, shape in zip(dense_keys.flat, defaults, shapes, strict=True)
    ]
    ragged = [(column.values, splits_of(column.counts)) for column in rest]
    return *_transposed(sparse, 3), dense, *_transposed(ragged, 2)


def _batch_dims(serialized: Spec, names: Spec) -> Dims | None:
    if serialized.dims is not None and len(serialized.dims) > 1:
        raise InvalidArgumentError(
            f"Records to parse must be a scalar or a vector, but have shape {serialized.dims}."
        )
    if differ(names.size, 0) and differ(names.size, serialized.size):
        raise InvalidArgumentError(f"There are {names.size} names for {serialized.size} records.")
    return serialized.dims


def _check_keys(keys: Spec, types: Types, *others: Sequence[Any]) -> None:
    if differ(keys.size, len(types)) or any(len(other) != len(types) for other in others):
        raise InvalidArgumentError(
            f"Each of {keys.size} features needs its dtype, and its shape or type of row splits, "
            f"but the numbers of those are {[len(each) for each in (types, *others)]}."
        )
    for dtype in types:
        if dtype not in examples.KINDS:
            raise InvalidArgumentError(f"A feature is float32, int64 or string, not {dtype.name}.")


def _check_default(default: Spec, shape: TensorShape) -> None:
    if shape.rank is None or not shape[1:].is_fully_defined():
        raise InvalidArgumentError(f"Only a feature's first size may be open, unlike in {shape}.")
    if not shape.is_fully_defined():
        if differ(default.size, 1):
            raise InvalidArgumentError(f"Padding must be one value, but has shape {default.shape}.")
    elif differ(default.size, 0) and not shape.is_compatible_with(default.shape):
        raise InvalidArgumentError(
            f"A feature of shape {shape} cannot have a default of shape {default.shape}."
        )


def _sparse_shapes(batch: Dims | None, levels: int, count: int) -> list[list[Dims]]:
    rank = UNKNOWN if batch is None else len(batch) + levels
    return [[(UNKNOWN, rank)] * count, [(UNKNOWN,)] * count, [(rank,)] * count]


def _dense_shapes(batch: Dims | None, shapes: Shapes) -> list[Dims | None]:
    return [None if batch is None else (*batch, *(dims_of(shape) or ())) for shape in shapes]


def _splits_shapes(batch: Dims | None, types: Types) -> list[Dims]:
    if not INDEX.issuperset(types):
        raise InvalidArgumentError(f"Row splits are int32 or int64, unlike some of {types}.")
    return [(batch[0] + 1 if batch else UNKNOWN,)] * len(types)


@host_op(
    "ParseExampleV2(serialized: string, names: string, sparse_keys: string, dense_keys: string, "
    "ragged_keys: string, dense_defaults: *Tdense) -> sparse_indices: num_sparse*int64, "
    "sparse_values: *sparse_types, sparse_shapes: num_sparse*int64, dense_values: *Tdense, "
    "ragged_values: *ragged_value_types, ragged_row_splits: *ragged_split_types"
)
def parse_example(
    serialized: Array,
    names: Array,
    sparse_keys: Array,
    dense_keys: Array,
    ragged_keys: Array,
    defaults: Sequence[Array],
    *,
    num_sparse: int,
    sparse_types: tuple[DType, ...],
    ragged_value_types: tuple[DType, ...],
    ragged_split_types: tuple[DType, ...],
    dense_shapes: tuple[TensorShape, ...],
) -> tuple[Sequence[Array], ...]:
    """The features of Examples. An empty default makes a feature required, and a dense shape
    whose first size is open is padded with its default."""
    wanted = _wanted(
        (sparse_keys, sparse_types),
        (dense_keys, _types_of(defaults)),
        (ragged_keys, ragged_value_types),
    )
    columns = examples.columns(serialized.ravel().tolist(), wanted)
    return _features(columns, serialized, names, num_sparse, dense_keys, defaults, dense_shapes)


def parse_each(
    records: Array, *inputs: Any, num_sparse: int, dense_shapes: Shapes, **types: Types
) -> list[tuple[Array, ...]]:
    """For each of a vector of records, the flat outputs of ParseExampleV2 for that one alone."""
    names, sparse_keys, dense_keys, ragged_keys, defaults = inputs
    wanted = _wanted(
        (sparse_keys, types["sparse_types"]),
        (dense_keys, _types_of(defaults)),
        (ragged_keys, types["ragged_value_types"]),
    )
    rest = iter(examples.columns(records.tolist(), wanted))

    def owned(values: Array, counts: Array) -> list[Array]:
        """A view that stayed in a shuffle's buffer would keep all the records in memory."""
        return list(map(np.ndarray.copy, rows_of(values, splits_of(counts))))

    sparse = [
        (owned(ranges(0, counts)[:, None], counts), owned(values, counts), list(counts[:, None]))
        for values, counts, _ in islice(rest, num_sparse)
    ]
    dense = []
    for key, default, shape in zip(dense_keys.flat, defaults, dense_shapes, strict=True):
        column = next(rest)
        if shape.is_fully_defined():
            rows = _dense(column, key, default, shape, names)
            dense.append([rows[row, ...].copy() for row in range(len(rows))])
        else:
            dense.append(owned(*_items(column, key, shape.as_list()[1:], names)))
    ragged = [
        (owned(values, counts), list(np.outer(counts, [0, 1]).astype(dtype.numpy)))
        for (values, counts, _), dtype in zip(rest, types["ragged_split_types"], strict=True)
    ]
    outputs = chain(*_transposed(sparse, 3), dense, *_transposed(ragged, 2))
    return list(zip(*outputs, strict=True))


@parse_example.without_gradient().shape
def _parse_example_shape(
    serialized: Spec,
    names: Spec,
    sparse_keys: Spec,
    dense_keys: Spec,
    ragged_keys: Spec,
    defaults: Sequence[Spec],
    *,
    num_sparse: int,
    sparse_types: Types,
    ragged_value_types: Types,
    ragged_split_types: Types,
    dense_shapes: Shapes,
) -> tuple[Any, ...]:
    batch = _batch_dims(serialized, names)
    _check_keys(sparse_keys, sparse_types, range(num_sparse))
    _check_keys(dense_keys, [default.dtype for default in defaults], dense_shapes)
    _check_keys(ragged_keys, ragged_value_types, ragged_split_types)
    for default, shape in zip(defaults, dense_shapes, strict=True):
        _check_default(default, shape)
    return (
        *_sparse_shapes(batch, 1, num_sparse),
        _dense_shapes(batch, dense_shapes),
        [(UNKNOWN,)] * len(ragged_value_types),
        _splits_shapes(batch, ragged_split_types),
    )


def _without_ragged(*inputs: Any, **attrs: Any) -> Any:
    """The older ops, in terms of the newest."""
    serialized, names, sparse_keys, dense_keys, defaults = inputs
    none = np.array([], object)
    keys = [list(keys) or none for keys in (sparse_keys, dense_keys, ())]
    attrs |= {"ragged_value_types": (), "ragged_split_types": ()}
    return parse_example(serialized, names, *keys, defaults, **attrs)[:4]


_OLDER_OUTPUTS = (
    "sparse_indices: {0}*int64, sparse_values: *sparse_types, sparse_shapes: {0}*int64, "
    "dense_values: *Tdense"
)


@composite_op(
    "ParseExample(serialized: string, names: string, sparse_keys: Nsparse*string, "
    f"dense_keys: Ndense*string, dense_defaults: *Tdense) -> {_OLDER_OUTPUTS.format('Nsparse')}"
)
def parse_example_v1(
    serialized: Tensor,
    names: Tensor,
    sparse_keys: Sequence[Tensor],
    dense_keys: Sequence[Tensor],
    defaults: Sequence[Tensor],
    *,
    sparse_types: tuple[DType, ...],
    dense_shapes: tuple[TensorShape, ...],
) -> Any:
    """The features of a vector of Examples, with a tensor for each key."""
    serialized.spec.ranked(1, "ParseExample's records")
    attrs = {"sparse_types": sparse_types, "dense_shapes": dense_shapes}
    inputs = serialized, names, sparse_keys, dense_keys, defaults
    return _without_ragged(*inputs, num_sparse=len(sparse_keys), **attrs)


@composite_op(
    "ParseSingleExample(serialized: string, dense_defaults: *Tdense) -> "
    + _OLDER_OUTPUTS.format("num_sparse")
)
def parse_single_example(
    serialized: Tensor,
    defaults: Sequence[Tensor],
    *,
    num_sparse: int,
    sparse_keys: tuple[str, ...],
    dense_keys: tuple[str, ...],
    sparse_types: tuple[DType, ...],
    dense_shapes: tuple[TensorShape, ...],
) -> Any:
    """The features of one Example, with the keys as attributes."""
    serialized.spec.ranked(0, "ParseSingleExample's record")
    attrs = {"num_sparse": num_sparse, "sparse_types": sparse_types, "dense_shapes": dense_shapes}
    names = np.array([], object)
    return _without_ragged(serialized, names, sparse_keys, dense_keys, defaults, **attrs)


parse_example_v1.without_gradient()
parse_single_example.without_gradient()


def _dense_steps(
    steps: Column, lengths: Array, key: bytes, shape: TensorShape, names: Array
) -> Array:
    sizes = shape.as_list()
    if np.count_nonzero(uneven := steps.counts != math.prod(sizes)):
        wrong = np.zeros(len(lengths), bool)
        wrong[np.arange(len(lengths)).repeat(lengths)[uneven]] = True
        _refuse(key, wrong, names, f"needs {math.prod(sizes)} values at each step")
    values = steps.values.reshape(len(steps.counts), *sizes)
    return padded(values, lengths, longest(lengths), b"" if values.dtype == object else 0)


@host_op(
    "ParseSequenceExampleV2(serialized: string, debug_name: string, context_sparse_keys: string, "
    "context_dense_keys: string, context_ragged_keys: string, feature_list_sparse_keys: string, "
    "feature_list_dense_keys: string, feature_list_ragged_keys: string, "
    "feature_list_dense_missing_assumed_empty: bool, context_dense_defaults: *Tcontext_dense) -> "
    "context_sparse_indices: Ncontext_sparse*int64, context_sparse_values: *context_sparse_types, "
    "context_sparse_shapes: Ncontext_sparse*int64, context_dense_values: *Tcontext_dense, "
    "context_ragged_values: *context_ragged_value_types, "
    "context_ragged_row_splits: *context_ragged_split_types, "
    "feature_list_sparse_indices: Nfeature_list_sparse*int64, "
    "feature_list_sparse_values: *feature_list_sparse_types, "
    "feature_list_sparse_shapes: Nfeature_list_sparse*int64, "
    "feature_list_dense_values: *feature_list_dense_types, "
    "feature_list_dense_lengths: Nfeature_list_dense*int64, "
    "feature_list_ragged_values: *feature_list_ragged_value_types, "
    "feature_list_ragged_outer_splits: *feature_list_ragged_split_types, "
    "feature_list_ragged_inner_splits: *feature_list_ragged_split_types"
)
def parse_sequence_example(
    serialized: Array,
    names: Array,
    sparse_keys: Array,
    dense_keys: Array,
    ragged_keys: Array,
    list_sparse_keys: Array,
    list_dense_keys: Array,
    list_ragged_keys: Array,
    may_be_missing: Array,
    defaults: Sequence[Array],
    *,
    Ncontext_sparse: int = 0,
    context_sparse_types: tuple[DType, ...] = (),
    context_ragged_value_types: tuple[DType, ...] = (),
    context_ragged_split_types: tuple[DType, ...] = (),
    context_dense_shapes: tuple[TensorShape, ...] = (),
    Nfeature_list_sparse: int = 0,
    Nfeature_list_dense: int = 0,
    feature_list_dense_types: tuple[DType, ...] = (),
    feature_list_sparse_types: tuple[DType, ...] = (),
    feature_list_ragged_value_types: tuple[DType, ...] = (),
    feature_list_ragged_split_types: tuple[DType, ...] = (),
    feature_list_dense_shapes: tuple[TensorShape, ...] = (),
) -> tuple[Sequence[Array], ...]:
    """The context of SequenceExamples, and their feature lists, which have an axis of steps."""
    in_context = _wanted(
        (sparse_keys, context_sparse_types),
        (dense_keys, _types_of(defaults)),
        (ragged_keys, context_ragged_value_types),
    )
    in_lists = _wanted(
        (list_sparse_keys, feature_list_sparse_types),
        (list_dense_keys, feature_list_dense_types),
        (list_ragged_keys, feature_list_ragged_value_types),
    )
    records, batched = serialized.ravel().tolist(), serialized.ndim > 0
    columns, steps, lengths = examples.sequence_columns(records, in_context, in_lists)
    context = _features(
        columns, serialized, names, Ncontext_sparse, dense_keys, defaults, context_dense_shapes
    )
    lists = zip(steps, [np.maximum(n, 0) for n in lengths], [n < 0 for n in lengths], strict=True)
    sparse = [
        _sparse(column.values, [n, column.counts], batched)
        for column, n, _ in islice(lists, Nfeature_list_sparse)
    ]
    dense, rows = [], slice(None) if batched else 0
    described = list_dense_keys.flat, feature_list_dense_shapes, may_be_missing.flat
    for key, shape, optional in zip(*described, strict=True):
        column, n, missing = next(lists)
        _refuse(key, missing & ~optional, names, "is missing, and allow_missing is not set")
        dense.append((_dense_steps(column, n, key, shape, names)[rows], n[rows]))
    ragged = [(column.values, splits_of(n), splits_of(column.counts)) for column, n, _ in lists]
    return *context, *_transposed(sparse, 3), *_transposed(dense, 2), *_transposed(ragged, 3)


@parse_sequence_example.without_gradient().shape
def _parse_sequence_example_shape(serialized: Spec, names: Spec, *inputs: Any, **a: Any) -> Any:
    *context_keys, sparse_keys, dense_keys, ragged_keys, may_be_missing, defaults = inputs
    context = _parse_example_shape(
        serialized,
        names,
        *(*context_keys, defaults),
        num_sparse=a["Ncontext_sparse"],
        sparse_types=a["context_sparse_types"],
        ragged_value_types=a["context_ragged_value_types"],
        ragged_split_types=a["context_ragged_split_types"],
        dense_shapes=a["context_dense_shapes"],
    )
    batch, shapes = serialized.dims, a["feature_list_dense_shapes"]
    split_types = a["feature_list_ragged_split_types"]
    _check_keys(sparse_keys, a["feature_list_sparse_types"], range(a["Nfeature_list_sparse"]))
    for keys in dense_keys, may_be_missing:
        _check_keys(keys, a["feature_list_dense_types"], shapes, range(a["Nfeature_list_dense"]))
    _check_keys(ragged_keys, a["feature_list_ragged_value_types"], split_types)
    if not all(shape.is_fully_defined() for shape in shapes):
        raise InvalidArgumentError(f"The shapes of steps must be fully known, unlike {shapes}.")
    vectors = [(UNKNOWN,)] * len(split_types)
    return (
        *context,
        *_sparse_shapes(batch, 2, a["Nfeature_list_sparse"]),
        _dense_shapes(None if batch is None else (*batch, UNKNOWN), shapes),
        [batch] * len(shapes),
        vectors,
        _splits_shapes(batch, split_types),
        vectors,
    )


@host_op("DecodeJSONExample(json_examples: string) -> binary_examples: string")
def decode_json_example(json_examples: Array) -> Any:
    """Serialised Examples, from their JSON form."""
    from google.protobuf import json_format

    from headrace.formats.protos import message_class

    def serialized(text: bytes) -> bytes:
        try:
            example = json_format.Parse(text, message_class("example", "JsonExample")())
        except (json_format.ParseError, UnicodeDecodeError) as error:
            raise InvalidArgumentError(
                f"{text[:60]!r} is not an Example in JSON: {error}"
            ) from None
        return example.SerializeToString(deterministic=True)

    return np.frompyfunc(serialized, 1, 1)(json_examples)


decode_json_example.without_gradient().shape(lambda json_examples: json_examples.dims)
