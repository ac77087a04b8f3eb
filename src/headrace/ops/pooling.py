"""Maxima and averages over sliding windows. Padding takes no part in either."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, INDEX, REALS, DType
from headrace.core.op import Kind, Op, host_op
from headrace.core.signature import Attrs
from headrace.core.spec import Array, Dims, Spec, merge_dims
from headrace.core.tensor import Tensor, spec_of
from headrace.ops import creation, padding, sizes
from headrace.ops.numerics import widened
from headrace.ops.window import (
    Window,
    fold,
    from_channels_last,
    given_dims,
    pool_window,
    ranked_dims,
    to_channels_last,
    unfold,
)

# NumPy is slow on overlapping views, so compiled code wins early.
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


def _candidates(x: Array, window: Window, fill: Any) -> Array:
    """What each window covers, with axes (batch, *output, offset in the window, channels)."""
    patches = unfold(x, window, fill)
    return patches.reshape(len(x), *window.output, math.prod(window.size), patches.shape[-1])


def _inside(window: Window) -> Array:
    """Which candidates are not padding."""
    return _candidates(np.ones(window.image_dims(1, window.input, 1), bool), window, False)


def _lowest(x: Array) -> Any:
    return np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf


def _winners(x: Array, window: Window) -> Array:
    """The offset in each window of its first maximum, on an axis of size one."""
    candidates = _candidates(widened(x), window, _lowest(x))
    best = (candidates == candidates.max(-2, keepdims=True)) | (candidates != candidates)
    return (best & _inside(window)).argmax(-2, keepdims=True)


def _at_winners(values: Array, x: Array, window: Window) -> Array:
    chosen = np.take_along_axis(_candidates(values, window, 0), _winners(x, window), -2)
    return from_channels_last(chosen[..., 0, :], window)


def _folded(candidates: Array, window: Window) -> Array:
    *outer, _, channels = candidates.shape
    return fold(candidates.reshape(*outer, *window.size, channels), window)


def _max(name: str, x: Array, **attrs: Any) -> Array:
    window = pool_window(name, x.shape, attrs)
    return from_channels_last(_candidates(widened(x), window, _lowest(x)).max(-2), window)


def _max_grad(name: str, x: Array, y: Array, grad: Array, **attrs: Any) -> Array:
    _pooled_dims(name, x.shape, attrs, orig_output=y.shape, grad=grad.shape)
    window = pool_window(name, x.shape, attrs)
    won = _winners(x, window) == np.arange(math.prod(window.size))[:, None]
    return _folded(np.where(won, to_channels_last(widened(grad), window)[..., None, :], 0), window)


def _max_grad_grad(name: str, x: Array, y: Array, grad: Array, **attrs: Any) -> Array:
    return _at_winners(grad, x, pool_window(name, x.shape, attrs))


def _avg(name: str, x: Array, **attrs: Any) -> Array:
    window = pool_window(name, x.shape, attrs)
    totals = _candidates(widened(x), window, 0).sum(-2)
    return from_channels_last(totals / _inside(window).sum(-2, totals.dtype), window)


def _avg_grad(name: str, shape: Array, grad: Array, **attrs: Any) -> Array:
    dims = _avg_grad_shape(
        name, spec_of(shape, dtypes.int32), Spec(dtypes.float32, grad.shape), **attrs
    )
    window = pool_window(name, dims, attrs)
    grad, inside = to_channels_last(widened(grad), window), _inside(window)
    shares = grad / inside.sum(-2, grad.dtype)
    return _folded(shares[..., None, :].repeat(inside.shape[-2], -2), window)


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
    if kernel is _max_grad_grad:
        op = Op(Kind.HOST, f"{head} -> output: T", attributes, **types)
    else:
        op = Op(
            Kind.CORE, f"{head} -> output: T", attributes, compiled_from=_COMPILED_FROM, **types
        )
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


@host_op("MaxPoolWithArgmax(input: T) -> output: T, argmax: Targmax", T=REALS, Targmax=INDEX)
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
    window = pool_window("MaxPoolWithArgmax", x.shape, attrs)
    numbered = x.shape if include_batch_in_index else x.shape[1:]
    positions = np.broadcast_to(np.arange(math.prod(numbered)).reshape(numbered), x.shape)
    return _at_winners(x, x, window), _at_winners(positions, x, window)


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
