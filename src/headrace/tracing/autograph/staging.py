"""An `if` or a loop while it is being traced into graphs."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from headrace.core import dtypes, nest
from headrace.core.conversion import convert, is_tensor_like
from headrace.core.registry import OPS
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.graph.branches import Branch, build_if, scalar_condition
from headrace.graph.carried import Unneeded, here, open_graph
from headrace.graph.loops import LoopVariable, WhileBuilder
from headrace.graph.scopes import name_scope
from headrace.tracing.autograph.iteration import Source
from headrace.tracing.autograph.jumps import CONTINUE, RUNNING
from headrace.tracing.autograph.slots import UNDEFINED, Slot

if TYPE_CHECKING:
    from headrace.tracing.autograph.frame import Frame

UNNEEDED = Unneeded()


def is_staged(value: Any) -> bool:
    """Whether control flow that depends on this value belongs in the graph."""
    return type(value) is not bool and is_tensor_like(value) and not executing_eagerly()


def as_condition(value: Any, statement: str) -> Tensor:
    tensor = scalar_condition(value, f"The condition of `{statement}`")
    if tensor.dtype is not dtypes.bool:
        raise ValueError(
            f"The condition of `{statement}` must be a bool tensor, not {tensor.dtype.name}. "
            f"Compare it with something, or write `is not None` to test for None.{here()}"
        )
    return tensor


class Staged:
    """An open construct, which the frame abandons if an exception leaves it."""

    def __init__(self, frame: Frame, number: int, slots: Sequence[Slot]) -> None:
        self.frame, self.number, self.plan = frame, number, frame.plans[number]
        self.slots, self.before = slots, [slot.get() for slot in slots]
        self.graph_scope = ExitStack()

    def restore(self) -> None:
        """Leaves the graph that is open, and puts back the values from before."""
        self.graph_scope.close()
        for slot, value in zip(self.slots, self.before, strict=True):
            slot.set(value)


class StagedIf(Staged):
    """Starts in the true branch."""

    def __init__(
        self,
        frame: Frame,
        number: int,
        pred: Tensor,
        needs: Sequence[frozenset[str]],
        *extra: Slot,
    ) -> None:
        super().__init__(frame, number, [*frame.slots(number), *extra])
        self.pred, self.needs = pred, needs
        self.branches: list[Branch] = []
        self.endings: list[list[Any]] = []
        self.changed: set[int] = set()
        with name_scope("cond") as scope:
            self.scope = scope
        self._open("true")
        if self.plan.is_guard:
            frame.jump = RUNNING

    def _open(self, role: str) -> None:
        self.branches.append(Branch(role, open_graph(self.scope, role), {}))
        self.graph_scope.enter_context(self.branches[-1].graph.as_default())

    def _close(self) -> None:
        needs = self.needs[len(self.endings)]
        if isinstance(jump := self.frame.jump, int):
            needs = self.plan.needs_on_jump.get(jump, needs)
        values = [slot.get() for slot in self.slots]
        for index, slot in enumerate(self.slots):
            if values[index] is not self.before[index]:
                self.changed.add(index)
            if slot.variable is not None and slot.variable not in needs:
                values[index] = UNNEEDED
        self.endings.append(values)
        self.restore()

    def open_else(self) -> None:
        self._close()
        self._open("false")

    def finish(self) -> None:
        if not self.endings:
            self.open_else()
        self._close()
        outputs = []
        for index in sorted(self.changed):
            slot, values = self.slots[index], [ending[index] for ending in self.endings]
            needed = [value for value in values if value is not UNNEEDED]
            if all(value is UNDEFINED for value in needed):
                slot.set(UNDEFINED)
            elif any(value is UNDEFINED for value in needed):
                raise _undefined(slot, in_true_branch=values[0] is UNDEFINED)
            elif slot.holder is self.frame and slot.key == "jump" and values[0] is values[1]:
                slot.set(values[0])
            elif any(value is not self.before[index] for value in needed):
                outputs.append(slot)
                for branch, value in zip(self.branches, values, strict=True):
                    branch.results[slot.text] = value
        results = build_if(self.pred, self.branches, self.scope)
        for slot in outputs:
            slot.set(results[slot.text])


def _undefined(slot: Slot, in_true_branch: bool) -> ValueError:
    return ValueError(
        f"'{slot.text}' must also be set when the condition is {str(in_true_branch).lower()}, "
        f"because the condition is a tensor and it is used later. Give it a value before the `if`, "
        f"or in both branches.{here()}"
    )


@dataclass
class LoopOptions:
    """The arguments of set_loop_options."""

    parallel_iterations: int = 10
    swap_memory: bool = False
    maximum_iterations: Any = None
    shape_invariants: Sequence[tuple[Any, Any]] = ()

    def invariant(self, value: Any) -> Any:
        """What was said of a value, or else of each of its parts."""
        for subject, shape in self.shape_invariants:
            if subject is value:
                return shape
        if not nest.is_nested(value) or not self.shape_invariants:
            return None
        return nest.pack_sequence_as(value, list(map(self.invariant, nest.flatten(value))))


class StagedLoop(Staged):
    def __init__(self, frame: Frame, number: int, source: Source, options: LoopOptions) -> None:
        super().__init__(frame, number, frame.slots(number))
        self.source, self.options = source, options
        self.stops = bool(self.plan.jumps - {CONTINUE})

    def passes(self) -> Iterator[Any]:
        """Yields an item whenever the body should run. In the end, the loop's op has been added."""
        source, limit = self.source, self.options.maximum_iterations
        position = source.start()
        if not (yield from self._trace(position, limit, may_give_up=True)):
            # The first pass differs from the rest, so it goes before the loop.
            self._require_pass(position, "a variable that starts as None")
            if self.stops:
                self.frame.jump = RUNNING
            yield source.item(position)
            self.frame.end_pass(self.plan)
            self.before = [slot.get() for slot in self.slots]
            limit = None if limit is None else limit - 1
            yield from self._trace(source.advance(position), limit, may_give_up=False)

    def _goes_on(self, position: Any, jump: Any) -> Tensor:
        has_item = self.source.has_item(position)
        return has_item & OPS["Equal"](jump, RUNNING) if self.stops else has_item

    def _require_pass(self, position: Any, subject: str) -> None:
        holds = convert(self._goes_on(position, self.frame.jump))
        if not holds.spec.constant:
            OPS["Assert"](holds, [f"This loop must run at least once, to set {subject}."])

    def _is_carried(self, slot: Slot) -> bool:
        if slot.holder is self.frame:
            return self.stops
        return slot.variable is None or slot.variable in self.plan.needs[0]

    def _trace(self, position: Any, limit: Any, may_give_up: bool) -> Generator[Any, None, bool]:
        """Gives up, and returns False, if a variable that is None gets a value in the body."""
        carried = [slot for slot in self.slots if self._is_carried(slot)]
        initial = [UNNEEDED if (value := slot.get()) is UNDEFINED else value for slot in carried]
        builder = self._builder(position, carried, initial, limit)
        inner_position, *entering = builder.values
        self.graph_scope.enter_context(builder.body.as_default())
        for slot, value in zip(carried, entering, strict=True):
            if value is not UNNEEDED:
                slot.set(value)
        if self.stops:
            self.frame.jump = RUNNING
        yield self.source.item(inner_position)
        self.frame.end_pass(self.plan)
        # A variable is undefined here only if every path has jumped to where it is not needed.
        results = [
            entered if (value := slot.get()) is UNDEFINED else value
            for slot, entered in zip(carried, entering, strict=True)
        ]
        next_position = self.source.advance(inner_position)
        changed = [s for s, old in zip(self.slots, self.before, strict=True) if s.get() is not old]
        self.restore()
        if may_give_up and any(map(_gains_value, initial, results)):
            return False
        for slot, value, result in zip(carried, initial, results, strict=True):
            is_read = slot.variable in self.plan.needs[1] or slot.variable is None
            if value is UNNEEDED is not result and is_read and slot.holder is not self.frame:
                self._require_pass(position, f"'{slot.text}'")
        final = builder.finish([next_position, *results])[1:]
        for slot in changed:
            if slot.variable is not None:
                slot.set(UNDEFINED)
        for slot, value in zip(carried, final, strict=True):
            if value is not UNNEEDED:
                slot.set(value)
        return True

    def _builder(
        self, position: Any, carried: Sequence[Slot], initial: Sequence[Any], limit: Any
    ) -> WhileBuilder:
        variables = [LoopVariable("The position", position)]
        for slot, value in zip(carried, initial, strict=True):
            variables.append(LoopVariable(slot.text, value, self.options.invariant(value)))

        def test(position: Any, *values: Any) -> Tensor:
            return self._goes_on(position, values[-1] if self.stops else RUNNING)

        return WhileBuilder(test, variables, None, limit, self.options.parallel_iterations)


def _gains_value(initial: Any, result: Any) -> bool:
    return any(leaf is None for leaf in nest.flatten(initial)) and not any(
        leaf is None for leaf in nest.flatten(result)
    )
