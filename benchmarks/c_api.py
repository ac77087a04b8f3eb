"""Time TF_SessionRun and TFE_Execute from C, on Headrace's library and on TensorFlow's.

The folders are those that saved_models.py takes. A model counts as trained if its description says
so. TensorFlow's library is the one in the wheel of TF_PYTHON, which defaults to this interpreter.
Results are checked before they count.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from saved_models import assert_expected, model_folders, read_case

from headrace.capi.building import build
from headrace.core.dtypes import as_dtype
from headrace.formats.tensors import encode_tensor
from headrace.saving.models import layout

EAGER_OPS = ("AddV2", 4), ("AddV2", 512), ("MatMul", 16), ("MatMul", 256)


def output(*command, **options) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return done.stdout.strip()


def binaries(scratch: Path) -> list[Path]:
    """The driver, linked to Headrace and to TensorFlow."""
    build(scratch)
    locate = "import importlib.util as u; print(u.find_spec('tensorflow').origin)"
    wheel = Path(output(os.environ.get("TF_PYTHON", sys.executable), "-c", locate)).parent
    theirs = "-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2"
    builds = {"ours": (scratch, scratch / "lib", "-ltensorflow"), "theirs": (wheel, wheel, *theirs)}
    for name, (root, lib, *libraries) in builds.items():
        flags = f"-I{root}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", *libraries
        output("cc", "-O2", Path(__file__).with_suffix(".c"), *flags, "-o", scratch / name)
    return [scratch / name for name in builds]


def time_model(binary: Path, folder: Path, seconds: float) -> float:
    case, inputs, expected = read_case(folder)
    if case["kind"] == "graph_def":
        path, feeds, fetches = folder / "model.pb", list(inputs), list(expected)
    else:
        path = folder / "model"
        meta = layout.meta_graph_for(layout.read(str(path))[1], case["tags"])
        signature = meta.signature_def[case["signature"]]
        feeds = [signature.inputs[name].name for name in inputs]
        fetches = [signature.outputs[name].name for name in expected]
    for index, array in enumerate(inputs.values()):
        proto = encode_tensor(array, as_dtype(array.dtype))
        binary.with_name(f"i{index}").write_bytes(proto.SerializeToString())
    options = {"-t": case.get("tags", ()), "-i": feeds, "-o": fetches}
    options |= {"-r": case.get("run_first", ()), "-n": [case.get("calls", 1)]}
    flat = [part for flag, values in options.items() for value in values for part in (flag, value)]
    median = float(output(binary, seconds, path.resolve(), *flat, cwd=binary.parent))
    for index, array in enumerate(expected.values()):
        data = binary.with_name(f"o{index}").read_bytes()
        is_text = array.dtype == object
        value = (
            np.array(data.split(b"\0")[:-1], object)
            if is_text
            else np.frombuffer(data, array.dtype)
        )
        assert_expected(value.reshape(array.shape), array)
    return median


def row(name: str, ours: float, theirs: float) -> float:
    print(f"{name:34}{1e6 * ours:12.1f}{1e6 * theirs:12.1f}{theirs / ours:9.2f}x", flush=True)
    return theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", nargs="*", type=Path)
    parser.add_argument("--seconds", type=float, default=1.0, help="of calls for each timing")
    arguments = parser.parse_args()
    columns = f"{'Headrace, µs':>12}{'TF, µs':>12}{'speed-up':>10}"
    with tempfile.TemporaryDirectory() as scratch:
        both, ratios = binaries(Path(scratch)), {"trained models": [], "all models": []}
        print(f"{'TF_SessionRun':34}{columns}")
        for folder in model_folders(arguments.folders):
            ratio = row(folder.name, *(time_model(x, folder, arguments.seconds) for x in both))
            ratios["all models"].append(ratio)
            if read_case(folder)[0].get("description", "").startswith("Trained"):
                ratios["trained models"].append(ratio)
        for name, values in ratios.items():
            if values:
                label = f"geometric mean of {name} ({len(values)})"
                print(f"{label:58}{statistics.geometric_mean(values):9.2f}x")
        print(f"\n{'TFE_NewOp to TFE_DeleteOp':34}{columns}")
        for op, size in EAGER_OPS:
            times = (float(output(x, arguments.seconds, "eager", op, size)) for x in both)
            row(f"{op} {size}x{size}", *times)


if __name__ == "__main__":
    main()
