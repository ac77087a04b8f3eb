"""Tensors, variables and functions on the tasks of a real cluster. NumPy is the oracle."""

import gc
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from cluster.scenarios import eventually

import headrace as tf
from headrace.cluster.spec import Task
from headrace.devices.packed import pack
from parity import assert_close

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("cluster")]

FIRST, SECOND = Task("worker", 0).device, Task("worker", 1).device
RNG = np.random.default_rng(0)


def device_of(task):
    from headrace.cluster.remote.client import client

    return client.device(task)


def test_the_devices_are_listed():
    names = [device.name for device in tf.config.list_logical_devices("CPU")]
    tasks = [("chief", 0), ("ps", 0), ("ps", 1), ("worker", 0), ("worker", 1)]
    assert sorted(names) == [Task(*task).device for task in tasks]


@pytest.mark.parametrize(
    "value",
    [
        np.float32(2),
        RNG.normal(size=(3, 0)),
        RNG.normal(size=(300, 400)).astype("float32").T,
        RNG.normal(size=7).astype(ml_dtypes.bfloat16),
        np.array([[b"a", b"\0\xff"]], object),
    ],
    ids=["scalar", "empty", "large", "bfloat16", "strings"],
)
def test_a_value_passes_from_task_to_task(value):
    with tf.device("/job:worker/task:0"):
        there = tf.constant(value)
    with tf.device("/job:worker/task:1"):
        further = tf.identity(there)
    assert (there.device, further.device) == (FIRST, SECOND)
    assert_close(further, value, 0)


def test_shapes_that_depend_on_data():
    with tf.device(FIRST):
        found = tf.where(tf.range(7) % 3 == 0)
        words = tf.strings.split(["a b", "c"])
    assert found.shape == (3, 1)
    assert words.to_list() == [[b"a", b"b"], [b"c"]]


def test_variables_and_gradients_across_tasks():
    x, start = RNG.normal(size=(200, 60)), RNG.normal(size=(60, 50))
    with tf.device(SECOND):
        w = tf.Variable(start)

    def step():
        with tf.GradientTape() as tape, tf.device(FIRST):
            loss = tf.reduce_mean((tf.constant(x) @ w) ** 2)
        w.assign_sub(tape.gradient(loss, w))

    compiled, expected = tf.function(step), start
    for call in step, compiled, compiled:
        call()
        expected = expected - 2 * x.T @ (x @ expected) / (200 * 50)
    assert w.device == SECOND
    assert_close(w, expected)


def test_a_loop_over_variables_of_two_tasks():
    with tf.device(FIRST):
        a = tf.Variable(1)
    with tf.device(SECOND):
        b = tf.Variable(1)

    @tf.function
    def fibonacci(limit):
        while a < limit:
            b.assign_add(a)
            a.assign_add(b)
        return a + 0

    assert int(fibonacci(tf.constant(50))) == 55
    assert int(b) == 34


def test_packed_inputs():
    variables = []
    for device, value in (FIRST, 1.0), (SECOND, 20.0):
        with tf.device(device):
            variables.append(tf.Variable(value))
    packed = tf.Variable.from_handle(pack([variable.handle for variable in variables]))

    @tf.function
    def double_and_add():
        parts = []
        for device in FIRST, SECOND:
            with tf.device(device):
                parts.append(packed.assign(packed * 2) + 0)
        return tf.add_n(parts)

    assert float(double_and_add()) == 42
    assert [float(variable) for variable in variables] == [2, 40]


def test_a_function_is_sent_once_and_all_is_freed_when_dropped():
    device = device_of(Task("worker", 0))

    def settles_at(count):
        gc.collect()
        eventually(lambda: device.count_held() == count)

    settles_at(0)
    triple = tf.function(lambda x: x * 3)
    with tf.device(FIRST):
        results = [triple(np.float32(n)) for n in range(5)]
    assert [float(result) for result in results] == [0, 3, 6, 9, 12]
    settles_at(5 + 1)
    del results, triple
    settles_at(0)


def test_random_streams_live_on_the_task():
    seeded = tf.function(lambda: tf.raw_ops.RandomUniform(shape=[4], dtype=tf.float32, seed=3))
    unseeded = tf.function(lambda: tf.random.uniform([4]))
    local = [seeded().numpy() for _ in range(2)]
    drawn = []
    for device in FIRST, SECOND:
        with tf.device(device):
            assert_close(np.array([seeded() for _ in range(2)]), np.array(local), 0)
            drawn += [tuple(unseeded().numpy()) for _ in range(2)]
    assert len(set(drawn)) == 4


def test_datasets_tables_and_lists_on_a_task():
    with tf.device(FIRST):
        pairs = tf.lookup.KeyValueTensorInitializer(tf.constant([1, 2], tf.int64), ["one", "two"])
        table = tf.lookup.StaticHashTable(pairs, "?")
        iterator = iter(tf.data.Dataset.range(3).map(table.lookup))
        written = tf.TensorArray(tf.int32, 2).write(0, 5).write(1, 6)
    assert [element.numpy() for element in iterator] == [b"?", b"one", b"two"]
    assert not iterator.get_next_as_optional().has_value()
    assert written.stack().numpy().tolist() == [5, 6]


