"""From what users pass as targets and sources to tensors, and from gradients back to that form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any

from headrace.composites.indexed_slices import IndexedSlices
from headrace.core import nest
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.core.type_spec import CompositeTensor
from headrace.core.variable import Variable
from headrace.derivatives import sums


class UnconnectedGradients(Enum):
    """What stands for the gradient of a source that the target does not depend on."""

    NONE = "none"
    ZERO = "zero"


def is_variable(value: Any) -> bool:
    """Whether the value is a variable, or wraps one as Keras' variables do."""
    return hasattr(type(value), "handle") or hasattr(value, "_should_act_as_resource_variable")


def _are_variables(items: Iterable[Any]) -> bool:
    return {*map(type, items)} == {Variable}


def tensors_of(structure: Any, role: str) -> list[Tensor]:
    """The tensors in a nest: handles for variables, and the inexact parts of composite tensors."""
    if type(structure) in (list, tuple) and _are_variables(structure):
        return [variable.handle for variable in structure]
    return [tensor for leaf in nest.flatten(structure) for tensor in _tensors_of_leaf(leaf, role)]


def _tensors_of_leaf(leaf: Any, role: str) -> list[Tensor]:
    if isinstance(leaf, Tensor):
        return [leaf]
    if is_variable(leaf):
        return [leaf.handle]
    if isinstance(leaf, CompositeTensor):
        return list(filter(sums.differentiable, tensors_of(nest.flatten(leaf, True), role)))
    raise TypeError(f"{role} must be tensors or variables, but {leaf!r:.80} is neither.")


def seeds_for(targets: Any, grads: Any) -> list[tuple[Tensor, Any]]:
    """Pairs of a target tensor and its gradient, which is None for ones."""
    leaves = nest.flatten(targets)
    given = [None] * len(leaves) if grads is None else nest.flatten(grads)
    if len(given) != len(leaves):
        raise ValueError(f"There are {len(leaves)} targets, but {len(given)} gradients for them.")
    seeds: list[tuple[Tensor, Any]] = []
    for leaf, grad in zip(leaves, given, strict=True):
        tensors = _tensors_of_leaf(leaf, "The targets")
        if grad is None:
            seeds += [(tensor, None) for tensor in tensors]
        elif isinstance(leaf, CompositeTensor) and not is_variable(leaf):
            seeds += zip(tensors, _tensors_of_leaf(grad, "The gradients"), strict=True)
        else:
            dtype = sums.gradient_spec(tensors[0]).dtype
            seeds.append(
                (tensors[0], grad if type(grad) is IndexedSlices else convert(grad, None, dtype))
            )
    return seeds


def arranged_like(structure: Any, grads: Iterable[Any], unconnected: Any) -> Any:
    """Gradients for `tensors_of(structure)`, laid out as the structure is."""
    zero = UnconnectedGradients(unconnected) is UnconnectedGradients.ZERO
    if not zero and type(structure) in (list, tuple) and _are_variables(structure):
        return type(structure)(grads)
    remaining = iter(grads)
    leaves = [_arranged_leaf(leaf, remaining, zero) for leaf in nest.flatten(structure)]
    return nest.pack_sequence_as(structure, leaves)


def _arranged_leaf(leaf: Any, grads: Iterator[Any], zero: bool) -> Any:
    if isinstance(leaf, Tensor) or is_variable(leaf):
        grad = next(grads)
        return sums.zeros(*_tensors_of_leaf(leaf, "")) if grad is None and zero else grad
    parts = tensors_of(nest.flatten(leaf, True), "")
    found = {index: next(grads) for index, part in enumerate(parts) if sums.differentiable(part)}
    if not zero and all(grad is None for grad in found.values()):
        return None
    for index, grad in found.items():
        parts[index] = sums.or_zeros(grad, parts[index])
    return nest.pack_sequence_as(leaf, parts, True)
