"""Boxes, each (y1, x1, y2, x2): suppressing, sampling and drawing them."""

from __future__ import annotations

import math
from collections import namedtuple
from typing import Any

from headrace.api.image._common import whole_number
from headrace.api.random._seeds import seed_attrs
from headrace.api.top.folding import map_fn
from headrace.core import dtypes
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.graph.scopes import name_scope
from headrace.ops import boxes as box_ops
from headrace.ops import elementwise, movement, suppression
from headrace.ops.images import as_float
from headrace.ops.sizes import sizes

Crop = namedtuple("Crop", "begin size bboxes")
Detections = namedtuple("Detections", "nmsed_boxes nmsed_scores nmsed_classes valid_detections")


def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: str | None = None,
) -> Tensor:
    """The indices of the best boxes, leaving out each that overlaps a better one too much."""
    limits = as_float(iou_threshold), as_float(score_threshold)
    return suppression.non_max_suppression(
        *_scored(boxes, scores), max_output_size, *limits, name=name
    )


def _scored(boxes: Any, scores: Any) -> tuple[Tensor, Tensor]:
    """Boxes and scores in one of the dtypes that the ops take."""
    scores = convert(scores, hint=dtypes.float32)
    dtype = dtypes.float16 if scores.dtype is dtypes.float16 else dtypes.float32
    return elementwise.cast_to(convert(boxes), dtype), elementwise.cast_to(scores, dtype)


def non_max_suppression_with_scores(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    soft_nms_sigma: Any = 0.0,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Indices and scores. With a positive sigma, overlap lowers a box's score instead."""
    limits = max_output_size, iou_threshold, score_threshold, soft_nms_sigma
    return suppression.non_max_suppression_v5(*_scored(boxes, scores), *limits, name=name)[:2]


def non_max_suppression_overlaps(
    overlaps: Any,
    scores: Any,
    max_output_size: Any,
    overlap_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: str | None = None,
) -> Tensor:
    """`non_max_suppression` from a square matrix of overlaps."""
    limits = max_output_size, overlap_threshold, score_threshold
    return suppression.non_max_suppression_with_overlaps(overlaps, scores, *limits, name=name)


def non_max_suppression_padded(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_to_max_output_size: bool = False,
    name: str | None = None,
    sorted_input: bool = False,
    canonicalized_coordinates: bool = False,
    tile_size: int = 512,
) -> tuple[Tensor, Tensor]:
    """Indices and their count. With padding there may be batch axes. The last three are hints."""
    with name_scope(name or "non_max_suppression_padded"):
        boxes, scores = _scored(boxes, scores)
        most = whole_number(max_output_size)
        limits = most, as_float(iou_threshold), as_float(score_threshold)

        def suppress(pair: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            padded = bool(pad_to_max_output_size)
            return suppression.non_max_suppression_v4(*pair, *limits, pad_to_max_output_size=padded)

        if boxes.shape.rank in (2, None):
            return suppress((boxes, scores))
        if not pad_to_max_output_size:
            raise ValueError(f"Boxes of shape {boxes.shape} need pad_to_max_output_size=True.")
        *batch, count = sizes(scores)
        rows = movement.reshape(boxes, [-1, count, 4]), movement.reshape(scores, [-1, count])
        kept, counts = map_fn(suppress, rows, fn_output_signature=(dtypes.int32, dtypes.int32))
        return movement.reshape(kept, [*batch, most]), movement.reshape(counts, batch)


def combined_non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size_per_class: Any,
    max_total_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
    name: str | None = None,
) -> Detections:
    """Suppresses within each class of each image, and keeps the best of all classes, padded."""
    limits = max_output_size_per_class, max_total_size, iou_threshold, score_threshold
    options: Any = {"pad_per_class": pad_per_class, "clip_boxes": clip_boxes, "name": name}
    return Detections(*suppression.combined_non_max_suppression(boxes, scores, *limits, **options))


def draw_bounding_boxes(images: Any, boxes: Any, colors: Any, name: str | None = None) -> Tensor:
    """Outlines each image's boxes, which range from 0 to 1, taking the colours in turn."""
    return box_ops.draw_bounding_boxes(images, boxes, [] if colors is None else colors, name=name)


def crop_attrs(ratios: Any, areas: Any, attempts: int | None, use_image: bool | None) -> Any:
    """The sampling ops' attributes, as far as they were given."""
    attrs = {
        "aspect_ratio_range": None if ratios is None else tuple(map(float, ratios)),
        "area_range": None if areas is None else tuple(map(float, areas)),
        "max_attempts": attempts,
        "use_image_if_no_bounding_boxes": use_image,
    }
    return {name: value for name, value in attrs.items() if value is not None}


def sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: Any = 0,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> Crop:
    """A random crop that covers enough of some box, as tf.slice's arguments and as a box."""
    attrs = crop_attrs(aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes)
    attrs |= seed_attrs(seed) if seed else {}
    inputs = image_size, bounding_boxes, min_object_covered
    return Crop(*box_ops.sample_distorted_bounding_box(*inputs, name=name, **attrs))


def stateless_sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: Any,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> Crop:
    """`sample_distorted_bounding_box`, decided by a seed of two integers."""
    attrs = crop_attrs(aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes)
    inputs = image_size, bounding_boxes, min_object_covered, seed
    return Crop(*box_ops.stateless_sample_distorted_bounding_box(*inputs, name=name, **attrs))
