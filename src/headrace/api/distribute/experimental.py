"""tf.distribute.experimental."""

from headrace.cluster.context import ValueContext

__all__ = ["ValueContext"]
