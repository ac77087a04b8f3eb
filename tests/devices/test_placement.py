"""Names of devices, scopes, and where ops, variables and functions end up."""

import pytest

import headrace
from parity import assert_same, assert_same_error, assert_same_result

pytestmark = pytest.mark.usefixtures("logical_cpus")


def on(tf, name, action):
    with tf.device(name):
        return action()


@pytest.mark.parametrize(
    "name",
    [
        *("", "cpu:0", "/CPU", "/device:cpu:0", "/device:GPU:*", "CUSTOM:3", "/job:my-job/task:2"),
        *("/job:a/job:b", "/task:1/job:a/replica:0/gpu:1", "/device:XLA_CPU:0", None),
        *("/cpu:0/gpu:1", "job", "FOO:0", "/cpu:x", "/cpu:0:1"),
    ],
)
def test_parsing(name):
    def program(tf):
        spec = tf.DeviceSpec.from_string(name)
        return spec.to_string(), repr(spec), spec.job, spec.task, spec.device_index

    assert_same(program)


def test_merging_and_replacing():
    def program(tf):
        spec = tf.DeviceSpec(job="ps", task="3", device_type="gpu")
        merged = spec.make_merged_spec(tf.DeviceSpec(job="worker", device_index=1))
        same = tf.DeviceSpec.from_string(spec.to_string())
        others = merged, spec.replace(task=None, replica=2), spec.parse_from_string("cpu:1")
        return [x.to_string() for x in others], spec == same, spec == merged, len({spec, same})

    assert_same_result(program)


@pytest.mark.parametrize(
    "name",
    [
        "CPU:1",
        "/cpu:3",
        "CPU:7",
        "GPU:0",
        "CPU",
        "",
        None,
        "/job:localhost",
        "/job:w",
        "/task:3",
        3,
    ],
)
@pytest.mark.parametrize("outer", ["", "CPU:2"])
def test_scopes(outer, name):
    def program(tf):
        x = tf.constant([1.0, 2.0])
        with tf.device(outer), tf.device(name):
            made = x + x, x[0], tf.constant(1), tf.zeros([2]), tf.convert_to_tensor([3])
            made += tf.convert_to_tensor(x), tf.identity(x), tf.Variable(x)
        return made, [tensor.device for tensor in made], (made[0] * 2).device

    assert_same(program)


def test_scopes_take_specs_and_logical_devices():
    def program(tf):
        names = tf.DeviceSpec.from_string("cpu:2"), tf.config.list_logical_devices()[1]
        return [on(tf, name, lambda: tf.ones([2]) * 2).device for name in names]

    assert_same_result(program)
    assert_same_error(lambda tf: on(tf, lambda op: "cpu:0", list))


def test_strict_placement_lists_the_devices():
    def program(tf):
        x = tf.constant(1.0)
        tf.config.set_soft_device_placement(False)
        try:
            return on(tf, "GPU:0", lambda: x + x)
        finally:
            tf.config.set_soft_device_placement(True)

    with pytest.raises(headrace.errors.InvalidArgumentError, match=r"GPU:0.*CPU:0.*CPU:3"):
        program(headrace)
    assert_same_error(program)


def test_a_variable_keeps_its_ops():
    def program(tf):
        v = on(tf, "CPU:1", lambda: tf.Variable([1.0, 2.0]))
        v.assign_add([1.0, 1.0])
        v[0].assign(5.0)

        def reads():
            return [v.value(), v.read_value(), v.sparse_read(0), v + 1, tf.convert_to_tensor(v)]

        tensors = reads() + on(tf, "CPU:2", reads)
        return tensors, [x.device for x in tensors], v.handle.device, v.numpy(), repr(v)

    assert_same_result(program)


@pytest.mark.parametrize("tape_first", [True, False])
def test_tapes_see_across_devices(tape_first):
    def program(tf):
        v = on(tf, "CPU:1", lambda: tf.Variable([1.0, 2.0]))
        tape, scope = tf.GradientTape(), tf.device("CPU:2")
        first, second = (tape, scope) if tape_first else (scope, tape)
        with first, second:
            y = tf.function(lambda x: x * v)(tf.nn.softmax(v * v))
        return y.device, tape.gradient(y, v)

    assert_same_result(program)


def test_one_trace_serves_every_device():
    def program(tf):
        f, x = tf.function(lambda x: x + 1), on(tf, "CPU:1", lambda: tf.constant(1.0))
        results = f(x), on(tf, "CPU:2", lambda: f(x)), f(tf.constant(2.0))
        return results, [y.device for y in results], f.experimental_get_tracing_count()

    assert_same_result(program)


def test_a_function_creates_variables_on_the_device_that_it_asks_for():
    def program(tf):
        made = []

        @tf.function
        def f():
            with tf.device("CPU:2"):
                if not made:
                    made.append(tf.Variable(1.0))
            return made[0] + 1

        return f(), made[0].device

    assert_same_result(program)


def test_a_scope_on_the_default_cpu_intercepts_nothing():
    from headrace.core.state import state

    with headrace.device("CPU:1"), headrace.device("GPU:0"):
        assert state.stack == ()


def test_logging(capsys):
    x = headrace.constant(1.0)
    headrace.debugging.set_log_device_placement(True)
    try:
        on(headrace, "CPU:1", lambda: x + x) * x
    finally:
        headrace.debugging.set_log_device_placement(False)
    x - x
    task = "/job:localhost/replica:0/task:0"
    expected = f"AddV2 runs on {task}/device:CPU:1\nMul runs on {task}/device:CPU:0\n"
    assert capsys.readouterr().err == expected


def test_plain_calls_on_another_cpu():
    def program(tf):
        v = on(tf, "CPU:1", lambda: tf.Variable([1.0, 2.0]))
        function = tf.function(lambda x: (x * v, x + 1))
        results = [on(tf, "CPU:1", lambda: [tf.eye(2), *function(v + 1), *tf.unstack(v)])]
        results.append(function(results[0][1]))
        return [(x.device, x.numpy().tolist()) for part in results for x in part]

    assert_same_result(program)
