"""The spec of optional values."""

from headrace.api.data._iterators import OptionalSpec

__all__ = [
    "OptionalSpec",
]
