"""How the global seed and an op's own make the two seeds of a stateful op."""

from __future__ import annotations

import itertools
import operator
import random
import weakref
from collections.abc import Iterator
from typing import Any

from headrace.core.state import State
from headrace.graph.graph import Graph, current_graph, outermost_graph
from headrace.ops.streams import Stream, rewind_streams

_LIMIT = 2**31 - 1
# What stands for the global seed when only the op has one.
_DEFAULT = 87654321


class _Eager:
    seed: int | None = None
    op_seeds = random.Random()


_op_seeds: weakref.WeakKeyDictionary[Graph, Iterator[int]] = weakref.WeakKeyDictionary()


def set_seed(seed: Any) -> None:
    """Sets the global seed, and restarts every seeded op. In a graph, it is set for that graph."""
    seed = None if seed is None else operator.index(seed)
    if (graph := current_graph()) is not None:
        graph.seed = seed
    else:
        _Eager.seed = seed
        _Eager.op_seeds.seed(seed)
        rewind_streams()


def get_seed(op_seed: Any) -> tuple[int, int] | tuple[None, None]:
    """The two seeds for an op that is about to be made, or None twice if it is to have none."""
    graph, in_v1_graph = current_graph(), outermost_graph() is not None
    seed = None if graph is None else graph.seed
    if seed is None and not in_v1_graph:
        seed = _Eager.seed
    if op_seed is None:
        if seed is None and State.deterministic:
            raise RuntimeError("With op determinism, a random op needs tf.random.set_seed first.")
        if seed is None:
            return None, None
        if graph is None:
            op_seed = _Eager.op_seeds.randint(0, _LIMIT)
        elif in_v1_graph:
            op_seed = len(graph.operations)
        else:
            op_seed = next(_op_seeds.setdefault(graph, itertools.count()))
    seeds = (_DEFAULT if seed is None else seed) % _LIMIT, int(op_seed) % _LIMIT
    # Two zeros would mean no seeds.
    return seeds if any(seeds) else (0, _LIMIT)


def seed_attrs(op_seed: Any) -> dict[str, Any]:
    """The attributes that seed a stateful op."""
    seed, seed2 = get_seed(op_seed)
    if seed is None or seed2 is None:
        return {}
    # No later call will have a seed that was made up for this one, so its stream need not be kept.
    return {
        "seed": seed,
        "seed2": seed2,
        "_stream": Stream(seed, seed2) if op_seed is None else None,
    }
