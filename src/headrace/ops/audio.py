"""WAV files, and the spectral features that speech models compute inside their graphs."""

from __future__ import annotations

import io
import struct
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from headrace.core.errors import InvalidArgumentError
from headrace.core.op import host_op
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, larger
from headrace.core.tensor import boxed

_FULL_SCALE = 1 << 15
_QUIETEST = 1e-12
_SAMPLES_AT_ONCE = 1 << 13


@host_op("DecodeWav(contents: string) -> audio: float32, sample_rate: int32")
def decode_wav(
    contents: Array, *, desired_channels: int = -1, desired_samples: int = -1
) -> tuple[Array, int]:
    """16-bit samples as floats in [-1, 1). Silence and the last channel make up what is lacking."""
    import wave

    try:
        with wave.open(io.BytesIO(contents.item())) as file:
            channels, width, rate, count, *_ = file.getparams()
            data = file.readframes(count)
    except (wave.Error, EOFError, RuntimeError, struct.error) as error:
        raise InvalidArgumentError(f"DecodeWav cannot read this as a WAV file: {error!r}") from None
    if width != 2:
        raise InvalidArgumentError(f"DecodeWav reads 16-bit samples, but these have {8 * width}.")
    if len(data) < count * channels * width:
        raise InvalidArgumentError(f"DecodeWav's file ends before its {count} samples do.")
    audio = np.frombuffer(data, np.int16).reshape(count, channels) / np.float32(_FULL_SCALE)
    if desired_channels not in (-1, channels):
        audio = audio.take(np.arange(desired_channels), 1, mode="clip")
    if desired_samples not in (-1, count):
        audio = np.pad(audio[:desired_samples], [(0, max(desired_samples - count, 0)), (0, 0)])
    return audio, rate


@decode_wav.shape
def _decode_wav_shape(contents: Spec, **desired: int) -> tuple[Dims, Dims]:
    contents.ranked(0, "DecodeWav's contents")
    if min(desired.values()) < -1:
        raise InvalidArgumentError(f"DecodeWav needs sizes of 0 or more, or -1, but has {desired}.")
    sizes = desired["desired_samples"], desired["desired_channels"]
    return tuple(UNKNOWN if size < 0 else size for size in sizes), ()


@host_op("EncodeWav(audio: float32, sample_rate: int32) -> contents: string")
def encode_wav(audio: Array, sample_rate: Array) -> Array:
    """A file of 16-bit samples. Values outside [-1, 1] are clipped."""
    import wave

    scaled = audio.astype(np.float64) * _FULL_SCALE
    samples = np.trunc(scaled + np.copysign(0.5, scaled)).clip(-_FULL_SCALE, _FULL_SCALE - 1)
    if not 0 < audio.shape[1] < _FULL_SCALE or not 0 < int(sample_rate) * audio.shape[1] < 2**31:
        raise ValueError(f"A file cannot hold shape {audio.shape} at a rate of {sample_rate}.")
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((audio.shape[1], 2, int(sample_rate), len(audio), "NONE", ""))
        file.writeframes(samples.astype(np.int16).tobytes())
    return boxed(buffer.getvalue())


@encode_wav.without_gradient().shape
def _encode_wav_shape(audio: Spec, sample_rate: Spec) -> Dims:
    audio.ranked(2, "EncodeWav's audio")
    return sample_rate.ranked(0, "EncodeWav's sample_rate")


def enclosing_power_of_two(length: int) -> int:
    return 1 << (length - 1).bit_length()


