"""Samplers whose values depend on nothing but their arguments. A seed is a pair of integers."""

from __future__ import annotations

from functools import partial
from typing import Any

from headrace.api.random._common import (
    algorithm_number,
    class_dtype,
    gamma_from,
    rescaled,
    shape_tensor,
    uniform_between,
)
from headrace.core import dtypes
from headrace.core.conversion import convert, convert_together
from headrace.core.dtypes import as_dtype
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import distributions, movement
from headrace.ops import random as ops

# The first word of the key of `index_shuffle`. The seed gives the other two.
_SHUFFLE_KEY = 498247692


def _place(seed: Any, alg: Any) -> tuple[Any, ...]:
    return *ops.stateless_random_get_key_counter(seed), algorithm_number(
        "auto_select" if alg is None else alg
    )


def uniform_at(
    shape: Tensor, place: tuple[Any, ...], minval: Any, maxval: Any, dtype: Any
) -> Tensor:
    """Uniform values from the place that a key, a counter and an algorithm give."""
    samplers = (
        ops.stateless_random_uniform,
        ops.stateless_random_uniform_int,
        ops.stateless_random_uniform_full_int,
    )
    return uniform_between(minval, maxval, dtype, *(partial(op, shape, *place) for op in samplers))


def stateless_uniform(
    shape: Any,
    seed: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """Values spread evenly over [minval, maxval). With both None, any integer of the dtype."""
    with name_scope(name or "stateless_random_uniform"):
        return uniform_at(shape_tensor(shape), _place(seed, alg), minval, maxval, dtype)


def stateless_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """Normally distributed values."""
    with name_scope(name or "stateless_random_normal"):
        values = ops.stateless_random_normal(
            shape_tensor(shape), *_place(seed, alg), dtype=as_dtype(dtype)
        )
        return rescaled(values, mean, stddev)


def stateless_truncated_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """Normally distributed values that lie within two `stddev` of the mean."""
    with name_scope(name or "stateless_truncated_normal"):
        values = ops.stateless_truncated_normal(
            shape_tensor(shape), *_place(seed, alg), dtype=as_dtype(dtype)
        )
        return rescaled(values, mean, stddev)


def stateless_parameterized_truncated_normal(
    shape: Any,
    seed: Any,
    means: Any = 0.0,
    stddevs: Any = 1.0,
    minvals: Any = -2.0,
    maxvals: Any = 2.0,
    name: str | None = None,
) -> Tensor:
    """Normally distributed values between bounds. The parameters broadcast to `shape`."""
    op = distributions.stateless_parameterized_truncated_normal
    return op(shape_tensor(shape), seed, means, stddevs, minvals, maxvals, name=name)


def stateless_categorical(
    logits: Any, num_samples: Any, seed: Any, dtype: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """For each row of unnormalised log-probabilities, `num_samples` classes drawn by them."""
    return ops.stateless_multinomial(
        logits, num_samples, seed, output_dtype=class_dtype(dtype), name=name
    )


def stateless_gamma(
    shape: Any,
    seed: Any,
    alpha: Any,
    beta: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Gamma-distributed values. The parameters broadcast to `shape`."""
    with name_scope(name or "stateless_random_gamma"):
        draw = partial(
            distributions.stateless_random_gamma, shape_tensor(shape), *_place(seed, None)
        )
        return gamma_from(draw, alpha, beta, dtype)


def stateless_poisson(
    shape: Any, seed: Any, lam: Any, dtype: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    """Poisson-distributed counts. The rates broadcast to `shape`."""
    return distributions.stateless_random_poisson(
        shape_tensor(shape), seed, lam, dtype=as_dtype(dtype), name=name
    )


def stateless_binomial(
    shape: Any,
    seed: Any,
    counts: Any,
    probs: Any,
    output_dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Numbers of successes in `counts` trials. The parameters broadcast to `shape`."""
    probs, counts = convert_together((probs, counts), dtypes.float32)
    op = distributions.stateless_random_binomial
    return op(shape_tensor(shape), seed, counts, probs, dtype=as_dtype(output_dtype), name=name)


def stateless_shuffle(
    value: Any, seed: Any, alg: Any = "auto_select", name: str | None = None
) -> Tensor:
    """The rows in the order that the seed gives."""
    return ops.stateless_shuffle(value, *_place(seed, alg), name=name)


def split(seed: Any, num: Any = 2, alg: Any = "auto_select") -> Tensor:
    """`num` new seeds, as the rows of a matrix."""
    seed = convert(seed)
    return stateless_uniform([num, 2], seed, None, None, seed.dtype, alg=alg)


def fold_in(seed: Any, data: Any, alg: Any = "auto_select") -> Tensor:
    """A new seed, which depends on both the old one and an integer."""
    data = convert(data)
    return movement.pack([stateless_uniform((), seed, None, None, data.dtype, alg=alg), data])


def index_shuffle(index: Any, seed: Any, max_index: Any) -> Tensor:
    """Where each index goes in a permutation of 0 to `max_index`, which is never made whole."""
    seed = convert(seed)
    key = movement.concat([convert([_SHUFFLE_KEY], seed.dtype), seed], 0)
    return OPS["RandomIndexShuffle"](index, key, max_index)
