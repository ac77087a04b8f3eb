"""From scores for each class at each time to the likeliest labels, as sparse matrices."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, groupby
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import host_op
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, as_axis, known, merge_dims
from headrace.ops.coordinates import check_indices

_INPUTS = "inputs: T, sequence_length: int32"
_WIDE = dtypes.FLOATS - dtypes.HALVES
Labels = tuple[int, ...]


def _batch_of(logits: Spec, lengths: Spec, op_name: str) -> Dims:
    _, batch, classes = logits.ranked(3, f"{op_name}'s inputs")
    if classes < 1:
        raise InvalidArgumentError(f"{op_name} has no blank among inputs of shape {logits.dims}.")
    return merge_dims(lengths.dims, (batch,), f"{op_name}'s sequence_length and its batch") or ()


@host_op(
    f"CTCGreedyDecoder({_INPUTS}) -> decoded_indices: int64, decoded_values: int64, "
    "decoded_shape: int64, log_probability: T",
    T=_WIDE,
)
def ctc_greedy_decoder(
    logits: Array, lengths: Array, *, merge_repeated: bool = False, blank_index: int = -1
) -> tuple[Any, ...]:
    """The best class at each time, without blanks, and minus the sum of those best scores."""
    check_indices(lengths, len(logits) + 1, "CTCGreedyDecoder")
    best, real = logits.argmax(2).T, np.arange(len(logits)) < lengths[:, None]
    kept = real & (best != blank_index % logits.shape[2])
    if merge_repeated:
        kept &= np.diff(best, prepend=-1) != 0
    indices = np.column_stack([kept.nonzero()[0], kept.cumsum(1)[kept] - 1])
    shape = len(lengths), kept.sum(1).max(initial=0)
    return indices, best[kept], shape, -logits.max(2).T.sum(1, keepdims=True, where=real)


@ctc_greedy_decoder.without_gradient().shape
def _greedy_shape(logits: Spec, lengths: Spec, *, blank_index: int, **_: Any) -> tuple[Dims, ...]:
    batch = _batch_of(logits, lengths, "CTCGreedyDecoder")
    if logits.dims and known(logits.dims[2]):
        as_axis(blank_index, logits.dims[2], "CTCGreedyDecoder's blank_index")
    return (UNKNOWN, 2), (UNKNOWN,), (2,), (*batch, 1)


def _beam_search(scores: Array, width: int) -> tuple[list[Labels], Array]:
    """Prefixes, best first. Each is scored apart for ending in a blank and in a label."""
    prefixes: list[Labels] = [()]
    in_blank, in_label = np.zeros(1), np.full(1, -np.inf)
    for step in scores:
        blank, count = len(step) - 1, len(prefixes)
        last = np.array([prefix[-1] if prefix else blank for prefix in prefixes])
        total = np.logaddexp(in_blank, in_label)
        # A label can follow itself only across a blank.
        grown = np.where(np.arange(blank) == last[:, None], in_blank[:, None], total[:, None])
        grown, in_blank, in_label = grown + step[:blank], total + step[blank], in_label + step[last]
        places = {prefix: place for place, prefix in enumerate(prefixes)}
        for place, prefix in enumerate(prefixes):
            if prefix and (parent := places.get(prefix[:-1])) is not None:
                in_label[place] = np.logaddexp(in_label[place], grown[parent, prefix[-1]])
                grown[parent, prefix[-1]] = -np.inf
        in_blank = np.append(in_blank, np.full(grown.size, -np.inf))
        in_label = np.append(in_label, grown)
        total = np.logaddexp(in_blank, in_label)
        best = np.argsort(-total, kind="stable")[: min(width, max(np.isfinite(total).sum(), 1))]
        prefixes = [
            prefixes[n] if n < count else (*prefixes[(n - count) // blank], (n - count) % blank)
            for n in best.tolist()
        ]
        in_blank, in_label = in_blank[best], in_label[best]
    return prefixes, np.logaddexp(in_blank, in_label)


def _as_sparse(rows: Sequence[Labels]) -> tuple[Any, ...]:
    lengths = np.array([len(row) for row in rows])
    present = np.arange(lengths.max(initial=0)) < lengths[:, None]
    return np.argwhere(present), [*chain.from_iterable(rows)], present.shape


@host_op(
    f"CTCBeamSearchDecoder({_INPUTS}) -> decoded_indices: top_paths*int64, "
    "decoded_values: top_paths*int64, decoded_shape: top_paths*int64, log_probability: T",
    T=_WIDE,
)
def ctc_beam_search_decoder(
    logits: Array, lengths: Array, *, beam_width: int, top_paths: int, merge_repeated: bool = True
) -> tuple[Any, ...]:
    """The likeliest labellings, each summed over its alignments. The blank is the last class."""
    check_indices(lengths, len(logits) + 1, "CTCBeamSearchDecoder")
    scores = logits - np.logaddexp.reduce(logits, -1, np.float64, keepdims=True)
    beams = [_beam_search(scores[:length, n], beam_width) for n, length in enumerate(lengths)]
    if any(len(prefixes) < top_paths for prefixes, _ in beams):
        raise InvalidArgumentError(f"CTCBeamSearchDecoder found fewer than {top_paths} paths.")
    paths = [[prefixes[rank] for prefixes, _ in beams] for rank in range(top_paths)]
    if merge_repeated:
        paths = [[tuple(label for label, _ in groupby(row)) for row in rows] for rows in paths]
    totals = np.reshape([total[:top_paths] for _, total in beams], (len(beams), top_paths))
    return *zip(*map(_as_sparse, paths), strict=True), totals


@ctc_beam_search_decoder.without_gradient().shape
def _beam_shape(logits: Spec, lengths: Spec, *, beam_width: int, top_paths: int, **_: Any) -> Any:
    if not 1 <= top_paths <= beam_width:
        raise InvalidArgumentError(f"A beam of width {beam_width} cannot give {top_paths} paths.")
    parts = ([dims] * top_paths for dims in ((UNKNOWN, 2), (UNKNOWN,), (2,)))
    return *parts, (*_batch_of(logits, lengths, "CTCBeamSearchDecoder"), top_paths)
