"""Ops that sample a few classes to stand for all those that an example does not have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import Op, host_op
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, differ
from headrace.ops import philox
from headrace.ops.philox import ArraySource
from headrace.ops.streams import Stream, random_op, stream_of

_SIGNATURE = (
    "(true_classes: int64) -> "
    "sampled_candidates: int64, true_expected_count: float32, sampled_expected_count: float32"
)
_BLOCKS_PER_CANDIDATE = 512


def _check_classes(name: str, classes: Spec, num_true: int) -> Dims:
    rows, columns = classes.ranked(2, f"{name}'s true_classes")
    if differ(columns, num_true):
        raise InvalidArgumentError(
            f"{name} has num_true={num_true}, but true_classes has shape {classes.dims}."
        )
    return rows, num_true


def _sampler_shape(
    classes: Spec, *, num_true: int, num_sampled: int, unique: bool, **attrs: Any
) -> tuple[Dims, ...]:
    count = attrs["range_max"]
    if min(num_sampled, count) < 1 or (unique and num_sampled > count):
        raise InvalidArgumentError(
            f"A sampler with unique={unique} cannot draw {num_sampled} of {count} classes."
        )
    return (num_sampled,), _check_classes("A sampler", classes, num_true), (num_sampled,)


def _sampler(
    name: str, draw: Callable[[ArraySource, int], Array], chance: Callable[[Array, int], Array]
) -> Op:
    """Defines a sampler from its draws among so many classes, and each class's probability."""

    @random_op(name + _SIGNATURE)
    def sampler(
        classes: Array,
        *,
        num_true: int,
        num_sampled: int,
        unique: bool,
        range_max: int,
        seed: int = 0,
        seed2: int = 0,
        _stream: Stream | None = None,
    ) -> tuple[Array, ...]:
        """Classes, and how often the true and the drawn ones are expected to be drawn."""
        if np.any((classes < 0) | (classes >= range_max)):
            raise InvalidArgumentError(
                f"{name} needs true_classes in [0, {range_max}), but they reach from "
                f"{classes.min()} to {classes.max()}."
            )
        stream = stream_of(_stream, seed, seed2, name, num_true, num_sampled, unique, range_max)
        position, count = stream.take(_BLOCKS_PER_CANDIDATE * num_sampled), num_sampled
        while True:
            drawn = draw(ArraySource(position.words, count), range_max)
            kept = np.sort(np.unique(drawn, return_index=True)[1]) if unique else np.arange(count)
            if len(kept) >= num_sampled:
                break
            count *= 2
        drawn, tries = drawn[kept[:num_sampled]], kept[num_sampled - 1] + 1
        chances = [chance(values, range_max) for values in (classes, drawn)]
        if tries == num_sampled:
            return drawn, *(p * tries for p in chances)
        return drawn, *(-np.expm1(tries * np.log1p(-p)) for p in chances)

    sampler.without_gradient().shape(_sampler_shape)
    return sampler


def _zipf(source: ArraySource, count: int) -> Array:
    powers = np.exp(philox.uniform(source, dtypes.float64) * np.log1p(count))
    return (powers.astype(np.int64) - 1) % count


uniform_candidate_sampler = _sampler(
    "UniformCandidateSampler",
    lambda source, count: philox.any_integer(source, dtypes.uint64) % count,
    lambda classes, count: np.full(classes.shape, 1 / count),
)
log_uniform_candidate_sampler = _sampler(
    "LogUniformCandidateSampler",
    _zipf,
    lambda classes, count: np.log1p(1 / (classes + 1)) / np.log1p(count),
)


@host_op(
    "ComputeAccidentalHits(true_classes: int64, sampled_candidates: int64) -> "
    "indices: int32, ids: int64, weights: float32"
)
def compute_accidental_hits(
    classes: Array, sampled: Array, *, num_true: int, seed: int = 0, seed2: int = 0
) -> tuple[Array, ...]:
    """The example and the candidate wherever the two agree, and the lowest float for each."""
    rows, _, columns = np.nonzero(classes[..., None] == sampled)
    return rows, columns, np.full(len(rows), dtypes.float32.min)


@compute_accidental_hits.without_gradient().shape
def _hits_shape(classes: Spec, sampled: Spec, *, num_true: int, **seeds: int) -> tuple[Dims, ...]:
    _check_classes("ComputeAccidentalHits", classes, num_true)
    sampled.ranked(1, "ComputeAccidentalHits's sampled_candidates")
    return ((UNKNOWN,),) * 3