def test_a_local_dataset_is_read_here():
    made = []
    dataset = tf.data.Dataset.from_generator(lambda: made.append(1) or [3, 4], tf.int32)
    with tf.device(FIRST):
        assert [int(x + 1) for x in dataset] == [4, 5]
    assert made == [1]


@pytest.mark.parametrize("seed", range(6))
def test_variables_of_several_tasks_keep_program_order(seed):
    rng, devices = np.random.default_rng(seed), [FIRST, SECOND, "/job:chief"]
    steps = [(rng.integers(4), rng.integers(4), rng.choice(devices)) for _ in range(14)]

    def program(given, captured):
        variables, seen = [*captured, given], []
        for step, (source, target, device) in enumerate(steps):
            with tf.device(device):
                seen.append(variables[source] + step)
                if step % 5 == 4:
                    tf.cond(seen[-1] > 0, lambda t=target: variables[t].assign_add(1), lambda: 0)
                elif step % 2:
                    variables[target].assign(seen[-1] * 2)
        return seen

    results = []
    for homes, wrap in (devices + devices[:1], tf.function), ([""] * 4, lambda f: f):
        variables = []
        for number, home in enumerate(homes):
            with tf.device(home):
                variables.append(tf.Variable(number))
        # With an odd seed, the argument is a variable that is captured too.
        seen = wrap(partial(program, captured=variables[:3]))(variables[0 if seed % 2 else 3])
        results.append([int(x) for x in (*seen, *variables)])
    assert results[0] == results[1]


def test_an_error_poisons_what_depends_on_it_and_nothing_else():
    with tf.device(FIRST):
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.matmul(tf.ones([2, 3]), tf.ones([2, 3]))
        failed = tf.linalg.inv(tf.zeros([2, 2]))
        derived = failed + 1
        for tensor in failed, derived, failed:
            with pytest.raises(tf.errors.InvalidArgumentError):
                tensor.numpy()
        assert int(tf.constant(1) + 1) == 2
    with tf.device(SECOND), pytest.raises(tf.errors.InvalidArgumentError):
        tf.identity(derived)


def test_a_failed_update_is_not_lost():
    with tf.device(FIRST):
        v = tf.Variable([1.0, 2.0])
    v.scatter_update(tf.IndexedSlices([5.0], [9]))
    with pytest.raises(tf.errors.InvalidArgumentError):
        v.numpy()
    assert v.numpy().tolist() == [1, 2]


def test_effects_happen_before_the_call_returns(capsys):
    @tf.function
    def checked(x):
        tf.print("got", x)
        tf.debugging.assert_positive(x)

    with tf.device(FIRST), pytest.raises(tf.errors.InvalidArgumentError):
        checked(tf.constant(-1))
    assert capsys.readouterr().err == "got -1\n"


def test_a_variable_is_never_copied_by_accident():
    local = tf.Variable(1)
    with tf.device(FIRST), pytest.raises(tf.errors.InvalidArgumentError, match="variable"):
        tf.function(lambda: tf.numpy_function(lambda: local.assign_add(1), [], []))()


def test_tasks_work_side_by_side(tmp_path):
    def meet(own, other):
        (tmp_path / own).touch()
        for _ in range(600):
            if (tmp_path / other).exists():
                return True
            time.sleep(0.1)
        return False

    @tf.function
    def both():
        with tf.device(FIRST):
            first = tf.numpy_function(lambda: meet("a", "b"), [], tf.bool, stateful=False)
        with tf.device(SECOND):
            second = tf.numpy_function(lambda: meet("b", "a"), [], tf.bool, stateful=False)
        return first, second

    assert all(both())


def test_threads_share_a_task():
    with tf.device(FIRST):
        total = tf.Variable(0)
    add = tf.function(lambda: total.assign_add(1, read_value=False))

    def work(_):
        for _ in range(80):
            add()
        tf.test.experimental.sync_devices()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert int(total) == 240


def test_checkpoints_are_those_of_local_variables(tmp_path):
    value = RNG.normal(size=(100, 100))
    with tf.device(FIRST):
        saved = tf.Variable(value)
    path = tf.train.Checkpoint(v=saved).save(str(tmp_path / "remote"))
    assert_close(tf.train.load_variable(path, "v/.ATTRIBUTES/VARIABLE_VALUE"), value, 0)
    with tf.device(SECOND):
        restored = tf.Variable(np.zeros_like(value))
    tf.train.Checkpoint(v=restored).restore(path).assert_consumed()
    assert restored.device == SECOND
    assert_close(restored, value, 0)


def connect(cluster, **more):
    tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(cluster | more), "chief")


def test_another_token_is_refused(cluster, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", "another")
        server = tf.distribute.Server.create_local_server()
    with pytest.raises(tf.errors.UnauthenticatedError, match="/job:extra/replica:0/task:0"):
        connect(cluster, extra=[server.target])
    server.stop()


def test_an_absent_or_foreign_server_is_named(cluster, monkeypatch):
    monkeypatch.setenv("HEADRACE_START_TIMEOUT", "1")
    monkeypatch.setenv("HEADRACE_SILENCE_TIMEOUT", "1")
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", 0))
        for step in lambda: None, mute.listen:
            step()
            with pytest.raises(tf.errors.UnavailableError, match="/job:extra/replica:0/task:0"):
                connect(cluster, extra=[f"localhost:{mute.getsockname()[1]}"])
