"""tf.train.Checkpoint and what is built on it, against TensorFlow."""

import collections
import copy
import itertools
import os
import threading

import numpy as np
import pytest

import headrace as tf
from headrace.saving.object_graph import TrackableObjectGraph
from parity import assert_same_error, assert_same_result

Pair = collections.namedtuple("Pair", "left right")


@pytest.fixture
def fresh(tmp_path):
    """Makes a new directory at each call, so that the two systems share no files."""
    numbers = itertools.count()

    def make():
        (folder := tmp_path / f"run{next(numbers)}").mkdir()
        return str(folder)

    return make


def verdicts(status):
    def holds(check):
        try:
            return check() is status
        except AssertionError:
            return False

    checks = status.assert_nontrivial_match, status.assert_existing_objects_matched
    result = [holds(check) for check in (*checks, status.assert_consumed)]
    status.expect_partial()
    return result


def everything(tf, seed):
    class Note(tf.train.experimental.PythonState):
        text = b"%d" % seed

        def serialize(self):
            return self.text

        def deserialize(self, string_value):
            self.text = string_value

    net = tf.Module()
    net.w = tf.Variable([1.0 + seed, 2.0])
    net.nested = {"a/b.c": [tf.Variable(str(seed)), Pair(net.w, tf.Variable(seed))], "none": []}
    net.itself = net
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    table.insert([str(seed)], tf.constant([seed], tf.int64))
    optimizer = tf.compat.v1.train.AdamOptimizer(0.1)
    for _ in range(seed + 1):
        optimizer.minimize(lambda: net.w * net.w, var_list=[net.w])
    random = tf.random.Generator.from_seed(seed)
    return tf.train.Checkpoint(net=net, table=table, opt=optimizer, random=random, note=Note())


def observe(state):
    text, pair = state.net.nested["a/b.c"]
    values = [state.net.w, text, pair.right, *state.table.export(), *state.opt.variables()]
    values += [state.random.state, state.save_counter]
    return [np.asarray(value.numpy()).tolist() for value in values], state.note.text


def test_every_kind_of_object_crosses_over_both_ways(reference, fresh):
    listings = []
    for writer, reader in (tf, reference), (reference, tf):
        saved, loaded = everything(writer, 1), everything(reader, 0)
        path = saved.save(f"{fresh()}/c")
        loaded.restore(reader.train.latest_checkpoint(os.path.dirname(path))).assert_consumed()
        assert observe(loaded) == observe(saved)
        listings.append(reader.train.list_variables(path))
    assert listings[0] == listings[1]


def test_the_object_graph_is_tensorflows(fresh):
    def program(tf):
        net = tf.Module()
        net.b, net.a = [tf.Variable(1.0, name="b"), []], {"k": tf.Variable(2)}
        table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
        path = tf.train.Checkpoint(net, table=table).save(f"{fresh()}/c")
        stored = tf.train.load_variable(path, "_CHECKPOINTABLE_OBJECT_GRAPH")
        return str(TrackableObjectGraph.FromString(stored)).split()

    assert_same_result(program)


@pytest.mark.parametrize("names", ["", "a", "ab", "abc", "c"])
@pytest.mark.parametrize("methods", ["save restore", "write read", "write restore", "save read"])
def test_status_assertions(fresh, names, methods):
    def program(tf):
        write, read = methods.split()
        saved = tf.train.Checkpoint(a=tf.Variable(1), b=tf.Variable(2))
        state = tf.train.Checkpoint(**{name: tf.Variable(0) for name in names})
        status = getattr(state, read)(getattr(saved, write)(f"{fresh()}/c"))
        return verdicts(status), [getattr(state, name) for name in names]

    assert_same_result(program)


def test_restoring_nothing():
    assert_same_result(lambda tf: verdicts(tf.train.Checkpoint(a=tf.Variable(1)).restore(None)))


def test_objects_and_slots_are_restored_as_they_appear(fresh):
    def program(tf):
        path, state = everything(tf, 1).save(f"{fresh()}/c"), tf.train.Checkpoint()
        status = state.restore(path)
        state.opt, state.net = tf.compat.v1.train.AdamOptimizer(0.1), tf.Module()
        state.net.w, state.net.nested = tf.Variable([0.0, 0.0]), {}
        state.net.nested["a/b.c"] = []
        state.net.nested["a/b.c"].append(tf.Variable(""))
        state.opt.minimize(lambda: state.net.w * state.net.w, var_list=[state.net.w])
        return state.net.w, state.net.nested["a/b.c"][0], state.opt.variables(), verdicts(status)

    assert_same_result(program)


