"""Makes `import tensorflow` give Headrace.

This folder goes on the path, for the package in it, so any other name here would hide a real one.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))


def pass_to_children() -> None:
    """Makes the Python processes started from now on find the alias before real TensorFlow."""
    others = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([FOLDER, *others]))


def replace_tensorflow() -> None:
    """Makes every later `import tensorflow`, here and in child processes, give Headrace."""
    loaded = sys.modules.get("tensorflow")
    if loaded is not None and loaded is not sys.modules["headrace"]:
        raise RuntimeError(
            "TensorFlow is already imported, and its objects cannot mix with Headrace's. "
            "Call replace_tensorflow() first, in a fresh process."
        )
    if sys.path[:1] != [FOLDER]:
        sys.path.insert(0, FOLDER)
    pass_to_children()


class KerasFallback:
    """The last finder asked: where Keras finds no TensorFlow installed, it gets Headrace."""

    def install(self) -> None:
        sys.meta_path.append(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "tensorflow" or "keras" not in sys.modules:
            return None
        replace_tensorflow()
        return PathFinder.find_spec(name, [FOLDER])
