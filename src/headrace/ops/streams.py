"""The hidden state of the stateful random ops. Defines no op."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.cell import UPDATE_LOCK, Cell
from headrace.core.op import Kind, Op
from headrace.core.registry import OPS
from headrace.core.signature import Attrs
from headrace.core.spec import Array, Spec
from headrace.core.state import current_tracer
from headrace.core.tensor import EagerTensor, Tensor, boxed
from headrace.ops.philox import Position

# A draw moves the counter this many blocks on for each element, which leaves room for rejections.
RESERVED = 256


class Stream:
    """A counter's two halves and a key, held as a variable so that compiled code can move on."""

    def __init__(self, seed: int, seed2: int) -> None:
        self.seeds = seed, seed2
        self.cell = Cell(Spec(dtypes.uint64, (3,)), "random_stream")
        self.handle = EagerTensor(boxed(self.cell), dtypes.resource)
        self.rewind()
        _living.add(self)

    def rewind(self) -> None:
        """Returns to where the seeds point or, if both are 0, goes to a place nobody can guess."""
        seed, seed2 = self.seeds
        if seed == seed2 == 0:
            self.cell.write(np.frombuffer(os.urandom(24), np.uint64).copy())
        else:
            self.cell.write(np.array([0, seed2 % 2**64, seed % 2**64], np.uint64))

    def take(self, blocks: int) -> Position:
        """Reserves a stretch of the sequence."""
        state = take(self.cell, blocks)
        return Position.of(state[2:], state)


def take(cell: Cell, blocks: int) -> Array:
    """Moves the counter in a cell of 64-bit integers on, and gives the state from before."""
    with UPDATE_LOCK:
        state = cell.read()
        words = state.view(np.uint64)
        position = Position.of(words[2:], words)
        cell.write(
            np.array([*position.halves(blocks), position.key], np.uint64).astype(state.dtype)
        )
    return state


def advance(handle: Tensor, dtype: dtypes.DType, elements: Tensor) -> Tensor:
    """What `take` does for so many elements, in ops."""
    cast, state = OPS["Cast"], OPS["ReadVariableOp"](handle, dtype=dtype)
    words, blocks = cast(state, DstT=dtypes.uint64), cast(elements, DstT=dtypes.uint64) * RESERVED
    low = words[0] + blocks
    moved = OPS["Pack"]([low, words[1] + cast(low < blocks, DstT=dtypes.uint64), words[2]])
    OPS["AssignVariableOp"](handle, cast(moved, DstT=dtype))
    return state


_living: weakref.WeakSet[Stream] = weakref.WeakSet()
_shared: dict[tuple[Any, ...], Stream] = {}


def stream_of(own: Stream | None, seed: int, seed2: int, *kind: Any) -> Stream:
    """A node's own stream, or else the one that all calls of this kind with these seeds share."""
    if own is not None:
        return own
    key = (seed, seed2, *kind) if seed or seed2 else ()
    return _shared.get(key) or _shared.setdefault(key, Stream(seed, seed2))


def with_new_stream(attrs: Attrs) -> Attrs:
    """The attributes for a copy of a node, which if it is random starts a stream of its own."""
    if "_stream" not in attrs:
        return attrs
    return {**attrs, "_stream": Stream(attrs["seed"], attrs["seed2"])}


def rewind_streams(*, seeded: bool = True) -> None:
    """Restarts every stream that has seeds, or every one that has none."""
    for stream in list(_living):
        if any(stream.seeds) == seeded:
            stream.rewind()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: rewind_streams(seeded=False))


class RandomOp(Op):
    """A stateful random op. Each node of it in a graph gets a stream, in `_stream`."""

    def __call__(self, *inputs: Any, name: str | None = None, **given: Any) -> Any:
        if given.get("_stream") is None and current_tracer() is not None:
            given["_stream"] = Stream(given.get("seed", 0), given.get("seed2", 0))
        return super().__call__(*inputs, name=name, **given)


def random_op(
    signature: str, kind: Kind = Kind.HOST, **types: Any
) -> Callable[[Callable[..., Any]], Op]:
    return lambda function: RandomOp(kind, signature, function, stateful=True, **types)