def test_an_iterator_resumes(fresh):
    def program(tf):
        first, second = (iter(tf.data.Dataset.range(9).batch(2)) for _ in range(2))
        next(first)
        path = tf.train.Checkpoint(batches=first).save(f"{fresh()}/c")
        tf.train.Checkpoint(batches=second).restore(path).assert_consumed()
        return next(second), [key for key, _ in tf.train.list_variables(path)]

    assert_same_result(program)


def test_tensorflows_iterator_state_is_refused_and_can_be_left_out(reference, tmp_path):
    batches = iter(reference.data.Dataset.range(3))
    path = reference.train.Checkpoint(a=reference.Variable(1), b=batches).write(f"{tmp_path}/c")
    state = tf.train.Checkpoint(a=tf.Variable(0))
    state.read(path).assert_existing_objects_matched()
    assert int(state.a) == 1
    with pytest.raises(tf.errors.UnimplementedError, match="iterator"):
        state.b = iter(tf.data.Dataset.range(3))


def test_an_object_that_awaits_values_can_be_copied(tmp_path):
    path, net = tf.train.Checkpoint(a=tf.Variable(1)).write(tmp_path / "c"), tf.Module()
    tf.train.Checkpoint(net).read(path)
    twin = copy.deepcopy(net)
    net.a, twin.a = tf.Variable(0), tf.Variable(0)
    assert (int(net.a), int(twin.a), len(net.variables)) == (1, 0, 1)


def test_a_root_lends_its_children(fresh):
    def program(tf):
        first, second = tf.Module(), tf.Module()
        first.w = tf.Variable(3.0)
        path = tf.train.Checkpoint(first, step=tf.Variable(5)).save(f"{fresh()}/c")
        state = tf.train.Checkpoint(root=second, step=tf.Variable(0))
        status = state.restore(path)
        second.w = tf.Variable(0.0)
        values = second.w, state.step, state.save_counter
        return tf.train.list_variables(path), values, verdicts(status)

    assert_same_result(program)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda tf, path: tf.train.Checkpoint(a=tf.Variable([1.0, 2.0])).read(path),
        lambda tf, path: tf.train.Checkpoint().restore(path + "x"),
        lambda tf, path: tf.train.Checkpoint(a=3),
        lambda tf, path: tf.train.load_checkpoint(os.path.dirname(path)),
        lambda tf, path: tf.train.load_checkpoint(path + "x"),
        lambda tf, path: tf.train.load_variable(path, "b"),
        lambda tf, path: tf.train.CheckpointManager(tf.train.Checkpoint(), path, 0),
        lambda tf, path: tf.function(lambda: tf.train.Checkpoint().save(path))(),
    ],
)
def test_mistakes(fresh, mistake):
    assert_same_error(
        lambda tf: mistake(tf, tf.train.Checkpoint(a=tf.Variable(1.0)).write(f"{fresh()}/c"))
    )


def test_a_function_writes_the_values_of_the_moment(fresh):
    def program(tf):
        state, folder = tf.train.Checkpoint(a=tf.Variable(0.0)), fresh()

        @tf.function
        def step(path):
            state.a.assign_add(1)
            state.write(path)
            state.a.assign_add(10)

        paths = [f"{folder}/{name}" for name in "xy"]
        for path in paths:
            step(tf.constant(path))
        return [tf.train.load_variable(path, "a/.ATTRIBUTES/VARIABLE_VALUE") for path in paths]

    assert_same_result(program)


def test_options(fresh):
    def program(tf):
        calls = []
        options = tf.train.CheckpointOptions(
            experimental_write_callbacks=[lambda: calls.append(0), calls.append]
        )
        path = everything(tf, 1).save(f"{fresh()}/c", options)
        state = everything(tf, 0)
        state.restore(path, tf.train.CheckpointOptions(experimental_skip_slot_variables=True))
        return calls == [0, path], state.net.w, state.opt.get_slot(state.net.w, "m")

    assert_same_result(program)


def test_shards_keep_to_their_size_and_cross_over(reference, fresh):
    value = np.arange(600, dtype=np.float32).reshape(2, 3, 100)
    for writer, reader in (tf, reference), (reference, tf):
        policy, folder = writer.train.experimental.MaxShardSizePolicy(300), fresh()
        options = writer.train.CheckpointOptions(experimental_sharding_callback=policy)
        path = writer.train.Checkpoint(w=writer.Variable(value)).write(f"{folder}/c", options)
        state = reader.train.Checkpoint(w=reader.Variable(0 * value))
        state.read(path).assert_consumed()
        np.testing.assert_array_equal(state.w.numpy(), value)
        if writer is tf:
            assert max(e.stat().st_size for e in os.scandir(folder) if "data" in e.name) <= 300


