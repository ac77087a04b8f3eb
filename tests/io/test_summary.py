"""tf.summary's event files, as TensorBoard reads them and as TensorFlow writes them."""

import threading

import numpy as np
import pytest

import headrace as tf
from parity import assert_same_error, assert_same_result

IMAGES = np.random.default_rng(0).uniform(-0.2, 1.2, (3, 4, 5, 3)).astype("f")
SOUNDS = np.random.default_rng(1).uniform(-1, 1, (2, 6, 2)).astype("f")


def events(module, folder):
    (path,) = folder.iterdir()
    return list(module.compat.v1.train.summary_iterator(str(path)))


def contents(module, folder):
    """Each value's step, tag, metadata and tensor, with images decoded."""
    found = []
    for event in events(module, folder):
        for value in event.summary.value:
            array = module.make_ndarray(value.tensor)
            if value.metadata.plugin_data.plugin_name == "images":
                array = [array[:2], *(module.io.decode_png(png) for png in array[2:])]
            found.append((event.step, value.tag, value.metadata.SerializeToString(), array))
    return found


def write_every_kind(tf, step):
    with tf.name_scope("outer"):
        tf.summary.scalar("loss / 2", 3, step, "in *Markdown*")
    tf.summary.histogram("spread", IMAGES, step)
    tf.summary.histogram("same", [2, 2], step, buckets=3)
    tf.summary.histogram("none", [], step, buckets=2)
    tf.summary.image("pictures", IMAGES, step, max_outputs=2)
    tf.summary.audio("sounds", SOUNDS, 8000, step)
    tf.summary.text("notes", ["a", "b"], step)
    return tf.summary.write("raw", [1, 2], step)


@pytest.fixture
def written(tmp_path):
    """Checks that `program(tf)`, under a default writer, returns and writes as TensorFlow does."""
    pytest.importorskip("tensorboard")

    def check(program):
        def run(tf):
            folder = tmp_path / tf.__name__
            with tf.summary.create_file_writer(str(folder)).as_default():
                result = program(tf)
            return result, contents(tf, folder)

        assert_same_result(run)

    return check


def test_every_kind_eagerly(written):
    written(lambda tf: write_every_kind(tf, 7))


def test_every_kind_in_a_function(written):
    written(lambda tf: tf.function(lambda n: write_every_kind(tf, n))(tf.constant(7, tf.int64)))


def test_conditions_and_steps(written):
    def program(tf):
        step = tf.Variable(0, dtype=tf.int64)

        @tf.function
        def train():
            with tf.summary.record_if(lambda: step % 2 == 0):
                recorded = tf.summary.scalar("even", step)
            step.assign_add(1)
            return recorded

        tf.summary.experimental.set_step(step)
        try:
            results = [train() for _ in range(3)]
        finally:
            tf.summary.experimental.set_step(None)
        with tf.summary.record_if(False):
            return results, tf.summary.scalar("never", 1, 0), tf.summary.should_record_summaries()

    written(program)


@pytest.mark.parametrize(
    "bad",
    [
        lambda tf: tf.summary.scalar("a", 1),
        lambda tf: tf.summary.scalar("a", [1], 0),
        lambda tf: tf.summary.scalar("a", 1, 0.5),
        lambda tf: tf.summary.text("a", 1, 0),
        lambda tf: tf.summary.image("a", IMAGES[0], 0),
        lambda tf: tf.summary.graph("a"),
        lambda tf: tf.summary.trace_export("a", 0),
    ],
)
def test_bad_input(bad, tmp_path):
    pytest.importorskip("tensorboard")

    def program(tf):
        with tf.summary.create_file_writer(str(tmp_path)).as_default():
            bad(tf)

    assert_same_error(program)


