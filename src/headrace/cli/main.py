"""The entry point of the command."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from headrace import alias

_RUN_USAGE = "headrace run [python options] (script.py | -m module | -c code) [arguments]"
_RUN_HELP = "run a Python program with Headrace in place of TensorFlow"
_PROFILE_HELP = "run a program, and show the time of each kernel and op with its source line"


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
    _add_profile(commands)
    model_commands.add_to(commands)
    parsed, rest = parser.parse_known_args(arguments)
    # argparse leaves over the positional arguments that follow an option.
    if parsed.command == "predict" and all(text == "-" or text[:1] != "-" for text in rest):
        parsed.inputs += rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if parsed.command == "run":
        run_parser.error("name a script, or a module after -m")
    if parsed.command == "profile":
        from headrace.cli import profile

        if not parsed.module and not os.path.exists(parsed.program):
            parser.error(f"there is no script {parsed.program!r}")
        if not os.path.isdir(os.path.dirname(parsed.output or "") or "."):
            parser.error(f"there is no folder for {parsed.output!r}")
        parsed.output = parsed.output and os.path.abspath(parsed.output)
        profile.run(parsed)
        sys.exit()
    sys.exit(model_commands.execute(parsed))


def _add_profile(commands: Any) -> None:
    import argparse

    add = commands.add_parser("profile", help=_PROFILE_HELP, description=_PROFILE_HELP).add_argument
    add("-o", "--output", metavar="FILE", help="also write a trace for Perfetto, as .json.gz")
    add("--top", type=int, default=20, metavar="N", help="rows of the table (default: 20)")
    add("-m", dest="module", action="store_true", help="the program is a module")
    add("program", help="a script or, with -m, a module")
    add("arguments", nargs=argparse.REMAINDER, help="the program's own")
