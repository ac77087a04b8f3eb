"""What optimisers ask of strategies."""

from __future__ import annotations

from headrace.cluster.strategy import get_strategy

__all__ = ["strategy_supports_no_merge_call"]


def strategy_supports_no_merge_call() -> bool:
    """Whether a replica can update variables without first meeting the others."""
    return get_strategy().num_replicas_in_sync == 1
