"""Functions whose gradient the program supplies.

The function runs as usual. Its results, arguments and variables then pass through one IdentityN,
whose own rule sends the results' gradients to the arguments and variables instead.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from headrace.core import nest
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.op import Call, dispatch
from headrace.core.registry import OPS
from headrace.core.state import Interceptor, announce, state, using_stack
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.derivatives import sums
from headrace.derivatives.arguments import is_variable
from headrace.derivatives.tape import Differentiator, Grads, Tape, copy, with_zeros
from headrace.graph.func_graph import FuncGraph
from headrace.graph.graph import Graph, current_graph
from headrace.graph.operation import OWN_RULE, SymbolicTensor

# Takes the results' gradients, and gives one gradient or None for each source.
Pullback = Callable[[Grads], Sequence[Any]]


def with_gradient(
    results: Sequence[Tensor],
    sources: Sequence[Tensor],
    pullback: Pullback,
    kept: Sequence[Tensor] = (),
) -> Sequence[Tensor]:
    """Copies of the results, whose gradients reach the sources through `pullback` and only so.

    kept: tensors of enclosing graphs that `pullback` uses, and that must be passed in for its sake.
    """
    count = len(results)

    def rule(call: Call, outputs: Sequence[Tensor], grads: Grads, wanted: Any) -> list[Any]:
        parts = [*pullback(with_zeros(grads[:count], outputs[:count])), *[None] * len(kept)]
        # A part may be a tensor of the closure, which only an op will swap for its stand-in.
        return [None] * count + nest.map_structure(_copied, parts, expand_composites=True)

    inputs = (*results, *sources, *kept)
    attrs = {"T": tuple(tensor.dtype for tensor in inputs), OWN_RULE: rule}
    return dispatch(Call(OPS["IdentityN"], inputs, attrs))[:count]


def _copied(part: Any) -> Tensor | None:
    return None if part is None else copy(convert(part))


class _VariableWatcher(Interceptor):
    def __init__(self) -> None:
        self.variables: dict[int, Any] = {}

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        return dispatch(call)

    def variable_used(self, variable: Any) -> None:
        if variable.trainable:
            self.variables[id(variable)] = variable


class CustomGradient:
    """A function that returns its result and its gradient function, called for the result alone."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function

    def __get__(self, instance: Any, owner: type | None = None) -> CustomGradient:
        return self if instance is None else CustomGradient(self._function.__get__(instance, owner))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args = nest.map_structure(_as_argument, args)
        watcher = _VariableWatcher()
        with using_stack(*state.stack, watcher):
            result, grad_fn = self._function(*args, **kwargs)
        variables = list(watcher.variables.values())
        if variables and not _takes_variables(grad_fn):
            raise TypeError(
                f"This function with a custom gradient uses the variables "
                f"{[variable.name for variable in variables]}, so its gradient function must take "
                "a `variables` keyword argument and return their gradients too."
            )
        leaves = nest.flatten(args)

        def pullback(grads: Grads) -> list[Any]:
            upstream = nest.flatten(nest.pack_sequence_as(result, _spread(grads, slots), True))
            if variables:
                found, of_variables = grad_fn(*upstream, variables=variables)
                _check_count(of_variables, variables, "variables")
            else:
                found, of_variables = grad_fn(*upstream), []
            _check_count(found := nest.flatten(found), leaves, "arguments")
            pairs = zip(leaves, found, strict=True)
            return [part for leaf, grad in pairs for part in _parts_for(leaf, grad)] + [
                *of_variables
            ]

        for variable in variables:
            announce(variable)
        sources = [tensor for leaf in leaves for tensor in _sources_in(leaf)]
        sources += [variable.handle for variable in variables]
        slots = nest.flatten(result, expand_composites=True)
        tensors = [convert(slot) for slot in slots if slot is not None]
        copies = with_gradient(tensors, sources, pullback, _outer_tensors_of(grad_fn))
        return nest.pack_sequence_as(result, _spread(copies, slots), expand_composites=True)


def _spread(items: Sequence[Any], slots: Sequence[Any]) -> list[Any]:
    """The items, with None put in wherever a slot is None."""
    remaining = iter(items)
    return [None if slot is None else next(remaining) for slot in slots]


def _as_argument(leaf: Any) -> Any:
    """Variables are read first, so that they count as arguments. So are numbers, in a graph."""
    is_number = isinstance(leaf, int | float) or hasattr(leaf, "__array_interface__")
    if is_variable(leaf) or (is_number and not executing_eagerly()):
        return convert(leaf)
    return leaf


def _sources_in(leaf: Any) -> list[Tensor]:
    parts = nest.flatten(leaf, expand_composites=True)
    return [part for part in parts if isinstance(part, Tensor) and sums.differentiable(part)]


def _parts_for(leaf: Any, grad: Any) -> list[Any]:
    sources = _sources_in(leaf)
    if grad is None or not sources:
        return [None] * len(sources)
    if isinstance(leaf, Tensor):
        return [grad if is_tensor_like(grad) else convert(grad, hint=leaf.dtype)]
    return list(_sources_in(grad))


def _outer_tensors_of(grad_fn: Callable[..., Any]) -> list[Tensor]:
    if (graph := current_graph()) is None or not inspect.isfunction(grad_fn):
        return []
    values = []
    for cell in grad_fn.__closure__ or ():
        with suppress(ValueError):
            values.append(cell.cell_contents)
    return [x for x in values if isinstance(x, SymbolicTensor) and _encloses(x.graph, graph)]


def _encloses(outer: Graph, graph: Graph | None) -> bool:
    while isinstance(graph, FuncGraph):
        if (graph := graph.outer_graph) is outer:
            return True
    return False


def _takes_variables(grad_fn: Callable[..., Any]) -> bool:
    parameters = inspect.signature(grad_fn).parameters.values()
    return any(p.name == "variables" or p.kind is p.VAR_KEYWORD for p in parameters)


def _check_count(grads: Sequence[Any], owners: Sequence[Any], what: str) -> None:
    if len(grads) != len(owners):
        raise ValueError(
            f"A custom gradient function returned {len(grads)} gradients "
            f"for {len(owners)} {what}. It must return one for each, even if that is None."
        )


def recomputed(function: Callable[..., Any], kwargs: Any, *args: Any) -> tuple[Any, Any]:
    """The function's result, unseen by tapes, and a gradient function that calls it again."""
    with using_stack(*(item for item in state.stack if not isinstance(item, Differentiator))):
        result = function(*args, **kwargs)

    def grad_fn(*upstream: Any, variables: Any = None) -> Any:
        # Copies, so that a tensor which is passed twice gets the gradient of each use once.
        leaves = [copy(x) if isinstance(x, Tensor) else x for x in nest.flatten(args)]
        sources = [x for x in leaves if isinstance(x, Tensor)]
        sources += [variable.handle for variable in variables or ()]
        tape = Tape.watching(sources)
        with tape.resumed():
            results = nest.flatten(function(*nest.pack_sequence_as(args, leaves), **kwargs))
            seeds = [
                (convert(y), g) for y, g in zip(results, upstream, strict=True) if g is not None
            ]
        found = iter(tape.gradients(seeds, sources, consume=True))
        grads = [next(found) if isinstance(x, Tensor) else None for x in leaves]
        return grads if variables is None else (grads, list(found))

    return result, grad_fn
