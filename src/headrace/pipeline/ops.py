"""Imports every module here that defines ops, for the registry."""

from headrace.pipeline import (
    batching,
    caching,
    files,
    imported,
    iterators,
    mapping,
    nesting,
    queues,
    sequencing,
    storage,
)

__all__ = [
    "batching",
    "caching",
    "files",
    "imported",
    "iterators",
    "mapping",
    "nesting",
    "queues",
    "sequencing",
    "storage",
]
