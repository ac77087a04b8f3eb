"""Runs Keras' own tests, from a checkout of Keras, on Headrace or TensorFlow, and compares the two.

    python tools/keras_suite.py run tensorflow ../keras theirs.jsonl
    python tools/keras_suite.py run headrace ../keras ours.jsonl
    python tools/keras_suite.py compare theirs.jsonl ours.jsonl

A run appends a line for each test, and carries on from what the file holds. A test's last line
counts, so `run --failed` updates the failures alone. docs/keras.md lists what the tests import.
"""

from __future__ import annotations

import argparse
import faulthandler
import json
import os
import signal
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

FOLDERS = (
    "trainers",
    "models",
    "callbacks",
    "backend",
    "optimizers",
    "losses",
    "metrics",
    "activations",
    "initializers",
    "random",
    "layers",
    "ops",
)
TARGET = 0.98
# The outcome written before a test starts, which stays if the process dies in it.
CRASHED = "crashed"
# The outcome of a test that is to be repeated.
AGAIN = "again"
Results = dict[str, dict[str, Any]]


def read(path: Path) -> Results:
    lines = path.read_text().splitlines() if path.exists() else []
    return {result["test"]: result for result in map(json.loads, lines)}


def write(path: Path, test: str, outcome: str, reason: str = "") -> None:
    with path.open("a") as file:
        print(json.dumps({"test": test, "outcome": outcome, "reason": reason}), file=file)


class Recorder:
    """The pytest plugin that runs the tests without a result, and writes theirs."""

    def __init__(self, path: Path, timeout: int) -> None:
        self.path, self.timeout = path, timeout
        self.outcome, self.reason = CRASHED, ""

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        other_backend = collection_path.parent.name in ("jax", "torch", "openvino")
        is_test = collection_path.name.endswith("_test.py")
        needs_torch = is_test and "import torch" in collection_path.read_text().splitlines()
        return other_backend or needs_torch or None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            print(f"Cannot import {report.nodeid}: {report.longreprtext[-300:]}", file=sys.stderr)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        done = {test for test, result in read(self.path).items() if result["outcome"] != AGAIN}
        items[:] = [item for item in items if item.nodeid not in done]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        write(self.path, item.nodeid, CRASHED)
        self.outcome, self.reason = "passed", ""
        # The limit is on processor time, which a busy machine does not stretch. A test that
        # sleeps for ever, or never returns to Python, ends the process instead.
        signal.signal(signal.SIGPROF, lambda *_: pytest.fail("Timed out"))
        signal.setitimer(signal.ITIMER_PROF, self.timeout)
        faulthandler.dump_traceback_later(120 + 10 * self.timeout, exit=True, file=2)
        result = yield
        faulthandler.cancel_dump_traceback_later()
        signal.setitimer(signal.ITIMER_PROF, 0)
        write(self.path, item.nodeid, self.outcome, self.reason)
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed and self.outcome != "failed":
            crash = getattr(report.longrepr, "reprcrash", None)
            self.outcome, self.reason = report.outcome, crash.message[:2000] if crash else ""


def work(arguments: argparse.Namespace) -> None:
    """One pytest process, inside the checkout."""
    sys.path[0] = os.getcwd()
    options = ["-qqq", "--tb=line", "--no-summary", "--continue-on-collection-errors"]
    options += ["-o", "addopts=", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    paths = [f"keras/src/{path}" for path in arguments.only]
    status = pytest.main([*options, *paths], [Recorder(arguments.results, arguments.timeout)])
    sys.exit(0 if status in (0, 1, pytest.ExitCode.NO_TESTS_COLLECTED) else status)


def run(arguments: argparse.Namespace) -> None:
    """Starts pytest, and starts it again each time that a test kills it."""
    results = arguments.results.resolve()
    if arguments.failed:
        prefixes = tuple(f"keras/src/{path}" for path in arguments.only)
        for test, result in read(results).items():
            if result["outcome"] in ("failed", CRASHED) and test.startswith(prefixes):
                write(results, test, AGAIN)
    launcher = ["-m", "headrace", "run"] if arguments.implementation == "headrace" else []
    command = [sys.executable, *launcher, str(Path(__file__).resolve()), "work", str(results)]
    command += ["--timeout", str(arguments.timeout), "--only", *arguments.only]
    environment = {
        **os.environ,
        "KERAS_BACKEND": "tensorflow",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    while True:
        before = read(results)
        status = subprocess.call(command, cwd=arguments.checkout, env=environment)
        if status == 0 or read(results) == before:
            sys.exit(status)


def compare(arguments: argparse.Namespace) -> None:
    theirs, ours = read(arguments.theirs), read(arguments.ours)
    expected = [test for test, result in theirs.items() if result["outcome"] == "passed"]
    failures = defaultdict(list)
    totals, passes = Counter[str](), Counter[str]()
    for test in expected:
        result = ours.get(test, {"outcome": "not run", "reason": ""})
        totals[folder := test.split("/")[2]] += 1
        if result["outcome"] == "passed":
            passes[folder] += 1
        else:
            failures[result["reason"].partition("\n")[0][:160] or result["outcome"]].append(test)
    for reason, tests in sorted(failures.items(), key=lambda pair: -len(pair[1])):
        print(f"{len(tests)} x {reason}", *tests[:3], sep="\n    ")
    for folder in sorted(totals):
        print(f"{folder:14}{passes[folder]:7} of {totals[folder]}")
    share = passes.total() / max(len(expected), 1)
    print(f"{passes.total()} of the {len(expected)} tests that pass on TensorFlow: {share:.2%}")
    sys.exit(share < TARGET)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    runner, worker, comparer = (commands.add_parser(name) for name in ("run", "work", "compare"))
    runner.add_argument("implementation", choices=("headrace", "tensorflow"))
    runner.add_argument("checkout", type=Path)
    runner.add_argument("--failed", action="store_true", help="repeat the tests that failed")
    for command in runner, worker:
        command.add_argument("results", type=Path)
        command.add_argument("--only", nargs="+", default=FOLDERS, help="paths under keras/src")
        command.add_argument("--timeout", type=int, default=90, help="CPU seconds for each test")
    comparer.add_argument("theirs", type=Path)
    comparer.add_argument("ours", type=Path)
    for command, action in (runner, run), (worker, work), (comparer, compare):
        command.set_defaults(action=action)
    arguments = parser.parse_args()
    arguments.action(arguments)


if __name__ == "__main__":
    main()
