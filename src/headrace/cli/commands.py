"""The arguments of `headrace show`, `predict` and `capi`, and how their failures are reported."""

from __future__ import annotations

import argparse
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

_EXIT_CODES = "Exit status: 0 on success, 1 if a file or the model fails, 2 for wrong arguments."
_SHOW = "describe a SavedModel, GraphDef or checkpoint"
_PREDICT = "run a SavedModel or GraphDef on inputs from files"
_BUILD = "write libtensorflow, its headers and a pkg-config file, for this Python environment"
_PREDICT_EXAMPLES = f"""\
examples:
  headrace predict model/ images.npy -o scores.npy
  headrace predict model/ ids=ids.npy 'text=["good", "dull"]' --json
  headrace predict model/ batch.npz --signature classify -o results.npz
  echo '{{"x": [[1, 2]]}}' | headrace predict frozen.pb - --fetch softmax

{_EXIT_CODES}"""


class UsageError(Exception):
    """The arguments do not suit the model."""


def add_to(commands: Any) -> None:
    show = commands.add_parser(
        "show",
        help=_SHOW,
        description=f"{_SHOW}: its signatures, its variables and their sizes, and the ops that it "
        "needs and Headrace lacks. Nothing in it is run.",
        epilog=_EXIT_CODES,
    )
    show.add_argument("path", help="a model's folder, a .pb or .pbtxt file, or a checkpoint")
    predict = commands.add_parser(
        "predict",
        help=_PREDICT,
        description=_PREDICT,
        epilog=_PREDICT_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = predict.add_argument
    add("path", metavar="model", help="a SavedModel's folder, or a GraphDef's .pb or .pbtxt file")
    add(
        "inputs",
        nargs="*",
        metavar="input",
        help="a .npy, .npz or .json file, or - for JSON on standard input. NAME=FILE or NAME=JSON "
        "gives one input; a lone array needs no name if the model has only one input",
    )
    add("-o", "--output", metavar="FILE", help="write the results as .npy, .npz or .json")
    add("-s", "--signature", metavar="KEY", help="default: the only one, or serving_default")
    add("--tags", metavar="TAG,...", help="the graph to use, if the model has several")
    add("--fetch", action="append", metavar="NAME", help="a tensor of a GraphDef; may be repeated")
    add("--trusted", action="store_true", help="let the model write files and read anywhere")
    for parser in show, predict:
        parser.add_argument("--json", action="store_true", help="print JSON, in full")
    actions = commands.add_parser("capi", help="build the C library").add_subparsers(required=True)
    build = actions.add_parser("build", help=_BUILD, description=_BUILD)
    build.add_argument("directory", metavar="DIR", type=Path, help="gets lib/ and include/")


def execute(arguments: argparse.Namespace) -> int:
    from headrace.core.errors import OpError

    try:
        import_module(f"headrace.cli.{arguments.command}").run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (UsageError, OpError, OSError, AssertionError, RuntimeError, TypeError, ValueError) as e:
        text = str(e).replace("options=tf.saved_model.LoadOptions(trusted=True)", "--trusted")
        lines = "\n".join(map(plain, text.split("\n")))
        print(f"headrace {arguments.command}: {lines}", file=sys.stderr)
        return 2 if isinstance(e, UsageError) else 1
    return 0


def plain(text: str) -> str:
    """The text with escapes for whatever a terminal would take as a command."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
