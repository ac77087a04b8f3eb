"""Cutting signals into overlapping frames, transforming those, and joining them again."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from headrace.api.signal._fourier import dct, irfft, real_number, rfft
from headrace.api.signal._windows import hann_window, vorbis_window
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import creation, elementwise, gather, movement, padding, reductions, slicing
from headrace.ops.arguments import spliced
from headrace.ops.fourier import fitted
from headrace.ops.sizes import shape_of, size_along

Window = Callable[..., Tensor]


def _length(value: Any, what: str) -> Any:
    """A positive count: an int where it is static, and otherwise an int32 scalar."""
    tensor = convert(value, hint=dtypes.int32)
    if not tensor.dtype.is_integer or tensor.shape.rank not in (0, None):
        raise ValueError(f"{what} must be an integer scalar, not {value!r}.")
    if (ints := tensor.settled_spec.ints()) is None:
        return elementwise.cast_to(tensor, dtypes.int32)
    if ints[0] < 1:
        raise ValueError(f"{what} must be positive, not {ints[0]}.")
    return ints[0]


def _regrouped(x: Tensor, count: int, *lengths: Any) -> Tensor:
    """Reshapes the last `count` axes."""
    return movement.reshape(x, movement.concat([shape_of(x)[:-count], list(lengths)], 0))


def frame(
    signal: Any,
    frame_length: Any,
    frame_step: Any,
    pad_end: bool = False,
    pad_value: Any = 0,
    axis: Any = -1,
    name: str | None = None,
) -> Tensor:
    """Replaces an axis by two: frames that start `frame_step` apart, and the values in each.

    With `pad_end`, frames that reach past the end are filled up rather than dropped.
    """
    with name_scope(name or "frame"):
        signal, axis = convert(signal), convert(axis)
        signal.shape.with_rank_at_least(1)
        length, step = _length(frame_length, "frame_length"), _length(frame_step, "frame_step")
        size = size_along(signal, axis)
        count = -(-size // step) if pad_end else elementwise.maximum((size - length) // step + 1, 0)
        if pad_end:
            rank = movement.rank(signal)
            extra = elementwise.maximum((count - 1) * step + length - size, 0)
            after = elementwise.select(
                elementwise.equal(creation.range_(0, rank, 1), axis % rank), extra, 0
            )
            dims = signal.shape
            signal = padding.pad_v2(signal, after[:, None] * [0, 1], pad_value)
            if dims.rank is not None and (axes := axis.settled_spec.ints()):
                signal.set_shape(spliced(dims.as_list(), axes[0] % dims.rank, None))
        places = creation.range_(0, count, 1)[:, None] * step + creation.range_(0, length, 1)
        return gather.gather(signal, places, axis)


def overlap_and_add(signal: Any, frame_step: Any, name: str | None = None) -> Tensor:
    """Joins the last two axes by adding up frames that start `frame_step` apart."""
    with name_scope(name or "overlap_and_add"):
        frames, step = convert(signal), _length(frame_step, "frame_step")
        frames.shape.with_rank_at_least(2)
        count, length = size_along(frames, -2), size_along(frames, -1)
        pieces, total = -(-length // step), (count - 1) * step + length
        # Row k gets piece k of every frame. Reading the padded rows a step shorter delays each by
        # a step more than the one before.
        grid = _regrouped(fitted(frames, [count + pieces, pieces * step]), 1, pieces, step)
        rank = movement.rank(grid)
        order = movement.concat([creation.range_(0, rank - 3, 1), rank - [2, 3, 1]], 0)
        flat = _regrouped(movement.transpose(grid, order), 3, pieces * (count + pieces) * step)
        row = (count + pieces - 1) * step
        delayed = _regrouped(fitted(flat, [pieces * row]), 1, pieces, row)
        return fitted(reductions.sum(delayed, -2), [total])


def _fft_length(given: Any, frame_length: Any) -> Any:
    """By default, the first power of two that holds a frame."""
    if given is not None:
        return _length(given, "fft_length")
    if not isinstance(frame_length, Tensor):
        return 1 << (frame_length - 1).bit_length()
    powers = convert([1 << bits for bits in range(31)])
    return reductions.min(elementwise.select(powers >= frame_length, powers, dtypes.int32.max), 0)


def _windowed(frames: Tensor, window_fn: Window | None, length: Any) -> Tensor:
    return frames if window_fn is None else frames * window_fn(length, dtype=frames.dtype)


def stft(
    signals: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Window | None = hann_window,
    pad_end: bool = False,
    name: str | None = None,
) -> Tensor:
    """The spectra of windowed frames of the last axis, with axes (..., frame, frequency)."""
    with name_scope(name or "stft"):
        length = _length(frame_length, "frame_length")
        frames = _windowed(frame(signals, length, frame_step, pad_end), window_fn, length)
        return rfft(frames, [_fft_length(fft_length, length)])


def inverse_stft(
    stfts: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Window | None = hann_window,
    name: str | None = None,
) -> Tensor:
    """The signals with these spectra. For an exact inverse, use `inverse_stft_window_fn`."""
    with name_scope(name or "inverse_stft"):
        length = _length(frame_length, "frame_length")
        frames = fitted(irfft(stfts, [_fft_length(fft_length, length)]), [length])
        return overlap_and_add(_windowed(frames, window_fn, length), frame_step)


def inverse_stft_window_fn(
    frame_step: Any, forward_window_fn: Window = hann_window, name: str | None = None
) -> Window:
    """The window function with which `inverse_stft` undoes `stft`, away from the ends."""

    def window_fn(frame_length: Any, dtype: Any) -> Tensor:
        with name_scope(name or "inverse_stft_window_fn"):
            length, step = _length(frame_length, "frame_length"), _length(frame_step, "frame_step")
            window = convert(forward_window_fn(length, dtype=dtype))
            energy = reductions.sum(frame(window * window, step, step, pad_end=True), 0)
            return window / gather.gather(energy, creation.range_(0, length, 1) % step, 0)

    return window_fn


def _lapped(frames: Tensor, window_fn: Window | None, length: Any) -> Tensor:
    return frames * math.sqrt(0.5) if window_fn is None else _windowed(frames, window_fn, length)


def mdct(
    signals: Any,
    frame_length: Any,
    window_fn: Window | None = vorbis_window,
    pad_end: bool = False,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The modified cosine transforms of frames that overlap by half."""
    with name_scope(name or "mdct"):
        length = _length(frame_length, "frame_length")
        if not isinstance(length, Tensor) and length % 4:
            raise ValueError(f"mdct needs a frame_length that is a multiple of 4, not {length}.")
        frames = _lapped(frame(signals, length, length // 2, pad_end), window_fn, length)
        a, b, c, d = slicing.split(-1, frames, num_split=4)
        return dct(movement.concat([-c[..., ::-1] - d, a - b[..., ::-1]], -1), 4, norm=norm)


def inverse_mdct(
    mdcts: Any,
    window_fn: Window | None = vorbis_window,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Undoes `mdct`, except in the first and last half frame."""
    with name_scope(name or "inverse_mdct"):
        folded = dct(mdcts, 4, norm=norm)
        step = size_along(folded, -1)
        if norm is None:
            folded /= real_number(2 * step, folded.dtype)
        a, b = slicing.split(-1, folded, num_split=2)
        frames = movement.concat([b, -b[..., ::-1], -a[..., ::-1], -a], -1)
        return overlap_and_add(_lapped(frames, window_fn, 2 * step), step)
