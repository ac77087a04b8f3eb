"""Names that much real code uses, and that no family's tests reach by that spelling."""

import logging
import threading

import numpy as np
import pytest
from cases import parity_table

import headrace
from parity import assert_same_result


def values(tf):
    generator = np.random.default_rng(0)

    def normal(*shape):
        return tf.constant(generator.standard_normal(shape), tf.float32)

    return {
        "np": np,
        "v1": tf.compat.v1,
        "normal": normal,
        "x": tf.constant([0.25, -0.5, 0.75]),
        "odd": tf.constant([1, np.nan, -np.inf]),
        "images": normal(2, 4, 5, 3),
        "logits": 2 * normal(6, 2, 4),
        "labels": tf.SparseTensor([[0, 0], [0, 1], [1, 0]], [2, 2, 0], [2, 2]),
        "ones": [1, 1, 1, 1],
    }


test_eager = parity_table(
    """
    tf.nn.ctc_greedy_decoder(logits, [6, 3]), tf.nn.ctc_greedy_decoder(logits, [6, 3], False, 0)
    tf.nn.ctc_beam_search_decoder(logits, [6, 3], top_paths=4)
    v1.nn.ctc_beam_search_decoder(logits, [6, 3], 5, 2)
    tf.nn.ctc_loss(labels, logits, None, [6, 3], blank_index=1)
    tf.nn.ctc_loss(labels, logits, None, [6, 3])
    tf.nn.ctc_loss(labels, logits, None, [1, 3], blank_index=-1)
    v1.nn.ctc_loss(labels, logits, [6, 3]), v1.nn.ctc_loss(labels, logits, [6, 3], True)
    tf.nn.dilation2d(images, normal(2, 3, 3), [1, 2, 1, 1], "SAME", "NHWC", ones)
    tf.nn.erosion2d(images, normal(2, 3, 3), ones, "SAME", "NHWC", [1, 2, 1, 1])
    tf.nn.erosion2d(images, normal(2, 3, 3), ones, "SAME", "NCHW", ones)
    v1.nn.dilation2d(images, normal(2, 2, 3), ones, ones, "VALID")
    v1.nn.erosion2d(images, normal(2, 2, 3), ones, ones, "VALID")
    tf.function(lambda: tf.parallel_stack([x, -x]))(), tf.guarantee_const(x)
    [(t, t.is_quantized, t.is_integer, t.size) for t in (tf.qint8, tf.qint16, tf.dtypes.quint8)]
    tf.random.experimental.index_shuffle(tf.range(10), [5, 9], 9)
    tf.get_logger().name, tf.sysconfig.get_build_info()["is_cuda_build"]
    tf.CriticalSection().execute(lambda: [x + 1, tf.Variable(2)])
    tf.linalg.LinearOperatorCirculant(x).convolution_kernel()
    tf.linalg.LinearOperatorCirculant(x).assert_hermitian_spectrum()
    tf.linalg.LinearOperatorCirculant2D(tf.complex(images, -images)[0]).to_dense()
    tf.linalg.LinearOperatorFullMatrix(images).shape
    tf.linalg.LinearOperatorLowRankUpdate(tf.linalg.LinearOperatorDiag(x), x[:, None]).to_dense()
    tf.math.is_nan(odd), tf.math.is_inf(odd), tf.math.is_finite(odd), x[tf.newaxis]
    tf.atan(x), tf.acos(x), tf.atanh(x), tf.math.atan(x), tf.math.acos(x), tf.math.asin(x)
    tf.math.acosh(x + 2), tf.math.asinh(x), tf.math.atanh(x), tf.math.erfinv(x), tf.math.lgamma(x)
    tf.math.floormod([7, -7], 3), tf.bitwise.right_shift([8, -8], 2), v1.to_int32(4 * x)
    [f(x, [0, 0, 2]) for f in (tf.math.segment_max, tf.math.segment_min, tf.math.segment_prod)]
    tf.math.unsorted_segment_max(x, [1, 0, 1], 3), tf.math.unsorted_segment_min(x, [1, 0, 1], 3)
    tf.math.unsorted_segment_prod(x, [1, 0, 1], 3)
    tf.nn.avg_pool(images, 2, 2, "SAME"), v1.nn.avg_pool(images, [1, 2, 2, 1], ones, "VALID")
    tf.nn.avg_pool3d(images[None], 2, 1, "SAME"), tf.nn.max_pool3d(images[None], 2, 1, "SAME")
    tf.image.rgb_to_hsv(tf.sigmoid(images)), tf.image.hsv_to_rgb(tf.sigmoid(images))
    v1.nn.softmax_cross_entropy_with_logits_v2(tf.nn.softmax(x), x)
    v1.sparse_concat(0, [labels, labels]), v1.sparse.reduce_sum(labels, keep_dims=True)
    v1.py_func(np.square, [x], tf.float32), v1.Dimension(3).value, v1.get_default_session()
    v1.executing_eagerly_outside_functions(), v1.gfile.Exists("no such file")
    [[kind.name for kind in kinds] for kinds in (tf.VariableAggregation, tf.UnconnectedGradients)]
    tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
    isinstance(tf.TensorSpec([]), tf.TypeSpec), v1.SummaryMetadata(display_name="a").display_name
    isinstance(tf.function(abs), tf.types.experimental.GenericFunction)
    """,
    values,
)


