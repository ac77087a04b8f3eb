"""Builds the library once, and compiles and runs C and C++ programs against it."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")


class Library:
    """A libtensorflow and its headers: ours, or real TensorFlow's."""

    def __init__(self, root, flags, scratch):
        self.root, self.flags, self.scratch = root, flags, scratch

    def compile(self, source, *flags):
        """The path of the binary. A relative source is one of programs/."""
        source = PROGRAMS / source
        compiler = ["cc", "-std=c99"] if source.suffix == ".c" else ["c++", "-std=c++17"]
        binary = self.scratch / source.stem
        warnings = ["-Wall", "-Werror", "-Wno-unused-function"]
        common = [*warnings, f"-I{PROGRAMS}", "-pthread", "-lm"]
        output([*compiler, source, *flags, *self.flags, *common, "-o", binary])
        return binary

    def run(self, source, *arguments):
        """The program's output. It must find its Python with no help from the environment."""
        kept = {name: value for name, value in os.environ.items() if name.startswith("HEADRACE_")}
        return output([self.compile(source), *arguments], env=kept, cwd=self.scratch)


def output(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """Headrace's library. Programs compiled against it have HEADRACE defined."""
    pytest.importorskip("cffi")
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    root = tmp_path_factory.mktemp("libtensorflow")
    output([sys.executable, "-m", "headrace", "capi", "build", root])
    flags = ["-DHEADRACE", f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib"]
    return Library(root, [*flags, "-ltensorflow"], tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="session")
def reference_library(library, tmp_path_factory):
    """The library in TensorFlow's wheel, which shows that a program expects the right things."""
    found = importlib.util.find_spec("tensorflow")
    root = Path(found.origin).parent if found else None
    if root is None or not (root / "libtensorflow_cc.so.2").exists():
        pytest.skip("needs tensorflow-cpu")
    flags = [f"-isystem{root}/include", f"-isystem{root}/include/external/dlpack/include"]
    flags += [f"-L{root}", f"-Wl,-rpath,{root}"]
    flags += ["-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2"]
    return Library(root, flags, tmp_path_factory.mktemp("theirs"))
