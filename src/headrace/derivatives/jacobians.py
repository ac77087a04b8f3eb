"""Jacobians: one backward pass for each element of the target, all run as a batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.derivatives import sums
from headrace.derivatives.tape import Tape
from headrace.derivatives.vectorize import vectorized
from headrace.ops import creation, movement
from headrace.ops.elementwise import cast_to
from headrace.ops.sizes import shape_of, size_along


def _rows(
    tape: Tape, target: Tensor, shape: Tensor, sources: Sequence[Tensor], vectorize: bool
) -> list[Tensor | None]:
    """The gradients of each element in turn of the target's last axes, which have this shape."""
    count: Any = OPS["Prod"](shape, 0)
    if (static := count.spec.ints()) is not None:
        (count,) = static
    numbers = creation.range_(0, count, 1)

    def row(number: Tensor) -> list[Tensor | None]:
        chosen = movement.reshape(cast_to(OPS["Equal"](numbers, number), target.dtype), shape)
        seed = movement.broadcast_to(chosen, shape_of(target))
        grads = tape.gradients([(target, seed)], sources)
        return [None if grad is None else sums.dense(grad) for grad in grads]

    return vectorized(row, count, [numbers], must_loop=not vectorize)


def jacobians(
    target: Tensor, tape: Tape, sources: Sequence[Tensor], vectorize: bool, zero: bool
) -> list[Tensor | None]:
    """For each source, derivatives in the shape of the target followed by that of the source."""
    shape, results = shape_of(target), []
    for rows, source in zip(_rows(tape, target, shape, sources, vectorize), sources, strict=True):
        if rows is not None:
            rows = movement.reshape(rows, movement.concat([shape, shape_of(rows)[1:]], 0))
        elif zero:
            zeros = sums.zeros(source)
            rows = movement.broadcast_to(zeros, movement.concat([shape, shape_of(zeros)], 0))
        results.append(rows)
    return results


def batch_jacobian(target: Tensor, tape: Tape, source: Tensor, vectorize: bool) -> Tensor:
    """The Jacobian of each row of the target for the same row of the source."""
    shapes = target.shape, sums.gradient_spec(source).shape
    too_few = any(shape.rank is not None and shape.rank < 2 for shape in shapes)
    if too_few or not shapes[0][:1].is_compatible_with(shapes[1][:1]):
        raise ValueError(
            "batch_jacobian needs a target and a source of rank 2 or more and equal length, "
            f"but their shapes are {shapes[0]} and {shapes[1]}."
        )
    shape = shape_of(target)
    (rows,) = _rows(tape, target, shape[1:], [source], vectorize)
    if rows is None:
        zeros = sums.zeros(source)
        return creation.zeros(movement.concat([shape, shape_of(zeros)[1:]], 0), zeros.dtype)
    trailing = shape_of(rows)[2:]
    flat = [size_along(rows, 0), size_along(rows, 1), OPS["Prod"](trailing, 0)]
    by_example = movement.transpose(movement.reshape(rows, flat), [1, 0, 2])
    return movement.reshape(by_example, movement.concat([shape, trailing], 0))
