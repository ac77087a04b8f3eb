"""What surrounds the arithmetic: variables, errors, control flow, host ops, threads and caches."""

import inspect
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as tf
from headrace.compiler import cache
from headrace.core.threads import quota


def is_one_region(function, *arguments):
    return function.get_concrete_function(*arguments).graph.run.is_one_region


def address(variable):
    return variable.handle._array[()].array.ctypes.data


def test_an_update_is_in_place_unless_the_old_value_is_held():
    v = tf.Variable(np.ones(1000, "f"))
    double = tf.function(lambda: v.assign(v * 2, read_value=False))
    double()
    before = address(v)
    double()
    assert address(v) == before
    held, part = v.read_value(), v[:3]
    double()
    assert (held[0], part[0], v[0]) == (4, 4, 8)


def test_updates_that_read_other_elements_see_old_values():
    start = np.arange(90000, dtype="f").reshape(300, 300)
    a, b = tf.Variable(start), tf.Variable(-start)

    @tf.function
    def shuffle():
        old = a.read_value()
        a.assign(tf.transpose(b) + a[::-1])
        b.assign(old)
        return old

    np.testing.assert_array_equal(shuffle(), start)
    np.testing.assert_array_equal(a, start[::-1] - start.T)
    np.testing.assert_array_equal(b, start)


def test_a_variable_that_is_only_returned():
    a, b = tf.Variable([1.0, 2.0]), tf.Variable(3)
    assert tf.function(lambda: [b.read_value(), tf.reduce_sum(a)])() == [3, 3]


def test_branches_that_all_return_the_value_from_before_their_update():
    v = tf.Variable(1.0)

    def swap(new):
        old = v.read_value()
        v.assign(new)
        return old

    either = tf.function(lambda flag: tf.cond(flag, lambda: swap(2.0), lambda: swap(3.0)))
    assert (either(tf.constant(True)), either(tf.constant(False)), v) == (1, 2, 3)


def test_one_variable_passed_twice():
    @tf.function
    def bump(a, b):
        a.assign_add(1.0)
        return b * 1

    concrete = bump.get_concrete_function(tf.Variable(0.0), tf.Variable(0.0))
    same = tf.Variable(5.0)
    assert concrete(tf.Variable(1.0), tf.Variable(5.0)) == 5
    assert concrete(same, same) == 6


@pytest.mark.parametrize("index", [-1, 5, 2**62, -(2**63)])
def test_a_bad_index_names_the_op_the_value_and_the_line(index):
    table = tf.Variable(np.zeros((5, 8), "f"))
    line = inspect.currentframe().f_lineno + 1
    scatter = tf.function(lambda i: table.scatter_nd_add(i[:, None], tf.ones([2, 8])))
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=rf"(?s)Scatter.*\[0, 5\).*line {line}"
    ):
        scatter(tf.constant([0, index], tf.int64))
    assert not table.numpy().any()


def test_integer_division_neither_traps_nor_hides_a_zero():
    divide = tf.function(lambda x, y: x // y)
    assert divide(tf.constant(-(2**31)), tf.constant(-1)) == -(2**31)
    with pytest.raises(tf.errors.InvalidArgumentError, match="zero"):
        divide(tf.constant(1), tf.constant(0))


def test_an_assertion_stays_in_the_region_and_reports_as_if_it_had_not():
    steps = tf.Variable(0)

    @tf.function
    def halve(x):
        for _ in tf.range(5):
            steps.assign_add(1)
            tf.debugging.assert_greater(x, 1.0, message="too small")
            x /= 2
        return x

    assert halve(tf.constant(64.0)) == 2
    assert is_one_region(halve, tf.constant(64.0))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)too small.*0\.75"):
        halve(tf.constant(3.0))
    assert steps == 5 + 3


def test_host_ops_split_a_function_and_keep_their_turn():
    v, seen = tf.Variable(1.0), []

    @tf.function
    def steps(x):
        v.assign_add(tf.reduce_sum(x))
        tf.numpy_function(lambda: seen.append(v.numpy()), [], [])
        v.assign(v * 2)
        return tf.boolean_mask(x, x > 0) * v

    np.testing.assert_array_equal(steps(tf.constant([1.0, -1, 2])), [6, 12])
    np.testing.assert_array_equal(steps(tf.constant([-1.0, -1, 1])), [10])
    assert seen == [3, 5]


def test_nested_loops_and_their_gradient_are_one_region():
    w = tf.Variable(np.eye(3) * 0.9 + 0.1)

    def gradient(xs, count):
        with tf.GradientTape() as tape:
            h = xs[0:1]
            for i in tf.range(count):
                for j in tf.range(i % 3):
                    h = tf.tanh(h @ w + xs[j]) if i % 2 == 0 else h * 0.9
        return tape.gradient(h, w)

    staged, xs = tf.function(gradient), tf.constant(np.linspace(0, 0.1, 9).reshape(3, 3))
    for count in (3, 40, 5):
        np.testing.assert_allclose(staged(xs, tf.constant(count)), gradient(xs, count), rtol=1e-9)
    assert is_one_region(staged, xs, tf.constant(3))


