"""Isotonic regression: the nearest sequence that never rises."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, REALS, DType
from headrace.core.op import host_op
from headrace.core.spec import Array
from headrace.core.tensor import Tensor
from headrace.ops import creation, elementwise, gather, movement, segments
from headrace.ops.sizes import shape_of


def _pools(row: list[float]) -> list[tuple[float, int]]:
    """The total and length of each run that gets one value, by pooling adjacent violators.

    SciPy's routine also pools equal neighbours, which would change the segments and the gradient.
    """
    pools: list[tuple[float, int]] = []
    for total in row:
        count = 1
        while pools and pools[-1][0] / pools[-1][1] < total / count:
            earlier, length = pools.pop()
            total, count = total + earlier, count + length
        pools.append((total, count))
    return pools


@host_op(
    "IsotonicRegression(input: T) -> output: output_dtype, segments: int32",
    T=REALS,
    output_dtype=FLOATS,
)
def isotonic_regression(x: Array, *, output_dtype: DType = dtypes.float32) -> tuple[Array, Array]:
    """Along the last axis: the fitted values, and the number of the run that each belongs to."""
    values, runs = np.empty(x.shape), np.empty(x.shape, np.int32)
    for row in np.ndindex(x.shape[:-1]) if x.size else ():
        totals, counts = zip(*_pools(x[row].astype(float).ravel().tolist()), strict=True)
        runs[row] = np.arange(len(counts)).repeat(counts).reshape(x.shape[-1:])
        values[row] = np.divide(totals, counts)[runs[row]]
    return values, runs


isotonic_regression.shape(lambda x, output_dtype: (x.dims, x.dims))


@isotonic_regression.gradient("input")
def _isotonic_gradient(grads: Any, results: Any, x: Tensor, *, output_dtype: DType) -> Tensor:
    """Each value is the mean of its run, so each gradient is too."""
    runs, length = movement.reshape(results[1], [-1]), movement.concat([[1], shape_of(x)], 0)[-1]
    ids = creation.range_(0, movement.size(x), 1) // length * length + runs
    means = segments.segment_mean(movement.reshape(grads[0], [-1]), ids)
    return elementwise.cast_to(movement.reshape(gather.gather(means, ids, 0), shape_of(x)), x.dtype)
