"""Families load on demand, so each has to work as the first one imported."""

import subprocess
import sys

PROGRAM = """
import importlib, os, numpy, headrace.core.op, headrace.ops
for family in headrace.ops.FAMILIES:
    if os.fork() == 0:
        importlib.import_module(family)
        os._exit(0)
    assert os.wait()[1] == 0, family
"""


def test_any_family_can_be_imported_first():
    subprocess.run([sys.executable, "-W", "ignore", "-c", PROGRAM], check=True)
