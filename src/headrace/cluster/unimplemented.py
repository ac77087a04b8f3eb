"""The classes by which programs and libraries ask whether they have a TPU."""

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


class TPUClusterResolver:
    """Raises ValueError, which programs take to mean that there is no TPU."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise ValueError("No TPU can be found, since TPUs are not implemented.")

    @classmethod
    def connect(cls, tpu: Any = None, zone: Any = None, project: Any = None) -> TPUClusterResolver:
        """Raises the same."""
        return cls()