def test_tensorboard_reads_every_kind(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.plugin_event_accumulator")
    double = tf.function(lambda x: tf.add(x, x, name="doubled"))
    with tf.summary.create_file_writer(tmp_path).as_default():
        write_every_kind(tf, 3)
        tf.summary.scalar("outer/loss / 2", 0.5, 4)
        tf.summary.trace_on()
        double(tf.ones(2))
        tf.summary.trace_export("trace", 0)
        tf.summary.graph(double.get_concrete_function(tf.ones(2)).graph)

    board = reader.EventAccumulator(str(tmp_path), tensor_size_guidance={"scalars": 10})
    board.Reload()
    assert {
        plugin: sorted(board.PluginTagToContent(plugin)) for plugin in board.ActivePlugins()
    } == {
        "scalars": ["outer/loss / 2"],
        "histograms": ["none", "same", "spread"],
        "images": ["pictures"],
        "audio": ["sounds"],
        "text": ["notes"],
        "graphs": ["__run_graph__"],
        "graph_run_metadata_graph": ["trace"],
    }
    losses = board.Tensors("outer/loss / 2")
    assert [(e.step, e.tensor_proto.tensor_content) for e in losses] == [
        (3, np.float32(3).tobytes()),
        (4, np.float32(0.5).tobytes()),
    ]
    assert "doubled" in [node.name for node in board.Graph().node]
    assert b"doubled" in board.Tensors("trace")[0].tensor_proto.string_val[0]


def test_a_tag_in_a_traced_loop_is_the_eager_one(tmp_path):
    @tf.function
    def loop():
        for i in tf.range(3, dtype=tf.int64):
            tf.summary.scalar("square", i * i, i)

    with tf.summary.create_file_writer(tmp_path).as_default():
        loop()
    found = [(step, tag, value) for step, tag, _, value in contents(tf, tmp_path)]
    assert found == [(i, "square", i * i) for i in range(3)]


def test_flushing_closing_and_threads(tmp_path):
    writer = tf.summary.create_file_writer(tmp_path, max_queue=2)
    assert not tf.summary.scalar("no writer", 1, 0)
    with writer.as_default(step=5):
        for _ in range(4):
            tf.summary.scalar("a", 1)
        assert [event.step for event in events(tf, tmp_path)] == [0, 5, 5, 5]
        other = threading.Thread(target=tf.summary.scalar, args=("no writer", 1, 0))
        other.start()
        other.join()
    assert len(events(tf, tmp_path)) == 5
    assert tf.summary.experimental.get_step() is None
    writer.close()
    with pytest.raises(RuntimeError, match="closed"):
        writer.set_as_default()


def test_sessions(tmp_path):
    pytest.importorskip("tensorboard")

    def program(tf):
        v1, folder = tf.compat.v1, tmp_path / tf.__name__
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [])
            with tf.name_scope("n"):
                v1.summary.scalar("a b", x)
                v1.summary.scalar("a b", x + 1, family="f")
                v1.summary.histogram("h", [x, 1, -2])
                v1.summary.text("t", tf.constant("words"))
            with v1.summary.FileWriter(str(folder / "old")) as old:
                old.add_summary(session.run(v1.summary.merge_all(), {x: 2}), 9)
            new = tf.summary.create_file_writer(str(folder / "new"))
            with new.as_default():
                tf.summary.scalar("b", x, 4)
            session.run(new.init())
            session.run(v1.summary.all_v2_summary_ops(), {x: 3})
            session.run(new.close())
        last = events(tf, folder / "old")[-1]
        return last.step, last.summary.SerializeToString(), contents(tf, folder / "new")

    assert_same_result(program)


@pytest.mark.parametrize("images", [IMAGES, abs(IMAGES), np.where(IMAGES > 1, np.nan, IMAGES)])
def test_older_image_summaries(images):
    def program(tf):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            summary = session.run(tf.compat.v1.summary.image("i", images, 2))
        values = tf.compat.v1.Summary.FromString(summary).value
        return [
            (v.tag, v.image.width, tf.io.decode_png(v.image.encoded_image_string)) for v in values
        ]

    assert_same_result(program)
