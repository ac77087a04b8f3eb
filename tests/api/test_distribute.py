"""The default strategy, the list of devices, and what else Keras asks of the public API."""

import numpy as np
import pytest

import headrace
from parity import assert_same, assert_same_error


def standpoint(tf):
    d = tf.distribute
    return [d.has_strategy(), d.in_cross_replica_context(), d.get_replica_context() is None]


def test_standpoints(reference):
    def program(tf):
        strategy = tf.distribute.get_strategy()
        with strategy.scope():
            scoped = standpoint(tf)
        merged = tf.distribute.get_replica_context().merge_call(lambda _: standpoint(tf))
        return [standpoint(tf), scoped, merged, strategy.run(lambda: standpoint(tf))]

    assert program(headrace) == program(reference)


def test_one_replica(reference):
    def program(tf):
        strategy, x = tf.distribute.get_strategy(), tf.constant([[1.0, 2.0], [4.0, 8.0]])
        replica, variable = tf.distribute.get_replica_context(), tf.Variable(1.0)
        return [
            strategy.reduce("mean", x, axis=0),
            strategy.reduce(tf.distribute.ReduceOp.SUM, x, axis=None),
            strategy.gather(x, 0),
            strategy.experimental_local_results(x),
            replica.all_reduce("SUM", [x, 2 * x]),
            strategy.extended.update(
                variable, lambda v, y: v.assign_add(y) + 0, [2.0], group=False
            ),
            strategy.run(tf.nn.compute_average_loss, (x[0],)),
            strategy.run(tf.nn.scale_regularization_loss, (x,)),
        ]

    assert_same(program)
    assert_same_error(lambda tf: tf.distribute.get_strategy().reduce("MAX", 1.0, None))
    assert_same_error(lambda tf: tf.distribute.get_strategy().run(abs, tf.ones(1)))


def test_run_converts_the_function_of_a_converted_caller():
    def magnitude(x):
        return x if x > 0 else -x

    @headrace.function
    def step(x):
        return headrace.distribute.get_strategy().run(magnitude, (x,))

    assert step(headrace.constant(-2)) == 2


def test_losses_are_shared_among_replicas():
    class Pair(headrace.distribute.StrategyExtended):
        worker_devices = ("first", "second")

    strategy = headrace.distribute.Strategy(None)
    strategy.extended = Pair(strategy)
    assert strategy.run(headrace.nn.compute_average_loss, ([2.0, 6.0],)) == 2
    assert strategy.run(headrace.nn.scale_regularization_loss, ([2.0, 6.0],)) == 4
    with strategy.scope(), pytest.raises(RuntimeError, match="one replica's losses"):
        headrace.nn.compute_average_loss([1.0])


def test_other_strategies_say_that_they_are_missing():
    with pytest.raises(NotImplementedError, match="TPUStrategy is not implemented"):
        headrace.distribute.TPUStrategy()


@pytest.mark.parametrize("kind", [None, "CPU", "GPU"])
def test_devices(reference, kind):
    for name in "list_physical_devices", "list_logical_devices", "get_visible_devices":
        assert getattr(headrace.config, name)(kind) == getattr(reference.config, name)(kind)


def test_determinism_refuses_unseeded_randomness(monkeypatch):
    monkeypatch.setattr("headrace.core.state.State.deterministic", False)
    headrace.config.experimental.enable_op_determinism()
    headrace.random.set_seed(None)
    with pytest.raises(RuntimeError, match="set_seed"):
        headrace.random.normal([1])


def test_what_counts_as_a_tensor(reference):
    class Convertible:
        def __tf_tensor__(self, dtype=None, name=None):
            raise AssertionError

    def program(tf):
        dataset, rows = tf.data.Dataset.range(1), tf.ragged.constant([[1]])
        slices = tf.IndexedSlices(tf.ones(1), tf.constant([0]))
        values = dataset, iter(dataset), rows, slices, tf.sparse.eye(1), tf.Variable(1)
        return [bool(tf.is_tensor(x)) for x in (*values, Convertible())]

    assert program(headrace) == program(reference)


def test_a_list_of_tensors_takes_the_dtype_asked_for(reference):
    assert_same(lambda tf: tf.convert_to_tensor([tf.constant(1), 2], tf.int64))
    assert_same(lambda tf: tf.convert_to_tensor([[tf.constant(1)], [2]], tf.float32))


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_casts_through_float8(reference, name):
    def program(tf):
        dtype = getattr(tf.dtypes.experimental, name)
        rounded = tf.function(lambda x: tf.cast(tf.cast(x * 2, dtype), tf.float32) + 1)
        return rounded(tf.constant(np.linspace(-9, 9, 50), tf.float32)), float(dtype.max)

    assert_same(program)


def test_a_ctc_label_may_be_the_blanks_class(reference):
    logits = np.random.default_rng(0).normal(size=(5, 2, 3)).astype(np.float32)
    assert_same(lambda tf: tf.nn.ctc_loss([[1, 0, 2], [0, 0, 1]], logits, [3, 3], [5, 5]))
