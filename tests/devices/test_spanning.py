"""Functions whose ops and variables are on several devices."""

import numpy as np
import pytest

import headrace as tf
from headrace.devices.packed import pack
from parity import assert_close, assert_same_error, assert_same_result


def variable_on(device, value):
    with tf.device(device):
        return tf.Variable(value)


def test_outputs_are_backed_by_the_cpu_that_made_them(logical_cpus):
    def program(tf):
        @tf.function
        def f(x):
            with tf.device("CPU:2"):
                y = x + 1
            with tf.device("GPU:0"):
                return y, y * 2

        x = tf.constant(1.0)
        results = f(x)
        with tf.device("CPU:1"):
            results += f(x)[:1]
        return results, [(y.device, y.backing_device) for y in results]

    assert_same_result(program)


def test_an_unknown_task_is_refused():
    def program(tf):
        @tf.function
        def f(x):
            with tf.device("/job:nowhere"):
                return x + 1

        return f(tf.constant(1.0))

    assert_same_error(program)


def test_each_device_gets_its_part_once(new_device):
    a, b = new_device("a"), new_device("b")
    w = variable_on(b, [1.0, 2.0])

    @tf.function
    def f(x):
        value = w.value()
        with tf.device("/job:a"):
            left = tf.exp(x)
        with tf.device("/job:b"):
            right = tf.square(value)
        with tf.device("/job:a"):
            return tf.tanh(left), tf.negative(x), right

    a.events.clear(), b.events.clear()
    for _ in range(2):
        results = f(tf.constant([0.0, 1.0]))
    assert a.events == [["Exp", "Tanh", "Neg", "Identity", "Identity"]] * 2
    assert b.events == [["ReadVariableOp", "Square", "Identity"]] * 2
    assert a.functions[0] is a.functions[1]
    assert [y.device for y in results] == [a.name, a.name, b.name]
    expected = np.float32([np.tanh(np.exp([0, 1])), [0, -1], [1, 4]])
    assert_close(tf.stack(results), expected)


def test_a_function_on_one_far_device_is_sent_whole(new_device):
    a = new_device("a")
    v = variable_on(a, 3.0)
    f = tf.function(lambda x: x * v).get_concrete_function(tf.constant(2.0))
    with tf.device(a):
        assert float(f(tf.constant(2.0))) == 6
    assert a.functions == [f.graph]


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(new_device, logical_cpus, monkeypatch, seed):
    """The oracle is the same code, run eagerly. Compiling the many pieces would only take time."""
    monkeypatch.setattr("headrace.devices.cpu.CPU.compiles", False)
    names = ["", "CPU:1", new_device("a").name, new_device("b").name]

    def program(x, variables):
        random = np.random.default_rng(seed)

        def block(values, depth, branch_seed):
            random, values = np.random.default_rng(branch_seed), list(values)
            for _ in range(4):
                p, q = (values[n] for n in random.integers(len(values), size=2))
                v, kind = variables[random.integers(4)], random.integers(6 if depth else 3)
                inner = random.integers(1 << 30, size=2).tolist()
                with tf.device(names[random.integers(4)]):
                    values.append(step(kind, p, q, v, depth - 1, inner))
            return tf.add_n(values[-3:]) / 2

        def step(kind, p, q, v, depth, seeds):
            first, second = (lambda p, s=s: block([p, q], depth, s) for s in seeds)
            if kind == 0:
                return tf.sin(p) * q + 0.5
            if kind == 1:
                return tf.tanh(p * v)
            if kind == 2:
                v.assign_add(tf.cos(tf.stop_gradient(p)))
                return q
            if kind == 3:
                return tf.cond(p[0] > q[1], lambda: first(p), lambda: second(p))
            if kind == 4:
                return tf.while_loop(lambda n, _: n < 2, lambda n, p: (n + 1, first(p)), (0, p))[1]
            return first(p) if tf.executing_eagerly() else tf.function(first, autograph=False)(p)

        return block([x, x * 2], 2, random.integers(1 << 30))

    def outcome(function, caller):
        variables = [variable_on(name, [0.5, -0.25]) for name in names]
        x = tf.constant([0.3, -0.7])
        with tf.GradientTape() as tape, tf.device(caller):
            tape.watch(x)
            y = function(x, variables)
        gradients = tape.gradient(y, [x, *variables], unconnected_gradients="zero")
        return tf.stack([y, *variables, *gradients])

    staged = tf.function(program, autograph=False)
    assert_close(outcome(staged, names[seed % 4]), outcome(program, ""), 1e-4)


def test_a_tape_keeps_the_requests(new_device):
    a = new_device("a")

    @tf.function
    def f(x):
        with tf.device("/job:a"):
            return tf.exp(x), x

    x = tf.constant(0.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y, same = f(x)
    assert (y.device, float(tape.gradient([y, same], x))) == (a.name, 2)


def test_each_op_gets_its_own_component_of_a_packed_handle(new_device, logical_cpus):
    names = ["CPU:0", "CPU:1", new_device("a").name]
    handle = pack([variable_on(name, 10.0**n).handle for n, name in enumerate(names)])

    def total(names):
        parts = []
        for name in names:
            with tf.device(name):
                parts.append(tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32))
        return tf.add_n(parts)

    assert float(total(names)) == float(tf.function(total)(names)) == 111
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"no component on .*CPU:2"):
        total(["CPU:2"])
    with pytest.raises(tf.errors.InvalidArgumentError, match="one dtype and shape"):
        pack([tf.constant(1), tf.constant([1])])


def test_the_policy_for_copies(new_device):
    a, x = new_device("a"), tf.constant(1.0)
    set_policy = tf.config.experimental.set_device_policy
    try:
        with tf.device(a):
            set_policy("warn")
            with pytest.warns(UserWarning, match="input on .*localhost"):
                tf.exp(x)
            set_policy("silent_for_int32")
            tf.add(tf.exp(tf.identity(x)).shape.rank, 1)
            with pytest.raises(tf.errors.InvalidArgumentError, match=r"tf\.identity"):
                tf.exp(x)
    finally:
        set_policy(None)
