"""tf.distribute.experimental."""

from headrace.cluster.collectives import (
    CollectiveHints,
    CommunicationImplementation,
    CommunicationOptions,
)
from headrace.cluster.context import ValueContext
from headrace.cluster.mirrored import CentralStorageStrategy
from headrace.cluster.parameter_server import ParameterServerStrategy
from headrace.cluster.unimplemented import TPUStrategy
from headrace.cluster.workers.strategy import ExperimentalMultiWorkerMirroredStrategy

__all__ = [
    "CentralStorageStrategy",
    "CollectiveCommunication",
    "CollectiveHints",
    "CommunicationImplementation",
    "CommunicationOptions",
    "MultiWorkerMirroredStrategy",
    "ParameterServerStrategy",
    "TPUStrategy",
    "ValueContext",
]

CollectiveCommunication = CommunicationImplementation
MultiWorkerMirroredStrategy = ExperimentalMultiWorkerMirroredStrategy
