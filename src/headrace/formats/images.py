"""Image files to arrays and back, by Pillow. A file that cannot be read raises ValueError."""

from __future__ import annotations

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from headrace.core.spec import Array

# A header that promises this many values is refused before anything is decoded.
MOST_VALUES = 1 << 29
JPEG_START = b"\xff\xd8\xff"
_PNG_START = b"\x89PNG\r\n\x1a\n"
_STARTS = {"Jpeg": JPEG_START, "Png": _PNG_START, "Gif": b"GIF8", "Bmp": b"BM"}
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_PNG_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
# The weights of red, green and blue in libpng's grey, out of 2 ** 15.
_PNG_GREY = np.array([9797, 19234, 3737], np.uint32)


def format_of(data: bytes) -> str:
    """The name that Pillow gives to the format's plugin."""
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "WebP"
    for name, start in _STARTS.items():
        if data.startswith(start):
            return name
    raise ValueError(
        f"These {len(data)} bytes are not a JPEG, PNG, GIF, BMP or WebP file: "
        f"they start with {data[:12]!r}."
    )


@contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    """Only the plugin of the file's own format ever sees it."""
    from PIL.Image import DecompressionBombError

    name = format_of(data)
    reader = getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
    try:
        yield reader(io.BytesIO(data))
    except (OSError, SyntaxError, EOFError, IndexError, struct.error, DecompressionBombError) as e:
        raise ValueError(f"This {name.upper()} file of {len(data)} bytes is corrupt: {e}") from None


def _check_size(image: Any, values_per_pixel: int) -> None:
    if image.width * image.height * values_per_pixel >= MOST_VALUES:
        raise ValueError(
            f"An image of {image.height} x {image.width} x {values_per_pixel} is too large: "
            f"the limit is {MOST_VALUES} values."
        )


def _pixels(image: Any, channels: int) -> Array:
    _check_size(image, channels)
    converted = image if image.mode == _MODES[channels] else image.convert(_MODES[channels])
    return np.asarray(converted).reshape(image.height, image.width, channels)


def jpeg_shape(data: bytes) -> tuple[int, int, int]:
    if format_of(data) != "Jpeg":
        raise ValueError(f"This is a {format_of(data).upper()} file, and not a JPEG file.")
    with _opened(data) as image:
        return image.height, image.width, image.layers


