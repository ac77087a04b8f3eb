"""Traces the functions that dataset methods take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from headrace.api.random._seeds import get_seed
from headrace.core import dtypes, nest
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.dtypes import DType
from headrace.core.state import announce
from headrace.core.tensor import Tensor
from headrace.core.type_spec import TensorSpec
from headrace.graph.func_graph import FuncGraph, trace
from headrace.graph.scopes import inside_function
from headrace.ops.elementwise import cast_to
from headrace.pipeline import structure
from headrace.pipeline.plan import Debugging
from headrace.tracing import autograph
from headrace.tracing.callbacks import call_eagerly
from headrace.tracing.lifting import Lifter


class Traced(NamedTuple):
    """A graph from flat tensors to flat tensors, and the specs of what the function returned."""

    graph: FuncGraph
    spec: Any

    @property
    def captures(self) -> list[Tensor]:
        """What to pass to the op that holds the graph, which must come next."""
        for variable in self.graph.variables:
            announce(variable)
        return self.graph.external_captures


def flat_graph(name: str, function: Callable[..., Sequence[Tensor]], spec: Any) -> FuncGraph:
    """Traces a function from one element to flat tensors."""
    inputs = [TensorSpec(leaf.shape, leaf.dtype) for leaf in structure.flat_specs(spec)]
    with nullcontext() if inside_function() else Lifter(name, may_create=True).active():
        return trace(name, lambda *flat: function(structure.decode(spec, iter(flat))), inputs)


def called(function: Callable[..., Any], element: Any) -> Any:
    """A tuple's items are separate arguments, and a list that is returned counts as a tuple."""
    if not callable(function):
        raise TypeError(f"A function is needed, not {function!r:.80}.")
    result = autograph.converted(function)(*(element if type(element) is tuple else [element]))
    return tuple(result) if isinstance(result, list) else result


def traced(name: str, function: Callable[..., Any], spec: Any) -> Traced:
    """Traces a user's function of one element."""
    returned = []

    def body(element: Any) -> list[Tensor]:
        result = called(function, element)
        try:
            result = structure.normalized(result)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"The function of {name} returned {result!r:.200}, which is not made of tensors."
            ) from error
        returned.append(structure.spec_of(result))
        return structure.encode(returned[-1], result)

    graph = flat_graph(name, body, spec)
    return Traced(_calling_python(graph, body, spec) if Debugging.on else graph, returned[0])


def _calling_python(graph: FuncGraph, body: Callable[..., Any], spec: Any) -> FuncGraph:
    """A graph like this one that runs the Python function each time, on eager tensors."""

    def eagerly(*flat: Tensor) -> list[Tensor]:
        return body(structure.decode(spec, iter(flat)))

    types = [output.dtype for output in graph.outputs]
    return trace(
        graph.name, lambda *xs: call_eagerly(eagerly, xs, types), structure.flat_specs(spec)
    )


def traced_scalar(name: str, function: Callable[..., Any], spec: Any, dtype: DType) -> Traced:
    """Traces a predicate or a key."""

    def scalar(*args: Any) -> Tensor:
        result = called(function, args)
        if nest.is_nested(result) or result is None:
            raise ValueError(f"The function of {name} must return a scalar, not {result!r:.80}.")
        tensor = convert(result, hint=dtype)
        if tensor.dtype is not dtype or tensor.shape.rank:
            raise ValueError(
                f"The function of {name} must return a scalar {dtype.name}, not {tensor!r}."
            )
        return tensor

    return traced(name, scalar, spec)


def traced_with_state(
    name: str, step: Callable[..., Any], state_spec: Any, element_spec: Any
) -> tuple[Traced, Any]:
    """Traces `step(state, element) -> (state, output)`, loosening the state's specs as needed.

    Gives the function, whose spec is that of the output, and the specs of the state.
    """
    while True:
        function = traced(name, step, (state_spec, element_spec))
        if not isinstance(function.spec, tuple) or len(function.spec) != 2:
            raise TypeError(f"The function of {name} must return a state and an output.")
        new_state, output = function.spec
        common = structure.common_spec(state_spec, new_state, f"The old and new states of {name}")
        if common == state_spec:
            return Traced(function.graph, output), state_spec
        state_spec = common


def traced_reducer(
    name: str, reducer: Callable[..., Any], state_spec: Any, element_spec: Any
) -> Traced:
    """Traces `reducer(state, element) -> state`. The spec is that of the state."""
    function, state_spec = traced_with_state(
        name, lambda *pair: (called(reducer, pair), ()), state_spec, element_spec
    )
    return Traced(function.graph, state_spec)


def as_count(value: Any) -> Tensor:
    """An argument that the op takes as int64."""
    return convert(value, dtypes.int64)


def static_size(batch_size: Tensor, drop_remainder: Tensor) -> int | None:
    """The size of every batch, if it is fixed and known."""
    sizes = batch_size.spec.ints()
    fixed = drop_remainder.spec.constant and sizes and len(set(sizes)) == 1 and sizes[0] > 0
    return sizes[0] if fixed and sizes else None


def seeds(seed: Any) -> list[Tensor]:
    """The two seeds of a random dataset; zeros if it is to have none."""
    if is_tensor_like(seed) and (seed := convert(seed)).spec.constant is None:
        return [as_count(get_seed(1)[0]), cast_to(seed, dtypes.int64) % (2**31 - 1)]
    known = seed.spec.constant if isinstance(seed, Tensor) else seed
    return [as_count(part or 0) for part in get_seed(known)]
