"""Optimisers that add their updates to a graph or, eagerly, carry them out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import headrace as tf
from headrace.api.compat.v1._variables import trainable_variables
from headrace.composites.indexed_slices import IndexedSlices
from headrace.core import nest
from headrace.core.conversion import convert
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.core.trackable import Trackable
from headrace.core.variable import Variable
from headrace.graph.graph import GraphKeys, current_graph, newest_operation
from headrace.graph.scopes import init_scope, name_scope

__all__ = [
    "AdadeltaOptimizer",
    "AdagradOptimizer",
    "AdamOptimizer",
    "GradientDescentOptimizer",
    "MomentumOptimizer",
    "Optimizer",
    "RMSPropOptimizer",
]


class Optimizer(Trackable):
    """The base of the optimisers. The underscored methods are the protocol for subclasses.

    A hyperparameter may be a number, a tensor, or a function that gives one.
    """

    GATE_NONE, GATE_OP, GATE_GRAPH = 0, 1, 2

    def __init__(self, use_locking: bool, name: str) -> None:
        if not name:
            raise ValueError("An optimizer needs a name.")
        self._use_locking, self._name = use_locking, name
        self._slots: dict[str, dict[Any, Variable]] = {}

    def get_name(self) -> str:
        return self._name

    def minimize(
        self,
        loss: Any,
        global_step: Any = None,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: Any = None,
    ) -> Any:
        """`compute_gradients` followed by `apply_gradients`."""
        hints = gate_gradients, aggregation_method, colocate_gradients_with_ops
        pairs = self.compute_gradients(loss, var_list, *hints, grad_loss)
        return self.apply_gradients(pairs, global_step, name)

    def compute_gradients(
        self,
        loss: Any,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: Any = None,
    ) -> list[tuple[Any, Variable]]:
        """Pairs of a gradient, or None, and a variable. Eagerly, `loss` must be a function."""
        variables = None if var_list is None else nest.flatten(var_list)
        if callable(loss):
            with tf.GradientTape() as tape:
                tape.watch(variables or [])
                value = loss()
            variables = variables or list(tape.watched_variables())
            return list(zip(tape.gradient(value, variables, grad_loss), variables, strict=True))
        if executing_eagerly():
            raise RuntimeError("Eagerly, the loss must be given as a function that computes it.")
        if not (variables := trainable_variables() if variables is None else variables):
            raise ValueError("There are no variables to optimise.")
        return list(zip(tf.gradients(loss, variables, grad_loss), variables, strict=True))

    def apply_gradients(
        self, grads_and_vars: Iterable[Any], global_step: Any = None, name: str | None = None
    ) -> Any:
        """Updates the variables, and then adds one to `global_step`."""
        given = list(grads_and_vars)
        if not (pairs := [(grad, var) for grad, var in given if grad is not None]):
            raise ValueError(f"None of {[var.name for _, var in given]} has a gradient.")
        with init_scope():
            self._create_slots([var for _, var in pairs])
        with name_scope(name or self._name) as scope:
            self._prepare()
            updates = [self._update(grad, var) for grad, var in pairs]
            with tf.control_dependencies([self._finish(updates, "update")]):
                counted = global_step is not None and global_step.assign_add(1, read_value=False)
                result = tf.group(counted or (), name=scope)
        if (graph := current_graph()) is not None:
            graph.add_to_collection(GraphKeys.TRAIN_OP, result)
        return result

    def _update(self, grad: Any, var: Variable) -> Any:
        with name_scope(f"update_{var.name.removesuffix(':0')}"):
            if isinstance(grad, IndexedSlices):
                indices, places = tf.unique(grad.indices)
                values = tf.math.unsorted_segment_sum(grad.values, places, tf.size(indices))
                update = self._resource_apply_sparse(values, var, indices)
            else:
                update = self._resource_apply_dense(convert(grad), var)
            if var.constraint is None:
                return update
            with tf.control_dependencies([update]):
                return var.assign(var.constraint(var.read_value()), read_value=False)

    def get_slot(self, var: Variable, name: str) -> Variable | None:
        """The variable of this name that the optimizer keeps for `var`, or None."""
        return self._slots.get(name, {}).get(var.ref())

    def get_slot_names(self) -> list[str]:
        return sorted(self._slots)

    def variables(self) -> list[Variable]:
        """The optimizer's own variables, by name."""
        slots = (slot for table in self._slots.values() for slot in table.values())
        return sorted(slots, key=lambda slot: slot.name)

    def _get_or_make_slot(self, var: Variable, val: Any, slot_name: str, op_name: str) -> Variable:
        table = self._slots.setdefault(slot_name, {})
        if var.ref() not in table:
            with name_scope(None):
                name = f"{var.name.removesuffix(':0')}/{op_name}"
                table[var.ref()] = Variable(val, trainable=False, name=name)
            self._handle_deferred_dependencies((var._unique_id, slot_name), table[var.ref()])
        return table[var.ref()]

    def _zeros_slot(self, var: Variable, slot_name: str, op_name: str) -> Variable:
        return self._get_or_make_slot(var, _filled(var, 0), slot_name, op_name)

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        """Makes the variables that the updates need."""

    def _prepare(self) -> None:
        """Makes the tensors that all the updates share."""

    def _resource_apply_dense(self, grad: Tensor, handle: Variable) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _resource_apply_dense.")

    def _resource_apply_sparse(self, grad: Tensor, handle: Variable, indices: Tensor) -> Any:
        """Gets distinct indices. Unless overridden, it treats the other rows' gradient as zero."""
        dense = tf.math.unsorted_segment_sum(grad, indices, tf.shape(handle)[0])
        return self._resource_apply_dense(dense, handle)

    def _finish(self, update_ops: list[Any], name_scope: str) -> Any:
        return tf.group(update_ops, name=name_scope)


