"""Splits a graph into a forward pass that saves some values, and backward passes that use them.

The graph is copied under a tape. A backward pass is first drafted as a graph that simply captures
the forward tensors it uses. The draft for all outputs and all tracked inputs shows what gradients
can need, and of that, what cannot cheaply be had again becomes extra outputs of the forward graph.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.core import dtypes, nest
from headrace.core.conversion import constant
from headrace.core.errors import InternalError
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor
from headrace.derivatives import sums
from headrace.derivatives.rerun import Copy, rerun
from headrace.derivatives.sums import Gradient
from headrace.derivatives.tape import Backward, Grads, Tape
from headrace.graph.func_graph import FuncGraph, trace
from headrace.graph.operation import Operation, SymbolicTensor
from headrace.ops.broadcasting import ElementwiseOp

# Besides elementwise ops, these cost no more to compute again than their results would to store.
_CHEAP = frozenset(
    """BroadcastTo Cast ConcatV2 EnsureShape ExpandDims Fill GatherV2 Identity IdentityN OnesLike
    Pack Reshape Slice Split SplitV Squeeze StopGradient StridedSlice TensorListGetItem Transpose
    Unpack ZerosLike""".split()  # noqa: SIM905
)
_MEASURES = frozenset({"Shape", "TensorListLength"})


def is_cheap(operation: Operation) -> bool:
    if operation.type in _CHEAP or isinstance(operation.definition, ElementwiseOp):
        return True
    return not operation.called and all(x.dtype in dtypes.INDEX for x in operation.inputs)


@dataclass(frozen=True)
class Request:
    """Which backward pass is meant, by positions among the forward graph's outputs and inputs.

    seeded: the outputs that have a gradient.
    wanted: the inputs whose gradient is asked for.
    continued: those of them whose gradient is to be added to an earlier total.
    complete: every result must be a dense tensor, even if of zeros.
    """

    seeded: tuple[int, ...]
    wanted: tuple[int, ...]
    continued: tuple[int, ...] = ()
    complete: bool = False
    in_loop: bool = False


def positions(flags: Iterable[Any]) -> tuple[int, ...]:
    """Where the items are neither None nor False."""
    return tuple(i for i, flag in enumerate(flags) if flag is not None and flag is not False)


def present(grads: Grads) -> list[Tensor]:
    return [grad for grad in grads if grad is not None]


class Split:
    """`forward` gives the original graph's outputs, and after `save` the saved values too."""

    def __init__(self, graph: FuncGraph, tracked: Sequence[int]) -> None:
        self.name, self.tracked = graph.name, tuple(tracked)
        self.shown = len(graph.outputs)
        self._tape = Tape()
        self._drafts: dict[Request, FuncGraph] = {}
        # The ids of the forward tensors that a backward pass has or can compute again.
        self._free: set[int] = set()
        # By a measuring op's name and the id of its input, the saved value that answers it.
        self._measured: dict[tuple[str, int], SymbolicTensor] = {}

        def record(*inputs: Tensor) -> list[Tensor]:
            for position in tracked:
                self._tape.watch(inputs[position])
            with self._tape.resumed():
                return rerun(graph, inputs)

        self.forward = trace(f"forward_{graph.name}", record, [x.spec for x in graph.inputs])

    @property
    def saved(self) -> list[SymbolicTensor]:
        return self.forward.outputs[self.shown :]

    def reached(self) -> tuple[int, ...]:
        """The outputs that depend on a tracked input."""
        return positions(map(self._tape.tracks, self.forward.outputs))

    def save(
        self,
        request: Request,
        given: Iterable[Tensor],
        cheap: Callable[[Operation], bool] = is_cheap,
        also_measured: Iterable[SymbolicTensor] = (),
    ) -> None:
        """Adds the outputs that this request needs, and so any narrower one.

        given: forward tensors that the backward pass will have without their being saved.
        cheap: whether a pure op may be run again, once its inputs are to hand.
        also_measured: tensors whose shape a narrower request may need.
        """
        draft = self._draft(request, surveying=True)
        fixed = {id(tensor) for tensor in given}
        saved, free = self._choose(_forward_values(draft), fixed, cheap)
        plan = _Plan(self.forward, draft, fixed | {id(tensor) for tensor in saved}, free)
        unsized = (x for x in also_measured if not x.shape.is_fully_defined())
        measures = {("Shape", id(x)): x for x in unsized if id(x) not in free}
        measures |= {(op.type, id(x)): x for op, x in plan.measures}
        with self.forward.as_default():
            self._measured = {key: _measure(key[0], x) for key, x in measures.items()}
        self._free = free
        saved = [tensor for tensor in saved if id(tensor) in plan.needed]
        self.forward.outputs += [*saved, *plan.lacking, *self._measured.values()]

    def _choose(
        self, used: set[int], fixed: set[int], cheap: Callable[[Operation], bool]
    ) -> tuple[list[SymbolicTensor], set[int]]:
        """What to save, and the ids of all that can then be had. Earlier tensors are preferred."""
        saved, free, fixed = [], set(fixed), set(fixed)
        for operation in self.forward.operations:
            inputs = [id(tensor) for tensor in operation.inputs]
            outputs = [id(tensor) for tensor in operation.outputs]
            if operation.type == "Placeholder":
                # A loop's counter is worth saving for the sake of whatever follows from it.
                (slot,) = operation.outputs
                if slot.dtype in dtypes.INDEX and slot.shape.rank == 0:
                    free.add(id(slot))
            elif operation.type in _MEASURES:
                free.update(outputs)
            elif not operation.stateful and free.issuperset(inputs):
                if fixed.issuperset(inputs) and not operation.called:
                    fixed.update(outputs)
                    free.update(outputs)
                elif cheap(operation):
                    free.update(outputs)
            for tensor in operation.outputs:
                if _is_constant(tensor):
                    free.add(id(tensor))
                elif id(tensor) in used and id(tensor) not in free:
                    free.add(id(tensor))
                    saved.append(tensor)
        return saved, free

    def _draft(self, request: Request, surveying: bool) -> FuncGraph:
        if request in self._drafts:
            return self._drafts[request]
        if not set(request.wanted) <= set(self.tracked):
            raise NotImplementedError(
                f"The gradient of {self.name} is being differentiated by a tape or "
                "accumulator that began after the tape that gave it. Enter them in the other order."
            )
        inputs = self.forward.inputs
        seeded = [self.forward.outputs[position] for position in request.seeded]
        seeded += [inputs[position] for position in request.continued]
        sources = [inputs[position] for position in request.wanted]
        backward = Backward(self._tape, sources, surveying, request.in_loop)

        def differentiate(*grads: Tensor) -> list[Gradient | None]:
            for tensor, grad in zip(seeded, grads, strict=True):
                backward.add(tensor, grad)
            found = backward.run()
            if not request.complete:
                return found
            return [sums.or_zeros(grad, x) for grad, x in zip(found, sources, strict=True)]

        specs = [sums.gradient_spec(tensor) for tensor in seeded]
        draft = trace(f"backward_{self.name}", differentiate, specs)
        if not backward.skipped:
            self._drafts[request] = draft
        return draft

    def backward(
        self,
        request: Request,
        grads: Sequence[Tensor],
        given: Iterable[tuple[Tensor, Tensor]],
        saved: Sequence[Tensor],
        surveying: bool,
    ) -> list[Gradient | None]:
        """Adds a backward pass to the current graph, and returns the wanted gradients.

        grads: one for each seeded output, and then each total that is continued.
        given: the tensors that `save` was promised, each with its value here.
        saved: the values of the saved outputs.
        """
        draft = self._draft(request, surveying)
        pairs = [*given, *zip(self.saved, saved, strict=True)]
        copy = Copy([*pairs, *zip(draft.arguments, grads, strict=True)])
        plan = _Plan(self.forward, draft, {id(old) for old, _ in pairs}, self._free)
        unmeasured = [x for op, x in plan.measures if (op.type, id(x)) not in self._measured]
        if missing := [*plan.lacking, *unmeasured]:
            raise InternalError(f"A gradient needs {missing[0]!r}, which was not saved for it.")
        for tensor in plan.constants:
            copy[tensor] = constant(np.asarray(tensor.spec.value), tensor.dtype)
        for operation, x in plan.measures:
            answer = copy[self._measured[operation.type, id(x)]]
            copy[operation.outputs[0]] = _recall(operation, answer)
        copy.run(plan.again)
        for outer, slot in draft.captures:
            copy[slot] = copy[outer]
        copy.run(plan.draft_operations)
        results = draft.pack_outputs(copy[tensor] for tensor in draft.outputs)
        return list(nest.flatten(results))


