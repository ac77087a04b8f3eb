"""Ops that decode and encode image files. As in TensorFlow, most decoders take any format."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import INDEX, DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.op import host_op
from headrace.core.spec import UNKNOWN, Array, Dims, Spec, known, merge_dims, unknown_dims
from headrace.core.tensor import boxed
from headrace.formats import images as files
from headrace.ops.arguments import check_choice

_DEPTHS = frozenset({dtypes.uint8, dtypes.uint16})
_JPEG_CHANNELS = {"": (1, 3), "grayscale": (1,), "rgb": (3,)}


def _decoded(
    contents: Array,
    channels: int,
    dtype: DType = dtypes.uint8,
    first_only: bool = False,
    **jpeg: Any,
) -> Array:
    """An image, or the frames of a format that can hold several."""
    data = contents.item()
    match kind := files.format_of(data):
        case "Jpeg":
            pixels = files.read_jpeg(data, channels, **jpeg)
        case "Png":
            pixels = files.read_png(data, channels)
        case "Bmp":
            pixels = files.read_bmp(data, channels)
        case _:
            pixels = files.read_frames(data, channels, first_only)
    if dtype is dtypes.float32:
        return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    if dtype.size > pixels.itemsize:
        return pixels * np.uint16(257 if kind == "Png" else 256)
    return pixels >> 8 if dtype.size < pixels.itemsize else pixels


def _still(pixels: Array) -> Array:
    if pixels.ndim == 4 and len(pixels) != 1:
        raise ValueError(f"This file has {len(pixels)} frames. Use decode_gif or decode_image.")
    return pixels.reshape(pixels.shape[-3:])


def _frames(pixels: Array) -> Array:
    return pixels if pixels.ndim == 4 else pixels[None]


@host_op("DecodeImage(contents: string) -> image: dtype", dtype=_DEPTHS | {dtypes.float32})
def decode_image(
    contents: Array,
    *,
    channels: int = 0,
    dtype: DType = dtypes.uint8,
    expand_animations: bool = True,
) -> Array:
    """An image or, from a GIF or WebP file with `expand_animations`, a stack of frames."""
    pixels = _decoded(contents, channels, dtype, first_only=not expand_animations)
    return pixels if expand_animations else _still(pixels)


@host_op("DecodeJpeg(contents: string) -> image: uint8")
def decode_jpeg(
    contents: Array,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1.0,
    dct_method: str = "",
) -> Array:
    """An image, made smaller by `ratio`."""
    options: Any = {"smooth_chroma": fancy_upscaling, "fast": dct_method != "INTEGER_ACCURATE"}
    try:
        pixels = _decoded(contents, channels, ratio=ratio, recover=try_recover_truncated, **options)
    except ValueError as error:
        if acceptable_fraction < 1 and not try_recover_truncated:
            hint = "acceptable_fraction is not implemented without try_recover_truncated."
            raise ValueError(f"{error} {hint}") from None
        raise
    return _still(pixels)


@host_op("DecodeAndCropJpeg(contents: string, crop_window: int32) -> image: uint8")
def decode_and_crop_jpeg(
    contents: Array,
    window: Array,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1.0,
    dct_method: str = "",
) -> Array:
    """The part of an image at (top, left, height, width)."""
    assert decode_jpeg.numpy_kernel is not None
    pixels = decode_jpeg.numpy_kernel(
        contents,
        channels=channels,
        ratio=ratio,
        fancy_upscaling=fancy_upscaling,
        try_recover_truncated=try_recover_truncated,
        acceptable_fraction=acceptable_fraction,
        dct_method=dct_method,
    )
    top, left, height, width = window.tolist()
    crop = pixels[top : top + height, left : left + width]
    if min(top, left) < 0 or min(height, width) < 1 or crop.shape[:2] != (height, width):
        raise ValueError(f"The crop_window {window} does not lie in shape {pixels.shape}.")
    return crop.copy()


@host_op("DecodePng(contents: string) -> image: dtype", dtype=_DEPTHS)
def decode_png(contents: Array, *, channels: int = 0, dtype: DType = dtypes.uint8) -> Array:
    """An image of 8 or 16 bits a channel."""
    return _still(_decoded(contents, channels, dtype))


@host_op("DecodeBmp(contents: string) -> image: uint8")
def decode_bmp(contents: Array, *, channels: int = 0) -> Array:
    """An image."""
    return _still(_decoded(contents, channels))


@host_op("DecodeGif(contents: string) -> image: uint8")
def decode_gif(contents: Array) -> Array:
    """A stack of RGB frames."""
    return _frames(_decoded(contents, 3))


@host_op("DecodeWebP(contents: string) -> image: dtype", dtype=frozenset({dtypes.uint8}))
def decode_webp(contents: Array, *, channels: int = 0, dtype: DType = dtypes.uint8) -> Array:
    """A stack of frames."""
    return _frames(_decoded(contents, channels))


def _decoded_shape(
    name: str, rank: int, contents: Spec, window: Spec | None = None, **attrs: Any
) -> Dims | None:
    contents.ranked(0, f"{name}'s contents")
    channels = attrs.get("channels", 3)
    check_choice(channels, range(5), f"{name}'s channels")
    check_choice(attrs.get("ratio", 1), (1, 2, 4, 8), f"{name}'s ratio")
    methods = "", "INTEGER_FAST", "INTEGER_ACCURATE"
    check_choice(attrs.get("dct_method", ""), methods, f"{name}'s dct_method")
    if attrs.get("expand_animations"):
        return None
    sizes = unknown_dims(rank - 1)
    if window is not None:
        merge_dims(window.dims, (4,), f"{name}'s crop_window and (top, left, height, width)")
        sizes = tuple(UNKNOWN if size < 1 else size for size in (window.sizes() or sizes * 2)[2:])
    return *sizes, channels or UNKNOWN


for _op in decode_image, decode_jpeg, decode_and_crop_jpeg, decode_png, decode_bmp:
    _op.shape(partial(_decoded_shape, _op.name, 3))
for _op in decode_gif, decode_webp:
    _op.shape(partial(_decoded_shape, _op.name, 4))


@host_op("ExtractJpegShape(contents: string) -> image_shape: output_type", output_type=INDEX)
def extract_jpeg_shape(contents: Array, *, output_type: DType = dtypes.int32) -> tuple[int, ...]:
    """Height, width and channels, from the header alone."""
    return files.jpeg_shape(contents.item())


extract_jpeg_shape.shape(lambda x, **_: (*x.ranked(0, "ExtractJpegShape's contents"), 3))


def _check_pixels(name: str, dims: Dims, channels: tuple[int, ...]) -> None:
    if 0 in dims[-3:] or (known(dims[-1]) and dims[-1] not in channels):
        raise InvalidArgumentError(
            f"{name} needs an image with pixels and a channel count in {channels}, "
            f"but it has shape {dims}."
        )


@host_op("EncodeJpeg(image: uint8) -> contents: string")
def encode_jpeg(
    image: Array,
    *,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
) -> Array:
    """A JPEG file."""
    data = files.write_jpeg(
        image,
        quality=quality,
        progressive=progressive,
        optimize=optimize_size,
        subsampling=2 if chroma_downsampling and image.shape[-1] == 3 else 0,
        dpi=(x_density, y_density),
        xmp=xmp_metadata.encode(),
    )
    # Pillow knows only inches. The unit is this byte of the JFIF header.
    return boxed(data[:13] + b"\2" + data[14:] if density_unit == "cm" else data)


@encode_jpeg.shape
def _encode_jpeg_shape(image: Spec, *, format: str, **attrs: Any) -> Dims:
    check_choice(format, _JPEG_CHANNELS, "EncodeJpeg's format")
    check_choice(attrs["density_unit"], ("in", "cm"), "EncodeJpeg's density_unit")
    _check_quality(attrs["quality"])
    _check_pixels("EncodeJpeg", image.ranked(3, "EncodeJpeg's image"), _JPEG_CHANNELS[format])
    return ()


def _check_quality(quality: Any) -> None:
    if not 0 <= quality <= 100:
        raise InvalidArgumentError(f"The quality of a JPEG file is from 0 to 100, not {quality}.")


@host_op("EncodeJpegVariableQuality(images: uint8, quality: int32) -> contents: string")
def encode_jpeg_variable_quality(image: Array, quality: Array) -> Array:
    """A JPEG file, of a quality that is data."""
    _check_quality(quality)
    return boxed(files.write_jpeg(image, quality=int(quality), dpi=(300, 300)))


@encode_jpeg_variable_quality.shape
def _variable_quality_shape(image: Spec, quality: Spec) -> Dims:
    name = "EncodeJpegVariableQuality"
    _check_pixels(name, image.ranked(3, f"{name}'s image"), (1, 3))
    return quality.ranked(0, f"{name}'s quality")


@host_op("EncodePng(image: T) -> contents: string", T=_DEPTHS)
def encode_png(images: Array, *, compression: int = -1) -> Array:
    """A PNG file for each image."""
    encoded = np.empty(images.shape[:-3], object)
    for index in np.ndindex(encoded.shape):
        encoded[index] = files.write_png(images[index], compression)
    return encoded


@encode_png.shape
def _encode_png_shape(images: Spec, *, compression: int) -> Dims | None:
    check_choice(compression, range(-1, 10), "EncodePng's compression")
    if (dims := images.ranked_at_least(3, "EncodePng's image")) is None:
        return None
    _check_pixels("EncodePng", dims, (1, 2, 3, 4))
    return dims[:-3]
