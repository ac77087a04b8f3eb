"""Functions that combine elements along axes."""

from __future__ import annotations

from typing import Any, Protocol

from headrace.api.math._wrapping import described
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.core.op import Op
from headrace.core.tensor import Tensor
from headrace.ops import cumulative, elementwise, movement, reductions, sizes


class Reduction(Protocol):
    def __call__(
        self, input_tensor: Any, axis: Any = None, keepdims: Any = False, name: str | None = None
    ) -> Tensor: ...


class Search(Protocol):
    def __call__(
        self, input: Any, axis: Any = None, output_type: Any = ..., name: str | None = None
    ) -> Tensor: ...


class Scan(Protocol):
    def __call__(
        self,
        x: Any,
        axis: Any = 0,
        exclusive: bool = False,
        reverse: bool = False,
        name: str | None = None,
    ) -> Tensor: ...


def _reduction(public_name: str, op: Op, what: str) -> Reduction:
    def function(
        input_tensor: Any, axis: Any = None, keepdims: Any = False, name: str | None = None
    ) -> Tensor:
        return reductions.reduce(op, input_tensor, axis, keepdims, name)

    doc = f"{what} over the given axes, or by default all. `keepdims` keeps them, with size 1."
    return described(function, f"math.{public_name}", doc)


def _search(public_name: str, op: Op, which: str) -> Search:
    def function(
        input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None
    ) -> Tensor:
        if isinstance(axis, list | tuple):
            raise TypeError(f"{public_name} takes one axis, not {axis}.")
        return op(input, 0 if axis is None else axis, output_type=as_dtype(output_type), name=name)

    doc = f"The index of the first {which} element along an axis, by default the first."
    return described(function, f"math.{public_name}", doc)


def _scan(public_name: str, op: Op, what: str) -> Scan:
    def function(
        x: Any,
        axis: Any = 0,
        exclusive: bool = False,
        reverse: bool = False,
        name: str | None = None,
    ) -> Tensor:
        return op(x, axis, exclusive=bool(exclusive), reverse=bool(reverse), name=name)

    doc = f"The running {what} along an axis. `exclusive` leaves each element out of its own."
    return described(function, f"math.{public_name}", doc)


reduce_sum = _reduction("reduce_sum", reductions.sum, "The sum")
reduce_prod = _reduction("reduce_prod", reductions.prod, "The product")
reduce_mean = _reduction("reduce_mean", reductions.mean, "The mean")
reduce_max = _reduction("reduce_max", reductions.max, "The largest element")
reduce_min = _reduction("reduce_min", reductions.min, "The smallest element")
reduce_all = _reduction("reduce_all", reductions.all, "Whether all elements are true")
reduce_any = _reduction("reduce_any", reductions.any, "Whether any element is true")
reduce_euclidean_norm = _reduction(
    "reduce_euclidean_norm", reductions.euclidean_norm, "The root of the sum of squares"
)
argmax = _search("argmax", reductions.arg_max, "largest")
argmin = _search("argmin", reductions.arg_min, "smallest")
cumsum = _scan("cumsum", cumulative.cumsum, "sum")
cumprod = _scan("cumprod", cumulative.cumprod, "product")
cumulative_logsumexp = _scan(
    "cumulative_logsumexp", cumulative.cumulative_logsumexp, "log(sum(exp(x)))"
)


def reduce_variance(
    input_tensor: Any, axis: Any = None, keepdims: Any = False, name: str | None = None
) -> Tensor:
    """The mean squared distance from the mean, over the given axes or by default all."""
    x = convert(input_tensor)
    if x.dtype.is_integer:
        raise TypeError(f"A variance needs floats or complex numbers, not {x.dtype.name}.")
    wide = elementwise.widened(x)
    squares = elementwise.squared_difference(wide, reduce_mean(wide, axis, keepdims=True))
    variance = reduce_mean(elementwise.real_part(squares), axis, keepdims, name)
    return elementwise.cast_to(variance, x.dtype.real_dtype)


def reduce_std(
    input_tensor: Any, axis: Any = None, keepdims: Any = False, name: str | None = None
) -> Tensor:
    """The standard deviation over the given axes, or by default all."""
    return elementwise.sqrt(reduce_variance(input_tensor, axis, keepdims), name=name)


def reduce_logsumexp(
    input_tensor: Any, axis: Any = None, keepdims: Any = False, name: str | None = None
) -> Tensor:
    """log(sum(exp(x))) over the given axes or by default all, without overflow or underflow."""
    x = convert(input_tensor)
    wide = elementwise.widened(x)
    largest = reduce_max(movement.stop_gradient(wide), axis, keepdims=True)
    shift = elementwise.select(elementwise.is_finite(largest), largest, 0)
    logarithm = elementwise.log(reduce_sum(elementwise.exp(wide - shift), axis, keepdims))
    if not keepdims:
        shift = movement.reshape(shift, sizes.shape_of(logarithm))
    return elementwise.cast_to(elementwise.add(logarithm, shift, name=name), x.dtype)


def count_nonzero(
    input: Any,
    axis: Any = None,
    keepdims: Any = None,
    dtype: Any = dtypes.int64,
    name: str | None = None,
) -> Tensor:
    """How many elements are not 0, False or the empty string."""
    x = convert(input)
    if not x.dtype.is_bool:
        x = elementwise.not_equal(x, "" if x.dtype is dtypes.string else 0)
    count = reduce_sum(elementwise.cast_to(x, dtypes.int64), axis, keepdims, name)
    return elementwise.cast_to(count, as_dtype(dtype))


def zero_fraction(value: Any, name: str | None = None) -> Tensor:
    """The share of the elements that are zero; NaN if there are none."""
    x = convert(value)
    count = movement.size(x, out_type=dtypes.int64)
    zeros, count = (
        elementwise.cast_to(n, dtypes.float32) for n in (count - count_nonzero(x), count)
    )
    return elementwise.real_div(zeros, count, name=name)
