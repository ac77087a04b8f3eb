"""Takes chosen items from a sequence or mapping without running Python for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any


def picker(keys: Sequence[Any]) -> Callable[[Any], Sequence[Any]]:
    """Like `itemgetter(*keys)`, but the function returns a sequence however few the keys are."""
    match keys:
        case []:
            return lambda items: ()
        case [int(place)] if place >= 0:
            return itemgetter(slice(place, place + 1))
        case [key]:
            return lambda items: (items[key],)
    return itemgetter(*keys)
