"""The values that leave a branch or go round a loop, as nests of specs and flat tensors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from headrace.composites import tensor_list
from headrace.composites.tensor_array import TensorArray
from headrace.core import dtypes, nest
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.dtypes import DType
from headrace.core.source import user_place
from headrace.core.spec import Spec
from headrace.core.state import announce
from headrace.core.tensor import Tensor
from headrace.core.type_spec import CompositeTensor, type_spec_from_value
from headrace.graph.func_graph import FuncGraph


class Unneeded:
    """Stands for a value that nothing reads on this path. Filler of the right type replaces it."""


def here() -> str:
    """The end of a message about the branch or loop that is being built."""
    place = user_place()
    return f"\n  It is at {place}" if place else ""


def as_carried(leaf: Any, what: str, hint: DType | None = None) -> Any:
    """A leaf as a tensor, unless it is None or a composite tensor."""
    if leaf is None or (isinstance(leaf, CompositeTensor) and not is_tensor_like(leaf)):
        return leaf
    try:
        return convert(leaf, hint=hint)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{what} is {leaf!r:.80}, of type {type(leaf).__name__}. A graph's branches and loops "
            f"can carry only tensors, values that convert to them, and None.{here()}"
        ) from error


def carried_spec(leaf: Any) -> Any:
    if isinstance(leaf, TensorArray):
        return leaf.sized_spec()
    return None if leaf is None else type_spec_from_value(leaf)


def components(structure: Any) -> list[Any]:
    """The tensors in a nest of values, or the TensorSpecs in a nest of specs."""
    return [leaf for leaf in nest.flatten(structure, True) if leaf is not None]


def rebuild(specs: Any, tensors: Iterable[Tensor]) -> Any:
    """Undoes `components`, given the nest of the values' specs."""
    remaining = iter(tensors)
    leaves = [None if slot is None else next(remaining) for slot in nest.flatten(specs, True)]
    return nest.pack_sequence_as(specs, leaves, True)


def filler(spec: Spec) -> Tensor:
    """The smallest tensor that fits a Spec."""
    if spec.dtype is dtypes.variant and (held := spec.contents) is not None:
        shape = tensor_list.shape_argument(held.shape)
        return tensor_list.empty_tensor_list(shape, -1, element_dtype=held.dtype)
    if spec.dtype in (dtypes.variant, dtypes.resource):
        raise TypeError(f"A {spec.dtype.name} tensor must have a value on every path.{here()}")
    sizes = [] if spec.rank is None else [size or 0 for size in spec.shape]
    zero = b"" if spec.dtype is dtypes.string else 0
    return convert(np.full(sizes, zero, spec.dtype.numpy), spec.dtype)


def open_graph(scope: str, role: str) -> FuncGraph:
    """A new graph for one part of the branch or loop that has this name scope."""
    return FuncGraph(scope.replace("/", "_") + role)


def share_captures(graphs: Sequence[FuncGraph]) -> list[Tensor]:
    """Makes the graphs capture the same tensors in the same order, and gives those tensors.

    Their variables are announced, since an op on those tensors comes next.
    """
    shared = {id(tensor): tensor for graph in graphs for tensor in graph.external_captures}
    for graph in graphs:
        arguments = graph.arguments
        inner = {id(outer): slot for outer, slot in graph.captures}
        slots = [inner[key] if key in inner else graph.add_capture(shared[key]) for key in shared]
        graph.inputs, graph.external_captures = [*arguments, *slots], list(shared.values())
        for variable in graph.variables:
            announce(variable)
    return list(shared.values())
