"""Switches that watch every op that the calling thread runs."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.core import dtypes
from headrace.core.op import Call, dispatch
from headrace.core.state import Interceptor, remove, state, using_stack
from headrace.core.tensor import Tensor
from headrace.devices import placement
from headrace.graph.func_graph import FuncGraph
from headrace.graph.interpreter import replay
from headrace.ops import movement, reporting


class _NumericsChecker(Interceptor):
    """Runs graphs op by op, so that the first op to go wrong is the one reported."""

    def intercept(self, call: Call) -> tuple[Tensor, ...]:
        inputs, attrs = call.inputs, call.attrs
        match call.op.name.removeprefix("Stateless").removeprefix("Stateful"):
            case "PartitionedCall":
                return self._run(attrs["f"], inputs)
            case "If":
                return self._run(attrs["then_branch" if inputs[0] else "else_branch"], inputs[1:])
            case "While":
                while self._run(attrs["cond"], inputs)[0]:
                    inputs = self._run(attrs["body"], inputs)
                return self._copies(inputs)
        outputs = dispatch(call)
        for output in outputs:
            if output.dtype in dtypes.FLOATS and call.op.name != "Const":
                reporting.check_numerics(output, message=f"In the result of {call.op.name}")
        return outputs

    def _run(self, graph: FuncGraph, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        with using_stack(*state.stack, self):
            results = replay(graph, inputs)
        return self._copies(results)

    def _copies(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """A tape tells tensors apart by identity, so no output may be an input."""
        return tuple(map(movement.identity, tensors))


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
