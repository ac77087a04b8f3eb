"""What a set of features asks of a parsing op, and how they are made from its outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.api.io._features import (
    FixedLenFeature,
    RaggedFeature,
    SparseFeature,
    VarLenFeature,
)
from headrace.composites.checks import require
from headrace.composites.ragged.tensor import RaggedTensor
from headrace.composites.sparse import SparseTensor
from headrace.core import dtypes
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.dtypes import DType, as_dtype
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.ops import gather, movement
from headrace.ops.elementwise import cast_to


class Plan:
    """The stored features that are needed in sparse, dense and ragged form, each by its key."""

    def __init__(
        self, features: Mapping[str, Any] | None, *kinds: type, steps: bool = False
    ) -> None:
        """`kinds` are the descriptions allowed. With `steps`, these are feature lists."""
        self.features, self.steps = dict(sorted((features or {}).items())), steps
        self.sparse: dict[str, DType] = {}
        self.dense: dict[str, DType] = {}
        self.dense_shapes: list[TensorShape] = []
        self.ragged: dict[str, DType] = {}
        self.split_types: dict[str, DType] = {}
        for key, feature in self.features.items():
            if not isinstance(feature, kinds):
                listed = ", ".join(kind.__name__ for kind in kinds)
                raise ValueError(f"The feature {key!r} must be one of {listed}, not {feature!r}.")
            self._add(key, feature)

    def _add(self, key: str, feature: Any) -> None:
        if feature.dtype is None:
            raise ValueError(f"The feature {key!r} needs a dtype.")
        dtype = as_dtype(feature.dtype)
        if isinstance(feature, VarLenFeature):
            _claim(self.sparse, key, dtype)
        elif isinstance(feature, SparseFeature):
            if not (feature.index_key and feature.value_key and feature.size):
                raise ValueError(f"The feature {key!r} needs an index_key, a value_key and a size.")
            for index_key in sorted(_listed(feature.index_key)):
                _claim(self.sparse, index_key, dtypes.int64)
            _claim(self.sparse, feature.value_key, dtype)
        elif isinstance(feature, RaggedFeature):
            stored = [(part.key, dtypes.int64) for part in feature.partitions if _is_stored(part)]
            for name, own in (feature.value_key or key, dtype), *stored:
                _claim(self.ragged, name, own)
                _claim(self.split_types, name, feature.row_splits_dtype)
        else:
            self.dense[key] = dtype
            self.dense_shapes.append(self._dense_shape(key, feature))

    def _dense_shape(self, key: str, feature: Any) -> TensorShape:
        shape = TensorShape(feature.shape)
        if not shape.is_fully_defined():
            raise ValueError(
                f"The feature {key!r} needs a fully known shape, not {shape}. For an open first "
                "size, use FixedLenSequenceFeature with allow_missing=True."
            )
        if isinstance(feature, FixedLenFeature):
            return shape
        if self.steps:
            if feature.default_value is not None:
                raise ValueError(f"The feature list {key!r} cannot have a default_value.")
            return shape
        if not feature.allow_missing:
            raise ValueError(f"In an Example, the sequence {key!r} needs allow_missing=True.")
        return TensorShape([None]).concatenate(shape)

    def keys(self) -> list[np.ndarray[Any, Any]]:
        return [np.array(list(group), object) for group in (self.sparse, self.dense, self.ragged)]

    def defaults(self) -> list[Tensor]:
        defaults = []
        for (key, dtype), shape in zip(self.dense.items(), self.dense_shapes, strict=True):
            value, is_padding = self.features[key].default_value, not shape.is_fully_defined()
            if value is None:
                blank = b"" if dtype is dtypes.string else 0
                defaults.append(convert(blank if is_padding else [], dtype))
            elif is_tensor_like(value) and not is_padding:
                defaults.append(convert(value, dtype))
            else:
                sizes = [] if is_padding else shape.as_list()
                defaults.append(movement.reshape(convert(value, dtype), sizes))
        return defaults

    def results(
        self,
        sparse_parts: Sequence[Sequence[Tensor]],
        dense_values: Sequence[Tensor],
        ragged_values: Sequence[Tensor],
        ragged_splits: Sequence[Sequence[Tensor]],
    ) -> dict[str, Any]:
        """Each feature, from the op's outputs. `ragged_splits` has a list for each outer axis."""
        sparse = dict(zip(self.sparse, map(SparseTensor, *sparse_parts), strict=True))
        ragged = {
            key: RaggedTensor.from_nested_row_splits(values, splits, validate=False)
            for key, values, *splits in zip(self.ragged, ragged_values, *ragged_splits, strict=True)
        }
        results: dict[str, Any] = {
            key: sparse[key] for key in sparse if isinstance(self.features.get(key), VarLenFeature)
        }
        results |= zip(self.dense, dense_values, strict=True)
        for key, feature in self.features.items():
            if isinstance(feature, SparseFeature):
                results[key] = _merged(feature, sparse)
            elif isinstance(feature, RaggedFeature):
                values = ragged[feature.value_key or key]
                for part in reversed(feature.partitions):
                    rows = ragged[part.key] if _is_stored(part) else None
                    values = _partitioned(values, part, rows, len(ragged_splits), feature)
                results[key] = values
        return results


