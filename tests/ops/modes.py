"""The ways to run a sample: with more or less known in advance, and differentiated."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import headrace
from headrace.compiler.program import Program
from headrace.core import dtypes
from headrace.core.conversion import constant
from headrace.core.spec import Spec
from headrace.core.tensor import EagerTensor
from headrace.graph.func_graph import FuncGraph, trace
from ops.sample import Sample

Function = Callable[[Sequence[Any]], list[Any]]

# What a trace knows of the data. Axes, shapes and the like are constants up to "ranks".
KNOWLEDGE = ("values", "sizes", "ranks", "sizes only", "nothing")


def declared_shapes(sample: Sample, knowing: str) -> dict[int, list[int | None] | None]:
    """By position, the shape of each input that is a placeholder. The others are constants."""
    shapes: dict[int, list[int | None] | None] = {}
    for position, (arg, x) in enumerate(zip(sample.args, sample.inputs, strict=True)):
        if knowing == "nothing":
            shapes[position] = None
        elif knowing == "sizes only" or (knowing != "values" and not sample.is_structural(arg)):
            shapes[position] = [None] * x.ndim if knowing == "ranks" else x.shape.as_list()
    return shapes


def traced(
    sample: Sample, knowing: str, function: Function | None = None
) -> tuple[FuncGraph, list[np.ndarray]]:
    """A graph of the sample's op, or of a function of its inputs, and the arrays to run it on."""
    shapes = declared_shapes(sample, knowing)

    def body(*arguments: Any) -> list[Any]:
        given = dict(zip(shapes, arguments, strict=True))
        inputs = [
            given[position] if position in given else constant(np.asarray(x), x.dtype)
            for position, x in enumerate(sample.inputs)
        ]
        return (function or sample.call)(inputs)

    specs = [Spec.of(sample.inputs[position].dtype, shape) for position, shape in shapes.items()]
    graph = trace(sample.op_name, body, specs)
    return graph, [np.asarray(sample.inputs[position]) for position in shapes]


def compiled(sample: Sample, knowing: str) -> Sequence[np.ndarray]:
    graph, arrays = traced(sample, knowing)
    return Program(graph, all_sizes_vary=knowing != "sizes")(arrays)


def is_inexact(tensor: Any) -> bool:
    return tensor.dtype.is_floating or tensor.dtype.is_complex


def directions(tensors: Sequence[Any], seed: int) -> list[np.ndarray]:
    """A random array like each of the eager tensors that can have a gradient."""
    generator, arrays = np.random.default_rng(seed), []
    for x in filter(is_inexact, tensors):
        real, imaginary = generator.uniform(-1, 1, (2, *x.shape))
        values = real + 1j * imaginary if x.dtype.is_complex else real
        arrays.append(np.array(values, x.dtype.as_numpy_dtype))
    return arrays


def gradients(
    tf: Any, function: Function, inputs: Sequence[Any], seeds: Sequence[Any]
) -> list[Any]:
    """A dense gradient or None for each inexact input, given a seed for each inexact output."""
    sources = list(filter(is_inexact, inputs))
    with tf.GradientTape() as tape:
        tape.watch(sources)
        targets = list(filter(is_inexact, function(inputs)))
    found = tape.gradient(targets, sources, [tf.convert_to_tensor(seed) for seed in seeds])
    return [None if grad is None else tf.convert_to_tensor(grad) for grad in found]


def check_gradients(function: Function, inputs: Sequence[Any], order: int) -> None:
    """Compares derivatives up to this order with central differences in a random direction."""
    outputs = function(inputs)
    seeds = [EagerTensor(x, dtypes.as_dtype(x.dtype)) for x in directions(outputs, seed=order)]
    if not seeds:
        return
    found = gradients(headrace, function, inputs, seeds)
    places = [place for place, x in enumerate(inputs) if is_inexact(x)]
    moves = dict(zip(places, directions(inputs, seed=0), strict=True))
    values = filter(is_inexact, (*inputs, *outputs))
    precise = all(x.dtype.real_dtype is dtypes.float64 for x in values)
    step, tolerance = (1e-6, 1e-5) if precise else (2e-3, 2e-2)

    def projected(distance: float) -> float:
        moved = [
            EagerTensor(np.array(np.asarray(x) + distance * moves[place], x.dtype.numpy), x.dtype)
            if place in moves
            else x
            for place, x in enumerate(inputs)
        ]
        return sum(map(_inner, seeds, filter(is_inexact, function(moved))))

    slope = sum(
        _inner(grad, move)
        for grad, move in zip(found, moves.values(), strict=True)
        if grad is not None
    )
    difference = (projected(step) - projected(-step)) / (2 * step)
    np.testing.assert_allclose(slope, difference, tolerance, tolerance)
    if order > 1:

        def backward(values: Sequence[Any]) -> list[Any]:
            grads = gradients(headrace, function, values[: len(inputs)], values[len(inputs) :])
            return [grad for grad in grads if grad is not None]

        check_gradients(backward, [*inputs, *seeds], order - 1)


def _inner(a: Any, b: Any) -> float:
    return np.vdot(np.asarray(a, complex), np.asarray(b, complex)).real
