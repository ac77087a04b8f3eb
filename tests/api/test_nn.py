"""tf.nn against TensorFlow: values, gradients, static shapes and errors."""

import numpy as np
import pytest

import headrace
from parity import assert_close, assert_same_error, assert_same_result


def data(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def with_gradients(tf, function, *arrays):
    """A function's results, and the gradients of a weighted sum of them."""
    inputs = [tf.constant(array) for array in arrays]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        results = tf.nest.flatten(function(tf.nn, *inputs))
        total = sum(tf.reduce_sum(y * data(*y.shape, seed=7)) for y in results)
    return results, [tf.convert_to_tensor(grad) for grad in tape.gradient(total, inputs)]


def case(function, *shapes, id):
    return pytest.param(function, [data(*s, seed=n) for n, s in enumerate(shapes)], id=id)


def unary(name, *shapes, **options):
    label = "-".join([name, *(f"{key}={value}" for key, value in options.items())])
    return case(lambda nn, *xs: getattr(nn, name)(*xs, **options), *shapes, id=label)


SEQUENCE, IMAGE, VOLUME = (2, 9, 3), (2, 7, 6, 4), (1, 4, 5, 3, 2)
PAIRS = [[0, 0], [1, 0], [1, 1], [0, 0]]
CLASSES = np.int32([[0, 3, 1], [2, 2, 0]])

SAMPLED = [1, 4, 2], np.full((2, 3), 0.5, "f"), np.float32([0.25, 0.5, 0.75])

CASES = [
    *(
        unary(name, (3, 5))
        for name in ["relu", "relu6", "elu", "selu", "softplus", "softsign", "crelu"]
    ),
    *(
        unary(name, (3, 5))
        for name in ["gelu", "silu", "swish", "leaky_relu", "l2_loss", "tanh", "sigmoid"]
    ),
    unary("gelu", (3, 5), approximate=True),
    unary("silu", (3, 5), beta=2.5),
    unary("leaky_relu", (3, 5), alpha=0.01),
    *(unary(f, (2, 3, 4), axis=a) for f in ("softmax", "log_softmax") for a in (None, 0, -2, 2)),
    unary("bias_add", IMAGE, (4,)),
    unary("bias_add", SEQUENCE, (9,), data_format="NCW"),
    unary("moments", IMAGE, axes=[0, 1]),
    unary("moments", IMAGE, axes=-1, keepdims=True),
    unary("lrn", IMAGE, depth_radius=1, bias=2),
    case(lambda nn, x, w: nn.weighted_moments(x, [0], w * w), (4, 3), (4, 1), id="weighted"),
    case(
        lambda nn, x, s: nn.normalize_moments(*nn.sufficient_statistics(x, [0, 1], s)),
        SEQUENCE,
        (3,),
        id="statistics",
    ),
    case(
        lambda nn, x, m, v, b, g: [
            nn.batch_normalization(x, m, v * v, b, g, 0.1),
            nn.batch_normalization(x, m, v * v, None, None, 0.1),
            nn.batch_norm_with_global_normalization(x, m, v * v, b, g, 0.1, False),
        ],
        IMAGE,
        *[(4,)] * 4,
        id="batch_normalization",
    ),
    unary("sigmoid_cross_entropy_with_logits", (3, 4), (3, 4)),
    unary("weighted_cross_entropy_with_logits", (3, 4), (3, 4), pos_weight=2.5),
    case(lambda nn, t, x: nn.log_poisson_loss(3 * t * t, x, True), (9,), (9,), id="poisson"),
    *(
        case(
            lambda nn, t, x, a=axis: nn.softmax_cross_entropy_with_logits(nn.softmax(t, a), x, a),
            shape,
            shape,
            id=f"cross_entropy-{shape}-{axis}",
        )
        for shape, axis in [((4,), -1), ((3, 4), -1), ((2, 3, 4), -1), ((2, 3, 4), 1)]
    ),
    case(lambda nn, x: nn.sparse_softmax_cross_entropy_with_logits(CLASSES, x), (2, 3, 4), id="3d"),
    case(lambda nn, x: nn.sparse_softmax_cross_entropy_with_logits(2, x), (4,), id="one example"),
    unary("compute_average_loss", (3, 2), (3,), global_batch_size=8),
    unary("compute_average_loss", (3,), (3, 1)),
    unary("scale_regularization_loss", (3,)),
    case(lambda nn, table: nn.embedding_lookup(table, CLASSES, 1.5), (4, 2, 2), id="embedding"),
    case(lambda nn, a, b: nn.embedding_lookup([a, b], CLASSES), (3, 2), (2, 2), id="two parts"),
    *(
        case(
            lambda nn, w, b, x, name=name: getattr(nn, name)(w, b, CLASSES, x, 3, 5, 3, SAMPLED),
            *[(5, 4), (5,), (2, 4)],
            id=name,
        )
        for name in ("nce_loss", "sampled_softmax_loss")
    ),
    case(lambda nn, x: nn.ctc_loss([[1, 1, 3], [2, 0, 0]], x, [3, 0], [6, 4]), (6, 2, 4), id="ctc"),
    case(
        lambda nn, x: nn.ctc_loss(CLASSES, x, [3, 2], [4, 5], False, blank_index=-2),
        (2, 5, 6),
        id="ctc with another blank",
    ),
    unary("conv1d", SEQUENCE, (3, 3, 2), stride=2, padding="SAME"),
    unary("conv1d", (2, *SEQUENCE), (3, 3, 2), stride=[1, 1, 1], padding="VALID"),
    unary("conv2d", IMAGE, (3, 2, 4, 2), strides=[2, 1], padding="SAME"),
    unary("conv2d", (2, *IMAGE), (2, 2, 4, 2), strides=1, padding=PAIRS),
    unary("conv3d", VOLUME, (2, 2, 2, 2, 3), strides=[1, 1, 2, 1, 1], padding="SAME"),
    unary("convolution", SEQUENCE, (2, 3, 2), dilations=3, padding="SAME"),
    unary("convolution", IMAGE, (2, 3, 4, 2), dilations=[3, 2], padding="SAME"),
    unary("convolution", VOLUME, (2, 2, 1, 2, 2), dilations=2),
    unary("atrous_conv2d", IMAGE, (3, 3, 4, 2), rate=2, padding="VALID"),
    unary("conv1d_transpose", SEQUENCE, (3, 2, 3), output_shape=[2, 18, 2], strides=2),
    unary("conv2d_transpose", IMAGE, (3, 3, 2, 4), output_shape=[2, 13, 12, 2], strides=2),
    unary("conv_transpose", VOLUME, (2, 2, 2, 1, 2), output_shape=[1, 4, 5, 3, 1], strides=1),
    unary(
        "atrous_conv2d_transpose",
        IMAGE,
        (3, 3, 2, 4),
        output_shape=[2, 7, 6, 2],
        rate=2,
        padding="SAME",
    ),
    unary("depthwise_conv2d", IMAGE, (3, 3, 4, 2), strides=[1, 2, 2, 1], padding=PAIRS),
    unary(
        "depthwise_conv2d", IMAGE, (2, 3, 4, 1), strides=[1] * 4, padding="SAME", dilations=[2, 2]
    ),
    unary("separable_conv2d", IMAGE, (3, 3, 4, 2), (1, 1, 8, 3), strides=[1] * 4, padding="SAME"),
    *(
        unary(f"{kind}_pool{suffix}", shape, ksize=3, strides=2, padding="SAME", data_format=order)
        for kind in ("max", "avg")
        for shape, order in ((SEQUENCE, "NWC"), (IMAGE, "NHWC"), (VOLUME, "NDHWC"))
        for suffix in ("", f"{len(shape) - 2}d")
    ),
    unary("max_pool2d", IMAGE, ksize=[2, 2], strides=[1, 2, 2, 1], padding=PAIRS),
    unary("pool", IMAGE, window_shape=[2, 3], pooling_type="AVG", strides=[2, 2], padding="SAME"),
    unary("pool", SEQUENCE, window_shape=[3], pooling_type="MAX", dilations=[2]),
]


@pytest.mark.parametrize(("function", "arrays"), CASES)
def test_values_and_gradients(function, arrays):
    assert_same_result(lambda tf: with_gradients(tf, function, *arrays), tolerance=1e-4)


@pytest.mark.parametrize(("function", "arrays"), CASES)
def test_static_shapes_with_an_open_batch(function, arrays, reference):
    def shapes(tf):
        specs = [tf.TensorSpec([None, *arrays[0].shape[1:]])]
        traced = tf.function(lambda x: function(tf.nn, x, *arrays[1:]), autograph=False)
        return [list(y.shape) for y in traced.get_concrete_function(*specs).outputs]

    for ours, theirs in zip(shapes(headrace), shapes(reference), strict=True):
        assert headrace.TensorShape(ours).is_subtype_of(headrace.TensorShape(theirs))


@pytest.mark.parametrize(
    "program",
    [
        lambda nn: nn.softmax(data(2, 3), axis=2),
        lambda nn: nn.gelu([1, 2]),
        lambda nn: nn.bias_add(data(2, 3), data(2)),
        lambda nn: nn.bias_add(data(2, 3), data(3), "CN"),
        lambda nn: nn.conv2d(data(*IMAGE), data(2, 2, 4, 1), [1, 1, 1], "SAME"),
        lambda nn: nn.conv2d(data(*IMAGE), data(2, 2, 3, 1), 1, "SAME"),
        lambda nn: nn.conv2d(data(*IMAGE), data(2, 2, 4, 1), 1, "same"),
        lambda nn: nn.conv2d(data(*IMAGE), data(2, 2, 4, 1), 1, [[1, 1]]),
        lambda nn: nn.convolution(data(3, 4), data(2, 2, 4, 1)),
        lambda nn: nn.max_pool(data(3, 4), 2, 2, "SAME"),
        lambda nn: nn.max_pool2d(data(*IMAGE), 0, 2, "SAME"),
        lambda nn: nn.pool(data(*IMAGE), [2, 2], "MIN"),
        lambda nn: nn.sigmoid_cross_entropy_with_logits(data(2, 3), data(3)),
        lambda nn: nn.sigmoid_cross_entropy_with_logits(logits=data(3)),
        lambda nn: nn.sparse_softmax_cross_entropy_with_logits(CLASSES, data(2, 3)),
        lambda nn: nn.sparse_softmax_cross_entropy_with_logits([0, 3], data(2, 3)),
    ],
)
def test_bad_input(program):
    assert_same_error(lambda tf: program(tf.nn))


def test_results_without_gradients():
    assert_same_result(
        lambda tf: [
            tf.nn.in_top_k([0, 2, 1], data(3, 4), 2),
            tf.nn.max_pool_with_argmax(data(*IMAGE), 2, 2, "SAME"),
            tf.nn.max_pool(data(*IMAGE), [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
            tf.nn.leaky_relu([-2, 3]),
            tf.nn.compute_accidental_hits([[1], [2]], [2, 0, 1], 1),
        ]
    )


def test_ctc_loss_is_infinite_where_no_alignment_exists():
    loss = headrace.nn.ctc_loss([[1, 1], [1, 2]], data(2, 2, 3), [2, 2], [2, 1])
    assert_close(loss, np.float32([np.inf, np.inf]))


def test_a_traced_dilated_depthwise_convolution():
    def program(tf):
        w = data(2, 3, 4, 2)
        traced = tf.function(lambda x: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME", None, [3, 2]))
        return traced.get_concrete_function(tf.TensorSpec([None, None, None, 4]))(
            tf.constant(data(*IMAGE))
        )

    assert_same_result(program)


def test_softmax_along_an_axis_of_unknown_rank():
    traced = headrace.function(
        lambda x: headrace.nn.softmax(x, -3), input_signature=[headrace.TensorSpec(None)]
    )
    powers = np.exp(data(*IMAGE))
    assert_close(traced(data(*IMAGE)), powers / powers.sum(-3, keepdims=True))


def test_the_variance_has_the_right_second_derivative():
    x = headrace.constant([1.0, 2.0, 4.0, 8.0])
    with headrace.GradientTape() as outer:
        outer.watch(x)
        with headrace.GradientTape() as inner:
            inner.watch(x)
            variance = headrace.nn.moments(x, [0])[1]
        first = inner.gradient(variance, x)[0]
    assert_close(outer.gradient(first, x), np.float32([3, -1, -1, -1]) / 8)


@pytest.mark.parametrize(
    "function",
    [
        lambda nn, x, w, f: nn.conv2d(x, w, [2, 1], "SAME", f),
        lambda nn, x, w, f: nn.depthwise_conv2d(x, w, [1] * 4, "SAME", f),
        lambda nn, x, w, f: nn.max_pool2d(x, [3, 2], 2, "SAME", f) * w[0, 0, 0, 0],
        lambda nn, x, w, f: nn.avg_pool2d(x, [3, 2], 2, "SAME", f) * w[0, 0, 0, 0],
    ],
)
def test_channels_first_is_channels_last_transposed(function, reference):
    def transposed(nn, x, w):
        y = function(nn, headrace.transpose(x, [0, 3, 1, 2]), w, "NCHW")
        return headrace.transpose(y, [0, 2, 3, 1])

    arrays = data(*IMAGE), data(3, 2, 4, 2)
    expected = with_gradients(reference, lambda *args: function(*args, "NHWC"), *arrays)
    actual = with_gradients(headrace, transposed, *arrays)
    for ours, theirs in zip(*map(headrace.nest.flatten, (actual, expected)), strict=True):
        assert_close(ours, theirs, 1e-4)
