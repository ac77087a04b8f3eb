"""tf.experimental.numpy.random: NumPy's samplers, on the streams of tf.random."""

from __future__ import annotations

from typing import Any

import numpy as np

import headrace as tf
from headrace.api.experimental.numpy._shaping import broadcast_arrays
from headrace.api.experimental.numpy._types import as_shape, asarray, result_type

__all__ = ["poisson", "rand", "randint", "randn", "random", "seed", "standard_normal", "uniform"]


def _shape(size: Any) -> Any:
    return as_shape(() if size is None else size)


def seed(s: int) -> None:
    """Sets the global seed, as tf.random.set_seed does."""
    tf.random.set_seed(int(s))


def standard_normal(size: Any = None) -> Any:
    """Draws from the normal distribution of mean 0 and variance 1."""
    return tf.random.normal(_shape(size), dtype=tf.float64)


def randn(*args: Any) -> Any:
    """`standard_normal`, with the sizes as separate arguments."""
    return standard_normal(args)


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    """Draws evenly from [low, high)."""
    low, high = asarray(low, float), asarray(high, float)
    shape = tf.shape(broadcast_arrays(low, high)[0]) if size is None else _shape(size)
    return tf.random.uniform(shape, low, high, tf.float64)


def random(size: Any = None) -> Any:
    """Draws evenly from [0, 1)."""
    return uniform(size=size)


def rand(*size: Any) -> Any:
    """`random`, with the sizes as separate arguments."""
    return uniform(size=size)


def poisson(lam: Any = 1.0, size: Any = None) -> Any:
    """Draws counts whose mean is `lam`."""
    rates = asarray(lam, float)
    return tf.random.poisson(
        [], rates if size is None else tf.broadcast_to(rates, _shape(size)), tf.int64
    )


def randint(low: int, high: int | None = None, size: Any = None, dtype: Any = np.int64) -> Any:
    """Draws integers evenly from [low, high), or from [0, low)."""
    low, high = (0, low) if high is None else (low, high)
    if (dtype := result_type(dtype)) not in (tf.int32, tf.int64):
        raise ValueError(f"randint draws int32 or int64, not {dtype.name}.")
    return tf.random.uniform(_shape(size), int(low), int(high), dtype)
