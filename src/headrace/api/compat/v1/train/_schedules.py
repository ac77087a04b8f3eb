"""The global step, and learning rates that depend on it.

Under a graph a schedule is a tensor. Eagerly it is a function that gives the present rate.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import headrace as tf
from headrace.api.compat.v1._variables import Variable
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.graph.defaults import default_graph
from headrace.graph.graph import Graph, GraphKeys
from headrace.graph.scopes import name_scope

__all__ = [
    "cosine_decay",
    "create_global_step",
    "exponential_decay",
    "get_global_step",
    "get_or_create_global_step",
    "global_step",
    "inverse_time_decay",
    "natural_exp_decay",
    "piecewise_constant",
    "piecewise_constant_decay",
    "polynomial_decay",
]


def get_global_step(graph: Graph | None = None) -> Any:
    """The variable that counts training steps, or None."""
    graph = graph or default_graph()
    named = graph.get_collection(GraphKeys.GLOBAL_VARIABLES, "global_step:0")
    return next(iter(graph.get_collection(GraphKeys.GLOBAL_STEP) or named), None)


def create_global_step(graph: Graph | None = None) -> Any:
    """Makes the variable that counts training steps."""
    graph = graph or default_graph()
    if get_global_step(graph) is not None:
        raise ValueError("The graph has a global step already.")
    with nullcontext() if executing_eagerly() else graph.as_default(), name_scope(None):
        step = Variable(0, trainable=False, name="global_step", dtype=tf.int64)
    graph.add_to_collection(GraphKeys.GLOBAL_STEP, step)
    return step


def get_or_create_global_step(graph: Graph | None = None) -> Any:
    """The variable that counts training steps, made if need be."""
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


def global_step(sess: Any, global_step_tensor: Any) -> int:
    """The number of steps so far."""
    return int(global_step_tensor if executing_eagerly() else sess.run(global_step_tensor))


def _schedule(
    formula: Callable[[Tensor, Tensor], Tensor], learning_rate: Any, step: Any, name: str
) -> Any:
    if step is None:
        raise ValueError(f"{name} needs a global_step.")

    def rate() -> Tensor:
        with name_scope(name) as scope:
            initial = convert(learning_rate)
            return tf.identity(formula(initial, tf.cast(step, initial.dtype)), name=scope)

    return rate if executing_eagerly() else rate()


def _periods(step: Tensor, decay_steps: Any, staircase: bool = False) -> Tensor:
    periods = step / tf.cast(decay_steps, step.dtype)
    return tf.floor(periods) if staircase else periods


def exponential_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Any:
    """Multiplies the rate by `decay_rate` every `decay_steps`, smoothly or in stairs."""

    def formula(rate: Tensor, step: Tensor) -> Tensor:
        return rate * tf.cast(decay_rate, rate.dtype) ** _periods(step, decay_steps, staircase)

    return _schedule(formula, learning_rate, global_step, name or "ExponentialDecay")


def natural_exp_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Any:
    """Multiplies the rate by exp(-decay_rate) every `decay_steps`."""
    factor = tf.exp(tf.negative(decay_rate))
    return exponential_decay(learning_rate, global_step, decay_steps, factor, staircase, name)


def inverse_time_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Any:
    """Divides the rate by 1 + decay_rate * step / decay_steps."""

    def formula(rate: Tensor, step: Tensor) -> Tensor:
        return rate / (1 + tf.cast(decay_rate, rate.dtype) * _periods(step, decay_steps, staircase))

    return _schedule(formula, learning_rate, global_step, name or "InverseTimeDecay")


def polynomial_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    end_learning_rate: Any = 0.0001,
    power: Any = 1.0,
    cycle: bool = False,
    name: str | None = None,
) -> Any:
    """Brings the rate down to its end over `decay_steps` or, cycling, the next multiple of them."""

    def formula(rate: Tensor, step: Tensor) -> Tensor:
        done, end = _periods(step, decay_steps), tf.cast(end_learning_rate, rate.dtype)
        done = done / tf.maximum(tf.math.ceil(done), 1) if cycle else tf.minimum(done, 1)
        return (rate - end) * (1 - done) ** tf.cast(power, rate.dtype) + end

    return _schedule(formula, learning_rate, global_step, name or "PolynomialDecay")


def cosine_decay(
    learning_rate: Any, global_step: Any, decay_steps: Any, alpha: Any = 0.0, name: Any = None
) -> Any:
    """Brings the rate down to the fraction `alpha` of itself along half a cosine wave."""

    def formula(rate: Tensor, step: Tensor) -> Tensor:
        wave = 0.5 * (1 + tf.cos(math.pi * tf.minimum(_periods(step, decay_steps), 1)))
        return rate * ((1 - alpha) * wave + alpha)

    return _schedule(formula, learning_rate, global_step, name or "CosineDecay")


def piecewise_constant(
    x: Any, boundaries: Sequence[Any], values: Sequence[Any], name: str | None = None
) -> Any:
    """The value whose index is the number of boundaries that x has passed."""
    if len(values) != len(boundaries) + 1:
        raise ValueError(f"{len(boundaries)} boundaries need one more value, not {len(values)}.")

    def formula(rates: Tensor, _: Tensor) -> Tensor:
        passed = tf.cast(x, tf.float64) > tf.cast(boundaries, tf.float64)
        return tf.gather(rates, tf.math.count_nonzero(passed))

    return _schedule(formula, list(values), x, name or "PiecewiseConstant")


piecewise_constant_decay = piecewise_constant
