"""Each programs/test_* checks itself, and passes on TensorFlow's library too.

What only Headrace does is inside `#ifdef HEADRACE`, or in a file named only_*.
"""

from pathlib import Path

import pytest


def programs(pattern):
    return sorted(path.name for path in Path(__file__).with_name("programs").glob(pattern))


@pytest.mark.parametrize("name", programs("test_*") + programs("only_*"))
def test_program_passes(library, name):
    library.run(name)


@pytest.mark.parametrize("name", programs("test_*"))
def test_program_passes_on_tensorflow(reference_library, name):
    reference_library.run(name)


def test_the_example_of_a_tape(library):
    assert library.run(Path(__file__).parents[2] / "examples/descend.c") == "1.4142\n"
