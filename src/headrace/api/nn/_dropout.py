"""Dropout, from each source of random numbers."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from functools import partial
from typing import Any

from headrace.api.random import stateless_uniform, uniform
from headrace.api.random._seeds import get_seed
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import elementwise, sizes


def general_dropout(
    x: Any,
    rate: Any,
    uniform_sampler: Callable[..., Tensor],
    noise_shape: Any = None,
    name: str | None = None,
) -> Tensor:
    """Dropout by the values in [0, 1) that `uniform_sampler(shape=, dtype=)` gives."""
    with name_scope(name or "dropout"):
        x = convert(x)
        if not x.dtype.is_floating:
            raise ValueError(f"Dropout scales its input, which must be floats, not {x.dtype.name}.")
        if is_tensor_like(rate):
            rate = convert(rate, x.dtype)
            rate.shape.assert_has_rank(0)
            scaled = x / (1 - rate)
        elif not (isinstance(rate, numbers.Real) and 0 <= float(rate) < 1):
            raise ValueError(f"The rate of dropout is a number in [0, 1), not {rate!r}.")
        elif rate == 0:
            return x
        else:
            scaled = x * (1 / (1 - float(rate)))
        noise = uniform_sampler(shape=_noise_shape(x, noise_shape), dtype=x.dtype)
        kept = elementwise.select(noise >= rate, scaled, 0)
        kept.set_shape(x.shape)
        return kept


def _noise_shape(x: Tensor, given: Any) -> Any:
    if given is None:
        return sizes.shape_of(x)
    if is_tensor_like(given):
        return given
    listed = enumerate(given, -len(given))
    return [sizes.size_along(x, axis) if size is None else size for axis, size in listed]


def dropout(
    x: Any, rate: Any, noise_shape: Any = None, seed: Any = None, name: str | None = None
) -> Tensor:
    """Zeroes each element with probability `rate`, and scales the rest to keep the expected sum.

    Along an axis where `noise_shape` is 1, the elements are kept or dropped together.
    """
    if isinstance(rate, numbers.Real) and rate == 0:
        # Later ops get the same seeds whether or not this one draws anything.
        get_seed(seed)
    return general_dropout(x, rate, partial(uniform, seed=seed), noise_shape, name)


def stateless_dropout(
    x: Any,
    rate: Any,
    seed: Any,
    rng_alg: Any = None,
    noise_shape: Any = None,
    name: str | None = None,
) -> Tensor:
    """`dropout` with a mask that depends on nothing but the seed and the shape."""
    sampler = partial(stateless_uniform, seed=seed, alg=rng_alg)
    return general_dropout(x, rate, sampler, noise_shape, name or "stateless_dropout")
