"""Maxima and averages over sliding windows. Padding takes no part in either."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, INDEX, REALS, DType
from headrace.core.op import Kind, Op, host_op
from headrace.core.signature import Attrs
from headrace.core.spec import Array, Dims, Spec, as_shape, merge_dims
from headrace.core.tensor import Tensor
from headrace.ops import creation, padding, sizes
from headrace.ops.arguments import elements
from headrace.ops.numerics import widened
from headrace.ops.window import (
    Window,
    from_channels_last,
    given_dims,
    pool_window,
    ranked_dims,
    to_channels_last,
)

# NumPy copies a pixel for each window that covers it, so compiled code wins early.
_COMPILED_FROM = 1024


def _pooled_dims(name: str, x: Dims, attrs: Attrs, **outputs: Dims | None) -> Dims:
    """The shape of the result, which each of `outputs` must have too."""
    window = pool_window(name, x, attrs)
    batch, channels = window.batch_and_channels(x)
    dims = window.image_dims(batch, window.output, channels)
    for what, given in outputs.items():
        dims = merge_dims(dims, given, f"The pooled input and {name}'s {what}") or dims
    return dims


def _pool_shape(name: str, x: Spec, **attrs: Any) -> Dims:
    return _pooled_dims(name, ranked_dims(name, "input", x, attrs), attrs)


def _max_grad_shape(name: str, x: Spec, y: Spec, grad: Spec, **attrs: Any) -> Dims:
    dims = ranked_dims(name, "orig_input", x, attrs)
    _pooled_dims(name, dims, attrs, orig_output=y.dims, grad=grad.dims)
    return dims


def _max_grad_grad_shape(name: str, x: Spec, y: Spec, grad: Spec, **attrs: Any) -> Dims:
    dims = ranked_dims(name, "orig_input", x, attrs)
    merge_dims(dims, grad.dims, f"{name}'s orig_input and grad")
    return _pooled_dims(name, dims, attrs, orig_output=y.dims)


def _avg_grad_shape(name: str, shape: Spec, grad: Spec, **attrs: Any) -> Dims:
    dims = given_dims(name, "orig_input_shape", shape, attrs)
    _pooled_dims(name, dims, attrs, grad=grad.dims)
    return dims


class _Taps(NamedTuple):
    """For each window in turn, a row of the pixels that it covers in a flattened image.

    Padding is replaced by the nearest pixel, which changes neither a maximum nor where it is first.
    """

    window: Window
    pixels: Array
    inside: Array

    def flat(self, x: Array) -> Array:
        """Images with the axes batch, pixel and channel."""
        x = to_channels_last(x, self.window)
        return x.reshape(len(x), math.prod(x.shape[1:-1]), x.shape[-1])

    def shaped(self, flat: Array, spatial: Dims) -> Array:
        return from_channels_last(flat.reshape(len(flat), *spatial, flat.shape[-1]), self.window)

    def covered(self, x: Array) -> Array:
        return self.flat(widened(x)).take(self.pixels, 1)

    def winners(self, x: Array) -> Array:
        """Where the first maximum of each window is, among all the elements of `flat(x)`."""
        batch, channels = self.window.batch_and_channels(x.shape)
        chosen = self.pixels[np.arange(len(self.pixels))[:, None], self.covered(x).argmax(2)]
        starts = np.arange(batch)[:, None, None] * math.prod(self.window.input)
        return (starts + chosen) * channels + np.arange(channels)


def _taps(name: str, dims: Dims, attrs: Attrs) -> _Taps:
    return _known_taps(
        name, dims, *((k, v if type(v) is str else tuple(v)) for k, v in attrs.items())
    )


@lru_cache(maxsize=16)
def _known_taps(name: str, dims: Dims, *attrs: tuple[str, Any]) -> _Taps:
    window = pool_window(name, dims, dict(attrs))
    rank, shape = len(window.size), (math.prod(window.output), math.prod(window.size))
    grid = np.indices((*window.output, *window.size), sparse=True)
    axes = zip(grid[:rank], window.strides, grid[rank:], window.before, strict=True)
    places = [position * stride + tap - before for position, stride, tap, before in axes]
    pixels = np.ravel_multi_index(places, np.maximum(window.input, 1), "clip")
    inside = math.prod((at >= 0) & (at < n) for at, n in zip(places, window.input, strict=True))
    return _Taps(window, pixels.reshape(shape), np.reshape(inside, (*shape, 1)) > 0)


def _max(name: str, x: Array, **attrs: Any) -> Array:
    taps = _taps(name, x.shape, attrs)
    return taps.shaped(taps.covered(x).max(2), taps.window.output)


def _max_grad(name: str, x: Array, y: Array, grad: Array, **attrs: Any) -> Array:
    taps = _taps(name, x.shape, attrs)
    batch, channels = taps.window.batch_and_channels(x.shape)
    if not y.shape == grad.shape == taps.window.image_dims(batch, taps.window.output, channels):
        raise ValueError("The output or its gradient does not suit the input.")
    totals = np.bincount(taps.winners(x).ravel(), taps.flat(widened(grad)).ravel(), x.size)
    return taps.shaped(totals.reshape(taps.flat(x).shape), taps.window.input)


def _max_grad_grad(name: str, x: Array, y: Array, grad: Array, **attrs: Any) -> Array:
    taps = _taps(name, x.shape, attrs)
    return taps.shaped(taps.flat(grad).take(taps.winners(x)), taps.window.output)


def _avg(name: str, x: Array, **attrs: Any) -> Array:
    taps = _taps(name, x.shape, attrs)
    totals = taps.covered(x).sum(2, where=taps.inside)
    return taps.shaped(totals / taps.inside.sum(1, totals.dtype), taps.window.output)


def _avg_grad(name: str, shape: Array, grad: Array, **attrs: Any) -> Array:
    taps = _taps(name, as_shape(elements(shape), name), attrs)
    batch, channels = taps.window.batch_and_channels(shape.tolist())
    if grad.shape != taps.window.image_dims(batch, taps.window.output, channels):
        raise ValueError("The gradient does not suit the input.")
    shares = taps.flat(widened(grad)) / taps.inside.sum(1)
    totals = np.zeros((batch, math.prod(taps.window.input), channels))
    terms = np.where(taps.inside, shares[:, :, None], 0)
    np.add.at(totals.swapaxes(0, 1), taps.pixels, terms.transpose(1, 2, 0, 3))
    return taps.shaped(totals, taps.window.input)


def _explicit_2d(
    *,
    ksize: tuple[int, ...],
    strides: tuple[int, ...],
    padding: str,
    explicit_paddings: tuple[int, ...] = (),
    data_format: str = "NHWC",
) -> None:
    """Pooling over images, with any padding."""


def _plain_2d(
    *, ksize: tuple[int, ...], strides: tuple[int, ...], padding: str, data_format: str = "NHWC"
) -> None:
    """Pooling over images."""


def _plain_3d(
    *, ksize: tuple[int, ...], strides: tuple[int, ...], padding: str, data_format: str = "NDHWC"
) -> None:
    """Pooling over volumes."""


_RULES: dict[Callable[..., Array], Callable[..., Dims]] = {
    _max: _pool_shape,
    _max_grad: _max_grad_shape,
    _max_grad_grad: _max_grad_grad_shape,
    _avg: _pool_shape,
    _avg_grad: _avg_grad_shape,
}


def _define(
    head: str, attributes: Callable[..., None], kernel: Callable[..., Array], **types: Any
) -> Op:
    """Defines an op whose attributes are the keywords of `attributes`."""
    kind = Kind.HOST if kernel is _max_grad_grad else Kind.CORE
    op = Op(kind, f"{head} -> output: T", attributes, compiled_from=_COMPILED_FROM, **types)
    op.kernel(partial(kernel, op.name))
    op.shape(partial(_RULES[kernel], op.name))
    return op


_ROUTED = "(orig_input: T, orig_output: T, grad: T)"
_SPREAD = "(orig_input_shape: int32, grad: T)"

max_pool = _define("MaxPool(input: T)", _explicit_2d, _max, T=REALS)
max_pool_grad = _define(f"MaxPoolGrad{_ROUTED}", _explicit_2d, _max_grad, T=REALS)
max_pool_grad_grad = _define(f"MaxPoolGradGrad{_ROUTED}", _plain_2d, _max_grad_grad, T=REALS)
max_pool3d = _define("MaxPool3D(input: T)", _plain_3d, _max, T=FLOATS)
max_pool3d_grad = _define(
    "MaxPool3DGrad(orig_input: TInput, orig_output: TInput, grad: T)",
    _plain_3d,
    _max_grad,
    T=FLOATS,
    TInput=FLOATS,
)
max_pool3d_grad_grad = _define(f"MaxPool3DGradGrad{_ROUTED}", _plain_3d, _max_grad_grad, T=REALS)
avg_pool = _define("AvgPool(value: T)", _plain_2d, _avg, T=FLOATS)
avg_pool_grad = _define(f"AvgPoolGrad{_SPREAD}", _plain_2d, _avg_grad, T=FLOATS)
avg_pool3d = _define("AvgPool3D(input: T)", _plain_3d, _avg, T=FLOATS)
avg_pool3d_grad = _define(f"AvgPool3DGrad{_SPREAD}", _plain_3d, _avg_grad, T=FLOATS)


def _max_gradients(pool: Op, route: Op, select: Op) -> None:
    """`route` sends values to the places of the maxima, and `select` reads values from there."""

    @pool.gradient("input")
    def _(grad: Tensor, y: Tensor, x: Tensor, **attrs: Any) -> Tensor:
        return route(x, y, grad, **attrs)

    @route.gradient("grad")
    def _(
        grad: Tensor, routed: Tensor, x: Tensor, y: Tensor, given: Tensor, **attrs: Any
    ) -> Tensor:
        if flat := attrs.pop("explicit_paddings", ()):
            pad, paddings = padding.pad_v2, np.reshape(flat, (-1, 2))
            x, grad, attrs["padding"] = pad(x, paddings, -np.inf), pad(grad, paddings, 0), "VALID"
        return select(x, y, grad, **attrs)

    @select.gradient("grad")
    def _(
        grad: Tensor, selected: Tensor, x: Tensor, y: Tensor, given: Tensor, **attrs: Any
    ) -> Tensor:
        return route(x, y, grad, **attrs)

    for op in route, select:
        op.gradient("orig_input")(lambda grad, result, x, y, given, **_: creation.zeros_like(x))
        op.gradient("orig_output")(lambda grad, result, x, y, given, **_: creation.zeros_like(y))


def _avg_gradients(pool: Op, spread: Op) -> None:
    pool.gradient(pool.signature.inputs[0].name)(
        lambda grad, y, x, **attrs: spread(sizes.shape_of(x), grad, **attrs)
    )
    spread.gradient("grad")(lambda grad, x, shape, y, **attrs: pool(grad, **attrs))


_max_gradients(max_pool, max_pool_grad, max_pool_grad_grad)
_max_gradients(max_pool3d, max_pool3d_grad, max_pool3d_grad_grad)
_avg_gradients(avg_pool, avg_pool_grad)
_avg_gradients(avg_pool3d, avg_pool3d_grad)


@host_op(
    "MaxPoolWithArgmax(input: T) -> output: T, argmax: Targmax",
    compiled_from=_COMPILED_FROM,
    T=REALS,
    Targmax=INDEX,
)
def max_pool_with_argmax(
    x: Array,
    *,
    ksize: tuple[int, ...],
    strides: tuple[int, ...],
    padding: str,
    Targmax: DType = dtypes.int64,
    include_batch_in_index: bool = False,
) -> tuple[Array, Array]:
    """The maxima, and their positions in the flattened image or batch."""
    attrs = {"ksize": ksize, "strides": strides, "padding": padding, "data_format": "NHWC"}
    taps = _taps("MaxPoolWithArgmax", x.shape, attrs)
    winners = taps.shaped(taps.winners(x), taps.window.output)
    return x.take(winners), winners if include_batch_in_index else winners % math.prod(x.shape[1:])


@max_pool_with_argmax.shape
def _max_pool_with_argmax_shape(x: Spec, **attrs: Any) -> tuple[Dims, Dims]:
    dims = _pool_shape("MaxPoolWithArgmax", x, data_format="NHWC", **attrs)
    return dims, dims


@max_pool_with_argmax.gradient("input")
def _max_pool_with_argmax_gradient(
    grads: tuple[Tensor, Tensor], results: tuple[Tensor, Tensor], x: Tensor, **attrs: Any
) -> Tensor:
    window = {name: attrs[name] for name in ("ksize", "strides", "padding")}
    return max_pool_grad(x, results[0], grads[0], **window)
