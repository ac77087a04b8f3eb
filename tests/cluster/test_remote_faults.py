"""Tasks that die, return and leave while their client goes on."""

import os
import signal

import numpy as np
import pytest
from cluster.scenarios import eventually, is_running

import headrace as tf
from parity import assert_close

pytestmark = pytest.mark.cluster

EXTRA = "/job:extra/replica:0/task:0"


def connect(jobs):
    tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(jobs), "chief")


def killer(server_pid, fuse):
    """An op that, if the file `fuse` exists, removes it and kills the server and its actor."""

    def kill(x):
        if fuse.exists():
            fuse.unlink()
            os.kill(server_pid, signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    return lambda x: tf.ensure_shape(tf.numpy_function(kill, [x], x.dtype), x.shape)


def test_training_resumes_from_a_checkpoint_after_a_kill_in_a_step(cluster, serve, tmp_path):
    rng, server = np.random.default_rng(0), serve()
    x, y, fuse = rng.normal(size=(8, 16, 3)), rng.normal(size=(8, 16)), tmp_path / "fuse"
    connect(cluster | {"extra": [server.address]})
    with tf.device("/job:worker/task:0"):
        bystander = tf.Variable(7)

    def train(kill_at):
        with tf.device(EXTRA):
            w, steps = tf.Variable(np.zeros(3)), tf.Variable(0)
        maybe_die = killer(server.pid, fuse)

        @tf.function
        def step(x, y):
            with tf.device(EXTRA):
                w.assign_sub(0.01 * tf.linalg.matvec(x, tf.linalg.matvec(x, w) - y, True))
                steps.assign_add(maybe_die(tf.constant(1)))

        manager = tf.train.CheckpointManager(tf.train.Checkpoint(w=w, steps=steps), tmp_path, 1)
        manager.restore_or_initialize()
        while (n := int(steps)) < len(x):
            if n == kill_at:
                fuse.touch()
            step(x[n], y[n])
            if n % 3 == 2:
                manager.save()
        return w

    with pytest.raises(tf.errors.UnavailableError, match=EXTRA):
        train(kill_at=4)
    with tf.device(EXTRA), pytest.raises(tf.errors.UnavailableError, match=EXTRA):
        tf.constant(1.0).numpy()
    assert int(bystander.assign_add(1)) == 8

    server.wait()
    server = serve(server.port)
    connect(cluster | {"extra": [server.address]})
    expected = np.zeros(3)
    for batch, targets in zip(x, y, strict=True):
        expected -= 0.01 * batch.T @ (batch @ expected - targets)
    assert_close(w := train(kill_at=None), expected)
    assert int(bystander) == 8

    connect(cluster)
    assert not any(EXTRA in device.name for device in tf.config.list_logical_devices())
    with pytest.raises(tf.errors.UnavailableError, match=EXTRA):
        w.numpy()


def test_a_stopped_server_frees_its_address_and_its_process(cluster):
    import psutil

    server = tf.distribute.Server.create_local_server()
    connect(cluster | {"extra": [server.target]})
    with tf.device(EXTRA):
        v = tf.Variable(1)
        actor = psutil.Process(
            int(tf.function(lambda: tf.numpy_function(os.getpid, [], tf.int64))())
        )
    server.stop()
    server.join()
    with pytest.raises(tf.errors.UnavailableError, match=EXTRA):
        v.numpy()
    eventually(lambda: not is_running(actor))
    tf.distribute.Server({"again": [server.target.removeprefix("grpc://")]}).stop()


def test_the_coordinator_reschedules_the_work_of_a_lost_worker(cluster, serve, tmp_path):
    server, fuse = serve(), tmp_path / "fuse"
    spec = tf.train.ClusterSpec(cluster | {"worker": [*cluster["worker"], server.address]})
    strategy = tf.distribute.ParameterServerStrategy(
        tf.distribute.cluster_resolver.SimpleClusterResolver(spec)
    )
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        count = tf.Variable(0)
    ones = iter(coordinator.create_per_worker_dataset(tf.data.Dataset.from_tensors(1).repeat()))
    maybe_die = killer(server.pid, fuse)

    @tf.function
    def step(ones):
        index, one = tf.distribute.coordinator.experimental_get_current_worker_index(), next(ones)
        count.assign_add(maybe_die(one) if index == 2 else one)
        return index

    done = []

    def some_steps():
        done.extend(coordinator.fetch([coordinator.schedule(step, (ones,)) for _ in range(3)]))
        return done

    fuse.touch()
    eventually(lambda: some_steps() and not fuse.exists())
    assert int(count) == len(done)

    server.wait()
    serve(server.port)
    eventually(lambda: 2 in some_steps())
    assert int(count) == len(done)


def test_a_lost_parameter_server_is_an_error(cluster):
    server = tf.distribute.Server.create_local_server()
    spec = tf.train.ClusterSpec(cluster | {"ps": [*cluster["ps"], server.target]})
    strategy = tf.distribute.ParameterServerStrategy(
        tf.distribute.cluster_resolver.SimpleClusterResolver(spec)
    )
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        variables = [tf.Variable(0) for _ in range(3)]
    step = tf.function(lambda: [variable.assign_add(1) for variable in variables])
    assert coordinator.schedule(step).fetch() == [1, 1, 1]
    server.stop()
    coordinator.schedule(step)
    with pytest.raises(tf.errors.UnavailableError, match="/job:ps/replica:0/task:2"):
        coordinator.join()
