"""TensorFlow 1's Saver, meta graphs and monitored sessions, against TensorFlow."""

import os
import tempfile

import numpy as np
import pytest

import headrace as tf
from parity import assert_same_error, assert_same_result


def in_graph(program, tmp_path):
    """Gives the program tf.compat.v1, a new graph and a new directory."""

    def run(tf):
        with tf.Graph().as_default():
            return program(tf.compat.v1, tempfile.mkdtemp(dir=tmp_path))

    return run


def regression(v1, **options):
    x = v1.placeholder(v1.float32, [None, 2], name="x")
    with v1.variable_scope("model"):
        w = v1.get_variable("w", initializer=[1.0, 2.0], **options)
    loss = v1.reduce_sum(v1.square(x * w), name="loss")
    step = v1.train.get_or_create_global_step()
    v1.add_to_collection("losses", loss)
    v1.add_to_collection("notes", "text")
    return v1.train.MomentumOptimizer(0.1, 0.5).minimize(loss, step, name="train")


FEED = {"x:0": [[1.0, 0.5]]}


@pytest.mark.parametrize("scope", [None, "inner"])
@pytest.mark.parametrize("way", ["to TensorFlow", "from TensorFlow", "from reference variables"])
def test_training_resumes_from_a_meta_graph(reference, tmp_path, way, scope):
    writer, reader = (tf, reference) if way == "to TensorFlow" else (reference, tf)
    v1 = writer.compat.v1
    with v1.Graph().as_default(), v1.Session() as session:
        train = regression(v1, use_resource=way != "from reference variables")
        session.run(v1.global_variables_initializer())
        session.run(train, FEED)
        path = v1.train.Saver(sharded=True).save(session, str(tmp_path / "m"), 1)
        session.run(train, FEED)
        expected = session.run(v1.global_variables())
    v1, prefix = reader.compat.v1, f"{scope}/" if scope else ""
    with v1.Graph().as_default(), v1.Session() as session:
        saver = v1.train.import_meta_graph(f"{path}.meta", import_scope=scope)
        saver.restore(session, v1.train.latest_checkpoint(str(tmp_path)))
        session.run(v1.get_collection("train_op"), {f"{prefix}x:0": FEED["x:0"]})
        for value, wanted in zip(session.run(v1.global_variables()), expected, strict=True):
            np.testing.assert_allclose(value, wanted, rtol=1e-6)
        assert [v.name for v in v1.trainable_variables()] == [f"{prefix}model/w:0"]
        assert v1.get_collection("losses")[0].name == f"{prefix}loss:0"
        assert v1.get_collection("notes") == ["inner/text" if scope else b"text"]
        again = saver.save(session, str(tmp_path / "again"))
        session.run(v1.global_variables_initializer())
        assert session.run(v1.trainable_variables()[0]).tolist() == [1, 2]
    assert tf.train.load_variable(again, "global_step") == 2


def test_a_saver_names_rotates_and_restores(tmp_path):
    def program(v1, folder):
        train = regression(v1)
        table = v1.lookup.experimental.MutableHashTable(v1.int64, v1.int64, -1, name="t")
        saver, step = v1.train.Saver(max_to_keep=2), v1.train.get_global_step()
        with v1.Session() as session:
            session.run([v1.global_variables_initializer(), table.insert(np.int64([1]), [2])])
            for _ in range(3):
                session.run(train, FEED)
                path = saver.save(session, f"{folder}/m", step)
        with v1.Session() as session:
            saver.restore(session, path)
            values = session.run([v1.global_variables(), table.export()])
        kept = [os.path.basename(path) for path in saver.last_checkpoints]
        names = saver.saver_def.filename_tensor_name, saver.saver_def.restore_op_name
        return values, kept, names, sorted(os.listdir(folder)), v1.train.list_variables(folder)

    assert_same_result(in_graph(program, tmp_path))


@pytest.mark.parametrize(
    ("name", "value", "path"), [("b", [0.0], "m"), ("a", [0], "m"), ("a", [0.0], "missing")]
)
def test_a_saver_refuses_what_does_not_match(tmp_path, name, value, path):
    def program(v1, folder):
        with v1.Session() as session:
            session.run(v1.Variable([1.0], name="a").initializer)
            v1.train.Saver().save(session, f"{folder}/m")
            v1.train.Saver({name: v1.Variable(value)}).restore(session, f"{folder}/{path}")

    assert_same_error(in_graph(program, tmp_path))


