"""An op written in Python and a filesystem written in C, both used from C."""

from pathlib import Path

CUBE = """
import headrace as tf

tf.define_op(
    "Cube(x: T) -> y: T",
    lambda x: x**3,
    shape=lambda x: x,
    gradient=lambda grad, y, x: grad * 3 * x * x,
)
"""


def test_extensions(library, tmp_path):
    (ops := tmp_path / "cube.py").write_text(CUBE)
    source = Path(__file__).parents[1] / "io/posix_plugin.c"
    library.run("extensions.c", ops, library.compile(source, "-shared", "-fPIC"))
