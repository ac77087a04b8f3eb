"""Fourier and cosine transforms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from headrace.api.math._wrapping import described
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.op import Op
from headrace.core.spec import as_axis
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import creation, elementwise, fourier, gather, movement, permuting, slicing
from headrace.ops.fourier import as_complex, complex_dtype, fitted
from headrace.ops.sizes import shape_of, size_along, static_ints, static_rank

Transform = Callable[..., Tensor]
_AXES = {1: "the last axis", 2: "the last two axes", 3: "the last three axes"}


def real_number(value: Any, dtype: dtypes.DType) -> Tensor:
    return elementwise.cast_to(convert(value, hint=dtype), dtype)


def _complex(op: Op, rank: int, what: str) -> Transform:
    def transform(input: Any, name: str | None = None) -> Tensor:
        return op(convert(input, hint=dtypes.complex64), name=name)

    doc = f"The {what} of complex values, over {_AXES[rank]}."
    return described(transform, f"signal.{op.name.lower()}", doc)


def _given_lengths(fft_length: Any, rank: int) -> list[Any]:
    lengths = convert(fft_length, dtypes.int32)
    lengths.shape.assert_is_compatible_with([rank])
    return list(lengths.settled_spec.ints() or slicing.unpack(lengths, num=rank))


def _own_lengths(x: Tensor, rank: int) -> list[Any]:
    x.shape.with_rank_at_least(rank)
    return [size_along(x, axis) for axis in range(-rank, 0)]


def _real(op: Op, rank: int) -> Transform:
    def transform(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
        x = convert(input_tensor, hint=dtypes.float32)
        if x.dtype not in (dtypes.float32, dtypes.float64):
            raise ValueError(f"{op.name} needs float32 or float64 values, not {x.dtype.name}.")
        lengths = _own_lengths(x, rank)
        if fft_length is not None:
            lengths = _given_lengths(fft_length, rank)
        return op(fitted(x, lengths), lengths, Tcomplex=complex_dtype(x.dtype), name=name)

    doc = f"Half the spectrum of real values over {_AXES[rank]}, cut or padded to fft_length."
    return described(transform, f"signal.{op.name.lower()}", doc)


def _inverse_real(op: Op, rank: int) -> Transform:
    def transform(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
        x = convert(input_tensor, hint=dtypes.complex64)
        if not x.dtype.is_complex:
            raise ValueError(f"{op.name} needs complex values, not {x.dtype.name}.")
        *outer, bins = _own_lengths(x, rank)
        if fft_length is None:
            last = elementwise.maximum(2 * (bins - 1), 0)
        else:
            *outer, last = _given_lengths(fft_length, rank)
            x = fitted(x, [*outer, last // 2 + 1])
        return op(x, [*outer, last], Treal=x.dtype.real_dtype, name=name)

    doc = f"The real values over {_AXES[rank]}, of size fft_length, that have this half spectrum."
    return described(transform, f"signal.{op.name.lower()}", doc)


fft = _complex(fourier.fft, 1, "Fourier transform")
fft2d = _complex(fourier.fft2d, 2, "Fourier transform")
fft3d = _complex(fourier.fft3d, 3, "Fourier transform")
ifft = _complex(fourier.ifft, 1, "inverse Fourier transform")
ifft2d = _complex(fourier.ifft2d, 2, "inverse Fourier transform")
ifft3d = _complex(fourier.ifft3d, 3, "inverse Fourier transform")
rfft = _real(fourier.rfft, 1)
rfft2d = _real(fourier.rfft2d, 2)
rfft3d = _real(fourier.rfft3d, 3)
irfft = _inverse_real(fourier.irfft, 1)
irfft2d = _inverse_real(fourier.irfft2d, 2)
irfft3d = _inverse_real(fourier.irfft3d, 3)


def _along(x: Tensor, axis: int, transform: Transform, *arguments: Any) -> Tensor:
    """Applies a transform of the last axis to another."""
    order = list(range(static_rank(x)))
    order[axis], order[-1] = order[-1], order[axis]
    if order == sorted(order):
        return transform(x, *arguments)
    return movement.transpose(transform(movement.transpose(x, order), *arguments), order)


def _general(name: str, inverse: bool, real: bool, what: str) -> Transform:
    def whole(x: Tensor, length: Any) -> Tensor:
        return (ifft if inverse else fft)(fitted(x, [length]))

    def half(x: Tensor, length: Any) -> Tensor:
        return (irfft if inverse else rfft)(x, [length])

    def transform(
        input_tensor: Any,
        fft_length: Any = None,
        axes: Any = None,
        norm: str | None = None,
        name: str | None = None,
    ) -> Tensor:
        if norm not in (None, "backward", "ortho", "forward"):
            raise ValueError(f'norm is "backward", "ortho" or "forward", not {norm!r}.')
        with name_scope(name or transform.__name__):
            x = convert(input_tensor, hint=dtypes.float32 if real > inverse else dtypes.complex64)
            rank = static_rank(x)
            if axes is None:
                axes = list(range(-(rank if fft_length is None else len(fft_length)), 0))
            axes = [as_axis(axis, rank, transform.__name__) for axis in static_ints(convert(axes))]
            if fft_length is None:
                lengths = [size_along(x, axis) for axis in axes]
                lengths[-1] = 2 * (lengths[-1] - 1) if real and inverse else lengths[-1]
            else:
                lengths = _given_lengths(fft_length, len(axes))
            kinds = [whole] * (len(axes) - 1) + [half if real else whole]
            for step in list(zip(axes, kinds, lengths, strict=True))[:: 1 if inverse else -1]:
                x = _along(x, *step)
            if norm in (None, "backward"):
                return x
            power = (0.5 if norm == "ortho" else 1) * (1 if inverse else -1)
            scale = real_number(math.prod(lengths), x.dtype.real_dtype) ** power
            return x * elementwise.cast_to(scale, x.dtype)

    return described(transform, f"signal.{name}", f"{what} over any axes, by default all.")


fftnd = _general("fftnd", False, False, "`fft`")
ifftnd = _general("ifftnd", True, False, "`ifft`")
rfftnd = _general("rfftnd", False, True, "`rfft`")
irfftnd = _general("irfftnd", True, True, "`irfft`")


def _shifted(x: Any, axes: Any, direction: int, name: str | None) -> Tensor:
    x = convert(x)
    axes = movement.reshape(list(range(static_rank(x))) if axes is None else axes, [-1])
    lengths = gather.gather(shape_of(x), axes % movement.rank(x), 0)
    return permuting.roll(x, direction * (lengths // 2), axes, name=name)


def fftshift(x: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """Moves frequency zero to the middle of these axes, by default all."""
    return _shifted(x, axes, 1, name)


def ifftshift(x: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """Undoes `fftshift`."""
    return _shifted(x, axes, -1, name)


def _twiddles(length: Any, dtype: dtypes.DType, sign: int) -> Tensor:
    """The phases that shift a spectrum by half a sample."""
    places = real_number(creation.range_(0, length, 1), dtype)
    angles = places * (sign * math.pi / 2) / real_number(length, dtype)
    parts = elementwise.cos(angles), elementwise.sin(angles)
    return elementwise.complex(*parts, Tout=complex_dtype(dtype))


def _cosine_transform(x: Tensor, kind: int, length: Any, orthonormal: bool) -> Tensor:
    count = real_number(length, x.dtype)
    scale, first = elementwise.rsqrt(2 * count), creation.range_(0, length, 1) < 1
    if kind == 1:
        return elementwise.real_part(rfft(movement.concat([x, x[..., -2:0:-1]], -1)))
    if kind == 4:
        y = _cosine_transform(x, 2, 2 * length, False)[..., 1::2]
        return y * scale if orthonormal else y
    if kind == 2:
        spectrum = fitted(rfft(x, [2 * length]), [length]) * _twiddles(length, x.dtype, -1)
        y = 2 * elementwise.real_part(spectrum)
        return y * elementwise.select(first, scale * math.sqrt(0.5), scale) if orthonormal else y
    if orthonormal:
        x *= elementwise.select(first, scale * math.sqrt(2), scale)
    signal = irfft(as_complex(x) * _twiddles(length, x.dtype, 1), [2 * length])
    return 2 * count * fitted(signal, [length])


def dct(
    input: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The cosine transform of type 1 to 4 over the last axis, cut or padded to n values first."""
    if axis != -1:
        raise NotImplementedError(f"A cosine transform over axis {axis} is not implemented.")
    if type not in (1, 2, 3, 4) or norm not in (None, "ortho") or (n is not None and n < 1):
        raise ValueError(
            'A cosine transform has a type from 1 to 4, a norm of None or "ortho" and a positive '
            f"n, but was given {type}, {norm!r} and {n}."
        )
    with name_scope(name or "dct"):
        x = convert(input, hint=dtypes.float32)
        x = x if n is None else fitted(x, [n])
        if type == 1 and (norm or x.shape[-1] in (0, 1)):
            raise ValueError(f"Type 1 needs 2 values and no norm, but has {x.shape} and {norm!r}.")
        return _cosine_transform(x, type, size_along(x, -1), norm == "ortho")


def idct(
    input: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Undoes `dct` of this type: exactly if norm is "ortho", and otherwise up to a factor."""
    return dct(input, {2: 3, 3: 2}.get(type, type), n, axis, norm, name or "idct")
