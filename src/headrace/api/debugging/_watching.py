"""Switches that watch every op that the calling thread runs."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.core import dtypes
from headrace.core.op import Call, dispatch
from headrace.core.state import Interceptor, remove, state, using_stack
from headrace.core.tensor import Tensor
from headrace.devices import placement
from headrace.graph.control_ops import CONTROL_OPS, drive
from headrace.graph.func_graph import FuncGraph
from headrace.graph.interpreter import replay
from headrace.ops import movement, reporting


class _NumericsChecker(Interceptor):
    """Runs graphs op by op, so that the first op to go wrong is the one reported."""

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        if call.op in CONTROL_OPS:
            # A tape tells tensors apart by identity, so no output may be an input.
            return tuple(map(movement.identity, drive(call, self._run)))
        outputs = dispatch(call)
        for output in outputs:
            if output.dtype in dtypes.FLOATS and call.op.name != "Const":
                reporting.check_numerics(output, message=f"In the result of {call.op.name}")
        return outputs

    def _run(self, graph: FuncGraph, inputs: Sequence[Tensor]) -> list[Tensor]:
        with using_stack(*state.stack, self):
            return replay(graph, inputs)


_CHECKER = _NumericsChecker()


def enable_check_numerics(stack_height_limit: int = 30, path_length_limit: int = 50) -> None:
    """From now on, an op that gives NaN or infinity raises InvalidArgumentError.

    The error has an ordinary traceback, and names the one line that traced the op if it is in a
    graph, so there is nothing for the two limits to shorten.
    """
    remove(_CHECKER)
    state.stack = (_CHECKER, *state.stack)


def disable_check_numerics() -> None:
    """Undoes `enable_check_numerics`."""
    remove(_CHECKER)


def set_log_device_placement(enabled: bool) -> None:
    """Whether to write to stderr where each op runs."""
    placement.Placer.logs = bool(enabled)
    placement.refresh()


def get_log_device_placement() -> bool:
    """Whether `set_log_device_placement` is on."""
    return placement.Placer.logs


def disable_traceback_filtering() -> None:
    """Leaves tracebacks whole, as they always are."""


def is_traceback_filtering_enabled() -> bool:
    """False: no frames are ever hidden."""
    return False
