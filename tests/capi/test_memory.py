"""Memory stays flat. `make cycles` runs this with a million cycles."""

import os

CYCLES = int(os.environ.get("HEADRACE_CYCLES", "20000"))


def test_cycles_leave_memory_flat(library):
    early, late = map(int, library.run("cycles.c", str(CYCLES)).split())
    assert late - early < 2048, f"grew from {early} KB to {late} KB"
