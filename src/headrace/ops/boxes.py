"""Ops that draw and sample boxes, each (top, left, bottom, right) as fractions of an image."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain, count
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, INDEX, INTEGERS
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import host_op
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, merge_dims
from headrace.ops import philox
from headrace.ops.philox import ArraySource, Position
from headrace.ops.streams import Stream, random_op, stream_of

# TensorFlow's sequence of colours, each digit being a channel in halves.
_PALETTE = ("2202", "0022", "2002", "0202", "1012", "1102", "1002", "0012", "0222", "2022")
_INPUTS = "image_size: T, bounding_boxes: float32, min_object_covered: float32"
_OUTPUTS = "begin: T, size: T, bboxes: float32"


@host_op("DrawBoundingBoxesV2(images: T, boxes: float32, colors: float32) -> output: T", T=FLOATS)
def draw_bounding_boxes(images: Array, boxes: Array, colors: Array) -> Array:
    """Outlines each image's boxes, taking the colours in turn."""
    _, height, width, channels = images.shape
    if not colors.size:
        colors = np.array([[int(digit) / 2 for digit in color] for color in _PALETTE])
    elif colors.ndim != 2 or colors.shape[1] < channels:
        raise ValueError(f"colors needs rows of {channels} channels, but has shape {colors.shape}.")
    corners = (boxes * np.array([height - 1, width - 1] * 2, np.float32)).astype(np.int64)
    # Each side is a run of pixels: its first, its length, and the step from one to the next.
    limits = np.array([height, width] * 2)
    low, high = np.maximum(corners[..., :2], 0), np.minimum(corners[..., 2:], limits[:2] - 1)
    spans = np.maximum(high - low + 1, 0)
    shown = (corners >= 0) & (corners < limits) & spans.all(-1, keepdims=True)
    lengths = (np.tile(spans[..., ::-1], 2) * shown).ravel()
    steps = np.array([1, width] * 2)
    firsts = corners * steps[::-1] + np.tile(low[..., ::-1], 2) * steps
    firsts += np.arange(len(images))[:, None, None] * height * width
    side = np.arange(len(lengths)).repeat(lengths)
    along = np.arange(len(side)) - (lengths.cumsum() - lengths)[side]
    drawn, box = images.copy(), side // 4 % max(boxes.shape[1], 1)
    pixels = firsts.take(side) + along * steps[side % 4]
    drawn.reshape(-1, channels)[pixels] = colors[:, :channels].take(box, 0, mode="wrap")
    return drawn


@draw_bounding_boxes.without_gradient().shape
def _draw_shape(images: Spec, boxes: Spec, colors: Spec) -> Dims:
    dims = images.ranked(4, "DrawBoundingBoxesV2's images")
    what = "DrawBoundingBoxesV2's boxes and (batch, boxes, 4)"
    merge_dims(boxes.dims, (dims[0], UNKNOWN, 4), what)
    if dims[3] not in (1, 3, 4, UNKNOWN):
        raise InvalidArgumentError(f"DrawBoundingBoxesV2 needs 1, 3 or 4 channels, not {dims[3]}.")
    return dims


def _attempt(
    words: Iterator[int], height: int, width: int, ratios: Array, areas: Array
) -> tuple[int, int, int, int] | None:
    """The top, left, height and width of a random crop, if it has an allowed area and fits.

    The arithmetic is float32, so that a seed gives the crop that it gives in TensorFlow.
    """
    source = ArraySource(lambda _: np.array([next(words)], np.uint32), 1)
    ratio = philox.uniform(source, dtypes.float32)[0] * (ratios[1] - ratios[0]) + ratios[0]
    least, most = areas * width * height
    rows, tallest = round(math.sqrt(least / ratio)), round(math.sqrt(most / ratio))
    if round(tallest * ratio) > width:
        tallest = int((width + 0.5) / float(ratio))
        tallest -= round(tallest * ratio) > width
    tallest = min(tallest, height)
    rows = rows + next(words) % (tallest - rows + 1) if rows < tallest else tallest
    rows += rows * round(rows * ratio) < least
    rows -= rows * round(rows * ratio) > most
    rows, columns = int(rows), round(int(rows) * ratio)
    if not (least <= rows * columns <= most and 0 < rows <= height and 0 < columns <= width):
        return None
    top, left = (next(words) % room if room else 0 for room in (height - rows, width - columns))
    return top, left, rows, columns


