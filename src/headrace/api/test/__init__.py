"""tf.test: unit tests of programs that use tensors."""

from __future__ import annotations

import functools
import unittest
from collections.abc import Callable
from typing import Any

from headrace.api.test import experimental
from headrace.api.test._benchmark import Benchmark
from headrace.api.test._case import TestCase
from headrace.derivatives.checker import compute_gradient

__all__ = [
    "Benchmark",
    "TestCase",
    "compute_gradient",
    "disable_with_predicate",
    "experimental",
    "gpu_device_name",
    "is_built_with_cuda",
    "is_built_with_gpu_support",
    "is_built_with_rocm",
    "is_built_with_xla",
    "is_gpu_available",
    "main",
]


def main(argv: list[str] | None = None) -> None:
    """Runs the tests of the main module, and exits."""
    unittest.main(argv=argv)


def disable_with_predicate(pred: Callable[[], Any], skip_message: str) -> Callable[..., Any]:
    """Decorates a test that is skipped if `pred()` is true when its turn comes."""

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def unless_disabled(*args: Any, **kwargs: Any) -> Any:
            if pred():
                raise unittest.SkipTest(skip_message)
            return test(*args, **kwargs)

        return unless_disabled

    return decorate


def gpu_device_name() -> str:
    """The name of a GPU that ops can run on. It is empty, since they all run on the CPU."""
    return ""


def is_gpu_available(cuda_only: bool = False, min_cuda_compute_capability: Any = None) -> bool:
    """Whether ops can run on a GPU."""
    return bool(gpu_device_name())


def is_built_with_gpu_support() -> bool:
    """Whether this installation can use CUDA or ROCm."""
    return is_built_with_cuda() or is_built_with_rocm()


def is_built_with_cuda() -> bool:
    """False: there is no CUDA device."""
    return False


def is_built_with_rocm() -> bool:
    """False: there is no ROCm device."""
    return False


def is_built_with_xla() -> bool:
    """False: `jit_compile` uses Headrace's own compiler."""
    return False
