"""tf.profiler: where a program's time goes."""

from headrace.api.profiler import experimental

__all__ = ["experimental"]
