"""tf.distribute.experimental.coordinator."""

from headrace.api.distribute.coordinator import ClusterCoordinator, PerWorkerValue, RemoteValue

__all__ = ["ClusterCoordinator", "PerWorkerValues", "RemoteValue"]

PerWorkerValues = PerWorkerValue
