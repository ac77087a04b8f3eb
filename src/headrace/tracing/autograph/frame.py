"""What a converted function asks before each branch, pass and jump."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any, Self

from headrace.core.tensor import Tensor
from headrace.graph.carried import here
from headrace.tracing.autograph.iteration import Source, source_of
from headrace.tracing.autograph.jumps import BREAK, CONTINUE, RETURN, RUNNING
from headrace.tracing.autograph.plans import Plan
from headrace.tracing.autograph.slots import ATTRIBUTE, Scope, Slot
from headrace.tracing.autograph.staging import (
    NO_JUMP,
    UNNEEDED,
    Jump,
    LoopOptions,
    Staged,
    StagedIf,
    StagedLoop,
    as_condition,
    is_staged,
)

_ENDED = object()


class _Loop(Source):
    """One run of a loop. As a Source it serves `while`: the position is the latest test."""

    def __init__(self, options: Callable[[], LoopOptions]) -> None:
        self.options = options
        self.test: Any = True
        self.test_is_guarded = False
        self.passes: Iterator[Any] | None = None

    def start(self) -> Tensor:
        return as_condition(self.test, "while")

    def has_item(self, position: Tensor) -> Tensor:
        return position

    def item(self, position: Tensor) -> None:
        return None

    def advance(self, position: Tensor) -> Tensor:
        return self.start()


class Frame:
    """The state of one call. Constructs are known by number, and an inner one's is the greater.

    A jump that would leave a graph is not taken but noted in `jump`, which branches and loops then
    carry like any variable. As a context manager, a frame closes what an exception leaves open.
    """

    def __init__(self, plans: Sequence[Plan], mentions: FunctionType) -> None:
        self.plans, self._scope = plans, Scope(mentions)
        self.jump = NO_JUMP
        self.returned: Any = UNNEEDED
        self._open: list[Staged] = []
        self._depths: list[int] = []
        self._taken: dict[int, bool] = {}
        self._loops: dict[int, _Loop] = {}

    def __enter__(self) -> Self:
        self._depths.append(len(self._open))
        return self

    def __exit__(self, *_: object) -> None:
        depth = self._depths.pop()
        while len(self._open) > depth:
            self._open.pop().restore()
        if not self._depths:
            self._loops.clear()

    def slots(self, number: int) -> list[Slot]:
        """What a construct may change."""
        plan = self.plans[number]
        slots = self._scope.slots(plan)
        if RETURN in plan.jumps:
            slots.append(Slot("The return value", ATTRIBUTE, self, "returned"))
        return slots

    def _staged_if(self, number: int) -> StagedIf | None:
        top = self._open[-1] if self._open else None
        return top if isinstance(top, StagedIf) and top.number == number else None

    def if_(self, number: int, test: Any) -> bool:
        if is_staged(test):
            self._open.append(StagedIf(self, number, as_condition(test, "if")))
            return True
        taken = self._taken[number] = bool(test)
        return taken

    def else_(self, number: int) -> bool:
        if (staged := self._staged_if(number)) is None:
            return not self._taken[number]
        staged.open_else()
        return True

    def end_if(self, number: int) -> None:
        if (staged := self._staged_if(number)) is not None:
            staged.finish()
            self._open.pop()

    def running(self) -> Any:
        """Whether no jump is under way."""
        return self.jump.is_absent()

    def _jump(self, kind: int, out_of: int) -> bool:
        """Whether Python can take the jump."""
        if self._open and self._open[-1].number >= out_of:
            self.jump = Jump.among([kind])
            return False
        return True

    def break_(self, number: int) -> bool:
        return self._jump(BREAK, number)

    def continue_(self, number: int) -> bool:
        return self._jump(CONTINUE, number)

    def return_(self, value: Any) -> bool:
        self.returned = value
        return self._jump(RETURN, 0)

    def result(self) -> Any:
        value, self.returned = self.returned, UNNEEDED
        return None if value is UNNEEDED else value

    def end_pass(self, number: int) -> None:
        if CONTINUE in self.plans[number].jumps:
            self.jump = self.jump.landed(CONTINUE)

    def end_break(self) -> None:
        self.jump = self.jump.landed(BREAK)

    def _end_loop(self, number: int) -> None:
        if BREAK in self.plans[number].jumps and not self.plans[number].has_else:
            self.end_break()

    @contextmanager
    def cleanup(self) -> Iterator[None]:
        """Sets aside the jump that is under way while a `finally` clause runs."""
        pending, self.jump = self.jump, NO_JUMP
        with self:
            yield
        if self.jump.possible == NO_JUMP.possible:
            self.jump = pending
        elif RUNNING in self.jump.possible and pending.possible != NO_JUMP.possible:
            raise NotImplementedError(
                f"Jumps that depend on tensors cannot leave both `try` and its `finally`.{here()}"
            )

    def start_loop(self, number: int, options: Callable[[], LoopOptions] = LoopOptions) -> None:
        self._loops[number] = _Loop(options)

    def _staged_passes(self, number: int, source: Source) -> Iterator[Any]:
        loop = StagedLoop(self, number, source, self._loops[number].options())
        self._open.append(loop)
        yield from loop.passes()
        self._open.pop()
        self._end_loop(number)

    def for_(self, number: int, iterable: Any) -> Iterable[Any]:
        if (source := source_of(iterable)) is not None:
            return self._staged_passes(number, source)
        return self._python_passes(number, iter(iterable)) if self.plans[number].jumps else iterable

    def _python_passes(self, number: int, items: Iterator[Any]) -> Iterator[Any]:
        while (item := next(items, _ENDED)) is not _ENDED:
            yield item
            self.end_pass(number)
            if isinstance(running := self.running(), Tensor):
                raise NotImplementedError(
                    "A `break` or `return` that depends on a tensor cannot end a loop over Python "
                    f"values. Loop over a tensor instead, such as tf.range(n).{here()}"
                )
            if not running:
                break
        self._end_loop(number)

    def may_test(self, number: int) -> bool:
        """Whether to evaluate a `while` loop's test, which a jump out of the loop forbids."""
        plan, loop = self.plans[number], self._loops[number]
        self.end_pass(number)
        if not plan.jumps - {CONTINUE}:
            return True
        if not isinstance(running := self.running(), Tensor):
            return running
        loop.test, loop.test_is_guarded = True, True
        needs = plan.needed(plan.jumps | {CONTINUE})
        test = Slot("The condition", ATTRIBUTE, loop, "test")
        self._open.append(StagedIf(self, number, running, test, needs=needs))
        return True

    def while_(self, number: int, test: Any) -> bool:
        loop = self._loops[number]
        guarded, loop.test_is_guarded = loop.test_is_guarded, False
        if loop.passes is None and not guarded and not is_staged(test):
            if not (goes_on := bool(test)):
                self._end_loop(number)
            return goes_on
        loop.test = as_condition(test, "while") if is_staged(test) else bool(test)
        if guarded:
            self.end_if(number)
        if loop.passes is None:
            loop.passes = self._staged_passes(number, loop)
        return next(loop.passes, _ENDED) is not _ENDED
