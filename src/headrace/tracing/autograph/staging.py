"""An `if` or a loop while it is being traced into graphs."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from numbers import Number
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from headrace.core import dtypes, nest
from headrace.core.conversion import is_tensor_like
from headrace.core.registry import OPS
from headrace.core.shapes import TensorShape
from headrace.core.tensor import Tensor, executing_eagerly
from headrace.core.type_spec import CompositeTensor
from headrace.core.variable import Variable
from headrace.graph.branches import Branch, build_if, cond, scalar_condition
from headrace.graph.carried import Unneeded, here, open_graph
from headrace.graph.loops import LoopVariable, WhileBuilder
from headrace.graph.scopes import name_scope
from headrace.tracing.autograph.iteration import Source
from headrace.tracing.autograph.jumps import CONTINUE, RUNNING
from headrace.tracing.autograph.plans import Names
from headrace.tracing.autograph.slots import UNDEFINED, Slot

if TYPE_CHECKING:
    from headrace.tracing.autograph.frame import Frame

UNNEEDED = Unneeded()
_JUMP = "The jump"
_CARRIED = TensorShape | CompositeTensor | Number | str | bytes | np.ndarray | np.generic | None


class Jump(NamedTuple):
    """The jump that is under way: the kinds that it may be and, if several, a tensor of which."""

    possible: frozenset[int]
    kind: Any

    @staticmethod
    def among(possible: Iterable[int], kind: Any = None) -> Jump:
        kinds = frozenset(possible)
        return Jump(kinds, kind if len(kinds) > 1 else min(kinds))

    def is_absent(self) -> Any:
        if len(self.possible) == 1 or RUNNING not in self.possible:
            return RUNNING in self.possible
        return OPS["Equal"](self.kind, RUNNING)

    def landed(self, kind: int) -> Jump:
        """What remains where jumps of this kind arrive."""
        if kind not in self.possible:
            return self
        if not (others := self.possible - {kind, RUNNING}):
            return NO_JUMP
        cleared = OPS["SelectV2"](OPS["Equal"](self.kind, kind), RUNNING, self.kind)
        return Jump(others | {RUNNING}, cleared)


NO_JUMP = Jump.among([RUNNING])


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

    def __init__(self, frame: Frame, number: int, *extra: Slot) -> None:
        self.frame, self.number, self.plan = frame, number, frame.plans[number]
        self.slots = [*frame.slots(number), *extra]
        self.graph_scope = ExitStack()
        self.remember()

    def remember(self) -> None:
        self.before = [slot.get() for slot in self.slots]
        self.jump_before = self.frame.jump

    def restore(self) -> None:
        """Leaves the graph that is open, and puts back the values from before."""
        self.graph_scope.close()
        self.frame.jump = self.jump_before
        for slot, value in zip(self.slots, self.before, strict=True):
            slot.set(value)


class StagedIf(Staged):
    """Starts in the true branch. With `needs`, it has no jumps and those variables are live."""

    def __init__(
        self, frame: Frame, number: int, pred: Tensor, *extra: Slot, needs: Names | None = None
    ) -> None:
        super().__init__(frame, number, *extra)
        self.pred, self.needs = pred, needs
        if needs is None and not self.plan.jumps and not self.plan.is_guard:
            self.needs = self.plan.needs[RUNNING]
        self.branches: list[Branch] = []
        self.endings: list[list[Any]] = []
        self.jumps: list[Jump] = []
        self.changed: set[int] = set()
        with name_scope("cond") as scope:
            self.scope = scope
        self._open("true")
        if self.plan.is_guard:
            frame.jump = NO_JUMP

    def _open(self, role: str) -> None:
        self.branches.append(Branch(role, open_graph(self.scope, role), {}))
        self.graph_scope.enter_context(self.branches[-1].graph.as_default())

    def _close(self) -> None:
        jump = self.frame.jump
        needs = self.plan.needed(jump.possible) if self.needs is None else self.needs
        values = [slot.get() for slot in self.slots]
        for index, slot in enumerate(self.slots):
            if values[index] is not self.before[index]:
                self.changed.add(index)
            if slot.variable is not None and slot.variable not in needs:
                values[index] = UNNEEDED
        self.endings.append(values)
        self.jumps.append(jump)
        self.restore()

    def open_else(self) -> None:
        self._close()
        self._open("false")
        if self.plan.is_guard:
            self.frame.jump = Jump.among(
                self.jump_before.possible - {RUNNING}, self.jump_before.kind
            )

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
            elif any(value is not self.before[index] for value in needed):
                outputs.append(slot)
                self._add_result(slot.text, values)
        possible = self.jumps[0].possible | self.jumps[1].possible
        if len(possible) > 1 and self.needs is None:
            self._add_result(_JUMP, [jump.kind for jump in self.jumps])
        results = build_if(self.pred, self.branches, self.scope)
        self.frame.jump = Jump.among(possible, results.get(_JUMP, self.jump_before.kind))
        for slot in outputs:
            slot.set(results[slot.text])

    def _add_result(self, what: str, values: Sequence[Any]) -> None:
        for branch, value in zip(self.branches, values, strict=True):
            branch.results[what] = value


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
        super().__init__(frame, number)
        self.source, self.options = source, options
        self.stops = bool(self.plan.jumps - {CONTINUE})
        live = self.plan.needed(self.plan.jumps | {CONTINUE})
        self.live = [slot for slot in self.slots if slot.variable in (None, *live)]

    def passes(self) -> Iterator[Any]:
        """Yields an item whenever the body should run. In the end, the loop's op has been added."""
        source, limit = self.source, self.options.maximum_iterations
        position = source.start()
        if (yield from self._trace(position, limit, may_give_up=True)):
            return
        # The first pass differs from the rest, so it goes before the loop.
        self._require_pass(position, "a variable that starts as None")
        yield from self._pass(position)
        if not self.stops or RUNNING in self.frame.jump.possible:
            self.remember()
            limit = None if limit is None else limit - 1
            yield from self._trace(self._advanced(position), limit, may_give_up=False)

    def _advanced(self, position: Any) -> Any:
        if not (self.stops and self.source.consumes):
            return self.source.advance(position)
        running = OPS["Equal"](self.frame.jump.kind, RUNNING)
        return cond(running, lambda: self.source.advance(position), lambda: position)

    def _pass(self, position: Any) -> Iterator[Any]:
        if self.stops:
            self.frame.jump = NO_JUMP
        yield self.source.item(position)
        self.frame.end_pass(self.number)

    def _with_jump(self, position: Any) -> tuple[Any, Any]:
        """The loop's own state: where it is and, if a jump can end it, whether one has."""
        return position, self.frame.jump.kind if self.stops else None

    def _goes_on(self, progress: tuple[Any, Any], *_: Any) -> Tensor:
        position, jump = progress
        has_item = self.source.has_item(position)
        return has_item if jump is None else has_item & OPS["Equal"](jump, RUNNING)

    def _require_pass(self, position: Any, subject: str) -> None:
        holds = self._goes_on(self._with_jump(position))
        if not holds.spec.constant:
            OPS["Assert"](holds, [f"This loop must run at least once, to set {subject}."])

    def _trace(self, position: Any, limit: Any, may_give_up: bool) -> Generator[Any, None, bool]:
        """Gives up, and returns False, if a variable that is None gets a value in the body."""
        carried, options = list(filter(_can_carry, self.live)), self.options
        initial = [UNNEEDED if (value := slot.get()) is UNDEFINED else value for slot in carried]
        variables = [LoopVariable("The position", self._with_jump(position))]
        for slot, value in zip(carried, initial, strict=True):
            variables.append(LoopVariable(slot.text, value, options.invariant(value)))
        builder = WhileBuilder(self._goes_on, variables, None, limit, options.parallel_iterations)
        (inner_position, _), *entering = builder.values
        self.graph_scope.enter_context(builder.body.as_default())
        _assign(carried, entering)
        yield from self._pass(inner_position)
        progress = self._with_jump(self._advanced(inner_position))
        possible = self.frame.jump.possible | self.jump_before.possible
        # A variable is undefined here only if every path has jumped to where it is not needed.
        results = [
            entered if (value := slot.get()) is UNDEFINED else value
            for slot, entered in zip(carried, entering, strict=True)
        ]
        changed = [s for s, old in zip(self.slots, self.before, strict=True) if s.get() is not old]
        self.restore()
        for slot in changed:
            if any(slot is other for other in self.live) and not _can_carry(slot):
                raise TypeError(
                    f"A graph's loop cannot change '{slot.text}', which is {slot.get()!r:.80}. "
                    f"It can carry tensors and nests of them, and call assign on variables.{here()}"
                )
        if may_give_up and any(map(_gains_value, initial, results)):
            return False
        for slot, result in zip(carried, results, strict=True):
            is_read = slot.variable in (None, *self.plan.needs[RUNNING])
            if is_read and slot.get() is UNDEFINED and result is not UNNEEDED:
                self._require_pass(position, f"'{slot.text}'")
        (_, jump), *final = builder.finish([progress, *results])
        for slot in changed:
            if slot.variable is not None:
                slot.set(UNDEFINED)
        _assign(carried, final)
        if self.stops:
            self.frame.jump = Jump.among(possible, jump)
        return True


def _assign(slots: Sequence[Slot], values: Sequence[Any]) -> None:
    for slot, value in zip(slots, values, strict=True):
        if value is not UNNEEDED:
            slot.set(value)


def _can_carry(slot: Slot) -> bool:
    """An attribute or item that holds a variable must go on holding it, and not its value."""
    if (value := slot.get()) is UNDEFINED or value is UNNEEDED:
        return True
    return all(
        slot.variable is not None
        if isinstance(leaf, Variable)
        else isinstance(leaf, _CARRIED) or is_tensor_like(leaf)
        for leaf in nest.flatten(value)
    )


def _gains_value(initial: Any, result: Any) -> bool:
    return any(leaf is None for leaf in nest.flatten(initial)) and not any(
        leaf is None for leaf in nest.flatten(result)
    )
