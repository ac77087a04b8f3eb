"""tf.keras: the installed Keras, running on Headrace."""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType

from headrace.alias import replace_tensorflow


def load() -> ModuleType:
    """Imports Keras with the alias in place, since its backend imports `tensorflow`."""
    if "keras" in sys.modules:
        _require_our_backend()
    try:
        replace_tensorflow()
    except RuntimeError:
        raise ImportError(
            "tf.keras cannot run on Headrace here, because real TensorFlow is already imported "
            "and Keras would use that. Start the program with `headrace run`, or call "
            "headrace.replace_tensorflow() before importing TensorFlow or Keras."
        ) from None
    import_module("tensorflow")
    try:
        keras = import_module("keras._tf_keras.keras")
    except ModuleNotFoundError as error:
        if error.name not in ("keras", "keras._tf_keras"):
            raise
        raise ImportError("tf.keras needs Keras 3: pip install 'headrace[keras]'") from None
    _require_our_backend()
    return keras


def _require_our_backend() -> None:
    if (backend := sys.modules["keras"].backend.backend()) != "tensorflow":
        raise ImportError(
            f"tf.keras needs Keras' tensorflow backend, but Keras is loaded with {backend!r}. "
            "Set KERAS_BACKEND=tensorflow before Keras is imported."
        )
