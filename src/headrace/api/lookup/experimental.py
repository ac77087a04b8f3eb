"""tf.lookup.experimental: tables that can be changed."""

from headrace.api.lookup._tables import DenseHashTable, MutableHashTable

__all__ = ["DenseHashTable", "MutableHashTable"]
