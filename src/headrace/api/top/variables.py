"""Variables."""

from headrace.core.variable import (
    Variable,
    VariableAggregation,
    VariableSynchronization,
    variable_creator_scope,
)

__all__ = ["Variable", "VariableAggregation", "VariableSynchronization", "variable_creator_scope"]
