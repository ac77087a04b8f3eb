"""What functions of composite tensors share: checks that may have to wait, and name scopes."""

from __future__ import annotations

from functools import wraps
from typing import Any, cast

from headrace.core.conversion import convert
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Function
from headrace.core.registry import HOOKS, OPS
from headrace.core.tensor import Tensor
from headrace.ops.reductions import reduce_all


def require(condition: Any, message: str, *shown: Any) -> None:
    """Raises InvalidArgumentError unless every element is true: now if possible, else when run."""
    known = condition.settled_spec.constant if isinstance(condition, Tensor) else condition
    if known is None:
        OPS["Assert"](reduce_all(condition), [message, *shown])
    elif not (known if isinstance(known, bool) else known.all()):
        values = (convert(value).spec.constant for value in shown)
        raise InvalidArgumentError(" ".join([message, *(str(v) for v in values if v is not None)]))


def scoped(function: Function) -> Function:
    """Makes a function's `name` argument the name scope of the ops that it is made of."""
    place = function.__code__.co_varnames.index("name")

    @wraps(function)
    def within_scope(*args: Any, **kwargs: Any) -> Any:
        if not (name := args[place] if len(args) > place else kwargs.get("name")):
            return function(*args, **kwargs)
        with HOOKS["name_scope"](name):
            return function(*args, **kwargs)

    return cast(Function, within_scope)


def static_int(value: Any) -> int | None:
    """The value of an integer or a scalar tensor, if it is known."""
    if isinstance(value, Tensor):
        value = value.spec.constant
    return None if value is None else int(value)
