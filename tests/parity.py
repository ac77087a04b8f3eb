"""Runs one function on Headrace and on real TensorFlow, and compares all that it gives.

def test_relu():
    assert_same(lambda tf: tf.nn.relu([-1.0, 2.0]))
    assert_same_error(lambda tf: tf.nn.relu("text"))
"""

import os
from collections.abc import Callable, Mapping
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import pytest

import headrace

Program = Callable[[Any], Any]

# Real TensorFlow always has this many, and Headrace under the `logical_cpus` fixture.
LOGICAL_CPUS = 4

# Relative and absolute. Everything else must be equal.
TOLERANCES = {
    "bfloat16": 4e-2,
    "float16": 5e-3,
    "float32": 1e-5,
    "complex64": 1e-5,
    "float64": 1e-10,
    "complex128": 1e-10,
}


def tensorflow() -> ModuleType:
    """Real TensorFlow. Skips the calling test where it is not installed."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # oneDNN's kernels are used on some processors only, and treat NaN and bad input differently.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    module = pytest.importorskip("tensorflow")
    assert module.Tensor.__module__.startswith("tensorflow."), "The alias hides real TensorFlow."
    _divide_cpu(module)
    # In TensorFlow, an earlier test's set_log_device_placement(False) has turned this off too.
    module.config.set_soft_device_placement(True)
    return module


@cache
def _divide_cpu(tf: ModuleType) -> None:
    """TensorFlow allows this only before its first op, so all tests get the same devices."""
    settings = [tf.config.LogicalDeviceConfiguration()] * LOGICAL_CPUS
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], settings)


def assert_close(actual: Any, expected: Any, tolerance: float | None = None) -> None:
    """Checks the dtype, shape and elements of two arrays or eager tensors."""
    actual, expected = as_array(actual), as_array(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.name not in TOLERANCES:
        np.testing.assert_array_equal(actual, expected)
        return
    if tolerance is None:
        tolerance = TOLERANCES[expected.dtype.name]
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    halves, actual, expected = expected.itemsize == 2, actual.astype(wide), expected.astype(wide)
    # TensorFlow adds in half precision, so its error follows the terms rather than their sum.
    scale = np.abs(expected).max(initial=1, where=np.isfinite(expected)) if halves else 1
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * scale)


def as_array(value: Any) -> np.ndarray:
    value = value.numpy() if hasattr(value, "numpy") else value
    return np.array(value, object) if isinstance(value, bytes) else np.asarray(value)


def assert_same(program: Program, tolerance: float | None = None) -> None:
    """Checks that `program(tf)` returns the same with either `tf`, or raises the same type.

    It may return tensors, variables, arrays, shapes, dtypes and plain values, nested at will.
    """
    reference = tensorflow()
    try:
        expected = program(reference)
    except (AssertionError, NameError):
        raise
    except Exception as error:
        assert_raises_like(error, lambda: program(headrace))
    else:
        _compare(program(headrace), expected, tolerance)


def assert_same_result(program: Program, tolerance: float | None = None) -> None:
    """Like `assert_same`, for a program that must not raise."""
    _compare(program(headrace), program(tensorflow()), tolerance)


def assert_same_error(program: Program) -> None:
    """Checks that `program(tf)` raises, and the same type with either `tf`."""
    reference = tensorflow()
    with pytest.raises(Exception) as caught:
        program(reference)
    assert_raises_like(caught.value, lambda: program(headrace))


def assert_raises_like(expected: BaseException, action: Callable[[], Any]) -> None:
    """Checks that the action raises Headrace's counterpart of one of TensorFlow's exceptions."""
    name = type(expected).__name__
    try:
        action()
    except Exception as error:
        if name not in (kind.__name__ for kind in type(error).__mro__):
            raise AssertionError(f"TensorFlow raises {name} instead: {expected}") from error
    else:
        raise AssertionError(f"Nothing was raised, but TensorFlow raises {name}: {expected}")


def _compare(actual: Any, expected: Any, tolerance: float | None) -> None:
    kind = type(expected).__name__
    if isinstance(expected, Mapping):
        assert actual.keys() == expected.keys()
        for key in expected:
            _compare(actual[key], expected[key], tolerance)
    elif isinstance(expected, list | tuple):
        assert isinstance(actual, list if isinstance(expected, list) else tuple)
        assert len(actual) == len(expected)
        for ours, theirs in zip(actual, expected, strict=True):
            _compare(ours, theirs, tolerance)
    elif kind in ("IndexedSlices", "SparseTensor"):
        assert type(actual).__name__ == kind
        for part in ("values", "indices", "dense_shape"):
            _compare(getattr(actual, part), getattr(expected, part), tolerance)
    elif kind == "RaggedTensor":
        assert type(actual).__name__ == kind
        for part in ("shape", "nested_row_splits", "flat_values"):
            _compare(getattr(actual, part), getattr(expected, part), tolerance)
    elif kind in ("DType", "TensorShape", "TensorSpec"):
        assert repr(actual) == repr(expected)
    elif kind == "SymbolicTensor":
        assert type(actual).__name__ == kind
        _compare((actual.dtype, actual.shape), (expected.dtype, expected.shape), tolerance)
    elif hasattr(expected, "numpy") or isinstance(expected, np.ndarray | np.generic | float):
        assert hasattr(actual, "numpy") == hasattr(expected, "numpy"), (actual, expected)
        assert_close(actual, expected, tolerance)
    else:
        assert actual == expected
