"""Ops that write events for TensorBoard, and TensorFlow 1's ops that make serialised Summaries."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import InvalidArgumentError, NotFoundError
from headrace.core.op import Op, host_op
from headrace.core.spec import Array, Dims, Spec, merge_dims
from headrace.core.tensor import boxed
from headrace.ops import audio, codecs

if TYPE_CHECKING:
    from headrace.formats.events import EventWriter

_REALS = dtypes.FLOATS | dtypes.INTEGERS
_RED = np.array([255, 0, 0, 255], np.uint8)


class _Slot:
    """What a writer's handle holds: an open file, or none."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.writer: EventWriter | None = None


_SHARED: dict[str, _Slot] = {}


def _slot(handle: Array) -> _Slot:
    if not isinstance(slot := handle[()], _Slot):
        raise InvalidArgumentError(f"A summary writer is needed, but this handle holds {slot}.")
    return slot


def _writer(handle: Array) -> EventWriter:
    if (writer := _slot(handle).writer) is None:
        raise NotFoundError("The summary writer has been closed, or was never initialised.")
    return writer


def _parsed(name: str, data: bytes) -> Any:
    from google.protobuf.message import DecodeError

    from headrace.formats.protos import message_class

    try:
        return message_class("event", name).FromString(data)
    except DecodeError:
        raise InvalidArgumentError(f"{data!r:.80} is not a serialised {name}.") from None


def _writer_op(signature: str) -> Callable[[Callable[..., None]], Op]:
    """Defines an op without outputs, whose inputs, all but `tensor`, are scalars."""

    def define(kernel: Callable[..., None]) -> Op:
        op = host_op(signature, stateful=True)(kernel).without_gradient()

        @op.shape
        def check(*inputs: Spec) -> None:
            for arg, spec in zip(op.signature.inputs, inputs, strict=True):
                if arg.name != "tensor":
                    spec.ranked(0, f"{op.name}'s {arg.name}")

        return op

    return define


@host_op("SummaryWriter() -> writer: resource", stateful=True)
def summary_writer(*, shared_name: str = "", container: str = "") -> Array:
    """The handle of a writer: the same for the same shared name, and otherwise new."""
    slot = _Slot(f"{container}/{shared_name}")
    return boxed(_SHARED.setdefault(slot.name, slot) if shared_name else slot)


summary_writer.without_gradient().shape(lambda **_: ())


@_writer_op(
    "CreateSummaryFileWriter(writer: resource, logdir: string, max_queue: int32, "
    "flush_millis: int32, filename_suffix: string)"
)
def create_summary_file_writer(
    handle: Array, logdir: Array, max_queue: Array, flush_millis: Array, suffix: Array
) -> None:
    """Starts an event file, unless the writer has one."""
    from headrace.formats.events import EventWriter

    if (slot := _slot(handle)).writer is None:
        seconds = int(flush_millis) / 1000
        slot.writer = EventWriter(logdir.item(), int(max_queue), seconds, suffix.item().decode())


@_writer_op("FlushSummaryWriter(writer: resource)")
def flush_summary_writer(handle: Array) -> None:
    """Makes the events so far visible to readers."""
    if (writer := _slot(handle).writer) is not None:
        writer.flush()


@_writer_op("CloseSummaryWriter(writer: resource)")
def close_summary_writer(handle: Array) -> None:
    """Finishes the event file."""
    slot = _slot(handle)
    writer, slot.writer = slot.writer, None
    _SHARED.pop(slot.name, None)
    if writer is not None:
        writer.close()


def _tensor_value(tag: Array, tensor: Array, metadata: Array) -> dict[str, Any]:
    from headrace.formats.tensors import pack_tensor

    described = _parsed("SummaryMetadata", metadata.item()) if metadata.item() else None
    return {"tag": tag.item(), "tensor": pack_tensor(tensor), "metadata": described}


