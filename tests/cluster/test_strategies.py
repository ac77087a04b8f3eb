"""Strategies whose replicas are in one process, against TensorFlow's."""

import copy
import json
import pathlib
import subprocess
import sys
import threading
from importlib.util import find_spec

import numpy as np
import pytest

import headrace
from parity import assert_close, assert_same_error, assert_same_result

pytestmark = pytest.mark.usefixtures("logical_cpus")

TWO = ["CPU:0", "CPU:1"]
STRATEGIES = {
    "one device": lambda d: d.OneDeviceStrategy("CPU:1"),
    "mirrored on one": lambda d: d.MirroredStrategy(["CPU:0"]),
    "mirrored on three": lambda d: d.MirroredStrategy([*TWO, "CPU:2"], d.ReductionToOneDevice()),
    "central storage": lambda d: d.experimental.CentralStorageStrategy(TWO),
}
X = np.random.default_rng(0).normal(size=(14, 3)).astype("float32")
in_both_modes = pytest.mark.parametrize("traced", [False, True], ids=["eager", "traced"])


def maybe_traced(tf, traced, function):
    return tf.function(function, autograph=False) if traced else function


def pair(tf):
    # By default TensorFlow uses collective ops, whose keys clash among a process's strategies.
    return tf.distribute.MirroredStrategy(TWO, tf.distribute.ReductionToOneDevice())


def replica(tf):
    return tf.distribute.get_replica_context()


def numbered(tf, strategy, make):
    return strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(make(context.replica_id_in_sync_group))
    )


def local(tf, strategy, value):
    parts = strategy.experimental_local_results(value)
    return tf.nest.map_structure(tf.identity, parts)


def variable(tf, strategy, value=1.0, aggregation="NONE", synchronization="AUTO"):
    with strategy.scope():
        return tf.Variable(
            value,
            aggregation=tf.VariableAggregation[aggregation],
            synchronization=tf.VariableSynchronization[synchronization],
        )


@in_both_modes
@pytest.mark.parametrize("name", STRATEGIES)
def test_training(name, traced):
    def program(tf):
        strategy = STRATEGIES[name](tf.distribute)
        w = variable(tf, strategy, X[:3], "SUM")

        def replica_step(x):
            with tf.GradientTape() as tape:
                loss = tf.nn.compute_average_loss(tf.reduce_sum((x @ w) ** 2, 1), None, 6)
            w.assign_sub(0.05 * tape.gradient(loss, w))
            return loss

        def step(x):
            return strategy.reduce("SUM", strategy.run(replica_step, (x,)), None)

        step = maybe_traced(tf, traced, step)
        data = tf.data.Dataset.from_tensor_slices(X).batch(6)
        losses = [step(x) for x in strategy.experimental_distribute_dataset(data)]
        extended = strategy.extended
        places = [*extended.worker_devices], w.device, extended.variable_created_in_scope(w)
        return losses, w.numpy(), places, strategy.num_replicas_in_sync

    assert_same_result(program)


def test_a_step_is_one_native_call():
    tf, strategy = headrace, pair(headrace)
    w = variable(tf, strategy, X[:3], "MEAN")

    @tf.function
    def step(x):
        losses = strategy.run(lambda x: tf.reduce_sum(w.assign_sub(x @ w)), (x,))
        return strategy.reduce("MEAN", losses, None)

    step(x := numbered(tf, strategy, lambda n: X[n : n + 3]))
    assert step.get_concrete_function(x).graph.run.is_one_region


@in_both_modes
def test_reductions(traced):
    def program(tf):
        strategy = pair(tf)

        def reduce(even, uneven, integers):
            mirrored = strategy.extended.reduce_to("MEAN", even, even)
            return [
                strategy.reduce("SUM", {"a": even}, None),
                strategy.reduce("MEAN", integers, None),
                strategy.reduce("MEAN", uneven, 0),
                strategy.reduce("SUM", uneven, (0, 1)),
                strategy.reduce("SUM", tf.ones(2), 0),
                strategy.extended.batch_reduce_to("SUM", [(even, "CPU:1")]),
                local(tf, strategy, mirrored),
                mirrored + 1,
            ]

        makers = lambda n: X[n : n + 2], lambda n: X[: 1 + 3 * n], lambda n: [n, 3]
        return maybe_traced(tf, traced, reduce)(*(numbered(tf, strategy, f) for f in makers))

    assert_same_result(program)


