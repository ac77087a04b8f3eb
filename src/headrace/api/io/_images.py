"""Image files, for tf.io and tf.image. `channels` is 1, 3 or 4, or 0 for what the file has."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.dtypes import as_dtype
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.formats.images import JPEG_START
from headrace.graph.scopes import name_scope
from headrace.ops import codecs, elementwise

__all__ = [
    "decode_and_crop_jpeg",
    "decode_bmp",
    "decode_gif",
    "decode_image",
    "decode_jpeg",
    "decode_png",
    "decode_webp",
    "encode_jpeg",
    "encode_png",
    "extract_jpeg_shape",
    "is_jpeg",
]


def decode_image(
    contents: Any,
    channels: int | None = None,
    dtype: Any = dtypes.uint8,
    name: str | None = None,
    expand_animations: bool = True,
) -> Tensor:
    """The pixels of a JPEG, PNG, BMP, GIF or WebP file, scaled to the range of the dtype.

    The last two give a stack of frames, so the rank is open unless `expand_animations` is False.
    """
    from headrace.api.image._color import convert_image_dtype

    with name_scope(name or "decode_image"):
        dtype = as_dtype(dtype)
        direct = dtype if dtype in (dtypes.uint8, dtypes.float32) else dtypes.uint16
        image = codecs.decode_image(
            contents, channels=channels or 0, dtype=direct, expand_animations=expand_animations
        )
        return image if direct is dtype else convert_image_dtype(image, dtype)


def decode_jpeg(
    contents: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Tensor:
    """The pixels of a JPEG file, made smaller by a `ratio` of 1, 2, 4 or 8."""
    options = ratio, fancy_upscaling, try_recover_truncated, acceptable_fraction, dct_method
    return codecs.decode_jpeg(contents, name=name, **_jpeg_attrs(channels, *options))


def decode_and_crop_jpeg(
    contents: Any,
    crop_window: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Tensor:
    """The part of `decode_jpeg`'s result at (top, left, height, width)."""
    options = ratio, fancy_upscaling, try_recover_truncated, acceptable_fraction, dct_method
    attrs = _jpeg_attrs(channels, *options)
    return codecs.decode_and_crop_jpeg(contents, crop_window, name=name, **attrs)


def _jpeg_attrs(*values: Any) -> dict[str, Any]:
    pairs = zip(codecs.decode_jpeg.signature.declared, values, strict=True)
    return {name: value for name, value in pairs if value is not None}


def decode_png(
    contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None
) -> Tensor:
    """The pixels of a PNG file, as uint8 or uint16."""
    return codecs.decode_png(contents, channels=channels or 0, dtype=as_dtype(dtype), name=name)


def decode_bmp(contents: Any, channels: int = 0, name: str | None = None) -> Tensor:
    """The pixels of a BMP file."""
    return codecs.decode_bmp(contents, channels=channels or 0, name=name)


def decode_gif(contents: Any, name: str | None = None) -> Tensor:
    """The frames of a GIF file, with axes (frame, height, width, 3)."""
    return codecs.decode_gif(contents, name=name)


def decode_webp(
    contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None
) -> Tensor:
    """The frames of a WebP file, with axes (frame, height, width, channels)."""
    return codecs.decode_webp(contents, channels=channels or 0, dtype=as_dtype(dtype), name=name)


def extract_jpeg_shape(
    contents: Any, output_type: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    """The height, width and channels of a JPEG file, without decoding it."""
    return codecs.extract_jpeg_shape(contents, output_type=as_dtype(output_type), name=name)


def is_jpeg(contents: Any, name: str | None = None) -> Tensor:
    """Whether the bytes start as a JPEG file does."""
    return elementwise.equal(OPS["Substr"](contents, 0, len(JPEG_START)), JPEG_START, name=name)


def encode_jpeg(
    image: Any,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
    name: str | None = None,
) -> Tensor:
    """A JPEG file of a uint8 image with 1 or 3 channels."""
    return codecs.encode_jpeg(
        image,
        format=format,
        quality=quality,
        progressive=progressive,
        optimize_size=optimize_size,
        chroma_downsampling=chroma_downsampling,
        density_unit=density_unit,
        x_density=x_density,
        y_density=y_density,
        xmp_metadata=xmp_metadata,
        name=name,
    )


def encode_png(image: Any, compression: int = -1, name: str | None = None) -> Tensor:
    """A PNG file of each uint8 or uint16 image with 1 to 4 channels."""
    return codecs.encode_png(image, compression=compression, name=name)
