"""How early a stateful operation may run, when a function is cut into numbered pieces.

Strict program order would need a piece for almost every variable of a model whose variables are on
other tasks. So operations keep their order only where a program could tell the difference.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from headrace.core import dtypes
from headrace.derivatives.control import READS
from headrace.graph.operation import Operation

Event = tuple[str, Hashable]
_ANY_READ, _ANY_WRITE, _ANY_EFFECT = ("read", "any"), ("write", "any"), ("effect", "any")
_BARRIER = "effect", "everywhere"


class Order(NamedTuple):
    """An operation follows all earlier events of some kinds, and is itself of some kinds."""

    follows: tuple[Event, ...] = ()
    counts_as: tuple[Event, ...] = ()


def order_of(
    operation: Operation, device: Hashable, reaches_all: bool, variables: Mapping[int, Hashable]
) -> Order:
    """`variables` tells them apart by the ids of their handles, as far as that is possible.

    An operation that `reaches_all` may use the variables of any device, as a call of Python may.
    """
    if not operation.stateful or "_stream" in operation.attrs:
        return Order()
    used = [variables.get(id(x)) for x in operation.inputs if x.dtype is dtypes.resource]
    if used and None not in used and not operation.called:
        reads, writes = (tuple((kind, each) for each in used) for kind in ("read", "write"))
        if operation.type in READS:
            return Order(
                (*writes, ("effect", device), _BARRIER), (*reads, ("read", device), _ANY_READ)
            )
        # A failed assertion, or the end of an iterator, has to prevent the writes that follow it.
        return Order((*reads, *writes, _ANY_EFFECT), (*writes, _ANY_WRITE))
    if reaches_all:
        return Order((_ANY_READ, _ANY_WRITE, _ANY_EFFECT), (_ANY_EFFECT, _BARRIER))
    return Order((("read", device), _ANY_WRITE, _ANY_EFFECT), (_ANY_EFFECT, ("effect", device)))
