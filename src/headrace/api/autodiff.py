"""tf.autodiff: differentiation in forward and in reverse mode."""

from __future__ import annotations

from typing import Any, Self

from headrace.api.top.gradient_tape import GradientTape
from headrace.core import nest
from headrace.core.conversion import convert
from headrace.derivatives import sums
from headrace.derivatives.arguments import UnconnectedGradients, arranged_like, tensors_of
from headrace.derivatives.forward import Accumulator, defined

__all__ = ["ForwardAccumulator", "GradientTape"]


class ForwardAccumulator:
    """Within a `with` block, computes how each result moves as the primals move along tangents.

    `primals` is a tensor, a variable or a nest of them, and `tangents` has the same layout.
    """

    def __init__(self, primals: Any, tangents: Any) -> None:
        nest.assert_same_structure(primals, tangents, check_types=False)
        self._primals = tensors_of(primals, "The primals")
        if len(set(map(id, self._primals))) < len(self._primals):
            raise ValueError("A tensor is among the primals twice. Give it one summed tangent.")
        self._accumulator, self._recording = Accumulator(), False
        for primal, tangent in zip(self._primals, nest.flatten(tangents), strict=True):
            spec = sums.gradient_spec(primal)
            tangent = convert(tangent, spec.dtype)
            if not spec.shape.is_compatible_with(tangent.shape):
                raise ValueError(
                    f"A primal of shape {spec.shape} cannot have a tangent of {tangent.shape}."
                )
            self._accumulator[primal] = tangent

    def __enter__(self) -> Self:
        if self._recording:
            raise ValueError("This accumulator is at work already, so it cannot be entered again.")
        self._accumulator.start()
        self._recording = True
        return self

    def __exit__(self, *_: object) -> None:
        self._accumulator.stop()
        self._recording = False

    def jvp(self, primals: Any, unconnected_gradients: Any = UnconnectedGradients.NONE) -> Any:
        """The tangent of each of these tensors, which were computed within the block.

        One that does not depend on the primals gets None, or zeros if so asked.
        """
        tangents = [defined(self._accumulator[x]) for x in tensors_of(primals, "jvp's arguments")]
        return arranged_like(primals, tangents, unconnected_gradients)