@_writer_op(
    "WriteSummary(writer: resource, step: int64, tensor: T, tag: string, summary_metadata: string)"
)
def write_summary(handle: Array, step: Array, tensor: Array, tag: Array, metadata: Array) -> None:
    """Writes a tensor under a tag."""
    _writer(handle).add(step=int(step), summary={"value": [_tensor_value(tag, tensor, metadata)]})


@_writer_op("WriteRawProtoSummary(writer: resource, step: int64, tensor: string)")
def write_raw_proto_summary(handle: Array, step: Array, summaries: Array) -> None:
    """Writes serialised Summaries, as one event."""
    values = [value for data in summaries.flat for value in _parsed("Summary", data).value]
    _writer(handle).add(step=int(step), summary={"value": values})


@_writer_op("WriteGraphSummary(writer: resource, step: int64, tensor: string)")
def write_graph_summary(handle: Array, step: Array, graph_def: Array) -> None:
    """Writes a serialised GraphDef."""
    _writer(handle).add(step=int(step), graph_def=graph_def.item())


@_writer_op("ImportEvent(writer: resource, event: string)")
def import_event(handle: Array, event: Array) -> None:
    """Writes a serialised Event as it is."""
    _writer(handle).add_event(_parsed("Event", event.item()))


def _summary(values: Iterable[Any]) -> Array:
    from headrace.formats.events import Summary

    return boxed(Summary(value=values).SerializeToString())


def _tagged_shape(tag: Spec, *_: Spec, **attrs: Any) -> Dims:
    return tag.ranked(0, "A summary's tag")


@host_op("ScalarSummary(tags: string, values: T) -> summary: string", T=_REALS)
def scalar_summary(tags: Array, values: Array) -> Array:
    """A Summary of a number for each tag."""
    pairs = zip(tags.flat, values.flat, strict=True)
    return _summary({"tag": tag, "simple_value": float(value)} for tag, value in pairs)


@scalar_summary.without_gradient().shape
def _scalar_summary_shape(tags: Spec, values: Spec) -> Dims:
    merge_dims(tags.dims, values.dims, "ScalarSummary's tags and values")
    return ()


@cache
def _bucket_limits() -> Array:
    """From 1e-12 to 1e20 in steps of a tenth, on both sides of zero."""
    growing = np.cumprod([1e-12] + [1.1] * 800)
    positive = np.append(growing[growing < 1e20], sys.float_info.max)
    return np.concatenate([-positive[::-1], [0], positive])


@host_op("HistogramSummary(tag: string, values: T) -> summary: string", T=_REALS)
def histogram_summary(tag: Array, values: Array) -> Array:
    """A Summary of how many values lie in each of a fixed set of buckets."""
    x, limits = values.astype(np.float64).ravel(), _bucket_limits()
    if not np.isfinite(x).all():
        raise InvalidArgumentError(
            f"The histogram {tag.item().decode()} has NaN or infinite values."
        )
    counts = np.bincount(limits[:-1].searchsorted(x, "right"), minlength=len(limits))
    # Of a run of empty buckets, only the last is listed.
    listed = (counts > 0) | np.append(counts[1:] > 0, True)
    histogram = {
        "min": x.min(initial=limits[-1]),
        "max": x.max(initial=limits[0]),
        "num": x.size,
        "sum": x.sum(),
        "sum_squares": x @ x,
        "bucket_limit": limits[listed].tolist(),
        "bucket": counts[listed].tolist(),
    }
    return _summary([{"tag": tag.item(), "histo": histogram}])


def _clips(tag: Array, kind: str, clips: Array, most: int, encode: Callable[..., Any]) -> Array:
    tags = (f"{tag.item().decode()}/{kind}" + (f"/{i}" if most > 1 else "") for i in range(most))
    return _summary({"tag": t, kind: encode(clip)} for t, clip in zip(tags, clips, strict=False))


