"""Non-max suppression: of boxes that overlap, only the one with the best score is kept."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import host_op
from headrace.core.spec import UNKNOWN, Array, Dim, Dims, Spec, differ, merge_dims, smaller
from headrace.ops.arguments import scalar_of

_TYPES = frozenset({dtypes.float16, dtypes.float32})
_COMMON = "boxes: T, scores: T, max_output_size: int32"
_THRESHOLDS = "iou_threshold: T_threshold, score_threshold: T_threshold"

# From the numbers of some boxes and of others, gives a row of overlaps for each of the first.
Overlap = Callable[[Any, Array], Array]
# So many boxes are compared with each other at once, and one integer holds a bit for each.
_BITS = np.uint64(1) << np.arange(64, dtype=np.uint64)
_AT_ONCE = len(_BITS)


def _extents(boxes: Array) -> Array:
    """Along the first axis: minus the top and the left, the bottom, the right, and the area.

    A box is any two opposite corners, along the last axis. The other axes come reversed.
    """
    corners, extents = boxes.T.astype(np.float32), np.empty((5, *boxes.shape[-2::-1]), np.float32)
    np.negative(np.minimum(corners[:2], corners[2:]), extents[:2])
    np.maximum(corners[:2], corners[2:], out=extents[2:4])
    np.multiply(extents[0] + extents[2], extents[1] + extents[3], extents[4])
    return extents


def _iou(a: Array, b: Array) -> Array:
    """Intersection over union, from extents that broadcast. It is NaN if both are empty."""
    inner = np.minimum(a[:4], b[:4])
    sides = np.maximum(inner[:2] + inner[2:], 0)
    shared = sides[0] * sides[1]
    return shared / (a[4] + b[4] - shared)


def _best_first(scores: Array, floor: Any) -> Iterator[Array]:
    """The boxes that score above the floor, in ever longer runs, since few tend to be needed."""
    left, size = (scores > floor).nonzero()[0], 4 * _AT_ONCE
    while len(left):
        own = scores[left]
        run, left = left, left[:0]
        if len(own) > size:
            chosen = own >= np.partition(own, -size)[-size]
            run, left, own, size = run[chosen], run[~chosen], own[chosen], 4 * size
        yield run[(-own).argsort(kind="stable")]


def _survivors(overlap: Overlap, scores: Array, limit: Any, floor: Any) -> Iterator[int]:
    kept: list[int] = []
    for run in _best_first(scores.astype(np.float32, copy=False), floor):
        applied = 0
        while len(run):
            if better := kept[applied : applied + _AT_ONCE]:
                run, applied = run[~(overlap(better, run) > limit).any(0)], applied + len(better)
                continue
            head, run, gone = run[:_AT_ONCE], run[_AT_ONCE:], 0
            clashes = (overlap(head, head) > limit).dot(_BITS[: len(head)]).tolist()
            for place, box in enumerate(head.tolist()):
                if not gone >> place & 1:
                    gone |= clashes[place]
                    kept.append(box)
                    yield box


def _softly(
    overlap: Overlap, scores: Array, floor: Array, sigma: Array
) -> Iterator[tuple[int, float]]:
    """The boxes kept and their scores, where overlap lowers a score in place of removing it."""
    scores, rate = scores.astype(np.float32), -0.5 / np.float32(sigma)

    def decay(some: list[int], others: Array) -> Array:
        return np.exp(rate * np.square(np.fmax(overlap(some, others), 0))).prod(0)

    kept: list[int] = []
    left, current = np.empty(0, int), scores[:0]
    for run in chain(_best_first(scores, floor), [left]):
        # Scores only fall, so the next run can wait while one is better than its best.
        bar = scores[run[0]] if len(run) else floor
        while len(left) and current[best := current.argmax()] > bar:
            kept.append(int(left[best]))
            yield kept[-1], current[best]
            current *= decay(kept[-1:], left)
            others = left != kept[-1]
            left, current = left[others], current[others]
        left, current = np.append(left, run), np.append(current, scores[run] * decay(kept, run))


def _check_limits(limit: Array, sigma: Any = 0) -> None:
    if not 0 <= float(limit) <= 1 or float(sigma) < 0:
        raise InvalidArgumentError(
            "Non-max suppression needs an iou_threshold in [0, 1] and a soft_nms_sigma of 0 or "
            f"more, but has {limit} and {sigma}."
        )


def _select_boxes(
    boxes: Array, scores: Array, most: Array, limit: Array, floor: Any = -np.inf, sigma: Any = 0
) -> tuple[list[int], Any]:
    """The boxes kept, and their scores."""
    _check_limits(limit, sigma)
    extents = _extents(boxes)

    def overlap(some: Any, others: Array) -> Array:
        return _iou(extents.take(some, 1)[..., None], extents.take(others, 1)[:, None])

    if float(sigma) > 0:
        pairs = list(islice(_softly(overlap, scores, floor, sigma), int(most)))
        return [box for box, _ in pairs], [score for _, score in pairs]
    kept = list(islice(_survivors(overlap, scores, limit, floor), int(most)))
    return kept, scores.take(kept).tolist()


def _padded(values: list[Any], length: Any) -> list[Any]:
    return values + [0] * (int(length) - len(values))


def _count(boxes: Spec, scores: Spec, most: Spec, *limits: Spec, columns: Dim = 4) -> Dim:
    """Checks the inputs, and gives max_output_size."""
    (count,) = scores.ranked(1, "Non-max suppression's scores")
    merge_dims(boxes.dims, (count, columns), "Non-max suppression's boxes and a row for each score")
    for limit in limits:
        limit.ranked(0, "Non-max suppression's threshold")
    if (size := scalar_of(most, "Non-max suppression's max_output_size")) < 0:
        raise InvalidArgumentError(f"Non-max suppression cannot keep {size} boxes.")
    return size


@host_op(
    f"NonMaxSuppressionV2({_COMMON}, iou_threshold: T_threshold) -> selected_indices: int32",
    T=_TYPES,
    T_threshold=_TYPES,
)
def non_max_suppression_v2(*inputs: Array) -> list[int]:
    """The numbers of the boxes kept, best first."""
    return _select_boxes(*inputs)[0]


@host_op(
    f"NonMaxSuppressionV3({_COMMON}, {_THRESHOLDS}) -> selected_indices: int32",
    T=_TYPES,
    T_threshold=_TYPES,
)
def non_max_suppression(*inputs: Array) -> list[int]:
    """The numbers of the boxes kept, best first, among those that score above a threshold."""
    return _select_boxes(*inputs)[0]


@non_max_suppression.without_gradient().shape
@non_max_suppression_v2.without_gradient().shape
def _indices_shape(*inputs: Spec) -> Dims:
    _count(*inputs)
    return (UNKNOWN,)


@host_op(
    f"NonMaxSuppressionV4({_COMMON}, {_THRESHOLDS}) "
    "-> selected_indices: int32, valid_outputs: int32",
    T=_TYPES,
    T_threshold=_TYPES,
)
def non_max_suppression_v4(*inputs: Array, pad_to_max_output_size: bool = False) -> tuple[Any, int]:
    """The numbers of the boxes kept, and their count."""
    kept, _ = _select_boxes(*inputs)
    return _padded(kept, inputs[2] * pad_to_max_output_size), len(kept)


@non_max_suppression_v4.without_gradient().shape
def _counted_shape(*inputs: Spec, pad_to_max_output_size: bool) -> tuple[Dims, Dims]:
    most = _count(*inputs)
    return (most if pad_to_max_output_size else UNKNOWN,), ()


@host_op(
    f"NonMaxSuppressionV5({_COMMON}, iou_threshold: T, score_threshold: T, soft_nms_sigma: T) "
    "-> selected_indices: int32, selected_scores: T, valid_outputs: int32",
    T=_TYPES,
)
def non_max_suppression_v5(*inputs: Array, pad_to_max_output_size: bool = False) -> tuple[Any, ...]:
    """The numbers of the boxes kept, their scores after soft suppression, and their count."""
    kept, scores = _select_boxes(*inputs)
    length = inputs[2] * pad_to_max_output_size
    return _padded(kept, length), _padded(scores, length), len(kept)


@non_max_suppression_v5.without_gradient().shape
def _scored_shape(*inputs: Spec, pad_to_max_output_size: bool) -> tuple[Dims, ...]:
    vector, scalar = _counted_shape(*inputs, pad_to_max_output_size=pad_to_max_output_size)
    return vector, vector, scalar


@host_op(
    "NonMaxSuppressionWithOverlaps(overlaps: float32, scores: float32, max_output_size: int32, "
    "overlap_threshold: float32, score_threshold: float32) -> selected_indices: int32"
)
def non_max_suppression_with_overlaps(
    overlaps: Array, scores: Array, most: Array, *limits: Array
) -> list[int]:
    """Takes the overlap of each pair from a matrix."""
    kept = _survivors(lambda some, others: overlaps[others[:, None], some].T, scores, *limits)
    return list(islice(kept, int(most)))


@non_max_suppression_with_overlaps.without_gradient().shape
def _overlaps_shape(overlaps: Spec, *inputs: Spec) -> Dims:
    _count(overlaps, *inputs, columns=overlaps.ranked(2, "The matrix of overlaps")[0])
    return (UNKNOWN,)


@host_op(
    "CombinedNonMaxSuppression(boxes: float32, scores: float32, max_output_size_per_class: int32, "
    "max_total_size: int32, iou_threshold: float32, score_threshold: float32) -> nmsed_boxes: "
    "float32, nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32"
)
def combined_non_max_suppression(
    boxes: Array,
    scores: Array,
    per_class: Array,
    total: Array,
    limit: Array,
    floor: Array,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> tuple[Array, ...]:
    """For each image, the best of what suppression keeps within each class.

    Each step takes the best that is left in every image, so no class goes further than it has to.
    """
    _check_limits(limit)
    batch, _, classes = scores.shape
    most = min(int(total), int(per_class) * classes)
    rows = np.zeros((batch, most if pad_per_class else int(total), 6), np.float32)
    found, taken = np.zeros(batch, np.int32), np.zeros((batch, classes), int)
    extents = _extents(boxes.transpose(1, 2, 0, 3))
    left = np.where(scores > floor, scores, np.float32("-inf")).mT.copy()
    leaders, images = left.max(2, initial=-np.inf), np.arange(batch)
    for place in range(most):
        if not len(images := images[leaders[images].max(1) > -np.inf]):
            break
        labels, each = leaders[images].argmax(1), np.arange(len(images))
        rivals, variants = left[images, labels], labels % boxes.shape[2]
        best, own = rivals.argmax(1), extents[:, images, variants]
        rows[images, place, :4] = boxes[images, best, variants]
        rows[images, place, 4:] = np.transpose([rivals[each, best], labels])
        found[images] = place + 1
        taken[images, labels] += 1
        is_full = taken[images, labels, None] >= per_class
        gone = is_full | (_iou(own[:, each, best, None], own) > limit)
        rivals[gone] = rivals[each, best] = -np.inf
        left[images, labels], leaders[images, labels] = rivals, rivals.max(1)
    corners = rows[..., :4].clip(0, 1) if clip_boxes else rows[..., :4]
    return corners, rows[..., 4], rows[..., 5], found


@combined_non_max_suppression.without_gradient().shape
def _combined_shape(
    boxes: Spec, scores: Spec, *limits: Spec, pad_per_class: bool, clip_boxes: bool
) -> tuple[Dims, ...]:
    name = "CombinedNonMaxSuppression"
    batch, count, classes = scores.ranked(3, f"{name}'s scores")
    variants = boxes.ranked(4, f"{name}'s boxes")[2]
    needed = batch, count, classes if differ(variants, 1) else UNKNOWN, 4
    batch, *_ = merge_dims(boxes.dims, needed, f"{name}'s boxes and a box for each score") or ()
    per_class, total, *_ = (scalar_of(limit, f"Each of {name}'s limits") for limit in limits)
    if per_class < 1 or total < 1:
        raise InvalidArgumentError(f"{name} needs positive sizes, not {per_class} and {total}.")
    room = smaller(total, per_class * classes) if pad_per_class else total
    return (batch, room, 4), (batch, room), (batch, room), (batch,)
