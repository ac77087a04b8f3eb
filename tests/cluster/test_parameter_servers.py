"""ParameterServerStrategy and its coordinator, on a real cluster."""

from functools import partial

import numpy as np
import pytest

import headrace as tf
from parity import assert_close

pytestmark = pytest.mark.cluster

SERVERS = [f"/job:ps/replica:0/task:{number}/device:CPU:0" for number in range(2)]


def coordinated(cluster, partitioner=None):
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(tf.train.ClusterSpec(cluster))
    strategy = tf.distribute.ParameterServerStrategy(resolver, partitioner)
    return strategy, tf.distribute.coordinator.ClusterCoordinator(strategy)


def test_variables_go_to_the_servers_in_turn(cluster):
    strategy, coordinator = coordinated(cluster)
    with strategy.scope():
        variables = [tf.Variable(1.0) for _ in range(3)]
        with strategy.extended.colocate_vars_with(variables[0]):
            variables.append(tf.Variable(1.0))
    assert [v.device for v in variables] == [SERVERS[n] for n in (0, 1, 0, 0)]
    assert tf.distribute.coordinator.ClusterCoordinator(strategy) is coordinator


def test_training_finds_the_least_squares_solution(cluster):
    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=(64, 3)), np.array([1.0, -2.0, 0.5])
    strategy, coordinator = coordinated(cluster)
    with strategy.scope():
        w, b = tf.Variable(np.zeros(3)), tf.Variable(np.float64(0))
        examples = tf.Variable(0, trainable=False)

    def dataset_fn(context):
        rows = tf.data.Dataset.from_tensor_slices((x, x @ truth + 3))
        return rows.shuffle(64).repeat().batch(context.get_per_replica_batch_size(32))

    def replica_step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tf.linalg.matvec(x, w) + b - y) ** 2)
        for variable, grad in zip([w, b], tape.gradient(loss, [w, b]), strict=True):
            variable.assign_sub(0.1 * grad)
        examples.assign_add(tf.size(y))
        return loss

    @tf.function
    def step(iterator):
        return strategy.reduce("SUM", strategy.run(replica_step, next(iterator)), axis=None)

    datasets = coordinator.create_per_worker_dataset(
        tf.function(lambda: strategy.distribute_datasets_from_function(dataset_fn))
    )
    iterator = iter(datasets)
    losses = [coordinator.schedule(step, args=(iterator,)) for _ in range(120)]
    coordinator.join()
    assert coordinator.done()
    assert int(examples) == 120 * 32
    assert losses[-1].fetch() < 1e-4
    assert_close(np.append(w, b), np.append(truth, 3), 1e-2)
    with pytest.raises(NotImplementedError, match="schedule"):
        next(iterator)


def test_a_step_takes_a_few_calls_however_many_variables_it_has(cluster, capsys):
    strategy, coordinator = coordinated(cluster)
    with strategy.scope():
        weights = [tf.Variable(1.0) for _ in range(12)]

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            y = tf.constant(1.0)
            for w in weights:
                y = y * w + 0 * tf.random.uniform([])
        for w, grad in zip(weights, tape.gradient(y, weights), strict=True):
            w.assign_sub(0.25 * grad)

    tf.debugging.set_log_device_placement(True)
    try:
        coordinator.schedule(step).get()
    finally:
        tf.debugging.set_log_device_placement(False)
    assert capsys.readouterr().err.count("PartitionedCall") == 5
    assert [float(w) for w in weights] == [0.75] * 12


def test_results_keep_their_structure_and_each_worker_has_its_own_values(cluster):
    _, coordinator = coordinated(cluster)
    index = tf.distribute.coordinator.experimental_get_current_worker_index
    local = tf.Variable(0)

    @tf.function
    def report(own, *, scale):
        local.assign_add(1)
        return {"index": index(), "own": own * scale, "nothing": None}

    own = tf.distribute.coordinator.PerWorkerValue([[10], [20, 30]])
    with pytest.raises(ValueError):
        coordinator.schedule(report, (own,), {"scale": 2})
    own = tf.distribute.coordinator.PerWorkerValue([tf.constant([10]), tf.constant([20, 30])])
    results = [coordinator.schedule(report, (own,), {"scale": 2}) for _ in range(8)]
    for result in coordinator.fetch(results):
        assert result["own"].tolist() == [[20], [40, 60]][result["index"]]
        assert result["nothing"] is None
    assert isinstance(results[0].get()["own"], tf.Tensor)
    assert int(local) == 8


def test_an_error_is_raised_once_and_cancels_the_queue(cluster, tmp_path):
    _, coordinator = coordinated(cluster)
    gate = tmp_path / "gate"

    def fail():
        while not gate.exists():
            pass
        raise ValueError("on purpose")

    failing = tf.function(lambda: tf.numpy_function(fail, [], []))
    results = [coordinator.schedule(failing) for _ in range(3)]
    gate.touch()
    with pytest.raises(tf.errors.InvalidArgumentError, match="on purpose"):
        coordinator.join()
    with pytest.raises(tf.errors.InvalidArgumentError):
        results[0].fetch()
    with pytest.raises(tf.errors.CancelledError):
        results[2].fetch()
    assert coordinator.schedule(tf.function(lambda: 5)).fetch() == 5


def test_misuse(cluster):
    _, coordinator = coordinated(cluster)
    with pytest.raises(TypeError, match=r"tf\.function"):
        coordinator.schedule(lambda: 1)
    with pytest.raises(ValueError, match="variable"):
        coordinator.create_per_worker_dataset(lambda: tf.Variable(1.0))
    identity = tf.function(lambda x: x)
    with pytest.raises(ValueError, match="RemoteValue"):
        coordinator.schedule(identity, (coordinator.schedule(identity, (1,)),))
    coordinator.join()


def test_sharded_variables(cluster, tmp_path):
    halves = tf.distribute.experimental.partitioners.FixedShardsPartitioner(2)
    strategy, coordinator = coordinated(cluster, halves)
    value, model = np.arange(10.0).reshape(5, 2), tf.Module()
    with strategy.scope():
        model.table = tf.Variable(value, name="table")
        ones = partial(tf.ones_initializer(), [3], tf.float32)
        lazy = tf.Variable(ones, shape=[3], dtype=tf.float32)
    shards = [(v.name, v.shape, v.device) for v in model.trainable_variables]
    assert shards == [
        ("table/part_0:0", (3, 2), SERVERS[0]),
        ("table/part_1:0", (2, 2), SERVERS[1]),
    ]
    assert (lazy + 1).numpy().tolist() == [2, 2, 2]

    @tf.function
    def step(ids):
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(tf.nn.embedding_lookup(model.table, ids))
        grads = tape.gradient(total, model.trainable_variables)
        for shard, grad in zip(model.trainable_variables, grads, strict=True):
            shard.scatter_sub(grad)
        return total

    assert coordinator.schedule(step, (tf.constant([4, 0, 4]),)).fetch() == value[[4, 0, 4]].sum()
    value -= [[1], [0], [0], [0], [2]]
    path = tf.train.Checkpoint(v=model.table).write(str(tmp_path / "sharded"))
    assert_close(tf.train.load_variable(path, "v/.ATTRIBUTES/VARIABLE_VALUE"), value)
    model.table.assign(np.zeros((5, 2)))
    tf.train.Checkpoint(v=model.table).read(path)
    assert_close(model.table[1:], value[1:])
