"""A child process that holds Ray's processes, and ends them when its parent ends in any way."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import pkgutil
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from multiprocessing.connection import wait
from typing import Any

from headrace.cluster.remote import network
from headrace.core.errors import OpError, UnavailableError


class Keeper:
    """Calls the function "module:name" in a new process, and keeps the list it returns alive there.

    The function gets the path of a private folder and then the arguments. Its children end with the
    keeper, and so does any psutil.Process in the list.
    """

    def __init__(self, token: str, function: str, *arguments: Any) -> None:
        self.folder = tempfile.mkdtemp(prefix="headrace-")
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ray_environment(token) | {"PYTHONPATH": os.pathsep.join(sys.path)},
            # Ctrl-C and signals to the parent's group must leave it alive to clean up.
            start_new_session=True,
        )
        assert self._process.stdin is not None
        pickle.dump((os.getpid(), function, (self.folder, *arguments)), self._process.stdin)
        self._process.stdin.flush()

    def wait_until_ready(self, unless: Any = None) -> None:
        """Returns once the function has, or raises what it raised.

        Gives up if the file `unless` can be read first.
        """
        answer, limit = self._process.stdout, network.start_timeout()
        assert answer is not None
        failure: Exception | None = UnavailableError(f"Ray did not start within {limit:g} s.")
        if answer in wait([answer, *([unless] if unless else [])], limit):  # type: ignore[list-item]
            try:
                failure = pickle.load(answer)
            except EOFError:
                failure = UnavailableError("The process that starts Ray ended before it was ready.")
        if failure is not None:
            self.stop()
            raise failure

    def stop(self) -> None:
        if self._process.returncode is None:
            # A byte says so, since a fork of this process may keep the pipe from closing.
            self._process.communicate(b".")
        shutil.rmtree(self.folder, ignore_errors=True)


def ray_environment(token: str) -> dict[str, str]:
    """What every process of a cluster of ours needs in its environment before it uses Ray."""
    return {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": token,
        "RAY_USAGE_STATS_ENABLED": "0",
        # On any system, this stops Ray from choosing an address by its route to the internet.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def _main() -> None:
    parent, name, arguments = pickle.load(io.FileIO(0, closefd=False))
    answer = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    kept: list[Any] = []

    def start() -> None:
        failure = None
        try:
            kept.extend(pkgutil.resolve_name(name)(*arguments))
        except OpError as error:
            failure = error
        except Exception:
            failure = UnavailableError(f"Ray did not start.\n{traceback.format_exc()}")
        with contextlib.suppress(BrokenPipeError):
            answer.write(pickle.dumps(failure))
        # Linux ends Ray's processes with the thread that started them.
        threading.Event().wait()

    threading.Thread(target=start, daemon=True).start()
    # The input closes when the parent ends, unless a fork of the parent still holds it.
    while os.getppid() == parent and not wait([0], 0.2):
        pass
    _end(kept, folder=arguments[0])


def _end(kept: list[Any], folder: str) -> None:
    import psutil

    processes = [item for item in kept if isinstance(item, psutil.Process)]
    for process in (*processes, *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _main()
