"""Checks on values that may only be known when a graph runs."""

from __future__ import annotations

from typing import Any

from headrace.core.conversion import convert
from headrace.core.errors import InvalidArgumentError
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.ops.reductions import reduce_all


def require(condition: Any, message: str, *shown: Any) -> None:
    """Raises InvalidArgumentError unless every element is true: now if possible, else when run."""
    known = condition.spec.constant if isinstance(condition, Tensor) else condition
    if known is None:
        OPS["Assert"](reduce_all(condition), [message, *shown])
    elif not (known if isinstance(known, bool) else known.all()):
        values = (convert(value).spec.constant for value in shown)
        raise InvalidArgumentError(" ".join([message, *(str(v) for v in values if v is not None)]))


def static_int(value: Any) -> int | None:
    """The value of an integer or a scalar tensor, if it is known."""
    if isinstance(value, Tensor):
        value = value.spec.constant
    return None if value is None else int(value)
