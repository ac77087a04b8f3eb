"""From several strings, or other tensors, to one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from headrace.composites.ragged import RaggedTensor, as_ragged_or_dense, reducing
from headrace.composites.ragged.broadcasting import apply_elementwise
from headrace.composites.ragged.partition import of_lengths
from headrace.composites.ragged.tensor import layers_of
from headrace.core import dtypes
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.ops import elementwise, gather, regex, reporting, strings
from headrace.ops.sizes import static_rank
from headrace.ops.text import as_attribute


def join(inputs: Sequence[Any], separator: str = "", name: str | None = None) -> Any:
    """Joins tensors of one shape place by place. A scalar goes into every place."""
    op = partial(strings.string_join, separator=as_attribute(separator), name=name)
    if any(isinstance(x, RaggedTensor) for x in inputs):
        return apply_elementwise(lambda *flat: op(flat), *inputs)
    return op([convert(x, hint=dtypes.string) for x in inputs])


def unsorted_segment_join(
    inputs: Any, segment_ids: Any, num_segments: Any, separator: str = "", name: str | None = None
) -> Tensor:
    """Joins the slices of `inputs` that have the same id, in their order."""
    return strings.unsorted_segment_join(
        inputs, segment_ids, num_segments, separator=as_attribute(separator), name=name
    )


def reduce_join(
    inputs: Any,
    axis: Any = None,
    keepdims: bool = False,
    separator: str = "",
    name: str | None = None,
) -> Any:
    """Joins along the axes in the order given or, by default, all elements in row-major order."""
    inputs = as_ragged_or_dense(inputs, hint=dtypes.string)
    if isinstance(inputs, RaggedTensor):
        by_axis = partial(reduce_join, separator=separator)
        by_segment = partial(unsorted_segment_join, separator=separator)
        return reducing.reduce(by_axis, by_segment, inputs, axis, bool(keepdims))
    if axis is None and (rank := inputs.shape.rank) is not None:
        axis = np.arange(rank, dtype=np.int32)[::-1]
    elif axis is None:
        axis = OPS["Range"](OPS["Rank"](inputs) - 1, -1, -1)
    return strings.reduce_join(
        inputs, axis, keep_dims=bool(keepdims), separator=as_attribute(separator), name=name
    )


def format(
    template: str,
    inputs: Any,
    placeholder: str = "{}",
    summarize: int = 3,
    name: str | None = None,
) -> Tensor:
    """The template with each placeholder replaced by the next input.

    `summarize` items are shown at each end of an axis, or all of them if it is -1.
    """
    single = is_tensor_like(inputs) or isinstance(inputs, RaggedTensor)
    inputs, pieces = [inputs] if single else list(inputs), template.split(placeholder)
    if len(inputs) != len(pieces) - 1:
        raise ValueError(f"{template!r} needs {len(pieces) - 1} inputs, but has {len(inputs)}.")
    formatted = partial(reporting.string_format, placeholder=placeholder, summarize=summarize)
    if not any(isinstance(x, RaggedTensor) for x in inputs):
        return formatted(inputs, template=template, name=name)
    parts: list[Any] = [pieces[0]]
    for x, piece in zip(inputs, pieces[1:], strict=True):
        ragged = isinstance(x, RaggedTensor)
        parts += _listed(x, summarize) if ragged else formatted([x], template=placeholder), piece
    return join(parts, name=name)


def _listed(x: RaggedTensor, edge: int) -> Tensor:
    """A ragged tensor as Python would print its lists."""
    layers = layers_of(x)
    depth = x.ragged_rank + static_rank(layers.flat) - 1
    partitions, text = layers.deepened(depth, layers.partitions[0].dtype)
    if text.dtype is dtypes.string:
        text = "'" + regex.static_regex_replace(text, pattern=r"['\\]", rewrite=r"\\\0") + "'"
    else:
        text = strings.as_string(text)
    for rows in reversed([of_lengths(x.nrows()[None]), *partitions]):
        ids = rows.value_rowids()
        if edge >= 0:
            place = rows.offsets_in_rows()
            hidden = (place >= edge) & (place < rows.spread(rows.row_lengths()) - edge)
            shown = ~hidden | elementwise.equal(place, edge)
            text = gather.boolean_mask(elementwise.select(hidden, "...", text), shown)
            ids = gather.boolean_mask(ids, shown)
        text = "[" + unsorted_segment_join(text, ids, rows.nrows(), ", ") + "]"
    return text[0]
