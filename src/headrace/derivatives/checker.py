"""Compares a function's gradients with finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.spec import Array
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.derivatives import sums
from headrace.derivatives.tape import Tape


def compute_gradient(
    f: Callable[..., Any], x: Sequence[Any], delta: float | None = None
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """The Jacobians of `f(*x)` for each argument: by its gradient, and by central differences.

    Each has a row for every element of the result and a column for every element of the argument.
    A complex element counts as two, its real and its imaginary part.
    """
    if not isinstance(x, list | tuple):
        raise ValueError(f"compute_gradient needs a list of arguments for f, not {x!r:.80}.")
    if not executing_eagerly():
        raise NotImplementedError("compute_gradient is not implemented inside graphs.")
    arguments = [convert(np.array(convert(item))) for item in x]
    tape = Tape.watching(arguments)
    with tape.resumed():
        result = convert(f(*arguments))
    for tensor in (*arguments, result):
        if tensor.dtype not in dtypes.INEXACT:
            raise ValueError(f"Gradients need floats or complex numbers, not {tensor.dtype.name}.")
    step = 2.0**-10 if delta is None else delta
    return (
        tuple(_by_gradient(tape, result, argument) for argument in arguments),
        tuple(_by_differences(f, arguments, at, result, step) for at in range(len(arguments))),
    )


def _reals(tensor: Tensor) -> Array:
    return np.array(tensor).reshape(-1).view(tensor.dtype.real_dtype.numpy)


def _like(tensor: Tensor, reals: Array) -> Tensor:
    return convert(reals.view(tensor.dtype.numpy).reshape(tensor.shape.as_list()))


def _blank(result: Tensor, argument: Tensor) -> Array:
    return np.zeros((_reals(result).size, _reals(argument).size), argument.dtype.real_dtype.numpy)


def _by_gradient(tape: Tape, result: Tensor, argument: Tensor) -> Array:
    jacobian = _blank(result, argument)
    for row, seed in enumerate(np.eye(len(jacobian), dtype=result.dtype.real_dtype.numpy)):
        (grad,) = tape.gradients([(result, _like(result, seed))], [argument])
        if (grad := sums.or_zeros(grad, argument)).shape != argument.shape:
            raise ValueError(
                f"An argument of shape {argument.shape} got a gradient of {grad.shape}."
            )
        jacobian[row] = _reals(grad)
    return jacobian


def _by_differences(
    f: Callable[..., Any], arguments: list[Tensor], at: int, result: Tensor, step: float
) -> Array:
    def moved(column: int, distance: float) -> Array:
        reals = _reals(arguments[at])
        reals[column] += distance
        return _reals(
            convert(f(*arguments[:at], _like(arguments[at], reals), *arguments[at + 1 :]))
        )

    jacobian = _blank(result, arguments[at])
    for column in range(jacobian.shape[1]):
        jacobian[:, column] = (moved(column, step) - moved(column, -step)) / (2 * step)
    return jacobian
