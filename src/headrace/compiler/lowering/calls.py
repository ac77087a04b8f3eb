"""Calls, which are inlined, and assertions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from headrace.compiler import ir
from headrace.compiler.lowering.context import handles
from headrace.compiler.values import InterpretError, UnsupportedError, Value
from headrace.core import dtypes
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.graph.func_graph import FuncGraph

if TYPE_CHECKING:
    from headrace.compiler.specialise import Specialiser


@handles("PartitionedCall", "StatefulPartitionedCall")
def _call(region: Specialiser, args: list[Tensor], *, f: FuncGraph, **_: Any) -> list[Tensor]:
    return region.call(f, args)


def _insist(region: Specialiser, name: str, holds: Value) -> None:
    """On failure the interpreter starts again, and reports it with whatever data it is to show."""
    if (known := holds.spec.constant) is None or not known.all():
        region.writer(name).require(
            holds.dims,
            lambda i: (holds.at(i), ir.Const(dtypes.int64, 0)),
            lambda *_: InterpretError(),
            restarts=True,
        )


@handles("Assert")
def _assert(region: Specialiser, condition: Value, data: list[Tensor], **_: Any) -> None:
    if condition.dims not in ((), (1,)):
        raise UnsupportedError("its condition is not a scalar")
    _insist(region, "Assert", condition)


@handles("CheckNumerics")
def _check_numerics(region: Specialiser, tensor: Value, **_: Any) -> Value:
    _insist(region, "CheckNumerics", OPS["IsFinite"](tensor))
    return tensor
