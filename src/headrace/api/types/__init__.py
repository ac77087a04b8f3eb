"""tf.types: classes for annotations and isinstance checks."""

from headrace.api.types import experimental

__all__ = ["experimental"]
