"""Samplers of the classes that stand for all others in a sampled loss."""

from __future__ import annotations

from typing import Any, NamedTuple

from headrace.api.random._seeds import seed_attrs
from headrace.core.op import Op
from headrace.core.tensor import Tensor
from headrace.ops import candidates


class Candidates(NamedTuple):
    sampled_candidates: Tensor
    true_expected_count: Tensor
    sampled_expected_count: Tensor


def _sample(op: Op, classes: Any, *values: Any, seed: Any, name: str | None) -> Candidates:
    attrs = dict(zip(("num_true", "num_sampled", "unique", "range_max"), values, strict=True))
    return Candidates(*op(classes, **attrs, **seed_attrs(seed), name=name))


def uniform_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: Any = None,
    name: str | None = None,
) -> Candidates:
    """Classes drawn evenly from below `range_max`, and how often each is expected to be."""
    op = candidates.uniform_candidate_sampler
    return _sample(op, true_classes, num_true, num_sampled, unique, range_max, seed=seed, name=name)


def log_uniform_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: Any = None,
    name: str | None = None,
) -> Candidates:
    """Classes drawn by Zipf's law, which suits those numbered in order of falling frequency."""
    op = candidates.log_uniform_candidate_sampler
    return _sample(op, true_classes, num_true, num_sampled, unique, range_max, seed=seed, name=name)