def test_a_list_that_outgrows_its_room_repeats_no_effect():
    calls = tf.Variable(0)

    @tf.function
    def evens(count):
        calls.assign_add(1000000)
        found = tf.TensorArray(tf.int32, 0, dynamic_size=True)
        for i in tf.range(count):
            calls.assign_add(1)
            if i % 2 == 0:
                found = found.write(found.size(), i)
        return found.stack()

    np.testing.assert_array_equal(evens(tf.constant(200001)), np.arange(0, 200001, 2))
    assert calls == 1200001


def test_a_signal_stops_an_endless_loop():
    spin = tf.function(lambda x: tf.while_loop(lambda y: y > 0, lambda y: [y * x], [x]))
    spin(tf.constant(0.0))
    assert is_one_region(spin, tf.constant(0.0))
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGUSR1)).start()
    with pytest.raises(KeyboardInterrupt):
        spin(tf.constant(1.0))
    signal.signal(signal.SIGUSR1, previous)
    assert spin(tf.constant(-1.0))[0] == -1


def test_threads_share_a_function_and_its_variables():
    total, x = tf.Variable(np.zeros(100000, "f")), tf.ones([100000])
    add, spread = tf.function(total.assign_add), tf.function(lambda: tf.math.reduce_std(total))
    with ThreadPoolExecutor(8) as threads:
        spreads = list(threads.map(lambda _: (add(x), float(spread()))[1], range(400)))
    assert (total.numpy() == 400).all()
    assert max(spreads) < 1e-3


def test_a_deep_graph_needs_no_recursion():
    def chain(x):
        for _ in range(3000):
            x = tf.abs(x - 1)
        return x

    assert tf.function(chain, autograph=False)(tf.constant([5000.0]))[0] == 2000


TRAINING = """
import hashlib, os, numpy as np, headrace as tf
rng = np.random.default_rng(0)
x, w = tf.constant(rng.normal(size=(64, 12, 12, 8)), "float32"), tf.Variable(tf.ones([3, 3, 8, 16]))
@tf.function
def gradient():
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sin(tf.nn.conv2d(x, w, 1, "SAME")))
    return tape.gradient(loss, w) + loss
digest = lambda: hashlib.sha256(gradient().numpy()).hexdigest()
print(digest(), flush=True)
if os.fork() == 0:
    print(digest(), flush=True)
    os._exit(0)
assert os.wait()[1] == 0
"""


def test_bits_depend_on_neither_threads_nor_forks_nor_the_cache(tmp_path):
    def digests(threads, folder=tmp_path):
        settings = {"HEADRACE_THREADS": str(threads), "HEADRACE_CACHE_DIR": str(folder)}
        command = [sys.executable, "-W", "ignore", "-c", TRAINING]
        return subprocess.check_output(command, env=os.environ | settings, timeout=120).split()

    found = digests(1) + digests(3) + digests(3)
    files = sorted((tmp_path / "kernels").iterdir())
    for file in files:
        file.write_bytes(file.read_bytes()[:-9] + b"corrupted")
    found += digests(3) + digests(2, folder=files[0])
    assert len(found) == 10
    assert len(set(found)) == 1


def test_the_cache_is_private_and_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path))
    for number in range(5):
        cache.write(f"file{number}", bytes(5000))
        os.utime(tmp_path / f"kernels/file{number}", (number, number))
    cache.trim(tmp_path / "kernels", 11000)
    assert [cache.read(f"file{number}") is not None for number in range(5)] == [0, 0, 0, 1, 1]

    (tmp_path / "open").mkdir()
    (tmp_path / "kernels").rename(tmp_path / "open/kernels").chmod(0o777)
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "open"))
    assert cache.read("file4") is None


@pytest.mark.parametrize(("text", "expected"), [("150000 100000\n", 1.5), ("max 100000\n", np.inf)])
def test_the_processor_quota_is_read(tmp_path, text, expected):
    (tmp_path / "cpu.max").write_text(text)
    assert quota(tmp_path) == expected


def test_debugging_shows_every_stage(monkeypatch, capsys):
    monkeypatch.setenv("HEADRACE_DEBUG", "all")
    tf.function(lambda x: tf.reduce_sum(tf.sqrt(x) * 1.25, 0))(tf.ones([7, 19]))
    shown = capsys.readouterr().err
    for text in ("= Sqrt(", ": inlined", "reduce_add(", "define void @kernel", "[asm]"):
        assert text in shown


def test_independent_host_ops_share_a_run_and_weights_stay_with_their_region(regions):
    w = tf.Variable(np.ones((300, 100), np.float32))

    @tf.function
    def score(*texts):
        weights = tf.identity(w)
        numbers = [tf.sqrt(tf.strings.to_number(text)) for text in texts]
        return tf.add_n(numbers) @ weights

    np.testing.assert_array_equal(score(*[tf.fill((30, 300), "4")] * 3), np.full((30, 100), 1800))
    (region,) = regions
    assert region.native.prepared_bytes


def test_a_read_stays_before_a_later_update_across_host_ops():
    v = tf.Variable(1.0)

    @tf.function
    def step(text):
        before = v * 2
        v.assign(tf.strings.to_number(text))
        return before + tf.strings.to_number(tf.strings.as_string(v + 1))

    assert [float(step(tf.constant(text))) for text in ("5", "7")] == [8, 18]
