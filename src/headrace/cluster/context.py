"""Where a thread stands: under which strategy, and in which of its replicas, if in any."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple


class Standpoint(NamedTuple):
    strategy: Any
    # None between replicas, where code sees the values of all of them.
    replica: Any


class _Thread(threading.local):
    # None outside every scope, which counts as the one replica of the default strategy.
    standpoint: Standpoint | None = None


thread = _Thread()


@contextmanager
def standing(strategy: Any, replica: Any) -> Iterator[None]:
    saved, thread.standpoint = thread.standpoint, Standpoint(strategy, replica)
    try:
        yield
    finally:
        thread.standpoint = saved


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
