"""Base classes that mark what ops accept."""

from headrace.core.tensor import TensorLike as Tensor

__all__ = ["Tensor"]
