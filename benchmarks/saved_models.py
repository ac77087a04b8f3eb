"""Time trained models in Headrace and in TensorFlow: start to first prediction, and prediction.

Each folder under FOLDER has `case.json`, `io.npz` with inputs `in/NAME` and outputs `out/NAME`, and
`model/` or `model.pb`. Interpreters come from HEADRACE_PYTHON and TF_PYTHON; each defaults to this
one. Every timing has a process of its own, and results are checked before they count.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

KINDS = ("saved_model", "graph_def")


def predictor(tf, folder: Path, case: dict, inputs: dict):
    """Loads the model, and gives a function that returns its outputs as arrays by name."""
    v1 = case["kind"] == "graph_def" or case["loader"] == "v1"
    if not v1:
        model = tf.saved_model.load(str(folder / "model"), tags=case["tags"])
        tensors = {name: tf.constant(value) for name, value in inputs.items()}
        key = case["signature"]
        return lambda: {name: y.numpy() for name, y in model.signatures[key](**tensors).items()}
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        if case["kind"] == "graph_def":
            graph_def = tf.compat.v1.GraphDef.FromString((folder / "model.pb").read_bytes())
            tf.import_graph_def(graph_def, name="")
            feeds, fetches = inputs, {name: name for name in case["fetches"]}
        else:
            meta = tf.compat.v1.saved_model.load(session, case["tags"], str(folder / "model"))
            signature = meta.signature_def[case["signature"]]
            feeds = {signature.inputs[name].name: value for name, value in inputs.items()}
            fetches = {name: info.name for name, info in signature.outputs.items()}
    for operation in case.get("run_first", ()):
        session.run(operation, feeds)
    return lambda: session.run(fetches, feeds)


def model_folders(roots: list[Path]) -> list[Path]:
    cases = sorted(path for root in roots for path in root.rglob("case.json"))
    return [p.parent for p in cases if json.loads(p.read_text(encoding="utf-8"))["kind"] in KINDS]


def read_case(folder: Path) -> tuple[dict, dict, dict]:
    """The description, and the inputs and the expected outputs by name."""
    case = json.loads((folder / "case.json").read_text(encoding="utf-8"))
    with np.load(folder / "io.npz") as archive:
        arrays = {k: v.astype(object) if v.dtype.kind == "S" else v for k, v in archive.items()}
    inputs = {name[3:]: value for name, value in arrays.items() if name.startswith("in/")}
    return case, inputs, {k[4:]: value for k, value in arrays.items() if k.startswith("out/")}


def assert_expected(value, expected: np.ndarray) -> None:
    if expected.dtype.kind in "fc":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0) or 1.0
        np.testing.assert_allclose(value, expected, rtol=1e-3, atol=1e-4 * scale)
    else:
        np.testing.assert_array_equal(np.asarray(value, expected.dtype), expected)


def measure(folder: Path, seconds: float) -> dict:
    """Runs in the child, where `tensorflow` is the system being timed."""
    import tensorflow as tf

    case, inputs, expected = read_case(folder)
    predict = predictor(tf, folder, case, inputs)
    outputs, first_at, first_cpu = predict(), time.time(), time.process_time()
    for _ in range(case.get("calls", 1) - 1):
        outputs = predict()
    for name, value in outputs.items():
        assert_expected(value, expected[name])
    times, end = [], time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        predict()
        times.append(time.perf_counter() - start)
    return {"first_at": first_at, "first_cpu": first_cpu, "steady": statistics.median(times)}


def timed(system: str, folder: Path, seconds: float, cache: str) -> dict:
    command = [os.environ.get(f"{system}_PYTHON", sys.executable)]
    command += ["-m", "headrace", "run"] if system == "HEADRACE" else []
    command += [__file__, str(folder), "--child", "--seconds", str(seconds)]
    env, started = os.environ | {"HEADRACE_CACHE_DIR": cache}, time.time()
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{folder.name} failed in {system}:\n{done.stderr[-2000:]}")
    result = json.loads(done.stdout.splitlines()[-1])
    return result | {"first": result["first_at"] - started}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", nargs="+", type=Path)
    parser.add_argument("--seconds", type=float, default=1.0, help="of steady prediction for each")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(measure(arguments.folders[0], arguments.seconds)))
        return
    if not (folders := model_folders(arguments.folders)):
        parser.error("there are no models there")
    print(f"{'':26}{'start to first prediction, s':>32}{'prediction, ms':>21}{'speed-up':>23}")
    columns = ("empty cache", "cached", "TF", "Headrace", "TF", "empty", "cached", "steady")
    widths = (14, 9, 9, 12, 9, 9, 7, 7)
    print(f"{'model':26}" + "".join(f"{c:>{w}}" for c, w in zip(columns, widths, strict=True)))
    ratios = []
    for folder in folders:
        with tempfile.TemporaryDirectory() as cache:
            cold = timed("HEADRACE", folder, 0, cache)
            ours, theirs = (timed(s, folder, arguments.seconds, cache) for s in ("HEADRACE", "TF"))
        firsts = cold["first"], ours["first"], theirs["first"]
        steadies = 1e3 * ours["steady"], 1e3 * theirs["steady"]
        ratios.append((firsts[2] / firsts[0], firsts[2] / firsts[1], steadies[1] / steadies[0]))
        cells = [f"{value:.3f}" for value in (*firsts, *steadies)] + [
            f"{r:.1f}x" for r in ratios[-1]
        ]
        row = "".join(f"{cell:>{width}}" for cell, width in zip(cells, widths, strict=True))
        print(f"{folder.name:26}{row}", flush=True)
    means = [statistics.geometric_mean(column) for column in zip(*ratios, strict=True)]
    print(f"{'geometric mean':81}" + "".join(f"{mean:6.1f}x" for mean in means))


if __name__ == "__main__":
    main()
