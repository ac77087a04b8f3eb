"""Leaving graphs for a while."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

from headrace.core.state import using_stack
from headrace.core.tensor import executing_eagerly

__all__ = ["eager_mode"]


def eager_mode() -> AbstractContextManager[None]:
    """A block whose ops run as they are called."""
    return nullcontext() if executing_eagerly() else using_stack()
