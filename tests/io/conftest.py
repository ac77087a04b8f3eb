"""A fresh directory on each filesystem. The cloud ones are emulators, served on loopback."""

import shutil
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

import headrace as tf
from headrace.capi.building import write_headers

BUCKET = "headrace"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="session")
def gs(isolated):
    import fsspec.config

    emulator, port = pytest.importorskip("gcp_storage_emulator.server"), free_port()
    isolated.setenv("NO_GCE_CHECK", "true")
    isolated.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    # The emulator lacks the gRPC service through which gcsfs asks about a bucket's layout.
    isolated.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    isolated.setitem(fsspec.config.conf, "gs", {"token": "anon"})
    pytest.importorskip("gcsfs")
    server = emulator.create_server("127.0.0.1", port, in_memory=True, default_bucket=BUCKET)
    server.start()
    yield f"gs://{BUCKET}"
    server.stop()


@pytest.fixture(scope="session")
def s3(isolated):
    import fsspec

    port = free_port()
    isolated.setenv("AWS_EC2_METADATA_DISABLED", "true")
    isolated.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        isolated.setenv(name, "dummy")
    pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    fsspec.filesystem("s3").mkdir(BUCKET)
    yield f"s3://{BUCKET}"
    server.stop()


@pytest.fixture
def local(tmp_path):
    return str(tmp_path)


@pytest.fixture
def ram():
    return "ram://tests"


@pytest.fixture(scope="session")
def build_plugin(tmp_path_factory):
    """Compiles posix_plugin.c with these flags. By default that is as C99, with our headers."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    write_headers(include := tmp_path_factory.mktemp("include"))

    def build(*flags, language=("-std=c99", "-pedantic-errors", f"-I{include}")):
        library = tmp_path_factory.mktemp("plugin") / "plugin.so"
        source = Path(__file__).with_name("posix_plugin.c")
        command = ["cc", "-shared", "-fPIC", *language, source, "-o", library, *flags]
        subprocess.run(command, check=True)
        return str(library)

    return build


@pytest.fixture(scope="session")
def plugin(build_plugin):
    tf.experimental.register_filesystem_plugin(path := build_plugin())
    return path


@pytest.fixture
def posix(plugin, tmp_path):
    return f"posix://{tmp_path}"


@pytest.fixture
def lean(plugin, tmp_path):
    return f"lean://{tmp_path}"


CLOUDS = [pytest.param(scheme, marks=pytest.mark.emulated) for scheme in ("gs", "s3")]


@pytest.fixture(params=["local", "ram", "posix", "lean", *CLOUDS])
def root(request):
    """Its name has brackets, which nothing but glob may take for a pattern."""
    path = f"{request.getfixturevalue(request.param)}/{uuid.uuid4().hex}[0.1]"
    tf.io.gfile.makedirs(path)
    yield path
    tf.io.gfile.rmtree(path)
    assert not tf.io.gfile.exists(path)
