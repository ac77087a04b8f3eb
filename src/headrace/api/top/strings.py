"""The functions on strings that are directly under `tf`."""

from __future__ import annotations

from typing import Any

from headrace.api.strings import as_string
from headrace.core.tensor import Tensor
from headrace.ops import hashing

__all__ = ["as_string", "fingerprint"]


def fingerprint(data: Any, method: Any = "farmhash64", name: str | None = None) -> Tensor:
    """Eight bytes for each row of `data`, which are the same on every machine and release."""
    return hashing.fingerprint(data, method, name=name)
