"""tf.audio: WAV files of 16-bit samples."""

from __future__ import annotations

from collections import namedtuple
from typing import Any

from headrace.core.tensor import Tensor
from headrace.ops import audio as _ops

__all__ = ["decode_wav", "encode_wav"]

DecodeWav = namedtuple("DecodeWav", "audio sample_rate")


def decode_wav(
    contents: Any, desired_channels: int = -1, desired_samples: int = -1, name: str | None = None
) -> DecodeWav:
    """Floats from -1 to 1 with axes (sample, channel), cut or padded to size, and their rate."""
    sizes = {"desired_channels": desired_channels, "desired_samples": desired_samples}
    attrs: Any = {key: int(size) for key, size in sizes.items() if size is not None}
    return DecodeWav(*_ops.decode_wav(contents, name=name, **attrs))


def encode_wav(audio: Any, sample_rate: Any, name: str | None = None) -> Tensor:
    """A file of floats from -1 to 1 with axes (sample, channel)."""
    return _ops.encode_wav(audio, sample_rate, name=name)