def test_a_graph_of_tensorflow_1():
    def program(tf):
        v1 = tf.compat.v1
        with tf.Graph().as_default(), v1.Session() as session:
            v1.set_random_seed(1)
            step = v1.train.get_or_create_global_step()
            drawn = v1.get_variable("drawn", initializer=tf.random.uniform([2], seed=2))
            start = v1.variables_initializer(v1.get_collection(v1.GraphKeys.GLOBAL_VARIABLES))
            session.run([start, v1.initialize_all_variables()])
            found = v1.train.get_global_step() is step, isinstance(start, tf.Operation)
            return session.run([step, drawn]), found

    assert_same_result(program)


@pytest.mark.parametrize("name", sorted({*headrace.compat.v1.metrics.__all__} - {"mean"}))
def test_metrics_of_tensorflow_1(name):
    def program(tf):
        v1 = tf.compat.v1
        with tf.Graph().as_default(), v1.Session() as session:
            labels, guesses = tf.constant([1.0, 0, 1, 0, 1]), v1.placeholder(tf.float32, [5])
            value, update = getattr(v1.metrics, name)(labels, guesses, [1.0, 2, 3, 4, 5])
            session.run(v1.local_variables_initializer())
            batches = [1, 1, 0, 0, 1], [0, 0, 0, 1, 0.5]
            return [session.run(update, {guesses: batch}) for batch in batches], session.run(value)

    assert_same_result(program)


def test_a_critical_section_admits_one_thread_and_only_once():
    section, order = headrace.CriticalSection(), []
    other = threading.Thread(target=section.execute, args=[lambda: order.append("second")])

    def first():
        other.start()
        other.join(0.02)
        order.append("first")
        with pytest.raises(ValueError, match="within itself"):
            section.execute(list)

    section.execute(first)
    other.join()
    assert order == ["first", "second"]


def test_tensorflow_1s_switches_and_logger(caplog):
    def program(tf):
        v1 = tf.compat.v1
        v1.enable_resource_variables()
        v1.enable_v2_tensorshape()
        before = v1.logging.get_verbosity()
        v1.logging.set_verbosity(v1.logging.ERROR)
        v1.logging.warning("hidden")
        level = tf.get_logger().level
        v1.logging.set_verbosity(before)
        return tf.executing_eagerly(), tf.TensorShape([2])[0], level, tf.test.gpu_device_name()

    assert_same_result(program)
    assert "hidden" not in caplog.text


def test_a_benchmark_runs_and_reports(caplog):
    with headrace.Graph().as_default(), headrace.compat.v1.Session() as session:
        count = headrace.Variable(0)
        session.run(count.initializer)
        with caplog.at_level(logging.INFO, "tensorflow"):
            figures = headrace.test.Benchmark().run_op_benchmark(session, count.assign_add(1))
        assert (session.run(count), figures["iters"]) == (12, 10)
    assert f"wall_time: {figures['wall_time']}" in caplog.text
