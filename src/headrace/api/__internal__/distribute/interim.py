"""Calls that leave the replica only under the strategies that need it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.api.__internal__.distribute import strategy_supports_no_merge_call
from headrace.cluster.strategy import Strategy, get_replica_context

__all__ = ["maybe_merge_call"]


def maybe_merge_call(fn: Callable[..., Any], strategy: Strategy, *args: Any, **kwargs: Any) -> Any:
    """Calls `fn(strategy, ...)`, between the replicas if the strategy needs that."""
    replica = get_replica_context()
    if replica is None or strategy_supports_no_merge_call():
        return fn(strategy, *args, **kwargs)
    return replica.merge_call(fn, args, kwargs)
