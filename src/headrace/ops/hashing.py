"""Hashes, fingerprints and base64."""

from __future__ import annotations

import binascii
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.dtypes import BOOL, NUMBERS, STRING
from headrace.core.errors import InvalidArgumentError
from headrace.core.spec import UNKNOWN, Array, Dims, Spec
from headrace.ops.text import mapped, packed, text_op

_LOW_64 = (1 << 64) - 1
_TO_WEB, _FROM_WEB = bytes.maketrans(b"+/", b"-_"), bytes.maketrans(b"-_", b"+/")


def _buckets(hash_: Callable[[bytes], int], x: Array, count: int) -> Array:
    return mapped(hash_, x, np.uint64) % np.uint64(count)


@text_op("StringToHashBucketFast(input: string) -> output: int64")
def string_to_hash_bucket_fast(x: Array, *, num_buckets: int) -> Array:
    """FarmHash's Fingerprint64 of each string, modulo the number of buckets."""
    import farmhash

    return _buckets(farmhash.fingerprint64, x, num_buckets)


@text_op("StringToHashBucketStrong(input: string) -> output: int64")
def string_to_hash_bucket_strong(x: Array, *, num_buckets: int, key: tuple[int, ...]) -> Array:
    """SipHash-2-4 of each string under a key of two words, modulo the number of buckets."""
    from siphash24 import siphash24

    if len(key) != 2:
        raise InvalidArgumentError(f"StringToHashBucketStrong needs a key of 2 words, not {key}.")
    secret = b"".join((word & _LOW_64).to_bytes(8, "little") for word in key)
    return _buckets(lambda text: siphash24(text, key=secret).intdigest() & _LOW_64, x, num_buckets)


@text_op("StringToHashBucket(string_tensor: string) -> output: int64")
def string_to_hash_bucket(x: Array, *, num_buckets: int) -> Array:
    """MurmurHash64A of each string, modulo the number of buckets."""
    return _buckets(murmur, x, num_buckets)


def murmur(text: bytes, seed: int = 0xDECAFCAFFE, multiplier: int = 0xC6A4A7935BD1E995) -> int:
    state = seed ^ len(text) * multiplier & _LOW_64
    for start in range(0, len(text), 8):
        word = int.from_bytes(text[start : start + 8], "little")
        if start + 8 <= len(text):
            word = word * multiplier & _LOW_64
            word = (word ^ word >> 47) * multiplier
        state = (state ^ word) * multiplier & _LOW_64
    state = (state ^ state >> 47) * multiplier & _LOW_64
    return state ^ state >> 47


@string_to_hash_bucket.shape
@string_to_hash_bucket_fast.shape
@string_to_hash_bucket_strong.shape
def _bucket_shape(x: Spec, *, num_buckets: int, **_: Any) -> Dims | None:
    if num_buckets < 1:
        raise InvalidArgumentError(f"Hashing needs 1 bucket or more, but was given {num_buckets}.")
    return x.dims


@text_op("Fingerprint(data: T, method: string) -> fingerprint: uint8", T=NUMBERS | BOOL | STRING)
def fingerprint(data: Array, method: Array) -> Array:
    """Eight bytes for each row: the Fingerprint64 of its bytes, or of its strings' fingerprints."""
    from farmhash import fingerprint64

    if method.item() != b"farmhash64":
        raise InvalidArgumentError(f"Fingerprint's method is farmhash64, not {method.item()!r}.")
    rows = data.reshape(len(data), math.prod(data.shape[1:]))
    if data.dtype == object:
        rows = mapped(fingerprint64, rows, "<u8")
    if data.dtype != object or rows.shape[1] != 1:
        rows = packed((fingerprint64(row.tobytes()) for row in rows), (len(rows), 1), "<u8")
    return rows.view(np.uint8)


@fingerprint.shape
def _fingerprint_shape(data: Spec, method: Spec) -> Dims:
    method.ranked(0, "Fingerprint's method")
    dims = data.ranked_at_least(1, "Fingerprint's data")
    return UNKNOWN if dims is None else dims[0], 8


@text_op("EncodeBase64(input: string) -> output: string")
def encode_base64(x: Array, *, pad: bool = False) -> Array:
    """Base64 in the alphabet that is safe in URLs."""
    dropped = b"\n" if pad else b"\n="
    return mapped(lambda text: binascii.b2a_base64(text).translate(_TO_WEB, dropped), x)


@text_op("DecodeBase64(input: string) -> output: string")
def decode_base64(x: Array) -> Array:
    """Undoes EncodeBase64, whether or not that padded."""
    valid = re.compile(rb"(?:[\w-]{4})*+(?:[\w-]{2}(?:==)?|[\w-]{3}=?)?").fullmatch

    def decode(text: bytes) -> bytes:
        if not valid(text):
            raise InvalidArgumentError(f"DecodeBase64 needs web-safe base64, not {text!r:.200}.")
        return binascii.a2b_base64(text.translate(_FROM_WEB) + b"==")

    return mapped(decode, x)
