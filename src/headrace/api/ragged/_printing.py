"""How `tf.print` shows ragged tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.api import strings
from headrace.composites.ragged import RaggedTensor, selecting
from headrace.composites.ragged.tensor import assemble, rank_of
from headrace.core import dtypes
from headrace.core.tensor import Tensor
from headrace.ops import elementwise, reporting
from headrace.ops.elementwise import equal


def spliced(texts: Sequence[str], tensors: Sequence[Any], summarize: int) -> Tensor:
    """The texts, with a ragged or dense tensor between each and the next."""
    pieces: list[Any] = [texts[0]]
    for x, text in zip(tensors, texts[1:], strict=True):
        if isinstance(x, RaggedTensor):
            pieces += _as_text(x, summarize), text
        else:
            pieces += reporting.string_format([x], summarize=summarize), text
    return strings.join(pieces)


def _as_text(x: RaggedTensor, summarize: int) -> Tensor:
    """Nested lists, with `summarize` items at each end of a row, or all of them if it is -1."""
    partitions, flat = x[None]._layers.deepened(rank_of(x), dtypes.int64)
    text: Any = "'" + flat + "'" if flat.dtype is dtypes.string else strings.as_string(flat)
    for partition in reversed(partitions):
        rows = assemble([partition], text)
        if summarize >= 0:
            place = partition.offsets_in_rows()
            hidden = (place >= summarize) & (
                place < partition.spread(rows.row_lengths()) - summarize
            )
            rows = rows.with_values(elementwise.select(hidden, "...", text))
            rows = selecting.boolean_mask(rows, rows.with_values(~hidden | equal(place, summarize)))
        text = "[" + strings.reduce_join(rows, 1, separator=", ") + "]"
    return text[0]
