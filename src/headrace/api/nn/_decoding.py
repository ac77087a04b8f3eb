"""Decoders for sequences whose labels are not aligned with their time steps."""

from __future__ import annotations

from typing import Any

from headrace.composites.sparse import SparseTensor
from headrace.core.tensor import Tensor
from headrace.ops import ctc_decoding


def ctc_greedy_decoder(
    inputs: Any, sequence_length: Any, merge_repeated: bool = True, blank_index: int | None = None
) -> tuple[list[SparseTensor], Tensor]:
    """The best class at each step of time-major logits, and minus the sum of the best logits.

    Blanks, by default the last class, are left out.
    """
    blank = -1 if blank_index is None else blank_index
    *parts, scores = ctc_decoding.ctc_greedy_decoder(
        inputs, sequence_length, merge_repeated=merge_repeated, blank_index=blank
    )
    return [SparseTensor(*parts)], scores


def beam_search(
    inputs: Any,
    sequence_length: Any,
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
) -> tuple[list[SparseTensor], Tensor]:
    """`tf.nn.ctc_beam_search_decoder`, which can also merge equal neighbours in its results."""
    options: Any = {
        "beam_width": beam_width,
        "top_paths": top_paths,
        "merge_repeated": merge_repeated,
    }
    *parts, scores = ctc_decoding.ctc_beam_search_decoder(inputs, sequence_length, **options)
    return list(map(SparseTensor, *parts)), scores


def ctc_beam_search_decoder(
    inputs: Any, sequence_length: Any, beam_width: int = 100, top_paths: int = 1
) -> tuple[list[SparseTensor], Tensor]:
    """The likeliest labellings of time-major logits, whose last class is the blank, and their
    log-probabilities.
    """
    return beam_search(inputs, sequence_length, beam_width, top_paths, merge_repeated=False)