def _claim(types: dict[str, DType], key: str, dtype: DType) -> None:
    if types.setdefault(key, dtype) is not dtype:
        raise ValueError(f"The feature {key!r} is needed as {types[key].name} and as {dtype.name}.")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _is_stored(partition: Any) -> bool:
    return not isinstance(partition, RaggedFeature.UniformRowLength)


def _merged(feature: SparseFeature, sparse: Mapping[str, SparseTensor]) -> SparseTensor:
    values, ids = sparse[feature.value_key], [sparse[key] for key in _listed(feature.index_key)]
    sizes = [convert(size, dtypes.int64) for size in _listed(feature.size)]
    if len(sizes) != len(ids):
        raise ValueError(f"{feature} needs a size for each index_key.")
    for axis in ids:
        message = f"{feature} needs as many indices as values in each record."
        require(OPS["Size"](axis.values) == OPS["Size"](values.values), message)
        require(axis.indices == values.indices, message)
    indices = movement.concat([values.indices[:, :-1], *(x.values[:, None] for x in ids)], 1)
    shape = movement.concat([values.dense_shape[:-1], movement.pack(sizes)], 0)
    if feature.already_sorted:
        return SparseTensor(indices, values.values, shape)
    indices, ordered = OPS["SparseReorder"](indices, values.values, shape)
    return SparseTensor(indices, ordered, shape)


def _partitioned(values: Any, part: Any, rows: Any, depth: int, feature: RaggedFeature) -> Any:
    """Divides the values of each record into rows. `depth` axes come before those values."""
    if depth > 1:
        inner = _partitioned(
            values.values, part, None if rows is None else rows.values, depth - 1, feature
        )
        return values.with_values(inner)
    validate, dtype = feature.validate, feature.row_splits_dtype
    if depth == 0:
        return _rows(values, part, rows if rows is None else cast_to(rows, dtype), feature)
    if rows is None:
        inner, splits = _rows(values.values, part, None, feature), values.row_splits // part.length
        return RaggedTensor.from_row_splits(inner, splits, validate=validate)

    rows = rows.with_values(cast_to(rows.values, dtype))
    if isinstance(part, RaggedFeature.ValueRowIds):
        records = rows.value_rowids()
        counts = OPS["UnsortedSegmentMax"](rows.values + 1, records, rows.nrows())
        splits = OPS["Cumsum"](OPS["Pad"](OPS["Maximum"](counts, 0), [[1, 0]]), 0)
        ids = rows.values + gather.gather(splits, records, 0)
        inner = RaggedTensor.from_value_rowids(values.values, ids, splits[-1], validate=validate)
        return RaggedTensor.from_row_splits(inner, splits, validate=validate)
    if isinstance(part, RaggedFeature.RowSplits):
        part, rows = RaggedFeature.RowLimits(part.key), rows[:, 1:]
    joined = rows.values
    if not isinstance(part, RaggedFeature.RowLengths):
        joined += gather.gather(values.row_splits, rows.value_rowids(), 0)
    inner = _rows(values.values, part, joined, feature)
    if validate:
        starts = gather.gather(inner.row_splits, rows.row_splits, 0)
        require(starts == values.row_splits, f"A record's {part} does not fit its values.")
    return RaggedTensor.from_row_splits(inner, rows.row_splits, validate=validate)


def _rows(values: Any, part: Any, rows: Any, feature: RaggedFeature) -> Any:
    if rows is not None:
        return _FACTORIES[type(part)](values, rows, validate=feature.validate)
    if isinstance(values, RaggedTensor):
        length = convert(part.length, feature.row_splits_dtype)
        return RaggedTensor.from_uniform_row_length(values, length, validate=feature.validate)
    return movement.reshape(values, [-1, part.length, *values.shape[1:]])


_FACTORIES: dict[type, Any] = {
    RaggedFeature.RowSplits: RaggedTensor.from_row_splits,
    RaggedFeature.RowLengths: RaggedTensor.from_row_lengths,
    RaggedFeature.RowStarts: RaggedTensor.from_row_starts,
    RaggedFeature.RowLimits: RaggedTensor.from_row_limits,
    RaggedFeature.ValueRowIds: RaggedTensor.from_value_rowids,
}
