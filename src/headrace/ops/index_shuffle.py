"""A pseudo-random permutation that is computed one index at a time, by the Simon block cipher."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import host_op
from headrace.core.spec import Array, Dims, Spec, broadcast_dims, differ

_WORDS = dtypes.INDEX | {dtypes.uint32, dtypes.uint64}
_LEAST_BITS = 16
# The sequence z2 of the cipher's key schedule (Beaulieu and others, 2013), lowest bit first.
_Z = 0x7369F885192C0EF5


def _encrypted(seed: Sequence[int], rounds: int, width: int, x: Array) -> Array:
    """Simon with three words of key, on blocks of two words of `width` bits."""
    mask = (1 << width) - 1

    def rotated(word: Any, by: int) -> Any:
        return (word << by % width | word >> -by % width) & mask

    keys = [word & mask for word in seed]
    for step in range(rounds - 3):
        mixed = keys[-3] ^ rotated(keys[-1], -3) ^ rotated(keys[-1], -4)
        keys.append(mixed ^ 0xFFFFFFFC & mask ^ _Z >> step & 1)
    left, right = x >> width, x & mask
    for key in keys:
        mixed = rotated(right, 1) & rotated(right, 8) ^ rotated(right, 2)
        left, right = right, left ^ mixed ^ key
    return left << width | right


def _shuffled(indices: Array, seed: list[int], last: int, rounds: int) -> Array:
    """Encrypts each index again and again, until it is back within the range."""
    bits = max(last.bit_length(), _LEAST_BITS)
    if bits == _LEAST_BITS:
        return _short_permutation(tuple(seed), last, rounds)[indices]
    encrypt = partial(_encrypted, seed, rounds, (bits + 1) // 2)
    result = encrypt(indices)
    while (beyond := result > last).any():
        result[beyond] = encrypt(result[beyond])
    return result


@lru_cache(maxsize=16)
def _short_permutation(seed: tuple[int, ...], last: int, rounds: int) -> Array:
    """All of it, since an epoch asks for every index. Each may be thousands of steps away."""
    jumps = _encrypted(seed, rounds, _LEAST_BITS // 2, np.arange(1 << _LEAST_BITS, dtype=np.uint16))
    # Indices within the range lead to themselves, so that doubling the jumps stops at them.
    first = jumps[: last + 1].copy()
    jumps[: last + 1] = np.arange(last + 1)
    while (result := jumps.take(first)).max() > last:
        jumps = jumps.take(jumps)
    return result


@host_op(
    "RandomIndexShuffle(index: dtype, seed: Tseed, max_index: dtype) -> output: dtype",
    dtype=_WORDS,
    Tseed=_WORDS,
)
def random_index_shuffle(index: Array, seed: Array, last: Array, *, rounds: int = 4) -> Array:
    """Where each index goes in the permutation of 0 to max_index that its seed chooses."""
    if (index < 0).any() or (index > last).any():
        raise InvalidArgumentError(f"Indices to shuffle must be in [0, {last}], but are {index}.")
    if seed.ndim == 1 and not last.ndim:
        flat, key = index.astype(np.uint64).ravel(), seed.astype(np.uint32).tolist()
        return _shuffled(flat, key, int(last), rounds).reshape(index.shape)
    parts = index, last, *np.moveaxis(seed.astype(np.uint32), -1, 0)
    table = np.stack(np.broadcast_arrays(*(part.astype(np.uint64) for part in parts)), -1)
    rows, result = table.reshape(-1, 5), np.empty(table.size // 5, np.uint64)
    kinds, kind_of = np.unique(rows[:, 1:], axis=0, return_inverse=True)
    for number, (end, *key) in enumerate(kinds.tolist()):
        chosen = kind_of.ravel() == number
        result[chosen] = _shuffled(rows[chosen, 0], key, end, rounds)
    return result.reshape(table.shape[:-1])


@random_index_shuffle.without_gradient().shape
def _index_shuffle_shape(index: Spec, seed: Spec, last: Spec, *, rounds: int) -> Dims | None:
    if rounds < 4 or rounds % 2:
        raise InvalidArgumentError(f"Shuffling needs 4, 6, 8 or more rounds, not {rounds}.")
    seeds = seed.ranked_at_least(1, "RandomIndexShuffle's seed")
    if seeds is not None and differ(seeds[-1], 3):
        raise InvalidArgumentError(f"RandomIndexShuffle needs seeds of 3 words, not shape {seeds}.")
    return broadcast_dims("RandomIndexShuffle", index.dims, seeds and seeds[:-1], last.dims)