def test_an_eager_saver_and_a_checkpoint_meet_by_name(tmp_path):
    def program(tf):
        first, second = tf.Variable(1.0, name="first"), tf.Variable(2.0, name="second")
        saver = tf.compat.v1.train.Saver([first, second])
        path = saver.save(None, tempfile.mkdtemp(dir=tmp_path) + "/m")
        first.assign(0)
        saver.restore(None, path)
        state = tf.train.Checkpoint(a=tf.Variable(0.0, name="first"))
        status = state.restore(path)
        state.b = tf.Variable(0.0, name="second")
        status.assert_existing_objects_matched()
        return first, state.a, state.b

    assert_same_result(program)


def test_a_checkpoint_works_in_a_session(tmp_path):
    def program(v1, folder):
        state = v1.train.Checkpoint(a=v1.Variable(1.0, use_resource=True))
        with v1.Session() as session:
            state.restore(None).initialize_or_restore(session)
            session.run(state.a.assign(5.0))
            path = state.save(f"{folder}/c")
        other = v1.train.Checkpoint(a=v1.Variable(0.0), b=v1.Variable(7.0))
        with v1.Session() as session:
            other.restore(path).initialize_or_restore()
            return os.path.basename(path), session.run([other.a, other.b, other.save_counter])

    assert_same_result(in_graph(program, tmp_path))


@pytest.mark.parametrize(
    "mapping", [{"model/": "new/"}, {"model/w": "new/w"}, {"/": "outer/"}, {"model/w": None}]
)
def test_init_from_checkpoint(tmp_path, mapping):
    source = tf.Variable([3.0, 4.0])
    path = tf.compat.v1.train.Saver({"model/w": source}).save(None, tmp_path / "m")

    def program(v1, folder):
        made = [v1.get_variable(n, initializer=[0.0, 0.0]) for n in ("new/w", "outer/model/w")]
        v1.train.init_from_checkpoint(path, {k: v or made[0] for k, v in mapping.items()})
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            return session.run(made)

    assert_same_result(in_graph(program, tmp_path))


def test_moving_averages_in_a_graph(tmp_path):
    def program(v1, folder):
        w = v1.Variable(2.0, name="w")
        v1.Variable(0, trainable=False, name="other")
        average = v1.train.ExponentialMovingAverage(0.5, zero_debias=True)
        doubled = v1.multiply(w, 2.0, name="doubled")
        update = average.apply([w, doubled])
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            for value in 3.0, 5.0:
                session.run(w.assign(value))
                session.run(update)
            values = session.run([average.average(w), average.average(doubled)])
        return values, average.variables_to_restore()["w/ExponentialMovingAverage"].name

    assert_same_result(in_graph(program, tmp_path))


def test_a_monitored_session_stops_saves_and_resumes(tmp_path):
    def program(v1, folder):
        results = []
        for _ in range(2):
            with v1.Graph().as_default():
                train, logged = regression(v1), []
                final = v1.train.FinalOpsHook(v1.global_variables())
                hooks = [
                    v1.train.StopAtStepHook(num_steps=3),
                    v1.train.FeedFnHook(lambda: FEED),
                    v1.train.NanTensorHook(v1.get_collection("losses")[0]),
                    v1.train.LoggingTensorHook(
                        ["x:0"], 2, formatter=lambda values, log=logged: str(log.append(values))
                    ),
                    final,
                ]
                with v1.train.MonitoredTrainingSession(
                    checkpoint_dir=folder,
                    hooks=hooks,
                    save_checkpoint_steps=100,
                    save_summaries_steps=None,
                    save_summaries_secs=None,
                    log_step_count_steps=None,
                ) as session:
                    while not session.should_stop():
                        session.run(train)
                results += [final.final_ops_values, logged]
        return results, sorted(name for name in os.listdir(folder) if "events" not in name)

    assert_same_result(in_graph(program, tmp_path))


def test_checkpoint_states():
    def program(tf):
        generate = tf.compat.v1.train.generate_checkpoint_state_proto
        cases = ("d", "d/m-2", ["d/m-1"]), ("/d", "/d/m", None), ("/d", "m", ["m"])
        return [str(generate(*case)) for case in cases]

    assert_same_result(program)
