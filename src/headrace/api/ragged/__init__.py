"""Functions that make and rearrange ragged tensors."""

from headrace.composites.ragged import constant, map_flat_values

__all__ = ["constant", "map_flat_values"]
