"""Names that much real code uses, and that no family's tests reach by that spelling."""

import logging
import subprocess
import sys
import textwrap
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

    def slope(function, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function() * [1, 2, 4]
        return tape.gradient(y, x)

    state = tf.zeros([1, 2, 3])
    return {
        "np": np,
        "slope": slope,
        "spec": tf.TensorSpec([3]),
        "recurrent": {
            "input": tf.zeros([6, 2, 4]),
            "input_h": state,
            "input_c": state,
            "params": tf.zeros([108]),
        },
        "warp": {
            "transforms": [[1, 0.2, 0, 0, 1, 1, 0, 0]],
            "output_shape": [3, 3],
            "fill_value": 2,
            "interpolation": "BILINEAR",
        },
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
    tf.nn.isotonic_regression(logits), tf.nn.isotonic_regression(logits, False, 0)
    [tf.nn.isotonic_regression(y) for y in ([3, 3, 1, 2], np.int8([1, 2]), odd, 1.0, x[:0])]
    slope(lambda: tf.nn.isotonic_regression(x[None])[0], x)
    tf.__version__.split(".")[:2], tf.test.is_gpu_available(), tf.dtypes.DType(1), tf.uint16
    tf.OptionalSpec.from_value(tf.experimental.Optional.from_value(x)) == tf.OptionalSpec(spec)
    tf.debugging.set_log_device_placement(False), tf.debugging.get_log_device_placement()
    v1.enable_eager_execution(), v1.executing_eagerly()
    tf.raw_ops.Bucketize(input=x, boundaries=[0.0, 0.5])
    tf.raw_ops.UniqueWithCountsV2(x=[[1, 2], [1, 2], [0, 1]], axis=[0])
    tf.raw_ops.ImageProjectiveTransformV3(images=images, **warp)
    tf.raw_ops.CudnnRNNV3(**recurrent, sequence_lengths=[6, 3])
    tf.raw_ops.CudnnRNN(**recurrent)
    """,
    values,
)

UNARY = "abs ceil cos cosh erf erfc exp expm1 floor log1p log_softmax reciprocal round rsqrt"
UNARY += " sigmoid sign sin sinh softplus softsign sqrt square tan tanh cumprod cumsum"
UNARY += " argmax argmin reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod reduce_sum"
BINARY = "add atan2 divide equal greater less maximum minimum multiply not_equal pow subtract"

test_spellings = parity_table(
    f"""
    [getattr(tf.math, name)(tf.exp(x)) for name in {UNARY.split()}]
    [getattr(tf.math, name)(tf.exp(x), 1 - x) for name in {BINARY.split()}]
    [f(x, 0.25) for f in (tf.less, tf.less_equal, tf.greater, tf.greater_equal, tf.not_equal)]
    [f(x > 0, x < 0.5) for f in (tf.logical_and, tf.logical_or, tf.math.logical_and)]
    [f(x > 0) for f in (tf.logical_not, tf.math.logical_not, tf.math.reduce_all)], tf.floor(x)
    tf.math.logical_or(x > 0, False), tf.math.reduce_any(x > 0), tf.math.add_n([x, x])
    [f(x) for f in (tf.nn.sigmoid, tf.nn.softplus, tf.nn.softsign, tf.nn.tanh, tf.nn.l2_normalize)]
    tf.linalg.l2_normalize(x), tf.linalg.einsum("i,j", x, x), tf.linalg.matmul([x], x[:, None])
    tf.bitwise.bitwise_and([6], 3), tf.bitwise.bitwise_or([6], 3), tf.math.segment_sum(x, [0, 0, 2])
    tf.dtypes.cast(x, tf.dtypes.int64), tf.dtypes.complex(x, x), tf.dtypes.float32
    v1.expand_dims(x, dim=0), v1.squeeze(x[None]), v1.transpose(logits), v1.size(x), v1.norm(x)
    [f(logits, 1) for f in (v1.reduce_mean, v1.reduce_min, v1.math.reduce_max)], v1.math.square(x)
    v1.zeros_like(x), v1.pad(x, [[1, 2]]), v1.boolean_mask(x, x > 0), v1.gather_nd(x, [[2]])
    [f(tf.add, x) for f in (v1.foldl, v1.foldr, v1.scan)], v1.map_fn(tf.exp, x)
    v1.convert_to_tensor([1]), v1.FixedLenFeature([2], tf.int64).shape
    tf.math.in_top_k([1, 2], logits[0], 2), v1.math.in_top_k(logits[0], [1, 2], 2)
    v1.nn.conv2d_transpose(images, normal(2, 2, 1, 3), [2, 4, 5, 1], 1)
    [f()([2]) for f in (v1.zeros_initializer, v1.ones_initializer, v1.initializers.constant)]
    [f(seed=1)([2]).shape for f in (v1.random_normal_initializer, v1.random_uniform_initializer)]
    [f(tf.Variable(x), 2 * x) + 0 for f in (v1.assign, v1.assign_sub)]
    v1.scatter_add(tf.Variable(x), [2], [1.0]) + 0
    tf.assert_equal(x, x), tf.assert_greater(x, -1.0), v1.assert_equal(x, x), v1.assert_less(x, 1.0)
    tf.assert_greater(x, 0.0)
    """,
    values,
)


@pytest.mark.parametrize("mode", ["lstm", "gru"])
def test_cudnn_layers_trace_with_their_gradients(mode):
    def program(tf):
        with tf.Graph().as_default():
            given = values(tf)["recurrent"] | {"rnn_mode": mode}
            plain = tf.raw_ops.CudnnRNN(**given, direction="bidirectional")
            masked = tf.raw_ops.CudnnRNNV3(**given, sequence_lengths=[6, 3])
            grads = [tf.gradients(y.output, given["params"])[0] for y in (plain, masked)]
            return [*plain, *masked, *grads], [grad.op.type for grad in grads]

    assert_same_result(program)


@pytest.mark.parametrize(
    "call",
    [
        lambda tf, rows, name: tf.concat([rows, rows], 0, name),
        lambda tf, rows, name: tf.reduce_sum(rows, 1, name=name),
        lambda tf, rows, name: tf.ragged.boolean_mask(rows, rows > 1, name),
        lambda tf, rows, name: tf.debugging.assert_scalar(1.0, name=name),
        lambda tf, rows, name: tf.data.Dataset.range(2).with_options(tf.data.Options(), name),
    ],
)
def test_a_name_reaches_the_graph(call):
    with headrace.Graph().as_default() as graph:
        call(headrace, headrace.ragged.constant([[1, 2], [3]]), "chosen")
    assert any(op.name.startswith("chosen") for op in graph.get_operations())


def test_ragged_and_sparse_tensors_in_a_graph_where_tensors_compare_by_identity():
    def program(tf):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            rows = tf.RaggedTensor.from_row_splits([1, 2, 3], [0, 2, 3])
            ragged = rows + rows, tf.concat([rows, rows], 1), tf.ragged.boolean_mask(rows, rows > 1)
            wide = tf.sparse.concat(1, [rows.to_sparse()] * 2)
            dense = tf.sparse.to_dense(tf.sparse.add(wide, wide))
            return session.run([dense, *(x.to_tensor() for x in ragged)])

    assert_same_result(program)


def test_folders_of_tensorflow_1(tmp_path):
    def program(tf):
        path = tmp_path / tf.__name__ / "inner"
        return tf.compat.v1.gfile.MakeDirs(str(path)), path.is_dir()

    assert_same_result(program)


def test_a_test_script_runs_in_graph_mode(tmp_path, reference):
    script = """
        import sys
        tf = __import__(sys.argv.pop())
        tf.compat.v1.disable_eager_execution()

        class Case(tf.test.TestCase):
            def test_sum(self):
                total = tf.constant(1) + 2
                print(tf.executing_eagerly(), total.op.type, self.evaluate(total))

        tf.test.main()
    """
    (tmp_path / "case.py").write_text(textwrap.dedent(script))

    def program(tf):
        command = [sys.executable, tmp_path / "case.py", tf.__name__]
        return subprocess.run(command, capture_output=True, check=True, timeout=300).stdout

    assert_same_result(program)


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
