import io

import numpy as np
from scipy.io import wavfile

from headrace.core.errors import InvalidArgumentError
from ops.sample import Sample, integers, normal, positive

BAD = {"raises": InvalidArgumentError}
SUFFIXES = {"": [6], "2D": [3, 5], "3D": [2, 3, 4]}
FORWARD, INVERSE = {"Tcomplex": "complex128", "sweep": False}, {"Treal": "float64", "sweep": False}
ROUNDED = {"smooth": False, "num_bits": 4}
RANGE, RANGES = {"min": -0.63, "max": 1.1}, {"min": [-0.63, 0.2, -2], "max": [1.1, 0.9, -0.5]}


def spectrum(*shape: int) -> np.ndarray:
    return normal(*shape, dtype=np.complex128)


def signal(*shape: int) -> np.ndarray:
    return normal(*shape, dtype=np.float64)


wavfile.write(buffer := io.BytesIO(), 8000, integers(6, 2, low=-32768, high=32768, dtype=np.int16))
WAV = buffer.getvalue()

SAMPLES = (
    *(
        Sample(f"{kind}{suffix}", input=spectrum(2, *lengths))
        for kind in ("FFT", "IFFT")
        for suffix, lengths in SUFFIXES.items()
    ),
    Sample("FFT", input=spectrum(0, 4), about="empty"),
    Sample("FFT2D", input=spectrum(4), **BAD),
    *(
        Sample(f"RFFT{suffix}", input=signal(2, *lengths), fft_length=lengths, **FORWARD)
        for suffix, lengths in SUFFIXES.items()
    ),
    *(
        Sample(
            f"IRFFT{suffix}",
            input=spectrum(2, *lengths[:-1], lengths[-1] // 2 + 1),
            fft_length=lengths,
            **INVERSE,
        )
        for suffix, lengths in SUFFIXES.items()
    ),
    Sample(
        "RFFT",
        input=signal(7),
        fft_length=[5],
        **FORWARD,
        unlike_tensorflow_gradient="it is not padded",
    ),
    Sample("RFFT", input=normal(3), fft_length=[5], **BAD),
    Sample(
        "IRFFT", input=spectrum(6), fft_length=[5], **INVERSE, unlike_tensorflow_gradient="it fails"
    ),
    Sample("DecodeWav", contents=WAV),
    Sample("DecodeWav", contents=WAV, desired_channels=3, desired_samples=9),
    Sample("DecodeWav", contents=WAV, desired_channels=1, desired_samples=2),
    Sample("DecodeWav", contents=WAV[:-6], **BAD),
    Sample("DecodeWav", contents=b"RIFFnonsense", **BAD),
    Sample("EncodeWav", audio=normal(7, 2), sample_rate=16000),
    Sample("AudioSpectrogram", input=normal(40, 2), window_size=12, stride=5),
    Sample(
        "AudioSpectrogram", input=normal(40, 1), window_size=8, stride=11, magnitude_squared=True
    ),
    Sample("AudioSpectrogram", input=normal(4, 1), window_size=8, stride=1, about="too short"),
    Sample("AudioSpectrogram", input=normal(3000, 2), window_size=1100, stride=300, about="blocks"),
    Sample("Mfcc", spectrogram=positive(1, 3, 257), sample_rate=16000),
    Sample(
        "Mfcc",
        spectrogram=positive(2, 1, 33),
        sample_rate=8000,
        upper_frequency_limit=3000.0,
        lower_frequency_limit=300.0,
        filterbank_channel_count=8,
        dct_coefficient_count=5,
    ),
    Sample("FakeQuantWithMinMaxArgs", inputs=normal(4, 3), **RANGE, **ROUNDED),
    Sample("FakeQuantWithMinMaxArgs", inputs=normal(3), min=1.0, max=0.0, **BAD),
    Sample("FakeQuantWithMinMaxVars", inputs=normal(4, 3), **RANGE, **ROUNDED, narrow_range=True),
    Sample(
        "FakeQuantWithMinMaxVars", inputs=normal(3), min=0.0, max=0.0, **ROUNDED, about="no range"
    ),
    Sample("FakeQuantWithMinMaxVars", inputs=normal(3), **RANGE, num_bits=1, **BAD),
    Sample("FakeQuantWithMinMaxVarsPerChannel", inputs=normal(4, 3), **RANGES, **ROUNDED),
    Sample("FakeQuantWithMinMaxVarsPerChannel", inputs=normal(4, 2), **RANGES, **BAD),
    *(
        Sample(
            f"FakeQuantWithMinMax{kind}Gradient",
            gradients=normal(4, 3),
            inputs=normal(4, 3),
            **limits,
            unlike_tensorflow_gradient="it has none",
            **ROUNDED,
        )
        for kind, limits in (("Args", RANGE), ("Vars", RANGE), ("VarsPerChannel", RANGES))
    ),
)
