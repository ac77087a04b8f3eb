"""Running totals along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.dtypes import FLOATS, INDEX, NUMBERS, DType
from headrace.core.op import Kind, Op
from headrace.core.spec import Array, Dims, Spec, as_axis
from headrace.core.tensor import Tensor
from headrace.ops import elementwise, numerics
from headrace.ops.broadcasting import conjugate


def _scan(name: str, combine: np.ufunc, empty: float, allowed: frozenset[DType]) -> Op:
    """Defines the running form of `combine`, whose result for no elements is `empty`."""

    def kernel(x: Array, axis: Array, *, exclusive: bool = False, reverse: bool = False) -> Array:
        x = numerics.widened(x)
        result = np.empty_like(x)
        source, target = (array.swapaxes(0, int(axis)) for array in (x, result))
        if reverse:
            source, target = source[::-1], target[::-1]
        if exclusive:
            target[:1] = empty
            source, target = source[:-1], target[1:]
        combine.accumulate(source, 0, x.dtype, target)
        return result

    def shape(x: Spec, axis: Spec, **attrs: Any) -> Dims | None:
        axis.ranked(0, f"{name}'s axis")
        if x.rank is not None and (given := axis.ints()) is not None:
            as_axis(given[0], x.rank, name)
        return x.dims

    op = Op(Kind.HOST, f"{name}(x: T, axis: Tidx) -> out: T", kernel, T=allowed, Tidx=INDEX)
    op.shape(shape)
    return op


cumsum = _scan("Cumsum", np.add, 0, NUMBERS)
cumprod = _scan("Cumprod", np.multiply, 1, NUMBERS)
cumulative_logsumexp = _scan("CumulativeLogsumexp", np.logaddexp, -math.inf, FLOATS)


def _transposed(op: Op, axis: Tensor, exclusive: bool, reverse: bool) -> Callable[..., Tensor]:
    """The scan that gathers, for each input, all the results in which it has a part."""
    return lambda terms: op(terms, axis, exclusive=exclusive, reverse=not reverse)


@cumsum.gradient("x")
def _cumsum_gradient(grad: Tensor, y: Tensor, x: Tensor, axis: Tensor, **attrs: Any) -> Tensor:
    return _transposed(cumsum, axis, **attrs)(grad)


@cumprod.gradient("x")
def _cumprod_gradient(grad: Tensor, y: Tensor, x: Tensor, axis: Tensor, **attrs: Any) -> Tensor:
    """Divides each factor out of the products, except zeros, which are left out anew.

    From the third zero on, the first and second derivatives vanish, so two are enough.
    """
    x, y, gather = conjugate(x), conjugate(y), _transposed(cumsum, axis, **attrs)
    select, is_zero = elementwise.select, elementwise.equal(x, 0)
    zeros_so_far = cumsum(select(is_zero, 1, 0), axis, reverse=attrs["reverse"])
    result = gather(grad * y) / select(is_zero, 1, x)
    for count in (1, 2):
        here = is_zero & elementwise.equal(zeros_so_far, count)
        result = select(here, gather(grad * cumprod(select(here, 1, x), axis, **attrs)), result)
    return result


@cumulative_logsumexp.gradient("x")
def _logsumexp_gradient(grad: Tensor, y: Tensor, x: Tensor, axis: Tensor, **attrs: Any) -> Tensor:
    """Sums grad * exp(x - y) as logarithms, so positive and negative terms go separately."""
    gather, select = _transposed(cumulative_logsumexp, axis, **attrs), elementwise.select
    lowest = float(x.dtype.min)

    def part(weights: Tensor) -> Tensor:
        counts = (weights > 0) & (y > lowest)
        logarithms = select(counts, elementwise.log(select(counts, weights, 1)) - y, lowest)
        return elementwise.exp(gather(logarithms) + x)

    return part(grad) - part(-grad)
