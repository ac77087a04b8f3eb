"""A digest of what a plan computes, which is the same in every process."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.core.cell import Cell
from headrace.core.dtypes import DType
from headrace.core.shapes import TensorShape
from headrace.graph.func_graph import FuncGraph
from headrace.pipeline.plan import Plan
from headrace.tracing.callbacks import Token


def fingerprint_of(plan: Plan) -> int:
    digest = hashlib.blake2b(digest_size=8)
    for part in _parts(plan):
        data = part if isinstance(part, bytes) else repr(part).encode()
        digest.update(b"%d:%b" % (len(data), data))
    return int.from_bytes(digest.digest())


def _parts(value: Any) -> Iterator[Any]:
    """Names are left out, and so are the insides of Python functions and of tables."""
    yield type(value).__name__
    match value:
        case Plan():
            yield from _parts(list(value.arguments()))
        case FuncGraph():
            every = (tensor for operation in value.operations for tensor in operation.outputs)
            numbers = {id(tensor): number for number, tensor in enumerate(every)}
            for operation in value.operations:
                attrs = sorted(item for item in operation.attrs.items() if item[0][0] != "_")
                inputs = [numbers[id(tensor)] for tensor in operation.inputs]
                yield from _parts([operation.type, inputs, attrs])
            yield [numbers[id(tensor)] for tensor in value.outputs]
        case np.ndarray():
            yield value.dtype.name, value.shape
            yield from _parts(list(value.flat)) if value.dtype == object else [value.tobytes()]
        case Cell():
            yield from _parts(value.read())
        case list() | tuple():
            yield len(value)
            for item in value:
                yield from _parts(item)
        case int() | float() | str() | bytes() | DType() | TensorShape() if (
            type(value) is not Token
        ):
            yield value
