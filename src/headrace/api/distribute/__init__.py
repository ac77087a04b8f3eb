"""tf.distribute: strategies that spread variables and computation over replicas."""

from headrace.api.distribute._datasets import DistributedDataset, DistributedIterator
from headrace.cluster.collectives import (
    CrossDeviceOps,
    HierarchicalCopyAllReduce,
    NcclAllReduce,
    ReductionToOneDevice,
)
from headrace.cluster.context import InputContext, InputOptions, InputReplicationMode, RunOptions
from headrace.cluster.mirrored import MirroredStrategy, OneDeviceStrategy
from headrace.cluster.parameter_server import ParameterServerStrategy
from headrace.cluster.remote.server import Server
from headrace.cluster.replica import ReplicaContext
from headrace.cluster.strategy import (
    Strategy,
    StrategyExtended,
    experimental_set_strategy,
    get_replica_context,
    get_strategy,
    has_strategy,
    in_cross_replica_context,
)
from headrace.cluster.unimplemented import TPUStrategy
from headrace.cluster.values import DistributedValues, ReduceOp
from headrace.cluster.workers.strategy import MultiWorkerMirroredStrategy

__all__ = [
    "CrossDeviceOps",
    "DistributedDataset",
    "DistributedIterator",
    "DistributedValues",
    "HierarchicalCopyAllReduce",
    "InputContext",
    "InputOptions",
    "InputReplicationMode",
    "MirroredStrategy",
    "MultiWorkerMirroredStrategy",
    "NcclAllReduce",
    "OneDeviceStrategy",
    "ParameterServerStrategy",
    "ReduceOp",
    "ReductionToOneDevice",
    "ReplicaContext",
    "RunOptions",
    "Server",
    "Strategy",
    "StrategyExtended",
    "TPUStrategy",
    "experimental_set_strategy",
    "get_replica_context",
    "get_strategy",
    "has_strategy",
    "in_cross_replica_context",
]
