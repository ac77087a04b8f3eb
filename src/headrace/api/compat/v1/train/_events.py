"""Reading event files."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

__all__ = ["summary_iterator"]


def summary_iterator(path: Any) -> Iterator[Any]:
    """The Events in a file that a summary writer made."""
    from headrace.formats.events import read_events

    return read_events(path)
