"""Array ops that Headrace never emits, but that TensorFlow's graphs hold."""

from __future__ import annotations

from headrace.core import dtypes
from headrace.core.dtypes import ALL, INDEX
from headrace.core.op import NEVER, composite_op
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, gather, movement, padding, scatter
from headrace.ops.sizes import size_along, static_rank


@composite_op("Concat(concat_dim: int32, values: N*T) -> output: T", T=ALL)
def legacy_concat(concat_dim: Tensor, values: list[Tensor]) -> Tensor:
    return movement.concat(values, concat_dim)


@composite_op(
    "ConcatOffset(concat_dim: int32, shape: N*shape_type) -> offset: N*shape_type", shape_type=INDEX
)
def concat_offset(concat_dim: Tensor, shapes: list[Tensor]) -> list[Tensor]:
    """Where each of the tensors with these shapes starts within their concatenation."""
    rank = size_along(shapes[0], 0)
    along = elementwise.cast_to(creation.range_(0, rank, 1) == concat_dim % rank, shapes[0].dtype)
    offsets = [creation.zeros_like(shapes[0])]
    for shape in shapes[:-1]:
        offsets.append(offsets[-1] + shape * along)
    return offsets


concat_offset.without_gradient()


@composite_op(
    "Gather(params: Tparams, indices: Tindices) -> output: Tparams", Tparams=ALL, Tindices=INDEX
)
def legacy_gather(params: Tensor, indices: Tensor, *, validate_indices: bool = True) -> Tensor:
    """Indices are checked whatever `validate_indices` says, as they are in TensorFlow."""
    return gather.gather(params, indices, 0)


@composite_op("Snapshot(input: T) -> output: T", T=ALL, compiled_from=NEVER)
def snapshot(x: Tensor) -> Tensor:
    return movement.identity(x)


@composite_op("PreventGradient(input: T) -> output: T", T=ALL, compiled_from=NEVER)
def prevent_gradient(x: Tensor, *, message: str = "") -> Tensor:
    """The input, through which it is an error to differentiate."""
    return movement.identity(x)


@prevent_gradient.gradient("input")
def _refuse_gradient(grad: Tensor, y: Tensor, x: Tensor, *, message: str) -> Tensor:
    raise LookupError(f"PreventGradient forbids this gradient. {message}")


@composite_op("MirrorPadGrad(input: T, paddings: Tpaddings) -> output: T", T=ALL, Tpaddings=INDEX)
def mirror_pad_grad(x: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    """Folds the borders back, adding each element to the one that it mirrors."""
    for axis in range(static_rank(x)):
        border = elementwise.cast_to(paddings[axis : axis + 1], dtypes.int32)
        size = size_along(x, axis) - border[0, 0] - border[0, 1]
        origins = padding.mirror_pad(creation.range_(0, size, 1), border, mode=mode)
        swap = list(range(static_rank(x)))
        swap[0], swap[axis] = axis, 0
        folded = scatter.unsorted_segment_sum(movement.transpose(x, swap), origins, size)
        x = movement.transpose(folded, swap)
    return x
