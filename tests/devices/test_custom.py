"""The custom-device API, through the logging device of the examples."""

import re
from pathlib import Path

import numpy as np
import pytest

import headrace as tf
from headrace import devices


def test_one_input_draws_an_op_to_the_device(new_device):
    device, x = new_device(), tf.constant([1.0, 2.0])
    y = devices.copy_to(x, device) * x
    unlogged = -x
    assert (y.device, y.backing_device, y.shape) == (device.name, device.name, (2,))
    assert "CPU:0" in unlogged.device
    assert device.events == ["copy in", "Mul"]
    assert y.numpy().tolist() == [1, 4]
    assert device.events[2:] == ["copy out"]


def test_a_scope_on_the_cpu_copies_values_off_but_not_resources(new_device):
    device = new_device()
    with tf.device(device):
        v, x = tf.Variable(2.0), tf.constant(3.0)
    device.events.clear()
    with tf.device("CPU:0"):
        y = x * v
    assert device.events == ["ReadVariableOp", "copy out", "copy out"]
    assert (float(y), y.device[-5:], v.device) == (6, "CPU:0", device.name)


def test_composite_ops_and_functions_arrive_whole(new_device):
    device, x = new_device(), tf.constant([1.0, 2.0])

    @tf.function
    def twice(x):
        return x + x

    twice(x)
    with tf.device(device.name):
        y = tf.nn.softmax(twice(x))
    twice(y)
    assert device.events == ["function twice", "Softmax", "function twice"]
    assert twice.experimental_get_tracing_count() == 1


def test_a_captured_variable_draws_a_function_and_its_gradient(new_device):
    device = new_device()
    with tf.device(device.name):
        v = tf.Variable([1.0, 2.0])
    with tf.GradientTape() as tape:
        y = tf.function(lambda: tf.reduce_sum(v * v))()
    gradient = tape.gradient(y, v)
    assert y.device == gradient.device == device.name
    assert gradient.numpy().tolist() == [2, 4]


def test_the_example_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "devices.md").read_text()
    names = {"tf": tf}
    exec(re.search(r"```python\n(from headrace.devices.*?)```", manual, re.DOTALL)[1], names)
    devices.unregister(names["device"])
    assert names["device"].count == 1


def test_devices_nest(new_device):
    inner = new_device()
    outer = new_device(underlying=inner.name)
    with tf.device(outer.name):
        y = tf.add(1.0, 2.0)
    assert y.payload.device == inner.name
    assert float(devices.copy_to(y, devices.table.DEFAULT_CPU)) == 3
    assert outer.events == inner.events == ["AddV2", "copy out"]


def test_checkpoints(new_device, tmp_path):
    with tf.device(new_device().name):
        v = tf.Variable([1.0, 2.0])
    checkpoint = tf.train.Checkpoint(v=v)
    path = checkpoint.write(tmp_path / "checkpoint")
    v.assign([0.0, 0.0])
    checkpoint.read(path).assert_consumed()
    np.testing.assert_array_equal(v, [1, 2])


def test_inputs_on_two_custom_devices_are_refused(new_device):
    a, b = (devices.copy_to(tf.constant(1.0), new_device()) for _ in range(2))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"CUSTOM:\d+ and .*CUSTOM:\d+"):
        a + b


def test_registration_needs_a_full_and_free_name(new_device):
    device = new_device()
    assert device.name not in str(tf.config.list_logical_devices())
    with pytest.raises(tf.errors.AlreadyExistsError):
        devices.register(device)
    other = type(device)()
    other.name = "CUSTOM:7"
    with pytest.raises(tf.errors.InvalidArgumentError, match="full name"):
        devices.register(other)
    with pytest.raises(TypeError):
        devices.register(object())


@pytest.mark.parametrize("wrong", [None, [], [1.0], [tf.constant(1)], tf.constant([1.0])])
def test_wrong_results_are_reported(new_device, wrong):
    device = new_device()
    device.execute = lambda call: wrong
    with tf.device(device.name), pytest.raises(tf.errors.InternalError, match="float32"):
        tf.add(1.0, 2.0)