def test_gather():
    strategy = pair(headrace)
    uneven = numbered(headrace, strategy, lambda n: X[:, : n + 1])
    assert_close(strategy.gather(uneven, 1), np.hstack([X[:, :1], X[:, :2]]))
    with pytest.raises(headrace.errors.InvalidArgumentError):
        strategy.gather(uneven, 0)


@in_both_modes
def test_collectives_in_replicas_and_their_gradients(traced):
    tf, strategy, parts = headrace, pair(headrace), [X[:1], X[1:4]]

    def loss_of(x, mean, rows):
        return tf.reduce_sum(tf.sin(rows * mean) * x[0])

    def each(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            mean = replica(tf).all_reduce("MEAN", {"x": tf.reduce_sum(x * x, 0)})["x"]
            loss = loss_of(x, mean, replica(tf).all_gather(x, 0))
        return tape.gradient(loss, x)

    run = maybe_traced(tf, traced, lambda x: strategy.run(each, (x,)))
    with tf.GradientTape() as tape:
        tape.watch(xs := list(map(tf.constant, parts)))
        rows = tf.concat(xs, 0)
        loss = sum(loss_of(x, tf.reduce_sum(rows * rows, 0) / 2, rows) for x in xs)
    grads = run(numbered(tf, strategy, parts.__getitem__)).values
    for actual, expected in zip(grads, tape.gradient(loss, xs), strict=True):
        assert_close(actual, expected, 1e-4)


def test_indexed_slices_stay_sparse():
    def program(tf):
        strategy = pair(tf)
        table = variable(tf, strategy, X, "MEAN")

        def each(rows):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.gather(table, rows) ** 2)
            table.scatter_sub(grad := tape.gradient(loss, table))
            return grad

        grads = strategy.run(each, (numbered(tf, strategy, lambda n: [n, 5, 7][: n + 2]),))
        return strategy.reduce("MEAN", grads, None), local(tf, strategy, table)

    assert_same_result(program)


@in_both_modes
@pytest.mark.parametrize("aggregation", ["NONE", "SUM", "MEAN", "ONLY_FIRST_REPLICA"])
@pytest.mark.parametrize("synchronization", ["ON_WRITE", "ON_READ"])
def test_variables(synchronization, aggregation, traced):
    def program(tf):
        strategy = pair(tf)
        v = variable(tf, strategy, [1.0, 2.0], aggregation, synchronization)
        is_readable = (synchronization, aggregation) != ("ON_READ", "NONE")

        def change(x):
            strategy.run(lambda x: [v.assign_add(x), v.assign_sub(x * x)], (x,))
            seen = [local(tf, strategy, v), is_readable and v + 0]
            strategy.extended.update(v, lambda copy, y: copy.assign(copy * y), (x,))
            seen.append(local(tf, strategy, strategy.run(lambda: v + 0)))
            v.assign(tf.constant([6.0, 8.0]), read_value=False)
            return seen

        seen = maybe_traced(tf, traced, change)(numbered(tf, strategy, lambda n: [n + 2.0, 5.0]))
        copies = strategy.experimental_local_results(v)
        facts = type(v).__name__, v.name, v.trainable, [(x.name, x.device) for x in copies]
        return (
            seen,
            local(tf, strategy, v),
            facts,
            strategy.extended.value_container(copies[1]) is v,
        )

    assert_same_result(program)


def test_functions_within_and_around_replicas():
    def program(tf):
        strategy = pair(tf)
        v, x = variable(tf, strategy), numbered(tf, strategy, lambda n: n + 1.0)
        own = tf.function(lambda v, x: v.assign_add(x) + 0)
        whole = tf.function(lambda x: replica(tf).all_reduce("SUM", x * v))
        results = [strategy.run(lambda x: own(v, x), (x,)), strategy.run(whole, (x,))]
        own(v, 10.0)
        return local(tf, strategy, results), local(tf, strategy, v)

    assert_same_result(program)


@in_both_modes
def test_replicas_share_the_variables_that_they_make(traced):
    def program(tf):
        strategy, made = pair(tf), {}

        def each():
            if (number := len(made)) < 2:
                made[number] = tf.Variable(tf.ones(2) * 3, name="kernel")

        maybe_traced(tf, traced, lambda: strategy.run(each))()
        return made[0] is made[1], local(tf, strategy, made[0])

    assert_same_result(program)


