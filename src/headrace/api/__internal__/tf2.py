"""Which major version's behaviour is in force."""

from __future__ import annotations

from headrace.core.state import State

__all__ = ["enabled"]


def enabled() -> bool:
    """Whether programs behave as in TensorFlow 2, which they do until eager execution is ended."""
    return not State.base
