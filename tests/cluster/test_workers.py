"""MultiWorkerMirroredStrategy in several processes, on real MPI and real Ray."""

import json
import os
import pathlib
import socket
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import headrace

PROGRAM = pathlib.Path(__file__).with_name("worker_program.py")
MPIEXEC = pathlib.Path(sys.executable).with_name("mpiexec")


def launch(engine, scenario, folder, count=2):
    """The report of each worker, or None for one that left none."""
    folder.mkdir(exist_ok=True)
    reports = [folder / f"{index}.json" for index in range(count)]
    for report in reports:
        report.unlink(missing_ok=True)
    command = [sys.executable, PROGRAM, scenario, folder]
    if engine == "mpi":
        starts = [([MPIEXEC, "-n", str(count), *command], {})]
    elif engine == "hosts":
        scenarios = [sys.executable, PROGRAM.with_name("scenarios.py"), "workers_on_two_hosts"]
        starts = [(["unshare", "--net", *scenarios, *command], {})]
    else:
        listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in listeners]}
        for listener in listeners:
            listener.close()
        tasks = [{"cluster": cluster, "task": {"type": "worker", "index": n}} for n in range(count)]
        starts = [(command, {"TF_CONFIG": json.dumps(task)}) for task in tasks]
    settings = os.environ | {"HEADRACE_SILENCE_TIMEOUT": "10"}
    processes = [subprocess.Popen(line, env=settings | extra) for line, extra in starts]
    try:
        for process in processes:
            process.wait(160)
    finally:
        for process in processes:
            process.terminate()
    return [json.loads(report.read_text()) if report.exists() else None for report in reports]


def alone(scenario, folder):
    return launch("alone", scenario, folder / "alone", 1)[0]


@pytest.fixture(params=["mpi", "ray"])
def engine(request, isolated):
    if request.param == "ray":
        request.getfixturevalue("ray_allowed")
    elif not find_spec("mpi4py") or not MPIEXEC.exists():
        pytest.skip("the extra `mpi` is not installed")
    return request.param


@pytest.mark.cluster
def test_three_workers(engine, tmp_path):
    first, *others = launch(engine, "collectives", tmp_path, 3)
    assert others == [first] * 2
    np.testing.assert_allclose(first.pop("trained"), alone("train", tmp_path), 1e-4, 1e-6)
    assert "float32[0] and /job:worker/replica:0/task:1" in first.pop("mismatch")
    assert first == {
        "packs": [[3, 3], 1.5, [[3], [3]]],
        "mean": pytest.approx(4 / 6),
        "columns": [[1, 2, 2]] * 2,
        "slices": [3, 2, 1],
        "uneven": [[0, 1, 0, 1], [2, 3]],
        "files": [[0, 1, 2]],
    }


@pytest.mark.cluster
def test_training_resumes_after_a_worker_is_killed(engine, tmp_path):
    survivor, killed = launch(engine, "kill in a step", tmp_path)
    assert killed is None and (tmp_path / "state0.index").exists()
    if engine == "ray":
        assert survivor.startswith("UnavailableError: /job:worker/replica:0/task:1 ")
    else:
        assert survivor is None, "mpiexec ends the whole job."
    assert launch(engine, "train", tmp_path) == launch(engine, "train", tmp_path / "unbroken")


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("engine", "scenario", "error", "lost"),
    [
        *((engine, "raise", "Unavailable", 1) for engine in ("mpi", "ray")),
        *((engine, "stall", "DeadlineExceeded", 1) for engine in ("mpi", "ray")),
        ("ray", "kill the first", "Unavailable", 0),
    ],
    indirect=["engine"],
)
def test_a_lost_worker_is_named(engine, tmp_path, scenario, error, lost):
    report = launch(engine, scenario, tmp_path)[1 - lost]
    assert report.startswith(error) and f"/job:worker/replica:0/task:{lost} " in report


@pytest.mark.cluster
def test_a_cut_link_fails_both_sides(ray_allowed, tmp_path):
    for report, lost in zip(launch("hosts", "cut a link", tmp_path), (1, 0), strict=True):
        assert report.startswith(f"UnavailableError: /job:worker/replica:0/task:{lost} ")


@pytest.mark.cluster
@pytest.mark.parametrize("engine", ["mpi"], indirect=True)
@pytest.mark.skipif(not find_spec("keras"), reason="Keras is not installed")
def test_keras(engine, tmp_path):
    first, second = launch(engine, "fit", tmp_path)
    assert first == second
    np.testing.assert_allclose(first, alone("fit", tmp_path), 1e-4, 1e-6)


def test_without_a_cluster_there_is_one_replica(monkeypatch):
    monkeypatch.delenv("TF_CONFIG", raising=False)
    strategy = headrace.distribute.experimental.MultiWorkerMirroredStrategy()
    assert strategy.num_replicas_in_sync == 1 and strategy.reduce("SUM", [2.0], None) == [2.0]


@pytest.mark.parametrize("task", [{}, {"type": "ps", "index": 0}, {"type": "worker", "index": 2}])
def test_a_task_outside_the_workers_is_refused(monkeypatch, task):
    cluster = {"worker": ["127.0.0.1:1", "127.0.0.1:2"], "ps": ["127.0.0.1:3"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task}))
    with pytest.raises(ValueError, match="not among the chief and the workers"):
        headrace.distribute.MultiWorkerMirroredStrategy()
