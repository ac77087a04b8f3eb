"""What holds for every public name that Headrace shares with TensorFlow."""

import inspect
from enum import Enum

import numpy as np
import pytest
from public_names import MISSING, paired_names

import headrace


@pytest.fixture(scope="module")
def shared(reference):
    return [pair for pair in paired_names(reference, headrace) if pair[2] is not MISSING]


def test_every_function_and_class_has_a_docstring(shared):
    def is_bare(value):
        is_message = hasattr(value, "DESCRIPTOR")
        is_code = inspect.isfunction(value) or (inspect.isclass(value) and not is_message)
        return is_code and not value.__doc__

    assert [path for path, _, ours in shared if is_bare(ours)] == []


def described(default):
    """A default, in a form that is equal across the two systems."""
    if type(default) is object:
        return "a sentinel"
    if isinstance(default, Enum):
        return default.name
    if isinstance(default, list | tuple | np.ndarray):
        return list(default)
    if type(default).__name__ == "DType":
        return repr(default)
    return getattr(default, "__name__", default)


def parameters(function):
    """Names and defaults. What the catch-all parameters are called cannot matter to a caller."""
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    found = inspect.signature(function).parameters.values()
    return [(stars.get(p.kind, p.name), described(p.default)) for p in found]


# TensorFlow's defaults here are private objects, or ask for summaries that are not implemented.
OTHER_DEFAULTS = (".ImageSummary", ".MonitoredTrainingSession", ".set_loop_options")
OTHER_DEFAULTS += (".v1.sparse_split", ".v1.sparse.split")


def agree(path, own, expected):
    if own == expected:
        return True
    if path.endswith(OTHER_DEFAULTS):
        return [*dict(own)] == [*dict(expected)]
    if path.startswith("tf.raw_ops."):
        # These take keywords only, so their order cannot matter.
        return dict(own) == dict(expected)
    # Where TensorFlow takes options as **kwargs, we may name them.
    named = [parameter for parameter in expected if parameter[0] != "**"]
    return named != expected and own[: len(named)] == named


def test_every_function_has_tensorflows_parameters(shared):
    functions = (pair for pair in shared if inspect.isfunction(pair[1]))
    found = {path: (parameters(ours), parameters(theirs)) for path, theirs, ours in functions}
    assert {path: pair for path, pair in found.items() if not agree(path, *pair)} == {}
