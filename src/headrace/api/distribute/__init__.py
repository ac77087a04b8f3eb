"""tf.distribute: strategies, of which there is the default one."""

from headrace.cluster.context import InputContext
from headrace.cluster.remote.server import Server
from headrace.cluster.strategy import (
    ReplicaContext,
    Strategy,
    StrategyExtended,
    get_replica_context,
    get_strategy,
    has_strategy,
    in_cross_replica_context,
)
from headrace.cluster.unimplemented import MultiWorkerMirroredStrategy, TPUStrategy
from headrace.cluster.values import (
    DistributedDataset,
    DistributedIterator,
    DistributedValues,
    ReduceOp,
)

__all__ = [
    "DistributedDataset",
    "DistributedIterator",
    "DistributedValues",
    "InputContext",
    "MultiWorkerMirroredStrategy",
    "ReduceOp",
    "ReplicaContext",
    "Server",
    "Strategy",
    "StrategyExtended",
    "TPUStrategy",
    "get_replica_context",
    "get_strategy",
    "has_strategy",
    "in_cross_replica_context",
]
