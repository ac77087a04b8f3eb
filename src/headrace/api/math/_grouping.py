"""Reductions over groups of rows, counts, and questions of order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from headrace.api.math._limiting import cast
from headrace.api.math._wrapping import described, unary
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Op
from headrace.core.tensor import Tensor
from headrace.ops import (
    creation,
    elementwise,
    movement,
    operators,
    scatter,
    segments,
    sizes,
    sorting,
)
from headrace.ops.reductions import reduce_all, reduce_max


class Sorted(Protocol):
    def __call__(self, data: Any, segment_ids: Any, name: str | None = None) -> Tensor: ...


class Unsorted(Protocol):
    def __call__(
        self, data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
    ) -> Tensor: ...


def _sorted(public_name: str, op: Op, what: str) -> Sorted:
    def function(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
        return op(data, segment_ids, name=name)

    doc = f"Row i is the {what} of the rows of data whose id is i. The ids must be sorted."
    return described(function, f"math.{public_name}", doc)


def _unsorted(public_name: str, op: Callable[..., Tensor], what: str) -> Unsorted:
    def function(data: Any, segment_ids: Any, num_segments: Any, name: str | None = None) -> Tensor:
        return op(data, segment_ids, num_segments, name=name)

    doc = f"Row i is the {what} of the slices of data whose id is i. Negative ids are dropped."
    return described(function, f"math.{public_name}", doc)


def _scaled_sum(scale: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    """The segment sum that is divided by a function of each segment's size."""

    def function(data: Any, segment_ids: Any, count: Any, name: str | None) -> Tensor:
        data, ids = convert(data), convert(segment_ids)
        totals = scatter.unsorted_segment_sum(elementwise.widened(data), ids, count)
        ones = creation.ones(sizes.shape_of(ids), totals.dtype)
        counts = elementwise.maximum(scatter.unsorted_segment_sum(ones, ids, count), 1)
        column = movement.concat([[-1], creation.fill([movement.rank(totals) - 1], 1)], 0)
        result = operators.true_divide(totals, movement.reshape(scale(counts), column), name)
        return result if data.dtype.is_integer else cast(result, data.dtype)

    return function


segment_sum = _sorted("segment_sum", segments.segment_sum, "sum")
segment_prod = _sorted("segment_prod", segments.segment_prod, "product")
segment_mean = _sorted("segment_mean", segments.segment_mean, "mean")
segment_max = _sorted("segment_max", segments.segment_max, "maximum")
segment_min = _sorted("segment_min", segments.segment_min, "minimum")
unsorted_segment_sum = _unsorted("unsorted_segment_sum", scatter.unsorted_segment_sum, "sum")
unsorted_segment_prod = _unsorted(
    "unsorted_segment_prod", segments.unsorted_segment_prod, "product"
)
unsorted_segment_max = _unsorted("unsorted_segment_max", segments.unsorted_segment_max, "maximum")
unsorted_segment_min = _unsorted("unsorted_segment_min", segments.unsorted_segment_min, "minimum")
unsorted_segment_mean = _unsorted("unsorted_segment_mean", _scaled_sum(lambda n: n), "mean")
unsorted_segment_sqrt_n = _unsorted(
    "unsorted_segment_sqrt_n", _scaled_sum(elementwise.sqrt), "sum, over the root of the count,"
)
invert_permutation = unary(
    "math.invert_permutation", movement.invert_permutation, "The y for which y[x[i]] is i."
)


def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Tensor:
    """How often each of 0, 1, 2... occurs, or its total weight; with axis=-1, in each row."""
    if weights is not None and binary_output:
        raise ValueError("bincount takes weights or binary_output, but not both.")
    if axis not in (None, 0, -1):
        raise ValueError(f"bincount counts along axis 0 or -1, not {axis}.")
    values = convert(arr, hint=None if hasattr(arr, "dtype") else dtypes.int32)
    values = values if values.dtype in dtypes.INDEX else cast(values, dtypes.int32)
    size = elementwise.maximum(reduce_max(values), -1) + 1
    if minlength is not None:
        size = elementwise.maximum(size, cast(minlength, size.dtype))
    if maxlength is not None:
        size = elementwise.minimum(size, cast(maxlength, size.dtype))
    weights = convert([], as_dtype(dtype)) if weights is None else convert(weights)
    if axis != -1:
        values, weights = movement.reshape(values, [-1]), movement.reshape(weights, [-1])
    return segments.dense_bincount(values, size, weights, binary_output=binary_output, name=name)


def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    weights: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Element [i, j] counts, or sums the weights of, the cases of class i that were taken for j."""
    labels, predictions = cast(labels, dtypes.int64), cast(predictions, dtypes.int64)
    if (labels.ndim, predictions.ndim) == (2, 1):
        labels = movement.squeeze(labels, squeeze_dims=(1,))
    elif (labels.ndim, predictions.ndim) == (1, 2):
        predictions = movement.squeeze(predictions, squeeze_dims=(1,))
    pairs = movement.pack([labels, predictions], axis=-1)
    count = reduce_max(pairs) + 1 if num_classes is None else cast(num_classes, dtypes.int64)
    if weights is None:
        weights = creation.ones_like(labels)
    labels.shape.assert_is_compatible_with(convert(weights).shape)
    return scatter.scatter_nd(pairs, cast(weights, dtype), [count, count], name=name)


def _extremes(
    x: Any, k: int, axis: int, recall_target: float, sign: int, name: str | None
) -> tuple[Tensor, Tensor]:
    if not 0 < recall_target <= 1:
        raise InvalidArgumentError(f"A recall_target is in (0, 1], unlike {recall_target}.")
    x = convert(x)
    order = list(range(sizes.static_rank(x)))
    order[axis], order[-1] = order[-1], order[axis]
    values, indices = sorting.top_k(movement.transpose(x * sign, order), k, name=name)
    return movement.transpose(values * sign, order), movement.transpose(indices, order)


def approx_max_k(
    operand: Any,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The k largest values along an axis and their indices. They are exact, so meet any target."""
    return _extremes(operand, k, reduction_dimension, recall_target, 1, name)


def approx_min_k(
    operand: Any,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The k smallest values along an axis and their indices. They are exact, so meet any target."""
    return _extremes(operand, k, reduction_dimension, recall_target, -1, name)


def _in_order(x: Any, compare: Op, name: str | None) -> Tensor:
    flat = movement.reshape(x, [-1])
    if not flat.dtype.is_numeric:
        raise TypeError(f"Only numbers are in order or not, and these are {flat.dtype.name}.")
    return reduce_all(compare(flat[:-1], flat[1:]), name=name)


def is_non_decreasing(x: Any, name: str | None = None) -> Tensor:
    """Whether, in row-major order, no element is less than the one before."""
    return _in_order(x, elementwise.less_equal, name)


def is_strictly_increasing(x: Any, name: str | None = None) -> Tensor:
    """Whether, in row-major order, each element is greater than the one before."""
    return _in_order(x, elementwise.less, name)
