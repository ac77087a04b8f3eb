"""Ops that check values, put them in words, and print them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from headrace.core.dtypes import FLOATS
from headrace.core.errors import InvalidArgumentError, UnimplementedError
from headrace.core.op import host_op
from headrace.core.spec import Array, Dims, Spec
from headrace.core.tensor import Tensor

_ESCAPES = {ord(c): "\\" + e for c, e in zip("\n\r\t\"'\\", "nrt\"'\\", strict=True)}
_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | _ESCAPES
# While there are any, these get what would be printed.
LISTENERS: list[Callable[[str], None]] = []
_LOG_STREAMS = ("log(info)", "log(warning)", "log(error)")


def _element_text(element: Any) -> str:
    """Floats get 6 or 15 digits if those are enough to read them back, and else 9 or 17."""
    if isinstance(element, bytes):
        return element.decode(errors="backslashreplace")
    if isinstance(element, np.bool_ | np.integer):
        return str(int(element))
    if isinstance(element, np.complexfloating):
        return f"({_element_text(element.real)},{_element_text(element.imag)})"
    if not isinstance(element, np.generic):
        return repr(element)
    wide, few, all_ = (np.float64, 15, 17) if element.itemsize == 8 else (np.float32, 6, 9)
    short = f"{float(element):.{few}g}"
    return short if wide(short) == wide(element) else f"{float(element):.{all_}g}"


def summarized(value: Any, edge: int, depth: int = 1) -> str:
    """An array in brackets, with `edge` items at each end of an axis, or all for -1."""
    if isinstance(value, bytes):
        return f'"{value.decode(errors="backslashreplace").translate(_ESCAPES)}"'
    if not isinstance(value, np.ndarray):
        return _element_text(value)
    if value.ndim == 0:
        return summarized(value[()], edge)
    count = len(value) if value.size else 0
    shown = (
        [*range(edge), None, *range(count - edge, count)] if 0 <= 2 * edge < count else range(count)
    )
    gap = " " if value.ndim == 1 else "\n" * (value.ndim - 1) + " " * depth
    items = ("..." if i is None else summarized(value[i], edge, depth + 1) for i in shown)
    return f"[{gap.join(items)}]"


def _leading(array: Array, count: int) -> str:
    """The first elements, or all if the count is negative. A scalar stands bare."""
    if array.ndim == 0:
        return _element_text(array[()])
    shown = array.ravel()[: None if count < 0 else count]
    return f"[{' '.join(map(_element_text, shown))}{' ...' * (shown.size < array.size)}]"


@host_op("Assert(condition: bool, data: *T)", stateful=True)
def assert_(condition: Array, data: Sequence[Array], *, summarize: int = 3) -> None:
    """Fails, showing the data, unless the condition is true."""
    if not condition:
        details = " ".join(_leading(array, summarize) for array in data)
        raise InvalidArgumentError(f"An assertion failed: {details}")


@assert_.without_gradient().shape
def _assert_shape(condition: Spec, data: Sequence[Spec], *, summarize: int) -> None:
    if condition.dims != (1,):
        condition.ranked(0, "Assert's condition")


@host_op("CheckNumerics(tensor: T) -> output: T", T=FLOATS, stateful=True)
def check_numerics(tensor: Array, *, message: str) -> Array:
    """The tensor, unless it holds NaN or infinity."""
    if not np.isfinite(tensor).all():
        kinds = [
            name for name, test in (("Inf", np.isinf), ("NaN", np.isnan)) if test(tensor).any()
        ]
        raise InvalidArgumentError(f"{message}: the tensor has {' and '.join(kinds)} values.")
    return tensor


check_numerics.shape(lambda tensor, *, message: replace(tensor))


@check_numerics.gradient("tensor")
def _check_numerics_gradient(grad: Tensor, y: Tensor, tensor: Tensor, *, message: str) -> Tensor:
    return check_numerics(grad, message=f"In the gradient of {message}")


@host_op("StringFormat(inputs: *T) -> output: string")
def string_format(
    inputs: Sequence[Array], *, template: str = "%s", placeholder: str = "%s", summarize: int = 3
) -> bytes:
    """The template, with each placeholder replaced by a summary of the next input."""
    first, *pieces = template.split(placeholder)
    filled = (summarized(a, summarize) + piece for a, piece in zip(inputs, pieces, strict=True))
    return (first + "".join(filled)).encode()


@string_format.without_gradient().shape
def _string_format_shape(
    inputs: Sequence[Spec], *, template: str, placeholder: str, **_: int
) -> Dims:
    if not placeholder or template.count(placeholder) != len(inputs):
        raise InvalidArgumentError(
            f"StringFormat needs {placeholder!r} once for each of its {len(inputs)} inputs in "
            f"the template {template!r}."
        )
    return ()


@host_op("PrintV2(input: string)", stateful=True)
def print_(text: Array, *, output_stream: str = "stderr", end: str = "\n") -> None:
    """Writes to stdout, stderr or a log, or appends to the file that "file://path" names."""
    line = _element_text(text[()])
    if output_stream.startswith("file://"):
        from headrace.formats import filesystem

        with filesystem.open_write(output_stream.removeprefix("file://"), append=True) as file:
            file.write((line + end).encode())
    elif LISTENERS:
        for listener in LISTENERS:
            listener(line + end)
    else:
        print(
            line, end=end, file=sys.stdout if output_stream == "stdout" else sys.stderr, flush=True
        )


@print_.without_gradient().shape
def _print_shape(text: Spec, *, output_stream: str, end: str) -> None:
    text.ranked(0, "PrintV2's input")
    if output_stream not in ("stdout", "stderr", *_LOG_STREAMS) and output_stream[:7] != "file://":
        raise InvalidArgumentError(f"PrintV2 has no output stream {output_stream!r}.")


@host_op("Print(input: T, data: *U) -> output: T", stateful=True)
def print_v1(
    x: Array, data: Sequence[Array], *, message: str = "", first_n: int = -1, summarize: int = 3
) -> Array:
    """Gives its input, having written the message and the data to stderr."""
    texts = (_leading(array.ravel(), summarize) for array in data)
    print(message, *texts, sep="", file=sys.stderr, flush=True)
    return x


@print_v1.shape
def _print_v1_shape(x: Spec, data: Sequence[Spec], *, first_n: int, **_: Any) -> Spec:
    if first_n >= 0:
        raise UnimplementedError("Print's first_n is not implemented.")
    return replace(x, value=None)


print_v1.gradient("input")(lambda grad, *_, **attrs: grad)
