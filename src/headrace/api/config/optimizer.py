"""tf.config.optimizer. Every function is optimised and compiled, so these settings are hints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

__all__ = ["get_experimental_options", "get_jit", "set_experimental_options", "set_jit"]

_KNOWN = frozenset(
    """arithmetic_optimization auto_mixed_precision auto_mixed_precision_mkl constant_folding
    auto_mixed_precision_onednn_bfloat16 debug_stripper dependency_optimization
    disable_meta_optimizer disable_model_pruning function_optimization implementation_selector
    layout_optimizer loop_optimization min_graph_nodes pin_to_host_optimization remapping
    scoped_allocator_optimization shape_optimization use_plugin_optimizers""".split()  # noqa: SIM905
)
# On a CPU these change what a function computes, or drop its assertions.
_NOT_HINTS = ("auto_mixed_precision_mkl", "auto_mixed_precision_onednn_bfloat16", "debug_stripper")

_options: dict[str, Any] = {"disable_model_pruning": False, "disable_meta_optimizer": False}
_jit = ""


def get_jit() -> str:
    """What `set_jit` asked for: "autoclustering", or an empty string."""
    return _jit


def set_jit(enabled: bool | str) -> None:
    """Asks for functions to be compiled, which they always are."""
    global _jit
    _jit = "autoclustering" if enabled in (True, "autoclustering") else ""


def get_experimental_options() -> dict[str, Any]:
    """The settings of graph optimisation that have been made."""
    return dict(_options)


def set_experimental_options(options: Mapping[str, Any]) -> None:
    """Records settings of graph optimisation, such as {"constant_folding": False}."""
    for name in filter(options.get, _NOT_HINTS):
        raise NotImplementedError(f"The optimisation {name} is not implemented.")
    _options.update({k: v for k, v in options.items() if k in _KNOWN and v is not None})
