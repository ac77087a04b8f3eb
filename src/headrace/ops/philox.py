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
from headrace.ops.parallel import in_parallel

LOW = 0xFFFFFFFF
# The key under which a stateless op's seed is scrambled.
SEED_KEY = 0x02461E293EC8F720
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_FRACTION_BITS = {dtypes.bfloat16: 7, dtypes.float16: 10, dtypes.float32: 23, dtypes.float64: 52}
# Up to this many blocks, one long Python integer is quicker than an array.
_FEW = 256
# With this many blocks at a time, the temporaries of a round stay in the cache.
_CHUNK = 1 << 13


def block(
    key: Any, low: Any, high: Any, shift: Callable[[Any, int], Any] = operator.rshift, ones: int = 1
) -> list[Any]:
    """The four words for the counter (low, high). All are ints, or uint64 arrays or tensors.

    Vector units multiply the low halves of 64-bit lanes in one step, so that is where words are
    kept, and their high halves are cleared only where it matters. A long int can hold many
    such lanes too, and `ones` then has a 1 in each.
    """
    mask, steps = LOW * ones, [step * ones for step in _KEY_STEPS]
    k0, k1 = (key & LOW) * ones, shift(key, 32) * ones
    a, b, c, d = low, shift(low, 32), high, shift(high, 32)
    for _ in range(10):
        first, second = (a & mask) * _MULTIPLIERS[0], (c & mask) * _MULTIPLIERS[1]
        a, b, c, d = shift(second, 32) ^ b ^ k0, second, shift(first, 32) ^ d ^ k1, first
        k0, k1 = k0 + steps[0], k1 + steps[1]
    return [word & mask for word in (a, b, c, d)]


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
        low, high = map(np.uint64, self.halves())
        lows = low + offsets
        highs = high + (lows < low)
        if (count := len(offsets)) <= _FEW:
            ones = int.from_bytes((1).to_bytes(8, "little") * count, "little")
            lanes = [int.from_bytes(half.tobytes(), "little") for half in (lows, highs)]
            a, b, c, d = block(self.key, lanes[0], lanes[1], ones=ones)
            data = (b << 32 | a | (d << 32 | c) << 64 * count).to_bytes(16 * count, "little")
            return np.frombuffer(data, np.uint64).reshape(2, count).T.copy().view(np.uint32)
        words = np.empty((count, 4), np.uint32)
        for start in range(0, count, _CHUNK):
            part = slice(start, start + _CHUNK)
            words[part].T[...] = block(self.key, lows[part], highs[part])
        return words

    def words(self, count: int) -> Array:
        if count <= 4:
            return np.array(block(self.key, *self.halves())[:count], np.uint32)
        return self.blocks(np.arange((count + 3) // 4, dtype=np.uint64)).ravel()[:count]

    def generator(self) -> np.random.Generator:
        """For the distributions that need not match TensorFlow's values."""
        return np.random.default_rng(
            np.array([self.key, *self.halves()], np.uint64).view(np.uint32)
        )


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
        words = self.supply(-(-self.count // shared_by) * each)
        return [words[first::each] for first in range(each)]

    def interleave(self, even: Array, odd: Array) -> Array:
        both = np.empty(2 * len(even), even.dtype)
        both[::2], both[1::2] = even, odd
        return both[: self.count]

    def cast(self, x: Array, dtype: DType) -> Array:
        return x.astype(dtype.numpy, copy=False)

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

    def candidates(rows: Array, blocks: int) -> Array:
        offsets = rows[:, None] * (64 * group) + np.arange(blocks)
        words = position.blocks(offsets.ravel().view(np.uint64)).ravel()
        drawn = normal(ArraySource(lambda _: words, offsets.size * group), wide)
        return drawn.reshape(len(rows), blocks * group)

    def accepted(rows: Array, blocks: int) -> Array:
        """One block is enough for five groups in six, and two for nearly all."""
        drawn = candidates(rows, blocks)
        outside = abs(drawn) >= 2
        if blocks > 1:
            first = outside.argsort(1, "stable")[:, :group]
            drawn = drawn[np.arange(len(rows))[:, None], first]
            outside = abs(drawn) >= 2
        if len(short := outside.view(f"u{group}").nonzero()[0]):
            drawn[short] = accepted(rows[short], 2 * blocks)
        return drawn

    groups = -(-count // group)
    return accepted(np.arange(groups), 2 if 2 * groups <= _FEW else 1).ravel()[:count]


def permutation(position: Position, count: int) -> Any:
    """The shuffle of Fisher and Yates, in which step i swaps place i with a later one."""
    steps = np.arange(count - 1)
    others: Array = steps + position.words(count - 1) % (count - steps)
    if count <= _FEW:
        order = list(range(count))
        for place, other in enumerate(others.tolist()):
            order[place], order[other] = order[other], order[place]
        return order
    # Before its own step, a place holds what the last step that chose it had in its place.
    origins = np.arange(count)
    origins[others] = steps
    while not np.array_equal(origins, further := origins.take(origins)):
        origins = further
    # A step finds in the chosen place what the previous one to choose it left there.
    result = np.append(others, count - 1)
    pairs = np.sort(result << 32 | np.arange(count))
    chosen, by = pairs >> 32, pairs & LOW
    (again,) = (chosen[1:] == chosen[:-1]).nonzero()
    result[by[again + 1]] = origins[by[again]]
    return result


def _running_weights(logits: Array) -> Array:
    weights = logits.astype(np.float64)
    weights[~np.isfinite(logits)] = -np.inf
    weights -= weights.max(1, keepdims=True, initial=np.finfo(float).min)
    return np.exp(weights, weights).cumsum(1, out=weights)


def categorical(position: Position, logits: Array, samples: int) -> Array:
    """Classes drawn for each row of logits, of which those that are not finite are never drawn."""
    totals = in_parallel(_running_weights, logits, inner=1)
    points = uniform(ArraySource(position.words, len(logits) * samples), dtypes.float64)
    points = points.reshape(len(logits), samples) * totals[:, -1:]
    if samples * logits.shape[1] <= _FEW:
        # Comparing with every class takes less time than a call for each row.
        return (totals.T[..., None] <= points).sum(0)
    found = [row.searchsorted(own, "right") for row, own in zip(totals, points, strict=True)]
    return np.reshape(found, points.shape)
