"""Asynchronous execution. A gate holds the queue, so that no test depends on timing."""

import gc
import subprocess
import sys
import threading

import numpy as np
import pytest

import headrace as tf
from headrace.core.state import state
from headrace.devices.executor import Executor, set_executor
from parity import assert_same_result

PATIENCE = 60


def queued(action, dtype, *specs):
    """Eagerly, numpy_function calls Python at once. In a function, it is an op."""
    return tf.function(lambda *x: tf.numpy_function(action, x, dtype)).get_concrete_function(*specs)


class Gate:
    """`gate(x)` is an op that gives x once the gate is open."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()
        self._function = queued(self._pass, tf.float32, tf.TensorSpec([]))

    def __call__(self, x):
        return self._function(tf.constant(x))

    def _pass(self, x):
        self.reached.set()
        assert self.opened.wait(PATIENCE)
        return x

    def open_soon(self):
        threading.Timer(0.02, self.opened.set).start()


@pytest.fixture
def gate():
    yield (gate := Gate())
    gate.opened.set()
    set_executor(None)


def outcome(action):
    try:
        return action()
    except Exception as error:
        return type(error).__name__


def test_ops_and_functions_return_before_they_run(gate, logical_cpus):
    with tf.experimental.async_scope():
        v = tf.Variable(1.0)
        x = gate(2.0)
        with tf.device("CPU:1"):
            y = tf.function(lambda: v * 3)() + x * tf.constant([1.0])
        assert (y.dtype, y.device[-5:], gate.opened.is_set()) == (tf.float32, "CPU:1", False)
        gate.opened.set()
        assert (y.shape, y.numpy().tolist()) == ((1,), [5])
    assert state.stack == ()
    assert float(x + y[0]) == 7


@pytest.mark.parametrize(
    "read",
    [
        lambda v, _: v.numpy(),
        lambda v, _: v + 0,
        lambda v, _: np.asarray(v),
        lambda v, _: tf.constant([v])[0],
        lambda v, _: tf.Variable(v).numpy(),
        lambda v, _: tf.function(lambda: v + 0)(),
        lambda v, _: next(iter(tf.data.Dataset.range(1).map(lambda _: v + 0))),
        lambda v, path: tf.train.load_variable(
            tf.train.Checkpoint(v=v).write(path), "v/.ATTRIBUTES/VARIABLE_VALUE"
        ),
    ],
)
def test_every_read_follows_earlier_updates(gate, read, tmp_path):
    v = tf.Variable(1.0)
    with tf.experimental.async_scope():
        tf.raw_ops.AssignAddVariableOp(resource=v.handle, value=gate(2.0))
        gate.open_soon()
        assert float(read(v, str(tmp_path / "checkpoint"))) == 3


def test_python_reads_an_iterator_after_queued_ops(gate):
    numbers = iter(tf.data.Dataset.range(3))
    with tf.experimental.async_scope():
        gate(1.0)
        first = numbers.get_next()
        gate.open_soon()
        assert (int(next(numbers)), int(first)) == (1, 0)


def test_an_error_poisons_until_it_is_cleared():
    def program(tf):
        config, seen = tf.config.experimental, []
        v, x = tf.Variable(0), tf.ones([2, 2])
        config.set_synchronous_execution(False)
        try:
            seen.append(config.get_synchronous_execution())
            v.assign_add(1)
            bad = tf.linalg.inv(x)
            later = (bad.numpy, lambda: v.assign_add(1).numpy(), lambda: (x + x).numpy(), x.numpy)
            seen += map(outcome, (*later, tf.test.experimental.sync_devices, v.numpy))
            tf.experimental.async_clear_error()
            seen += map(outcome, later)
        finally:
            tf.experimental.async_clear_error()
            config.set_synchronous_execution(True)
        return seen, config.get_synchronous_execution()

    assert_same_result(program)


def test_an_error_drops_the_calls_behind_it_and_ends_the_scope(gate):
    v = tf.Variable(0)
    with pytest.raises(tf.errors.InvalidArgumentError), tf.experimental.async_scope():
        tf.debugging.check_numerics(gate(np.nan), "")
        v.assign_add(1)
        unrelated = tf.add(1, 2)
        gate.opened.set()
    assert (int(v), tf.config.experimental.get_synchronous_execution()) == (0, True)
    assert outcome(unrelated.numpy) == "InvalidArgumentError"


def test_a_tensor_of_a_graph_is_refused_at_once():
    leaked = tf.function(tf.exp).get_concrete_function(tf.TensorSpec([])).outputs[0]
    with tf.experimental.async_scope():
        assert outcome(lambda: tf.exp(leaked)) == "TypeError"


def test_gradients():
    def program(tf):
        v = tf.Variable([1.0, 2.0])
        with tf.GradientTape() as tape, tf.experimental.async_scope():
            y = tf.function(tf.nn.softmax)(v * v)[0]
        with tf.experimental.async_scope():
            return v.assign_sub(tape.gradient(y, v))

    assert_same_result(program)


def test_a_full_queue_holds_the_caller(gate):
    set_executor(Executor(most_queued=3))
    x = gate(1.0) + 1 + 1
    gate.open_soon()
    x += 1
    assert gate.opened.is_set()
    assert float(x) == 4


def test_cancelling_does_not_wait_for_the_running_op(gate):
    v = tf.Variable(0)
    set_executor(executor := Executor())
    running = gate(1.0)
    waiting = running + 1
    v.assign_add(1)
    assert gate.reached.wait(PATIENCE)
    executor.cancel()
    assert {*map(outcome, (waiting.numpy, executor.wait, v.numpy))} == {"CancelledError"}
    gate.opened.set()
    executor.clear_error()
    assert (float(running + 1), int(v)) == (2, 0)


@pytest.mark.parametrize(
    "endless",
    [
        lambda x: tf.while_loop(lambda x: x > 0, lambda x: [tf.sqrt(x)], [x])[0],
        lambda x: tf.queue.FIFOQueue(1, tf.float32).dequeue(),
    ],
)
def test_cancelling_stops_a_loop_or_a_wait(gate, endless):
    function = tf.function(lambda: endless(gate(2.0))).get_concrete_function()
    set_executor(executor := Executor())
    result = function()
    assert gate.reached.wait(PATIENCE)
    gate.opened.set()
    executor.cancel()
    assert outcome(result.numpy) == "CancelledError"


def test_an_interrupt_cancels_the_scope(gate):
    with pytest.raises(KeyboardInterrupt), tf.experimental.async_scope():
        waiting = gate(1.0) + 1
        raise KeyboardInterrupt
    assert outcome(waiting.numpy) == "CancelledError"


def test_an_op_that_reads_a_later_one_fails_instead_of_hanging(gate):
    read = queued(lambda: later.numpy(), tf.int32)
    with pytest.raises(tf.errors.OpError, match="behind it"), tf.experimental.async_scope():
        gate(1.0)
        read()
        later = tf.add(1, 2)
        gate.opened.set()


def test_the_thread_ends_with_its_executor():
    with tf.experimental.async_scope():
        thread, y = state.executor._thread, tf.add(1, 2)
    gc.collect()
    thread.join(PATIENCE)
    assert (thread.is_alive(), int(y)) == (False, 3)


def test_queued_ops_survive_a_fork_and_finish_before_exit(tmp_path):
    script = f"""
import os, time, headrace as tf
tf.config.experimental.set_synchronous_execution(False)
pause = lambda text: time.sleep(0.1) or text
slow = tf.function(lambda text: tf.numpy_function(pause, [text], tf.string), autograph=False)
text = slow("child")
if not os.fork():
    os._exit(int(tf.strings.length(text)))
tf.io.write_file({str(tmp_path / "out")!r}, slow(str(os.waitstatus_to_exitcode(os.wait()[1]))))
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=PATIENCE)
    assert (tmp_path / "out").read_text() == "5"
