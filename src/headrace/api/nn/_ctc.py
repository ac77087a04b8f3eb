"""Losses for sequences whose labels are not aligned with their time steps."""

from __future__ import annotations

import math
from typing import Any

from headrace.api.math import reduce_logsumexp, reduce_sum
from headrace.api.top.creation import sequence_mask
from headrace.composites.ragged import RaggedTensor
from headrace.composites.sparse import SparseTensor
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import ctc, elementwise, gather, movement, sizes


def ctc_loss(
    labels: Any,
    logits: Any,
    label_length: Any,
    logit_length: Any,
    logits_time_major: bool = True,
    unique: Any = None,
    blank_index: Any = None,
    name: str | None = None,
) -> Tensor:
    """Minus the log-probability of each row of labels, summed over all alignments.

    It is infinite, with no gradient, where none exists. `unique` is only a hint for speed.
    Sparse labels that outnumber their time steps raise InvalidArgumentError instead.
    """
    with name_scope(name or "ctc_loss_dense"):
        if is_sparse := isinstance(labels, SparseTensor):
            if blank_index is None:
                raise ValueError("ctc_loss needs a blank_index for labels that are sparse.")
            rows = RaggedTensor.from_value_rowids(
                labels.values, labels.indices[:, 0], labels.dense_shape[0]
            )
            labels, label_length = rows.to_tensor(), rows.row_lengths()
        given = convert(logits)
        logits = elementwise.cast_to(
            given if logits_time_major else movement.transpose(given, [1, 0, 2]), dtypes.float64
        )
        labels, label_length, logit_length = (
            elementwise.cast_to(convert(x), dtypes.int32)
            for x in (labels, label_length, logit_length)
        )
        count = sizes.size_along(logits, 2)
        blank = convert(0 if blank_index is None else blank_index, dtypes.int32) % count
        # The op's blank is a last class that no label may name, so the blank is copied there.
        extended = movement.concat([logits, gather.gather(logits, [blank], 2)], 2)
        indices = gather.where(sequence_mask(label_length, sizes.size_along(labels, 1)))
        values = gather.gather_nd(labels, indices)
        loss, _ = ctc.ctc_loss(
            extended, indices, values, logit_length, ignore_longer_outputs_than_inputs=not is_sparse
        )
        # The copy takes a share of each step's probability, which is given back here.
        shares = reduce_logsumexp(extended, 2) - reduce_logsumexp(logits, 2)
        counted = sequence_mask(logit_length, sizes.size_along(logits, 0))
        excess = reduce_sum(elementwise.select(counted, movement.transpose(shares, [1, 0]), 0), 1)
        impossible = (label_length > logit_length) | elementwise.is_inf(loss)
        loss = elementwise.select(impossible, math.inf, loss - excess)
        return elementwise.cast_to(loss, given.dtype)
