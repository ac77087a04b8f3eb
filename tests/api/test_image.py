"""tf.image and its TensorFlow 1 forms, against TensorFlow."""

import numpy as np
import pytest

import headrace
from parity import assert_close, assert_same_error, assert_same_result

rng = np.random.default_rng(0)
PHOTOS = rng.integers(0, 256, (2, 9, 12, 3), np.uint8)
BATCH = rng.random((2, 9, 12, 3), np.float32)
LARGER = rng.random((2, 2, 13, 14, 2), np.float32)
BOXES = np.float32([[0.1, 0.1, 0.7, 0.6], [0.15, 0.1, 0.7, 0.7], [0.5, 0.6, 0.9, 0.95]])
SCORES = np.float32([0.6, 0.9, 0.3])
METHODS = [
    "nearest",
    "bilinear",
    "bicubic",
    "area",
    "lanczos3",
    "lanczos5",
    "gaussian",
    "mitchellcubic",
]

# Functions of an image or a batch of any dtype, with their other arguments.
CALLS = [
    *(("resize", [5, 17], method) for method in METHODS),
    *(("resize", [4, 5], method, False, True) for method in ("bilinear", "bicubic", "lanczos3")),
    ("resize", [7, 7], "bilinear", True),
    ("resize_with_pad", 8, 15),
    ("resize_with_crop_or_pad", 12, 7),
    ("central_crop", 0.55),
    ("crop_to_bounding_box", 1, 2, 8, 4),
    ("pad_to_bounding_box", 1, 2, 10, 17),
    ("flip_left_right",),
    ("flip_up_down",),
    ("transpose",),
    *(("rot90", k) for k in (-1, 1, 2, 4)),
    ("adjust_brightness", 0.3),
    ("adjust_contrast", 1.61),
    ("adjust_gamma", 0.6, 1.2),
    ("adjust_hue", -0.213),
    ("adjust_saturation", 0.613),
    ("rgb_to_grayscale",),
    ("per_image_standardization",),
    ("stateless_random_brightness", 0.2, [1, 2]),
    ("stateless_random_contrast", 0.5, 2, [1, 2]),
    ("stateless_random_hue", 0.2, [1, 2]),
    ("stateless_random_saturation", 0.5, 2, [1, 2]),
    *(("stateless_random_flip_left_right", [seed, 2]) for seed in range(2)),
    *(("stateless_random_flip_up_down", [seed, 3]) for seed in range(2)),
]


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_values(call):
    name, *arguments = call
    for x in BATCH, PHOTOS[0]:
        tolerance = 2e-4 if x.dtype == np.uint8 else None
        assert_same_result(
            lambda tf, x=x: getattr(tf.image, name)(tf.constant(x), *arguments), tolerance
        )


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_traced_with_open_sizes(call, reference):
    name, *arguments = call

    def traced(tf, shape):
        function = tf.function(lambda x: getattr(tf.image, name)(x, *arguments), autograph=False)
        return function.get_concrete_function(tf.TensorSpec(shape))

    for shape in BATCH.shape, [None, None, None, 3]:
        ours, theirs = traced(headrace, shape), traced(reference, shape).output_shapes
        assert ours.output_shapes.is_subtype_of(headrace.TensorShape(theirs.as_list()))
    assert_close(ours(headrace.constant(BATCH)), getattr(headrace.image, name)(BATCH, *arguments))