def _filled(var: Variable, value: float) -> Any:
    shape = var.shape if var.shape.is_fully_defined() else tf.shape(var)
    return lambda: tf.fill(shape, tf.cast(value, var.dtype))


class _FusedOptimizer(Optimizer):
    """Its update is one op, whose inputs beyond the variables are taken by name from `_hyper`."""

    _has_sparse_op: ClassVar[bool] = True

    def __init__(
        self,
        use_locking: bool,
        name: str,
        rule: str,
        slots: dict[str, float],
        hyper: dict[str, Any],
        **attrs: Any,
    ) -> None:
        super().__init__(use_locking, name)
        self._rule, self._initial_slots, self._hyper, self._attrs = rule, slots, hyper, attrs

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for var in var_list:
            for slot_name, value in self._initial_slots.items():
                self._get_or_make_slot(var, _filled(var, value), slot_name, self._name)

    def _prepare(self) -> None:
        # Read once, before any update, since a rate may depend on a variable that is updated.
        self._values = {key: convert(x() if callable(x) else x) for key, x in self._hyper.items()}

    def _apply(self, op_name: str, var: Variable, **given: Tensor) -> Any:
        op = OPS[op_name]
        variables = [var, *(self._slots[name][var.ref()] for name in self._initial_slots)]
        inputs = [variable._announced_handle() for variable in variables]
        for arg in op.signature.inputs[len(inputs) :]:
            known = arg.name in given
            inputs.append(given[arg.name] if known else tf.cast(self._values[arg.name], var.dtype))
        op(*inputs, use_locking=self._use_locking, **self._attrs)
        return newest_operation()

    def _resource_apply_dense(self, grad: Tensor, handle: Variable) -> Any:
        return self._apply(f"ResourceApply{self._rule}", handle, grad=grad, delta=grad)

    def _resource_apply_sparse(self, grad: Tensor, handle: Variable, indices: Tensor) -> Any:
        if not self._has_sparse_op:
            return super()._resource_apply_sparse(grad, handle, indices)
        return self._apply(f"ResourceSparseApply{self._rule}", handle, grad=grad, indices=indices)


class GradientDescentOptimizer(_FusedOptimizer):
    """Steps against the gradient."""

    def __init__(
        self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent"
    ) -> None:
        super().__init__(use_locking, name, "GradientDescent", {}, {"alpha": learning_rate})

    def _resource_apply_sparse(self, grad: Tensor, handle: Variable, indices: Tensor) -> Any:
        handle.scatter_sub(
            IndexedSlices(grad * tf.cast(self._values["alpha"], grad.dtype), indices)
        )
        return newest_operation()


class MomentumOptimizer(_FusedOptimizer):
    """Steps against a decaying sum of gradients."""

    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        hyper, slots = {"lr": learning_rate, "momentum": momentum}, {"momentum": 0.0}
        super().__init__(use_locking, name, "Momentum", slots, hyper, use_nesterov=use_nesterov)


class AdagradOptimizer(_FusedOptimizer):
    """Scales each step by the root of the sum of squared gradients."""

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        if initial_accumulator_value <= 0:
            raise ValueError(
                f"The accumulator must start above 0, not at {initial_accumulator_value}."
            )
        slots = {"accumulator": initial_accumulator_value}
        super().__init__(use_locking, name, "Adagrad", slots, {"lr": learning_rate})


class AdadeltaOptimizer(_FusedOptimizer):
    """Scales each step by the ratio of recent steps to recent gradients."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: Any = 0.95,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:
        hyper = {"lr": learning_rate, "rho": rho, "epsilon": epsilon}
        super().__init__(use_locking, name, "Adadelta", {"accum": 0.0, "accum_update": 0.0}, hyper)


class RMSPropOptimizer(_FusedOptimizer):
    """Scales each step by the gradient's recent root mean square or, if `centered`, deviation."""

    def __init__(
        self,
        learning_rate: Any,
        decay: Any = 0.9,
        momentum: Any = 0.0,
        epsilon: Any = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        name: str = "RMSProp",
    ) -> None:
        hyper = {"lr": learning_rate, "rho": decay, "momentum": momentum, "epsilon": epsilon}
        slots = ({"mg": 0.0} if centered else {}) | {"rms": 1.0, "momentum": 0.0}
        super().__init__(
            use_locking, name, "CenteredRMSProp" if centered else "RMSProp", slots, hyper
        )


class AdamOptimizer(_FusedOptimizer):
    """Steps by the bias-corrected moving moments of the gradient."""

    _has_sparse_op = False

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
    ) -> None:
        hyper = {"lr": learning_rate, "beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        super().__init__(use_locking, name, "Adam", {"m": 0.0, "v": 0.0}, hyper)
        self._powers: dict[Any, dict[str, Variable]] = {}

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        if (graph := current_graph()) not in self._powers:
            self._powers[graph] = {
                f"{beta}_power": Variable(self._hyper[beta], trainable=False, name=f"{beta}_power")
                for beta in ("beta1", "beta2")
            }
            for name, power in self._powers[graph].items():
                self._track_trackable(power, name, overwrite=True)
        self._hyper |= self._powers[graph]
        super()._create_slots(var_list)

    def variables(self) -> list[Variable]:
        powers = self._powers.get(current_graph(), {}).values()
        return sorted([*powers, *super().variables()], key=lambda variable: variable.name)

    def _finish(self, update_ops: list[Any], name_scope: str) -> Any:
        with tf.control_dependencies(update_ops):
            for beta in ("beta1", "beta2"):
                power = self._values[f"{beta}_power"] * self._values[beta]
                update_ops.append(self._hyper[f"{beta}_power"].assign(power, read_value=False))
        return super()._finish(update_ops, name_scope)
