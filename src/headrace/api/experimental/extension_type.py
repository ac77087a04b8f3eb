"""Helpers for extension types."""

from headrace.composites.extension_type import as_dict

__all__ = ["as_dict"]
