import numpy as np

from headrace.core.dtypes import FLOATS
from headrace.core.errors import InvalidArgumentError
from ops.sample import Sample, distinct, normal

SAME = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "padding": "SAME"}
VALID = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
EXPLICIT = VALID | {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 1, 1, 0, 0]}
VOLUME = {"ksize": [1, 2, 3, 2, 1], "strides": [1, 1, 2, 2, 1], "padding": "SAME"}
FIRST = {
    "ksize": [1, 1, 3, 2],
    "strides": [1, 1, 2, 1],
    "padding": "SAME",
    "data_format": "NCHW",
    "unlike_tensorflow": "It has no CPU kernel for this.",
}


def maxima(x, window):
    """What MaxPool gives, which its Grad ops are told."""
    size, strides = window["ksize"], window["strides"]
    pads = np.reshape(window.get("explicit_paddings", [0] * 2 * x.ndim), (-1, 2))
    if window["padding"] == "SAME":
        total = np.maximum((np.subtract(x.shape, 1) // strides) * strides + size - x.shape, 0)
        pads = np.stack([total // 2, total - total // 2], 1)
    padded = np.pad(x, pads, constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, size)
    return windows[*(slice(None, None, s) for s in strides)].max(tuple(range(-x.ndim, 0)))


def max_pools(name, x, window, **options):
    y = maxima(x, window)
    yield Sample(name, input=x, **window, **options)
    yield Sample(
        f"{name}Grad", orig_input=x, orig_output=y, grad=normal(*y.shape), **window, **options
    )


def avg_pools(name, x, window):
    y = maxima(x, window)
    yield Sample(name, **{"input" if "3D" in name else "value": x}, **window)
    yield Sample(f"{name}Grad", orig_input_shape=x.shape, grad=normal(*y.shape), **window)


def second_order(name, x, window):
    y = maxima(x, window)
    return Sample(name, orig_input=x, orig_output=y, grad=normal(*x.shape), **window, sweep=FLOATS)


SAMPLES = (
    *max_pools("MaxPool", distinct(2, 5, 4, 3), SAME),
    *max_pools("MaxPool", distinct(1, 5, 6, 17), VALID),
    *max_pools("MaxPool", distinct(1, 4, 4, 2), EXPLICIT, unlike_tensorflow_gradient="It fails."),
    *max_pools("MaxPool", distinct(2, 3, 5, 4), FIRST),
    *max_pools("MaxPool", np.ones((1, 4, 4, 2), "f"), SAME, smooth=False, about="ties"),
    *max_pools("MaxPool3D", distinct(1, 3, 4, 3, 2), VOLUME),
    second_order("MaxPoolGradGrad", distinct(2, 5, 4, 3), SAME),
    second_order("MaxPool3DGradGrad", distinct(1, 3, 4, 3, 2), VOLUME),
    *avg_pools("AvgPool", normal(2, 5, 4, 3), SAME),
    *avg_pools("AvgPool", normal(1, 5, 6, 17), VALID),
    *avg_pools("AvgPool", normal(2, 3, 5, 4), FIRST),
    *avg_pools("AvgPool3D", normal(1, 3, 4, 3, 2), VOLUME),
    Sample("MaxPool", input=normal(0, 4, 4, 2), **VALID, about="empty batch"),
    Sample(
        "MaxPool",
        input=np.reshape(np.float32([-np.inf, 1, -np.inf, np.nan] * 2), (1, 2, 2, 2)),
        **VALID,
        expect=[[[[-np.inf, np.nan]]]],
        about="TensorFlow loses infinity and NaN",
    ),
    Sample("MaxPoolWithArgmax", input=distinct(2, 5, 4, 3), **SAME),
    Sample("MaxPoolWithArgmax", input=distinct(2, 4, 4, 2), **VALID, include_batch_in_index=True),
    Sample("MaxPool", input=normal(4, 4, 2), **VALID, raises=InvalidArgumentError),
    Sample(
        "AvgPool",
        value=normal(1, 4, 4, 2),
        **VALID | {"ksize": [1, 0, 2, 1]},
        raises=InvalidArgumentError,
    ),
    Sample(
        "AvgPoolGrad",
        orig_input_shape=[1, 8, 8, 2],
        grad=normal(1, 2, 2, 2),
        unlike_tensorflow="It does not check the shape of the gradient.",
        **VALID,
        raises=InvalidArgumentError,
    ),
)
