"""What the tests of real clusters share. Those are marked `cluster`: see `make clusters`."""

import subprocess
import sys

import pytest

import headrace as tf
from headrace.devices.table import table

_SERVER = """
import headrace as tf
server = tf.distribute.Server(dict(worker=["localhost:{port}"]))
print(server.target, flush=True)
server.join()
"""


@pytest.fixture(scope="session")
def ray_allowed(isolated):
    """Ray is installed, there is no network but loopback, and the token is not the user's."""
    pytest.importorskip("ray")
    isolated.setenv("RAY_AUTH_TOKEN", "only-for-tests")
    isolated.setenv("HEADRACE_START_TIMEOUT", "120")


@pytest.fixture(scope="session")
def servers(ray_allowed):
    """The addresses of four servers in this process. The tests that use them share one cluster."""
    made = [tf.distribute.Server.create_local_server() for _ in range(4)]
    addresses = [server.target.removeprefix("grpc://") for server in made]
    yield {"worker": addresses[:2], "ps": addresses[2:]}
    for server in made:
        server.stop()


@pytest.fixture
def cluster(servers):
    """This process as the chief of the shared cluster."""
    tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(servers), job_name="chief")
    yield servers
    tf.experimental.async_clear_error()
    table.rename_task()


@pytest.fixture
def serve(ray_allowed):
    """Starts a server in a process of its own, which a test may kill."""
    started = []

    def start(port=0):
        command = [sys.executable, "-c", _SERVER.format(port=port)]
        started.append(process := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        process.address = process.stdout.readline().strip().removeprefix("grpc://")
        process.port = int(process.address.rpartition(":")[2])
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()