@pytest.mark.parametrize("relative", [False, True])
def test_a_manager_rotates_and_is_taken_over(fresh, monkeypatch, relative):
    def program(tf):
        monkeypatch.chdir(fresh())
        folder, step = "a/b" if relative else os.path.abspath("a/b"), tf.Variable(0)
        log = []
        for _ in range(2):
            manager = tf.train.CheckpointManager(
                tf.train.Checkpoint(step=step),
                folder,
                max_to_keep=2,
                step_counter=step,
                checkpoint_interval=2,
                init_fn=lambda log=log: log.append("initialised"),
            )
            log.append(manager.restore_or_initialize())
            for _ in range(6):
                step.assign_add(1)
                log.append(manager.save())
            log += [manager.save(step, check_interval=False), *manager.checkpoints]
        log += tf.train.get_checkpoint_state(folder).all_model_checkpoint_paths
        with open(f"{folder}/checkpoint") as file:
            log += [line for line in file if "timestamp" not in line]
        return [str(item).replace(os.getcwd(), "") for item in log], sorted(os.listdir(folder))

    assert_same_result(program)


def test_a_manager_keeps_one_checkpoint_in_so_many_hours(fresh, monkeypatch):
    def program(tf):
        folder = fresh()
        monkeypatch.setattr("time.time", lambda: 10_000.0)
        manager = tf.train.CheckpointManager(tf.train.Checkpoint(), folder, 1, 1)
        for count in range(1, 8):
            monkeypatch.setattr("time.time", lambda count=count: 10_000.0 + 1500 * count)
            manager.save()
        return sorted(os.listdir(folder))

    assert_same_result(program)


def test_checkpoints_in_memory():
    state = tf.train.Checkpoint(a=tf.Variable(1))
    manager = tf.train.CheckpointManager(state, "ram://checkpoints", 1)
    manager.save()
    manager.save()
    state.a.assign(0)
    state.restore(tf.train.latest_checkpoint("ram://checkpoints")).assert_consumed()
    assert int(state.a) == 1 and len(tf.io.gfile.listdir("ram://checkpoints")) == 3


def test_the_iterator_gives_each_new_checkpoint_once(tmp_path):
    state = tf.train.Checkpoint()
    found = tf.train.checkpoints_iterator(tmp_path, timeout=0)
    for _ in range(2):
        assert state.save(tmp_path / "c") == next(found)
    assert list(found) == []


def test_readers_and_views(fresh):
    def program(tf):
        state = tf.train.Checkpoint(a=[tf.Variable(1), tf.Variable([b"x"])], b=tf.Variable("y"))
        other = tf.train.Checkpoint(a=[tf.Variable(0)], c=tf.Variable(0))
        path = state.write(f"{fresh()}/c")
        reader, view = tf.train.load_checkpoint(path), tf.train.CheckpointView(path)
        matched, only_saved, only_live = view.diff(other)
        keys = sorted(reader.get_variable_to_shape_map())[1:]
        return (
            [(type(reader.get_tensor(key)).__name__, reader.has_tensor(key)) for key in keys],
            (reader.get_variable_to_dtype_map(), reader.debug_string()),
            (view.children(0), view.descendants(), sorted(matched), only_saved, only_live),
            list(tf.train.TrackableView.children(state)),
            len(tf.train.TrackableView(state).descendants()),
        )

    assert_same_result(program)


@pytest.mark.parametrize("num_updates", [None, 3])
def test_moving_averages(num_updates):
    def program(tf):
        value = tf.Variable([1.0, 2.0], name="v")
        average = tf.train.ExponentialMovingAverage(0.9, num_updates)
        average.apply([value])
        value.assign_add([1.0, 3.0])
        tf.function(lambda: [average.apply([value]), None][1])()
        return average.average(value)

    assert_same_result(program)


def test_a_coordinator_passes_the_first_error_on():
    coordinator = tf.train.Coordinator()

    def fail():
        with coordinator.stop_on_exception():
            raise KeyError("first")

    threads = [threading.Thread(target=work) for work in (coordinator.wait_for_stop, fail)]
    for thread in threads:
        thread.start()
    with pytest.raises(KeyError, match="first"):
        coordinator.join(threads)
    assert coordinator.joined and coordinator.should_stop()