PROGRAMS = {
    "colour spaces": lambda tf: [
        getattr(tf.image, name)(BATCH)
        for space in ("hsv", "yiq", "yuv")
        for name in (f"rgb_to_{space}", f"{space}_to_rgb")
    ],
    "grey to colour": lambda tf: tf.image.grayscale_to_rgb(tf.constant(PHOTOS[..., :1])),
    "dtypes": lambda tf: [
        tf.image.convert_image_dtype(x, dtype, saturate=True)
        for x in (PHOTOS, BATCH * 1.5 - 0.2, PHOTOS.astype(np.int16) * 100)
        for dtype in ("uint8", "int8", "uint16", "int32", "float16", "float64")
    ],
    "edges": lambda tf: [
        f(tf.constant(BATCH)) for f in (tf.image.sobel_edges, tf.image.image_gradients)
    ],
    "total_variation": lambda tf: tf.image.total_variation(tf.constant(BATCH)),
    "psnr": lambda tf: [tf.image.psnr(*PHOTOS, 255), tf.image.psnr(BATCH, BATCH[0] / 2, 1.0)],
    "ssim": lambda tf: [
        tf.image.ssim(LARGER, LARGER**2, 1.0),
        tf.image.ssim(*PHOTOS, 255, filter_size=4, filter_sigma=2.0, return_index_map=True),
        tf.image.ssim_multiscale(LARGER, LARGER**2, 1.0, (0.2, 0.3, 0.5), filter_size=3),
    ],
    "patches": lambda tf: tf.image.extract_patches(
        PHOTOS, [1, 3, 3, 1], [1, 2, 2, 1], [1] * 4, "SAME"
    ),
    "crop_and_resize": lambda tf: tf.image.crop_and_resize(PHOTOS / 256, BOXES, [0, 1, 1], [3, 4]),
    "glimpse": lambda tf: tf.image.extract_glimpse(BATCH, [3, 2], [[0.0, 0.1], [-0.2, 0.0]]),
    "drawing": lambda tf: [
        tf.image.draw_bounding_boxes(BATCH[:1], BOXES[None], [[1.0, 0.0, 0.5]]),
        tf.compat.v1.image.draw_bounding_boxes(BATCH[:1], BOXES[None]),
    ],
    "suppression": lambda tf: [
        tf.image.non_max_suppression(BOXES, SCORES, 3),
        tf.image.non_max_suppression(BOXES[:0], SCORES[:0], 3),
        tf.image.non_max_suppression_with_scores(BOXES, SCORES, 3, soft_nms_sigma=0.5),
        tf.image.non_max_suppression_overlaps(np.eye(3, dtype="f"), SCORES, 2),
        tf.image.non_max_suppression_padded(tf.constant(BOXES), SCORES, 3),
        tf.image.non_max_suppression_padded(
            tf.stack([BOXES] * 2), tf.stack([SCORES, 1 - SCORES]), 3, pad_to_max_output_size=True
        ),
        tf.image.combined_non_max_suppression(
            BOXES[None, :, None], SCORES[None, :, None], 2, 4
        )._asdict(),
    ],
    "stateless": lambda tf: [
        tf.image.stateless_random_crop(PHOTOS, [2, 4, 5, 3], [1, 2]),
        tf.image.stateless_random_jpeg_quality(PHOTOS[0], 20, 80, [1, 2]),
        tf.image.stateless_sample_distorted_bounding_box(
            [90, 70, 3], BOXES[None], [1, 2], area_range=[0.1, 0.5]
        ),
    ],
    "seeded": lambda tf: [
        tf.random.set_seed(3),
        tf.image.random_crop(PHOTOS[0], [4, 5, 3]),
        tf.image.random_flip_left_right(BATCH),
        tf.image.random_flip_up_down(BATCH[0], seed=1),
        tf.image.random_brightness(BATCH, 0.2),
        tf.image.random_contrast(BATCH, 0.2, 0.5),
        tf.image.random_hue(BATCH, 0.2),
        tf.image.random_saturation(BATCH, 0.2, 0.5),
        tf.image.random_jpeg_quality(BATCH[0], 50, 90),
        [tf.image.sample_distorted_bounding_box([90, 70, 3], BOXES[None], 5) for _ in range(3)],
        tf.compat.v1.image.sample_distorted_bounding_box([90, 70, 3], BOXES[None], 5, 6),
        tf.random.set_seed(None),
    ],
    "arguments that are data": lambda tf: tf.function(
        lambda x, n: [
            tf.image.rot90(x, n),
            tf.image.resize(x, [n, 2 * n], "lanczos3", antialias=True),
            tf.image.resize_with_pad(x, n, n),
            tf.image.resize_with_crop_or_pad(x, n, 5 * n),
            tf.image.central_crop(x, 1 / n),
        ]
    )(BATCH, tf.constant(3)),
    "v1": lambda tf: [
        *(tf.compat.v1.image.resize_images(BATCH, [5, 20], m, m % 2 == 0) for m in range(4)),
        tf.compat.v1.image.resize(PHOTOS, [9, 12], tf.compat.v1.image.ResizeMethod.AREA),
        tf.compat.v1.image.resize(BATCH, [4, 4], tf.image.ResizeMethod.NEAREST_NEIGHBOR),
        tf.compat.v1.image.resize_bicubic(BATCH, [4, 5], half_pixel_centers=True),
        tf.compat.v1.image.resize_bilinear(BATCH, [4, 5], True),
        tf.compat.v1.image.resize_nearest_neighbor(PHOTOS, [4, 5]),
        tf.compat.v1.extract_image_patches(BATCH, [1, 2, 2, 1], [1] * 4, [1] * 4, "VALID"),
        tf.compat.v1.image.resize_area(BATCH, [4, 5]),
        tf.compat.v1.image.resize_image_with_pad(BATCH, 6, 6),
        tf.compat.v1.image.crop_and_resize(BATCH, BOXES, box_ind=[0, 0, 1], crop_size=[2, 2]),
        tf.compat.v1.image.extract_glimpse(BATCH, [2, 2], [[4, 4], [5, 6]], False, False),
    ],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    assert_same_result(PROGRAMS[name])


@pytest.mark.parametrize(
    "function",
    [
        lambda tf, x: tf.image.resize_with_pad(x[0], 6, 20, "bicubic", antialias=True),
        lambda tf, x: tf.image.ssim(x, BATCH[::-1], 1.0, filter_size=5),
        lambda tf, x: tf.image.total_variation(tf.image.rgb_to_grayscale(x)),
        lambda tf, x: tf.image.sobel_edges(tf.image.per_image_standardization(x)),
    ],
)
def test_compiled_gradient(function):
    def program(tf):
        @tf.function(input_signature=[tf.TensorSpec([None, None, None, 3])], autograph=False)
        def gradient(x):
            return tf.gradients(tf.reduce_sum(tf.sin(function(tf, x))), x)

        return gradient(BATCH)

    assert_same_result(program, 1e-3)


@pytest.mark.parametrize(
    "program",
    [
        lambda tf: tf.image.resize(BATCH[0, 0], [2, 2]),
        lambda tf: tf.image.resize(BATCH, [2, 2, 2]),
        lambda tf: tf.image.resize(BATCH, [2.5, 2]),
        lambda tf: tf.image.resize(BATCH, [2, 2], "sharpest"),
        lambda tf: tf.image.crop_to_bounding_box(BATCH, 5, 0, 5, 5),
        lambda tf: tf.image.pad_to_bounding_box(BATCH, -1, 0, 20, 20),
        lambda tf: tf.image.resize_with_crop_or_pad(BATCH, 0, 3),
        lambda tf: tf.image.central_crop(BATCH, 1.5),
        lambda tf: tf.image.flip_left_right(BATCH[0, 0]),
        lambda tf: tf.image.random_crop(BATCH, [2, 10, 3, 3]),
        lambda tf: tf.image.random_hue(BATCH, 0.6),
        lambda tf: tf.image.random_contrast(BATCH, 2, 1),
        lambda tf: tf.image.adjust_hue(BATCH, 2),
        lambda tf: tf.image.rgb_to_grayscale(BATCH[..., :2]),
        lambda tf: tf.image.grayscale_to_rgb(tf.constant(BATCH)),
        lambda tf: tf.image.convert_image_dtype(BATCH, tf.bool),
        lambda tf: tf.image.ssim(BATCH, BATCH, 1.0),
        lambda tf: tf.image.ssim(BATCH, BATCH[:, 1:], 1.0),
    ],
)
def test_bad_input(program):
    assert_same_error(program)


def test_total_variation_of_bytes_does_not_wrap_around():
    wide = PHOTOS.astype(np.int32)
    expected = sum(abs(np.diff(wide, axis=axis)).sum((1, 2, 3), np.int32) for axis in (1, 2))
    assert_close(headrace.image.total_variation(PHOTOS), expected)


def test_open_rank():
    def program(tf):
        @tf.function(input_signature=[tf.TensorSpec(None)])
        def function(x):
            flipped = tf.image.flip_up_down(x)
            return flipped, tf.image.ssim(x, flipped, 1.0, 3), tf.image.resize_with_pad(x, 4, 4)

        return function(BATCH[0])

    assert_same_result(program)


def test_a_glimpse_is_filled_with_noise_from_the_images_range():
    for noise in "uniform", "gaussian":
        outside = headrace.image.extract_glimpse(BATCH + 5, [4, 4], [[9.0, 9.0]] * 2, noise=noise)
        assert 5 <= np.min(outside) < np.max(outside) <= 6
