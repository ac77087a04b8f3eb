"""Memory stays flat. `make cycles` runs this with a million cycles."""

import os

import pytest

CYCLES = int(os.environ.get("HEADRACE_CYCLES", "20000"))


@pytest.mark.parametrize("program", ["cycles.c", "eager_cycles.c"])
def test_cycles_leave_memory_flat(library, program):
    early, late = map(int, library.run(program, str(CYCLES)).split())
    assert late - early < 2048, f"grew from {early} KB to {late} KB"
