"""From scores for each class at each time to the likeliest labels, as sparse matrices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import host_op
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, as_axis, known, merge_dims
from headrace.ops import ctc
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
    logits = logits[: lengths.max(initial=0)]
    best, real = logits.argmax(2).T, np.arange(len(logits)) < lengths[:, None]
    kept = real & (best != blank_index % logits.shape[2])
    if merge_repeated:
        kept[:, 1:] &= best[:, 1:] != best[:, :-1]
    indices = np.array([kept.nonzero()[0], kept.cumsum(1)[kept] - 1]).T
    shape = len(lengths), kept.sum(1).max(initial=0)
    return indices, best[kept], shape, -logits.max(2).T.sum(1, keepdims=True, where=real)


@ctc_greedy_decoder.without_gradient().shape
def _greedy_shape(logits: Spec, lengths: Spec, *, blank_index: int, **_: Any) -> tuple[Dims, ...]:
    batch = _batch_of(logits, lengths, "CTCGreedyDecoder")
    if logits.dims and known(logits.dims[2]):
        as_axis(blank_index, logits.dims[2], "CTCGreedyDecoder's blank_index")
    return (UNKNOWN, 2), (UNKNOWN,), (2,), (*batch, 1)


def _beam_search(scores: Array, width: int, wanted: int) -> tuple[list[Labels], Array]:
    """Prefixes, best first. Each is scored apart for ending in a blank and in a label."""
    blank = scores.shape[1] - 1
    # A prefix has a number: its parent's place in `tree` times the classes, plus its last label.
    tree, beam = {blank: 0}, np.array([blank])
    in_blank, in_label, total = np.zeros(1), np.full(1, -np.inf), np.zeros(1)
    for step in scores:
        own = np.array([tree.setdefault(prefix, len(tree)) for prefix in beam.tolist()])
        (parents, last), each = np.divmod(beam, blank + 1), np.arange(len(beam))
        # A label can follow itself only across a blank. The blank's column is for staying.
        grown, repeated = total[:, None] + step, step[last]
        grown[each, last] = in_blank + repeated
        grown[:, blank] = -np.inf
        in_blank, in_label = total + step[blank], in_label + repeated
        child, parent = (parents[:, None] == own).nonzero()
        in_label[child] = np.logaddexp(in_label[child], grown[parent, last[child]])
        grown[parent, last[child]] = -np.inf
        grown[:, blank] = np.logaddexp(in_blank, in_label)
        best = _best(grown.ravel(), width)
        source, label = np.divmod(best, blank + 1)
        total, stays = grown.take(best), label == blank
        beam = np.where(stays, beam[source], own[source] * (blank + 1) + label)
        in_blank = np.where(stays, in_blank[source], -np.inf)
        in_label = np.where(stays, in_label[source], total)
    numbers = list(tree)

    def labels(prefix: int) -> Iterator[int]:
        while prefix != blank:
            yield prefix % (blank + 1)
            prefix = numbers[prefix // (blank + 1)]

    return [tuple(labels(prefix))[::-1] for prefix in beam[:wanted].tolist()], total


def _best(scores: Array, count: int) -> Array:
    """The places of the highest scores in order, and of no impossible one unless all are."""
    least = np.partition(scores, -count)[-count] if len(scores) > count else -np.inf
    (chosen,) = ((scores >= least) & (scores > -np.inf)).nonzero()
    if not len(chosen):
        return np.array([len(scores) - 1])
    return chosen[(-scores[chosen]).argsort(kind="stable")[:count]]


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
    scores = ctc.log_probabilities(logits[: lengths.max(initial=0)])
    beams = [
        _beam_search(scores[:length, n], beam_width, top_paths) for n, length in enumerate(lengths)
    ]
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
