"""`headrace profile`: runs a program as `headrace run` does, and says where its time went."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
from pathlib import Path

from rich.console import Console

from headrace import alias
from headrace.devices import profiler, reports


def run(arguments: argparse.Namespace) -> None:
    """The program's exceptions and exit status are left to Python, after the report."""
    alias.replace_tensorflow()
    program = arguments.program
    sys.argv = [program, *arguments.arguments]
    sys.path.insert(1, os.path.dirname(os.path.abspath(program)) if not arguments.module else "")
    profiler.start()
    try:
        if arguments.module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(program, run_name="__main__")
    finally:
        profile = profiler.stop()
        reports.show(profile, Console(stderr=True), arguments.top)
        if arguments.output:
            Path(arguments.output).write_bytes(reports.trace(profile))
