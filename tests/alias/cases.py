"""Keras on Headrace. test_keras.py runs this file with pytest, in a process that has the alias."""

import gc
import importlib
import json
import pathlib
import pickle
import subprocess
import sys
import threading
import tracemalloc

import keras
import numpy as np
import programs
import pytest
import tensorflow as tf
from keras import layers

from headrace.compiler.program import Program
from headrace.compiler.segment import Segment

RECORDED = json.loads(pathlib.Path(programs.__file__).with_suffix(".json").read_text())
X = np.random.default_rng(0).normal(size=(24, 3)).astype(np.float32)
Y = X.sum(1, keepdims=True)


def linear(**options):
    model = keras.Sequential([keras.Input((3,)), layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.1), "mse", **options)
    return model


@pytest.fixture
def steps(monkeypatch):
    """The compiled programs of the steps that Keras goes on to take."""
    steps, prepare = [], Program.__init__

    def record(program, graph):
        prepare(program, graph)
        if graph.name.startswith("one_step_on_data"):
            steps.append(program)

    monkeypatch.setattr(Program, "__init__", record)
    return steps


@pytest.mark.parametrize("name", programs.MODELS)
def test_training_matches_tensorflow_in_one_native_call_a_step(name, steps):
    np.testing.assert_allclose(programs.trained(name), RECORDED[name], rtol=1e-3, atol=1e-5)
    assert [step.is_one_region for step in steps] == [True, True]


def batches():
    return ((X[start : start + 8], Y[start : start + 8]) for start in range(0, len(X), 8))


@pytest.mark.parametrize("steps_per_execution", [1, 2])
@pytest.mark.parametrize("source", ["arrays", "tensors", "dataset", "generator"])
def test_every_source_gives_plain_gradient_descent(source, steps_per_execution):
    model = linear(steps_per_execution=steps_per_execution)
    data = {
        "arrays": {"x": X, "y": Y, "batch_size": 8},
        "tensors": {"x": tf.constant(X), "y": tf.constant(Y), "batch_size": 8},
        "dataset": {"x": tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)},
        "generator": {"x": batches(), "steps_per_epoch": 3},
    }[source]
    model.fit(**data, shuffle=False, verbose=0)
    kernel, bias = np.zeros((3, 1)), 0
    for x, y in batches():
        slope = 2 * (x @ kernel + bias - y) / len(x)
        kernel, bias = kernel - 0.1 * x.T @ slope, bias - 0.1 * slope.sum()
    expected = X @ kernel + bias
    np.testing.assert_allclose(model.predict(X, verbose=0), expected, atol=1e-5)
    assert model.evaluate(X, Y, verbose=0) == pytest.approx(np.mean((expected - Y) ** 2), 1e-4)


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_calls_in_a_loop_leave_nothing_behind(steps_per_execution):
    model, x = linear(steps_per_execution=steps_per_execution), np.zeros((4096, 3), np.float32)

    def remains():
        for _ in range(4):
            model.fit(x, x[:, :1], batch_size=1024, verbose=0)
            model.fit(batches(), steps_per_epoch=2, shuffle=False, verbose=0)
            model.predict(x, batch_size=1024, verbose=0)
        gc.collect()
        for thread in set(threading.enumerate()) - {threading.main_thread()}:
            thread.join(60)
        assert threading.active_count() == 1
        return len(gc.get_objects()), tracemalloc.get_traced_memory()[0]

    remains()
    tracemalloc.start()
    try:
        before, after = remains(), remains()
    finally:
        tracemalloc.stop()
    objects, size = np.subtract(after, before)
    assert objects < 50
    assert size < x.nbytes


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_copies_of_the_input_go_without_waiting_for_the_collector(steps_per_execution):
    model, x = linear(steps_per_execution=steps_per_execution), np.zeros((1 << 19, 3), np.float32)

    def use():
        model.fit(x, x[:, :1], batch_size=1 << 17, validation_split=0.5, verbose=0)
        model.predict(x, batch_size=1 << 17, verbose=0)

    use()
    gc.disable()
    tracemalloc.start()
    try:
        use()
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert left < x.nbytes / 4


def test_predicting_on_a_new_length_compiles_nothing(monkeypatch):
    model = linear()
    for length in 2, 3, 4:
        model.predict(X[:length], verbose=0)
    monkeypatch.delattr(Segment, "_compile")
    for length in range(5, len(X)):
        assert model.predict(X[:length], verbose=0).shape == (length, 1)


def test_thresholded_metrics_stay_in_the_native_call(steps):
    model = linear(metrics=["auc", "precision"])
    model.set_weights([np.ones((3, 1)) / 20, np.array([0.5])])
    assert model.evaluate(X, Y > 0, verbose=0)[1:] == pytest.approx([1, 1], abs=0.02)
    assert [step.is_one_region for step in steps] == [True]