def _as_pixels(image: Array, bad_color: Array) -> Array:
    """Stretches floats to fill a byte, with zero at 0 or, if any is negative, in the middle."""
    if image.dtype == np.uint8:
        return image
    image = image.astype(np.float32)
    is_finite = np.isfinite(image).all(-1)
    reach, is_signed = abs(image[is_finite]).max(initial=0), (image[is_finite] < 0).any()
    scale = 0 if reach < 1e-6 else np.float32(127 if is_signed else 255) / reach
    pixels = (image * scale + np.float32(128 * is_signed)).astype(np.uint8)
    pixels[~is_finite] = bad_color[: image.shape[-1]]
    return pixels


@host_op(
    "ImageSummary(tag: string, tensor: T) -> summary: string",
    T=frozenset({dtypes.uint8, dtypes.float16, dtypes.float32, dtypes.float64}),
)
def image_summary(
    tag: Array, images: Array, *, max_images: int = 3, bad_color: Array = _RED
) -> Array:
    """A Summary of the first images of a batch. `bad_color` marks pixels that are not finite."""
    encode_png: Any = codecs.encode_png.numpy_kernel

    def encoded(image: Array) -> dict[str, Any]:
        sizes = dict(zip(("height", "width", "colorspace"), image.shape, strict=True))
        return {**sizes, "encoded_image_string": encode_png(_as_pixels(image, bad_color))[()]}

    return _clips(tag, "image", images, max_images, encoded)


@image_summary.without_gradient().shape
def _image_summary_shape(tag: Spec, images: Spec, **_: Any) -> Dims:
    channels = images.ranked(4, "ImageSummary's images")[-1]
    if channels < 1 or channels == 2 or channels > 4:
        raise InvalidArgumentError(f"ImageSummary needs 1, 3 or 4 channels, not {channels}.")
    return _tagged_shape(tag)


@host_op("AudioSummaryV2(tag: string, tensor: float32, sample_rate: float32) -> summary: string")
def audio_summary(tag: Array, sounds: Array, sample_rate: Array, *, max_outputs: int = 3) -> Array:
    """A Summary of the first sounds of a batch."""
    encode_wav: Any = audio.encode_wav.numpy_kernel

    def encoded(sound: Array) -> dict[str, Any]:
        sound = sound[:, None] if sound.ndim == 1 else sound
        return {
            "sample_rate": float(sample_rate),
            "length_frames": sound.shape[0],
            "num_channels": sound.shape[1],
            "encoded_audio_string": encode_wav(sound, sample_rate.round())[()],
            "content_type": "audio/wav",
        }

    return _clips(tag, "audio", sounds, max_outputs, encoded)


@audio_summary.without_gradient().shape
def _audio_summary_shape(tag: Spec, sounds: Spec, sample_rate: Spec, **_: Any) -> Dims:
    if sounds.rank not in (None, 2, 3):
        raise InvalidArgumentError(f"AudioSummary needs rank 2 or 3, not the shape {sounds.dims}.")
    return _tagged_shape(tag)


@host_op(
    "TensorSummaryV2(tag: string, tensor: T, serialized_summary_metadata: string) -> "
    "summary: string"
)
def tensor_summary(tag: Array, tensor: Array, metadata: Array) -> Array:
    """A Summary of any tensor."""
    value = _tensor_value(tag, tensor, metadata)
    return _summary([value | {"metadata": value["metadata"] or {}}])


@host_op("MergeSummary(inputs: N*string) -> summary: string")
def merge_summary(inputs: Sequence[Array]) -> Array:
    """One Summary of the values of several, whose tags must differ."""
    summaries = (_parsed("Summary", data) for array in inputs for data in array.flat)
    values, seen = [value for summary in summaries for value in summary.value], set()
    for value in values:
        if value.tag and value.tag in seen:
            raise InvalidArgumentError(f"Two of the summaries have the tag {value.tag!r}.")
        seen.add(value.tag)
    return _summary(values)


histogram_summary.without_gradient().shape(_tagged_shape)
tensor_summary.without_gradient().shape(_tagged_shape)
merge_summary.without_gradient().shape(lambda inputs: ())
