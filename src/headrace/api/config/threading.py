"""tf.config.threading."""

from __future__ import annotations

import operator

from headrace.core.state import Threads

__all__ = [
    "get_inter_op_parallelism_threads",
    "get_intra_op_parallelism_threads",
    "set_inter_op_parallelism_threads",
    "set_intra_op_parallelism_threads",
]

_MOST = 10000


def get_intra_op_parallelism_threads() -> int:
    """What `set_intra_op_parallelism_threads` was given, or else 0."""
    return Threads.within_ops


def set_intra_op_parallelism_threads(num_threads: int) -> None:
    """Sizes the pool that compiled code runs on, before its first use. 0 leaves it to Headrace."""
    Threads.within_ops = _checked(num_threads, Threads.within_ops)


def get_inter_op_parallelism_threads() -> int:
    """What `set_inter_op_parallelism_threads` was given, or else 0."""
    return Threads.between_ops


def set_inter_op_parallelism_threads(num_threads: int) -> None:
    """Limits how many ops of a function run at once. Here they always run one at a time."""
    Threads.between_ops = _checked(num_threads, Threads.between_ops)


def _checked(count: int, current: int) -> int:
    if not 0 <= (count := operator.index(count)) <= _MOST:
        raise ValueError(f"The number of threads must be 0 to {_MOST}, not {count}.")
    if Threads.are_fixed and count != current:
        raise RuntimeError("The number of threads cannot change once code has been compiled.")
    return count