def _sample(
    position: Position,
    image_size: Array,
    boxes: Array,
    covered: Array,
    ranges: tuple[tuple[float, ...], ...],
    attempts: int,
    use_image: bool,
) -> tuple[Any, ...]:
    height, width, _ = image_size.tolist()
    if min(height, width) < 1 or not 0 <= covered <= 1 or ((boxes < 0) | (boxes > 1)).any():
        raise InvalidArgumentError(
            "Sampling a box needs a positive image_size, and bounding_boxes and min_object_covered "
            f"in [0, 1], but has {image_size}, {boxes} and {covered}."
        )
    if not boxes.size and not use_image:
        raise InvalidArgumentError(
            "There are no bounding_boxes. Set use_image_if_no_bounding_boxes to sample anyway."
        )
    extent = np.array([height, width] * 2, np.float32)
    objects = np.trunc((boxes.reshape(-1, 4) if boxes.size else np.array([[0, 0, 1, 1]])) * extent)
    tops, lefts, bottoms, rights = objects.T.copy()
    areas = (bottoms - tops) * (rights - lefts)
    runs = (Position(position.key, position.counter + 8 * run).words(32) for run in count())
    words, limits = chain.from_iterable(run.tolist() for run in runs), np.array(ranges, np.float32)
    for _ in range(attempts):
        if crop := _attempt(words, height, width, *limits):
            top, left, rows, columns = crop
            down = np.minimum(bottoms, top + rows) - np.maximum(tops, top)
            across = np.minimum(rights, left + columns) - np.maximum(lefts, left)
            shared = np.maximum(down, 0) * np.maximum(across, 0)
            if ((areas >= 1) & (np.float32(shared / areas) >= covered)).any():
                break
    else:
        top, left, rows, columns = 0, 0, height, width
    box = np.array([[[top, left, top + rows, left + columns]]], np.float32) / extent
    return np.array([top, left, 0]), np.array([rows, columns, -1]), box


@random_op(f"SampleDistortedBoundingBoxV2({_INPUTS}) -> {_OUTPUTS}", T=INTEGERS)
def sample_distorted_bounding_box(
    image_size: Array,
    boxes: Array,
    covered: Array,
    *,
    seed: int = 0,
    seed2: int = 0,
    aspect_ratio_range: tuple[float, ...] = (0.75, 1.33),
    area_range: tuple[float, ...] = (0.05, 1.0),
    max_attempts: int = 100,
    use_image_if_no_bounding_boxes: bool = False,
    _stream: Stream | None = None,
) -> tuple[Any, ...]:
    """A random crop that covers enough of some box, as Slice's arguments and as a box."""
    options = (aspect_ratio_range, area_range), max_attempts, use_image_if_no_bounding_boxes
    position = stream_of(_stream, seed, seed2, "box", *options).take(max_attempts)
    return _sample(position, image_size, boxes, covered, *options)


@host_op(
    f"StatelessSampleDistortedBoundingBox({_INPUTS}, seed: Tseed) -> {_OUTPUTS}",
    T=INTEGERS,
    Tseed=INDEX,
)
def stateless_sample_distorted_bounding_box(
    image_size: Array,
    boxes: Array,
    covered: Array,
    seed: Array,
    *,
    aspect_ratio_range: tuple[float, ...] = (0.75, 1.33),
    area_range: tuple[float, ...] = (0.05, 1.0),
    max_attempts: int = 100,
    use_image_if_no_bounding_boxes: bool = False,
) -> tuple[Any, ...]:
    """The same crop for the same seed."""
    options = (aspect_ratio_range, area_range), max_attempts, use_image_if_no_bounding_boxes
    return _sample(Position.scrambled(seed), image_size, boxes, covered, *options)


@sample_distorted_bounding_box.without_gradient().shape
@stateless_sample_distorted_bounding_box.without_gradient().shape
def _sample_shape(
    image_size: Spec, boxes: Spec, covered: Spec, seed_input: Spec | None = None, **attrs: Any
) -> tuple[Dims, ...]:
    name = "SampleDistortedBoundingBox"
    merge_dims(image_size.dims, (3,), f"{name}'s image_size and (height, width, channels)")
    merge_dims(boxes.dims, (UNKNOWN, UNKNOWN, 4), f"{name}'s boxes and (batch, boxes, 4)")
    covered.ranked(0, f"{name}'s min_object_covered")
    if seed_input is not None:
        merge_dims(seed_input.dims, (2,), f"{name}'s seed and a pair")
    ratios, areas, attempts = (
        attrs[k] for k in ("aspect_ratio_range", "area_range", "max_attempts")
    )
    if len(ratios) != 2 or len(areas) != 2 or min(*ratios, *areas, attempts) <= 0 or max(areas) > 1:
        raise InvalidArgumentError(
            f"{name} needs two positive aspect ratios, two areas in (0, 1] and at least one "
            f"attempt, but has {ratios}, {areas} and {attempts}."
        )
    return (3,), (3,), (1, 1, 4)
