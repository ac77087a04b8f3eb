"""Says what each core op computes, in the loop IR, a file per family."""

from headrace.compiler.lowering import (
    control,
    elementwise,
    indexing,
    lists,
    movement,
    reductions,
    variables,
    windows,
)

__all__ = [
    "control",
    "elementwise",
    "indexing",
    "lists",
    "movement",
    "reductions",
    "variables",
    "windows",
]
