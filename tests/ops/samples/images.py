import numpy as np

from headrace.core.errors import InvalidArgumentError
from ops.sample import Sample, distinct, integers, normal, uniform

BAD = {"raises": InvalidArgumentError}
RESIZES = ("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor")
FILTERS = "box triangle gaussian keyscubic mitchellcubic lanczos1 lanczos3 lanczos5"
INEXACT = "TensorFlow warps the gradient back, which is not the derivative"
BOXES = np.float32([[0.1, 0.21, 0.83, 0.9], [1.2, 0.7, 0.3, -0.2], [0.15, 0.15, 0.6, 0.6]])
WARPS = np.float32([[1.1, 0.3, -3.21, -0.2, 0.9, 1.37, 0.01, 0.02], [1, 0, 7.3, 0, 1, -9.4, 0, 0]])
CORNERS = uniform(12, 2, high=0.5)
SCORED = {
    "boxes": np.hstack([CORNERS, CORNERS + uniform(12, 2, low=0.3, high=0.6)]),
    "scores": uniform(12),
    "max_output_size": 9,
}
SPOTS = np.hstack([CORNERS, CORNERS]).repeat(150, 0) + integers(1800, 4) / np.float32(30)
CROWD = {"boxes": np.float32(SPOTS), "scores": uniform(1800).round(2), "max_output_size": 1800}
LIMITS = {"iou_threshold": 0.4, "score_threshold": 0.2}
DETECTIONS = {"scores": uniform(2, 12, 3), "max_output_size_per_class": 2, "max_total_size": 8}
CROPS = {"image": normal(2, 4, 5, 2), "boxes": BOXES, "box_ind": [1, 0, 1]}
PATCHES = {"images": normal(2, 6, 7, 2), "ksizes": [1, 2, 3, 1], "strides": [1, 2, 3, 1]}
OBJECTS = {"image_size": [40, 60, 3], "bounding_boxes": BOXES[None, ::2]}

