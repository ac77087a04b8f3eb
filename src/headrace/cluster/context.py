"""Where a thread stands: under which strategy, and in which of its replicas, if in any."""

from __future__ import annotations

import enum
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from headrace.core.state import EXPORTING, state
from headrace.devices.placement import DeviceScope
from headrace.graph.graph import current_graph


class Standpoint(NamedTuple):
    """Outside every scope there is none, which counts as the replica of the default strategy."""

    strategy: Any
    # None between replicas, where code sees the values of all of them.
    replica: Any = None
    # In a replica or an update, which of this process's copies a distributed variable stands for.
    copy: int | None = None


def is_exporting() -> bool:
    """Whether functions are being traced for a SavedModel, which has one copy of each variable."""
    return state.standpoint is EXPORTING


def on_device(name: str) -> AbstractContextManager[Any]:
    """`tf.device(name)`."""
    graph = current_graph()
    return DeviceScope(name) if graph is None else graph.device(name)


def current_copy() -> int | None:
    return getattr(state.standpoint, "copy", None)


@dataclass(frozen=True)
class InputContext:
    """Tells a function that makes a dataset which share of the input is its own."""

    num_input_pipelines: int = 1
    input_pipeline_id: int = 0
    num_replicas_in_sync: int = 1

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        """One replica's part of a batch, which has to divide evenly."""
        size, rest = divmod(global_batch_size, self.num_replicas_in_sync)
        if rest:
            raise ValueError(
                f"A batch of {global_batch_size} does not divide among "
                f"{self.num_replicas_in_sync} replicas."
            )
        return size


@dataclass(frozen=True)
class ValueContext:
    """Tells a function that makes a value which replica it is for."""

    replica_id_in_sync_group: int = 0
    num_replicas_in_sync: int = 1


class InputReplicationMode(enum.Enum):
    """Whether a function that makes a dataset is called for each worker or for each replica."""

    PER_WORKER = "PER_WORKER"
    PER_REPLICA = "PER_REPLICA"


class InputOptions(NamedTuple):
    """How datasets are distributed. All but the mode are hints."""

    experimental_fetch_to_device: bool | None = None
    experimental_replication_mode: InputReplicationMode = InputReplicationMode.PER_WORKER
    experimental_place_dataset_on_device: bool = False
    experimental_per_replica_buffer_size: int = 1


class RunOptions(NamedTuple):
    """Hints for `Strategy.run`, which only TPUs have a use for."""

    experimental_enable_dynamic_batch_size: bool = True
    experimental_bucketizing_dynamic_shape: bool = False
    experimental_xla_options: Any = None
