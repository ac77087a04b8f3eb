"""Small conversions that code written for several versions of TensorFlow leans on."""

from __future__ import annotations

import codecs
import numbers
import os
from typing import Any

import numpy as np

from headrace.core.shapes import Dimension, TensorShape

bytes_or_text_types = (bytes, str)
integral_types = (numbers.Integral, np.integer)
real_types = (numbers.Real, np.integer, np.floating)
complex_types = (numbers.Complex, np.number)


def as_bytes(bytes_or_text: Any, encoding: str = "utf-8") -> bytes:
    """Bytes as they are, and text encoded."""
    codecs.lookup(encoding)
    if isinstance(bytes_or_text, bytes | bytearray):
        return bytes(bytes_or_text)
    return as_text(bytes_or_text).encode(encoding)


def as_text(bytes_or_text: Any, encoding: str = "utf-8") -> str:
    """Text as it is, and bytes decoded."""
    codecs.lookup(encoding)
    if not isinstance(bytes_or_text, bytes_or_text_types):
        raise TypeError(f"Bytes or text are needed, not {bytes_or_text!r:.80}.")
    return as_str_any(bytes_or_text, encoding)


as_str = as_text


def as_str_any(value: Any, encoding: str = "utf-8") -> str:
    """Bytes decoded, and anything else as `str` gives it."""
    return value.decode(encoding) if isinstance(value, bytes) else str(value)


def path_to_str(path: Any) -> Any:
    """A path object as text, and anything else as it is."""
    return as_str_any(os.fspath(path)) if isinstance(path, os.PathLike) else path


def dimension_value(dimension: Any) -> int | None:
    """A size as an integer or None, whether or not it is wrapped in a Dimension."""
    return dimension.value if isinstance(dimension, Dimension) else dimension


def dimension_at_index(shape: TensorShape, index: int) -> Dimension:
    """One size of a shape as a Dimension, which is unknown if the rank is."""
    return Dimension(shape[index])
