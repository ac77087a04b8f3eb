"""tf.raw_ops: every op as a function that takes its inputs and attributes by name."""

from __future__ import annotations

# Ops have names such as Any, which nothing imported here may hide.
import typing as _typing

from headrace.api._loading import not_implemented as _not_implemented
from headrace.api.raw_ops import _functions
from headrace.core.registry import OPS as _OPS


def __getattr__(name: str) -> _typing.Any:
    if not name[:1].isupper() or (name not in _OPS and name not in _OPS.complete()):
        raise _not_implemented(f"tf.raw_ops.{name}")
    function = globals()[name] = _functions.function_for(_OPS[name])
    return function


def __dir__() -> list[str]:
    return sorted(_OPS.complete())
