"""Image files: what TensorFlow and Pillow write, and what nobody should have."""

import contextlib
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import headrace
from parity import assert_close, assert_same_result

rng = np.random.default_rng(0)
DEEP = rng.integers(0, 1 << 16, (21, 34, 4), np.uint16)
PIXELS = (DEEP >> 8).astype(np.uint8)


def file(kind, mode="RGB", pixels=PIXELS, **options):
    Image.fromarray(pixels).convert(mode).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


FILES = {
    "jpeg": file("JPEG"),
    "progressive jpeg": file("JPEG", progressive=True),
    "grey jpeg": file("JPEG", "L"),
    "cmyk jpeg": file("JPEG", "CMYK", subsampling=0),
    **{f"png {mode}": file("PNG", mode) for mode in ("1", "L", "LA", "RGB", "RGBA")},
    "png palette": file("PNG", "P", PIXELS[..., :3]),
    "png palette with alpha": file("PNG", "P"),
    "png with a colour key": file("PNG", transparency=tuple(PIXELS[0, 0, :3].tolist())),
    "gif": file("GIF"),
    "transparent gif": file("GIF", "P", PIXELS[..., :3], transparency=40),
    "bmp": file("BMP"),
    "webp": file("WEBP", lossless=True),
}


@pytest.mark.parametrize("name", FILES)
def test_decode_image(name):
    # TensorFlow gives an opaque PNG file of one bit a pixel an alpha of 1, and we give it 255.
    only = {
        "png 1": (1,),
        "cmyk jpeg": (),
        "gif": (),
        "transparent gif": (),
        "webp": (),
        "bmp": (4,),
    }
    for channels in None, 3, *only.get(name, (1, 4) if "png" in name else (1,)):
        assert_same_result(lambda tf, n=channels: tf.io.decode_image(FILES[name], n))
    for dtype in ("uint8",) if name == "webp" else ("float32", "float16", "uint16"):
        assert_same_result(
            lambda tf, d=dtype: tf.image.decode_image(FILES[name], 3, d, None, False)
        )


@pytest.mark.parametrize("pixels", [PIXELS, DEEP], ids=["8 bits", "16 bits"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_files_pass_both_ways(pixels, channels, reference):
    image = pixels[..., :channels]
    for writer, reader in (headrace, reference), (reference, headrace):
        data = writer.io.encode_png(image).numpy()
        assert_close(reader.io.decode_png(data, dtype=image.dtype), image)
    assert_same_result(lambda tf: tf.image.decode_png(data, 3))


def test_jpeg_functions():
    data = FILES["jpeg"]
    assert_same_result(
        lambda tf: [
            tf.image.decode_jpeg(data, channels=3),
            tf.image.decode_and_crop_jpeg(data, [0, 0, 21, 34]),
            tf.image.extract_jpeg_shape(data, tf.int64),
            tf.io.encode_jpeg(PIXELS[..., :3], quality=70, chroma_downsampling=False),
            tf.io.encode_jpeg(PIXELS[..., :3], progressive=True, optimize_size=True),
            tf.io.decode_gif(FILES["gif"]),
            tf.io.decode_bmp(FILES["bmp"]),
            tf.io.is_jpeg([data, FILES["gif"], b""]),
        ]
    )


def test_a_jpeg_file_that_is_cut_short_can_be_recovered():
    data = file("JPEG", subsampling=0)
    recovered = headrace.io.decode_jpeg(data[:-100], try_recover_truncated=True)
    assert recovered.shape == (21, 34, 3)
    assert_close(recovered[:16], headrace.io.decode_jpeg(data)[:16])


def test_decoding_and_resizing_in_a_function():
    def program(tf):
        @tf.function(input_signature=[tf.TensorSpec([], tf.string)])
        def load(data):
            return (
                tf.image.resize(tf.io.decode_image(data, 3, expand_animations=False), [8, 8]) / 255
            )

        return [load(FILES[name]) for name in ("jpeg", "png L", "gif")]

    assert_same_result(program)


@pytest.mark.parametrize("name", ["jpeg", "png RGB", "gif", "bmp", "webp"])
def test_a_damaged_file_gives_pixels_or_a_clear_error(name):
    data, generator = FILES[name], np.random.default_rng(1)
    for length in 3, 14, 30, len(data) // 2:
        with pytest.raises(headrace.errors.InvalidArgumentError, match="DecodeImage"):
            headrace.io.decode_image(data[:length])
    for place in generator.integers(26, 200, 20):
        with contextlib.suppress(headrace.errors.InvalidArgumentError):
            damaged = data[:place] + generator.bytes(1) + data[place + 1 :]
            assert headrace.io.decode_image(damaged).dtype == headrace.uint8


def test_a_huge_image_is_refused_from_its_header():
    png, jpeg, gif, bmp = (FILES[name] for name in ("png RGB", "jpeg", "gif", "bmp"))
    header = b"IHDR" + struct.pack(">II", 60000, 60000) + png[24:29]
    frame = jpeg.index(b"\xff\xc0") + 5
    for data in (
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:],
        jpeg[:frame] + b"\xea\x60" * 2 + jpeg[frame + 4 :],
        gif[:6] + b"\x60\xea" * 2 + gif[10:],
        bmp[:18] + struct.pack("<II", 60000, 60000) + bmp[26:],
    ):
        with pytest.raises(headrace.errors.InvalidArgumentError, match="60000 x 60000"):
            headrace.io.decode_image(data)