class _Plan:
    """How to get a draft's outputs when only some of the forward tensors are at hand."""

    def __init__(
        self, forward: FuncGraph, draft: FuncGraph, at_hand: set[int], free: set[int]
    ) -> None:
        self.constants: list[SymbolicTensor] = []
        self.lacking: list[SymbolicTensor] = []
        # Measuring ops whose input cannot be had, each with that input.
        self.measures: list[tuple[Operation, SymbolicTensor]] = []
        self._forward, self._at_hand, self._free = forward, at_hand, free
        self._outer = {id(slot): outer for outer, slot in draft.captures}
        self.needed = {id(self._origin(tensor)) for tensor in draft.outputs}
        self.draft_operations = [op for op in draft.needed_operations() if self._must_run(op)]
        self.again = [op for op in reversed(forward.operations) if self._must_run_again(op)][::-1]

    def _origin(self, tensor: Tensor) -> Any:
        return self._outer.get(id(tensor), tensor)

    def _must_run(self, operation: Operation) -> bool:
        inputs = [self._origin(tensor) for tensor in operation.inputs]
        if operation.type in _MEASURES and getattr(inputs[0], "graph", None) is self._forward:
            if _is_constant(operation.outputs[0]):
                self.constants += operation.outputs
                return False
            if id(inputs[0]) not in self._free:
                self.measures.append((operation, inputs[0]))
                return False
        self.needed.update(map(id, inputs))
        return True

    def _must_run_again(self, operation: Operation) -> bool:
        needed = [y for y in operation.outputs if id(y) in self.needed]
        needed = [y for y in needed if id(y) not in self._at_hand]
        if all(map(_is_constant, needed)):
            self.constants += needed
            return False
        if operation.stateful or operation.type == "Placeholder":
            self.lacking += needed
            return False
        return self._must_run(operation)


def _is_constant(tensor: Tensor) -> bool:
    return tensor.spec.constant is not None and not sums.differentiable(tensor)


def _forward_values(draft: FuncGraph) -> set[int]:
    """The ids of the captured tensors of which a draft uses more than the shape or length."""
    users = (op for op in draft.needed_operations() if op.type not in _MEASURES)
    used = {id(x) for op in users for x in op.inputs} | set(map(id, draft.outputs))
    return {id(outer) for outer, slot in draft.captures if id(slot) in used}


def _measure(op_name: str, x: Tensor) -> SymbolicTensor:
    """A small tensor from which `_recall` gets the measure.

    A shape is kept as the shape of a tensor with no elements. As a value it would be data, and the
    compiler could not tell the shapes of the backward pass from those of the inputs.
    """
    measure = OPS[op_name](x)
    if op_name != "Shape":
        return measure
    return OPS["Fill"](OPS["ConcatV2"]([[0], measure], 0), 0.0)


def _recall(operation: Operation, saved: Tensor) -> Tensor:
    if operation.type != "Shape":
        return saved
    return OPS["Shape"](saved, **operation.attrs)[1:]
