"""tf.print, and the assertions that are also directly under `tf`."""

from __future__ import annotations

import pprint
import re
import sys
from collections.abc import Sequence
from typing import Any

from headrace.api.debugging import Assert, assert_equal, assert_greater, assert_less, assert_rank
from headrace.composites.ragged import RaggedTensor
from headrace.composites.sparse import SparseTensor
from headrace.core import dtypes, nest
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.tensor import Tensor
from headrace.core.type_spec import CompositeTensor
from headrace.graph.graph import newest_operation
from headrace.graph.operation import Operation
from headrace.ops import reporting

__all__ = ["Assert", "assert_equal", "assert_greater", "assert_less", "assert_rank", "print"]

_LOG_LEVELS = {"info": "info", "warn": "warning", "warning": "warning", "error": "error"}


class _Gap:
    """Marks where a tensor goes in the text of a nest, by a character that is for private use."""

    FIRST = 0xF0000
    PATTERN = re.compile("([\U000f0000-\U0010ffff])___")

    def __init__(self, number: int) -> None:
        self.number = number

    def __repr__(self) -> str:
        return f"{chr(self.FIRST + self.number)}___"


def print(
    *inputs: Any,
    output_stream: Any = None,
    summarize: int = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
    **unknown: Any,
) -> Operation | None:
    """Prints tensors and Python values. In a graph, it does so each time the graph runs.

    `output_stream` is sys.stderr (the default), sys.stdout, a logging function or "file://path".
    `summarize` items are shown at each end of an axis, or all of them if it is -1.
    """
    if unknown:
        raise ValueError(f"tf.print does not take {', '.join(unknown)}.")
    stream = _stream_name(sys.stderr if output_stream is None else output_stream)
    text = convert(inputs[0]) if len(inputs) == 1 and is_tensor_like(inputs[0]) else None
    if text is None or text.dtype is not dtypes.string or text.shape.rank != 0:
        text = _formatted(inputs, sep, 3 if summarize is None else summarize)
    reporting.print_(text, output_stream=stream, end=end, name=name)
    return newest_operation()


def _stream_name(stream: Any) -> str:
    if stream is sys.stdout or stream is sys.__stdout__:
        return "stdout"
    if stream is sys.stderr or stream is sys.__stderr__:
        return "stderr"
    if isinstance(stream, str) and stream.startswith("file://"):
        return stream
    if (level := _LOG_LEVELS.get(getattr(stream, "__name__", ""))) is not None:
        return f"log({level})"
    raise ValueError(
        f"tf.print writes to sys.stdout, sys.stderr, a logging function or 'file://path', "
        f"not to {stream!r:.80}."
    )


class _Verbatim(str):
    __repr__ = str.__str__


def _formatted(inputs: Sequence[Any], sep: str, summarize: int) -> Tensor:
    tensors: list[Any] = []

    def gapped(leaf: Any) -> Any:
        if isinstance(leaf, RaggedTensor):
            tensors.append(leaf)
            return _Gap(len(tensors) - 1)
        if isinstance(leaf, SparseTensor):
            indices, values, shape = map(gapped, leaf._parts)
            return _Verbatim(f"'SparseTensor(indices={indices}, values={values}, shape={shape})'")
        if isinstance(leaf, CompositeTensor) and not is_tensor_like(leaf):
            return {type(leaf).__name__: list(map(gapped, nest.flatten(leaf, True)))}
        if not is_tensor_like(leaf):
            return leaf
        tensors.append(convert(leaf))
        return _Gap(len(tensors) - 1)

    texts = (
        x if isinstance(x, str) else pprint.pformat(nest.map_structure(gapped, x)) for x in inputs
    )
    parts = _Gap.PATTERN.split(sep.join(texts))
    shown = [tensors[ord(mark) - _Gap.FIRST] for mark in parts[1::2]]
    if any(isinstance(x, RaggedTensor) for x in shown):
        from headrace.api.ragged._printing import spliced

        return spliced(parts[::2], shown, summarize)
    placeholder = "{}"
    while any(placeholder in part for part in parts):
        placeholder = f"{{{placeholder}}}"
    return reporting.string_format(
        shown,
        template=placeholder.join(parts[::2]),
        placeholder=placeholder,
        summarize=summarize,
    )
