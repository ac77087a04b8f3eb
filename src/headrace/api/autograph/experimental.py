"""tf.autograph.experimental."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from headrace.tracing.autograph.conversion import EXEMPT, Feature
from headrace.tracing.autograph.overloads import set_loop_options

__all__ = ["Feature", "do_not_convert", "set_loop_options"]


def do_not_convert(func: Callable[..., Any] | None = None) -> Any:
    """Decorates a function that AutoGraph should leave as it is, along with all that it calls."""
    if func is None:
        return do_not_convert

    @functools.wraps(func)
    def unconverted(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    setattr(unconverted, EXEMPT, True)
    return unconverted
