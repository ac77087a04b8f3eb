"""The methods of Dataset that deal in datasets within datasets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.api.data import _dataset
from headrace.api.data._functions import Traced, as_count, called, traced, traced_scalar
from headrace.composites.checks import require
from headrace.core import dtypes, nest
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.core.type_spec import TensorSpec
from headrace.ops.elementwise import cast_to
from headrace.pipeline import nesting
from headrace.pipeline.plan import AUTOTUNE

KEY = TensorSpec((), dtypes.int64)


def giving_dataset(name: str, function: Callable[..., Any], spec: Any) -> Traced:
    """Traces a function that returns a dataset. The spec is that of the dataset's elements."""
    result = traced(name, function, spec)
    if not isinstance(result.spec, _dataset.DatasetSpec):
        raise TypeError(f"The function of {name} must return a dataset, not {result.spec}.")
    return Traced(result.graph, result.spec.element_spec)


def flat_map(
    self: _dataset.DatasetV2, map_func: Callable[..., Any], name: str | None = None
) -> _dataset.DatasetV2:
    """The elements of the dataset that the function gives for each element, in order."""
    inner = giving_dataset("flat_map", map_func, self.element_spec)
    return self._then(nesting.FlatMap, inner.captures, f=inner.graph, spec=inner.spec, name=name)


def interleave(
    self: _dataset.DatasetV2,
    map_func: Callable[..., Any],
    cycle_length: Any = None,
    block_length: Any = None,
    num_parallel_calls: Any = None,
    deterministic: bool | None = None,
    name: str | None = None,
) -> _dataset.DatasetV2:
    """Like `flat_map`, but takes `block_length` elements from each of `cycle_length` in turn."""
    inner = giving_dataset("interleave", map_func, self.element_spec)
    counts = [AUTOTUNE if cycle_length is None else cycle_length]
    counts.append(1 if block_length is None else block_length)
    kind: Any = nesting.Interleave
    if num_parallel_calls is not None:
        kind, counts = nesting.ParallelInterleave, [*counts, AUTOTUNE, AUTOTUNE, num_parallel_calls]
    sizes = list(map(as_count, counts))
    return self._then(kind, inner.captures, *sizes, f=inner.graph, spec=inner.spec, name=name)


def window(
    self: _dataset.DatasetV2,
    size: Any,
    shift: Any = None,
    stride: Any = 1,
    drop_remainder: Any = False,
    name: str | None = None,
) -> _dataset.DatasetV2:
    """Windows of `size` elements, `stride` apart, that start at every `shift`.

    A window has the structure of an element, with a small dataset for each component.
    """
    spec = nest.map_structure(_dataset.DatasetSpec, self.element_spec)
    sizes = map(as_count, (size, size if shift is None else shift, stride))
    return self._then(nesting.Window, *sizes, drop_remainder, spec=spec, name=name)


def group_by_window(
    self: _dataset.DatasetV2,
    key_func: Callable[..., Any],
    reduce_func: Callable[..., Any],
    window_size: Any = None,
    window_size_func: Callable[..., Any] | None = None,
    name: str | None = None,
) -> _dataset.DatasetV2:
    """The elements of `reduce_func(key, window)`, for each window of those with one int64 key."""
    if (window_size is None) == (window_size_func is None):
        raise ValueError("group_by_window needs either window_size or window_size_func.")
    key = traced_scalar("key_func", key_func, self.element_spec, dtypes.int64)
    inner = giving_dataset("group_by_window", reduce_func, (KEY, self._type_spec))
    size = traced_scalar("window_size", window_size_func or (lambda _: window_size), KEY, KEY.dtype)
    graphs = {"key_func": key.graph, "reduce_func": inner.graph, "window_size_func": size.graph}
    captures = key.captures, inner.captures, size.captures
    return self._then(nesting.GroupByWindow, *captures, spec=inner.spec, name=name, **graphs)


def bucket_by_sequence_length(
    self: _dataset.DatasetV2,
    element_length_func: Callable[..., Any],
    bucket_boundaries: Sequence[int],
    bucket_batch_sizes: Sequence[int],
    padded_shapes: Any = None,
    padding_values: Any = None,
    pad_to_bucket_boundary: bool = False,
    no_padding: bool = False,
    drop_remainder: bool = False,
    name: str | None = None,
) -> _dataset.DatasetV2:
    """Padded batches of elements of similar length. A boundary is the least length of a bucket."""
    boundaries, sizes = list(bucket_boundaries), list(bucket_batch_sizes)
    if len(sizes) != len(boundaries) + 1:
        raise ValueError(
            f"{len(boundaries) + 1} buckets need as many batch sizes, not {len(sizes)}."
        )

    def bucket(*element: Any) -> Tensor:
        length = cast_to(convert(called(element_length_func, element)), dtypes.int64)
        return OPS["Sum"](cast_to(as_count(boundaries) <= length, dtypes.int64), 0)

    def shapes_of(key: Tensor) -> Any:
        if not pad_to_bucket_boundary:
            return padded_shapes
        require(key < len(boundaries), "An element is too long to pad to any of", boundaries)
        longest, spec = as_count(boundaries)[key] - 1, self.element_spec
        given = [leaf.shape for leaf in nest.flatten(spec)]
        given = given if padded_shapes is None else nest.flatten_up_to(spec, padded_shapes)
        filled = [[longest if n is None else n for n in TensorShape(shape)] for shape in given]
        return nest.pack_sequence_as(spec, list(map(as_count, filled)))

    def batches(key: Tensor, window: _dataset.DatasetV2) -> _dataset.DatasetV2:
        size = as_count(sizes)[key]
        if no_padding:
            return window.batch(size, drop_remainder)
        return window.padded_batch(size, shapes_of(key), padding_values, drop_remainder)

    return self.group_by_window(bucket, batches, None, lambda key: as_count(sizes)[key], name)
