"""Repeats the backward pass of a small eager tape without walking it again.

A training loop records the same calls on each step, and on small tensors their gradient rules cost
several times what the kernels do. So the pass is handed to the CPU as a function of the tape's
tensors, under a key that says all that the rules can depend on.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core.op import LARGE, Call
from headrace.core.registry import HOOKS
from headrace.core.state import state
from headrace.core.tensor import EagerTensor, Tensor
from headrace.derivatives.sums import Gradient
from headrace.derivatives.tape import NO_CALL, Step, StepRecord, Tape, apply_rule
from headrace.graph.operation import OWN_RULE

# Longer tapes seldom repeat. An integer tensor of more elements is data, and not an axis or shape.
_MOST_RECORDS, _MOST_SIZES = 1024, 8


def gradients(
    tape: Tape, seeds: list[tuple[Tensor, Any]], sources: Sequence[Tensor], consume: bool
) -> Sequence[Gradient | None]:
    """What `tape.gradients` gives."""
    if state.stack or (found := _replayed(tape, seeds, sources)) is None:
        return tape.gradients(seeds, sources, consume)
    if consume:
        tape.clear()
    return found


def _replayed(
    tape: Tape, seeds: list[tuple[Tensor, Any]], sources: Sequence[Tensor]
) -> Sequence[Gradient | None] | None:
    if len(tape.records) > _MOST_RECORDS:
        return None
    records = [(record(), record) for record in tape.records.copy().values()]
    if (outline := _outline(records, seeds, sources)) is None:
        return None
    key, tensors = outline

    def again(stand_ins: Sequence[Tensor]) -> Sequence[Gradient | None]:
        new = dict(zip(map(id, tensors), stand_ins, strict=True))
        return _pass_over(new, records, seeds, sources)

    return HOOKS["cpu"].replayed(key, again, tensors, _MOST_SIZES)


def _outline(
    records: list[tuple[Any, Any]], seeds: list[tuple[Tensor, Any]], sources: Sequence[Tensor]
) -> tuple[tuple[Any, ...], list[Tensor]] | None:
    """The calls and how they connect, and each tensor once. None if the pass has to be walked."""
    key: list[Any] = []
    used: list[Any] = []
    for output, record in records:
        call = record.call
        if call.op.stateful and call.op.name != "ReadVariableOp":
            return None
        if call.op.signature.is_opaque or OWN_RULE in call.attrs:
            return None
        if type(record) is StepRecord:
            if record.step.rule is not apply_rule:
                return None
            key.append(record.position)
            used += record.step.outputs
        key += call.op, *call.attrs.items()
        used += output, *call.inputs
    for target, seed in seeds:
        key.append(seed is None)
        used += (target,) if seed is None else (target, seed)
    used += sources
    distinct = {id(tensor): tensor for tensor in used}
    for tensor in distinct.values():
        if type(tensor) is not EagerTensor or tensor._array.size >= LARGE:
            return None
    places = dict(zip(distinct, range(len(distinct)), strict=True))
    return (*key, *map(places.__getitem__, map(id, used))), [*distinct.values()]


def _pass_over(
    new: dict[int, Tensor],
    records: list[tuple[Any, Any]],
    seeds: list[tuple[Tensor, Any]],
    sources: Sequence[Tensor],
) -> list[Gradient | None]:
    """Records the same calls on `new` tensors, which go by the old ids, and walks back."""
    tape = Tape()
    handed_out: dict[Step, Sequence[Tensor]] = {}
    for output, record in records:
        old = record.call
        call = Call(old.op, [new[id(tensor)] for tensor in old.inputs], old.attrs)
        if old is NO_CALL:
            tape.watch(new[id(output)])
        elif type(record) is not StepRecord:
            tape.note(call, (new[id(output)],))
        else:
            if (step := record.step) not in handed_out:
                handed_out[step] = tape.record(call, [new[id(y)] for y in step.outputs], apply_rule)
            new[id(output)] = handed_out[step][record.position]
    pairs = [(new[id(target)], None if seed is None else new[id(seed)]) for target, seed in seeds]
    return tape.gradients(pairs, [new[id(source)] for source in sources])
