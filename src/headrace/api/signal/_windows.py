"""Windows that taper a frame toward its ends."""

from __future__ import annotations

import math
from typing import Any

from headrace.api.signal._fourier import real_number
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.dtypes import as_dtype
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import creation, cumulative, elementwise, movement, special


def _places(window_length: Any, dtype: Any) -> tuple[Tensor, Tensor]:
    """Each position in the window, and its length, as floats."""
    if not (dtype := as_dtype(dtype)).is_floating:
        raise ValueError(f"A window holds floats, not {dtype.name}.")
    length = convert(window_length, dtypes.int32)
    length.shape.assert_has_rank(0)
    return real_number(creation.range_(0, length, 1), dtype), real_number(length, dtype)


def _raised_cosine(window_length: Any, periodic: Any, dtype: Any, level: float) -> Tensor:
    places, length = _places(window_length, dtype)
    # As in TensorFlow, a window of odd length is symmetric even when it is called periodic.
    period = length - 1 + elementwise.cast_to(convert(periodic), length.dtype) * (1 - length % 2)
    window = level - (1 - level) * elementwise.cos(2 * math.pi * places / period)
    return elementwise.select(length > 1, window, 1)


def hann_window(
    window_length: Any, periodic: Any = True, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """A raised cosine that falls to 0. A periodic one suits spectra, a symmetric one filters."""
    with name_scope(name or "hann_window"):
        return _raised_cosine(window_length, periodic, dtype, 0.5)


def hamming_window(
    window_length: Any, periodic: Any = True, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """A raised cosine that falls to 0.08."""
    with name_scope(name or "hamming_window"):
        return _raised_cosine(window_length, periodic, dtype, 0.54)


def kaiser_window(
    window_length: Any, beta: Any = 12.0, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """Kaiser's window, which narrows as beta grows."""
    with name_scope(name or "kaiser_window"):
        places, length = _places(window_length, dtype)
        beta, middle = real_number(beta, length.dtype), (length - 1) / 2
        offsets = elementwise.div_no_nan(places - middle, middle)
        x = beta * elementwise.sqrt(elementwise.maximum(1 - offsets * offsets, 0))
        return special.bessel_i0e(x) / special.bessel_i0e(beta) * elementwise.exp(x - beta)


def kaiser_bessel_derived_window(
    window_length: Any, beta: Any = 12.0, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """A window of even length from the running sum of Kaiser's, with which `mdct` is invertible."""
    with name_scope(name or "kaiser_bessel_derived_window"):
        sums = cumulative.cumsum(kaiser_window(window_length // 2 + 1, beta, dtype), 0)
        half = elementwise.sqrt(sums[:-1] / sums[-1])
        return movement.concat([half, half[::-1]], 0)


def vorbis_window(
    window_length: Any, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """The sine of a squared sine, with which `mdct` is invertible."""
    with name_scope(name or "vorbis_window"):
        places, length = _places(window_length, dtype)
        return elementwise.sin(
            math.pi / 2 * elementwise.sin(math.pi / length * (places + 0.5)) ** 2
        )
