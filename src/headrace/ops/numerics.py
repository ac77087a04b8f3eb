"""Arithmetic on arrays, for the cases in which TensorFlow's is not a bare NumPy ufunc."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from headrace.core.errors import InvalidArgumentError
from headrace.core.spec import Array, larger, smaller
from headrace.ops.parallel import in_parallel


def is_exact(x: Array) -> bool:
    """Whether the array holds integers, or sizes of which some may be open."""
    return x.dtype.kind in "iuO"


def widened(x: Array) -> Array:
    """Half-precision values as float32, and all others as they are."""
    return x.astype(np.float32) if x.itemsize == 2 and not is_exact(x) else x


def scipy_special(name: str) -> Callable[..., Array]:
    """A kernel that calls the function of this name in SciPy, which loads at the first call."""
    return lambda *arrays: in_parallel(_in_scipy(name), *map(widened, arrays))


@cache
def _in_scipy(name: str) -> Callable[..., Array]:
    return getattr(import_module("scipy.special"), name)


def sign(x: Array) -> Array:
    return np.sign(x) + x.dtype.type(0)


def round_half_even(x: Array) -> Array:
    return x if is_exact(x) else np.rint(x)


def rsqrt(x: Array) -> Array:
    return np.reciprocal(np.sqrt(widened(x)))


def sigmoid(x: Array) -> Array:
    return np.reciprocal(1 + np.exp(-widened(x)))


def lgamma(x: Array) -> Array:
    # SciPy gives minus infinity for minus infinity, and C and TensorFlow give plus infinity.
    return np.where(np.isinf(x), np.inf, scipy_special("gammaln")(x))


def upper_gamma(a: Array, x: Array) -> Array:
    """1 - igamma. SciPy's own is far slower, so it is used only where digits would cancel."""
    least = 0.01 if a.itemsize == 8 else 1e-7
    a, x = a.astype(np.float64), x.astype(np.float64)
    tail = np.asarray(1 - scipy_special("gammainc")(a, x))
    if (thin := tail < least).any():
        a, x = np.broadcast_arrays(a, x)
        tail[thin] = scipy_special("gammaincc")(a[thin], x[thin])
    return tail


def _check_divisor(op_name: str, x: Array, y: Array) -> None:
    if y.dtype.kind in "iu" and x.size and np.count_nonzero(y) < y.size:
        raise InvalidArgumentError(f"{op_name} cannot divide an integer by zero.")


def floor_div(x: Array, y: Array) -> Array:
    _check_divisor("FloorDiv", x, y)
    # np.floor_divide floors the exact quotient, and TensorFlow the rounded one: 1 // 0.1 is 10.
    return np.floor_divide(x, y) if is_exact(x) else np.floor(x / y)


def floor_mod(x: Array, y: Array) -> Array:
    _check_divisor("FloorMod", x, y)
    return np.remainder(x, y)


def truncate_div(x: Array, y: Array) -> Array:
    _check_divisor("TruncateDiv", x, y)
    return (x - np.fmod(x, y)) // y if is_exact(x) else np.trunc(x / y)


def truncate_mod(x: Array, y: Array) -> Array:
    _check_divisor("TruncateMod", x, y)
    return np.fmod(x, y)


def power(x: Array, y: Array) -> Array:
    if y.dtype.kind == "i" and x.size and (y < 0).any():
        raise InvalidArgumentError(f"Pow cannot raise an integer to the negative power {y.min()}.")
    return np.power(x, y)


def _extreme(of_numbers: np.ufunc, of_sizes: Callable[[Any, Any], Any]) -> Callable[..., Array]:
    each = np.frompyfunc(of_sizes, 2, 1)
    return lambda x, y: (each if x.dtype.hasobject or y.dtype.hasobject else of_numbers)(x, y)


maximum = _extreme(np.maximum, larger)
minimum = _extreme(np.minimum, smaller)


def shift(direction: np.ufunc) -> Callable[[Array, Array], Array]:
    """A kernel that first limits the distance to the range from 0 to one less than the width."""
    return lambda x, y: direction(x, np.clip(y, 0, 8 * x.itemsize - 1))