@host_op("AudioSpectrogram(input: float32) -> spectrogram: float32")
def audio_spectrogram(
    audio: Array, *, window_size: int, stride: int, magnitude_squared: bool = False
) -> Array:
    """For each channel, the magnitudes in the spectra of frames under a Hann window."""
    length = enclosing_power_of_two(window_size)
    count, (sample, channel) = max((len(audio) - window_size) // stride + 1, 0), audio.strides
    steps = channel, stride * sample, sample
    frames = as_strided(audio, (audio.shape[1], count, window_size), steps)
    result = np.empty((len(frames), count, length // 2 + 1), np.float32)
    # A few frames at a time, since faulting in large temporaries costs more than the transform.
    step = max(_SAMPLES_AT_ONCE // length, 2)
    padded = np.zeros((len(frames), min(step, count), length))
    for start in range(0, count, step):
        some = frames[:, start : start + step]
        np.multiply(some, _hann(window_size), out=padded[:, : some.shape[1], :window_size])
        squares = np.square(np.fft.rfft(padded[:, : some.shape[1]]).view(np.float64))
        power = squares[..., ::2] + squares[..., 1::2]
        result[:, start : start + step] = power if magnitude_squared else np.sqrt(power)
    return result


@lru_cache(maxsize=8)
def _hann(size: int) -> Array:
    return np.hanning(size + 1)[:-1]


@audio_spectrogram.shape
def _spectrogram_shape(audio: Spec, *, window_size: int, stride: int, **_: bool) -> Dims:
    if window_size < 2 or stride < 1:
        raise InvalidArgumentError(
            "AudioSpectrogram needs a window_size of 2 or more and a positive stride, "
            f"not {window_size} and {stride}."
        )
    samples, channels = audio.ranked(2, "AudioSpectrogram's input")
    frames = larger((samples - window_size) // stride + 1, 0)
    return channels, frames, enclosing_power_of_two(window_size) // 2 + 1


@host_op("Mfcc(spectrogram: float32, sample_rate: int32) -> output: float32")
def mfcc(
    power: Array,
    sample_rate: Array,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Array:
    """Mel-frequency cepstral coefficients, from squared magnitudes."""
    if sample_rate < 1 or power.shape[-1] < 2:
        raise ValueError(f"There is no spectrum of shape {power.shape} at a rate of {sample_rate}.")
    limits, bands = (lower_frequency_limit, upper_frequency_limit), filterbank_channel_count
    bins, weights, starts, cosines = _mfcc_tables(power.shape[-1], int(sample_rate), *limits, bands)
    energies = np.add.reduceat(np.sqrt(power).take(bins, -1) * weights, starts, -1)
    logs = np.log(np.maximum(energies, _QUIETEST))
    # This product is too small for BLAS, whose threads would then spin against the compiler's.
    return np.einsum("...i,ji", logs, cosines[:dct_coefficient_count])


@lru_cache(maxsize=8)
def _mfcc_tables(bins: int, rate: int, low: float, high: float, bands: int) -> tuple[Array, ...]:
    """The bands' bins and weights end to end, where each band starts, and the cosine transform."""

    def mel(hertz: Any) -> Any:
        return 1127 * np.log1p(hertz / 700)

    spacing, steps = rate / 2 / (bins - 1), np.arange(bands)
    edges, width = np.linspace(mel(low), mel(high), bands + 2, retstep=True)
    weights = np.maximum(1 - abs(mel(np.arange(bins) * spacing) - edges[1:-1, None]) / width, 0)
    weights[:, : int(1.5 + low / spacing)] = 0
    # Each band keeps its heaviest bin, even if that weighs nothing, so that none is empty.
    rows, used = np.nonzero((weights > 0) | (np.arange(bins) == weights.argmax(1)[:, None]))
    cosines = np.cos(np.pi / bands * np.outer(steps, steps + 0.5)) * np.sqrt(2 / bands)
    return used, weights[rows, used], np.searchsorted(rows, steps), cosines


@mfcc.shape
def _mfcc_shape(power: Spec, sample_rate: Spec, **attrs: Any) -> Dims:
    sample_rate.ranked(0, "Mfcc's sample_rate")
    count = attrs["dct_coefficient_count"]
    if not (
        0 < count <= attrs["filterbank_channel_count"]
        and 0 <= attrs["lower_frequency_limit"] < attrs["upper_frequency_limit"]
    ):
        raise InvalidArgumentError(
            f"Mfcc needs rising frequency limits and no more coefficients than channels: {attrs}."
        )
    return *power.ranked(3, "Mfcc's spectrogram")[:2], count
