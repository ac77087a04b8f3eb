"""Discrete Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import COMPLEX, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import LARGE, Op, host_op
from headrace.core.spec import Array, Dims, Spec, as_shape, known, merge_dims, unknown_dims
from headrace.core.tensor import Tensor
from headrace.core.threads import thread_count
from headrace.ops import creation, elementwise, movement, padding, reductions, slicing
from headrace.ops.sizes import shape_of

_REAL = frozenset({dtypes.float32, dtypes.float64})


def fitted(x: Tensor, lengths: Sequence[Any], fill: Any = 0) -> Tensor:
    """Cuts or pads the last axes to these lengths, at their ends."""
    count = len(lengths)
    static = [n.spec.ints() if isinstance(n, Tensor) else (n,) for n in lengths]
    have = [(size,) for size in x.shape[-count:]] if x.shape.rank else []
    if static == have:
        return x
    shape = shape_of(x)
    target = movement.concat([shape[:-count], movement.pack(list(lengths))], 0)
    origin = creation.zeros_like(shape)
    extra = elementwise.maximum(target - shape, 0)
    x = padding.pad_v2(x, movement.pack([origin, extra], axis=1), fill)
    return slicing.slice_(x, origin, target)


def as_complex(x: Tensor) -> Tensor:
    return elementwise.cast_to(x, complex_dtype(x.dtype))


def complex_dtype(real: DType) -> DType:
    return dtypes.complex128 if real is dtypes.float64 else dtypes.complex64


def _transform(function: str, x: Array, rank: int, lengths: Any, last: int) -> Array:
    """Calls one of SciPy's transforms, whose result has `last` elements along its last axis."""
    import scipy.fft

    if not x.size or 0 in lengths:
        return np.zeros((*x.shape[:-rank], *lengths[:-1], last))
    workers = thread_count() if x.size >= LARGE else 1
    if rank == 1:
        return getattr(scipy.fft, function.removesuffix("n"))(x, lengths[0], workers=workers)
    return getattr(scipy.fft, function)(x, lengths, workers=workers)


def _points(x: Tensor, rank: int, dtype: DType) -> Tensor:
    """How many elements one transform has."""
    return elementwise.cast_to(reductions.prod(shape_of(x)[-rank:], 0), dtype)


def _last_sizes(x: Tensor, rank: int) -> list[Tensor]:
    return slicing.unpack(shape_of(x)[-rank:], num=rank)


def _complex_op(name: str, function: str, rank: int) -> Op:
    @host_op(f"{name}(input: Tcomplex) -> output: Tcomplex", Tcomplex=COMPLEX)
    def transform(x: Array) -> Array:
        """The transform of complex values, or its inverse, which divides by their count."""
        return _transform(function, x, rank, x.shape[-rank:], x.shape[-1])

    transform.shape(lambda x: x.ranked_at_least(rank, f"{name}'s input"))
    return transform


def _complex_pair(suffix: str, rank: int) -> tuple[Op, Op]:
    forward = _complex_op(f"FFT{suffix}", "fftn", rank)
    inverse = _complex_op(f"IFFT{suffix}", "ifftn", rank)
    forward.gradient("input")(lambda grad, y, x: inverse(grad) * _points(x, rank, x.dtype))
    inverse.gradient("input")(lambda grad, y, x: forward(grad) / _points(x, rank, x.dtype))
    return forward, inverse


fft, ifft = _complex_pair("", 1)
fft2d, ifft2d = _complex_pair("2D", 2)
fft3d, ifft3d = _complex_pair("3D", 3)


def _real_shape(name: str, rank: int, x: Spec, fft_length: Spec, result: DType) -> Dims | None:
    if result.real_dtype is not x.dtype.real_dtype:
        raise InvalidArgumentError(f"{name} cannot turn {x.dtype.name} into {result.name}.")
    merge_dims(fft_length.dims, (rank,), f"{name}'s fft_length and its {rank} axes")
    signal = as_shape(fft_length.sizes() or unknown_dims(rank), name)
    spectrum = (*signal[:-1], 0 if signal[-1] == 0 else signal[-1] // 2 + 1)
    needed, made = (signal, spectrum) if result.is_complex else (spectrum, signal)
    if (dims := x.ranked_at_least(rank, f"{name}'s input")) is None:
        return None
    if any(known(n) and 0 < n < least for n, least in zip(dims[-rank:], needed, strict=True)):
        raise InvalidArgumentError(
            f"{name} with fft_length {signal} needs last axes of at least {needed}, "
            f"but the input has shape {dims}."
        )
    return *dims[:-rank], *made


def _real_pair(suffix: str, rank: int, complex_inverse: Op) -> tuple[Op, Op]:
    types: dict[str, Any] = {"Treal": _REAL, "Tcomplex": COMPLEX}

    @host_op(f"RFFT{suffix}(input: Treal, fft_length: int32) -> output: Tcomplex", **types)
    def forward(x: Array, fft_length: Array, *, Tcomplex: DType = dtypes.complex64) -> Array:
        """The half of the spectrum of real values that determines the other."""
        lengths = fft_length.tolist()
        return _transform("rfftn", x, rank, lengths, lengths[-1] and lengths[-1] // 2 + 1)

    @host_op(f"IRFFT{suffix}(input: Tcomplex, fft_length: int32) -> output: Treal", **types)
    def inverse(x: Array, fft_length: Array, *, Treal: DType = dtypes.float32) -> Array:
        """The real values of which this is half the spectrum."""
        lengths = fft_length.tolist()
        return _transform("irfftn", x, rank, lengths, lengths[-1])

    forward.shape(lambda x, n, *, Tcomplex: _real_shape(forward.name, rank, x, n, Tcomplex))
    inverse.shape(lambda x, n, *, Treal: _real_shape(inverse.name, rank, x, n, Treal))

    @forward.gradient("input")
    def forward_gradient(grad: Tensor, y: Tensor, x: Tensor, lengths: Tensor, **_: DType) -> Tensor:
        whole = complex_inverse(fitted(grad, [lengths[-1]]))
        scaled = elementwise.real_part(whole) * _points(whole, rank, x.dtype)
        return fitted(scaled, _last_sizes(x, rank))

    @inverse.gradient("input")
    def inverse_gradient(grad: Tensor, y: Tensor, x: Tensor, lengths: Tensor, **_: DType) -> Tensor:
        # Every bin stands for its mirror image too, except those that are their own.
        bins = creation.range_(0, lengths[-1] // 2 + 1, 1)
        uses = 1 + elementwise.cast_to((bins > 0) & (2 * bins < lengths[-1]), y.dtype)
        weights = as_complex(uses / _points(y, rank, y.dtype))
        return fitted(forward(grad, lengths, Tcomplex=x.dtype) * weights, _last_sizes(x, rank))

    return forward, inverse


rfft, irfft = _real_pair("", 1, ifft)
rfft2d, irfft2d = _real_pair("2D", 2, ifft2d)
rfft3d, irfft3d = _real_pair("3D", 3, ifft3d)
