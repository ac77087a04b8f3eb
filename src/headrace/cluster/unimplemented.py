"""A strategy that exists so that libraries can ask whether theirs is one."""

from __future__ import annotations

from typing import Any

from headrace.cluster.strategy import Strategy


class TPUStrategy(Strategy):
    """Replicas on TPUs. Not implemented."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            "tf.distribute.TPUStrategy is not implemented. The default strategy, "
            "tf.distribute.get_strategy(), already uses every core of this machine."
        )
