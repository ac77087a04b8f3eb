"""tf.distribute.experimental."""

from headrace.cluster.collectives import (
    CollectiveHints,
    CommunicationImplementation,
    CommunicationOptions,
)
from headrace.cluster.context import ValueContext
from headrace.cluster.mirrored import CentralStorageStrategy
from headrace.cluster.unimplemented import TPUStrategy

__all__ = [
    "CentralStorageStrategy",
    "CollectiveCommunication",
    "CollectiveHints",
    "CommunicationImplementation",
    "CommunicationOptions",
    "TPUStrategy",
    "ValueContext",
]

CollectiveCommunication = CommunicationImplementation
