"""tf.random.experimental: older names, and the stateless shuffle."""

from headrace.api.random._common import Algorithm
from headrace.api.random._generator import (
    Generator,
    create_rng_state,
    get_global_generator,
    set_global_generator,
)
from headrace.api.random._stateless import fold_in as stateless_fold_in
from headrace.api.random._stateless import split as stateless_split
from headrace.api.random._stateless import stateless_shuffle

__all__ = [
    "Algorithm",
    "Generator",
    "create_rng_state",
    "get_global_generator",
    "set_global_generator",
    "stateless_fold_in",
    "stateless_shuffle",
    "stateless_split",
]
