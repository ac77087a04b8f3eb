"""The entry point of the command."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from headrace import alias

_RUN_USAGE = "headrace run [python options] (script.py | -m module | -c code) [arguments]"
_RUN_HELP = "run a Python program with Headrace in place of TensorFlow"


def main(argv: Sequence[str] | None = None) -> NoReturn:
    arguments = list(sys.argv[1:] if argv is None else argv)
    match arguments:
        case ["run", first, *_] if first not in ("-h", "--help"):
            run(arguments[1:])
    _dispatch(arguments)


def run(python_arguments: Sequence[str]) -> NoReturn:
    """Becomes a fresh interpreter, so argv, signals, tracebacks and exit codes are Python's own."""
    alias.pass_to_children()
    command = [sys.executable, *python_arguments]
    if os.name == "nt":
        # Windows has no true exec: the shell would get its prompt back while the program ran.
        import subprocess

        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)


def _dispatch(arguments: Sequence[str]) -> NoReturn:
    """Runs any other command, or prints the help, the version or what is wrong."""
    import argparse
    from importlib import metadata

    import headrace
    from headrace.cli import commands as model_commands

    try:
        release = metadata.version("headrace")
    except metadata.PackageNotFoundError:
        release = "(not installed)"
    version = f"headrace {release}, compatible with TensorFlow {headrace.__version__}"
    parser = argparse.ArgumentParser(prog="headrace", description="TensorFlow 2, compiled by LLVM.")
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True)
    run_parser = commands.add_parser("run", usage=_RUN_USAGE, help=_RUN_HELP, description=_RUN_HELP)
    model_commands.add_to(commands)
    parsed, rest = parser.parse_known_args(arguments)
    # argparse leaves over the positional arguments that follow an option.
    if parsed.command == "predict" and all(text == "-" or text[:1] != "-" for text in rest):
        parsed.inputs += rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if parsed.command == "run":
        run_parser.error("name a script, or a module after -m")
    sys.exit(model_commands.execute(parsed))
