"""tf.GradientTape, and the kinds of value that its gradients come as."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from headrace.composites.indexed_slices import IndexedSlices, IndexedSlicesSpec
from headrace.core import nest
from headrace.core.conversion import convert
from headrace.core.tensor import Tensor
from headrace.core.type_spec import CompositeTensor
from headrace.derivatives import replay
from headrace.derivatives.arguments import (
    UnconnectedGradients,
    arranged_like,
    is_variable,
    seeds_for,
    tensors_of,
)
from headrace.derivatives.tape import Tape, without

__all__ = ["GradientTape", "IndexedSlices", "IndexedSlicesSpec", "UnconnectedGradients"]


class GradientTape:
    """Records the ops in a `with` block, so that gradients can be taken through them.

    It follows the tensors given to `watch` and, unless `watch_accessed_variables` is False, every
    trainable variable. It serves for one gradient or Jacobian, or for many if it is `persistent`.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._watch_accessed_variables = persistent, watch_accessed_variables
        self._tape: Tape | None = None
        self._recording = False
        self._variables: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if self._recording:
            raise ValueError("This tape is recording already, so it cannot be entered again.")
        self._opened().start()
        self._recording = True
        return self

    def __exit__(self, *_: object) -> None:
        if self._recording and self._tape is not None:
            self._tape.stop()
        self._recording = False

    def watch(self, tensor: Any) -> None:
        """Follows a tensor or variable, or a nest of them, from now on."""
        tape = self._opened()
        for leaf in nest.flatten(tensor):
            if isinstance(leaf, Tensor):
                tape.watch(leaf)
            elif is_variable(leaf):
                tape.watch_variable(leaf)
            elif isinstance(leaf, CompositeTensor):
                self.watch(nest.flatten(leaf, expand_composites=True))
            else:
                raise ValueError(f"A tape watches tensors and variables, not {leaf!r:.80}.")

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        """A block whose ops this tape does not see."""
        if self._tape is None:
            raise RuntimeError("This tape cannot stop recording, because it has not begun.")
        if not self._recording:
            raise ValueError("This tape cannot stop recording, because it is not recording.")
        with without(self._tape):
            yield

    def reset(self) -> None:
        """Forgets all that has been recorded and watched, and goes on recording."""
        if not self._recording or self._tape is None:
            raise ValueError("Only a tape that is recording can be reset.")
        self._tape.clear()
        self._tape.variables.clear()

    def watched_variables(self) -> tuple[Any, ...]:
        """The variables that the tape follows, in the order of their creation."""
        variables = self._variables.values()
        return tuple(sorted(variables, key=lambda variable: getattr(variable, "_serial_number", 0)))

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
    ) -> Any:
        """The gradient of the sum of the targets for each source, in the structure of `sources`.

        `output_gradients` weighs the targets' elements. A source that no target depends on gets
        None, or zeros if `unconnected_gradients` is "zero".
        """
        if target is None:
            raise TypeError("A gradient's target must be a tensor or a nest of them, not None.")
        unconnected = UnconnectedGradients(unconnected_gradients)
        seeds, flat = seeds_for(target, output_gradients), tensors_of(sources, "The sources")
        grads = replay.gradients(self._use(), seeds, flat, consume=not self._persistent)
        return arranged_like(sources, grads, unconnected)

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """For each source, the derivative of every element of the target by every one of its own.

        The rows are computed as one batch, or in a loop if `experimental_use_pfor` is False.
        """
        from headrace.derivatives.jacobians import jacobians

        zero = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        flat = tensors_of(sources, "The sources")
        found = jacobians(self._read(target), self._use(), flat, experimental_use_pfor, zero)
        return nest.pack_sequence_as(sources, found)

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Tensor:
        """The Jacobian of each row of the target by the same row of the source.

        The rows must not depend on each other. An unconnected source gives zeros in either mode.
        """
        from headrace.derivatives.jacobians import batch_jacobian

        UnconnectedGradients(unconnected_gradients)
        (flat,) = tensors_of([source], "The source")
        return batch_jacobian(self._read(target), self._use(), flat, experimental_use_pfor)

    def _opened(self) -> Tape:
        if self._tape is None:
            self._tape = Tape(self._watch_accessed_variables)
            self._variables = self._tape.variables
        return self._tape

    def _read(self, target: Any) -> Tensor:
        """The target as a tensor that the tape knows, even if it is a variable."""
        if self._tape is None or self._recording:
            return convert(target)
        with self._tape.resumed():
            return convert(target)

    def _use(self) -> Tape:
        """The recording, which a tape that is not persistent gives up."""
        if (tape := self._tape) is None:
            raise RuntimeError(
                "This tape has no recording: unless it is made with persistent=True, a "
                "GradientTape gives one set of gradients or Jacobians."
            )
        if not self._persistent:
            self.__exit__()
            self._tape = None
        return tape
