"""The gradient of While.

The forward loop counts its passes, and pushes what the backward body needs onto lists. The backward
loop counts down and pops them. It carries the gradient of each carried variable, and a running
total for each input that stays the same.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from headrace.composites import tensor_list as lists
from headrace.core.conversion import convert
from headrace.core.op import Call, dispatch
from headrace.core.tensor import Tensor
from headrace.derivatives import sums
from headrace.derivatives.control import LOOP_OPS, Loop, SteadyReads, influences, repeat
from headrace.derivatives.rerun import rerun
from headrace.derivatives.split import Request, Split, positions
from headrace.derivatives.tape import RECORDERS, Backward, Grads, Tape
from headrace.ops.sizes import shape_of


def _record_loop(tape: Tape, call: Call) -> Sequence[Tensor]:
    loop = Loop(call)
    active = loop.dependents(positions(map(tape.tracks, call.inputs)))
    if active.isdisjoint(loop.carried):
        outputs = loop.pick(dispatch(call))
    else:
        gradient = _LoopGradient(loop, sorted(active))
        outputs = tape.record(call, gradient.run_forward(), gradient, shown=len(loop.carried))
    return loop.spread(outputs)


RECORDERS |= dict.fromkeys(LOOP_OPS, _record_loop)


class _LoopGradient:
    """The Rule of one loop, whose outputs are those of `run_forward`."""

    def __init__(self, loop: Loop, active: Sequence[int]) -> None:
        self.loop = loop
        self.split = split = Split(loop.body, active)
        inputs = split.forward.inputs
        self.steady = [position for position in range(len(inputs)) if position not in loop.carried]
        self.reads = SteadyReads([split.forward, loop.cond])
        sources = influences(split.forward)
        moving = [position for position in loop.carried if position in active]
        split.save(
            self._request(moving, active),
            given=[
                *(inputs[position] for position in self.steady),
                *self.reads.inside(split.forward),
            ],
            # Their gradient may be zeros, of whatever shape they had in that pass.
            also_measured=[inputs[j] for j in moving if j not in sources[j]],
        )

    def _request(self, seeded: Iterable[int], wanted: Iterable[int]) -> Request:
        """The backward body that carries just what lies between these outputs and inputs."""
        loop, shown, sources = self.loop, self.split.shown, influences(self.split.forward)
        between = loop.dependents(wanted)
        of_saved = [j for j in seeded if j >= shown and sources[j] & between]
        pending = [j for j in seeded if j < shown] + [i for j in of_saved for i in sources[j]]
        flowing: set[int] = set()
        while pending:
            if (position := pending.pop()) in between and position not in flowing:
                flowing.add(position)
                pending += sources[position]
        carried = [position for position in loop.carried if position in flowing]
        totals = [position for position in self.steady if position in flowing]
        return Request(
            (*carried, *of_saved), (*carried, *totals), tuple(totals), complete=True, in_loop=True
        )

    def run_forward(self) -> list[Tensor]:
        """The carried variables, the count of passes, the lists, and the variables' values."""
        loop, split = self.loop, self.split
        width = len(loop.carried)

        def step(values: list[Tensor]) -> list[Tensor]:
            count, *stacks = values[width:]
            results = rerun(split.forward, loop.spread(values))
            pushed = map(lists.tensor_list_push_back, stacks, results[split.shown :])
            return [*loop.pick(results), count + 1, *pushed]

        added = [convert(0), *map(_empty_list_for, split.saved)]
        initial = [*loop.pick(loop.call.inputs), *added]
        specs = [*loop.pick(loop.specs()), *(tensor.spec for tensor in added)]
        results = repeat(f"forward_{split.name}", loop.test, step, initial, specs)
        return results + self.reads.outside(loop.call.inputs)

    def __call__(
        self, backward: Backward, call: Call, outputs: Sequence[Tensor], grads: Grads
    ) -> None:
        loop, split = self.loop, self.split
        sizes = len(loop.carried), 1, len(split.saved), len(self.reads.positions)
        finals, (count,), stacks, values = _cut(outputs, sizes)
        of_finals, _, of_stacks, of_values = _cut(grads, sizes)
        for position, grad in zip(self.reads.positions, of_values, strict=True):
            backward.add(call.inputs[position], grad)
        # By position among the outputs of the split body.
        places = [*loop.carried, *range(split.shown, len(split.forward.outputs))]
        results = dict(zip(places, finals + stacks, strict=True))
        seeds = dict(zip(places, of_finals + of_stacks, strict=True))
        seeded = [position for position, grad in seeds.items() if grad is not None]
        request = self._request(seeded, positions(map(backward.wants, call.inputs)))
        if not request.wanted:
            return
        width = len(request.wanted) - len(request.continued)
        given = self.reads.paired(split.forward, values)
        given += [(split.forward.inputs[j], call.inputs[j]) for j in self.steady]
        layout = 1, width, len(request.seeded) - width, len(request.continued), len(stacks)

        def step(state: list[Tensor]) -> list[Any]:
            (remaining,), carried, seed_stacks, totals, stacks = _cut(state, layout)
            stacks, saved = _pop(stacks, split.saved, _static_shape)
            seeded = [saved[j - split.shown] for j in request.seeded[width:]]
            seed_stacks, seeds = _pop(seed_stacks, seeded, shape_of)
            found = split.backward(
                request, carried + seeds + totals, given, saved, backward.surveying
            )
            return [remaining - 1, *found[:width], *seed_stacks, *found[width:], *stacks]

        owners = [call.inputs[j] for j in request.wanted[:width]]
        owners += [backward.underlying(call.inputs[j]) for j in request.continued]
        starts = [sums.or_zeros(seeds[j], results[j]) for j in request.seeded]
        starts += [sums.or_zeros(backward.take(x), x) for x in owners[width:]]
        likes = [results[j] for j in request.seeded] + owners[width:]
        specs = [count.spec, *map(sums.gradient_spec, likes), *(stack.spec for stack in stacks)]
        state = [count, *starts, *stacks]
        state = repeat(f"backward_{split.name}", lambda state: state[0] > 0, step, state, specs)
        _, carried, _, totals, _ = _cut(state, layout)
        for owner, grad in zip(owners, carried + totals, strict=True):
            grad.set_shape(sums.gradient_spec(owner).shape)
            backward.add(owner, grad)


def _cut(items: Iterable[Any], sizes: Iterable[int]) -> list[list[Any]]:
    remaining: Iterator[Any] = iter(items)
    return [list(islice(remaining, size)) for size in sizes]


def _static_shape(element: Tensor) -> Any:
    return lists.shape_argument(element.shape)


def _empty_list_for(element: Tensor) -> Tensor:
    return lists.empty_tensor_list(_static_shape(element), -1, element_dtype=element.dtype)


def _pop(
    stacks: Sequence[Tensor], likes: Sequence[Tensor], shape: Callable[[Tensor], Any]
) -> tuple[list[Tensor], list[Tensor]]:
    """The lists without their last elements, and those elements, each like a given tensor."""
    popped = [
        lists.tensor_list_pop_back(stack, shape(like), element_dtype=like.dtype)
        for stack, like in zip(stacks, likes, strict=True)
    ]
    return [rest for rest, _ in popped], [last for _, last in popped]
