"""Orders a graph's operations so that native and host ones alternate as seldom as they can.

Each gets a level, even if it is native and odd if not. Nothing moves across one that has an effect.
"""

from __future__ import annotations

from headrace.compiler.lowering.context import HANDLERS, LOWERINGS
from headrace.compiler.values import NATIVE_DTYPES
from headrace.core import dtypes
from headrace.core.op import Kind
from headrace.graph.operation import Operation

_CARRIED = NATIVE_DTYPES | {dtypes.resource, dtypes.variant}
# The stateful ops that change nothing.
_READS = {"ReadVariableOp", "ResourceGather", "LookupTableFindV2", "LookupTableSizeV2"}


def may_be_native(operation: Operation) -> bool:
    """Spares the compiler the operations that it is sure to refuse."""
    if operation.type in HANDLERS:
        return True
    has_code = operation.definition.kind is not Kind.HOST or operation.type in LOWERINGS
    return has_code and all(
        tensor.dtype in _CARRIED for tensor in (*operation.inputs, *operation.outputs)
    )


def in_few_runs(operations: list[Operation]) -> list[Operation]:
    levels = _earliest_levels(operations)
    if any(levels.values()):
        _delay_weights(operations, levels)
    return sorted(operations, key=levels.__getitem__)


def _acts(operation: Operation) -> bool:
    return operation.stateful and operation.type not in _READS


def _sources(operation: Operation) -> list[Operation]:
    return [*(tensor.op for tensor in operation.inputs), *operation.control_inputs]


def _earliest_levels(operations: list[Operation]) -> dict[Operation, int]:
    levels: dict[Operation, int] = {}
    floor = highest = 0
    for operation in operations:
        level = max([floor, *(levels.get(source, 0) for source in _sources(operation))])
        level = highest if _acts(operation) else level
        level += level % 2 == may_be_native(operation)
        levels[operation], highest = level, max(highest, level)
        floor = level if _acts(operation) else floor
    return levels


def _delay_weights(operations: list[Operation], levels: dict[Operation, int]) -> None:
    """Moves what depends only on constants and variables into the region that first uses it.

    That region can then prepare it ahead, which it cannot do for an input.
    """
    steady: set[Operation] = set()
    for operation in operations:
        tensors = (x for x in operation.inputs if x.dtype is not dtypes.resource)
        is_pure_native = levels[operation] % 2 == 0 and not _acts(operation)
        if is_pure_native and all(x.op in steady or x.op.type == "Const" for x in tensors):
            steady.add(operation)
    needed_at: dict[Operation, int] = {}
    ceiling = max(levels.values())
    for operation in reversed(operations):
        if operation in steady and operation in needed_at:
            latest = min(needed_at[operation], ceiling)
            levels[operation] = latest - latest % 2
        level = levels[operation]
        ceiling = level if _acts(operation) else ceiling
        for source in _sources(operation):
            needed_at[source] = min(level, needed_at.get(source, level))