def test_mixed_precision_casts_symbolic_inputs():
    inputs = keras.Input((3,))
    layer = layers.Dense(1, kernel_initializer="ones", dtype="mixed_float16")
    result = keras.Model(inputs, layer(inputs))(X)
    assert result.dtype == tf.float16
    np.testing.assert_allclose(result, Y, atol=1e-2)


def test_saving_and_exporting_with_a_lookup_table(tmp_path):
    lookup = layers.StringLookup()
    lookup.adapt(tf.data.Dataset.from_tensor_slices(["b", "a", "b"]).batch(2))
    model = keras.Sequential([keras.Input((1,), dtype="string"), lookup, layers.Embedding(3, 2)])
    words = tf.constant([["a"], ["z"], ["b"]])
    expected = model.get_weights()[-1][[[2], [0], [1]]]
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "exported", verbose=False)
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "model.keras")(words), expected
    )
    np.testing.assert_array_equal(tf.saved_model.load(tmp_path / "exported").serve(words), expected)


def test_saving_a_model_whose_call_takes_any_number_of_inputs(tmp_path):
    class Total(keras.Model):
        def build(self, *shapes):
            self.scale = self.add_weight((), "ones")

        @tf.function
        def call(self, *inputs):
            return self.scale * sum(inputs)

    model, x = Total(), tf.constant(X)
    model(x, x)
    tf.saved_model.save(model, tmp_path)
    np.testing.assert_array_equal(tf.saved_model.load(tmp_path).call(x, x), 2 * X)


def test_tensorboard_logs_are_read_by_tensorflows_private_paths(tmp_path):
    from tensorflow.core.util import event_pb2
    from tensorflow.python.lib.io import tf_record

    linear().fit(X, Y, verbose=0, callbacks=[keras.callbacks.TensorBoard(str(tmp_path))])
    (path,) = (tmp_path / "train").iterdir()
    events = map(event_pb2.Event.FromString, tf_record.tf_record_iterator(path))
    assert "epoch_loss" in {value.tag for event in events for value in event.summary.value}


def test_resetting_the_context_lets_the_cpu_be_divided_again():
    from tensorflow.python.eager import context

    (cpu,) = tf.config.list_physical_devices()
    assert len(tf.config.list_logical_devices()) == 1
    context._reset_context()
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    assert len(tf.config.list_logical_devices()) == 2
    context._reset_context()
    assert len(tf.config.list_logical_devices()) == 1


class Square(layers.Layer):
    def call(self, x):
        return tf.matmul(x, x)

    def compute_output_shape(self, shape):
        return shape


def test_an_error_in_a_layer_has_the_context_and_the_cause():
    both = r"(?s)Square\.call.*MatMul.*24, 3"
    with pytest.raises(tf.errors.InvalidArgumentError, match=both):
        Square()(X)
    with pytest.raises(ValueError, match=both):
        keras.Sequential([Square()]).predict(X, verbose=0)


def test_an_error_in_a_compiled_step_names_the_value_and_the_line():
    model = keras.Sequential([layers.Embedding(3, 2)])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)\[0, 3\).* 7.*keras.*gather"):
        model.predict(np.array([[7]]), verbose=0)


def test_slice_update_moves_a_block_back_to_fit():
    expected = np.zeros((3, 4))
    expected[1:, 1:3] = 1
    for update in keras.ops.slice_update, tf.function(keras.ops.slice_update):
        result = update(tf.zeros((3, 4)), tf.constant([2, 1]), tf.ones((2, 2)))
        np.testing.assert_array_equal(result, expected)


def test_product_of_sparse_matrices():
    a = np.maximum(X, 0)
    result = keras.ops.matmul(tf.sparse.from_dense(a), tf.sparse.from_dense(a.T))
    np.testing.assert_allclose(tf.sparse.to_dense(result), a @ a.T, rtol=1e-5)


def test_tf_keras_is_one_module_however_it_is_reached():
    import tensorflow.keras.layers
    from tensorflow import keras as imported
    from tensorflow.keras.optimizers import Adam

    assert imported is tf.keras is keras._tf_keras.keras
    assert tensorflow.keras.layers.Dense is layers.Dense
    assert Adam is tf.optimizers.Adam is keras.optimizers.Adam


def test_private_paths_hide_nothing_of_ours_and_explain_their_gaps():
    assert tf.compiler is sys.modules["headrace.compiler"]
    assert importlib.import_module("tensorflow.core") is tf.core is sys.modules["headrace.core"]
    with pytest.raises(ImportError, match="not implemented"):
        import tensorflow.python.absent  # noqa: F401


def test_pickles_of_renamed_classes_load_without_the_alias():
    values = [tf.ragged.constant([[1], []]), tf.sparse.eye(2), tf.TensorSpec([2]), tf.Variable(3)]
    data = pickle.dumps(values)
    assert b"tensorflow" not in data
    code = (
        "import pickle, sys; r, s, spec, v = pickle.load(sys.stdin.buffer);"
        "print(r.to_list(), s.shape, spec.shape, int(v), 'tensorflow' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], input=data)
    assert printed.strip() == b"[[1], []] (2, 2) (2,) 3 False"
