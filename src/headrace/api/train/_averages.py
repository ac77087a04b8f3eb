"""Moving averages of variables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import headrace as tf
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.core.variable import Variable
from headrace.graph.defaults import default_graph
from headrace.graph.graph import GraphKeys, outermost_graph
from headrace.graph.scopes import init_scope, name_scope


def _name_of(value: Any) -> str:
    return value.name.removesuffix(":0")


class ExponentialMovingAverage:
    """Keeps a shadow of each variable, which `apply` moves towards it by `1 - decay`.

    With `num_updates`, the decay is at most `(1 + num_updates) / (10 + num_updates)`. The average
    of a tensor starts at zero, and `zero_debias` corrects for that.
    """

    def __init__(
        self,
        decay: Any,
        num_updates: Any = None,
        zero_debias: bool = False,
        name: str = "ExponentialMovingAverage",
    ) -> None:
        self._decay, self._num_updates = decay, num_updates
        self._zero_debias, self._name = zero_debias, name
        self._averages: dict[Any, Variable] = {}
        # For a debiased average: the biased one, and the number of its updates.
        self._biased: dict[Any, tuple[Variable, Variable]] = {}

    @property
    def name(self) -> str:
        return self._name

    def apply(self, var_list: Iterable[Any] | None = None) -> Any:
        """Updates the averages, by default of the trainable variables, making any that are new."""
        trainable = default_graph().get_collection(GraphKeys.TRAINABLE_VARIABLES)
        values = trainable if var_list is None else list(var_list)
        values = [_unwrapped(value) for value in values]
        for value in values:
            if isinstance(value, Tensor) and executing_eagerly():
                raise TypeError("Eagerly, only variables can be averaged, and not tensors.")
            if not value.dtype.is_floating:
                raise TypeError(f"Only floats can be averaged, but {value.name} is {value.dtype}.")
            if value.ref() not in self._averages:
                self._add(value)
        with name_scope(self._name) as scope:
            decay = tf.cast(self._decay, tf.float32)
            if self._num_updates is not None:
                count = tf.cast(self._num_updates, tf.float32)
                decay = tf.minimum(decay, (1 + count) / (10 + count))
            return tf.group([self._update(value, 1 - decay) for value in values], name=scope)

    def _add(self, value: Any) -> None:
        def shadow(initial: Any, suffix: str = "") -> Variable:
            return Variable(initial, trainable=False, name=f"{self.average_name(value)}{suffix}")

        with init_scope(), name_scope(None):
            graph = outermost_graph()
            if not isinstance(value, Variable):
                initial = tf.zeros(value.shape, value.dtype)
                if self._zero_debias:
                    steps = shadow(tf.zeros([], value.dtype), "/local_step")
                    self._biased[value.ref()] = shadow(initial, "/biased"), steps
            elif graph is None:
                initial = value.read_value()
            else:
                initial = tf.cond(
                    value.is_initialized(), value.read_value, lambda: value.initial_value
                )
                graph.add_to_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, value)
            self._averages[value.ref()] = shadow(initial)

    def _update(self, value: Any, rate: Tensor) -> Any:
        average, rate = self._averages[value.ref()], tf.cast(rate, value.dtype)
        if value.ref() not in self._biased:
            return average.assign_sub((average - value) * rate, read_value=False)
        biased, steps = self._biased[value.ref()]
        total = biased.assign_sub((biased - value) * rate)
        return average.assign(total / (1 - (1 - rate) ** steps.assign_add(1)), read_value=False)

    def average(self, var: Any) -> Variable | None:
        """The variable that holds the average, or None."""
        return self._averages.get(_unwrapped(var).ref())

    def average_name(self, var: Any) -> str:
        """The name that the average has, or will have."""
        average = self.average(var)
        return f"{_name_of(var)}/{self._name}" if average is None else _name_of(average)

    def variables_to_restore(self, moving_avg_variables: Any = None) -> dict[str, Variable]:
        """For a Saver: the map under which averaged variables get their averages' values."""
        collection = default_graph().get_collection
        if moving_avg_variables is None:
            keys = GraphKeys.TRAINABLE_VARIABLES, GraphKeys.MOVING_AVERAGE_VARIABLES
            moving_avg_variables = [variable for key in keys for variable in collection(key)]
        names = {self.average_name(variable): variable for variable in moving_avg_variables}
        averaged = set(map(id, names.values()))
        others = (v for v in collection(GraphKeys.GLOBAL_VARIABLES) if id(v) not in averaged)
        return {_name_of(variable): variable for variable in others} | names


def _unwrapped(value: Any) -> Any:
    """A Keras variable wraps the variable that holds its value."""
    return value if isinstance(value, Tensor | Variable) else getattr(value, "value", value)
