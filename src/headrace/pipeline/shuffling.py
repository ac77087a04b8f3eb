"""Shuffles and random numbers, in the order that TensorFlow gives for the same seeds."""

from __future__ import annotations

import os
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any

import numpy as np

from headrace.core.op import host_op
from headrace.core.spec import Array
from headrace.core.tensor import boxed
from headrace.ops.philox import Position
from headrace.pipeline.plan import (
    INFINITE,
    UNKNOWN,
    Cursor,
    Debugging,
    Element,
    Plan,
    Run,
    State,
    dataset_op,
    require,
)

_MOST_BLOCKS = 1024


class Words(Cursor):
    """The 32-bit words of the Philox sequence that two seeds select."""

    def __init__(self, seed: int, seed2: int) -> None:
        self.seeds, self.used = (seed % 2**64, seed2 % 2**64), 0
        self._ready: list[int] = []

    def take(self, count: int) -> list[int]:
        if len(self._ready) < count:
            first, skipped = divmod(self.used, 4)
            blocks = count // 4 + 2 + min(self.used, _MOST_BLOCKS)
            words = Position(self.seeds[0], (self.seeds[1] << 64) + first).words(4 * blocks)
            self._ready = words[skipped:][::-1].tolist()
        taken = self._ready[: -count - 1 : -1]
        del self._ready[-count:]
        self.used += count
        return taken

    def restore(self, state: State) -> None:
        super().restore(state)
        self._ready = []


class Seeded(Plan):
    """A plan that gives each of its cursors the same random words, or each new ones."""

    seed: int
    seed2: int

    @cached_property
    def seeds(self) -> Words:
        if self.seed or self.seed2:
            return Words(self.seed, self.seed2)
        return Words(int.from_bytes(os.urandom(8)), int.from_bytes(os.urandom(8)))


class _Drawing(Cursor):
    def __init__(self, plan: Seeded, afresh: bool) -> None:
        # The plan's own sequence is part of the position, since it decides the passes to come.
        self.seeds = plan.seeds
        self.words = Words(*(plan.seeds.take(2) if afresh else plan.seeds.seeds))


@host_op("DummySeedGenerator() -> handle: resource", stateful=True)
def dummy_seed_generator() -> Array:
    """A handle that stands for no generator, so that a dataset makes its own."""
    return boxed(None)


dummy_seed_generator.shape(lambda: ())


@dataset_op("RandomDatasetV2(seed: int64, seed2: int64, seed_generator: resource)", stateful=True)
class Random(Seeded):
    """Endless uniform integers of 32 bits."""

    seed: int
    seed2: int
    seed_generator: Array
    _: KW_ONLY
    rerandomize_each_iteration: bool = False

    gives_runs = True

    def open(self) -> Cursor:
        return _Randomizing(self, self.rerandomize_each_iteration)

    def cardinality(self) -> int:
        return INFINITE


class _Randomizing(_Drawing):
    def run(self, most: int) -> Run:
        return [np.array(self.words.take(most), np.int64)]


@dataset_op(
    "ShuffleDatasetV3(input_dataset: variant, buffer_size: int64, seed: int64, seed2: int64, "
    "seed_generator: resource)",
    stateful=True,
)
class Shuffle(Seeded):
    """Draws each element from the next `buffer_size`, or from all if that is UNKNOWN."""

    input: Plan
    buffer_size: int
    seed: int
    seed2: int
    seed_generator: Array
    _: KW_ONLY
    reshuffle_each_iteration: bool = True

    def __post_init__(self) -> None:
        require(
            self.buffer_size > 0 or self.buffer_size == UNKNOWN,
            f"shuffle needs a buffer_size of 1 or more, but was given {self.buffer_size}.",
        )

    def open(self) -> Cursor:
        return _ShufflingIndices(self) if self.gives_runs else _ShufflingElements(self)

    def cardinality(self) -> int:
        return self.input.cardinality()

    @property
    def gives_runs(self) -> bool:
        return self.input.is_indexed and not Debugging.on


class _Shuffling(_Drawing):
    """A Fisher-Yates shuffle that looks only so far ahead. `pool[head:]` is still to come."""

    def __init__(self, plan: Shuffle) -> None:
        super().__init__(plan, plan.reshuffle_each_iteration)
        self._window = plan.buffer_size if plan.buffer_size > 0 else 2**62
        self.pool: list[Any] = []
        self.head = 0

    def draw(self, count: int) -> list[Any]:
        pool, head, window, drawn = self.pool, self.head, self._window, []
        left = len(pool) - head
        for word in self.words.take(count):
            chosen = head + word % (window if window < left else left)
            drawn.append(pool[chosen])
            pool[chosen], pool[head] = pool[head], None
            head, left = head + 1, left - 1
        if head > left:
            del pool[:head]
            head = 0
        self.head = head
        return drawn


class _ShufflingElements(_Shuffling):
    def __init__(self, plan: Shuffle) -> None:
        super().__init__(plan)
        self.input = plan.input.open_ahead()

    def next(self) -> Element | None:
        pool = self.pool
        while len(pool) - self.head < self._window and (element := self.input.next()) is not None:
            pool.append(element)
        return self.draw(1)[0] if len(pool) > self.head else None


class _ShufflingIndices(_Shuffling):
    def __init__(self, plan: Shuffle) -> None:
        super().__init__(plan)
        self.plan, self.filled, self._length = plan.input, 0, plan.cardinality()

    def run(self, most: int) -> Run | None:
        wanted = self._window + most - (len(self.pool) - self.head)
        start, self.filled = self.filled, min(self.filled + max(wanted, 0), self._length)
        self.pool += range(start, self.filled)
        count = min(most, len(self.pool) - self.head)
        return self.plan.rows(np.array(self.draw(count))) if count else None