SAMPLES = (
    *(
        Sample(name, images=normal(2, 4, 7, 2), size=[9, 3], **options)
        for name in RESIZES
        for options in ({}, {"align_corners": True}, {"half_pixel_centers": True})
    ),
    *(Sample(name, images=normal(1, 3, 1, 1), size=[1, 4], align_corners=True) for name in RESIZES),
    Sample("ResizeBilinear", images=normal(0, 2, 2, 1), size=[3, 3], about="no images"),
    Sample("ResizeBilinear", images=normal(1, 2, 2, 1), size=[0, 3], **BAD),
    Sample("ResizeBilinear", images=normal(1, 0, 2, 1), size=[1, 3], **BAD),
    Sample("ResizeBicubic", images=normal(2, 2, 1), size=[1, 3], **BAD),
    Sample("ResizeArea", images=normal(2, 4, 7, 2), size=[9, 3]),
    Sample("ResizeArea", images=normal(1, 8, 7, 1), size=[3, 1], align_corners=True),
    *(
        Sample(
            "ScaleAndTranslate",
            images=normal(1, 5, 11, 2),
            size=[8, 4],
            scale=[1.3, 0.35],
            translation=[0.6, -0.3],
            kernel_type=kernel,
            antialias=antialias,
        )
        for kernel in FILTERS.split()
        for antialias in ([True, False] if kernel == "lanczos3" else [True])
    ),
    Sample("CropAndResize", **CROPS, crop_size=[3, 4], extrapolation_value=2.0),
    Sample(
        "CropAndResize",
        **CROPS,
        crop_size=[1, 4],
        method="nearest",
        smooth=False,
        unlike_tensorflow_gradient="it gives the boxes the gradient of the bilinear method",
    ),
    Sample("CropAndResize", **CROPS, crop_size=[0, 4], **BAD),
    *(
        Sample(
            "ImageProjectiveTransformV3",
            images=normal(2, 4, 5, 2),
            transforms=WARPS,
            output_shape=[5, 6],
            fill_value=1.5,
            interpolation=interpolation,
            fill_mode=mode,
            unlike_tensorflow_gradient=INEXACT,
        )
        for interpolation in ("NEAREST", "BILINEAR")
        for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
    ),
    Sample(
        "ImageProjectiveTransformV2",
        images=normal(2, 4, 5, 1),
        transforms=WARPS[:1],
        output_shape=[4, 5],
        interpolation="NEAREST",
        unlike_tensorflow_gradient=INEXACT,
    ),
    Sample("ExtractImagePatches", **PATCHES, rates=[1, 1, 1, 1], padding="SAME"),
    Sample("ExtractImagePatches", **PATCHES, rates=[1, 3, 2, 1], padding="SAME"),
    Sample("ExtractImagePatches", **PATCHES, rates=[1, 2, 2, 1], padding="VALID"),
    *(
        Sample(
            name,
            input=normal(2, 8, 9, 2),
            size=[3, 4],
            offsets=np.float32([[0.3, 0.9], [0.6, -0.2]]) * (1 if normalized else 5),
            centered=centered,
            normalized=normalized,
            uniform_noise=False,
            noise="zero",
        )
        for name in ("ExtractGlimpse", "ExtractGlimpseV2")
        for centered in (True, False)
        for normalized in (True, False)
    ),
    Sample("RGBToHSV", images=distinct(6, 3) + 3),
    Sample(
        "RGBToHSV",
        images=[[0.0] * 3, [0.5] * 3, [1, 1, 0], [-1, -2, -3]],
        smooth=False,
        unlike_tensorflow_gradient="ties have none",
        about="ties and black",
    ),
    Sample(
        "RGBToHSV", images=uniform(2, 4), **BAD, unlike_tensorflow="it has another type of error"
    ),
    Sample("HSVToRGB", images=uniform(8, 3), unlike_tensorflow_gradient="it has none"),
    Sample("AdjustHue", images=distinct(2, 3, 3), delta=-0.31),
    Sample("AdjustSaturation", images=distinct(2, 3, 3) + 3, scale=1.4),
    Sample("AdjustContrastv2", images=normal(2, 3, 4, 2), contrast_factor=1.7),
    Sample("AdjustContrastv2", images=normal(3, 4), contrast_factor=1.7, **BAD),
    Sample("NonMaxSuppressionV2", **SCORED, iou_threshold=0.4),
    Sample("NonMaxSuppressionV3", **SCORED, **LIMITS),
    Sample("NonMaxSuppressionV3", **SCORED, iou_threshold=1.5, score_threshold=0.0, **BAD),
    Sample("NonMaxSuppressionV3", boxes=BOXES, scores=[1.0], max_output_size=1, **LIMITS, **BAD),
    Sample("NonMaxSuppressionV3", **CROWD, **LIMITS, about="many runs, with ties and empty boxes"),
    Sample(
        "NonMaxSuppressionV3", boxes=normal(0, 4), scores=normal(0), max_output_size=2, **LIMITS
    ),
    Sample("NonMaxSuppressionV4", **SCORED, **LIMITS, pad_to_max_output_size=True),
    Sample("NonMaxSuppressionV5", **SCORED, **LIMITS, soft_nms_sigma=0.0),
    Sample("NonMaxSuppressionV5", **SCORED, **LIMITS, soft_nms_sigma=0.3),
    Sample(
        "NonMaxSuppressionWithOverlaps",
        overlaps=uniform(6, 6),
        scores=uniform(6),
        max_output_size=4,
        overlap_threshold=0.6,
        score_threshold=0.0,
    ),
    Sample("CombinedNonMaxSuppression", boxes=normal(2, 12, 1, 4), **DETECTIONS, **LIMITS),
    Sample(
        "CombinedNonMaxSuppression",
        boxes=normal(2, 12, 3, 4),
        **DETECTIONS,
        **LIMITS,
        pad_per_class=True,
        clip_boxes=False,
    ),
    Sample(
        "CombinedNonMaxSuppression",
        boxes=uniform(3, 40, 1, 4),
        scores=uniform(3, 40, 4) * np.float32([1, 0.1, 0.25])[:, None, None],
        max_output_size_per_class=9,
        max_total_size=30,
        **LIMITS,
        about="images run out at different steps",
    ),
    Sample(
        "DrawBoundingBoxesV2",
        images=normal(2, 7, 8, 3),
        boxes=np.stack([BOXES, BOXES * 2 - 0.5]),
        colors=uniform(2, 4),
    ),
    *(
        Sample(
            "StatelessSampleDistortedBoundingBox",
            **OBJECTS,
            min_object_covered=covered,
            seed=[seed, 2],
        )
        for seed, covered in enumerate((0.1, 0.6, 0.9, 1.0))
    ),
    Sample(
        "StatelessSampleDistortedBoundingBox",
        image_size=[4, 4, 3],
        bounding_boxes=normal(1, 0, 4),
        min_object_covered=0.1,
        seed=[1, 2],
        **BAD,
    ),
    Sample("EncodeJpeg", image=integers(9, 12, 3, high=256, dtype=np.uint8)),
    Sample(
        "EncodeJpeg",
        image=integers(9, 12, 1, high=256, dtype=np.uint8),
        density_unit="cm",
        x_density=7,
        quality=40,
    ),
    Sample("EncodeJpeg", image=integers(2, 2, 2, dtype=np.uint8), **BAD),
    Sample(
        "EncodeJpegVariableQuality", images=integers(9, 8, 3, high=256, dtype=np.uint8), quality=30
    ),
    Sample(
        "EncodePng",
        image=integers(2, 3, 4, 2, dtype=np.uint8),
        unlike_tensorflow="many files hold the same pixels",
    ),
)
