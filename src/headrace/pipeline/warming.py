"""Functions that only pick out elements are interpreted until they have earned compiling.

Keras builds a pipeline of such functions for every `fit` and `predict` on arrays. Compiling them
would take longer than a small prediction, and leave code behind for each length of input. They do
no arithmetic, so both ways give the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence

from headrace.core.spec import Array
from headrace.graph.func_graph import FuncGraph
from headrace.graph.interpreter import interpret

_INTERPRETED_CALLS = 32
_PICKING = frozenset(
    {"Const", "Identity", "GatherV2", "Pack", "Range", "Reshape", "Slice"}
    | {"StatelessRandomGetKeyCounter", "StatelessShuffle"}
    | {"ConcatenateDataset", "TensorDataset", "TensorSliceDataset"}
)


def call(graph: FuncGraph, arrays: Sequence[Array]) -> Sequence[Array]:
    """Runs a stage's function."""
    if (left := graph.derived.get(call)) is None:
        picks = all(operation.type in _PICKING for operation in graph.needed_operations())
        left = graph.derived[call] = _INTERPRETED_CALLS if picks else 0
    if not left:
        return graph.run(arrays)
    graph.derived[call] = left - 1
    return interpret(graph, arrays)
