"""From strings to rows of tokens, and from those to n-grams."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.api.strings._rows import expanded, last_rows
from headrace.composites.ragged import RowPartition, as_ragged_or_dense
from headrace.composites.ragged.partition import count_of
from headrace.composites.ragged.tensor import assemble, layers_of
from headrace.core import dtypes
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor
from headrace.ops import elementwise, movement, strings
from headrace.ops.sizes import static_rank
from headrace.ops.text import as_attribute


def _tokens(input: Any, sparse_split: Callable[[Tensor], Sequence[Tensor]]) -> Any:
    def expand(flat: Tensor) -> tuple[RowPartition, list[Tensor]]:
        indices, values, _ = sparse_split(flat)
        rows = RowPartition.from_value_rowids(indices[:, 0], count_of(flat), validate=False)
        return rows, [values]

    return expanded(input, expand)[0]


def split(input: Any, sep: Any = None, maxsplit: int = -1, name: str | None = None) -> Any:
    """Splits each string as Python does, along a new ragged axis. With no `sep`, at white space."""
    input = as_ragged_or_dense(input, dtypes.string)
    if isinstance(input, Tensor) and input.shape.rank is None:
        input = movement.ensure_shape(input, shape=TensorShape([None]))
    separator = "" if sep is None else sep
    return _tokens(
        input, lambda flat: strings.string_split_v2(flat, separator, maxsplit=maxsplit, name=name)
    )


def bytes_split(input: Any, name: str | None = None) -> Any:
    """The bytes of each string, each a string of its own, along a new ragged axis."""
    return _tokens(input, lambda flat: strings.string_split(flat, "", skip_empty=False, name=name))


def ngrams(
    data: Any,
    ngram_width: int | Sequence[int],
    separator: str = " ",
    pad_values: Any = None,
    padding_width: int | None = None,
    preserve_short_sequences: bool = False,
    name: str | None = None,
) -> Any:
    """Joins each run of tokens along the last axis, for one width or for each of several.

    `pad_values` is a token for both ends of a row, or a pair. `padding_width` of them are added,
    by default one fewer than the width.
    """
    widths = tuple(ngram_width) if isinstance(ngram_width, list | tuple) else (ngram_width,)
    if any(width < 1 for width in widths):
        raise ValueError(f"Every ngram_width must be 1 or more, but they are {widths}.")
    if padding_width is not None and (pad_values is None or padding_width < 1):
        raise ValueError(f"padding_width needs pad_values and must be positive: {padding_width}.")
    left, right = pad_values if isinstance(pad_values, list | tuple) else (pad_values or "",) * 2

    def grams(tokens: Tensor, splits: Tensor) -> tuple[Tensor, Tensor]:
        return strings.string_n_grams(
            tokens,
            splits,
            separator=as_attribute(separator),
            ngram_widths=tuple(map(int, widths)),
            left_pad=as_attribute(left),
            right_pad=as_attribute(right),
            pad_width=0 if pad_values is None else padding_width or -1,
            preserve_short_sequences=preserve_short_sequences,
            name=name,
        )

    partitions, flat = layers_of(as_ragged_or_dense(data, dtypes.string))
    if (rank := static_rank(flat)) == 0:
        raise ValueError("ngrams needs tokens of rank 1 or more, not a scalar.")
    if partitions and rank == 1:
        values, splits = grams(flat, partitions[-1].row_splits())
        return assemble([*partitions[:-1], RowPartition.from_row_splits(splits, False)], values)
    tokens, splits, outer = last_rows(flat)
    values, splits = grams(tokens, splits)
    width = splits[-1:] // elementwise.maximum(count_of(splits) - 1, 1)
    return assemble(partitions, movement.reshape(values, movement.concat([outer, width], 0)))
