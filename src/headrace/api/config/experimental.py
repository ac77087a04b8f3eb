"""tf.config.experimental."""

from __future__ import annotations

from headrace.api.config._devices import (
    get_visible_devices,
    list_logical_devices,
    list_physical_devices,
    set_visible_devices,
)
from headrace.core.state import State

__all__ = [
    "enable_op_determinism",
    "get_visible_devices",
    "list_logical_devices",
    "list_physical_devices",
    "set_visible_devices",
]


def enable_op_determinism() -> None:
    """Makes random ops refuse to run without a seed. All other ops are deterministic already."""
    State.deterministic = True
