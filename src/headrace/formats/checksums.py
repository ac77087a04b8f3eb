"""The masked CRC-32C that guards records, tables and tensor bundles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import google_crc32c
import numpy as np
import numpy.typing as npt

_MASK_DELTA = 0xA282EAD8


def crc32c(data: Any, start: int = 0) -> int:
    """The CRC-32C of any contiguous buffer, continuing from the CRC `start` of what came before."""
    return google_crc32c.extend(start, data)


def mask(crc: Any) -> Any:
    """The stored form of one CRC or an array, which stays strong over data that holds CRCs."""
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def masked_crc32c(data: Any) -> int:
    return mask(google_crc32c.value(data))


def masked_crc32c_of_each(chunks: Sequence[bytes]) -> npt.NDArray[np.uint32]:
    return mask(np.fromiter(map(google_crc32c.value, chunks), np.uint32, len(chunks)))
