"""Non-max suppression: of boxes that overlap, only the one with the best score is kept."""

from __future__ import annotations

from collections.abc import Callable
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

# Gives the overlaps of one box with others, from their numbers.
Overlap = Callable[[int, Array], Array]


def _iou(boxes: Array) -> Overlap:
    """Intersection over union, of boxes given by any two opposite corners."""
    corners = boxes.astype(np.float32).T.reshape(2, 2, -1)
    low, high = corners.min(0), corners.max(0)
    areas = (high - low).prod(0)

    def overlap(one: int, others: Array) -> Array:
        sides = np.minimum(high[:, others], high[:, one, None])
        sides -= np.maximum(low[:, others], low[:, one, None])
        shared = np.maximum(sides, 0).prod(0)
        return np.where(shared > 0, shared / (areas[one] + areas[others] - shared), 0)

    return overlap


def _select(
    overlap: Overlap, scores: Array, most: Any, limit: Any, floor: Any, sigma: Any = 0
) -> tuple[list[int], list[float]]:
    """The boxes kept and their scores. With a sigma, overlap lowers a score instead."""
    left = np.flatnonzero(scores > floor)
    scores = scores[left].astype(np.float32)
    kept: list[int] = []
    kept_scores: list[float] = []
    while len(left) and len(kept) < most:
        best = scores.argmax()
        kept.append(left[best])
        kept_scores.append(scores[best])
        overlaps = overlap(left[best], left)
        if sigma > 0:
            scores = scores * np.exp(-0.5 / np.float32(sigma) * overlaps * overlaps)
        stays = scores > floor if sigma > 0 else ~(overlaps > limit)
        stays[best] = False
        left, scores = left[stays], scores[stays]
    return kept, kept_scores


def _select_boxes(
    boxes: Array, scores: Array, most: Any, limit: Array, floor: Any = -np.inf, sigma: Any = 0
) -> tuple[list[int], list[float]]:
    if not 0 <= limit <= 1 or sigma < 0:
        raise InvalidArgumentError(
            "Non-max suppression needs an iou_threshold in [0, 1] and a soft_nms_sigma of 0 or "
            f"more, but has {limit} and {sigma}."
        )
    return _select(_iou(boxes), scores, most, limit, floor, sigma)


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
def non_max_suppression_with_overlaps(overlaps: Array, *inputs: Array) -> list[int]:
    """Takes the overlap of each pair from a matrix."""
    return _select(lambda one, others: overlaps[others, one], *inputs)[0]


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
    *limits: Array,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> tuple[Array, ...]:
    """For each image, the best of what suppression keeps within each class."""
    batch, count, classes = scores.shape
    room = min(int(total), int(per_class) * classes) if pad_per_class else int(total)
    boxes = np.broadcast_to(boxes, (batch, count, classes, 4))
    rows, found = np.zeros((batch, room, 6), np.float32), np.zeros(batch, np.int32)
    for image in range(batch):
        detections = []
        for label in range(classes):
            own = boxes[image, :, label]
            kept, values = _select_boxes(own, scores[image, :, label], per_class, *limits)
            detections += [(*own[box], s, label) for box, s in zip(kept, values, strict=True)]
        best = sorted(detections, key=lambda row: -row[4])[:room]
        rows[image, : len(best)], found[image] = np.reshape(best, (-1, 6)), len(best)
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
