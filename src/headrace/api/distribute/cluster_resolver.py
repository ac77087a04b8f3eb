"""tf.distribute.cluster_resolver."""

from headrace.cluster.resolvers import (
    ClusterResolver,
    RayClusterResolver,
    SimpleClusterResolver,
    TFConfigClusterResolver,
    UnionResolver,
)
from headrace.cluster.slurm import SlurmClusterResolver
from headrace.cluster.unimplemented import TPUClusterResolver

__all__ = [
    "ClusterResolver",
    "RayClusterResolver",
    "SimpleClusterResolver",
    "SlurmClusterResolver",
    "TFConfigClusterResolver",
    "TPUClusterResolver",
    "UnionResolver",
]
