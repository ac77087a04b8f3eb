"""Hashes, fingerprints and base64."""

from __future__ import annotations

import binascii
import math
import string
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.dtypes import BOOL, NUMBERS, STRING
from headrace.core.errors import InvalidArgumentError
from headrace.core.rows import grouped, lengths_of_all
from headrace.core.spec import UNKNOWN, Array, Dims, Spec
from headrace.ops.text import items, mapped, mapped_once, packed, row_bytes, text_op

_LOW_64 = (1 << 64) - 1
# From this many strings of one length, NumPy hashes them together sooner than Python does singly.
_MANY = 24
_DIGITS = f"{string.ascii_letters}{string.digits}+/".encode()
_TO_WEB = bytes.maketrans(b"+/", b"-_")
_FROM_WEB = bytes.maketrans(b"-_+/", b"+/!!")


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

    def bucket(text: bytes) -> int:
        return (siphash24(text, key=secret).intdigest() & _LOW_64) % num_buckets

    return mapped_once(bucket, x, np.int64)


@text_op("StringToHashBucket(string_tensor: string) -> output: int64")
def string_to_hash_bucket(x: Array, *, num_buckets: int) -> Array:
    """MurmurHash64A of each string, modulo the number of buckets."""
    if x.size < _MANY:
        return _buckets(murmur, x, num_buckets)
    texts, hashes = x.ravel(), np.empty(x.size, np.uint64)
    order, splits = grouped(lengths_of_all(items(x)))
    for places in np.split(order, splits[1:-1]):
        if len(places) < _MANY:
            hashes[places] = mapped(murmur, texts[places], np.uint64)
        else:
            length = len(texts[places[0]])
            words = texts[places].astype(f"S{length // 8 * 8 + 8}").view("<u8")
            hashes[places] = _murmur(words.reshape(len(places), -1).T, length)
    return hashes.reshape(x.shape) % np.uint64(num_buckets)


def murmur(text: bytes) -> int:
    count = len(text) // 8 + 1
    return _murmur(struct.unpack(f"<{count}Q", text.ljust(8 * count, b"\0")), len(text))


def _murmur(words: Any, length: int, multiplier: int = 0xC6A4A7935BD1E995) -> Any:
    """Each word is an integer, or an array of them. The last holds 0 to 7 bytes."""
    state = 0xDECAFCAFFE ^ length * multiplier & _LOW_64
    for word in words[:-1]:
        word = word * multiplier & _LOW_64
        state = (state ^ (word ^ word >> 47) * multiplier) * multiplier & _LOW_64
    if length % 8:
        state = (state ^ words[-1]) * multiplier & _LOW_64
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
        rows = packed(map(fingerprint64, row_bytes(rows)), (len(rows), 1), "<u8")
    return rows.view(np.uint8)


@fingerprint.shape
def _fingerprint_shape(data: Spec, method: Spec) -> Dims:
    method.ranked(0, "Fingerprint's method")
    dims = data.ranked_at_least(1, "Fingerprint's data")
    return UNKNOWN if dims is None else dims[0], 8


@text_op("EncodeBase64(input: string) -> output: string")
def encode_base64(x: Array, *, pad: bool = False) -> Array:
    """Base64 in the alphabet that is safe in URLs."""
    lines = b"".join(map(binascii.b2a_base64, items(x)))
    return packed(lines.translate(_TO_WEB, b"" if pad else b"=").split(b"\n")[:-1], x.shape)


@text_op("DecodeBase64(input: string) -> output: string")
def decode_base64(x: Array) -> Array:
    """Undoes EncodeBase64, whether or not that padded."""
    texts = items(x)
    if (decoded := _from_base64(texts)) is None:
        culprit = next(text for text in texts if _from_base64([text]) is None)
        raise InvalidArgumentError(f"DecodeBase64 needs web-safe base64, not {culprit!r:.200}.")
    return decoded.reshape(x.shape)


def _from_base64(texts: list[bytes]) -> Array | None:
    """None unless all are valid. Python's decoder passes over foreign bytes and spare padding."""
    lines = b"==\n".join([*texts, b""]).translate(_FROM_WEB)
    if (others := len(lines.translate(None, _DIGITS)) - 3 * len(texts)) > 0:
        sizes = lengths_of_all(texts)
        pads = sizes - lengths_of_all([text.rstrip(b"=") for text in texts])
        if pads.sum() < others or np.count_nonzero((pads > 2) | (pads * (sizes % 4))):
            return None
    try:
        return packed(map(binascii.a2b_base64, lines.split(b"\n")[:-1]))
    except binascii.Error:
        return None
