import io

import numpy as np
from PIL import Image

from headrace.core.errors import InvalidArgumentError
from ops.sample import Sample, integers

PIXELS = integers(10, 13, 4, high=256, dtype=np.uint8)


def file(kind: str, mode: str = "RGB", **options: object) -> bytes:
    Image.fromarray(PIXELS).convert(mode).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


JPEG, FULL_JPEG, PNG = file("JPEG"), file("JPEG", subsampling=0), file("PNG", "RGBA")
GIF = file("GIF", save_all=True, append_images=[Image.fromarray(PIXELS[::-1, :, :3].copy())])

SAMPLES = (
    *(
        Sample("DecodeJpeg", contents=file("JPEG", subsampling=subsampling), ratio=ratio)
        for subsampling in range(3)
        for ratio in (1, 2, 8)
    ),
    Sample("DecodeJpeg", contents=JPEG, dct_method="INTEGER_ACCURATE"),
    Sample("DecodeJpeg", contents=JPEG, fancy_upscaling=False),
    Sample("DecodeJpeg", contents=JPEG, channels=1),
    Sample("DecodeJpeg", contents=file("JPEG", "L"), channels=3),
    Sample("DecodeJpeg", contents=PNG, channels=3, about="another format"),
    Sample("DecodeJpeg", contents=FULL_JPEG[:-60], raises=InvalidArgumentError),
    Sample("DecodeJpeg", contents=JPEG, ratio=3, raises=InvalidArgumentError),
    Sample("DecodeJpeg", contents=GIF, raises=InvalidArgumentError),
    Sample("DecodeAndCropJpeg", contents=FULL_JPEG, crop_window=[1, 2, 5, 9]),
    Sample(
        "DecodeAndCropJpeg", contents=JPEG, crop_window=[6, 2, 5, 9], raises=InvalidArgumentError
    ),
    Sample("ExtractJpegShape", contents=JPEG),
    Sample("ExtractJpegShape", contents=PNG, raises=InvalidArgumentError),
    Sample("DecodePng", contents=PNG),
    Sample("DecodePng", contents=PNG, channels=1, dtype="uint16"),
    Sample("DecodePng", contents=PNG[:80], raises=InvalidArgumentError),
    Sample("DecodeGif", contents=GIF),
    Sample("DecodeGif", contents=PNG, about="another format"),
    *(Sample("DecodeBmp", contents=file("BMP", mode)) for mode in ("RGB", "RGBA", "L")),
    Sample("DecodeWebP", contents=file("WEBP", "RGBA", lossless=True)),
    Sample("DecodeImage", contents=GIF),
    Sample("DecodeImage", contents=GIF, expand_animations=False, dtype="float32"),
    Sample("DecodeImage", contents=FULL_JPEG, dtype="uint16"),
    Sample("DecodeImage", contents=b"", raises=InvalidArgumentError),
    Sample("DecodeImage", contents=b"plain text", raises=InvalidArgumentError),
)
