"""The methods of Dataset that draw elements from several datasets, or reject some at random."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from headrace.api import math, random
from headrace.api.data import _dataset, _sources
from headrace.api.data._functions import called
from headrace.api.data._groups import KEY
from headrace.core import dtypes
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.ops.elementwise import cast_to
from headrace.ops.sizes import shape_of
from headrace.pipeline import sequencing, structure

# The distribution of classes is estimated anew after each so many elements, from these counts on.
_ESTIMATED_EVERY, _FIRST_COUNT = 32, 10


def choose_from_datasets(
    datasets: Sequence[_dataset.DatasetV2],
    choice_dataset: _dataset.DatasetV2,
    stop_on_empty_dataset: bool = True,
) -> _dataset.DatasetV2:
    """For each int64 in `choice_dataset`, the next element of the dataset at that index."""
    if not datasets:
        raise ValueError("There must be at least one dataset to choose from.")
    if not KEY.is_compatible_with(_dataset.as_dataset(choice_dataset, "The choices").element_spec):
        raise TypeError(f"The choices must be int64 scalars, not {choice_dataset.element_spec}.")
    specs = [dataset.element_spec for dataset in datasets]
    spec = reduce(lambda a, b: structure.common_spec(a, b, "Datasets to choose from"), specs)
    inputs = choice_dataset._variant_tensor, [dataset._variant_tensor for dataset in datasets]
    stops = bool(stop_on_empty_dataset)
    return _dataset.built(
        sequencing.Choose, spec, *inputs, after=datasets, stop_on_empty_dataset=stops
    )


def sample_from_datasets(
    datasets: Sequence[_dataset.DatasetV2],
    weights: Any = None,
    seed: Any = None,
    stop_on_empty_dataset: bool = False,
    rerandomize_each_iteration: bool | None = None,
) -> _dataset.DatasetV2:
    """Draws each element from a dataset picked by the weights, which may be a dataset too."""

    def choice(logits: Any, seeds: Tensor) -> Tensor:
        row = OPS["Reshape"](logits, [1, -1])
        return random.stateless_categorical(row, 1, seeds, dtypes.int64)[0, 0]

    if not datasets:
        raise ValueError("There must be at least one dataset to sample from.")
    varies = isinstance(weights, _dataset.DatasetV2)
    if weights is not None and not varies:
        if len(weights) != len(datasets):
            raise ValueError(f"There are {len(datasets)} datasets, but {len(weights)} weights.")
        if not is_tensor_like(weights) and not any(map(is_tensor_like, weights)):
            # A dataset that is never drawn would never be found empty.
            kept = [number for number, weight in enumerate(weights) if weight > 0] or [0]
            datasets, weights = [datasets[n] for n in kept], [weights[n] for n in kept]
        if (weights := convert(weights)).dtype not in (dtypes.float32, dtypes.float64):
            raise TypeError(f"The weights must be float32 or float64, not {weights.dtype.name}.")
    if len(datasets) == 1 and not varies:
        return datasets[0]
    pairs = _sources.random(seed, rerandomize_each_iteration).batch(2, drop_remainder=True)
    if varies:
        choices = _sources.zip_(weights.map(lambda *row: math.log(convert(row))), pairs).map(choice)
    else:
        logits = [1.0] * len(datasets) if weights is None else math.log(weights)
        choices = pairs.map(lambda seeds: choice(logits, seeds))
    return choose_from_datasets(datasets, choices, stop_on_empty_dataset)


def _estimates(classes: _dataset.DatasetV2, target: Tensor) -> _dataset.DatasetV2:
    """For each element, the distribution of the classes so far."""
    count = shape_of(target)[0]

    def updated(counts: Tensor, batch: Tensor) -> tuple[Tensor, Tensor]:
        counts += math.reduce_sum(
            cast_to(batch[:, None] == cast_to(labels, batch.dtype), KEY.dtype), 0
        )
        shares = cast_to(counts / math.reduce_sum(counts), dtypes.float32)
        return counts, OPS["Tile"](shares[None], [_ESTIMATED_EVERY, 1])

    labels, first = OPS["Range"](0, count, 1), OPS["Fill"]([count], np.int64(_FIRST_COUNT))
    return classes.batch(_ESTIMATED_EVERY).scan(first, updated).unbatch()


def rejection_resample(
    self: _dataset.DatasetV2,
    class_func: Callable[..., Any],
    target_dist: Any,
    initial_dist: Any = None,
    seed: int | None = None,
    name: str | None = None,
) -> _dataset.DatasetV2:
    """Pairs of a class and an element, with some dropped so that the classes follow the target.

    The elements are a mixture of the original stream and a thinned one, which wastes the fewest.
    """
    target = cast_to(convert(target_dist), dtypes.float32)

    def labelled(*element: Any) -> tuple[Any, Any]:
        return called(class_func, element), element[0] if len(element) == 1 else element

    def ratios(initial: Tensor) -> Tensor:
        return target / (initial + np.finfo(np.float32).tiny)

    def accepted(ratio: Tensor, pair: tuple[Tensor, Any]) -> Tensor:
        least, most = math.reduce_min(ratio), math.reduce_max(ratio)
        return random.uniform([], seed=seed) < ((ratio - least) / (most - least))[pair[0]]

    def mixture(ratio: Tensor) -> Tensor:
        return convert([math.reduce_min(ratio), 1 - math.reduce_min(ratio)])

    original, wanted = self.map(labelled, name=name), target.spec.constant
    if initial_dist is None:
        each_ratio = _estimates(self.map(class_func), target).map(ratios)
    else:
        initial = cast_to(convert(initial_dist), dtypes.float32)
        if wanted is not None and np.array_equal(initial.spec.value, wanted):  # type: ignore[arg-type]
            return original
        each_ratio = _sources.from_tensors(ratios(initial)).repeat()
    thinned = _sources.zip_(each_ratio, original).filter(accepted).map(lambda _, pair: pair)
    if wanted is not None and not wanted.all():
        return thinned
    return sample_from_datasets([original, thinned], each_ratio.map(mixture), seed, True)
