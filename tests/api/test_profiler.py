"""The profiler's counts and places. Its times are only checked to be consistent."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pytest

import headrace as tf
from headrace.devices import profiler

X = tf.constant(np.ones((64, 48), np.float32))
W = tf.constant(np.ones((48, 40), np.float32))


def layer(x, w):
    return tf.nn.relu(x @ w)


def totals_of(run, kind):
    profiler.start()
    try:
        run()
    finally:
        profile = profiler.stop()
    assert sum(t.nanoseconds for t in profile.totals.values()) <= profile.end - profile.start
    return {key: total for key, total in profile.totals.items() if key.kind == kind}


def test_a_kernel_has_its_ops_line_and_work():
    staged = tf.function(layer)
    staged(X, W)
    ((activity, total),) = totals_of(lambda: [staged(X, W) for _ in range(3)], "kernel").items()
    assert activity.name == "MatMul, Relu"
    assert activity.place[:2] == (__file__, layer.__code__.co_firstlineno + 1)
    assert (total.calls, total.flops) == (3, 3 * 2 * 64 * 48 * 40)
    assert total.bytes == 3 * 4 * (64 * 48 + 48 * 40 + 64 * 40)


def test_every_turn_of_a_long_loop_is_counted():
    @tf.function
    def power(x):
        for _ in tf.range(10_000):
            x = tf.linalg.matmul(x, x, transpose_b=True) * 0
        return x

    kernels = totals_of(lambda: power(tf.eye(4)), "kernel")
    assert [total.calls for key, total in kernels.items() if "MatMul" in key.name] == [10_000]


@pytest.mark.parametrize(
    ("kind", "names"),
    [("tracing", ["text"]), ("host op", ["AsString", "Identity"]), ("eager op", ["Neg", "text()"])],
)
def test_other_kinds_of_activity(kind, names):
    @tf.function
    def text(x):
        return tf.strings.as_string(x + 1)

    assert sorted(key.name for key in totals_of(lambda: text(-X), kind)) == names


def events_in(folder):
    (path,) = folder.glob("plugins/profile/*/*.trace.json.gz")
    return json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]


def test_files_hold_the_table_and_nested_events(tmp_path, capsys):
    profiling = tf.profiler.experimental
    with profiling.Profile(str(tmp_path)), profiling.Trace("step", step_num=3) as trace:
        tf.function(layer)(X, W)
        trace.set_metadata(loss=0.5)
    events = {event["cat"]: event for event in events_in(tmp_path)}
    step, kernel = events["user"], events["kernel"]
    assert step["args"] == {"line": "", "step_num": 3, "loss": 0.5}
    assert step["ts"] <= kernel["ts"] <= kernel["ts"] + kernel["dur"] <= step["ts"] + step["dur"]
    assert {"tracing", "compiling"} <= events.keys()
    assert "MatMul, Relu" in next(tmp_path.rglob("*.summary.txt")).read_text()
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ({"host_tracer_level": 1}, {"kernel"}),
        ({"device_tracer_level": 0}, {"eager op"}),
        ({"delay_ms": 3600000}, set()),
    ],
)
def test_options(options, kinds, tmp_path):
    staged = tf.function(layer)
    staged(X, W)
    tf.profiler.experimental.start(tmp_path, tf.profiler.experimental.ProfilerOptions(**options))
    staged(X, W)
    tf.profiler.experimental.stop()
    assert {event["cat"] for event in events_in(tmp_path)} == kinds


def test_misuse(tmp_path):
    with pytest.raises(tf.errors.UnavailableError, match="not running"):
        tf.profiler.experimental.stop()
    tf.profiler.experimental.start(tmp_path)
    with pytest.raises(tf.errors.AlreadyExistsError):
        tf.profiler.experimental.start(tmp_path)
    tf.profiler.experimental.stop(save=False)
    assert not list(tmp_path.iterdir())


def test_summary_trace_profiles(tmp_path):
    with tf.summary.create_file_writer(str(tmp_path)).as_default():
        tf.summary.trace_on(profiler=True, profiler_outdir=str(tmp_path))
        tf.function(layer)(X, W)
        tf.summary.trace_export("trace", step=0)
    assert "kernel" in {event["cat"] for event in events_in(tmp_path)}


def test_command_reports_and_keeps_the_exit_status(tmp_path):
    script = tmp_path / "[bold]train.py"
    script.write_text(
        "import sys, tensorflow as tf\n"
        "print(sys.argv[1:])\n"
        "tf.function(lambda x: tf.tanh(x))(tf.ones(9))\n"
        "sys.exit(3)\n"
    )
    command = ["profile", "-o", tmp_path / "t.json.gz", script, "--top", "x"]
    done = subprocess.run(
        [sys.executable, "-m", "headrace", *command], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (3, "['--top', 'x']\n")
    assert "Tanh" in done.stderr and "[bold]train.py:3" in done.stderr and "GFLOP/s" in done.stderr
    assert json.loads(gzip.decompress((tmp_path / "t.json.gz").read_bytes()))["traceEvents"]


def test_tensorflow_reads_the_same_events_from_the_xplane_file(reference, tmp_path):
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    api = tf.profiler.experimental
    with api.Profile(str(tmp_path)), api.Trace("step", step_num=3):
        layer(X, W)
    (path,) = tmp_path.glob("plugins/profile/*/*.xplane.pb")
    (plane,) = XSpace.FromString(path.read_bytes()).planes
    found = [
        (
            plane.event_metadata[event.metadata_id].name,
            event.offset_ps / 1e6,
            event.duration_ps / 1e6,
            {plane.stat_metadata[stat.metadata_id].name: stat.str_value for stat in event.stats},
        )
        for event in plane.lines[0].events
    ]
    assert [row[:3] for row in found] == [
        (e["name"], e["ts"], e["dur"]) for e in events_in(tmp_path)
    ]
    assert (found[-1][0], found[-1][3]["step_num"]) == ("step", "3")
