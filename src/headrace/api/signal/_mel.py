"""The mel scale of pitch, and cepstral coefficients on it."""

from __future__ import annotations

from typing import Any

from headrace.api.signal._fourier import dct, real_number
from headrace.api.top.creation import linspace
from headrace.core import dtypes
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.dtypes import as_dtype
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import elementwise
from headrace.ops.sizes import size_along


def _mel(hertz: Tensor) -> Tensor:
    return 1127 * elementwise.log(1 + hertz / 700)


def linear_to_mel_weight_matrix(
    num_mel_bins: Any = 20,
    num_spectrogram_bins: Any = 129,
    sample_rate: Any = 8000,
    lower_edge_hertz: Any = 125.0,
    upper_edge_hertz: Any = 3800.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """The matrix that takes a spectrum's bins to triangular bands, evenly spaced in mels."""
    low, high, dtype = lower_edge_hertz, upper_edge_hertz, as_dtype(dtype)
    if not dtype.is_floating or num_mel_bins < 1 or not 0 <= low < high:
        raise ValueError(
            "A mel matrix needs floats, at least one band and edges that rise from 0 or more, "
            f"but was given {dtype.name}, {num_mel_bins}, {low} and {high}."
        )
    if not is_tensor_like(sample_rate) and high > sample_rate / 2:
        raise ValueError(f"The upper edge {high} is above half the sample rate {sample_rate}.")
    with name_scope(name or "linear_to_mel_weight_matrix"):
        zero, rate, low, high = (real_number(x, dtype) for x in (0, sample_rate, low, high))
        pitches = _mel(linspace(zero, rate / 2, num_spectrogram_bins))[:, None]
        edges = linspace(_mel(low), _mel(high), num_mel_bins + 2)
        start, peak, end = edges[:-2], edges[1:-1], edges[2:]
        rising, falling = (pitches - start) / (peak - start), (end - pitches) / (end - peak)
        return elementwise.maximum(zero, elementwise.minimum(rising, falling))


def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: Any, name: str | None = None) -> Tensor:
    """All cepstral coefficients of the last axis, scaled as in HTK."""
    with name_scope(name or "mfccs_from_log_mel_spectrograms"):
        x = convert(log_mel_spectrograms)
        if x.shape[-1] == 0:
            raise ValueError(f"There are no mel bands in shape {x.shape}.")
        return dct(x) * elementwise.rsqrt(2 * real_number(size_along(x, -1), x.dtype))
