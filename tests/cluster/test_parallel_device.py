"""ParallelDevice, against TensorFlow's and against each component's work done alone."""

import threading

import numpy as np
import pytest

import headrace
from headrace.cluster.joint import joint_graph
from headrace.cluster.parallel import ParallelDevice
from parity import assert_close, assert_same_error, assert_same_result

pytestmark = pytest.mark.usefixtures("logical_cpus")

X = np.random.default_rng(0).normal(size=(7, 3)).astype("float32")


def parallel(tf, components=("CPU:0", "CPU:1")):
    if tf is headrace:
        return ParallelDevice(components)
    from tensorflow.python.distribute.parallel_device import parallel_device

    return parallel_device.ParallelDevice(components)


def packed(tf, device, *values):
    return device.pack([tf.constant(value) for value in values])


def listed(device, value):
    return [part.numpy().tolist() for part in device.unpack(value)]


def all_reduce(x, size=2, key=1, merge_op="Add", final_op="Id"):
    keys = {"group_size": size, "group_key": key, "instance_key": 1}
    return headrace.raw_ops.CollectiveReduceV2(
        input=x, **keys, ordering_token=[], merge_op=merge_op, final_op=final_op
    )


def test_packing():
    def program(tf):
        device = parallel(tf)
        nests = [{"x": tf.constant(X[:n]), "r": tf.ragged.constant([[n], []])} for n in (1, 2)]
        whole = device.pack(nests)
        return device.unpack([whole, device.device_ids]), whole["x"].shape, device.components

    assert_same_result(program)


@pytest.mark.parametrize("traced", [False, True])
def test_gradients_of_components_of_different_shapes(traced):
    tf, device, parts = headrace, parallel(headrace), [X[:2], X[2:]]

    def loss_of(x, w):
        hidden = tf.nn.softmax(tf.concat([x @ w + w[0], x[:, 1:]], 1))
        return tf.reduce_mean(tf.reshape(hidden, [-1]) ** 2) + tf.reduce_max(tf.gather(x, [1]))

    def gradients(x, loss_of):
        w = tf.Variable(X[:3])
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = loss_of(x, w)
        grads = tape.gradient(loss, [x, w])
        return loss, grads[0], w.assign_sub(grads[1])

    x = packed(tf, device, *parts)
    with device:
        results = gradients(x, tf.function(loss_of) if traced else loss_of)
    for actual, part in zip(device.unpack(results), parts, strict=True):
        for ours, expected in zip(actual, gradients(tf.constant(part), loss_of), strict=True):
            assert_close(ours, expected)


def test_each_component_takes_its_own_branches():
    tf, device = headrace, parallel(headrace)

    @tf.function
    def steps_to_one(n):
        steps = 0
        while n > 1:
            n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
        return steps

    assert listed(device, steps_to_one(packed(tf, device, 6, 27))) == [8, 111]


def test_components_run_at_the_same_time():
    tf, device, barrier = headrace, parallel(headrace), threading.Barrier(2, timeout=60)
    with device:
        places = tf.function(lambda: tf.numpy_function(barrier.wait, [], tf.int64))()
    assert sorted(listed(device, places)) == [0, 1]


@pytest.mark.parametrize("traced", [False, True])
def test_collectives(traced):
    tf, device, ops = headrace, parallel(headrace), headrace.raw_ops
    keys = {"group_size": 2, "group_key": 1, "instance_key": 2}

    def broadcast(x, number):
        return tf.cond(
            number == 1,
            lambda: ops.CollectiveBcastSend(input=x, shape=[2], **keys),
            lambda: ops.CollectiveBcastRecvV2(shape=[2], T=tf.int32, **keys),
        )

    def collectives(x):
        merged = [all_reduce(x, merge_op=merge_op) for merge_op in ("Add", "Mul", "Min", "Max")]
        gathered = ops.CollectiveGather(input=x, shape=[2], **keys)
        return [*merged, all_reduce(x, final_op="Div"), gathered]

    x = packed(tf, device, [1, -7], [3, 2])
    results = (tf.function(collectives) if traced else collectives)(x)
    results.append(tf.function(broadcast)(x, device.device_ids))
    expected = [4, -5], [3, -14], [1, -7], [3, 2], [2, -2], [1, -7, 3, 2], [3, 2]
    assert [listed(device, result) for result in results] == [[each] * 2 for each in expected]


