"""Ragged tensors, written in dense ops so that they trace, compile and differentiate like them."""

from headrace.composites.ragged.making import constant, map_flat_values
from headrace.composites.ragged.partition import RowPartition
from headrace.composites.ragged.tensor import (
    RaggedTensor,
    RaggedTensorSpec,
    as_ragged_or_dense,
)

__all__ = [
    "RaggedTensor",
    "RaggedTensorSpec",
    "RowPartition",
    "as_ragged_or_dense",
    "constant",
    "map_flat_values",
]
