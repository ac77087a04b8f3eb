"""tf.random: samplers that are stateful, stateless or draw from a Generator."""

from headrace.api.random import experimental
from headrace.api.random._candidates import log_uniform_candidate_sampler, uniform_candidate_sampler
from headrace.api.random._common import Algorithm
from headrace.api.random._generator import (
    Generator,
    create_rng_state,
    get_global_generator,
    set_global_generator,
)
from headrace.api.random._seeds import set_seed
from headrace.api.random._stateful import (
    categorical,
    gamma,
    normal,
    poisson,
    shuffle,
    truncated_normal,
    uniform,
)
from headrace.api.random._stateless import (
    fold_in,
    split,
    stateless_binomial,
    stateless_categorical,
    stateless_gamma,
    stateless_normal,
    stateless_parameterized_truncated_normal,
    stateless_poisson,
    stateless_truncated_normal,
    stateless_uniform,
)

__all__ = [
    "Algorithm",
    "Generator",
    "categorical",
    "create_rng_state",
    "experimental",
    "fold_in",
    "gamma",
    "get_global_generator",
    "log_uniform_candidate_sampler",
    "normal",
    "poisson",
    "set_global_generator",
    "set_seed",
    "shuffle",
    "split",
    "stateless_binomial",
    "stateless_categorical",
    "stateless_gamma",
    "stateless_normal",
    "stateless_parameterized_truncated_normal",
    "stateless_poisson",
    "stateless_truncated_normal",
    "stateless_uniform",
    "truncated_normal",
    "uniform",
    "uniform_candidate_sampler",
]
