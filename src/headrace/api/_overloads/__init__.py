"""What the dense API does with ragged and sparse tensors. It loads when the first one is made."""

from headrace.composites.ragged import RaggedTensor
from headrace.composites.ragged.broadcasting import apply_elementwise
from headrace.core.overloading import overload_elementwise

overload_elementwise(RaggedTensor, apply_elementwise)
