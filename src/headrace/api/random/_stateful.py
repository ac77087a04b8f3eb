"""Samplers that give new values at each call."""

from __future__ import annotations

from functools import partial
from typing import Any

from headrace.api.random._common import (
    class_dtype,
    gamma_from,
    rescaled,
    shape_tensor,
    uniform_between,
)
from headrace.api.random._seeds import seed_attrs
from headrace.core import dtypes
from headrace.core.dtypes import as_dtype
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import distributions
from headrace.ops import random as ops


def uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Values spread evenly over [minval, maxval). For floats, `maxval` is 1 by default."""
    with name_scope(name or "random_uniform"):
        shape = shape_tensor(shape)
        return uniform_between(
            minval,
            maxval,
            dtype,
            lambda dtype: ops.random_uniform(shape, dtype=dtype, **seed_attrs(seed)),
            lambda low, high: ops.random_uniform_int(shape, low, high, **seed_attrs(seed)),
        )


def normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Normally distributed values."""
    with name_scope(name or "random_normal"):
        values = ops.random_standard_normal(
            shape_tensor(shape), dtype=as_dtype(dtype), **seed_attrs(seed)
        )
        return rescaled(values, mean, stddev)


def truncated_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Normally distributed values, drawn again if they lie two `stddev` or more from the mean."""
    with name_scope(name or "truncated_normal"):
        values = ops.truncated_normal(
            shape_tensor(shape), dtype=as_dtype(dtype), **seed_attrs(seed)
        )
        return rescaled(values, mean, stddev)


def shuffle(value: Any, seed: Any = None, name: str | None = None) -> Tensor:
    """The rows in a random order."""
    return ops.random_shuffle(value, **seed_attrs(seed), name=name)


def categorical(
    logits: Any, num_samples: Any, dtype: Any = None, seed: Any = None, name: str | None = None
) -> Tensor:
    """For each row of unnormalised log-probabilities, `num_samples` classes drawn by them."""
    return ops.multinomial(
        logits, num_samples, output_dtype=class_dtype(dtype), **seed_attrs(seed), name=name
    )


def gamma(
    shape: Any,
    alpha: Any,
    beta: Any = None,
    dtype: Any = dtypes.float32,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Gamma-distributed values, of shape `shape` followed by that of the parameters."""
    with name_scope(name or "random_gamma"):
        draw = partial(distributions.random_gamma, shape_tensor(shape), **seed_attrs(seed))
        return gamma_from(draw, alpha, beta, dtype)


def poisson(
    shape: Any, lam: Any, dtype: Any = dtypes.float32, seed: Any = None, name: str | None = None
) -> Tensor:
    """Poisson-distributed counts, of shape `shape` followed by that of the rates."""
    return distributions.random_poisson(
        shape_tensor(shape), lam, dtype=as_dtype(dtype), **seed_attrs(seed), name=name
    )
