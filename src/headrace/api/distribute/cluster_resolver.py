"""tf.distribute.cluster_resolver."""

from headrace.cluster.resolvers import (
    ClusterResolver,
    RayClusterResolver,
    SimpleClusterResolver,
    TFConfigClusterResolver,
    UnionResolver,
)
from headrace.cluster.slurm import SlurmClusterResolver

__all__ = [
    "ClusterResolver",
    "RayClusterResolver",
    "SimpleClusterResolver",
    "SlurmClusterResolver",
    "TFConfigClusterResolver",
    "UnionResolver",
]
