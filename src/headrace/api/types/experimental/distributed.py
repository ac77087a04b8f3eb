"""tf.types.experimental.distributed: the kinds of value that have a part for each replica."""

from headrace.cluster.values import Mirrored, PerReplica

__all__ = ["Mirrored", "PerReplica"]
