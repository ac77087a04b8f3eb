"""Ragged and sparse tensors."""

from headrace.composites.ragged import RaggedTensor, RaggedTensorSpec
from headrace.composites.sparse import SparseTensor, SparseTensorSpec

__all__ = [
    "RaggedTensor",
    "RaggedTensorSpec",
    "SparseTensor",
    "SparseTensorSpec",
]
