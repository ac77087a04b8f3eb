"""tools/keras_suite.py, on a checkout whose tests end in every possible way."""

import json
import pathlib
import subprocess
import sys

TOOL = pathlib.Path(__file__).parents[2] / "tools" / "keras_suite.py"
TESTS = """
import os, pytest
def test_passes(): pass
def test_dies(): os._exit(3)
def test_spins():
    while True: pass
def test_skips(): pytest.skip()
def test_is_mended(): assert os.path.exists("mended")
"""


def tool(*arguments):
    return subprocess.run([sys.executable, TOOL, *arguments], capture_output=True, text=True)


def test_outcomes_are_recorded_repeated_and_compared(tmp_path):
    (folder := tmp_path / "keras/src/ops").mkdir(parents=True)
    (folder / "all_test.py").write_text(TESTS)
    (folder / "torch_test.py").write_text("import torch\ndef test_left_out(): pass")
    ours, theirs = tmp_path / "ours.jsonl", tmp_path / "theirs.jsonl"

    def outcomes(*options):
        assert tool("run", "headrace", tmp_path, ours, "--timeout=1", *options).returncode == 0
        lines = map(json.loads, ours.read_text().splitlines())
        return [*{line["test"]: line["outcome"] for line in lines}.values()]

    assert outcomes("--only", "ops") == ["passed", "crashed", "failed", "skipped", "failed"]
    theirs.write_text(ours.read_text().replace("failed", "passed"))
    (tmp_path / "mended").touch()
    assert outcomes("--failed", "--only", "ops/all_test.py::test_is_mended")[-1] == "passed"
    compared = tool("compare", theirs, ours)
    assert compared.returncode == 1
    assert "1 x Failed: Timed out" in compared.stdout
    assert "2 of the 3 tests" in compared.stdout
