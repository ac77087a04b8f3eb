"""tf.types.experimental: the types of functions, and the protocol for choosing a trace."""

from __future__ import annotations

from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from headrace.core.tensor import Tensor
from headrace.core.variable import Variable
from headrace.tracing.concrete import ConcreteFunction
from headrace.tracing.concrete import GraphCallable as Callable
from headrace.tracing.function import Function as PolymorphicFunction
from headrace.tracing.trace_type import TraceType

__all__ = [
    "Callable",
    "ConcreteFunction",
    "GenericFunction",
    "PolymorphicFunction",
    "SupportsTracingProtocol",
    "TensorLike",
    "TraceType",
]

GenericFunction = PolymorphicFunction

TensorLike: TypeAlias = (
    Tensor | Variable | np.ndarray | np.generic | int | float | complex | str | bytes | tuple | list
)


@runtime_checkable
class SupportsTracingProtocol(Protocol):
    """An object that decides for itself when a tf.function needs a new trace for it."""

    def __tf_tracing_type__(self, context: Any) -> TraceType:
        """Objects whose types are equal share a trace."""
