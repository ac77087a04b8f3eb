"""What the stateful, stateless and Generator forms of each sampler have in common."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.dtypes import DType, as_dtype
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise
from headrace.ops import random as ops


class Algorithm(enum.Enum):
    """The counter-based generators. Philox is the one that is implemented, and the default."""

    PHILOX = ops.PHILOX
    THREEFRY = ops.THREEFRY
    AUTO_SELECT = ops.AUTO_SELECT


def algorithm_number(alg: Any) -> Any:
    """From an Algorithm, its name or its number. A tensor is left as it is."""
    if is_tensor_like(alg):
        return alg
    if isinstance(alg, str):
        names = {option.name.replace("_", ""): option for option in Algorithm}
        alg = names.get(alg.strip().upper().replace("_", "").replace("-", ""), alg)
    elif not isinstance(alg, int | Algorithm):
        raise TypeError(f"An algorithm is a name, a number or a tf.random.Algorithm, not {alg!r}.")
    return Algorithm(alg).value


def shape_tensor(shape: Any) -> Tensor:
    return convert(shape, hint=dtypes.int32)


def _is(value: Any, number: int) -> bool:
    return isinstance(value, int | float) and value == number


def rescaled(standard: Tensor, offset: Any, scale: Any) -> Tensor:
    if not _is(scale, 1):
        standard = standard * convert(scale, standard.dtype)
    return standard if _is(offset, 0) else standard + convert(offset, standard.dtype)


def uniform_between(
    minval: Any,
    maxval: Any,
    dtype: Any,
    floats: Callable[..., Tensor],
    integers: Callable[..., Tensor],
    any_integers: Callable[..., Tensor] | None = None,
) -> Tensor:
    """Draws with `floats(dtype=)`, `integers(minval, maxval)` or `any_integers(dtype=)`."""
    dtype = as_dtype(dtype)
    if dtype.is_floating:
        if _is(minval, 0) and (maxval is None or _is(maxval, 1)):
            return floats(dtype=dtype)
        low, high = convert(minval, dtype), convert(1 if maxval is None else maxval, dtype)
        return rescaled(floats(dtype=dtype), low, high - low)
    if dtype not in (ops.WORDS if any_integers else dtypes.INDEX):
        raise ValueError(f"There are no uniform random numbers of dtype {dtype.name}.")
    if any_integers and minval is None and maxval is None:
        return any_integers(dtype=dtype)
    if minval is None or maxval is None:
        raise ValueError(f"Random {dtype.name} needs minval and maxval, not {minval} and {maxval}.")
    return integers(convert(minval, dtype), convert(maxval, dtype))


def class_dtype(dtype: Any) -> DType:
    dtype = as_dtype(dtypes.int64 if dtype is None else dtype)
    if dtype not in dtypes.INDEX:
        raise ValueError(f"Classes are int32 or int64, not {dtype.name}.")
    return dtype


def gamma_from(draw: Callable[[Tensor], Tensor], alpha: Any, beta: Any, dtype: Any) -> Tensor:
    """Values of rate `beta`, from a function that draws values of rate 1 for given `alpha`."""
    dtype = as_dtype(dtype)
    alpha, beta = convert(alpha, dtype), convert(1 if beta is None else beta, dtype)
    values = draw(alpha + creation.zeros_like(beta)) / beta
    return elementwise.maximum(values, np.finfo(dtype.numpy).tiny)
