"""tf.compat.v1.initializers."""

from __future__ import annotations

from headrace.api.compat.v1 import _initializers, _variables
from headrace.api.compat.v1._variables import tables_initializer

__all__ = [
    "constant",
    "global_variables",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "local_variables",
    "ones",
    "random_normal",
    "random_uniform",
    "tables_initializer",
    "truncated_normal",
    "variables",
    "variance_scaling",
    "zeros",
]

constant = _initializers.constant_initializer
glorot_normal = _initializers.glorot_normal_initializer
glorot_uniform = _initializers.glorot_uniform_initializer
ones = _initializers.ones_initializer
random_normal = _initializers.random_normal_initializer
random_uniform = _initializers.random_uniform_initializer
truncated_normal = _initializers.truncated_normal_initializer
variance_scaling = _initializers.variance_scaling_initializer
zeros = _initializers.zeros_initializer
global_variables = _variables.global_variables_initializer
local_variables = _variables.local_variables_initializer
variables = _variables.variables_initializer


def he_normal(seed: int | None = None) -> variance_scaling:
    """Draws from a truncated normal distribution, with a variance of 2 / inputs."""
    return variance_scaling(2.0, "fan_in", "truncated_normal", seed)


def he_uniform(seed: int | None = None) -> variance_scaling:
    """Draws uniformly, with a variance of 2 / inputs."""
    return variance_scaling(2.0, "fan_in", "uniform", seed)
