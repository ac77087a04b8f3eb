"""Assertions about the elements of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from headrace.api.top.graphs import control_dependencies
from headrace.core import dtypes
from headrace.core.conversion import convert, convert_together
from headrace.core.registry import OPS
from headrace.core.state import using_stack
from headrace.core.tensor import EagerTensor, Tensor, executing_eagerly
from headrace.graph.graph import newest_operation
from headrace.graph.operation import Operation
from headrace.ops import reporting

Check: TypeAlias = Operation | None


def Assert(
    condition: Any, data: Sequence[Any], summarize: int | None = None, name: str | None = None
) -> Check:
    """Raises InvalidArgumentError if the scalar condition is false.

    The message shows the first `summarize` elements of each tensor in `data`.
    """
    reporting.assert_(condition, data, summarize=3 if summarize is None else summarize, name=name)
    return newest_operation()


def _all(flags: Tensor) -> Tensor:
    return flags if flags.shape.rank == 0 else OPS["All"](OPS["Reshape"](flags, [-1]), 0)


def _require(
    holds: Callable[..., Tensor],
    claim: str,
    operands: Sequence[Any],
    message: Any,
    summarize: int | None,
    name: str | None,
) -> Check:
    """Asserts that something holds for every element of x, or of x and y."""

    def check(*tensors: Tensor) -> Check:
        data = [*([] if message is None else [message]), f"Condition {claim} does not hold."]
        for letter, tensor in zip("xy", tensors, strict=False):
            data += f"{letter} =", tensor
        return Assert(_all(holds(*tensors)), data, summarize, name)

    tensors = convert_together(operands)
    values = [tensor.settled_spec.constant for tensor in tensors]
    if (
        not executing_eagerly()
        and isinstance(message, str | None)
        and all(v is not None for v in values)
    ):
        with using_stack():
            check(
                *(EagerTensor(np.asarray(v), t.dtype) for v, t in zip(values, tensors, strict=True))
            )
    return check(*tensors)


def _comparison(name: str, op_name: str, sign: str) -> Callable[..., Check]:
    def assertion(
        x: Any, y: Any, message: Any = None, summarize: int | None = None, name: str | None = None
    ) -> Check:
        return _require(OPS[op_name], f"x {sign} y", (x, y), message, summarize, name)

    assertion.__name__ = assertion.__qualname__ = name
    assertion.__doc__ = f"Asserts that x {sign} y for every pair of elements, after broadcasting."
    return assertion


assert_equal = _comparison("assert_equal", "Equal", "==")
assert_greater = _comparison("assert_greater", "Greater", ">")
assert_greater_equal = _comparison("assert_greater_equal", "GreaterEqual", ">=")
assert_less = _comparison("assert_less", "Less", "<")
assert_less_equal = _comparison("assert_less_equal", "LessEqual", "<=")


def assert_none_equal(
    x: Any, y: Any, summarize: int | None = None, message: Any = None, name: str | None = None
) -> Check:
    """Asserts that x != y for every pair of elements, after broadcasting."""
    return _require(OPS["NotEqual"], "x != y", (x, y), message, summarize, name)


def _sign_check(name: str, op_name: str, sign: str) -> Callable[..., Check]:
    def assertion(
        x: Any, message: Any = None, summarize: int | None = None, name: str | None = None
    ) -> Check:
        return _require(lambda x: OPS[op_name](x, 0), f"x {sign} 0", (x,), message, summarize, name)

    assertion.__name__ = assertion.__qualname__ = name
    assertion.__doc__ = f"Asserts that x {sign} 0 for every element."
    return assertion


assert_negative = _sign_check("assert_negative", "Less", "<")
assert_non_negative = _sign_check("assert_non_negative", "GreaterEqual", ">=")
assert_non_positive = _sign_check("assert_non_positive", "LessEqual", "<=")
assert_positive = _sign_check("assert_positive", "Greater", ">")


def assert_near(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    message: Any = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Check:
    """Asserts that |x - y| <= atol + rtol * |y|. Each tolerance defaults to ten times epsilon."""
    x, y = convert_together((x, y))
    if x.dtype not in dtypes.INEXACT:
        raise ValueError(f"assert_near compares floats or complex numbers, not {x.dtype.name}.")
    real = x.dtype.real_dtype
    usual = 10 * (2.0**-7 if real is dtypes.bfloat16 else float(np.finfo(real.numpy).eps))
    rtol, atol = (convert(usual if given is None else given, real) for given in (rtol, atol))
    near = abs(x - y) <= atol + rtol * abs(y)
    claim = "Condition |x - y| <= atol + rtol * |y| does not hold."
    data = [*([] if message is None else [message]), claim, "x =", x, "y =", y]
    return Assert(_all(near), [*data, "rtol =", rtol, "atol =", atol], summarize, name)


def check_numerics(tensor: Any, message: str, name: str | None = None) -> Tensor:
    """Returns the tensor, or raises InvalidArgumentError if it or its gradient is not finite."""
    return reporting.check_numerics(tensor, message=message, name=name)


def assert_all_finite(x: Any, message: str, name: str | None = None) -> Tensor:
    """Returns x, or raises InvalidArgumentError if it holds NaN or infinity."""
    x = convert(x)
    with control_dependencies([check_numerics(x, message, name)]):
        return OPS["Identity"](x)
