"""Ops that a user adds."""

import numpy as np
import pytest

import headrace as tf
from headrace.core.registry import OPS
from parity import assert_close

errors = tf.errors


@pytest.fixture(autouse=True)
def _forget_new_ops():
    before = set(OPS.complete())
    yield
    for name in OPS.keys() - before:
        del OPS[name]
        vars(tf.raw_ops).pop(name, None)


@pytest.fixture
def power():
    def kernel(x, *, exponent: float = 2.0):
        return x**exponent

    def gradient(grad, y, x, *, exponent):
        return grad * exponent * power(x, exponent=exponent - 1)

    power = tf.define_op(
        "Power(x: T) -> y: T",
        kernel,
        shape=lambda x, *, exponent: x,
        gradient=gradient,
        dtypes={"T": [tf.float32, tf.float64]},
    )
    return power


@pytest.mark.parametrize("run", [lambda f: f, tf.function], ids=["eager", "function"])
def test_values_and_derivatives(power, run):
    @run
    def derivatives(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = power(x, exponent=3) + 1
            slope = inner.gradient(y, x)
        with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as forward:
            square = tf.raw_ops.Power(x=x)
        return y, slope, outer.gradient(slope, x), forward.jvp(square), tf.vectorized_map(power, x)

    for x in np.arange(3.0), np.arange(5.0), np.arange(7, dtype=np.float32):
        expected = x**3 + 1, 3 * x**2, 6 * x, 2 * x, x**2
        for pair in zip(derivatives(tf.constant(x)), expected, strict=True):
            assert_close(*pair)


def test_static_shapes_and_saved_models(power, tmp_path):
    module = tf.Module()
    module.cube = tf.function(lambda x: power(x, exponent=3), [tf.TensorSpec([None, 2])])
    assert module.cube.get_concrete_function().output_shapes.as_list() == [None, 2]
    tf.saved_model.save(module, tmp_path)
    assert tf.saved_model.load(tmp_path).cube([[1.0, 2.0]]).numpy().tolist() == [[1, 8]]


def test_lists_several_outputs_and_attributes():
    def kernel(parts, weight, *, out_type: tf.DType = tf.int32, tags: "tuple[str, ...]" = ()):
        return [part * weight for part in parts], len(parts), "+".join(tags)

    weigh = tf.define_op(
        "Weigh(parts: N*T,weight:T) -> scaled: N*T, count: out_type, label: string",
        kernel,
        shape=lambda parts, weight, **_: (parts, weight.with_rank(0), []),
        gradient=lambda grads, _, parts, weight, **attrs: ([g * weight for g in grads[0]], None),
    )
    parts, weight = [tf.constant([1.0, 2.0]), tf.constant(3.0)], tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch([parts, weight])
        result = tf.function(weigh)(parts, weight, out_type=tf.int64, tags=["a", "b"])
    assert (result.count.dtype, result.count, result.label) == (tf.int64, 2, b"a+b")
    *grads, none = tape.gradient(result.scaled[0], [*parts, weight])
    assert ([grad.numpy().tolist() for grad in grads], none) == ([[2, 2], 0], None)
    with pytest.raises(errors.InvalidArgumentError, match="Weigh"):
        weigh(parts, [1.0])
    with pytest.raises(ValueError, match="Weigh"):
        tf.function(weigh).get_concrete_function(parts, tf.TensorSpec([1]))


def test_a_stateful_op_runs_each_time_and_in_order():
    seen = []
    note = tf.define_op("Note(x: int32)", lambda x: seen.append(int(x)), stateful=True)
    tf.function(lambda: [note(n) for n in (1, 1, 2)] and None)()
    assert seen == [1, 1, 2]


def test_a_kernel_cannot_change_a_tensor():
    kept = np.zeros(2, np.float32)
    y = tf.define_op("Kept() -> y: float32", lambda: kept)()
    kept += 1
    with pytest.raises(errors.InvalidArgumentError, match="read-only"):
        tf.define_op("InPlace(x: T) -> y: T", lambda x: np.add(x, 1, out=x))(y)
    assert y.numpy().tolist() == [0, 0]


@pytest.mark.parametrize(
    ("parts", "error", "words"),
    [
        ({"kernel": lambda x: x[:1]}, errors.InvalidArgumentError, r"shape \(1,\)"),
        ({"kernel": lambda x: "text"}, errors.InvalidArgumentError, "float32"),
        ({"kernel": lambda x: 1 / 0}, errors.UnknownError, "ZeroDivisionError"),
        ({"dtypes": {"T": ["int32"]}}, errors.InvalidArgumentError, "not defined for T=float32"),
        ({"gradient": None}, LookupError, "Faulty has no gradient"),
        ({"gradient": lambda g, y, x: (g, g)}, ValueError, "returned 2 values"),
        ({"gradient": lambda g, y, x: g[0]}, ValueError, "gradient has shape"),
    ],
)
def test_faulty_parts(parts, error, words):
    sound = {"kernel": np.negative, "shape": lambda x: x, "gradient": lambda g, y, x: -g}
    op, x = tf.define_op("Faulty(x: T) -> y: T", **sound | parts), tf.Variable([1.0, 2.0])
    with pytest.raises(error, match=words):
        with tf.GradientTape() as tape:
            y = op(x)
        tape.gradient(y, x)


@pytest.mark.parametrize(
    ("signature", "kernel", "error", "words"),
    [
        ("Relu(x: T) -> y: T", abs, errors.AlreadyExistsError, "Relu"),
        ("lower(x)", abs, ValueError, "A signature is like"),
        ("New(x: T) -> y: U", abs, ValueError, "U: DType"),
        ("New(x: T) -> y: n*T", abs, ValueError, "n: int"),
        ("New(x: resource)", abs, ValueError, "handles"),
        ("New(x: T) -> y: T", lambda x, *, by=1: x, TypeError, "by needs an annotation"),
        ("New(x: T) -> y: T", None, TypeError, "must be functions"),
    ],
)
def test_faulty_definitions(signature, kernel, error, words):
    with pytest.raises(error, match=words):
        tf.define_op(signature, kernel)
    assert "New" not in OPS
