"""tf.autograph: the conversion of Python's control flow, which tf.function applies by itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.api.autograph import experimental
from headrace.tracing.autograph.conversion import Options, Verbosity, convert, converted_source

__all__ = ["experimental", "set_verbosity", "to_code", "to_graph", "trace"]


def to_graph(
    entity: Any, recursive: bool = True, experimental_optional_features: Any = None
) -> Callable[..., Any]:
    """A function like `entity` whose control flow works on symbolic tensors too.

    With `recursive`, the functions that it calls are converted when it calls them.
    """
    _source(entity)
    return convert(entity, Options.of(experimental_optional_features, recursive))


def to_code(entity: Any, recursive: bool = True, experimental_optional_features: Any = None) -> str:
    """The source of the function that `to_graph` gives. It is the same for all options."""
    Options.of(experimental_optional_features, recursive)
    return _source(entity)


def _source(entity: Any) -> str:
    if (source := converted_source(entity)) is None:
        raise ValueError(f"{entity!r:.80} is not a Python function whose source can be found.")
    return source


def set_verbosity(level: int, alsologtostdout: bool = False) -> None:
    """From level 1, logs which functions are converted; from level 2, their new source too."""
    Verbosity.level, Verbosity.to_stdout = level, alsologtostdout


def trace(*args: Any) -> None:
    """Prints its arguments at once, which inside a tf.function means while it is traced."""
    print(*args)