def read_jpeg(
    data: bytes,
    channels: int,
    ratio: int = 1,
    smooth_chroma: bool = True,
    fast: bool = True,
    recover: bool = False,
) -> Array:
    """`fast` allows the less exact transform, and `recover` ends a file that was cut short."""
    if channels not in (0, 1, 3):
        raise ValueError(f"A JPEG file gives 1 or 3 channels, not {channels}.")
    with _opened(data + b"\xff\xd9" if recover else data) as image:
        channels = channels or min(image.layers, 3)
        _check_size(image, channels)
        steps = _chroma_steps(image, ratio) if smooth_chroma and channels > 1 else (1, 1)
        # Pillow has one switch for both the fast transform and blocky chroma. TensorFlow's default
        # has the first without the second, so then the chroma is smoothed here.
        by_hand = fast and steps != (1, 1)
        image.draft("YCbCr" if by_hand else _MODES[channels], None)
        image._size = size = -(-image.width // ratio), -(-image.height // ratio)
        image.tile = [image.tile[0]._replace(extents=(0, 0, *size))]
        image.decoderconfig = ratio, int(fast or not (smooth_chroma or _is_whole(image, channels)))
        return _smooth_rgb(image, *steps) if by_hand else _pixels(image, channels)


def _is_whole(image: Any, channels: int) -> bool:
    """Whether all that is needed of a JPEG file is stored at full resolution."""
    return channels == 1 or len({layer[1:3] for layer in image.layer}) == 1


def _chroma_steps(image: Any, ratio: int) -> tuple[int, int]:
    """The rows and columns that share a chroma sample, where libjpeg would interpolate."""
    if image.layers != 3 or image.info.get("adobe_transform") == 0:
        return 1, 1
    (_, across, down, _), *chroma = image.layer
    if max(across, down) > 2 or any(layer[1:3] != (1, 1) for layer in chroma):
        return 1, 1
    too_narrow = across == 2 and image.width <= 4 * ratio
    return (1, 1) if too_narrow or ratio >= (2 if across == down else 8) else (down, across)


def _doubled(plane: Array, axis: int, biases: tuple[int, int]) -> Array:
    """Each sample twice, as three parts of itself and one of its neighbour on that side."""
    doubled = np.empty((*plane.shape[: axis + 1], 2, *plane.shape[axis + 1 :]), plane.dtype)
    places, tripled = np.arange(plane.shape[axis]), 3 * plane
    for side, bias in enumerate(biases):
        neighbours = plane.take(places + 2 * side - 1, axis, mode="clip")
        neighbours += bias
        np.add(tripled, neighbours, out=np.moveaxis(doubled, axis + 1, 0)[side])
    return doubled.reshape(-1, plane.shape[1] * (axis + 1))


def _smooth_rgb(image: Any, down: int, across: int) -> Array:
    """RGB from YCbCr with blocky chroma, rounded at each step as libjpeg rounds."""
    luma, *chroma = map(np.asarray, image.split())

    def smooth(blocky: Array) -> Array:
        plane, both = blocky[::down, ::across].astype(np.int16) - 128, down == across
        if down == 2:
            plane = _doubled(plane, 0, (0, 0) if both else (1, 2))
        if across == 2:
            plane = _doubled(plane, 1, (8, 7) if both else (1, 2))
        return (plane[: image.height, : image.width] >> (4 if both else 2)).astype(np.int32)

    blue, red = map(smooth, chroma)
    rgb = np.empty((*luma.shape, 3), np.uint8)
    for channel, scaled in enumerate((91881 * red, -22554 * blue - 46802 * red, 116130 * blue)):
        scaled += 1 << 15
        scaled >>= 16
        scaled += luma
        rgb[..., channel] = scaled.clip(0, 255, out=scaled)
    return rgb


def read_png(data: bytes, channels: int) -> Array:
    """The result is uint16 if the file has 16 bits a channel, and otherwise uint8."""
    with _opened(data) as image:
        grey = image.mode in ("1", "L", "LA", "I;16") or image.tile[0].args == "LA;16B"
        if "16" in image.tile[0].args:
            pixels = _deep_png(data)
        else:
            keyed = image.mode != "P" and channels in (0, 1, 3)
            alpha = "A" in image.mode or ("transparency" in image.info and not keyed)
            pixels = _pixels(image, (1 if grey else 3) + alpha)
    return _with_channels(pixels, channels or pixels.shape[-1])


def _deep_png(data: bytes) -> Array:
    """Pillow keeps only the first byte of each colour, so it is asked in both byte orders."""

    def read(layout: str) -> Array:
        with _opened(data) as image:
            _check_size(image, len(image.getbands()))
            image.tile = [image.tile[0]._replace(args=layout)]
            return np.asarray(image)

    with _opened(data) as image:
        layout = image.tile[0].args
    if layout == "I;16B":
        return read(layout)[..., None]
    if layout == "LA;16B":
        return read("RGBA").view(">u2").astype(np.uint16)
    return read(layout).astype(np.uint16) << 8 | read(layout.replace("16B", "16L"))


def _with_channels(pixels: Array, channels: int) -> Array:
    """Converts among grey and colour, with and without alpha."""
    if (present := pixels.shape[-1]) == channels:
        return pixels
    color = pixels[..., : 1 if present < 3 else 3]
    if channels >= 3:
        color = np.broadcast_to(color, (*pixels.shape[:2], 3))
    elif present >= 3:
        rounding = (pixels.itemsize - 1) << 14
        color = (color @ _PNG_GREY + rounding >> 15).astype(pixels.dtype)[..., None]
    if channels % 2:
        return np.ascontiguousarray(color)
    opaque = np.full_like(color[..., :1], np.iinfo(pixels.dtype).max)
    return np.concatenate([color, opaque if present % 2 else pixels[..., -1:]], -1)


def read_bmp(data: bytes, channels: int) -> Array:
    with _opened(data) as image:
        if image.mode == "RGB" and image.tile[0].args[0] == "BGRX":
            # TensorFlow takes the spare byte of a 32-bit pixel for its alpha.
            image._mode = "RGBA"
            image.tile = [image.tile[0]._replace(args=("BGRA", *image.tile[0].args[1:]))]
        return _pixels(image, channels or {"1": 1, "L": 1, "RGBA": 4}.get(image.mode, 3))


def read_frames(data: bytes, channels: int, first_only: bool) -> Array:
    """The frames of a GIF or WebP file, each as it is shown."""
    with _opened(data) as image:
        is_gif, count = image.format == "GIF", 1 if first_only else image.n_frames
        if channels not in (0, 3, 3 if is_gif else 4):
            raise ValueError(f"A {image.format} file cannot give {channels} channels.")
        channels = channels or (3 if is_gif else len(image.getbands()))
        _check_size(image, channels * count)
        frames = np.empty((count, image.height, image.width, channels), np.uint8)
        for number in range(count):
            image.seek(number)
            shown = _pixels(image, 4)
            frames[number] = (
                shown[..., :3] * (shown[..., 3:] > 0) if is_gif else shown[..., :channels]
            )
        return frames


def write_jpeg(pixels: Array, **options: Any) -> bytes:
    """The options are Pillow's."""
    from PIL import Image

    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    try:
        image.save(buffer := io.BytesIO(), "JPEG", **options)
    except OSError as error:
        raise ValueError(f"No JPEG file can hold shape {pixels.shape}: {error}") from None
    return buffer.getvalue()


def write_png(pixels: Array, compression: int) -> bytes:
    """Written here because Pillow cannot write colours of 16 bits."""
    height, width, channels = pixels.shape
    rows = np.ascontiguousarray(pixels, f">u{pixels.itemsize}").view(np.uint8).reshape(height, -1)
    # Filter 2 stores each row as its difference from the one above.
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, 2, axis=1)
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, _PNG_COLOR_TYPES[channels])
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(filtered.tobytes(), compression), b"IEND"
    return _PNG_START + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
