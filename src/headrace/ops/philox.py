"""The Philox 4x32-10 generator (Salmon and others, 2011), and TensorFlow's ways of reading it.

A key and a 128-bit counter give a block of four 32-bit words. Each distribution is written once
over a `Source` of words, which works in NumPy for eager kernels and in elementwise ops for compiled
code. This module defines no op.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.registry import OPS
from headrace.core.spec import Array
from headrace.core.tensor import Tensor

LOW = 0xFFFFFFFF
# The key under which a stateless op's seed is scrambled.
SEED_KEY = 0x02461E293EC8F720
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_FRACTION_BITS = {dtypes.bfloat16: 7, dtypes.float16: 10, dtypes.float32: 23, dtypes.float64: 52}
# Python's integers beat NumPy's arrays up to this many blocks.
_FEW = 8
# With this many blocks at a time, the temporaries of a round stay in the cache.
_CHUNK = 1 << 13


def block(
    key: Any, low: Any, high: Any, shift: Callable[[Any, int], Any] = operator.rshift
) -> list[Any]:
    """The four words for the counter (low, high). All are ints, or uint64 arrays or tensors.

    Vector units multiply the low halves of 64-bit lanes in one step, so that is where words are
    kept, and their high halves are cleared only where it matters.
    """
    k0, k1 = key & LOW, shift(key, 32)
    a, b, c, d = low, shift(low, 32), high, shift(high, 32)
    for _ in range(10):
        first, second = (a & LOW) * _MULTIPLIERS[0], (c & LOW) * _MULTIPLIERS[1]
        a, b, c, d = shift(second, 32) ^ b ^ k0, second, shift(first, 32) ^ d ^ k1, first
        k0, k1 = k0 + _KEY_STEPS[0], k1 + _KEY_STEPS[1]
    return [word & LOW for word in (a, b, c, d)]


class Position(NamedTuple):
    """A place in one of Philox's sequences."""

    key: int
    counter: int

    @staticmethod
    def of(key: Array, counter: Array) -> Position:
        low, high = counter.tolist()[:2]
        return Position(key.item(), high << 64 | low)

    @staticmethod
    def scrambled(seed: Array) -> Position:
        """Where the stateless ops start. Seeds that differ little give unrelated places."""
        a, b, c, d = block(SEED_KEY, *(part % 2**64 for part in seed.tolist()))
        return Position(b << 32 | a, (d << 32 | c) << 64)

    def halves(self, ahead: int = 0) -> tuple[int, int]:
        """The low and high 64 bits of the counter, so many blocks on."""
        return divmod((self.counter + ahead) % 2**128, 2**64)[::-1]

    def blocks(self, offsets: Array) -> Array:
        """A row of four words for each block that lies so many on. The offsets are uint64."""
        if len(offsets) <= _FEW:
            rows = [block(self.key, *self.halves(ahead)) for ahead in offsets.tolist()]
            return np.array(rows, np.uint32).reshape(-1, 4)
        words = np.empty((len(offsets), 4), np.uint32)
        low, high = map(np.uint64, self.halves())
        for start in range(0, len(offsets), _CHUNK):
            lows = low + offsets[start : start + _CHUNK]
            words[start : start + _CHUNK].T[...] = block(self.key, lows, high + (lows < low))
        return words

    def words(self, count: int) -> Array:
        return self.blocks(np.arange((count + 3) // 4, dtype=np.uint64)).ravel()[:count]

    def generator(self) -> np.random.Generator:
        """For the distributions that need not match TensorFlow's values."""
        return np.random.default_rng([self.key, *self.halves()])


class Source(Protocol):
    """The words from which a flat sequence of elements is made, and the arithmetic to do so."""

    def words(self, each: int, shared_by: int = 1) -> Sequence[Any]:
        """`each` vectors of uint32, of which every element makes `shared_by` results."""

    def interleave(self, even: Any, odd: Any) -> Any:
        """One vector of the two results that shared words."""

    def cast(self, x: Any, dtype: DType) -> Any: ...

    def apply(self, op_name: str, *operands: Any) -> Any:
        """Does what an elementwise op does."""


class ArraySource:
    """Hands out an array of words in order."""

    def __init__(self, supply: Callable[[int], Array], count: int) -> None:
        self.supply, self.count = supply, count

    def words(self, each: int, shared_by: int = 1) -> Sequence[Array]:
        return list(self.supply(-(-self.count // shared_by) * each).reshape(-1, each).T)

    def interleave(self, even: Array, odd: Array) -> Array:
        return np.stack([even, odd], 1).ravel()[: self.count]

    def cast(self, x: Array, dtype: DType) -> Array:
        return x.astype(dtype.numpy)

    def apply(self, op_name: str, *operands: Any) -> Array:
        return getattr(np, op_name.lower())(*operands)


class TensorSource:
    """Lets each element compute its own block, so that the whole draw fuses into its consumer."""

    def __init__(self, key: Tensor, low: Tensor, high: Tensor, count: Tensor) -> None:
        self.key, self.low, self.high = key, low, high
        self.number = self.cast(OPS["Range"](0, count, 1), dtypes.uint64)

    def words(self, each: int, shared_by: int = 1) -> Sequence[Tensor]:
        shift = OPS["RightShift"]
        first = shift(self.number, shared_by - 1) * each
        lows = self.low + shift(first, 2)
        words = block(self.key, lows, self.high + self.cast(lows < self.low, dtypes.uint64), shift)
        while len(words) > each:
            half = len(words) // 2
            later = OPS["NotEqual"](first & half, 0)
            words = [OPS["SelectV2"](later, words[half + n], words[n]) for n in range(half)]
        return [self.cast(word, dtypes.uint32) for word in words]

    def interleave(self, even: Tensor, odd: Tensor) -> Tensor:
        return OPS["SelectV2"](OPS["Equal"](self.number & 1, 0), even, odd)

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        return x if x.dtype is dtype else OPS["Cast"](x, DstT=dtype)

    def apply(self, op_name: str, *operands: Any) -> Tensor:
        return OPS[op_name](*operands)


def _word_count(dtype: DType) -> int:
    return 2 if dtype.size == 8 else 1


def _fraction(source: Source, words: Sequence[Any], dtype: DType) -> Any:
    """A number in [0, 1), from as many of the last bits as a fraction of this dtype has."""
    bits = _FRACTION_BITS[dtype]
    if dtype is dtypes.float64:
        high, low = source.cast(words[0] & (2**20 - 1), dtype), source.cast(words[1], dtype)
        return (high * 2.0**32 + low) * 2.0**-bits
    # Processors convert signed integers in one step, and unsigned ones in several.
    whole = source.cast(words[0] & (2**bits - 1), dtypes.int32)
    return source.cast(source.cast(whole, dtypes.float32) * 2.0**-bits, dtype)


def uniform(source: Source, dtype: DType) -> Any:
    return _fraction(source, source.words(_word_count(dtype)), dtype)


def normal(source: Source, dtype: DType) -> Any:
    """By the method of Box and Muller."""
    wide, count = dtypes.float32 if dtype in dtypes.HALVES else dtype, _word_count(dtype)
    words, apply = source.words(2 * count, shared_by=2), source.apply
    height = apply("Maximum", _fraction(source, words[:count], wide), 1e-7)
    radius = apply("Sqrt", -2 * apply("Log", height))
    angle = 2 * math.pi * _fraction(source, words[count:], wide)
    values = source.interleave(apply("Sin", angle) * radius, apply("Cos", angle) * radius)
    return source.cast(values, dtype)


def any_integer(source: Source, dtype: DType) -> Any:
    if dtype.size == 4:
        return source.cast(source.words(1)[0], dtype)
    low, high = (source.cast(word, dtypes.uint64) for word in source.words(2))
    return source.cast(high * 2**32 + low, dtype)


def integer_between(source: Source, dtype: DType, low: Any, high: Any) -> Any:
    unsigned = dtypes.uint32 if dtype.size == 4 else dtypes.uint64
    low, high = source.cast(low, unsigned), source.cast(high, unsigned)
    return source.cast(low + any_integer(source, unsigned) % (high - low), dtype)


def truncated_normal(position: Position, count: int, dtype: DType) -> Array:
    """Normal values within two deviations. Each group of results has its own stretch of blocks."""
    wide = dtypes.float32 if dtype in dtypes.HALVES else dtype
    group = 4 // _word_count(dtype)
    results = np.empty((-(-count // group), group), wide.numpy)
    rows, filled, step = np.arange(len(results)), np.zeros(len(results), np.intp), 0
    while len(rows):
        words = position.blocks((rows * 64 * group + step).astype(np.uint64)).ravel()
        source = ArraySource(lambda _, words=words: words, len(rows) * group)  # type: ignore[misc]
        drawn = normal(source, wide).reshape(-1, group)
        inside = abs(drawn) < 2
        places = filled[:, None] + inside.cumsum(1) - 1
        row, column = np.nonzero(inside & (places < group))
        results[rows[row], places[row, column]] = drawn[row, column]
        short = places[:, -1] < group - 1
        rows, filled, step = rows[short], places[short, -1] + 1, step + 1
    return results.ravel()[:count]


def permutation(position: Position, count: int) -> list[int]:
    """The shuffle of Fisher and Yates, in which each swap depends on those before."""
    order, places = list(range(count)), np.arange(count - 1)
    for place, other in enumerate((places + position.words(count - 1) % (count - places)).tolist()):
        order[place], order[other] = order[other], order[place]
    return order


def categorical(position: Position, logits: Array, samples: int) -> Array:
    """Classes drawn for each row of logits, of which those that are not finite are never drawn."""
    logits = np.where(np.isfinite(logits), logits.astype(np.float64), -np.inf)
    weights = np.exp(logits - logits.max(1, keepdims=True))
    totals = np.nan_to_num(weights).cumsum(1)
    points = uniform(ArraySource(position.words, len(logits) * samples), dtypes.float64)
    points = points.reshape(len(logits), samples) * totals[:, -1:]
    # Complex numbers sort by their real part first, so one search serves all rows.
    rows = np.arange(len(logits))[:, None]
    found = np.searchsorted((rows + 1j * totals).ravel(), rows + 1j * points, "right")
    return found - rows * logits.shape[1]
