"""Ragged and sparse tensors."""

from __future__ import annotations

from typing import Any

from headrace.composites.ragged import RaggedTensor, RaggedTensorSpec
from headrace.composites.sparse import SparseTensor, SparseTensorSpec
from headrace.core.tensor import Tensor
from headrace.ops import sparse_sequences

__all__ = [
    "RaggedTensor",
    "RaggedTensorSpec",
    "SparseTensor",
    "SparseTensorSpec",
    "edit_distance",
]


def edit_distance(
    hypothesis: Any, truth: Any, normalize: bool = True, name: str | None = "edit_distance"
) -> Tensor:
    """The Levenshtein distance between sequences along the last axis of two sparse tensors.

    With `normalize`, it is divided by the length of the truth.
    """
    a, b = SparseTensor.from_value(hypothesis), SparseTensor.from_value(truth)
    return sparse_sequences.edit_distance(*a._parts, *b._parts, normalize=normalize, name=name)
