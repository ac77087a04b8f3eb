"""The default strategy and the list of devices."""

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
    with pytest.raises(ValueError, match="No TPU"):
        headrace.distribute.cluster_resolver.TPUClusterResolver.connect()


@pytest.mark.parametrize("kind", [None, "CPU", "GPU"])
def test_devices(reference, logical_cpus, kind):
    for name in "list_physical_devices", "list_logical_devices", "get_visible_devices":
        assert getattr(headrace.config, name)(kind) == getattr(reference.config, name)(kind)


def test_determinism_refuses_unseeded_randomness(monkeypatch):
    monkeypatch.setattr("headrace.core.state.State.deterministic", False)
    headrace.config.experimental.enable_op_determinism()
    headrace.random.set_seed(None)
    with pytest.raises(RuntimeError, match="set_seed"):
        headrace.random.normal([1])
