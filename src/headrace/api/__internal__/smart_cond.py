"""A conditional that is decided while tracing if it can be."""

from __future__ import annotations

from typing import Any

from headrace.api.top.control_flow import cond
from headrace.api.top.tensors import get_static_value
from headrace.core.tensor import Tensor

__all__ = ["smart_cond", "smart_constant_value"]


def smart_constant_value(pred: Any) -> Any:
    """The truth of a tensor or Python bool, or None if only running the graph will tell."""
    if isinstance(pred, Tensor):
        return get_static_value(pred)
    if pred not in (0, 1):
        raise TypeError(f"pred must be a tensor, a bool, 0 or 1, not {pred!r:.80}.")
    return bool(pred)


def smart_cond(
    pred: Any, true_fn: Any = None, false_fn: Any = None, name: str | None = None
) -> Any:
    """Like tf.cond, but if `pred` is known already, only the chosen function is called."""
    known = smart_constant_value(pred)
    if known is None or not (callable(true_fn) and callable(false_fn)):
        return cond(pred, true_fn, false_fn, name)
    return true_fn() if known else false_fn()