def test_generators_differ_among_replicas():
    def program(tf):
        strategy = pair(tf)
        with strategy.scope():
            generator = tf.random.Generator.from_seed(3)
            between = generator.normal([2])
        drawn = strategy.run(lambda: generator.normal([2]))
        return between, local(tf, strategy, drawn), local(tf, strategy, generator.state)

    assert_same_result(program)


def test_tensorflow_1():
    def program(tf):
        v1 = tf.compat.v1
        with tf.Graph().as_default(), v1.Session() as session:
            strategy = v1.distribute.MirroredStrategy(TWO)
            with strategy.scope():
                w = v1.get_variable("w", [], initializer=v1.ones_initializer())
            total = strategy.reduce("SUM", strategy.run(lambda: w * 2))
            session.run(v1.global_variables_initializer())
            return session.run(total), type(w).__name__

    assert_same_result(program)


def test_standpoints():
    def program(tf):
        d, strategy = tf.distribute, pair(tf)

        def where(*_):
            return [d.get_strategy() is strategy, d.in_cross_replica_context(), d.has_strategy()]

        with strategy.scope() as entered, strategy.scope():
            seen = [where(), entered is strategy]
        d.experimental_set_strategy(strategy)
        seen.append(where())
        d.experimental_set_strategy(None)
        merged = strategy.run(lambda: replica(tf).merge_call(where))
        return [*seen, where(), strategy.run(where), merged]

    assert_same_result(program)


def in_scope(strategy, action):
    with strategy.scope():
        return action()


def meet_in_a_branch(tf, strategy):
    def each(x):
        return tf.cond(x > 0, lambda: replica(tf).merge_call(lambda _: x), lambda: x)

    tf.function(lambda x: strategy.run(each, (x,)), autograph=False)(tf.ones(()))


ERRORS = {
    "run in a replica": lambda tf, s: s.run(lambda: s.run(abs, (1,))),
    "reduce in a replica": lambda tf, s: s.run(lambda: s.reduce("SUM", 1.0, None)),
    "two scopes": lambda tf, s: in_scope(s, lambda: in_scope(pair(tf), dict)),
    "sum of a plain value": lambda tf, s: s.reduce("SUM", tf.ones(1), None),
    "part as a tensor": lambda tf, s: tf.abs(numbered(tf, s, float)),
    "meeting missed": lambda tf, s: s.run(
        lambda: replica(tf).replica_id_in_sync_group or replica(tf).merge_call(id)
    ),
    "meeting in a branch": meet_in_a_branch,
    "one device twice": lambda tf, s: tf.distribute.MirroredStrategy(["CPU:0", "/cpu:0"]),
    "mean of integers": lambda tf, s: variable(tf, s, 1, "MEAN"),
    "no synchronization": lambda tf, s: variable(tf, s, 1.0, "SUM", "NONE"),
    "read without aggregation": lambda tf, s: variable(tf, s, 1.0, "NONE", "ON_READ") + 1,
    "adding to a sum": lambda tf, s: variable(tf, s, 1.0, "SUM", "ON_READ").assign_add(1.0),
    "negative packs": lambda tf, s: tf.distribute.NcclAllReduce(-1),
    "negative bytes": lambda tf, s: tf.distribute.experimental.CommunicationOptions(-1),
}


@pytest.mark.parametrize("name", ERRORS)
def test_errors(name):
    assert_same_error(lambda tf: ERRORS[name](tf, pair(tf)))


@pytest.mark.parametrize("failing", [0, 1, 2, "merge"])
def test_a_failure_cancels_the_other_replicas(failing):
    strategy, passed = headrace.distribute.MirroredStrategy([*TWO, "CPU:2"]), []
    threads = threading.active_count()

    def fail_as(who):
        if who == failing:
            raise KeyError(who)

    def each():
        context = replica(headrace)
        context.merge_call(id)
        fail_as(int(context.replica_id_in_sync_group))
        context.merge_call(lambda _: fail_as("merge"))
        passed.append(context)

    with pytest.raises(KeyError, match=str(failing)):
        strategy.run(each)
    assert not passed and threading.active_count() == threads
    assert not headrace.distribute.has_strategy() and strategy.run(lambda: 1) == 1


