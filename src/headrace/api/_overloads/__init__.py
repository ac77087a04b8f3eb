"""What the dense API does with ragged and sparse tensors. It loads when the first one is made."""

from headrace.api._overloads import ragged_arrays, ragged_math, sparse

__all__ = ["ragged_arrays", "ragged_math", "sparse"]
