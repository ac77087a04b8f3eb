"""Walks the public names of `tensorflow` or `headrace`."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

MISSING = object()

# Keras, which is a package of its own, and the namespaces that only repeat others.
_ELSEWHERE = {
    *(
        f"tf.{name}"
        for name in ("compat.v2", "initializers", "keras", "losses", "metrics", "optimizers")
    ),
    *(f"tf.compat.v1.{name}" for name in ("compat", "keras", "layers", "nn.rnn_cell", "raw_ops")),
}


def paired_names(theirs: ModuleType, ours: Any, path: str = "tf") -> Iterator[tuple[str, Any, Any]]:
    """Each of TensorFlow's names other than namespaces, its value, and ours or else MISSING."""
    for name in dir(theirs):
        full = f"{path}.{name}"
        if name.startswith("_") or full in _ELSEWHERE:
            continue
        value = getattr(theirs, name)
        if not isinstance(value, ModuleType):
            yield full, value, getattr(ours, name, MISSING)
        elif value.__name__.startswith("tensorflow._api."):
            yield from paired_names(value, getattr(ours, name, MISSING), full)
