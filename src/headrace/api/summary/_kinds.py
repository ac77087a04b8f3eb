"""The summaries that TensorBoard has dashboards for. Each says whether it was written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import headrace as tf
from headrace.api.summary._writers import summary_scope, write
from headrace.core.tensor import Tensor
from headrace.formats.events import plugin_metadata

# The audio plugin's own message, with its field `encoding` set to WAV.
_WAV = b"\x10\x0b"


def _write(
    plugin: str, name: str, step: Any, description: str | None, value: Callable[[], Tensor]
) -> Tensor:
    metadata = plugin_metadata(plugin, description, _WAV if plugin == "audio" else b"")
    with summary_scope(name, f"{plugin.removesuffix('s')}_summary") as (tag, _):
        return write(tag, value, step, metadata)


def _ranked(data: Any, rank: int, name: str) -> Tensor:
    data = tf.convert_to_tensor(data)
    if data.shape.rank is None:
        return tf.ensure_shape(data, [None] * rank)
    if data.shape.rank != rank:
        raise ValueError(f"The summary {name!r} needs rank {rank}, but has shape {data.shape}.")
    return data


def _first(data: Tensor, max_outputs: Any) -> Tensor:
    tf.debugging.assert_non_negative(max_outputs, "max_outputs cannot be negative.")
    return data[:max_outputs]


def scalar(name: str, data: Any, step: Any = None, description: str | None = None) -> Tensor:
    """Writes one number. `description` is in Markdown."""
    number = _ranked(data, 0, name)
    return _write("scalars", name, step, description, lambda: tf.cast(number, tf.float32))


def text(name: str, data: Any, step: Any = None, description: str | None = None) -> Tensor:
    """Writes a string of Markdown, or a table of them."""
    strings = tf.convert_to_tensor(data)
    if strings.dtype is not tf.string:
        raise TypeError(f"The summary {name!r} needs strings, not {strings.dtype.name}.")
    return _write("text", name, step, description, lambda: strings)


def histogram(
    name: str, data: Any, step: Any = None, buckets: Any = None, description: str | None = None
) -> Tensor:
    """Writes how many of the values lie in each of `buckets` (30) equal parts of their range."""
    count = 30 if buckets is None else buckets
    return _write("histograms", name, step, description, lambda: _buckets(data, count))


def _buckets(data: Any, count: Any) -> Tensor:
    """A row for each bucket: its left edge, its right edge, and its number of values."""
    values = tf.reshape(tf.cast(tf.stop_gradient(data), tf.float64), [-1])
    count = tf.maximum(tf.cast(count, tf.int32), 0)
    parts, is_empty = tf.cast(count, tf.float64), tf.size(values) == 0
    low, high = (
        tf.where(is_empty, tf.zeros([], tf.float64), extreme(values))
        for extreme in (tf.reduce_min, tf.reduce_max)
    )
    width = (high - low) / parts
    places = tf.where(low == high, parts, tf.floor((values - low) / width))
    ids = tf.where(tf.math.is_finite(places), tf.minimum(tf.cast(places, tf.int32), count - 1), -1)
    counts = tf.math.unsorted_segment_sum(tf.ones_like(values), ids, count)
    edges = tf.concat([low + width * tf.cast(tf.range(count), tf.float64), [high]], 0)
    return tf.stack([edges[:-1], edges[1:], counts], 1)


def image(
    name: str, data: Any, step: Any = None, max_outputs: Any = 3, description: str | None = None
) -> Tensor:
    """Writes the first images of `[k, height, width, channels]`: bytes, or floats in [0, 1]."""

    def encoded() -> Tensor:
        images = _first(_ranked(data, 4, name), max_outputs)
        pixels = tf.image.convert_image_dtype(images, tf.uint8, saturate=True)
        width_and_height = tf.strings.as_string(tf.shape(images)[2:0:-1])
        return tf.concat([width_and_height, tf.io.encode_png(pixels)], 0)

    return _write("images", name, step, description, encoded)


def audio(
    name: str,
    data: Any,
    sample_rate: Any,
    step: Any = None,
    max_outputs: Any = 3,
    encoding: str | None = None,
    description: str | None = None,
) -> Tensor:
    """Writes the first sounds of `[k, frames, channels]`, whose samples lie in [-1, 1]."""
    if encoding not in (None, "wav"):
        raise ValueError(f'The only encoding is "wav", not {encoding!r}.')

    def encoded() -> Tensor:
        files = tf.map_fn(
            lambda sound: tf.audio.encode_wav(sound, sample_rate),
            _first(_ranked(data, 3, name), max_outputs),
            fn_output_signature=tf.string,
        )
        labels = tf.fill(tf.shape(files), "")
        return tf.stack([files, labels], 1)

    return _write("audio", name, step, description, encoded)