def test_collectives_of_a_subclass():
    class Doubling(headrace.distribute.CrossDeviceOps):
        def reduce_implementation(self, reduce_op, per_replica_value, destinations, options):
            return 2 * sum(per_replica_value.values)

    strategy = headrace.distribute.MirroredStrategy(TWO, Doubling())
    assert strategy.reduce("SUM", numbered(headrace, strategy, lambda n: n + 1), None) == 6


def test_only_the_first_replica_writes_summaries(tmp_path):
    def program(tf):
        strategy = pair(tf)
        with tf.summary.create_file_writer(str(tmp_path)).as_default(step=0):
            return local(tf, strategy, strategy.run(lambda: tf.summary.write("x", 1.0)))

    assert_same_result(program)


def counters(tf, strategy):
    module = tf.Module()
    module.weight = variable(tf, strategy, 1.0, "MEAN")
    module.count = variable(tf, strategy, 0, "SUM", "ON_READ")
    return module


def test_checkpoints_hold_one_value_and_restore_to_any_number_of_replicas(reference, tmp_path):
    tf, strategy = headrace, pair(headrace)
    module = counters(tf, strategy)
    module.weight.assign(5.0)
    strategy.run(module.count.assign_add, (numbered(tf, strategy, lambda n: n + 3),))
    path = tf.train.Checkpoint(module).write(str(tmp_path / "ckpt"))

    plain = counters(reference, reference.distribute.get_strategy())
    reference.train.Checkpoint(plain).read(path).assert_consumed()
    assert (plain.weight.numpy(), plain.count.numpy()) == (5, 7)

    three, late = tf.distribute.MirroredStrategy([*TWO, "CPU:2"]), tf.Module()
    status = tf.train.Checkpoint(late).read(path)
    late.count = variable(tf, three, 0, "SUM", "ON_READ")
    three.run(lambda: setattr(late, "weight", tf.Variable(0.0)))
    status.assert_consumed()
    assert [x.numpy() for x in (*late.weight.values, *late.count.values)] == [5, 5, 5, 3, 2, 2]


def test_a_saved_model_has_one_copy_of_each_variable(reference, tmp_path):
    tf, strategy = headrace, pair(headrace)
    module = counters(tf, strategy)

    @tf.function(input_signature=[tf.TensorSpec([])])
    def step(x):
        module.count.assign_add(1)
        return module.weight.assign_add(x) * tf.cast(module.count, tf.float32)

    module.step, module.scale = step, tf.function(lambda x: x * module.weight)
    strategy.run(lambda: (module.count.assign_add(2), module.scale(tf.constant(1.0))))
    with strategy.scope():
        tf.saved_model.save(module, str(tmp_path))
    for system in tf, reference:
        loaded = system.saved_model.load(str(tmp_path))
        assert loaded.step(system.constant(2.0)).numpy() == 15
        assert loaded.scale(system.constant(2.0)).numpy() == 6


def test_a_deep_copy_is_distributed_too():
    strategy = pair(headrace)
    original = variable(headrace, strategy)
    twin = copy.deepcopy(original)
    twin.assign(2.0)
    assert [x.numpy() for x in (*original.values, *twin.values)] == [1, 1, 2, 2]
    assert [x.device for x in twin.values] == [x.device for x in original.values]


def test_the_public_types_of_distributed_values(reference):
    def program(tf):
        strategy, kinds = pair(tf), tf.types.experimental.distributed
        parts = numbered(tf, strategy, float)
        total = strategy.extended.reduce_to("SUM", parts, parts)
        return [
            isinstance(x, k) for x in (parts, total) for k in (kinds.PerReplica, kinds.Mirrored)
        ]

    assert program(headrace) == program(reference) == [True, False, False, True]


def test_a_tensor_that_all_replicas_share_counts_once_for_each_in_a_sum():
    one, strategy = headrace.constant(1.0), pair(headrace)
    total = strategy.run(lambda: replica(headrace).all_reduce("SUM", one))
    assert local(headrace, strategy, total) == (2, 2)


@pytest.mark.skipif(not find_spec("keras"), reason="Keras is not installed")
def test_keras_matches_tensorflow():
    program = pathlib.Path(__file__).with_name("keras_program.py")
    printed = subprocess.check_output([sys.executable, "-m", "headrace", "run", program])
    recorded = json.loads(program.with_suffix(".json").read_text())
    np.testing.assert_allclose(json.loads(printed), recorded, rtol=1e-3)