def test_a_step_of_all_components_is_one_native_call():
    tf, device = headrace, parallel(headrace)
    x = packed(tf, device, X[:2], X[2:])
    with device:
        w = tf.Variable(tf.zeros(3))

    @tf.function
    def step(x):
        w.assign_add(all_reduce(tf.reduce_sum(x, 0), final_op="Div"))
        return x * w

    for actual, part in zip(device.unpack(step(x)), [X[:2], X[2:]], strict=True):
        assert_close(actual, part * X.sum(0) / 2)
    assert joint_graph(step.get_concrete_function(x).graph, 2).run.is_one_region


def test_nesting():
    tf, inner = headrace, [parallel(headrace), parallel(headrace, ["CPU:2", "CPU:3"])]
    outer = ParallelDevice(inner)
    x = outer.pack([packed(tf, inner[0], 1.0, 2.0), packed(tf, inner[1], 3.0, 4.0)])
    with outer:
        v = tf.Variable(x)
        v.assign_add(all_reduce(x, 4) + 100 * all_reduce(x, 2, outer.device_ids))
    assert list(map(listed, inner, outer.unpack(v))) == [[311, 312], [713, 714]]


@pytest.mark.parametrize("in_scope", [False, True])
def test_checkpoints(tmp_path, in_scope):
    tf, device = headrace, parallel(headrace)
    values = packed(tf, device, [1.0], [2.0])
    with device:
        saved, restored = tf.Variable(values), tf.Variable([0.0])
    with device if in_scope else tf.device(None):
        path = tf.train.Checkpoint(v=saved).save(str(tmp_path / "ckpt"))
        tf.train.Checkpoint(v=restored).restore(path).assert_consumed()
    assert listed(device, restored) == [[1], [2]]

    plain = tf.train.Checkpoint(v=tf.Variable([0.0]))
    plain.restore(path).expect_partial()
    tf.train.Checkpoint(v=restored).read(plain.write(str(tmp_path / "plain")))
    assert listed(device, restored) == [[1], [1]]


def test_a_failure_cancels_the_other_components():
    tf, device = headrace, parallel(headrace)

    @tf.function
    def checked_sum(x):
        tf.debugging.assert_positive(x, "not positive")
        return all_reduce(x)

    for values in (1, -1), (-1, 1):
        with pytest.raises(tf.errors.InvalidArgumentError, match="not positive"):
            checked_sum(packed(tf, device, *values))
    assert listed(device, checked_sum(packed(tf, device, 1, 2))) == [3, 3]


def test_collectives_that_cannot_end_raise():
    tf, device = headrace, parallel(headrace)
    x = packed(tf, device, [1], [2, 3])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"int32\[1\] and component 1"):
        all_reduce(x)
    with pytest.raises(tf.errors.FailedPreconditionError, match="never come"):
        all_reduce(device.device_ids, size=3)
    with pytest.raises(tf.errors.FailedPreconditionError, match="never come"):
        tf.function(lambda n: all_reduce(n) if n > 0 else n)(device.device_ids)
    with pytest.raises(tf.errors.UnimplementedError, match="ParallelDevice"):
        all_reduce(1)


ERRORS = {
    "copy off": lambda tf, device: device.device_ids.numpy(),
    "too few": lambda tf, device: packed(tf, device, 1.0),
    "not tensors": lambda tf, device: device.pack([1.0, 2.0]),
    "in a function": lambda tf, device: tf.function(lambda: packed(tf, device, 1, 2))(),
}


@pytest.mark.parametrize("name", ERRORS)
def test_errors(name):
    assert_same_error(lambda tf: ERRORS[name](tf, parallel(tf)))


def test_each_component_iterates_over_a_dataset():
    def program(tf):
        with (device := parallel(tf)):
            elements = [element + 1 for element in tf.data.Dataset.range(3)]
        return [listed(device, element) for element in elements]

    assert_same_result(program)


def test_a_saved_model_refuses_a_parallel_variable(tmp_path):
    with parallel(headrace):
        model = headrace.train.Checkpoint(v=headrace.Variable(1.0))
    with pytest.raises(ValueError, match="each component"):
        headrace.saved_model.save(model, str(tmp_path))
