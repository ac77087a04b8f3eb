"""Time and peak memory from process start to a first eager result, beside TensorFlow.

TF_PYTHON names an interpreter that has TensorFlow; the default is this one.
"""

import os
import subprocess
import sys
import time

PROGRAM = "import {} as tf; assert (tf.constant([1.0, 2.0]) + 1).numpy()[1] == 3"
ROUNDS = 7


def run(python: str, package: str) -> tuple[float, float, int]:
    """Seconds, megabytes, and how many bytes it printed."""
    start = time.perf_counter()
    command = [python, "-c", PROGRAM.format(package)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(printed.decode())
    return time.perf_counter() - start, usage.ru_maxrss / 1024, len(printed)


def main() -> None:
    pythons = {
        "headrace": sys.executable,
        "tensorflow": os.environ.get("TF_PYTHON", sys.executable),
    }
    rounds = [[run(python, name) for name, python in pythons.items()] for _ in range(ROUNDS)]
    ours, theirs = best = [min(runs) for runs in zip(*rounds, strict=True)]
    for name, (seconds, megabytes, printed) in zip(pythons, best, strict=True):
        print(f"{name:11}{seconds:7.3f} s {megabytes:5.0f} MB {printed:5} bytes printed")
    print(f"1/{theirs[0] / ours[0]:.0f} of the time, 1/{theirs[1] / ours[1]:.0f} of the memory")


if __name__ == "__main__":
    main()
