"""What the shape rules, kernels and gradients of linear algebra share. Defines no op."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.errors import InvalidArgumentError
from headrace.core.registry import OPS
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, differ
from headrace.core.tensor import Tensor
from headrace.ops.broadcasting import conjugate
from headrace.ops.numerics import widened
from headrace.ops.parallel import in_parallel

_SMALL = 64


def square_dims(x: Spec, op_name: str) -> Dims | None:
    """The shape of a batch of square matrices."""
    if (dims := x.ranked_at_least(2, f"{op_name}'s matrix")) is None:
        return None
    *batch, rows, columns = dims
    if differ(rows, columns):
        raise InvalidArgumentError(f"{op_name} needs square matrices, but has shape {dims}.")
    side = columns if rows is UNKNOWN else rows
    return (*batch, side, side)


def each_matrix(function: Callable[..., Any], result: Array, *batches: Array) -> Array:
    """Fills `result` by a library routine that takes no batch axes. The batches broadcast."""
    batch = result.shape[:-2]
    batches = tuple(
        x if x.shape[:-2] == batch else np.broadcast_to(x, batch + x.shape[-2:]) for x in batches
    )
    for index in itertools.product(*map(range, batch)) if result.size else ():
        result[index] = function(*(x[index] for x in batches))
    return result


def batched(function: Callable[..., Any], *batches: Array) -> Any:
    """Calls one of NumPy's routines, in float32 at least. LAPACK threads only large matrices."""
    batches = tuple(map(widened, batches))
    if max(batches[0].shape[-2:]) > _SMALL:
        return function(*batches)
    return in_parallel(function, *batches, inner=2)


def transposed(x: Tensor, name: str | None = None) -> Tensor:
    """x with its last two axes swapped."""
    if x.ndim is None:
        axes = OPS["Range"](0, OPS["Rank"](x), 1)
        return OPS["Transpose"](x, OPS["ConcatV2"]([axes[:-2], axes[:-3:-1]], 0), name=name)
    rank = x.ndim
    return OPS["Transpose"](x, [*range(rank - 2), rank - 1, rank - 2], name=name)


def adjoint(x: Tensor, name: str | None = None) -> Tensor:
    return transposed(conjugate(x), name)


def lower_triangle(x: Tensor) -> Tensor:
    return OPS["MatrixBandPart"](x, -1, 0)
