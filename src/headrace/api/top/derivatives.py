"""Custom gradients, gradients within graphs, and vectorisation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from headrace.core import nest
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.derivatives import symbolic
from headrace.derivatives.arguments import (
    UnconnectedGradients,
    arranged_like,
    is_variable,
    seeds_for,
    tensors_of,
)
from headrace.derivatives.custom import CustomGradient, recomputed
from headrace.derivatives.jacobians import jacobians
from headrace.derivatives.vectorize import vectorized
from headrace.graph.func_graph import FuncGraph
from headrace.graph.graph import Graph, current_graph
from headrace.graph.operation import SymbolicTensor
from headrace.graph.scopes import name_scope
from headrace.ops.sizes import shape_of, size_along
from headrace.tracing.autograph import converted

__all__ = [
    "AggregationMethod",
    "RegisterGradient",
    "custom_gradient",
    "grad_pass_through",
    "gradients",
    "hessians",
    "no_gradient",
    "recompute_grad",
    "vectorized_map",
]


def custom_gradient(f: Callable[..., Any] | None = None) -> Any:
    """Decorates a function that returns `(result, grad_fn)`, so that it returns the result.

    `grad_fn(*upstream)` gives the gradient of each positional argument. If the function uses
    variables, it is `grad_fn(*upstream, variables=...)`, and gives theirs as a second result.
    """
    return custom_gradient if f is None else CustomGradient(f)


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """A version of f whose gradient computes f's intermediate values again, to save memory."""

    @functools.wraps(f, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return CustomGradient(functools.partial(recomputed, f, kwargs))(*args)

    return wrapper


def grad_pass_through(f: Callable[..., Any]) -> Callable[..., Any]:
    """A version of f whose gradient is that of the identity."""

    def grad_fn(*upstream: Any, variables: Any = None) -> Any:
        return upstream if variables is None else (upstream, [None] * len(variables))

    @functools.wraps(f, updated=())
    def with_grad_fn(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        return f(*args, **kwargs), grad_fn

    return CustomGradient(with_grad_fn)


class RegisterGradient:
    """Decorates `function(op, *grads)` as the gradient of an op type, or for an override map."""

    def __init__(self, op_type: str) -> None:
        if not isinstance(op_type, str):
            raise TypeError(f"A gradient is registered under a string, not {op_type!r}.")
        self._op_type = op_type

    def __call__(self, f: Callable[..., Any]) -> Callable[..., Any]:
        symbolic.register(self._op_type, f)
        return f


def no_gradient(op_type: str) -> None:
    """Declares that no gradient flows through ops of this type."""
    symbolic.register(op_type, None)


class AggregationMethod:
    """Hints for how gradients are summed. Here each is always added as soon as it is ready."""

    ADD_N = DEFAULT = 0
    EXPERIMENTAL_TREE = 1
    EXPERIMENTAL_ACCUMULATE_N = 2


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    gate_gradients: bool = False,
    aggregation_method: int | None = None,
    stop_gradients: Any = None,
    unconnected_gradients: Any = UnconnectedGradients.NONE,
) -> list[Any]:
    """In a graph, a list with the gradient of the sum of `ys` for each of `xs`.

    The tensors in `stop_gradients` count as constants. `gate_gradients` is always satisfied, since
    variables are read and written in program order.
    """
    ys = [convert(y) if is_variable(y) else y for y in _as_list(ys)]
    xs, graph = _as_list(xs), _graph_of(ys, "tf.gradients")
    with graph.as_default(), name_scope(name or "gradients"):
        seeds = seeds_for(ys, grad_ys)
        sources = _within(graph, tensors_of(xs, "xs"))
        stops = _within(graph, tensors_of(_as_list(stop_gradients), "stop_gradients"))
        seeds = [(graph.capture(y), seed) for y, seed in seeds]
        tape = symbolic.tape_between(graph, [y for y, _ in seeds], sources, stops)
        return arranged_like(xs, tape.gradients(seeds, sources), unconnected_gradients)


def hessians(
    ys: Any,
    xs: Any,
    gate_gradients: bool = False,
    aggregation_method: int | None = None,
    name: str = "hessians",
) -> list[Any]:
    """In a graph, a list with the second derivatives of the sum of `ys` for each of `xs`."""
    results = []
    graph = _graph_of(_as_list(ys), "tf.hessians")
    with graph.as_default(), name_scope(name or "hessians"):
        for x, grad in zip(_as_list(xs), gradients(ys, xs), strict=True):
            if grad is None:
                raise ValueError(f"ys does not depend on {x!r}, so there is no Hessian for it.")
            grad, sources = convert(grad), _within(graph, tensors_of(x, "xs"))
            tape = symbolic.tape_between(graph, [grad], sources)
            results += jacobians(grad, tape, sources, vectorize=True, zero=True)
    return results


def _as_list(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]


def _graph_of(ys: Sequence[Any], caller: str) -> Graph:
    if executing_eagerly() and not any(isinstance(y, SymbolicTensor) for y in ys):
        raise RuntimeError(f"{caller} works only in graphs. Eagerly, use tf.GradientTape.")
    graph = current_graph()
    return graph or next(y.graph for y in ys if isinstance(y, SymbolicTensor))


def _within(graph: Graph, tensors: Sequence[Tensor]) -> list[Tensor]:
    """The tensors, with those that a function has captured as it sees them."""
    inner = {id(outer): x for outer, x in graph.captures} if isinstance(graph, FuncGraph) else {}
    return [inner.get(id(tensor), tensor) for tensor in tensors]


def vectorized_map(
    fn: Callable[[Any], Any], elems: Any, fallback_to_while_loop: bool = True, warn: bool = True
) -> Any:
    """Stacks the results of `fn` for each row of `elems`, computing all rows at once.

    `elems` is a tensor or a nest of them, in which one with a single row serves every call. An op
    that cannot take a batch runs in a loop, or raises ValueError if that is not allowed. `warn`
    makes no difference, since Headrace prints nothing unasked.
    """
    tensors = [convert(leaf) for leaf in nest.flatten(elems)]
    if not tensors or any(tensor.shape.rank == 0 for tensor in tensors):
        raise ValueError(f"vectorized_map needs tensors that have rows, but was given {elems!r}.")
    lengths = [size_along(tensor, 0) for tensor in tensors]
    static = {length for length in lengths if isinstance(length, int) and length != 1}
    if len(static) > 1:
        raise ValueError(f"vectorized_map needs equally long tensors, not {sorted(static)} rows.")
    unknown = [length for length in lengths if not isinstance(length, int)]
    size = static.pop() if static else functools.reduce(OPS["Maximum"], unknown or [1])
    shared = [isinstance(length, int) and length == 1 and length is not size for length in lengths]
    batches = [
        tensor if length is size else _with_rows(tensor, size)
        for tensor, length, single in zip(tensors, lengths, shared, strict=True)
        if not single
    ]

    def on_example(*rows: Tensor) -> Any:
        remaining = iter(rows)
        pairs = zip(tensors, shared, strict=True)
        example = [x[0] if single else next(remaining) for x, single in pairs]
        results = converted(fn)(nest.pack_sequence_as(elems, example))
        return nest.map_structure(lambda y: convert(y) if is_tensor_like(y) else y, results)

    return vectorized(on_example, size, batches, fallback_to_while_loop)


def _with_rows(tensor: Tensor, size: Any) -> Tensor:
    if isinstance(size, int) and tensor.shape[0] == size:
        return tensor
    return OPS["BroadcastTo"](tensor, OPS["ConcatV2"]([[size], shape_of(tensor)[1:]], 0))
