"""What the string ops share. A string tensor's value is an object array of bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from headrace.core.op import Kind, Op
from headrace.core.spec import Array, Spec


def items(array: Array) -> list[Any]:
    """The elements as Python values, in row-major order."""
    return array.ravel().tolist()


def packed(values: Iterable[Any], shape: Sequence[int] = (-1,), dtype: Any = object) -> Array:
    """Undoes `items`."""
    return np.fromiter(values, dtype).reshape(shape)


def mapped(function: Callable[[Any], Any], array: Array, dtype: Any = object) -> Array:
    return np.fromiter(map(function, items(array)), dtype, array.size).reshape(array.shape)


def mapped_once(function: Callable[[Any], Any], array: Array, dtype: Any = object) -> Array:
    """`mapped`, for a function so slow that it pays to look for the strings that come again."""
    results = {text: function(text) for text in dict.fromkeys(items(array))}
    return mapped(results.__getitem__, array, dtype)


def raw(attribute: str) -> bytes:
    """The bytes that a string attribute stands for, which need not be UTF-8."""
    return attribute.encode(errors="surrogateescape")


def as_attribute(text: str | bytes) -> str:
    """Undoes `raw`."""
    if not isinstance(text, str | bytes):
        raise TypeError(f"A Python string is needed, not {text!r:.80}.")
    return text if isinstance(text, str) else text.decode(errors="surrogateescape")


def row_bytes(rows: Array) -> list[bytes]:
    """The bytes of each row of a numeric matrix."""
    if not rows.size:
        return [b""] * len(rows)
    return items(np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}"))


def text_op(signature: str, **options: Any) -> Callable[[Callable[..., Any]], Op]:
    """Decorates a kernel on strings. Unless it gets a shape rule, it keeps its input's shape."""

    def same_shape(x: Spec, **_: Any) -> Any:
        return x.dims

    def define(kernel: Callable[..., Any]) -> Op:
        op = Op(Kind.HOST, signature, kernel, **options).without_gradient()
        op.shape(same_shape)
        return op

    return define
