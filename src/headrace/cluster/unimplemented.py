"""Strategies that exist so that libraries can ask whether theirs is one of them."""

from __future__ import annotations

from typing import Any

from headrace.cluster.strategy import Strategy


class _Unimplemented(Strategy):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            f"tf.distribute.{type(self).__name__} is not implemented. The default strategy, "
            "tf.distribute.get_strategy(), already uses every core of this machine."
        )


class MultiWorkerMirroredStrategy(_Unimplemented):
    """Replicas in several processes. Not implemented."""


class TPUStrategy(_Unimplemented):
    """Replicas on TPUs. Not implemented."""
