import numpy as np

from headrace.core.errors import InvalidArgumentError, UnimplementedError
from ops.sample import Sample, normal

CONV2D = "Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"
CONV3D = "Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"
DEPTHWISE = tuple(f"DepthwiseConv2dNative{end}" for end in ("", "BackpropInput", "BackpropFilter"))
# Finite differences check such gradients, and tests/api/test_nn.py the other layout.
NOT_ON_CPU = "It has no CPU kernel for this."


def three(names, x, w, y, *, backward=None, **options):
    """A convolution of these shapes, and both of its gradients."""
    options = {"strides": [1] * len(x), "padding": "SAME", "tolerance": 5e-5, **options}
    if backward:
        options["unlike_tensorflow_gradient"] = backward
    yield Sample(names[0], input=normal(*x), filter=normal(*w), **options)
    if backward:
        options["unlike_tensorflow"] = backward
    yield Sample(names[1], input_sizes=x, filter=normal(*w), out_backprop=normal(*y), **options)
    yield Sample(names[2], input=normal(*x), filter_sizes=w, out_backprop=normal(*y), **options)


def bad(about, x=(1, 4, 4, 2), w=(2, 2, 2, 2), raises=InvalidArgumentError, op="Conv2D", **attrs):
    attrs = {"strides": [1, 1, 1, 1], "padding": "VALID", **attrs}
    return Sample(op, input=normal(*x), filter=normal(*w), about=about, raises=raises, **attrs)


SAMPLES = (
    *three(CONV2D, (2, 5, 6, 3), (3, 3, 3, 4), (2, 5, 6, 4)),
    *three(CONV2D, (2, 7, 6, 2), (3, 2, 2, 19), (2, 4, 2, 19), strides=[1, 2, 3, 1]),
    *three(CONV2D, (1, 8, 7, 2), (1, 2, 2, 3), (1, 3, 3, 3), strides=[1, 3, 2, 1], padding="VALID"),
    *three(
        CONV2D,
        (1, 4, 5, 2),
        (2, 3, 2, 2),
        (1, 7, 5, 2),
        padding="EXPLICIT",
        explicit_paddings=[0, 0, 3, 1, 0, 2, 0, 0],
    ),
    *three(
        CONV2D,
        (1, 7, 7, 2),
        (3, 2, 2, 3),
        (1, 7, 7, 3),
        dilations=[1, 2, 3, 1],
        backward=NOT_ON_CPU,
    ),
    *three(CONV2D, (2, 4, 4, 6), (2, 2, 2, 9), (2, 4, 4, 9), about="groups", backward=NOT_ON_CPU),
    *three(
        CONV2D,
        (2, 3, 5, 6),
        (3, 2, 3, 4),
        (2, 4, 3, 6),
        strides=[1, 1, 2, 1],
        data_format="NCHW",
        unlike_tensorflow=NOT_ON_CPU,
    ),
    *three(CONV2D, (0, 4, 4, 2), (3, 3, 2, 3), (0, 4, 4, 3), about="empty batch"),
    *three(CONV3D, (2, 3, 4, 5, 2), (2, 3, 2, 2, 3), (2, 3, 2, 5, 3), strides=[1, 1, 2, 1, 1]),
    *three(CONV3D, (1, 4, 4, 3, 2), (2, 3, 1, 2, 2), (1, 3, 2, 3, 2), padding="VALID"),
    *three(DEPTHWISE, (2, 5, 5, 3), (3, 3, 3, 2), (2, 5, 5, 6)),
    *three(DEPTHWISE, (1, 6, 7, 9), (2, 3, 9, 1), (1, 3, 4, 9), strides=[1, 2, 2, 1]),
    Sample(
        "Conv2DBackpropInput",
        input_sizes=[4, 5],
        filter=normal(2, 2, 3, 2),
        out_backprop=normal(2, 3, 4, 2),
        strides=[1, 1, 1, 1],
        padding="VALID",
        about="height and width only",
    ),
    Sample(
        "Conv2D",
        input=normal(1, 2, 4, 1),
        filter=normal(3, 3, 1, 2),
        strides=[1, 1, 1, 1],
        padding="VALID",
        expect=np.zeros((1, 0, 2, 2)),
        about="no position fits, which TensorFlow allows only eagerly",
    ),
    bad("rank", x=(4, 4, 2)),
    bad("channels", w=(2, 2, 3, 2)),
    bad("uneven groups", w=(2, 2, 1, 3)),
    bad("empty filter", w=(0, 2, 2, 2)),
    bad("large filter", w=(7, 2, 2, 2)),
    bad("zero stride", strides=[1, 0, 1, 1]),
    bad("batch stride", strides=[2, 1, 1, 1], raises=UnimplementedError),
    bad("padding", padding="FULL"),
    bad("paddings", padding="EXPLICIT", explicit_paddings=[1, 1]),
    bad("channels", w=(2, 2, 1, 2), op="DepthwiseConv2dNative"),
    Sample(
        "Conv2DBackpropInput",
        input_sizes=[1, 9, 9, 2],
        filter=normal(2, 2, 2, 2),
        out_backprop=normal(1, 3, 3, 2),
        strides=[1, 1, 1, 1],
        padding="VALID",
        raises=InvalidArgumentError,
    ),
)
