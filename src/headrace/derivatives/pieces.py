"""Gradients for a loop that reads a different piece of one tensor in each pass.

The usual gradient of a slice is as large as the whole tensor. These rules scatter the piece's
gradient into the running total instead, so that a pass costs only as much as its piece.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from headrace.core import dtypes
from headrace.core.errors import NotStaticError
from headrace.core.op import Call
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.derivatives.tape import LOOP_RULES, Backward, Grads, apply_op_rule
from headrace.ops import creation, movement, scatter, slicing
from headrace.ops.cuts import resolve_slice
from headrace.ops.elementwise import cast_to
from headrace.ops.sizes import size_along, static_axis, static_rank

# Takes the gradient, the total, and the op's other inputs and attributes. Gives the rows of
# coordinates and the updates, or None if the usual gradient will do.
Locator = Callable[..., tuple[Tensor, Tensor] | None]


def _rule(
    locate: Locator, backward: Backward, call: Call, outputs: Sequence[Tensor], grads: Grads
) -> None:
    whole, *where = call.inputs
    owner = backward.underlying(whole)
    moves = any(tensor.spec.constant is None for tensor in where)
    if moves and _is_input(owner) and (total := backward.take(owner)) is not None:
        try:
            located = locate(grads[0], total, *where, **call.attrs)
        except NotStaticError:
            located = None
        backward.add(
            owner, total if located is None else scatter.tensor_scatter_add(total, *located)
        )
        if located is not None:
            return
    apply_op_rule(backward, call, outputs, grads)


def _is_input(tensor: Any) -> bool:
    return tensor.op.type == "Placeholder"


def _all_of(total: Tensor, axis: int) -> Tensor:
    return creation.range_(0, size_along(total, axis), 1)


def _on_grid(grad: Tensor, total: Tensor, axes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """For a piece that takes the given vector of positions from each of the leading axes."""
    rank, lengths = len(axes), [size_along(positions, 0) for positions in axes]
    columns = [
        movement.reshape(cast_to(positions, dtypes.int32), [-1] + [1] * (rank - 1 - axis))
        for axis, positions in enumerate(axes)
    ]
    coordinates = OPS["Pack"]([movement.broadcast_to(c, lengths) for c in columns], axis=rank)
    trailing = [size_along(total, axis) for axis in range(rank, static_rank(total))]
    return coordinates, movement.reshape(grad, lengths + trailing)


def _strided_slice(
    grad: Tensor, total: Tensor, *bounds: Tensor, **masks: Any
) -> tuple[Tensor, Tensor] | None:
    static = [tensor.spec.sizes() for tensor in bounds]
    if total.spec.dims is None or None in static:
        return None
    axes: list[Tensor] = []
    needed = 0
    for cut in resolve_slice(total.spec.dims, *static, **masks):  # type: ignore[arg-type]
        if cut.axis is None:
            continue
        if cut.position is None:
            axes.append(_all_of(total, cut.axis))
            continue
        own = [tensor[cut.position : cut.position + 1] for tensor in bounds]
        open_ends = {name: masks[name] >> cut.position & 1 for name in ("begin_mask", "end_mask")}
        if cut.kept:
            axes.append(slicing.strided_slice(_all_of(total, cut.axis), *own, **open_ends))
        else:
            axes.append(cast_to(own[0], dtypes.int32) % size_along(total, cut.axis))
        if not (cut.kept and cut.step == 1 and all(open_ends.values())):
            needed = len(axes)
    return _on_grid(grad, total, axes[:needed]) if needed else None


def _slice(
    grad: Tensor, total: Tensor, begin: Tensor, size: Tensor
) -> tuple[Tensor, Tensor] | None:
    rank, starts = static_rank(total), cast_to(begin, dtypes.int32)
    while (
        rank and grad.shape[rank - 1] is not None and grad.shape[rank - 1] == total.shape[rank - 1]
    ):
        rank -= 1
    axes = [starts[axis] + _all_of(grad, axis) for axis in range(rank)]
    return _on_grid(grad, total, axes) if axes else None


def _gather(
    grad: Tensor, total: Tensor, indices: Tensor, axis: Tensor, *, batch_dims: int
) -> tuple[Tensor, Tensor] | None:
    if batch_dims:
        return None
    leading = [_all_of(total, i) for i in range(static_axis(axis, static_rank(total), "GatherV2"))]
    return _on_grid(grad, total, [*leading, movement.reshape(indices, [-1])])


def _gather_nd(
    grad: Tensor, total: Tensor, indices: Tensor, *, bad_indices_policy: str
) -> tuple[Tensor, Tensor] | None:
    return None if bad_indices_policy == "IGNORE" or not indices.shape[-1] else (indices, grad)


LOOP_RULES.update(
    StridedSlice=partial(_rule, _strided_slice),
    Slice=partial(_rule, _slice),
    GatherV2=partial(_rule, _gather),
    GatherNd=partial(_rule, _gather_nd),
)
