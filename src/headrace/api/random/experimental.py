"""tf.random.experimental: older names, and the stateless shuffles."""

from headrace.api.random._common import Algorithm
from headrace.api.random._generator import (
    Generator,
    create_rng_state,
    get_global_generator,
    set_global_generator,
)
from headrace.api.random._stateless import fold_in as stateless_fold_in
from headrace.api.random._stateless import index_shuffle, stateless_shuffle
from headrace.api.random._stateless import split as stateless_split

__all__ = [
    "Algorithm",
    "Generator",
    "create_rng_state",
    "get_global_generator",
    "index_shuffle",
    "set_global_generator",
    "stateless_fold_in",
    "stateless_shuffle",
    "stateless_split",
]
